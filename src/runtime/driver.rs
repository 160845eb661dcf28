//! The I/O thread, which runs a state machine over real sockets.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use mio::{Events, Poll, Token, Waker};

use super::clock::Clock;
use super::fault::Fault;
use super::finder::Finder;
#[cfg(debug_assertions)]
use super::planted_panic::PlantedPanic;
use super::resolver::Resolver;
use super::socket::Socket;
use super::tls::Tls;
use super::{HasErrands, Locked, Process, io_error, spawn_quiet};
use crate::address::endpoint;
use crate::config::Options;
use crate::error::{Error, ErrorCode, Result, panic_text};
use crate::machine::{Address, ConnectionId, Input, Machine, Output};
use crate::time::Time;
use crate::wire::Inbound;

const WAKER: Token = Token(0);
const READ_BUFFER_BYTES: usize = 256 << 10;
/// Bounds how long a waiter can miss that another thread panicked with the lock.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The lock is not fair: a thread that takes it again at once gets there before one that has to wake first. So
/// whoever has long work sleeps for this between its turns.
pub(crate) const GIVING_WAY: Duration = Duration::from_micros(100);
/// A turn of the I/O thread that counts as long work.
const LONG_TURN: Duration = Duration::from_millis(1);

/// A machine that callers' threads wait on.
pub(crate) trait Hosted: Machine + HasErrands + Send + 'static {
    /// Called after each `advance`, to wake the threads whose wait is over.
    fn notify(&mut self, now: Time);

    /// How long the I/O thread may sleep after this `advance`, so that its next turn finds more to do.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }

    /// Called last, also when the I/O thread failed: wake every thread that waits.
    fn stopped(&mut self);
}

/// A machine behind its lock, as both the I/O thread and callers see it.
///
/// The standard library's locks keep no state outside themselves, so a forked child can make new ones.
pub(crate) struct Shared<M> {
    machine: Mutex<M>,
    alarm: Arc<Alarm>,
    clock: Clock,
    abandoned: AtomicBool,
    fault: Fault,
    #[cfg(debug_assertions)]
    planted_panic: PlantedPanic,
}

/// Wakes the I/O thread, once however often it is rung before that thread runs.
struct Alarm {
    waker: Arc<Waker>,
    rung: AtomicBool,
    process: Process,
}

impl Alarm {
    fn ring(&self) {
        if self.process.is_current() && !self.rung.swap(true, Ordering::SeqCst) {
            let _ = self.waker.wake();
        }
    }
}

impl<M: HasErrands> Shared<M> {
    #[inline]
    pub fn lock(&self) -> Result<Locked<'_, M>> {
        if self.is_inherited() {
            return Err(Error::new(ErrorCode::Forked, "the handle was made before a fork; make a new one"));
        }
        self.checked(self.machine.lock().ok())
    }

    /// The machine as a fault left it, so that its last news can be collected. None unless a fault stopped it.
    pub fn lock_after_fault(&self) -> Option<Locked<'_, M>> {
        let has_failed = !self.is_inherited() && self.fault.get().is_some();
        has_failed.then(|| self.lock_despite_poison())
    }

    fn lock_despite_poison(&self) -> Locked<'_, M> {
        Locked::new(self.machine.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs the library's own code. A panic in it stops the handle, and is the error of this and every later call.
    #[inline]
    pub fn catch_fault<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let error = self.fault.record(panic_text(&*panic));
            // The I/O thread then stops, and wakes every thread that waits.
            self.wake();
            Err(error)
        })
    }

    /// Returns whether the option was the one that plants a panic.
    #[cfg(debug_assertions)]
    pub fn plant_panic(&self, option: &str, value: &str) -> bool {
        let is_planted = self.planted_panic.plant(option, value);
        if is_planted {
            self.wake();
        }
        is_planted
    }

    /// Waits for `signal`, or until `deadline` at the latest. It may return sooner for no reason.
    pub fn wait<'a>(
        &'a self,
        signal: &Condvar,
        locked: Locked<'a, M>,
        deadline: Time,
    ) -> Result<Locked<'a, M>> {
        let Some(guard) = locked.into_guard() else { return self.lock() };
        let timeout = (deadline - self.now()).min(LONGEST_WAIT);
        self.checked(signal.wait_timeout(guard, timeout).ok().map(|woken| woken.0))
    }

    /// Has the I/O thread call `advance` soon.
    pub fn wake(&self) {
        self.alarm.ring();
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn is_inherited(&self) -> bool {
        !self.alarm.process.is_current()
    }

    fn checked<'a>(&self, guard: Option<MutexGuard<'a, M>>) -> Result<Locked<'a, M>> {
        if let Some(error) = self.fault.get() {
            return Err(error.clone());
        }
        #[cfg(debug_assertions)]
        self.planted_panic.panic_if_planted();
        guard.map(Locked::new).ok_or_else(|| {
            let error = self.fault.await_cause();
            self.wake();
            error
        })
    }
}

