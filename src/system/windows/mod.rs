//! Windows.

#[cfg(feature = "cli")]
pub mod console;
mod pipe;
mod process;

use std::io;
use std::os::windows::io::RawSocket;
use std::path::Path;

pub(crate) use pipe::Pipe;
pub(crate) use process::{Private, Process, spawn_quiet};
use rustls::pki_types::CertificateDer;

/// What an event loop can watch: a `RawFd` on Unix, and a `RawSocket` on Windows.
pub type Descriptor = RawSocket;

/// mio watches a socket again only after a call on it would have blocked.
pub(crate) const SHORT_READ_DRAINS: bool = false;

/// A file's name, for one made of the characters of groups and instances. Those have neither `+` nor `~`, so no
/// two names become one.
pub(crate) fn file_name(wanted: String) -> String {
    let stem = wanted.split('.').next().unwrap_or_default().to_ascii_uppercase();
    let is_device = matches!(
        stem.as_bytes(),
        b"CON" | b"PRN" | b"AUX" | b"NUL" | [b'C', b'O', b'M', b'0'..=b'9'] | [b'L', b'P', b'T', b'0'..=b'9']
    );
    format!("{}{}", if is_device { "~" } else { "" }, wanted.replace('|', "+"))
}

/// A folder cannot be opened as a file here. If a power cut undoes a rename, the earlier file is still whole.
pub(crate) fn sync_folder(_folder: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn trusted_authorities() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}
