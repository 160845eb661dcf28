//! Serves the mock's logic on loopback sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use bytes::{Buf, BytesMut};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token};

use super::logic::{Cluster, Layout, Link, NodeId, Output, Settings};
use crate::error::{Error, ErrorCode, Result};
use crate::system::Private;
use crate::time::Time;

pub(super) const WAKER: Token = Token(usize::MAX);
/// Tokens below this are nodes' listeners.
const FIRST_LINK_TOKEN: usize = 1 << 16;
const READ_BYTES: usize = 64 << 10;
/// A client with this much to read is not listened to until it catches up.
const UNSENT_PAUSE_BYTES: usize = 8 << 20;
/// Replies to what it had already asked may still pile up, as far as this.
const UNSENT_MAX_BYTES: usize = 512 << 20;

struct Socket {
    stream: Private<TcpStream>,
    node: NodeId,
    unsent: BytesMut,
}

pub(super) struct Server {
    pub cluster: Cluster,
    pub finished: bool,
    registry: Registry,
    listeners: BTreeMap<NodeId, Private<TcpListener>>,
    sockets: BTreeMap<Link, Socket>,
    /// Readiness is reported once, so it is remembered until a call would block.
    readable: BTreeSet<Link>,
    to_flush: BTreeSet<Link>,
    started: (Instant, Time),
}

pub(super) fn io_failure(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Error {
    move |why| Error::new(ErrorCode::Io, format!("the mock cluster cannot {what}: {why}"))
}

fn listen(port: u16) -> Result<(TcpListener, SocketAddr)> {
    let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    TcpListener::bind(wanted)
        .and_then(|listener| listener.local_addr().map(|address| (listener, address)))
        .map_err(io_failure(format!("listen on {wanted}")))
}

pub(super) fn run(mut poll: Poll, server: &Mutex<Server>) {
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; READ_BYTES]);
    let mut timeout = Some(Duration::ZERO);
    loop {
        let polled = poll.poll(&mut events, timeout);
        let Ok(mut server) = server.lock() else { return };
        server.finished |= polled.is_err_and(|why| why.kind() != ErrorKind::Interrupted);
        if server.finished {
            server.listeners.clear();
            server.sockets.clear();
            return;
        }
        timeout = server.turn(&events, &mut buffer);
    }
}

impl Server {
    pub fn bind(poll: &Poll, port: u16, layout: Layout, settings: Settings) -> Result<Server> {
        let mut listeners = Vec::new();
        let cluster = Cluster::at_addresses(settings, layout, || {
            let (listener, address) = listen(if listeners.is_empty() { port } else { 0 })?;
            listeners.push(listener);
            Ok(address)
        })?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut server = Server {
            cluster,
            finished: false,
            registry: poll.registry().try_clone().map_err(io_failure("share its poller"))?,
            listeners: BTreeMap::new(),
            sockets: BTreeMap::new(),
            readable: BTreeSet::new(),
            to_flush: BTreeSet::new(),
            started: (Instant::now(), Time::from_unix(since_epoch)),
        };
        for (index, listener) in listeners.into_iter().enumerate() {
            server.watch(NodeId(index), listener)?;
        }
        Ok(server)
    }

    pub fn now(&self) -> Time {
        self.started.1 + self.started.0.elapsed()
    }

    pub fn add_broker(&mut self, name: &str) -> Result<()> {
        let (listener, address) = listen(0)?;
        let node = self.cluster.add_broker(name, address)?;
        self.watch(node, listener)
    }

    pub fn stop_node(&mut self, name: &str) -> Result<()> {
        self.listeners.remove(&self.cluster.node(name)?);
        self.cluster.stop(name)
    }

    pub fn start_node(&mut self, name: &str, now: Time) -> Result<()> {
        let node = self.cluster.node(name)?;
        if !self.listeners.contains_key(&node) {
            self.watch(node, listen(self.cluster.address(node).port())?.0)?;
        }
        self.cluster.start(name, now)
    }

    fn watch(&mut self, node: NodeId, mut listener: TcpListener) -> Result<()> {
        self.registry
            .register(&mut listener, Token(node.0), Interest::READABLE)
            .map_err(io_failure("watch a port"))?;
        self.listeners.insert(node, Private::new(listener));
        Ok(())
    }

