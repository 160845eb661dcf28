//! Pure functions from queues and members to shares.
