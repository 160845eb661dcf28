//! What every part of the consumer is given when it is called, and how it sends requests.

use std::time::Duration;

use super::member::{Identity, Member};
use super::meters::Meters;
use super::topics::{Topic, Topics};
use crate::config::{Config, Model, Options, Ordering};
use crate::events::Events;
use crate::machine::Address;
use crate::time::{Time, back_off, ms};
use crate::wire::Frame;

/// How the application takes its messages and events. The handle keeps this up to date.
#[derive(Clone, Copy, Default)]
pub(crate) struct Application {
    /// An event callback answers every revoked event.
    pub answers_events: bool,
    /// Messages go to a callback, and not to `poll`.
    pub has_callback: bool,
    /// Messages could be delivered, but every thread of the callback is busy.
    pub lacks_worker: bool,
    /// Threads that wait in `poll`.
    pub waiting_polls: u32,
    /// The last poll found nothing, or the application waits on the readiness descriptor.
    pub wants_messages: bool,
    pub has_descriptor: bool,
}

/// What the root keeps for all parts. They read the first four, and add to the last two.
pub(super) struct Common {
    pub config: Config,
    pub application: Application,
    pub member: Member,
    pub topics: Topics,
    pub events: Events,
    pub meters: Meters,
}

impl Common {
    pub fn new(config: Config, identity: Identity) -> Common {
        let (application, topics, events, meters) = Default::default();
        Common { member: Member::new(&config.options, identity), config, application, topics, events, meters }
    }

    #[inline]
    pub fn context(&mut self, now: Time) -> Context<'_> {
        let Common { config, application, member, topics, events, meters } = self;
        let (options, application) = (&config.options, *application);
        Context {
            now,
            config,
            options,
            application,
            member,
            topics,
            events,
            meters,
            next_deadline: Time::NEVER,
        }
    }
}

pub(super) struct Context<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub options: &'a Options,
    pub application: Application,
    pub member: &'a Member,
    pub topics: &'a Topics,
    pub events: &'a mut Events,
    pub meters: &'a mut Meters,
    /// The earliest deadline that the call has come across.
    pub next_deadline: Time,
}

impl Context<'_> {
    /// Whether `deadline` has come. If not, the caller is called again by then.
    #[inline]
    pub fn is_due(&mut self, deadline: Time) -> bool {
        if deadline > self.now {
            self.wake_at(deadline);
        }
        deadline <= self.now
    }

    #[inline]
    pub fn wake_at(&mut self, deadline: Time) {
        self.next_deadline = self.next_deadline.min(deadline);
    }

    /// Runs `work` and returns its earliest deadline, for a caller that keeps a timer of its own for that work.
    pub fn timed(&mut self, work: impl FnOnce(&mut Self)) -> Time {
        let outer = std::mem::replace(&mut self.next_deadline, Time::NEVER);
        work(self);
        std::mem::replace(&mut self.next_deadline, outer)
    }

    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.options.ordering != Ordering::None
    }

    /// Whether the member pops the topic. Like Java's, one that pops still pulls the group's retry topic: a broker's
    /// default engine fails on that name when the time is up, and from then on brings back no group's messages.
    pub fn pops(&self, topic: &Topic) -> bool {
        self.options.model == Model::Pop && !topic.is_retry
    }

    /// After how long a handler is taken for dead. It may not be, and would then run beside later messages of its
    /// queue or key, so with ordering that takes the user's word.
    pub fn handler_time_limit(&self) -> Option<Duration> {
        let has_limit = !self.is_ordered() || self.config.was_given("consume_timeout_ms");
        has_limit.then_some(self.options.consume_timeout_ms)
    }
}

/// A request for the root to send. Its reply comes back to the part with the `tag`.
pub(super) struct Outgoing<T> {
    pub address: Address,
    pub frame: Frame,
    /// How long it may take, if that is longer than `request_timeout_ms`.
    pub timeout: Duration,
    pub tag: T,
}

impl<T> Outgoing<T> {
    pub fn retag<U>(self, wrap: impl FnOnce(T) -> U) -> Outgoing<U> {
        Outgoing { address: self.address, frame: self.frame, timeout: self.timeout, tag: wrap(self.tag) }
    }
}

pub(super) struct Outbox<T>(Vec<Outgoing<T>>);

impl<T> Default for Outbox<T> {
    fn default() -> Outbox<T> {
        Outbox(Vec::new())
    }
}

impl<T> Outbox<T> {
    pub fn send(&mut self, address: &Address, frame: Frame, tag: T) {
        self.send_within(address, frame, Duration::ZERO, tag);
    }

    pub fn send_within(&mut self, address: &Address, frame: Frame, timeout: Duration, tag: T) {
        self.0.push(Outgoing { address: address.clone(), frame, timeout, tag });
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Outgoing<T>> {
        self.0.drain(..)
    }
}

/// When to repeat a request that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Backoff {
    pub until: Time,
    pub failures: u32,
}

impl Backoff {
    pub fn fail(&mut self, now: Time) {
        self.failures = self.failures.saturating_add(1);
        self.until = now + back_off(self.failures, ms(50), ms(1000));
    }
}

#[cfg(test)]
impl Common {
    /// Of a member with default options and no topics.
    pub fn for_test() -> Common {
        let random = fastrand::Rng::with_seed(1);
        Common::new(Config::new(), Identity { ip: [127, 0, 0, 1].into(), instance: "1".into(), random })
    }
}
