//! The calls of the application and of the host.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use crate::config::{Config, Model};
use crate::consumer::context::Application;
use crate::consumer::delivery::{Delivery, Outcome, Token};
use crate::consumer::member::Return;
use crate::consumer::presence::Drain;
use crate::consumer::pull::{Position, Save, Stretch};
use crate::consumer::report::Stats;
use crate::consumer::scope::Scope;
use crate::consumer::source::Ending;
use crate::error::{Error, ErrorCode, Result};
use crate::events::{Event, Events};
use crate::flow::budget::Budget;
use crate::health::Health;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::filter::Filter;

impl Core {
    pub fn config(&self) -> &Config {
        &self.common.config
    }

    pub fn client_id(&self) -> &str {
        self.common.member.client_id()
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.memory.budget()
    }

    pub fn events(&self) -> &Events {
        &self.common.events
    }

    pub fn events_mut(&mut self) -> &mut Events {
        &mut self.common.events
    }

    pub fn application(&self) -> Application {
        self.common.application
    }

    pub fn note_callback(&mut self, now: Time) {
        self.common.application.has_callback = true;
        self.configure_limits(now);
        self.sources.pops.note_demand();
    }

    /// An application that waits on the readiness descriptor polls only once a message is there.
    pub fn note_descriptor(&mut self) {
        self.common.application.has_descriptor = true;
        self.common.application.wants_messages = true;
        self.sources.pops.note_demand();
    }

    pub fn set_waiting_polls(&mut self, count: u32) {
        if std::mem::replace(&mut self.common.application.waiting_polls, count) < count
            && count > self.known_polls
        {
            self.sources.pops.note_demand();
        }
    }

    /// A call to `poll` has ended.
    pub fn note_poll(&mut self, has_found_messages: bool) {
        if has_found_messages {
            self.known_polls = 0;
        }
        let application = &mut self.common.application;
        let wants_messages = application.has_descriptor || !has_found_messages;
        if !std::mem::replace(&mut application.wants_messages, wants_messages) && wants_messages {
            self.sources.pops.note_demand();
        }
    }

    pub fn note_event_callback(&mut self) {
        self.common.application.answers_events = true;
    }

    #[inline]
    pub fn set_lacks_worker(&mut self, lacks_worker: bool) {
        self.common.application.lacks_worker = lacks_worker;
    }

    /// Subscribes, or changes the filter.
    pub fn subscribe(&mut self, shown: &str, filter: Filter, now: Time) -> Result<()> {
        self.check_open()?;
        let name = self.common.member.name_to_subscribe(shown)?;
        let topic = self.add_topic(&name, false, filter, now);
        if self.assigner.reads_retry_topic() {
            let retry_topic = self.common.member.retry_topic().to_string();
            self.add_topic(&retry_topic, true, Filter::All, now);
        }
        self.publish_subscription(topic, now);
        self.configure_limits(now);
        Ok(())
    }

    /// Has a reader read one of a topic's queues, or all.
    pub fn read(
        &mut self,
        shown: &str,
        queue: Option<&Queue>,
        filter: Filter,
        stretch: Stretch,
        now: Time,
    ) -> Result<()> {
        self.subscribe(shown, filter, now)?;
        let cx = &self.common.context(now);
        let topic = cx.topics.subscribed(shown, cx.member.namespace())?;
        self.sources.pulls.read(topic, queue.map(|queue| cx.member.on_the_wire(queue)), stretch, cx);
        // The caller has just seen the queues in a route that may be newer.
        self.cluster.routes.refresh(&cx.topics[topic].name);
        self.continue_calls(now);
        self.group_due = Time::ZERO;
        Ok(())
    }

