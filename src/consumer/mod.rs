//! A member of a consumer group, as a state machine. `docs/architecture.md` shows how its parts fit.
//!
//! - `assign` chooses which queues to read.
//! - `pull` reads them, and owns their locks and offsets.
//! - `pop` has the broker hand out their messages instead, and owns the receipts.
//! - `dispatch` chooses which message runs next.
//! - `memory` says who has room.
//! - `presence` decides when the member leaves, returns and has closed.
//! - `report` describes them all.
//!
//! No part calls another. Each returns effects and requests, which the [`Core`] in `root` passes on.

mod assign;
mod assignment;
mod context;
mod delivery;
mod dispatch;
mod effect;
mod limit;
mod marks;
mod member;
mod memory;
mod meters;
mod note;
mod pop;
mod presence;
mod probe;
mod pull;
mod report;
mod retry_levels;
mod root;
mod sampler;
mod scope;
mod search;
mod send_back;
mod source;
mod sources;
mod status;
mod term;
mod topics;
mod unpack;

pub(crate) use delivery::{Delivery, Stored};
pub use delivery::{Outcome, Token};
pub(crate) use marks::{Bookmark, Mark, Stamp};
#[cfg(test)]
pub(crate) use marks::{Steward, note_queue};
pub(crate) use member::Identity;
#[cfg(any(fuzzing, test))]
pub(crate) use note::Note;
pub(crate) use probe::{Probe, Target};
pub use pull::Position;
pub(crate) use pull::{OffsetTable, Stretch};
pub(crate) use report::Stats;
pub(crate) use root::Core;
pub use scope::Scope;
pub(crate) use search::Search;
pub(crate) use unpack::{Inflated, Unpacked, is_ready, unpack};
