//! A loopback connection, since event loops on Windows watch nothing but sockets.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::windows::io::AsRawSocket;
use std::time::Duration;

use windows_sys::Win32::Networking::WinSock::{POLLRDNORM, WSAPOLLFD, WSAPoll};

use super::Descriptor;

const PATIENCE_MS: u16 = 5000;
const STRANGERS_MAX: usize = 16;

/// Holds one byte or none, so neither call can fail for want of room.
pub(crate) struct Pipe {
    reader: TcpStream,
    writer: TcpStream,
}

impl Pipe {
    pub fn new() -> io::Result<Pipe> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let writer =
            TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_millis(PATIENCE_MS.into()))?;
        writer.set_nodelay(true)?;
        writer.set_nonblocking(true)?;
        listener.set_nonblocking(true)?;
        // Another program may have connected first.
        for _ in 0..=STRANGERS_MAX {
            await_readable(&listener);
            let (reader, peer) = listener.accept()?;
            if peer == writer.local_addr()? {
                reader.set_nonblocking(true)?;
                return Ok(Pipe { reader, writer });
            }
        }
        Err(io::Error::other("other programs keep connecting to its port"))
    }

    pub fn descriptor(&self) -> Descriptor {
        self.reader.as_raw_socket()
    }

    pub fn put(&self) -> io::Result<()> {
        (&self.writer).write_all(&[1])
    }

    pub fn take(&self) -> io::Result<()> {
        // The byte may still be on its way.
        await_readable(&self.reader);
        (&self.reader).read_exact(&mut [0])
    }
}

/// If it gives up, the call that follows fails.
fn await_readable(socket: &impl AsRawSocket) {
    let mut watched = WSAPOLLFD { fd: socket.as_raw_socket() as _, events: POLLRDNORM, revents: 0 };
    // SAFETY: the pointer is to one valid `WSAPOLLFD`.
    unsafe { WSAPoll(&mut watched, 1, PATIENCE_MS.into()) };
}
