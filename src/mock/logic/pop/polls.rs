//! Notifications, and holding them and POPs until a message comes.

use super::receipts::ORIGIN_GROUP;
use super::{ALL_QUEUES, GroupQueue};
use crate::mock::logic::codes::request::{NOTIFICATION, POP_MESSAGE};
use crate::mock::logic::codes::response;
use crate::mock::logic::handling::{Outcome, Request, refuse, success};
use crate::mock::logic::pull::{SQL92, tag_selector};
use crate::mock::logic::selector::Selector;
use crate::mock::logic::state::Replica;
use crate::mock::logic::{Cluster, Event};
use crate::names::RETRY_PREFIX;
use crate::time::{Time, ms};
use crate::wire::sql::Condition;
use crate::wire::{Frame, properties};

const HELD_PER_QUEUE_MAX: usize = 1024;
const HOLD_MAX_MS: i64 = 3_600_000;
/// A poll is answered this long before its end.
const EARLY_MS: i64 = 50;
/// With so many messages waiting, a notification no longer looks at their tags.
const FILTERED_MAX: i64 = 64;
/// One message in so many wakes a poll whatever its filter.
const FORCED_WAKE_EVERY: i64 = 800;

pub(in crate::mock::logic) enum Polled {
    Reply(Frame),
    Hold { selector: Selector, end_ms: i64 },
}

pub(in crate::mock::logic) struct HeldPoll {
    pub request: Request,
    queue: GroupQueue,
    selector: Selector,
    until: Time,
}

impl HeldPoll {
    fn is_for(&self, code: i32, queue: &GroupQueue) -> bool {
        self.request.frame.header.code == code && self.queue == *queue
    }
}

/// When a poll ends, on the broker's clock.
pub(super) fn end_ms(request: &Request, now: Time) -> Outcome<i64> {
    let born_ms = Some(request.value::<i64>("bornTime")?).filter(|born| *born != 0).unwrap_or(now.unix_ms());
    Ok(request.poll_end_ms.unwrap_or(born_ms.saturating_add(request.value("pollTime")?)))
}

fn queue_of(request: &Request) -> Outcome<GroupQueue> {
    Ok(GroupQueue::new(request.text("topic")?, request.text("consumerGroup")?, request.value("queueId")?))
}

impl Cluster {
    /// Unlike a pull, a poll may use SQL92 whatever the broker's settings.
    pub(super) fn poll_selector(&self, request: &Request) -> Outcome<Selector> {
        let fields = &request.frame.header.fields;
        match fields.get("exp").unwrap_or_default() {
            "" => Ok(Selector::All),
            expression if fields.get("expType") == Some(SQL92) => Condition::parse(expression)
                .map(Selector::Sql)
                .or_else(|why| refuse(response::SUBSCRIPTION_PARSE_FAILED, why)),
            expression => tag_selector(expression),
        }
    }

    pub(in crate::mock::logic) fn notification(
        &mut self,
        at: Replica,
        request: &Request,
        now: Time,
    ) -> Outcome<Polled> {
        let (GroupQueue { topic, group, id }, end_ms) = (queue_of(request)?, end_ms(request, now)?);
        self.check_readable(at, &topic, id.max(0))?;
        self.ensure_consuming_group(at, &group)?;
        let selector = self.poll_selector(request)?;
        let (is_ordered, attempt) =
            (request.optional("order") == Some(true), request.frame.header.fields.get("attemptId"));
        // A retry queue counts as blocked when the topic's queue of the same id is.
        let is_open = |id| {
            !is_ordered || !self.is_blocked(at, &GroupQueue::new(&topic, &group, id), attempt, now.unix_ms())
        };
        let any_waits = |queues: Vec<GroupQueue>, selector| {
            queues.iter().any(|queue| is_open(queue.id) && self.has_waiting(at, queue, selector))
        };
        let has_message = any_waits(self.queues_named(at, &topic, &group, id), &selector)
            || any_waits(self.retry_queues(at, &topic, &group), &Selector::All);
        let mut is_full = false;
        if !has_message {
            match self.may_wait(at, request, end_ms, now) {
                Ok(()) => return Ok(Polled::Hold { selector, end_ms }),
                Err(code) => is_full = code == response::POLLING_FULL,
            }
        }
        let reply = success().text("hasMsg", &has_message.to_string());
        Ok(Polled::Reply(reply.text("pollingFull", &is_full.to_string())))
    }

    fn has_waiting(
        &self,
        at: Replica,
        GroupQueue { topic, group, id }: &GroupQueue,
        selector: &Selector,
    ) -> bool {
        let (node, log) = (&self.nodes[at.node], self.brokers[at.broker].store.queue(topic, *id));
        let stored = node.offsets.get(topic, group, *id).filter(|offset| *offset >= 0).unwrap_or(log.min);
        let pulled = node.pull_offsets.get(topic, group, *id).filter(|_| self.settings.pop_kv_service);
        let mut waiting = stored.max(pulled.unwrap_or(0))..log.max();
        if matches!(selector, Selector::TagHashes(_)) && waiting.end - waiting.start < FILTERED_MAX {
            return waiting
                .any(|offset| log.index(offset).is_some_and(|at| selector.accepts(&log.records[at])));
        }
        !waiting.is_empty()
    }

