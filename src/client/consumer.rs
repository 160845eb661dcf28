//! The consumer's handle.

mod budgets;
mod hook;
pub(crate) mod host;
mod message;
mod pool;
mod receive;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hook::Hook;
use host::{Host, Pool, Worker};
pub use message::{Batch, Message};
use receive::Receiver;

use super::callback::Handled;
use super::tracer::Tracer;
use crate::config::{Config, Model, Ordering, Role};
use crate::consumer::{Core, Identity, Outcome, Position, Scope, Stats, Stretch, Token};
use crate::error::{Error, ErrorCode, Result};
use crate::events::Event;
use crate::flow::budget::Budget;
use crate::health::Health;
use crate::names::{self, Namespace};
use crate::queue::Queue;
use crate::runtime::{Driver, OffsetFile, Readiness, io_error, local_ip, random_seed};
use crate::stats::Page;
use crate::system::Descriptor;
use crate::time::{Time, ms};
use crate::wire::filter::Filter;

/// What a consumer that is dropped without `close` gets to close in.
const DROP_TIMEOUT: Duration = ms(1000);
/// What the I/O thread and idle threads get to notice that a deadline has passed.
const WIND_DOWN: Duration = ms(100);

/// A member of a consumer group.
///
/// It joins the group at its first subscription. Messages come either from [`Consumer::poll`] or through the
/// callback of [`Consumer::start`], and each must be settled. Delivery is at least once: no offset is
/// committed past a message that was neither acknowledged nor stored again by the broker.
///
/// Every method may be called from any thread, and from callbacks. Only those with a timeout block.
/// Dropping a consumer closes it, with a timeout of one second.
///
/// A fault in the library, such as a panic on one of its threads, stops the consumer for good. The last event is
/// then an error with [`ErrorCode::Internal`] and the cause, and every other call fails with that error.
pub struct Consumer {
    driver: Driver<Host>,
    budget: Arc<Budget>,
    tracer: Option<Arc<Tracer>>,
    hook: OnceLock<Arc<Hook>>,
}

impl Consumer {
    /// Needs the options `name_servers` and `group`. It contacts nothing before the first subscription.
    pub fn new(config: &Config) -> Result<Consumer> {
        let config = &config.for_role(Some(Role::Consumer))?;
        let options = &config.options;
        if options.group.is_empty() {
            return Err(Error::new(ErrorCode::InvalidOption, "the option group is required"));
        }
        if options.model == Model::Pop && options.ordering == Ordering::Key {
            let why = "model=pop cannot keep ordering=key, since a key's messages go to different members; use ordering=queue";
            return Err(Error::new(ErrorCode::InvalidOption, why));
        }
        if options.model == Model::Pop && options.confirm_assign {
            let why =
                "confirm_assign is for choosing where a queue starts, which model=pop leaves to the broker";
            return Err(Error::new(ErrorCode::InvalidOption, why));
        }
        let group = Namespace::new(&options.namespace).wrap(&options.group);
        if options.model == Model::Pop && options.reader_group == group {
            let why = "model=pop needs a reader_group other than its own group, since a search under that can skip messages";
            return Err(Error::new(ErrorCode::InvalidOption, why));
        }
        names::check_group(&group)?;
        let (file, offsets) =
            (options.model == Model::Broadcast).then(|| OffsetFile::open(options)).transpose()?.unzip();
        let identity = Identity {
            ip: options.client_ip.unwrap_or_else(local_ip),
            instance: match options.instance_name.as_str() {
                "" => std::process::id().to_string(),
                name => name.into(),
            },
            random: fastrand::Rng::with_seed(random_seed()),
        };
        let (budget, tracer) = (budgets::budget_for(config), Tracer::start(options)?);
        let driver = Driver::start(options, |now, wake| {
            let mut core = Core::new(config.clone(), identity, budget.clone(), offsets, now);
            config.doubts.iter().for_each(|doubt| core.events_mut().error(doubt.clone(), None));
            let mut host = Host::new(core, wake);
            host.tracer = tracer.clone();
            Ok(host)
        })?;
        if let Some(file) = file {
            driver
                .lock()?
                .spawn("ullage-offsets", Arc::clone(&driver), |shared| pool::save_offsets(shared, file))?;
        }
        Ok(Consumer { driver, budget, tracer, hook: OnceLock::new() })
    }

