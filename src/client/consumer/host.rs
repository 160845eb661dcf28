//! The consumer's core with the threads that wait on it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use once_cell::unsync::OnceCell;

use crate::client::tracer::Tracer;
use crate::consumer::{Core, Delivery, Stats};
use crate::error::{Error, Result};
use crate::flow::budget::Wake;
use crate::machine::{Input, Machine, Output};
use crate::runtime::{
    Errand, GIVING_WAY, HasErrands, Hosted, Locked, Readiness, Shared, io_error, spawn_quiet,
};
use crate::time::{Time, ms};

/// What a thread can wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaited {
    Messages,
    Events,
    UnsavedOffsets,
    /// The member has left or closed, or one of its threads has ended.
    Ending,
}

/// What each of the callback's threads runs, until the consumer has closed or failed.
pub(crate) type Worker = dyn Fn(&Shared<Host>) -> Result<()> + Send + Sync;

/// The callback's threads. They start as they are needed, up to `concurrency`.
pub(crate) struct Pool {
    pub shared: Weak<Shared<Host>>,
    /// The threads own it, so that the callback is dropped by the last of them and not under the lock.
    pub worker: Weak<Worker>,
    pub workers: u32,
    pub retry_at: Time,
}

/// Its methods decide who is woken and never block, so the simulation runs them too.
pub(crate) struct Host {
    pub core: Core,
    signals: Arc<[Condvar; 4]>,
    /// A wake-up costs a system call even when nobody waits, so waiters are counted.
    waiters: [u32; 4],
    /// A thread has been woken or started for messages, and has not looked yet. It wakes the next if there are
    /// more, so quick handlers do not rouse the whole pool.
    pub is_waking: bool,
    /// That thread is woken once the lock is free: the system call takes longer than a batch does.
    owes_wake_up: bool,
    pub readiness: OnceCell<Readiness>,
    pub pool: Option<Pool>,
    pub tracer: Option<Arc<Tracer>>,
    pub threads: Vec<JoinHandle<()>>,
    pub running_threads: usize,
    pub is_stopped: bool,
    errands: Vec<Errand>,
    /// The budget holds this weakly.
    _wake: Arc<Wake>,
}

pub(super) type Guard<'a> = Locked<'a, Host>;

impl Host {
    pub fn new(core: Core, wake: Arc<Wake>) -> Host {
        core.budget().add_user(&wake);
        Host {
            core,
            signals: Arc::default(),
            waiters: [0; 4],
            is_waking: false,
            owes_wake_up: false,
            readiness: OnceCell::new(),
            pool: None,
            tracer: None,
            threads: Vec::new(),
            running_threads: 0,
            is_stopped: false,
            errands: Vec::new(),
            _wake: wake,
        }
    }

    /// Whether a poll for messages should end early, so that its caller gets to an event that needs an answer, or
    /// since a reader has nothing left.
    pub fn interrupts_polls(&self) -> bool {
        let has_question = self.core.events().has_question() && !self.core.application().answers_events;
        (has_question && self.pool.is_none()) || self.core.is_at_end()
    }

    pub fn wake_all(&self, awaited: Awaited) {
        if self.waiters[awaited as usize] > 0 {
            self.signals[awaited as usize].notify_all();
        }
    }

    /// Wakes whoever has something to do.
    #[inline]
    pub fn rouse(&mut self, now: Time) {
        let has_messages = self.core.may_deliver(now);
        let needs_thread = has_messages && !self.is_waking && !self.core.is_about_to_return(now);
        if needs_thread {
            if self.waiters[Awaited::Messages as usize] > 0 {
                self.is_waking = true;
                self.owes_wake_up = true;
            } else {
                self.is_waking = self.add_worker(now);
            }
        }
        self.core.set_lacks_worker(needs_thread && !self.is_waking && self.pool.is_some());
        let has_events = !self.core.events().is_empty();
        if has_events {
            self.wake_all(Awaited::Events);
            if self.interrupts_polls() {
                self.wake_all(Awaited::Messages);
            }
        }
        let is_at_end = self.core.is_at_end();
        if is_at_end {
            self.wake_all(Awaited::Messages);
        }
        if let Some(readiness) = self.readiness.get_mut() {
            let for_polls = is_at_end
                || (has_messages && self.pool.is_none())
                || (has_events && !self.core.application().answers_events);
            self.errands.extend(readiness.set(for_polls || self.is_stopped));
        }
    }

