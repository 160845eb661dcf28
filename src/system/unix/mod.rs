//! Linux and macOS.

#[cfg(feature = "cli")]
pub mod console;
mod process;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

pub(crate) use process::{Private, Process, spawn_quiet};
use rustls::pki_types::CertificateDer;

/// What an event loop can watch: a `RawFd` on Unix, and a `RawSocket` on Windows.
pub type Descriptor = RawFd;

/// epoll and kqueue report whatever arrives later, so no further read need prove a socket empty.
pub(crate) const SHORT_READ_DRAINS: bool = true;

/// Holds one byte or none, so neither call can fail for want of room.
pub(crate) struct Pipe {
    reader: UnixStream,
    writer: UnixStream,
}

impl Pipe {
    pub fn new() -> io::Result<Pipe> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Pipe { reader, writer })
    }

    pub fn descriptor(&self) -> Descriptor {
        self.reader.as_raw_fd()
    }

    pub fn put(&self) -> io::Result<()> {
        (&self.writer).write_all(&[1])
    }

    pub fn take(&self) -> io::Result<()> {
        (&self.reader).read_exact(&mut [0])
    }
}

/// A file's name, for one made of the characters of groups and instances.
pub(crate) fn file_name(wanted: String) -> String {
    wanted
}

/// Makes a rename in the folder outlast a power cut.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

#[cfg(not(target_os = "macos"))]
pub(crate) fn trusted_authorities() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The bundle that macOS ships for its own curl. Reading the keychain would take Apple's SDK to build.
#[cfg(target_os = "macos")]
pub(crate) fn trusted_authorities() -> Vec<CertificateDer<'static>> {
    use rustls::pki_types::pem::PemObject;

    let bundle = std::env::var_os("SSL_CERT_FILE").unwrap_or_else(|| "/etc/ssl/cert.pem".into());
    CertificateDer::pem_slice_iter(&std::fs::read(bundle).unwrap_or_default()).flatten().collect()
}
