//! The handle that sends messages.

mod callers;
mod calls;
mod hook;
mod host;
mod receive;
mod requests;
mod result;
mod transactions;

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use callers::Awaited;
use hook::Hook;
pub use hook::{Sending, Sent};
use host::{Host, Signals, closed};
pub use result::SendResult;
pub use transactions::Transaction;

use super::callback::Handled;
use super::tracer::{Tracer, message_ids};
use crate::config::{Config, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::events::Event;
use crate::health::{Health, Problem};
use crate::machine::Machine;
use crate::producer::{Contents, OutgoingMessage, Packer, Recipient, SendReceipt, Sender, Stats};
use crate::queue::Queue;
use crate::runtime::{Driver, Locked, Readiness, Shared, io_error, random_seed, spawn_quiet};
use crate::stats::Page;
use crate::system::Descriptor;
use crate::time::{Time, ms};

/// Room can appear unannounced: in small amounts, or as a socket lets go of bytes.
const ROOM_RECHECK: Duration = ms(10);

/// What a send takes of the send buffer.
#[derive(Clone, Copy)]
enum Need {
    Bytes(usize),
    /// And a place among the outstanding requests.
    Request(usize),
}

/// Sends messages. Any number of threads may use one producer at once.
///
/// A send that returns an error at once has no later result. Dropping the producer fails what is unfinished,
/// so call [`close`](Producer::close) first.
///
/// A fault in the library, such as a panic on one of its threads, stops the producer for good. Unfinished sends
/// then end with [`ErrorCode::Internal`] and the cause, and so does every later call. That error is also the last event.
///
/// ```no_run
/// # use std::time::Duration;
/// # use ullage::{Config, OutgoingMessage, Producer};
/// let producer = Producer::new(Config::new().set("name_servers", "127.0.0.1:9876")?)?;
/// let receipt = producer.send(&OutgoingMessage::new("orders", "paid").sharding_key("order-1"))?;
/// println!("stored in {} at {}", receipt.queue(), receipt.offset());
/// producer.close(Duration::from_secs(5))?;
/// # Ok::<(), ullage::Error>(())
/// ```
pub struct Producer {
    driver: Driver<Host>,
    packer: Packer,
    signals: Arc<Signals>,
    inflated_max_bytes: usize,
    hook: OnceLock<Box<Hook>>,
    checks_thread: OnceLock<JoinHandle<()>>,
    results_thread: OnceLock<JoinHandle<()>>,
    events_thread: OnceLock<JoinHandle<()>>,
}

impl Producer {
    /// Starts the I/O thread. No server is contacted before the first send or checker.
    pub fn new(config: &Config) -> Result<Producer> {
        let config = &config.for_role(Some(Role::Producer))?;
        let (options, signals, seed) = (&config.options, Arc::new(Signals::default()), random_seed());
        let mut sender = Sender::new(options, message_ids(options, seed), seed);
        config.doubts.iter().for_each(|doubt| sender.events().error(doubt.clone(), None));
        let host = Host::new(sender, config.clone(), signals.clone(), Tracer::start(options)?);
        let driver = Driver::start(options, |_, _| Ok(host))?;
        Ok(Producer {
            driver,
            packer: Packer::new(options),
            signals,
            inflated_max_bytes: options.inflated_max_bytes,
            hook: OnceLock::new(),
            checks_thread: OnceLock::new(),
            results_thread: OnceLock::new(),
            events_thread: OnceLock::new(),
        })
    }

    /// Sends a message and waits, for `send_timeout_ms` at most, until it is stored.
    pub fn send(&self, message: &OutgoingMessage<'_>) -> Result<SendReceipt> {
        self.send_batch(std::slice::from_ref(message)).map(|mut receipts| receipts.swap_remove(0))
    }

    /// Like [`send`](Producer::send), for messages that are stored together in one queue or not at all.
    /// They share a topic and any sharding key or queue, and are neither compressed nor delayed.
    pub fn send_batch(&self, messages: &[OutgoingMessage<'_>]) -> Result<Vec<SendReceipt>> {
        let send = |messages: &[OutgoingMessage<'_>]| {
            let (topic, contents) = self.packer.pack(messages, |topic| self.shared_queues(topic))?;
            self.store(self.driver.lock()?, topic, contents).map(|(receipts, _)| receipts)
        };
        self.with_hook(messages, send, |receipts, index| receipts.get(index))
    }

    /// Also returns the token of the newest transaction at the time that the send was accepted.
    fn store(
        &self,
        host: Locked<'_, Host>,
        topic: &str,
        contents: Contents,
    ) -> Result<(Vec<SendReceipt>, u64)> {
        let timeout = host.config.options.send_timeout_ms;
        let deadline = self.driver.now() + timeout;
        let (mut host, now) = self.await_room(host, Need::Bytes(contents.cost()), timeout)?;
        let (call, receipts) = host.receipts.expect();
        self.driver.catch_fault(|| {
            Ok(host.sender.accept(topic, contents, Recipient::Caller(call), deadline, now))
        })?;
        let transaction = host.sender.newest_transaction();
        drop(host);
        Ok((self.await_reply(receipts)?.all_or_error()?, transaction))
    }

    /// Puts a message into the send buffer. Exactly one result with `tag` follows, by [`poll`](Producer::poll)
    /// or [callback](Producer::on_results). If the buffer is full, waits for up to `wait` and then fails with
    /// [`ErrorCode::BufferFull`]. A result takes room until it is collected.
    pub fn send_async(&self, message: &OutgoingMessage<'_>, tag: u64, wait: Duration) -> Result<()> {
        self.enqueue(std::slice::from_ref(message), Recipient::Tag(tag), wait)
    }

    /// Like [`send_batch`](Producer::send_batch), with a result for each message: `first_tag`, `first_tag + 1`...
    pub fn send_batch_async(
        &self,
        messages: &[OutgoingMessage<'_>],
        first_tag: u64,
        wait: Duration,
    ) -> Result<()> {
        self.enqueue(messages, Recipient::Tag(first_tag), wait)
    }

    /// Like [`send_async`](Producer::send_async), but the broker does not answer and no result follows.
    /// The message can be lost or reordered without notice.
    pub fn send_one_way(&self, message: &OutgoingMessage<'_>, wait: Duration) -> Result<()> {
        self.enqueue(std::slice::from_ref(message), Recipient::Nobody, wait)
    }

    /// The topic's writable queues in Java's order. Those of a master that has gone missing keep their places.
    /// Only the first call for a topic waits for a name server.
    pub fn queues(&self, topic: &str) -> Result<Vec<Queue>> {
        self.shared_queues(topic).map(|queues| queues.to_vec())
    }

    /// Takes up to `max` results of asynchronous sends, waiting up to `timeout` for the first.
    /// Once the producer is closed and all are taken, fails with [`ErrorCode::Closed`].
    pub fn poll(&self, max: usize, timeout: Duration) -> Result<Vec<SendResult>> {
        let host = self.driver.lock().or_else(|error| self.driver.lock_after_fault().ok_or(error))?;
        if max == 0 {
            return Err(Error::new(ErrorCode::InvalidArgument, "poll needs room for at least one result"));
        } else if host.callback_thread.is_some() {
            return Err(Error::new(ErrorCode::InvalidState, "results go to the callback"));
        }
        drop(host);
        receive::next_results(&self.driver, &self.signals, 0, max, self.driver.now() + timeout)
    }

    /// A descriptor that is readable while [`poll`](Producer::poll) would not wait. It is valid until the
    /// producer is dropped; do not read or close it.
    pub fn readiness_descriptor(&self) -> Result<Descriptor> {
        let mut host = self.driver.lock()?;
        let readiness = host.readiness.get_or_try_init(Readiness::new);
        let descriptor = readiness.map_err(|cause| io_error("make a descriptor", cause))?.descriptor();
        host.announce();
        Ok(descriptor)
    }

    /// Has all asynchronous results passed to `callback`, in batches, on one thread of its own. It may use the
    /// producer. It is dropped after the last result, and before the drop of the producer returns.
    /// A panic is an error event with [`ErrorCode::HandlerFailed`].
    pub fn on_results(&self, mut callback: impl FnMut(Vec<SendResult>) + Send + 'static) -> Result<()> {
        self.on_results_fallible(move |results| {
            callback(results);
            Ok(())
        })
    }

    /// For callbacks in other languages, which report a failure and cannot panic.
    pub(crate) fn on_results_fallible(
        &self,
        callback: impl FnMut(Vec<SendResult>) -> Handled<()> + Send + 'static,
    ) -> Result<()> {
        let mut host = self.driver.lock()?;
        host.check_open()?;
        if host.callback_thread.is_some() {
            return Err(Error::new(ErrorCode::InvalidState, "the producer already has a callback"));
        }
        let (thread, hand_over) = self.start_thread("ullage-results", receive::handle_results)?;
        host.results_handled = host.results_made - host.uncollected() as u64;
        host.callback_thread = Some(self.results_thread.get_or_init(|| thread).thread().id());
        let _ = hand_over.send(callback);
        Ok(())
    }

    /// Waits for an event: an error or a line for the log. After a close it gives those that are left, and then
    /// [`ErrorCode::Closed`]. Events that are never fetched do no harm.
    pub fn poll_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let host = self.driver.lock().or_else(|error| self.driver.lock_after_fault().ok_or(error))?;
        if host.has_event_callback {
            return Err(Error::new(ErrorCode::InvalidState, "a callback receives this producer's events"));
        }
        drop(host);
        receive::next_event(&self.driver, &self.signals, self.driver.now() + timeout)
    }

    /// Has `handler` called with each event, in order, on a thread of its own. It may use the producer. It is
    /// dropped after the last event, and before the drop of the producer returns.
    pub fn on_event(&self, mut handler: impl FnMut(&Event) + Send + 'static) -> Result<()> {
        self.on_event_fallible(move |event| {
            handler(event);
            Ok(())
        })
    }

    /// For callbacks in other languages, which report a failure and cannot panic.
    pub(crate) fn on_event_fallible(
        &self,
        handler: impl FnMut(&mut Event) -> Handled<()> + Send + 'static,
    ) -> Result<()> {
        let mut host = self.driver.lock()?;
        host.check_open()?;
        if host.has_event_callback {
            return Err(Error::new(ErrorCode::InvalidState, "the producer has an event callback already"));
        }
        let (thread, hand_over) = self.start_thread("ullage-events", receive::handle_events)?;
        host.has_event_callback = true;
        self.events_thread.get_or_init(|| thread);
        let _ = hand_over.send(handler);
        Ok(())
    }

    /// The thread gets its callback through the channel, so that a failure to start does not drop it under the lock.
    fn start_thread<C: Send + 'static>(
        &self,
        name: &str,
        serve: fn(&Shared<Host>, &Signals, C),
    ) -> Result<(JoinHandle<()>, crossbeam_channel::Sender<C>)> {
        let (hand_over, callback) = crossbeam_channel::bounded(1);
        let (shared, signals) = (Arc::clone(&self.driver), self.signals.clone());
        let thread = spawn_quiet(name, move || {
            if let Ok(callback) = callback.recv() {
                serve(&shared, &signals, callback);
            }
        });
        Ok((thread.map_err(|cause| io_error("start the callback's thread", cause))?, hand_over))
    }

    /// Waits until every earlier send or request has its result, and the callback, if any, has returned from it.
    /// It also waits for brokers to take the ends of transactions.
    /// After `timeout` it fails with [`ErrorCode::TimedOut`], and the sends go on.
    pub fn flush(&self, timeout: Duration) -> Result<()> {
        self.drain(timeout, false)
    }

    /// Refuses new sends, lets open transactions end, flushes, and disconnects. Sends that are unfinished after `timeout` end with
    /// [`ErrorCode::Closed`], and this call with [`ErrorCode::TimedOut`]. Results can still be polled.
    /// It may be called again, from any thread, and from the callback.
    pub fn close(&self, timeout: Duration) -> Result<()> {
        self.drain(timeout, true)
    }

    /// Changes a live option.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        #[cfg(debug_assertions)]
        if self.driver.plant_panic(name, value) {
            return Ok(());
        }
        let host = &mut *self.driver.lock()?;
        host.config.set_live(name, value)?;
        host.sender.configure(&host.config.options);
        host.tracer.iter().for_each(|tracer| tracer.configure(&host.config.options));
        self.driver.wake();
        Ok(())
    }

    /// Whether the producer works, for liveness and readiness probes. It asks no server, so it knows only of
    /// the topics that were lately sent to or asked for their [`queues`](Producer::queues).
    pub fn health(&self) -> Health {
        let health = self.driver.catch_fault(|| {
            let host = self.driver.lock()?;
            if host.is_finished() {
                return Err(closed());
            }
            let mut health = host.sender.health(self.driver.now());
            if host.closing {
                health.ready = false;
                health.problems =
                    vec![Problem::of(&Error::new(ErrorCode::Closed, "the producer is closing"))];
            }
            Ok(health)
        });
        health.unwrap_or_else(Health::ended)
    }

    /// Gauges and counters, as the JSON that `docs/producer.md` describes.
    pub fn stats(&self) -> Result<String> {
        self.read_stats().map(|stats| serde_json::json!(stats).to_string())
    }

    /// The same figures as Prometheus text; `docs/metrics.md` lists them. [`metrics`](crate::metrics) makes one
    /// page of several clients.
    pub fn metrics(&self) -> Result<String> {
        let mut page = Page::default();
        self.read_stats()?.add_to(&mut page);
        Ok(page.into_text())
    }

    pub(super) fn read_stats(&self) -> Result<Stats> {
        let host = self.driver.lock()?;
        let mut stats = host.sender.stats(host.uncollected(), self.driver.now());
        stats.traces = host.tracer.as_deref().map(Tracer::counts).unwrap_or_default();
        Ok(stats)
    }

    fn shared_queues(&self, topic: &str) -> Result<Arc<[Queue]>> {
        let topic = self.packer.check_topic(topic)?;
        let mut host = self.driver.lock()?;
        host.check_open()?;
        let (call, queues) = host.queues.expect();
        host.sender.ask_queues(topic, call, self.driver.now());
        host.collect();
        drop(host);
        self.await_reply(queues)?
    }

    fn enqueue(&self, messages: &[OutgoingMessage<'_>], recipient: Recipient, wait: Duration) -> Result<()> {
        let enqueue = |messages: &[OutgoingMessage<'_>]| {
            let (topic, contents) = self.packer.pack(messages, |topic| self.shared_queues(topic))?;
            let (mut host, now) = self.await_room(self.driver.lock()?, Need::Bytes(contents.cost()), wait)?;
            let deadline = now + host.config.options.send_async_timeout_ms;
            if self
                .driver
                .catch_fault(|| Ok(host.sender.accept(topic, contents, recipient, deadline, now)))?
            {
                drop(host);
                self.driver.wake();
            }
            Ok(())
        };
        self.with_hook(messages, enqueue, |(), _| None)
    }

    /// Also returns the time, which saves a reading of the clock.
    fn await_room<'a>(
        &'a self,
        mut host: Locked<'a, Host>,
        need: Need,
        wait: Duration,
    ) -> Result<(Locked<'a, Host>, Time)> {
        let mut now = self.driver.now();
        let deadline = now + wait;
        loop {
            host.check_open()?;
            let (limit, requests_max) =
                (host.config.options.send_buffer_bytes, host.config.options.requests_max_outstanding);
            let (cost, lacks_place) = match need {
                Need::Bytes(cost) => (cost, false),
                Need::Request(cost) => (cost, host.outstanding_requests() >= requests_max as usize),
            };
            if host.buffered_bytes() + cost <= limit && !lacks_place {
                return Ok((host, now));
            } else if cost > limit {
                let why = format!("the send takes {cost} bytes of the buffer; send_buffer_bytes is {limit}");
                return Err(Error::new(ErrorCode::InvalidMessage, why));
            }
            if now >= deadline && lacks_place {
                let why =
                    format!("{requests_max} requests are outstanding, which is requests_max_outstanding");
                return Err(Error::new(ErrorCode::BufferFull, why));
            } else if now >= deadline {
                let (unfinished, uncollected) = (host.sender.unfinished(), host.uncollected());
                let why = format!(
                    "the send buffer of {limit} bytes is full: {unfinished} sends are unfinished and \
                     {uncollected} results wait to be collected"
                );
                return Err(Error::new(ErrorCode::BufferFull, why));
            }
            host.awaiting_room += 1;
            host = self.driver.wait(&self.signals.room, host, deadline.min(now + ROOM_RECHECK))?;
            host.awaiting_room -= 1;
            now = self.driver.now();
        }
    }

    /// The machine answers every call by a deadline of its own, and the I/O thread hangs up if it stops first.
    fn await_reply<T>(&self, reply: Awaited<T>) -> Result<T> {
        if reply.is_pending() {
            self.driver.wake();
        }
        reply.wait().ok_or_else(|| self.driver.lock().err().unwrap_or_else(closed).with_possibly_stored(true))
    }

    fn drain(&self, timeout: Duration, close: bool) -> Result<()> {
        let mut host = self.driver.lock()?;
        let deadline = self.driver.now() + timeout;
        host.closing |= close;
        while close
            && host.sender.open_transactions() > 0
            && !host.is_finished()
            && self.driver.now() < deadline
        {
            host = self.driver.wait(&self.signals.progress, host, deadline)?;
        }
        let flush = host.sender.begin_flush(self.driver.now());
        self.driver.wake();
        while host.sender.unflushed(flush) > 0 && !host.is_finished() && self.driver.now() < deadline {
            host = self.driver.wait(&self.signals.progress, host, deadline)?;
        }
        let (unfinished, cut_short) = (host.sender.unflushed(flush), host.is_finished());
        let (left_open, unconfirmed) = match close && !cut_short {
            true => (host.sender.open_transactions(), host.sender.unconfirmed_commits(self.driver.now())),
            false => (0, 0),
        };
        if close {
            host.stop(&closed());
            self.driver.wake();
            if let Some(tracer) = host.tracer.clone() {
                drop(host);
                tracer.close(deadline - self.driver.now());
                host = self.driver.lock()?;
            }
        }
        let made = host.results_made;
        let awaits_callback = host.callback_thread.is_some_and(|id| id != thread::current().id());
        while awaits_callback && host.results_handled < made && self.driver.now() < deadline {
            host = self.driver.wait(&self.signals.progress, host, deadline)?;
        }
        host.sender.end_flush(flush);
        let (code, why) = match (unfinished, made.saturating_sub(host.results_handled)) {
            (1.., _) if cut_short => {
                (ErrorCode::Closed, format!("the producer closed on {unfinished} unfinished sends"))
            }
            (1.., _) => {
                (ErrorCode::TimedOut, format!("{unfinished} sends were unfinished after {timeout:?}"))
            }
            (0, left @ 1..) if awaits_callback => (
                ErrorCode::TimedOut,
                format!("the callback had not finished with {left} results after {timeout:?}"),
            ),
            _ if left_open > 0 => (
                ErrorCode::TimedOut,
                format!("{left_open} transactions were open after {timeout:?}, and are left to checks"),
            ),
            _ if unconfirmed > 0 => (
                ErrorCode::BrokerUnreachable,
                format!(
                    "brokers have not confirmed {unconfirmed} commits, so a producer of the group must answer their checks"
                ),
            ),
            _ => return Ok(()),
        };
        Err(Error::new(code, why))
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let _ = self.close(Duration::ZERO);
        let threads = [&mut self.checks_thread, &mut self.results_thread, &mut self.events_thread];
        for thread in threads.into_iter().filter_map(OnceLock::take) {
            if self.driver.is_inherited() {
                std::mem::forget(thread);
            } else if thread.thread().id() != thread::current().id() {
                drop(thread.join());
            }
        }
    }
}