    /// Fills the empty `deliveries` with a batch, if the calling thread should have one.
    #[inline]
    pub fn take(&mut self, deliveries: &mut Vec<Delivery>, now: Time) -> bool {
        // A second thread for a quick callback would only contend for the lock.
        let is_taken = !self.core.is_about_to_return(now) && self.core.take(deliveries, now);
        if self.pool.is_none() {
            self.core.note_poll(is_taken);
        }
        is_taken
    }

    /// The last step of a caller before it unlocks. Returns whether it has made work for the I/O thread.
    #[inline]
    pub fn end_call(&mut self, now: Time) -> bool {
        self.rouse(now);
        self.core.take_wish_to_advance()
    }

    /// Returns whether the caller has made work for the I/O thread.
    pub fn begin_waiting(&mut self, awaited: Awaited) -> bool {
        self.waiters[awaited as usize] += 1;
        self.count_waiting_polls();
        self.core.take_wish_to_advance()
    }

    pub fn end_waiting(&mut self, awaited: Awaited) {
        self.waiters[awaited as usize] -= 1;
        self.count_waiting_polls();
        self.is_waking &= awaited != Awaited::Messages;
    }

    fn count_waiting_polls(&mut self) {
        if self.pool.is_none() {
            self.core.set_waiting_polls(self.waiters[Awaited::Messages as usize]);
        }
    }

    /// For the threads that are started once, by a call that must tell whether that worked.
    pub fn spawn(
        &mut self,
        name: &str,
        shared: Arc<Shared<Host>>,
        work: impl FnOnce(&Shared<Host>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.threads.push(start_thread(name, shared, work)?);
        self.running_threads += 1;
        Ok(())
    }

    /// Returns whether a worker will be started.
    #[inline]
    fn add_worker(&mut self, now: Time) -> bool {
        let Some(pool) = &mut self.pool else { return false };
        if pool.workers >= self.core.concurrency() || now < pool.retry_at || self.is_stopped {
            return false;
        }
        let Some(shared) = pool.shared.upgrade() else { return false };
        let worker = pool.worker.clone();
        pool.workers += 1;
        self.running_threads += 1;
        self.errands.push(Box::new(move || start_worker(shared, worker)));
        true
    }

    #[cold]
    fn add_wake_up(&mut self) {
        self.owes_wake_up = false;
        let signals = self.signals.clone();
        self.errands.push(Box::new(move || signals[Awaited::Messages as usize].notify_one()));
    }

    /// Takes back [`Host::add_worker`].
    fn note_failed_start(&mut self, error: Error, now: Time) {
        if let Some(pool) = &mut self.pool {
            pool.workers -= 1;
            pool.retry_at = now + ms(10_000);
        }
        self.is_waking = false;
        self.core.events_mut().error(error, None);
        self.note_thread_end();
    }

    fn note_thread_end(&mut self) {
        self.running_threads -= 1;
        self.wake_all(Awaited::Ending);
    }

    pub fn is_own_thread(&self) -> bool {
        let current = std::thread::current().id();
        self.threads.iter().any(|thread| thread.thread().id() == current)
    }
}

/// `work` returns when the consumer has closed or failed.
fn start_thread(
    name: &str,
    shared: Arc<Shared<Host>>,
    work: impl FnOnce(&Shared<Host>) -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let thread = spawn_quiet(name, move || {
        // Dropping the user's callback may panic. `work` catches the library's own faults.
        let _ = catch_unwind(AssertUnwindSafe(|| work(&shared)));
        if let Ok(mut host) = shared.lock() {
            host.note_thread_end();
        }
    });
    thread.map_err(|cause| io_error("start a thread", cause))
}

fn start_worker(shared: Arc<Shared<Host>>, worker: Weak<Worker>) {
    let (sender, own_handle) = crossbeam_channel::bounded(1);
    // The thread lists itself, so that it is known as the consumer's own before its callback can call `close`.
    let started = start_thread("ullage-worker", shared.clone(), move |shared| {
        let thread = own_handle.recv();
        shared.lock()?.threads.extend(thread);
        worker.upgrade().map_or(Ok(()), |worker| worker(shared))
    });
    match started {
        Ok(thread) => drop(sender.send(thread)),
        Err(error) => {
            if let Ok(mut host) = shared.lock() {
                host.note_failed_start(error, shared.now());
            }
            shared.wake();
        }
    }
}

impl Shared<Host> {
    /// Runs a call of the application's on the core.
    #[inline]
    pub(super) fn call<T>(&self, call: impl FnOnce(&mut Core, Time) -> T) -> Result<T> {
        self.catch_fault(|| {
            let mut host = self.lock()?;
            let now = self.now();
            let result = call(&mut host.core, now);
            self.release(host, now);
            Ok(result)
        })
    }