/// Owns the I/O thread. Dropping it cuts every connection and ends the thread.
pub(crate) struct Driver<M: HasErrands> {
    shared: Arc<Shared<M>>,
    thread: Option<JoinHandle<()>>,
}

impl<M: Hosted> Driver<M> {
    /// `build` gets the time, and a function that wakes the I/O thread from anywhere without a lock.
    pub fn start(
        options: &Options,
        build: impl FnOnce(Time, Arc<dyn Fn() + Send + Sync>) -> Result<M>,
    ) -> Result<Driver<M>> {
        options.check_credentials()?;
        let tls = Tls::new(options)?;
        let failed = |cause| io_error("start the I/O thread", cause);
        let poll = Poll::new().map_err(failed)?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER).map_err(failed)?);
        let resolver = Resolver::new(waker.clone());
        let finder = Finder::new(options, waker.clone());
        let alarm = Arc::new(Alarm { waker, rung: AtomicBool::new(false), process: Process::current() });
        let (clock, ringer) = (Clock::new(), alarm.clone());
        let machine = Mutex::new(build(clock.now(), Arc::new(move || ringer.ring()))?);
        let shared = Arc::new(Shared {
            machine,
            alarm,
            clock,
            abandoned: AtomicBool::new(false),
            fault: Fault::default(),
            #[cfg(debug_assertions)]
            planted_panic: PlantedPanic::default(),
        });
        let io = IoLoop {
            shared: shared.clone(),
            poll,
            resolver,
            finder,
            tls,
            sockets: BTreeMap::new(),
            copied: Vec::new(),
            lost: Vec::new(),
        };
        let thread = spawn_quiet("ullage-io", move || io.run()).map_err(failed)?;
        Ok(Driver { shared, thread: Some(thread) })
    }
}

impl<M: HasErrands> Driver<M> {
    /// Leaves the I/O thread to end by itself, when its machine has finished.
    pub fn detach(&mut self) {
        self.thread = None;
    }
}

impl<M: HasErrands> std::ops::Deref for Driver<M> {
    type Target = Arc<Shared<M>>;

    fn deref(&self) -> &Arc<Shared<M>> {
        &self.shared
    }
}

impl<M: HasErrands> Drop for Driver<M> {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.shared.is_inherited() {
            // The thread does not exist here, and may have been in the middle of anything.
            return std::mem::forget((thread, self.shared.clone()));
        }
        self.shared.abandoned.store(true, Ordering::SeqCst);
        self.shared.wake();
        let _ = thread.join();
    }
}

struct IoLoop<M> {
    shared: Arc<Shared<M>>,
    poll: Poll,
    resolver: Resolver,
    finder: Finder,
    tls: Option<Tls>,
    sockets: BTreeMap<ConnectionId, Socket>,
    /// Frames and failures that the machine has yet to hear of.
    copied: Vec<(ConnectionId, Inbound)>,
    lost: Vec<(ConnectionId, io::Error)>,
}

impl<M: Hosted> IoLoop<M> {
    fn run(mut self) {
        let shared = self.shared.clone();
        if let Err(error) = shared.catch_fault(|| self.serve()) {
            shared.fault.record(error.message());
        }
        self.sockets.clear();
        self.shared.lock_despite_poison().stopped();
    }