    /// Whether a reader has delivered all that it was told to.
    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.common.config.options.model == Model::Reader && self.sources.pulls.is_at_end()
    }

    pub fn unsubscribe(&mut self, shown: &str, now: Time) -> Result<()> {
        self.check_open()?;
        let topic = self.common.topics.subscribed(shown, self.common.member.namespace())?;
        self.common.topics.unsubscribe(topic);
        self.sources.pulls.give_up_topic(topic, &self.common.context(now));
        self.continue_calls(now);
        self.publish_subscription(topic, now);
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str, now: Time) -> Result<()> {
        self.check_open()?;
        let option = self.common.config.set_live(name, value)?;
        let cx = &self.common.context(now);
        match option {
            "memory_budget_bytes" => self.memory.budget().set_limit(cx.options.memory_budget_bytes),
            "leave_when_stalled_ms" => self.presence.restart_stall_timer(now),
            _ => {}
        }
        self.cluster.configure(cx.options);
        self.assigner.configure(cx);
        self.sources.pulls.configure(&mut self.memory, cx);
        self.dispatcher.review_timeouts();
        self.configure_limits(now);
        self.group_due = Time::ZERO;
        Ok(())
    }

    /// The three scopes are independent: a queue flows only if none of them is paused.
    pub fn set_paused(&mut self, scope: Scope<'_>, is_paused: bool, now: Time) -> Result<()> {
        self.check_open()?;
        let topic = match scope {
            Scope::Topic(shown) => {
                Some(self.common.topics.subscribed(shown, self.common.member.namespace())?)
            }
            Scope::All | Scope::Queue(_) => None,
        };
        if let Scope::Queue(queue) = scope {
            let cx = &self.common.context(now);
            match cx.options.model {
                Model::Pop => self.sources.pops.set_paused(queue, is_paused, cx)?,
                Model::Clustering | Model::Broadcast | Model::Reader => {
                    self.sources.pulls.set_paused(queue, is_paused, cx)?
                }
            }
        } else {
            if self.common.topics.set_paused(topic, is_paused) {
                self.dispatcher.warm_up(topic, &self.common.context(now));
            }
            self.sources.pulls.follow_pauses();
            self.sources.pops.review();
        }
        self.dispatcher.look_again();
        self.continue_calls(now);
        Ok(())
    }

    pub fn seek(&mut self, scope: Scope<'_>, position: Position, now: Time) -> Result<()> {
        self.check_open()?;
        if self.common.config.options.model == Model::Pop {
            let why =
                "under model=pop the broker decides what comes next; reset the group instead of seeking";
            return Err(Error::new(ErrorCode::Unsupported, why));
        }
        self.sources.pulls.seek(scope, position, &self.common.context(now))?;
        self.continue_calls(now);
        Ok(())
    }

    pub fn leave(&mut self) -> Result<()> {
        self.check_open()?;
        self.common.member.leave(Return::Rejoin);
        self.group_due = Time::ZERO;
        Ok(())
    }

    pub fn is_leaving(&self) -> bool {
        !(self.common.member.is_in_group() || (self.sources.is_empty() && self.assigner.is_unregistered()))
    }

    pub fn rejoin(&mut self) -> Result<()> {
        self.check_open()?;
        if self.common.member.recall_now() {
            self.group_due = Time::ZERO;
        }
        Ok(())
    }

    /// A second call can only bring the deadline forward.
    pub fn close(&mut self, timeout: Duration, now: Time) {
        let drain = Drain::of_close(timeout, &self.common.member, &self.common.config);
        self.sources.pulls.give_up_all(now + drain.span, drain.extends);
        self.sources.pops.give_up_all(now + drain.span, drain.extends);
        self.common.member.begin_closing(timeout, self.common.meters.leftovers(), now);
        self.continue_calls(now);
        self.group_due = Time::ZERO;
    }

    /// How the close went, once it has ended.
    pub fn closed(&self) -> Option<Result<()>> {
        self.common.member.close_result()
    }

    pub fn check_open(&self) -> Result<()> {
        self.common.member.check_open()
    }

    /// Whether a call to unsubscribe, pause, seek or close has met more queues than fit in one turn at the lock.
    /// Its caller must then go on with [`Core::continue_calls`].
    pub fn has_unfinished_calls(&self) -> bool {
        self.sources.pulls.has_orders()
    }

    pub fn continue_calls(&mut self, now: Time) {
        self.sources.pulls.carry_out_orders(&mut self.memory, &self.common.context(now));
        self.follow_queues(now);
    }

    /// The queues that the application has been told are its own.
    pub fn assignment(&self) -> Vec<Queue> {
        let mut queues = self.sources.pulls.announced();
        queues.extend(
            self.common.topics.iter().flat_map(|topic| self.sources.pops.announced(topic.id)).cloned(),
        );
        queues
    }

    /// Takes the application's answer to an event. One that comes too late changes nothing.
    pub fn answer(&mut self, event: &Event) -> Result<()> {
        if let Some((token, share)) = event.answer()? {
            // An assigned event may have been told again while the application was at work on it.
            self.common.events.discard(token);
            self.sources.pulls.answer(token);
            self.assigner.answer(token, share);
            self.group_due = Time::ZERO;
        }
        Ok(())
    }

    pub fn health(&mut self, now: Time) -> Health {
        self.report(now, |report| report.health())
    }

    /// Unless the result is complete, go on with [`Core::continue_stats`].
    pub fn stats(&mut self, now: Time) -> Stats {
        self.common.meters.note_shown();
        self.report(now, |report| report.stats())
    }

    pub fn continue_stats(&mut self, stats: &mut Stats, now: Time) {
        self.report(now, |report| report.add_queues(stats));
    }

    /// Whether [`Core::take`] is worth calling. It is never false when that would give a batch.
    #[inline]
    pub fn may_deliver(&mut self, now: Time) -> bool {
        self.dispatcher.may_deliver(&mut self.sources, &mut self.common.context(now))
    }

    /// Fills the empty `out` with a batch, if one may run now.
    #[inline]
    pub fn take(&mut self, out: &mut Vec<Delivery>, now: Time) -> bool {
        self.show_life(Return::Polling);
        self.dispatcher.take(out, &mut self.sources, &mut self.memory, &mut self.common.context(now))
    }

    /// Returns false, and changes nothing, if the token is used up or its queue has been given up.
    #[inline]
    pub fn settle(&mut self, token: Token, outcome: Outcome, now: Time) -> bool {
        self.show_life(Return::Settling);
        let cx = &mut self.common.context(now);
        self.dispatcher.settle(token, outcome, &mut self.sources, &mut self.memory, cx)
    }

    /// Dead-letters a message that cannot be read.
    pub fn reject(&mut self, token: Token, why: &str, now: Time) {
        let cx = &mut self.common.context(now);
        self.dispatcher.withdraw(token, Ending::Unreadable(why), &mut self.sources, &mut self.memory, cx);
    }

    /// Takes back a message that the application has not seen. It needs `inflated_len` bytes, if that is not zero.
    pub fn take_back(&mut self, token: Token, inflated_len: usize, now: Time) {
        let (cx, ending) = (&mut self.common.context(now), Ending::Unseen { inflated_len });
        self.dispatcher.withdraw(token, ending, &mut self.sources, &mut self.memory, cx);
    }

    /// Whether the callback that is running will be back for the waiting messages sooner than another thread could start.
    #[inline]
    pub fn is_about_to_return(&mut self, now: Time) -> bool {
        self.dispatcher.is_about_to_return(now)
    }

    /// How many batches may be with the application at once.
    pub fn concurrency(&self) -> u32 {
        self.dispatcher.concurrency(&self.common.config.options)
    }

    /// How long the I/O thread may let replies gather before it reads them.
    pub fn gathering_time(&self) -> Duration {
        self.sources.pulls.gathering_time()
    }

    pub fn has_unsaved_offsets(&self) -> bool {
        self.sources.pulls.has_unsaved_offsets()
    }

    pub fn poll_save(&mut self) -> Option<Save> {
        self.sources.pulls.poll_save()
    }

    pub fn handle_saved(&mut self, save: Save, result: Result<()>) {
        self.sources.pulls.handle_saved(save, result);
    }

    /// Whether a call has left work that cannot wait for the deadline that `advance` last gave.
    #[inline]
    pub fn take_wish_to_advance(&mut self) -> bool {
        let due = self.group_due.min(self.dispatcher.next_deadline()).min(self.sources.pops.next_deadline());
        let is_sooner = due < self.deadline;
        self.deadline = self.deadline.min(due);
        self.sources.pulls.take_wish_for_pass() | is_sooner
    }
}