    /// The same for a call that may concern more queues than fit in one turn at the lock.
    pub(super) fn call_in_turns<T>(&self, call: impl FnOnce(&mut Core, Time) -> T) -> Result<T> {
        let (result, mut is_unfinished) =
            self.call(|core, now| (call(core, now), core.has_unfinished_calls()))?;
        while is_unfinished {
            std::thread::sleep(GIVING_WAY);
            is_unfinished = self.call(|core, now| {
                core.continue_calls(now);
                core.has_unfinished_calls()
            })?;
        }
        Ok(result)
    }

    /// Takes the snapshot in turns.
    pub(super) fn read_stats(&self) -> Result<Stats> {
        let mut stats = self.call(Core::stats)?;
        while !stats.is_complete() {
            std::thread::sleep(GIVING_WAY);
            self.call(|core, now| core.continue_stats(&mut stats, now))?;
        }
        Ok(stats.summed())
    }

    /// Unlocks, and wakes the threads that the caller has made work for.
    #[inline]
    pub(super) fn release(&self, mut host: Guard<'_>, now: Time) {
        let wants_advance = host.end_call(now);
        drop(host);
        if wants_advance {
            self.wake();
        }
    }

    /// It may return sooner for no reason.
    pub(super) fn wait_for<'a>(
        &'a self,
        awaited: Awaited,
        mut host: Guard<'a>,
        deadline: Time,
    ) -> Result<Guard<'a>> {
        if host.begin_waiting(awaited) {
            self.wake();
        }
        let signals = host.signals.clone();
        let mut host = self.wait(&signals[awaited as usize], host, deadline)?;
        host.end_waiting(awaited);
        Ok(host)
    }

    /// Waits until `is_over` or the deadline.
    pub(super) fn wait_for_ending(
        &self,
        deadline: Time,
        is_over: impl Fn(&Host) -> bool,
    ) -> Result<Guard<'_>> {
        let mut host = self.lock()?;
        while !is_over(&host) && self.now() < deadline {
            host = self.wait_for(Awaited::Ending, host, deadline)?;
        }
        Ok(host)
    }
}

impl Machine for Host {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.core.handle_input(input, now);
    }

    fn advance(&mut self, now: Time) -> Time {
        self.core.advance(now)
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.core.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.core.is_finished()
    }
}

impl HasErrands for Host {
    #[inline]
    fn errands(&mut self) -> Option<&mut Vec<Errand>> {
        if self.owes_wake_up {
            self.add_wake_up();
        }
        Some(&mut self.errands)
    }
}

impl Hosted for Host {
    fn notify(&mut self, now: Time) {
        if let Some(failure) = self.tracer.as_deref().and_then(Tracer::poll_failure) {
            self.core.events_mut().recurring("traces", failure, now);
        }
        self.rouse(now);
        if self.core.has_unsaved_offsets() {
            self.wake_all(Awaited::UnsavedOffsets);
        }
        if !self.core.is_leaving() {
            self.wake_all(Awaited::Ending);
        }
    }

    fn rest(&self) -> Duration {
        self.core.gathering_time()
    }

    fn stopped(&mut self) {
        self.is_stopped = true;
        if let Some(readiness) = self.readiness.get_mut() {
            self.errands.extend(readiness.set(true));
        }
        self.signals.iter().for_each(Condvar::notify_all);
    }
}