    fn serve(&mut self) -> Result<()> {
        let mut events = Events::with_capacity(64);
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut outputs = Vec::new();
        loop {
            self.shared.alarm.rung.store(false, Ordering::SeqCst);
            let (began, mut deadline, rest, finished) = {
                let mut machine = self.shared.lock()?;
                let now = self.shared.now();
                self.copied
                    .drain(..)
                    .for_each(|(id, inbound)| machine.handle_input(Input::Copied(id, inbound), now));
                for (id, cause) in self.lost.drain(..) {
                    let input =
                        match self.sockets.remove(&id).and_then(|mut socket| socket.tls_refusal(&cause)) {
                            Some(why) => Input::TlsRefused(id, why),
                            None => Input::Closed(id, cause.to_string()),
                        };
                    machine.handle_input(input, now);
                }
                let deadline = machine.advance(now);
                outputs.extend(std::iter::from_fn(|| machine.poll_output()));
                machine.notify(now);
                (now, deadline, machine.rest(), machine.is_finished())
            };
            outputs.drain(..).for_each(|output| self.carry_out(output));
            let mut busy = false;
            for (id, socket) in &mut self.sockets {
                self.lost.extend(socket.flush().err().map(|cause| (*id, cause)));
                busy |= socket.readable;
                if let Some(patience) = socket.patience() {
                    deadline = deadline.min(self.shared.now() + patience);
                }
            }
            if finished || self.shared.abandoned.load(Ordering::SeqCst) {
                return Ok(());
            }
            let now = self.shared.now();
            let timeout = if busy || !self.lost.is_empty() { Duration::ZERO } else { deadline - now };
            let gives_way = deadline <= now && now - began > LONG_TURN;
            let rest = if gives_way { GIVING_WAY } else { rest.min(timeout) };
            std::thread::sleep(rest);
            match self.poll.poll(&mut events, Some(timeout.saturating_sub(rest).min(LONGEST_WAIT))) {
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => {
                    return Err(io_error("poll", cause));
                }
                _ => self.take_in(&events, &mut buffer)?,
            }
        }
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Connect(id, address) => {
                let started = self.connect(id, &address);
                self.lost.extend(started.err().map(|cause| (id, cause)));
            }
            Output::Write(id, outbound) => {
                if let Some(socket) = self.sockets.get_mut(&id) {
                    socket.queue(outbound);
                }
            }
            Output::Close(id) => drop(self.sockets.remove(&id)),
            Output::FindNameServers(known) => self.finder.begin(known),
        }
    }

    fn connect(&mut self, id: ConnectionId, address: &Address) -> io::Result<()> {
        let socket = self.sockets.entry(id).or_default();
        let endpoint = endpoint(address);
        socket.session = self.tls.as_ref().map(|tls| tls.session(endpoint.host).map(Box::new)).transpose()?;
        match endpoint.ip {
            Some(ip) => socket.connect(vec![(ip, endpoint.port).into()], self.poll.registry(), token(id)),
            None => self.resolver.look_up(id, address),
        }
    }

    /// Reads each socket once, so that a busy broker cannot starve the others or the timers.
    fn take_in(&mut self, events: &Events, buffer: &mut [u8]) -> Result<()> {
        for event in events {
            if let Some(socket) = self.sockets.get_mut(&ConnectionId(event.token().0 as u64)) {
                socket.closing |= event.is_read_closed() || event.is_error();
                socket.readable |= event.is_readable() || socket.closing;
                socket.writable |= event.is_writable();
            }
        }
        if let Some(found) = self.finder.poll() {
            self.shared.lock()?.handle_input(Input::NameServers(found), self.shared.now());
        }
        let registry = self.poll.registry();
        while let Some((id, found)) = self.resolver.poll() {
            if let Some(socket) = self.sockets.get_mut(&id) {
                let started = found.and_then(|addresses| socket.connect(addresses, registry, token(id)));
                self.lost.extend(started.err().map(|cause| (id, cause)));
            }
        }
        for (&id, socket) in &mut self.sockets {
            let read = match socket.finish_connecting(registry, token(id)) {
                Ok(true) => {
                    self.shared.lock()?.handle_input(Input::Opened(id), self.shared.now());
                    continue;
                }
                Ok(false) => socket.read(buffer),
                Err(cause) => Err(cause),
            };
            match read {
                Ok(0) => {}
                Ok(len) => {
                    let (bytes, mut inbound) = (&buffer[..len], Inbound::default());
                    self.shared
                        .lock()?
                        .handle_input(Input::Received(id, bytes, &mut inbound), self.shared.now());
                    inbound.copy(bytes);
                    self.copied.push((id, inbound));
                }
                Err(cause) => self.lost.push((id, cause)),
            }
        }
        Ok(())
    }
}

fn token(id: ConnectionId) -> Token {
    Token(id.0 as usize)
}
