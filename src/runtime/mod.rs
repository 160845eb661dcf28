//! Sockets, clocks, files and threads: all that the state machines leave out.

mod clock;
mod driver;
mod fault;
mod finder;
mod identity;
mod locked;
mod locked_file;
mod offset_file;
mod pinning;
#[cfg(debug_assertions)]
mod planted_panic;
mod readiness;
mod resolver;
mod socket;
mod tls;

pub(crate) use driver::{Driver, GIVING_WAY, Hosted, Shared};
pub(crate) use identity::{local_ip, random_seed};
pub(crate) use locked::{Errand, HasErrands, Locked};
pub use locked_file::LockedFile;
pub(crate) use offset_file::OffsetFile;
pub(crate) use readiness::Readiness;

use crate::error::{Error, ErrorCode};
pub(crate) use crate::system::{Process, spawn_quiet};

pub(crate) fn io_error(what: impl std::fmt::Display, cause: std::io::Error) -> Error {
    Error::new(ErrorCode::Io, format!("cannot {what}: {cause}"))
}
