//! A descriptor for the host's own event loop.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

/// Readable for as long as it is raised.
pub(crate) struct Readiness {
    reader: UnixStream,
    writer: UnixStream,
    raised: bool,
}

impl Readiness {
    pub fn new() -> io::Result<Readiness> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Readiness { reader, writer, raised: false })
    }

    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    pub fn set(&mut self, raised: bool) {
        // At most one byte is ever buffered, so neither call can fail for want of room.
        let _ = match (self.raised, raised) {
            (false, true) => self.writer.write(&[1]),
            (true, false) => self.reader.read(&mut [0]),
            _ => Ok(0),
        };
        self.raised = raised;
    }
}
