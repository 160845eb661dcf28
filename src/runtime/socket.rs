//! One TCP connection, plain or with TLS, that never blocks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;

use super::tls;
use crate::system::{Private, SHORT_READ_DRAINS};
use crate::wire::Outbound;

const SLICES_PER_WRITE: usize = 256;
/// How long an address that drops packets holds up the host's next.
const ADDRESS_PATIENCE: Duration = Duration::from_millis(700);

#[derive(Default)]
pub(super) struct Socket {
    /// None while the name is being looked up.
    stream: Option<Private<TcpStream>>,
    /// The host's other addresses, last first.
    untried: Vec<SocketAddr>,
    /// When to try the next of them, while the present one is silent.
    move_on_at: Option<Instant>,
    unsent: VecDeque<Bytes>,
    /// What follows that. Requests without a body, such as pulls, share this buffer.
    heads: Vec<u8>,
    pub session: Option<Box<ClientConnection>>,
    connected: bool,
    /// Connected, and past any handshake.
    pub open: bool,
    heard: bool,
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
        self.readable = false;
        self.writable = false;
        self.closing = false;
        while let Some(address) = self.untried.pop() {
            self.move_on_at = (!self.untried.is_empty()).then(|| Instant::now() + ADDRESS_PATIENCE);
            match TcpStream::connect(address) {
                Ok(stream) => {
                    return registry.register(
                        &mut **self.stream.insert(Private::new(stream)),
                        token,
                        Interest::READABLE | Interest::WRITABLE,
                    );
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// How soon [`Socket::finish_connecting`] must be called though nothing happens.
    #[inline]
    pub fn patience(&self) -> Option<Duration> {
        self.move_on_at.map(|time| time.saturating_duration_since(Instant::now()))
    }

    /// Returns whether the connection has just opened.
    pub fn finish_connecting(&mut self, registry: &Registry, token: Token) -> io::Result<bool> {
        if !self.writable && self.patience() == Some(Duration::ZERO) {
            return self.connect_next(ErrorKind::TimedOut.into(), registry, token).map(|()| false);
        }
        let Some(stream) =
            self.stream.as_deref_mut().filter(|_| !self.open && (self.readable || self.writable))
        else {
            return Ok(false);
        };
        if !self.connected {
            if let Some(error) = stream.take_error()? {
                return self.connect_next(error, registry, token).map(|()| false);
            }
            match stream.peer_addr() {
                // Dialling a local port that nobody listens on can connect a socket to itself.
                Ok(peer) if peer == stream.local_addr()? => return Err(ErrorKind::ConnectionRefused.into()),
                Ok(_) => {
                    stream.set_nodelay(true)?;
                    self.connected = true;
                    self.move_on_at = None;
                }
                Err(error) if error.kind() == ErrorKind::NotConnected => {
                    self.readable = false;
                    self.writable = false;
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        while let Some(session) =
            self.session.as_mut().filter(|session| session.is_handshaking() && self.readable)
        {
            if !receive_records(session, stream, &mut self.readable)? {
                return Err(io::Error::other(
                    "closed during the TLS handshake; does the server have TLS on?",
                ));
            }
        }
        self.open = !self.session.as_ref().is_some_and(|session| session.is_handshaking());
        Ok(self.open)
    }

    /// Reads once; zero means that there is nothing now.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stream) = self.stream.as_deref_mut().filter(|_| self.open && self.readable) else {
            return Ok(0);
        };
        let read = match &mut self.session {
            Some(session) => read_decrypted(session, stream, &mut self.readable, buffer)?,
            None => match stream.read(buffer) {
                Ok(0) if self.heard => return Err(closed_by_server()),
                Ok(0) => {
                    return Err(io::Error::other(
                        "closed by the server without a word; does it require TLS?",
                    ));
                }
                Ok(read) => {
                    // A short read has emptied the socket, which saves the call that would say so.
                    self.readable = !SHORT_READ_DRAINS || read == buffer.len() || self.closing;
                    read
                }
                Err(error) => retry_later(error, &mut self.readable).map(|()| 0)?,
            },
        };
        self.heard |= read > 0;
        Ok(read)
    }

    pub fn queue(&mut self, outbound: Outbound) {
        let body = outbound.encode_into(&mut self.heads);
        if !body.is_empty() {
            self.seal_heads();
            self.unsent.push_back(body);
        }
    }

    fn seal_heads(&mut self) {
        if !self.heads.is_empty() {
            self.unsent.push_back(std::mem::take(&mut self.heads).into());
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.seal_heads();
        let Some(stream) = self.stream.as_deref_mut().filter(|_| self.connected) else { return Ok(()) };
        while self.writable {
            if let Some(session) = self.session.as_mut().filter(|session| session.wants_write()) {
                if let Err(error) = session.write_tls(stream) {
                    retry_later(error, &mut self.writable)?;
                }
                continue;
            } else if self.unsent.is_empty() {
                break;
            }
            let slices: Vec<IoSlice> =
                self.unsent.iter().take(SLICES_PER_WRITE).map(|part| IoSlice::new(part)).collect();
            let written = match &mut self.session {
                // It takes 64 KiB at most, so what waits stays in buffers that its owner counts.
                Some(session) => session.writer().write_vectored(&slices),
                None => stream.write_vectored(&slices),
            };
            let mut written = written.or_else(|error| retry_later(error, &mut self.writable).map(|()| 0))?;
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

    /// The reason, if `failure` means that the two sides never came to terms over TLS.
    pub fn tls_refusal(&mut self, failure: &io::Error) -> Option<String> {
        let (session, stream) = (self.session.as_mut().filter(|_| !self.heard)?, self.stream.as_deref_mut()?);
        // In TLS 1.3 a write can fail before the alert that says why has been read.
        tls::explain(failure).or_else(|| tls::explain(&receive_records(session, stream, &mut true).err()?))
    }
}

/// Returns false at the end of the stream.
fn receive_records(
    session: &mut ClientConnection,
    stream: &mut TcpStream,
    readable: &mut bool,
) -> io::Result<bool> {
    match session.read_tls(stream) {
        Ok(0) => Ok(false),
        Ok(_) => session.process_new_packets().map(|_| true).map_err(io::Error::other),
        Err(error) => retry_later(error, readable).map(|()| true),
    }
}

/// Fills `buffer` as far as records have arrived. A failure after some bytes is met again by the next call.
fn read_decrypted(
    session: &mut ClientConnection,
    stream: &mut TcpStream,
    readable: &mut bool,
    buffer: &mut [u8],
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() && *readable {
        let step = match session.reader().read(&mut buffer[filled..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                receive_records(session, stream, readable).map(|_| 0)
            }
            Ok(0) | Err(_) => Err(closed_by_server()),
            Ok(read) => Ok(read),
        };
        match step {
            Ok(read) => filled += read,
            Err(error) if filled == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(filled)
}

fn closed_by_server() -> io::Error {
    io::Error::other("closed by the server")
}

/// A child made without `fork` handlers holds a copy of the descriptor, so closing ours might not end the connection.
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
