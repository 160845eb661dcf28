//! One TCP connection that never blocks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;

use bytes::{Buf, Bytes};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

const SLICES_PER_WRITE: usize = 256;

#[derive(Default)]
pub(super) struct Socket {
    /// None while the name is being looked up.
    stream: Option<TcpStream>,
    /// The host's other addresses, last first.
    untried: Vec<SocketAddr>,
    unsent: VecDeque<Bytes>,
    pub open: bool,
    /// Readiness is reported once, so it is remembered until a call would block.
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed its side: read on until the end shows.
    pub closing: bool,
}

impl Socket {
    pub fn connect(
        &mut self,
        mut addresses: Vec<SocketAddr>,
        registry: &Registry,
        token: Token,
    ) -> io::Result<()> {
        addresses.reverse();
        self.untried = addresses;
        self.connect_next(io::Error::other("the name has no address"), registry, token)
    }

    fn connect_next(
        &mut self,
        mut last_error: io::Error,
        registry: &Registry,
        token: Token,
    ) -> io::Result<()> {
        (self.readable, self.writable, self.closing) = (false, false, false);
        while let Some(address) = self.untried.pop() {
            match TcpStream::connect(address) {
                Ok(stream) => {
                    return registry.register(
                        self.stream.insert(stream),
                        token,
                        Interest::READABLE | Interest::WRITABLE,
                    );
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Returns whether the connection has just opened.
    pub fn finish_connecting(&mut self, registry: &Registry, token: Token) -> io::Result<bool> {
        let Some(stream) = self.stream.as_ref().filter(|_| !self.open && (self.readable || self.writable))
        else {
            return Ok(false);
        };
        if let Some(error) = stream.take_error()? {
            return self.connect_next(error, registry, token).map(|()| false);
        }
        match stream.peer_addr() {
            // Dialling a local port that nobody listens on can connect a socket to itself.
            Ok(peer) if peer == stream.local_addr()? => return Err(ErrorKind::ConnectionRefused.into()),
            Ok(_) => stream.set_nodelay(true).map(|()| self.open = true)?,
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                (self.readable, self.writable) = (false, false)
            }
            Err(error) => return Err(error),
        }
        Ok(self.open)
    }

    /// Reads once; zero means that there is nothing now.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stream) = self.stream.as_mut().filter(|_| self.open && self.readable) else { return Ok(0) };
        match stream.read(buffer) {
            Ok(0) => Err(io::Error::other("closed by the server")),
            Ok(read) => {
                // A short read has emptied the socket, which saves the call that would say so.
                self.readable = read == buffer.len() || self.closing;
                Ok(read)
            }
            Err(error) => retry_later(error, &mut self.readable).map(|()| 0),
        }
    }

    pub fn queue(&mut self, bytes: Bytes) {
        self.unsent.push_back(bytes);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some(stream) = self.stream.as_mut().filter(|_| self.open) else { return Ok(()) };
        while self.writable && !self.unsent.is_empty() {
            let slices: Vec<IoSlice> =
                self.unsent.iter().take(SLICES_PER_WRITE).map(|part| IoSlice::new(part)).collect();
            let mut written = match stream.write_vectored(&slices) {
                Ok(written) => written,
                Err(error) => retry_later(error, &mut self.writable).map(|()| 0)?,
            };
            while let Some(part) = self.unsent.front_mut() {
                if written < part.len() {
                    part.advance(written);
                    break;
                }
                written -= part.len();
                self.unsent.pop_front();
            }
        }
        Ok(())
    }
}

/// A forked child holds a copy of the descriptor, so closing ours would not end the connection.
impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(stream) = &self.stream {
            let _ = stream.shutdown(std::net::Shutdown::Both);
        }
    }
}

fn retry_later(error: io::Error, ready: &mut bool) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock => *ready = false,
        ErrorKind::Interrupted => {}
        _ => return Err(error),
    }
    Ok(())
}