    /// Subscribes to a topic, or changes its filter. `tags` is `*` for every message, or tags joined by `||`.
    ///
    /// A topic that does not exist is an event, and is awaited.
    pub fn subscribe(&self, topic: &str, tags: &str) -> Result<()> {
        let filter = Filter::tags(tags)?;
        self.driver.call(|core, now| core.subscribe(topic, filter, now))?
    }

    /// The same with an SQL92 filter on properties. If the broker refuses the filter, that is an event, and
    /// the topic is not read.
    pub fn subscribe_sql(&self, topic: &str, expression: &str) -> Result<()> {
        let filter = Filter::sql(expression)?;
        self.driver.call(|core, now| core.subscribe(topic, filter, now))?
    }

    pub(super) fn read(
        &self,
        topic: &str,
        queue: Option<&Queue>,
        filter: Filter,
        stretch: Stretch,
    ) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.read(topic, queue, filter, stretch, now))?
    }

    pub(super) fn is_at_end(&self) -> Result<bool> {
        let host = self.driver.lock()?;
        host.core.check_open().map(|()| host.core.is_at_end())
    }

    /// Starts to drain and hand over the topic's queues.
    pub fn unsubscribe(&self, topic: &str) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.unsubscribe(topic, now))?
    }

    /// Waits for a batch of up to `batch_size` messages.
    ///
    /// The batch is empty if the time is up, or as soon as [`Consumer::poll_event`] has an event that needs
    /// an answer. Once a close has ended, this fails with [`ErrorCode::Closed`].
    pub fn poll(&self, timeout: Duration) -> Result<Batch> {
        let host = self.driver.lock()?;
        if host.pool.is_some() {
            return Err(Error::new(ErrorCode::InvalidState, "a callback receives this consumer's messages"));
        }
        let (mut receiver, now) = (Receiver::new(&self.driver, &self.budget), self.driver.now());
        self.driver.catch_fault(|| receiver.receive(host, now, now + timeout))?;
        self.tracer.iter().for_each(|tracer| tracer.begin_attempts(&receiver.batch));
        Ok(receiver.batch)
    }

    /// Settles messages, in any order, and returns how many counted. A token counts once, and not after its
    /// message has timed out or its queue has been given up or sought.
    pub fn settle(&self, tokens: &[Token], outcome: Outcome) -> Result<usize> {
        self.tracer
            .iter()
            .for_each(|tracer| tracer.end_attempts(tokens.iter().map(|token| (*token, outcome))));
        self.driver.call(|core, now| tokens.iter().filter(|token| core.settle(**token, outcome, now)).count())
    }

    /// Settles a batch's messages, each with its own outcome if it was given one.
    pub fn settle_batch(&self, batch: &Batch, outcome: Outcome) -> Result<usize> {
        self.tracer.iter().for_each(|tracer| tracer.end_attempts(batch.outcomes(outcome)));
        self.driver
            .call(|core, now| batch.outcomes(outcome).filter(|each| core.settle(each.0, each.1, now)).count())
    }

    /// Has `handler` called with each batch, on up to `concurrency` threads, which take no signals.
    ///
    /// What it returns settles each message that it gave no outcome of its own. A panic means retry, and is
    /// an error event with [`ErrorCode::HandlerFailed`].
    pub fn start(&self, handler: impl Fn(&mut Batch) -> Outcome + Send + Sync + 'static) -> Result<()> {
        self.start_fallible(move |batch| Ok(handler(batch)))
    }

    /// For callbacks in other languages, which report a failure and cannot panic.
    pub(crate) fn start_fallible(
        &self,
        handler: impl Fn(&mut Batch) -> Handled<Outcome> + Send + Sync + 'static,
    ) -> Result<()> {
        let worker: Arc<Worker> = match self.hook.get().cloned() {
            None => Arc::new(move |shared| pool::handle_batches(shared, &handler)),
            Some(hook) => Arc::new(move |shared| {
                pool::handle_batches(shared, &|batch| hook::around(&*hook, &handler, batch, shared))
            }),
        };
        let mut host = self.driver.lock()?;
        host.core.check_open()?;
        if host.pool.is_some() {
            return Err(Error::new(ErrorCode::InvalidState, "the consumer has a callback already"));
        }
        let own = worker.clone();
        host.spawn("ullage-worker", Arc::clone(&self.driver), move |shared| own(shared))?;
        let (shared, weak) = (Arc::downgrade(&self.driver), Arc::downgrade(&worker));
        host.pool = Some(Pool { shared, worker: weak, workers: 1, retry_at: Time::ZERO });
        host.core.note_callback(self.driver.now());
        Ok(())
    }

    /// Waits for an event. After a close it gives those that are left, and then [`ErrorCode::Closed`].
    pub fn poll_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let host = self.driver.lock().or_else(|error| self.driver.lock_after_fault().ok_or(error))?;
        let has_callback = host.core.application().answers_events;
        drop(host);
        if has_callback {
            return Err(Error::new(ErrorCode::InvalidState, "a callback receives this consumer's events"));
        }
        receive::next_event(&self.driver, self.driver.now() + timeout)
    }

    /// Answers an event that [needs it](Event::needs_answer). A late or second answer changes nothing.
    pub fn answer(&self, event: &Event) -> Result<()> {
        self.driver.call(|core, _| core.answer(event))?
    }

    /// Has `handler` called with each event, in order, on a thread of its own. Returning answers the event,
    /// so a revoked queue is committed only after that. A panic counts as returning, and is an error event
    /// with [`ErrorCode::HandlerFailed`], unless it came at such an event. Only an assigned event under
    /// `confirm_assign` stays unanswered then, and comes again.
    pub fn on_event(&self, mut handler: impl FnMut(&mut Event) + Send + 'static) -> Result<()> {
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
        // It stays out here until the thread runs, so that a failure does not drop it under the lock.
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let mut host = self.driver.lock()?;
        host.core.check_open()?;
        if host.core.application().answers_events {
            return Err(Error::new(ErrorCode::InvalidState, "the consumer has an event callback already"));
        }
        host.spawn("ullage-events", Arc::clone(&self.driver), move |shared| {
            receiver.recv().map_or(Ok(()), |handler| pool::handle_events(shared, handler))
        })?;
        host.core.note_event_callback();
        drop(host);
        let _ = sender.send(handler);
        Ok(())
    }

    /// A descriptor that is readable while `poll` or `poll_event` may have something, and after a close.
    /// Do not read or close it.
    pub fn readiness_descriptor(&self) -> Result<Descriptor> {
        let mut host = self.driver.lock()?;
        host.core.note_descriptor();
        let readiness = host.readiness.get_or_try_init(Readiness::new);
        let descriptor =
            readiness.map_err(|cause| io_error("make the readiness descriptor", cause))?.descriptor();
        self.driver.release(host, self.driver.now());
        Ok(descriptor)
    }

    /// Sets a live option. A value that is refused leaves the old one.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        #[cfg(debug_assertions)]
        if self.driver.plant_panic(name, value) {
            return Ok(());
        }
        self.driver.call(|core, now| {
            core.set(name, value, now)?;
            self.tracer.iter().for_each(|tracer| tracer.configure(&core.config().options));
            Ok(())
        })?
    }

    /// An option's present value.
    pub fn get(&self, name: &str) -> Result<String> {
        self.driver.lock()?.core.config().get(name).map(String::from)
    }

    /// Stops delivering and pulling. The member keeps its queues.
    pub fn pause(&self, scope: Scope<'_>) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.set_paused(scope, true, now))?
    }

    /// Undoes a pause of the same scope.
    pub fn resume(&self, scope: Scope<'_>) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.set_paused(scope, false, now))?
    }

    /// Moves this member's queues, and voids the tokens of their unsettled messages.
    pub fn seek(&self, scope: Scope<'_>, position: Position) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.seek(scope, position, now))?
    }

    /// The queues that the member reads now, sorted.
    pub fn assignment(&self) -> Result<Vec<Queue>> {
        Ok(self.driver.lock()?.core.assignment())
    }

    /// The id that brokers know the member by. It gets a new one when it rejoins.
    pub fn client_id(&self) -> Result<String> {
        Ok(self.driver.lock()?.core.client_id().into())
    }

    /// Whether the consumer works, for liveness and readiness probes. It asks no server.
    pub fn health(&self) -> Health {
        self.driver.call(Core::health).unwrap_or_else(Health::ended)
    }

    /// Counters, gauges and each queue's state, as the JSON that `docs/stats.md` describes.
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
        let mut stats = self.driver.read_stats()?;
        stats.traces = self.tracer.as_deref().map(Tracer::counts).unwrap_or_default();
        Ok(stats)
    }

    /// Hands over all queues and leaves the group, keeping the subscriptions.
    ///
    /// It waits up to `timeout` for that to end, and fails with [`ErrorCode::TimedOut`] if it has not; the
    /// member goes on leaving. With a timeout of zero, or from a callback, it only begins.
    pub fn leave(&self, timeout: Duration) -> Result<()> {
        self.driver.call(|core, _| core.leave())??;
        if timeout.is_zero() || self.driver.lock()?.is_own_thread() {
            return Ok(());
        }
        let has_ended = |host: &Host| !host.core.is_leaving() || host.is_stopped;
        match has_ended(&*self.driver.wait_for_ending(self.driver.now() + timeout, has_ended)?) {
            true => Ok(()),
            false => Err(Error::new(ErrorCode::TimedOut, "the member is still handing over its queues")),
        }
    }

    /// Returns to the group after [`Consumer::leave`].
    pub fn rejoin(&self) -> Result<()> {
        self.driver.call(|core, _| core.rejoin())?
    }

    /// Begins to close and returns. Polls go on serving the drain and events until they fail with
    /// [`ErrorCode::Closed`]; [`Consumer::close`] then tells how it went.
    pub fn begin_close(&self, timeout: Duration) -> Result<()> {
        self.driver.call_in_turns(|core, now| core.close(timeout, now))
    }

    /// Drains, commits and unregisters within `timeout`, and waits for callbacks to return.
    ///
    /// It fails with [`ErrorCode::DrainTimeout`], and the numbers, if messages were left that may be
    /// delivered again. The consumer is closed all the same. From a callback it only begins.
    pub fn close(&self, timeout: Duration) -> Result<()> {
        self.begin_close(timeout)?;
        if self.driver.lock()?.is_own_thread() {
            return Ok(());
        }
        let closed_by = self.driver.now() + timeout + WIND_DOWN;
        let mut host = self.driver.wait_for_ending(closed_by, |host| host.is_stopped)?;
        // A handler that has outlasted the drain is not waited for again.
        let deadline =
            if host.core.closed() == Some(Ok(())) { closed_by } else { self.driver.now() + WIND_DOWN };
        drop(host);
        host = self.driver.wait_for_ending(deadline, |host| host.running_threads == 0)?;
        let ended = if host.running_threads == 0 { std::mem::take(&mut host.threads) } else { Vec::new() };
        let result = host.core.closed();
        drop(host);
        ended.into_iter().for_each(|thread| drop(thread.join()));
        self.tracer.iter().for_each(|tracer| tracer.close(closed_by - self.driver.now()));
        result.unwrap_or_else(|| Err(Error::new(ErrorCode::TimedOut, "the consumer is still closing")))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let _ = self.close(DROP_TIMEOUT);
        // From a callback the close has only begun, and needs that callback's result.
        if self.driver.lock().is_ok_and(|host| host.is_own_thread()) {
            self.driver.detach();
        }
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Consumer").field("client_id", &self.client_id()).finish()
    }
}
