//! The limits that a message must pass to be delivered.

use super::Core;
use super::dispatch::FLIGHTS_MAX;
use super::status::Limit;
use super::topic::Usage;
use crate::config::{Concurrency, Options};
use crate::flow::rate::RateLimiter;
use crate::time::Time;

/// The rates and the bound on messages in flight, of the consumer or of a topic.
#[derive(Default)]
pub(super) struct Gate {
    pub messages: RateLimiter,
    pub bytes: RateLimiter,
    in_flight_max: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Shut {
    pub limit: Limit,
    pub until: Time,
}

impl Shut {
    pub fn indefinitely(limit: Limit) -> Shut {
        Shut { limit, until: Time::NEVER }
    }
}

impl Gate {
    fn configure(
        &mut self,
        messages: Option<f64>,
        bytes: Option<f64>,
        in_flight_max: u32,
        options: &Options,
        now: Time,
    ) {
        self.messages.set(now, messages, options.rate_burst_messages.into());
        self.bytes.set(now, bytes, options.rate_burst_bytes as u64);
        self.in_flight_max = if in_flight_max == 0 { FLIGHTS_MAX } else { in_flight_max.min(FLIGHTS_MAX) };
    }

    pub fn warm_up(&mut self, options: &Options, now: Time) {
        if !options.warm_up_ms.is_zero() {
            self.messages.warm_up(now, options.warm_up_ms);
            self.bytes.warm_up(now, options.warm_up_ms);
        }
    }

    /// `names` are those of the three limits.
    #[inline]
    fn check(&self, in_flight: u32, names: [Limit; 3], now: Time) -> Result<(), Shut> {
        let (messages, bytes) = (self.messages.ready_at(), self.bytes.ready_at());
        if in_flight >= self.in_flight_max {
            Err(Shut::indefinitely(names[0]))
        } else if messages.max(bytes) > now {
            Err(Shut { limit: names[if messages >= bytes { 1 } else { 2 }], until: messages.max(bytes) })
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn pass(&mut self, now: Time, bytes: u32) {
        self.messages.take(now, 1);
        self.bytes.take(now, bytes.into());
    }

    pub fn refund(&mut self, now: Time, bytes: u32) {
        self.messages.give_back(now, 1);
        self.bytes.give_back(now, bytes.into());
    }
}

impl Core {
    /// Takes up the limits, which depend on the options, the topics and the member's share of the queues.
    pub(super) fn configure_limits(&mut self, now: Time) {
        let options = &self.config.options;
        let owned = self.queues.iter().filter(|(_, owned)| owned.announced && !owned.source.is_retry).count();
        let topics = || self.topics.iter().map(|(_, topic)| topic).filter(|topic| !topic.is_retry);
        let all: usize = topics().map(|topic| topic.planned.queue_count).sum();
        self.user_topics = topics().count();
        // A member with no queue of its own may still have the retries to deliver.
        let share = owned.max(1) as f64 / all.max(owned).max(1) as f64;
        let lower = |own: Option<f64>, group: Option<f64>| {
            let group = group.map(|rate| rate * share);
            let is_group = group.is_some_and(|group| own.is_none_or(|own| group < own));
            (if is_group { group } else { own }, is_group)
        };
        let (messages, by_group_messages) =
            lower(options.rate_limit_messages, options.group_rate_limit_messages);
        let (bytes, by_group_bytes) = lower(options.rate_limit_bytes, options.group_rate_limit_bytes);
        self.consumer_limits = [
            Limit::InFlight,
            if by_group_messages { Limit::GroupRateMessages } else { Limit::RateMessages },
            if by_group_bytes { Limit::GroupRateBytes } else { Limit::RateBytes },
        ];
        let dispatcher = &mut self.dispatcher;
        dispatcher.gate.configure(messages, bytes, options.in_flight_max_messages, options, now);
        dispatcher.adaptive.set_bounds(options.concurrency_min, options.concurrency_max);
        dispatcher.has_news = true;
        let starts = owned > 0 && !std::mem::replace(&mut self.has_started, true);
        if starts {
            dispatcher.gate.warm_up(options, now);
        }
        for (_, topic) in &mut self.topics {
            // Retries count against the limits of their first topic.
            let (name, unlimited) = (&topic.shown, topic.is_retry);
            let rate = |rate: Option<f64>| rate.filter(|_| !unlimited);
            let (messages, bytes) =
                (options.topic_rate_limit_messages.of(name), options.topic_rate_limit_bytes.of(name));
            topic.turn.gate.configure(
                rate(messages),
                rate(bytes),
                options.topic_in_flight_max_messages.of(name),
                options,
                now,
            );
            if !topic.has_started && topic.owned.values().any(|index| self.queues[*index].announced) {
                topic.has_started = true;
                topic.turn.gate.warm_up(options, now);
            }
            topic.turn.weight = options.topic_weight.of(name);
            // Zero, for no limit, wraps round to the largest number.
            let (messages, bytes) = (options.topic_max_messages.of(name), options.topic_max_bytes.of(name));
            topic.room.limit = Usage::new(
                messages.wrapping_sub(1).saturating_add(1),
                bytes.wrapping_sub(1).saturating_add(1),
            );
        }
    }

    /// How many batches may be with the application at once.
    #[inline]
    pub fn concurrency(&self) -> u32 {
        match self.config.options.concurrency {
            // The worker that no topic may have comes on top, or one topic would never fill the limit and raise it.
            Concurrency::Auto => {
                let adaptive = &self.dispatcher.adaptive;
                let spare = u32::from(self.user_topics > 1 && !adaptive.backing_off());
                (adaptive.limit() + spare).min(self.config.options.concurrency_max.max(adaptive.limit()))
            }
            Concurrency::Fixed(limit) if self.limits_concurrency => limit,
            Concurrency::Fixed(_) => u32::MAX,
        }
    }

    #[inline]
    pub(super) fn check_workers(&self, now: Time) -> Result<(), Shut> {
        let dispatcher = &self.dispatcher;
        if self.config.options.concurrency == Concurrency::Auto && dispatcher.adaptive.ready_at() > now {
            Err(Shut { limit: Limit::BackOff, until: dispatcher.adaptive.ready_at() })
        } else if dispatcher.running >= self.concurrency() {
            Err(Shut::indefinitely(Limit::Concurrency))
        } else {
            Ok(())
        }
    }

    /// With several topics, none gets the last worker.
    #[inline]
    pub(super) fn check_topic_workers(&self, topic: usize) -> Result<(), Shut> {
        let is_greedy =
            self.user_topics > 1 && self.topics[topic].turn.running >= (self.concurrency() - 1).max(1);
        if is_greedy { Err(Shut::indefinitely(Limit::Concurrency)) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn check_consumer(&self, now: Time) -> Result<(), Shut> {
        self.dispatcher.gate.check(self.dispatcher.flights.len() as u32, self.consumer_limits, now)
    }

    #[inline]
    pub(super) fn check_topic(&self, topic: usize, now: Time) -> Result<(), Shut> {
        let topic = &self.topics[topic];
        if topic.paused {
            return Err(Shut::indefinitely(Limit::Paused));
        }
        topic.turn.gate.check(
            topic.turn.in_flight,
            [Limit::TopicInFlight, Limit::TopicRateMessages, Limit::TopicRateBytes],
            now,
        )
    }

    #[inline]
    pub(super) fn is_paused(&self, index: usize) -> bool {
        let owned = &self.queues[index];
        self.paused || owned.paused || self.topics[owned.topic].paused
    }
}
