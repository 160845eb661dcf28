//! The limits that a message must pass to be delivered.

use super::Dispatcher;
use super::gate::GateLimits;
use crate::config::{Concurrency, Options};
use crate::consumer::context::Context;
use crate::consumer::limit::{Limit, Throttle};
use crate::consumer::memory::Memory;
use crate::consumer::topics::TopicId;
use crate::time::Time;

/// How many queues a topic has, and how many of them the member has been given.
#[derive(Clone, Copy)]
pub(in crate::consumer) struct QueueShare {
    pub own: usize,
    pub all: usize,
}

/// The lower of a member's own rate and its part of the group's.
fn lower(own: (Option<f64>, Limit), group: (Option<f64>, Limit), part: f64) -> (Option<f64>, Limit) {
    match group.0.map(|rate| rate * part) {
        Some(rate) if own.0.is_none_or(|own| rate < own) => (Some(rate), group.1),
        _ => own,
    }
}

impl Dispatcher {
    /// Takes up the limits, which depend on the options, the topics and the member's share of the queues.
    pub fn configure(&mut self, share_of: impl Fn(TopicId) -> QueueShare, cx: &Context<'_>) {
        let (options, mut own, mut all) = (cx.options, 0, 0);
        for topic in cx.topics.iter() {
            let (name, share) = (&topic.shown, share_of(topic.id));
            // Retries count against the limits of their first topic.
            let rate = |rate: Option<f64>| rate.filter(|_| !topic.is_retry);
            let limits = GateLimits {
                in_flight: (options.topic_in_flight_max_messages.of(name), Limit::TopicInFlight),
                messages: (rate(options.topic_rate_limit_messages.of(name)), Limit::TopicRateMessages),
                bytes: (rate(options.topic_rate_limit_bytes.of(name)), Limit::TopicRateBytes),
            };
            self.turns[topic.id].gate.configure(limits, share.own > 0, options, cx.now);
            self.turns[topic.id].weight = options.topic_weight.of(name);
            if !topic.is_retry {
                own += share.own;
                all += share.all;
            }
        }
        // A member with no queue of its own may still have the retries to deliver.
        let part = own.max(1) as f64 / all.max(own).max(1) as f64;
        let limits = GateLimits {
            in_flight: (options.in_flight_max_messages, Limit::InFlight),
            messages: lower(
                (options.rate_limit_messages, Limit::RateMessages),
                (options.group_rate_limit_messages, Limit::GroupRateMessages),
                part,
            ),
            bytes: lower(
                (options.rate_limit_bytes, Limit::RateBytes),
                (options.group_rate_limit_bytes, Limit::GroupRateBytes),
                part,
            ),
        };
        self.gate.configure(limits, own > 0, options, cx.now);
        self.adaptive.set_bounds(options.concurrency_min, options.concurrency_max);
        self.limits_concurrency = cx.application.has_callback || cx.config.was_given("concurrency");
        self.has_several_topics = cx.topics.iter().filter(|topic| !topic.is_retry).nth(1).is_some();
        self.has_news = true;
    }

    /// After a pause of one topic, or of the whole consumer.
    pub fn warm_up(&mut self, topic: Option<TopicId>, cx: &Context<'_>) {
        match topic {
            Some(topic) => self.turns[topic].gate.warm_up(cx.options, cx.now),
            None => {
                self.gate.warm_up(cx.options, cx.now);
                self.turns.values_mut().for_each(|turn| turn.gate.warm_up(cx.options, cx.now));
            }
        }
    }

    /// The present limits on messages and on bytes a second, of one topic or of the whole consumer.
    pub fn rates(&self, topic: Option<TopicId>, now: Time) -> (Option<f64>, Option<f64>) {
        topic.map_or(&self.gate, |topic| &self.turns[topic].gate).rates(now)
    }

    pub fn is_backing_off(&self, options: &Options) -> bool {
        options.concurrency == Concurrency::Auto && self.adaptive.backing_off()
    }

    /// How many batches may be with the application at once.
    #[inline]
    pub fn concurrency(&self, options: &Options) -> u32 {
        match options.concurrency {
            // Among several topics, each must leave one worker to the others. That one is added to the limit, or
            // a single busy topic could never reach the limit, and so never raise it.
            Concurrency::Auto => {
                let spare = u32::from(self.has_several_topics && !self.adaptive.backing_off());
                (self.adaptive.limit() + spare).min(options.concurrency_max.max(self.adaptive.limit()))
            }
            Concurrency::Fixed(limit) if self.limits_concurrency => limit,
            Concurrency::Fixed(_) => u32::MAX,
        }
    }

    /// What would keep back a message that lies in a queue of `topic`, and counts against `counted`.
    pub fn limit_on(
        &self,
        topic: TopicId,
        counted: TopicId,
        memory: &Memory,
        cx: &Context<'_>,
    ) -> Option<Limit> {
        let verdict = self
            .check_workers(cx)
            .and_then(|()| self.check_topic_workers(topic, cx))
            .and_then(|()| self.check_consumer(cx.now))
            .and_then(|()| self.check_topic(counted, cx));
        (verdict.err().map(|throttle| throttle.limit))
            .or(memory.waits_to_inflate(topic).then_some(Limit::Memory))
            .or(cx.application.lacks_worker.then_some(Limit::Concurrency))
    }

    #[inline]
    pub(super) fn check_workers(&self, cx: &Context<'_>) -> Result<(), Throttle> {
        if cx.options.concurrency == Concurrency::Auto && self.adaptive.ready_at() > cx.now {
            Err(Throttle { limit: Limit::BackOff, until: self.adaptive.ready_at() })
        } else if self.running >= self.concurrency(cx.options) {
            Err(Throttle::indefinite(Limit::Concurrency))
        } else {
            Ok(())
        }
    }

    /// With several topics, none gets the last worker.
    #[inline]
    pub(super) fn check_topic_workers(&self, topic: TopicId, cx: &Context<'_>) -> Result<(), Throttle> {
        let is_greedy =
            self.has_several_topics && self.turns[topic].running >= (self.concurrency(cx.options) - 1).max(1);
        if is_greedy { Err(Throttle::indefinite(Limit::Concurrency)) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn check_consumer(&self, now: Time) -> Result<(), Throttle> {
        self.gate.check(self.flights.count(), now)
    }

    #[inline]
    pub(super) fn check_topic(&self, topic: TopicId, cx: &Context<'_>) -> Result<(), Throttle> {
        if cx.topics[topic].is_paused {
            return Err(Throttle::indefinite(Limit::Paused));
        }
        self.turns[topic].gate.check(self.turns[topic].in_flight, cx.now)
    }
}
