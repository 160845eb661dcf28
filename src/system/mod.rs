//! All that differs between operating systems. `unix` and `windows` offer the same names.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod this;

pub use this::Descriptor;
#[cfg(feature = "cli")]
pub use this::console;
pub(crate) use this::{
    Pipe, Private, Process, SHORT_READ_DRAINS, file_name, spawn_quiet, sync_folder, trusted_authorities,
};