    /// Fails with the code of an empty POP.
    pub(super) fn may_wait(&self, at: Replica, request: &Request, end_ms: i64, now: Time) -> Result<(), i32> {
        if request.optional::<i64>("pollTime").unwrap_or(0) <= 0 || end_ms <= now.unix_ms() + EARLY_MS {
            return Err(response::POLLING_TIMEOUT);
        }
        let queue = queue_of(request).map_err(|why| why.code)?;
        let polls = self.brokers[at.broker].pop.polls.iter();
        if polls.filter(|poll| poll.is_for(request.frame.header.code, &queue)).count() > HELD_PER_QUEUE_MAX {
            return Err(response::POLLING_FULL);
        }
        Ok(())
    }

    pub(in crate::mock::logic) fn hold_poll(
        &mut self,
        at: Replica,
        mut request: Request,
        selector: Selector,
        end_ms: i64,
        now: Time,
    ) {
        let Ok(queue) = queue_of(&request) else { return };
        let end_ms = end_ms.min(now.unix_ms() + HOLD_MAX_MS);
        (request.woken, request.poll_end_ms) = (true, Some(end_ms));
        let until = Time::from_unix(ms((end_ms - EARLY_MS) as u64));
        self.brokers[at.broker].pop.polls.push(HeldPoll { request, queue, selector, until });
    }

    /// Of POPs the one that ends first is woken, and of notifications the one that ends last.
    fn next_to_wake(&self, broker: usize, code: i32, queue: &GroupQueue) -> Option<usize> {
        let polls = self.brokers[broker].pop.polls.iter().enumerate();
        let ranks =
            polls.filter(|(_, poll)| poll.is_for(code, queue)).map(|(index, poll)| (poll.until, index));
        if code == POP_MESSAGE { ranks.min() } else { ranks.max() }.map(|(_, index)| index)
    }

    fn wake(&mut self, broker: usize, index: usize, now: Time) {
        let poll = self.brokers[broker].pop.polls.remove(index);
        self.schedule(now, Event::Request(poll.request));
    }

    pub(super) fn wake_held_pop(&mut self, broker: usize, queue: &GroupQueue, now: Time) {
        if let Some(index) = self.next_to_wake(broker, POP_MESSAGE, queue) {
            self.wake(broker, index, now);
        }
    }

    /// Offers a queue's newest message to one waiter of each kind in each group. If its filter says no, nobody wakes.
    pub(in crate::mock::logic) fn wake_held_polls(&mut self, broker: usize, topic: &str, id: i32, now: Time) {
        let (groups, polled_topic) = self.groups_to_wake(broker, topic, id);
        for group in groups {
            for (code, polled_id) in
                [POP_MESSAGE, NOTIFICATION].into_iter().flat_map(|code| [(code, ALL_QUEUES), (code, id)])
            {
                let queue = GroupQueue::new(polled_topic, &group, polled_id);
                let Some(index) = self.next_to_wake(broker, code, &queue) else { continue };
                let (log, poll) =
                    (self.brokers[broker].store.queue(topic, id), &self.brokers[broker].pop.polls[index]);
                let is_forced = polled_topic != topic || log.max() % FORCED_WAKE_EVERY == 0;
                if is_forced || log.records.back().is_some_and(|newest| poll.selector.accepts(newest)) {
                    self.wake(broker, index, now);
                }
            }
        }
    }

    /// A retry wakes its group's polls of the ordinary topic. Nothing wakes a poll of a retry topic itself.
    fn groups_to_wake<'a>(&self, broker: usize, topic: &'a str, id: i32) -> (Vec<String>, &'a str) {
        let broker = &self.brokers[broker];
        if let Some(rest) = topic.strip_prefix(RETRY_PREFIX) {
            let newest = broker.store.queue(topic, id).records.back().and_then(|stored| stored.record());
            let group = newest.and_then(|record| properties::text(record.properties, ORIGIN_GROUP));
            let found = group.and_then(|group| Some((rest.get(group.len() + 1..)?, group.into_owned())));
            return found.map_or((Vec::new(), topic), |(ordinary, group)| (vec![group], ordinary));
        }
        let polls = broker.pop.polls.iter().filter(|poll| poll.queue.topic == topic);
        let mut groups: Vec<_> = polls.map(|poll| poll.queue.group.clone()).collect();
        groups.sort();
        groups.dedup();
        (groups, topic)
    }

    /// Runs the polls whose time is up once more.
    pub(in crate::mock::logic) fn expire_held_polls(&mut self, broker: usize, now: Time) {
        while let Some(index) = self.brokers[broker].pop.polls.iter().position(|poll| poll.until <= now) {
            self.wake(broker, index, now);
        }
    }

    /// When a poll ends or a message returns.
    pub(in crate::mock::logic) fn next_pop_deadline(&self, broker: usize) -> Time {
        self.brokers[broker]
            .pop
            .polls
            .iter()
            .map(|poll| poll.until)
            .fold(self.next_revival(broker), Time::min)
    }
}