    /// Serves each ready socket once, and returns how long the thread may then sleep.
    fn turn(&mut self, events: &Events, buffer: &mut [u8]) -> Option<Duration> {
        let now = self.now();
        for event in events.iter().filter(|event| event.token() != WAKER) {
            match event.token().0.checked_sub(FIRST_LINK_TOKEN) {
                None => self.accept(NodeId(event.token().0), now),
                Some(number) => {
                    // On Windows a read that would block is followed by news of room to write, and so on for ever.
                    if event.is_readable() || event.is_read_closed() || event.is_error() {
                        self.readable.insert(Link(number as u64));
                    }
                    self.to_flush.insert(Link(number as u64));
                }
            }
        }
        for link in std::mem::take(&mut self.readable) {
            if self.read(link, buffer, now) {
                self.readable.insert(link);
            }
        }
        let deadline = self.pump();
        if self.readable.iter().any(|link| self.may_read(*link)) {
            return Some(Duration::ZERO);
        }
        (deadline != Time::NEVER).then(|| deadline - self.now())
    }

    fn accept(&mut self, node: NodeId, now: Time) {
        while let Some(Ok((mut stream, _))) = self.listeners.get(&node).map(|listener| listener.accept()) {
            let Some(link) = self.cluster.accept(node, now) else { continue };
            let token = Token(FIRST_LINK_TOKEN + link.0 as usize);
            let watched = self.registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE);
            match watched.and_then(|()| stream.set_nodelay(true)) {
                Ok(()) => drop(
                    self.sockets
                        .insert(link, Socket { stream: Private::new(stream), node, unsent: BytesMut::new() }),
                ),
                Err(_) => self.cluster.closed(link),
            }
        }
    }

    fn may_read(&self, link: Link) -> bool {
        self.sockets.get(&link).is_some_and(|socket| {
            socket.unsent.len() < UNSENT_PAUSE_BYTES && !self.cluster.is_frozen(socket.node)
        })
    }

    /// Returns whether there may be more to read.
    fn read(&mut self, link: Link, buffer: &mut [u8], now: Time) -> bool {
        let may_read = self.may_read(link);
        let Some(socket) = self.sockets.get_mut(&link) else { return false };
        if !may_read {
            return true;
        }
        match socket.stream.read(buffer) {
            Ok(len @ 1..) => self.cluster.receive(link, &buffer[..len], now),
            Err(why) if why.kind() == ErrorKind::Interrupted => {}
            Err(why) if why.kind() == ErrorKind::WouldBlock => return false,
            Ok(0) | Err(_) => self.lose(link),
        }
        true
    }

    fn lose(&mut self, link: Link) {
        self.sockets.remove(&link);
        self.cluster.closed(link);
    }

    /// Does what is due, writes what that yields, and returns the next deadline.
    pub fn pump(&mut self) -> Time {
        loop {
            let deadline = self.cluster.advance(self.now());
            while let Some(output) = self.cluster.poll_output() {
                let link = output.link();
                let Some(socket) = self.sockets.get_mut(&link) else { continue };
                output.chunks().iter().for_each(|chunk| socket.unsent.extend_from_slice(chunk));
                if matches!(output, Output::Close(_)) || socket.unsent.len() > UNSENT_MAX_BYTES {
                    socket.flush();
                    self.lose(link);
                } else {
                    self.to_flush.insert(link);
                }
            }
            if self.to_flush.is_empty() {
                return deadline;
            }
            for link in std::mem::take(&mut self.to_flush) {
                if self.sockets.get_mut(&link).is_some_and(|socket| !socket.flush()) {
                    self.lose(link);
                }
            }
        }
    }
}

impl Socket {
    /// Returns whether the connection is still good.
    fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            // A plain write passes MSG_NOSIGNAL; a vectored one could raise SIGPIPE in the host.
            match self.stream.write(&self.unsent) {
                Ok(len) => self.unsent.advance(len),
                Err(why) if why.kind() == ErrorKind::Interrupted => {}
                Err(why) => return why.kind() == ErrorKind::WouldBlock,
            }
        }
        true
    }
}
