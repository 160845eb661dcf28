//! Pulls, their filters, and holding them until a message comes.

use std::time::Duration;

use serde::Deserialize;

use super::codes::request::{GET_MAX_OFFSET, GET_MIN_OFFSET, PULL_MESSAGE};
use super::codes::{permission, pull_flag, response};
use super::handling::{Outcome, Request, refuse, success};
use super::selector::Selector;
use super::state::{Health, HeldPull, Replica, Role, Segment};
use super::store::QueueLog;
use super::{Cluster, Event, Link, NodeId, Version};
use crate::time::{Time, ms};
use crate::wire::bodies::{MASTER_ID, Subscription};
use crate::wire::codes::system_topic;
use crate::wire::sql::Condition;
use crate::wire::{Frame, java_hash};

/// A broker looks for expired holds only this often, so a reply can be that much late.
const HOLD_CHECK_MS: u64 = 5000;
const HOLD_MAX: Duration = Duration::from_secs(3600);
const HELD_PER_QUEUE_MAX: usize = 4096;
/// How many entries one pull looks at.
const SCAN_MAX: usize = 800;
/// The most messages and bytes in a reply.
pub(super) const FROM_MEMORY: (usize, usize) = (32, 256 << 10);
pub(super) const FROM_DISK: (usize, usize) = (8, 64 << 10);
const SUGGESTED_SLAVE: i64 = 1;
pub(super) const SQL92: &str = "SQL92";

pub(super) enum Pulled {
    Reply(Frame),
    Hold(Hold),
}

pub(super) struct Hold {
    topic: String,
    queue: i32,
    selector: Selector,
    until: Time,
}

/// What the store says to a pull.
pub(super) struct Found {
    code: i32,
    status: &'static str,
    pub next: i64,
    pub body: Vec<u8>,
}

impl Found {
    fn nothing(code: i32, status: &'static str, next: i64) -> Found {
        Found { code, status, next, body: Vec::new() }
    }
}

pub(super) fn read(
    log: &QueueLog,
    end: i64,
    offset: i64,
    selector: &Selector,
    (count_max, bytes_max): (usize, usize),
) -> Found {
    use response::{PULL_NOT_FOUND, PULL_OFFSET_MOVED, PULL_RETRY_IMMEDIATELY, SUCCESS};
    let Some(first) = log.index(offset).filter(|_| offset < end) else {
        return match end {
            0 if offset == 0 => Found::nothing(PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE", 0),
            0 => Found::nothing(PULL_OFFSET_MOVED, "NO_MESSAGE_IN_QUEUE", 0),
            _ if offset < log.min => Found::nothing(PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL", log.min),
            max if offset == max => Found::nothing(PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE", max),
            max => Found::nothing(PULL_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY", max),
        };
    };
    // A batch that is stored whole is served whole, from whichever of its offsets it is asked for.
    let into_batch =
        log.records.range(..=first).rev().position(|stored| !stored.continues_batch()).unwrap_or(0);
    let (mut records, mut bytes, mut next) = (Vec::<&[u8]>::new(), 0, offset - into_batch as i64);
    for (scanned, stored) in log.records.range(first - into_batch..).take((end - next) as usize).enumerate() {
        if stored.continues_batch() {
            next += 1;
            continue;
        } else if scanned >= SCAN_MAX {
            break;
        }
        if !records.is_empty() && (records.len() >= count_max || bytes + stored.bytes.len() > bytes_max) {
            break;
        }
        next += 1;
        if selector.accepts(stored) {
            bytes += stored.bytes.len();
            records.push(&stored.bytes);
        }
    }
    if records.is_empty() {
        return Found::nothing(PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE", next);
    }
    Found { code: SUCCESS, status: "FOUND", next, body: records.concat() }
}

pub(super) fn tag_selector(expression: &str) -> Outcome<Selector> {
    if expression == "*" {
        return Ok(Selector::All);
    }
    if expression.split("||").all(str::is_empty) {
        return refuse(response::SUBSCRIPTION_PARSE_FAILED, "the filter names no tag");
    }
    let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
    Ok(Selector::TagHashes(tags.map(java_hash).collect()))
}

pub(super) fn is_about_delayed(request: &Request) -> bool {
    let header = &request.frame.header;
    [PULL_MESSAGE, GET_MIN_OFFSET, GET_MAX_OFFSET].contains(&header.code)
        && header.fields.get("topic") == Some(system_topic::DELAY_LEVELS)
}

impl Cluster {
    /// Unlike a broker, the mock shows all that wait, timers too, in the first level's queue.
    pub(super) fn delayed_messages(&self, at: Replica, request: &Request) -> Outcome {
        let store = &self.brokers[at.broker].store;
        let offsets = if request.value::<i32>("queueId")? == 0 { store.delayed_offsets() } else { 0..0 };
        match request.frame.header.code {
            GET_MIN_OFFSET => Ok(success().number("offset", offsets.start)),
            GET_MAX_OFFSET => Ok(success().number("offset", offsets.end)),
            _ => {
                let wanted = request.value("queueOffset")?..offsets.end;
                let (body, next) = store.delayed_records(wanted, FROM_MEMORY.0);
                let code = if body.is_empty() { response::PULL_RETRY_IMMEDIATELY } else { response::SUCCESS };
                Ok(Frame::response(code, 0).number("nextBeginOffset", next).body(body))
            }
        }
    }

    pub(super) fn pull(&mut self, at: Replica, request: &Request, now: Time) -> Outcome<Pulled> {
        let (version, slave_read) = (self.settings.version, self.settings.slave_read);
        if at.is_slave() && version == Version::V5 && !slave_read {
            return refuse(response::SYSTEM_BUSY, "[REJECTREQUEST]this slave serves no pulls");
        }
        let (group, topic) = (request.text("consumerGroup")?, request.text("topic")?);
        let (queue, offset): (i32, i64) = (request.value("queueId")?, request.value("queueOffset")?);
        let (flags, wanted): (i32, i32) = (request.value("sysFlag")?, request.value("maxMsgNums")?);
        self.ensure_consuming_group(at, group)?;
        self.check_readable(at, topic, queue)?;
        let selector = if flags & pull_flag::OWN_SUBSCRIPTION == 0 {
            self.registered_selector(at, group, topic, request)?
        } else {
            self.own_selector(request)?
        };

        let segment = self.segment_at(topic, queue, offset);
        if let Some((Segment { end: Some(end), .. }, Some(next))) = segment
            && offset >= end
        {
            let reply = Frame::response(response::PULL_RETRY_IMMEDIATELY, 0).number("nextBeginOffset", next);
            return Ok(Pulled::Reply(reply.number("minOffset", next).number("maxOffset", next)));
        }
        let segment = segment.map(|(segment, _)| segment);
        let (broker, delta) = segment.map_or((at.broker, 0), |segment| (segment.broker, segment.delta));
        let (broker, offset) = (&self.brokers[broker], offset - delta);
        let log = broker.store.queue(topic, queue);
        let end = match broker.slave_ends.get(topic).filter(|_| at.is_slave()) {
            Some(ends) => ends.get(&queue).copied().unwrap_or(0),
            None => segment.and_then(|segment| segment.end).map_or(log.max(), |end| end - delta),
        };
        let (count_max, bytes_max) = if broker.from_disk { FROM_DISK } else { FROM_MEMORY };
        let mut found = match self.nodes[at.node].resets.take(topic, group, queue) {
            Some(target) => Found::nothing(response::PULL_OFFSET_MOVED, "OFFSET_RESET", target),
            None => read(log, end, offset, &selector, (count_max.min(wanted.max(1) as usize), bytes_max)),
        };
        let lagging = broker.from_disk && log.index(offset).is_some();
        if at.is_slave() {
            if found.code == response::PULL_OFFSET_MOVED {
                found.code = response::PULL_RETRY_IMMEDIATELY;
                found.next = offset;
            }
            let master_is_up = self.nodes[broker.master.0].health != Health::Stopped;
            if found.code == response::PULL_NOT_FOUND && version == Version::V5 && master_is_up {
                found.code = response::PULL_RETRY_IMMEDIATELY;
            }
        }
        if version == Version::V5 {
            self.nodes[at.node].pull_offsets.set(topic, group, queue, found.next);
        }
        if flags & pull_flag::COMMIT != 0 && !request.woken && (version == Version::V5 || !at.is_slave()) {
            self.nodes[at.node].offsets.set(topic, group, queue, request.value("commitOffset")?);
        }
        if found.code == response::PULL_NOT_FOUND && flags & pull_flag::MAY_HOLD != 0 && !request.woken {
            let expiry = now + ms(request.value("suspendTimeoutMillis")?).min(HOLD_MAX);
            let until = Time::from_unix(ms((expiry.unix_ms() as u64 + 1).next_multiple_of(HOLD_CHECK_MS)));
            return Ok(Pulled::Hold(Hold { topic: topic.into(), queue, selector, until }));
        }
        let present = self.segment_at(topic, queue, i64::MAX).map(|(segment, _)| segment);
        let mut reply = Frame::response(found.code, 0)
            .remark(found.status)
            .number("nextBeginOffset", found.next + delta)
            .number("minOffset", segment.map_or(log.min, |segment| segment.start.max(log.min + delta)))
            .number("maxOffset", present.map_or(end, |present| present.start.max(end + delta)))
            .number("suggestWhichBrokerId", if lagging && slave_read { SUGGESTED_SLAVE } else { MASTER_ID });
        if version == Version::V5 {
            reply = reply.number("topicSysFlag", 0).number("groupSysFlag", 0);
        }
        if segment.is_some() {
            reply = reply.number("offsetDelta", delta);
        }
        Ok(Pulled::Reply(reply.body(found.body)))
    }

    pub(super) fn check_readable(&self, at: Replica, topic: &str, queue: i32) -> Outcome<()> {
        match self.brokers[at.broker].topics.get(topic) {
            None => refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist")),
            Some(config) if config.perm & permission::READ == 0 => {
                refuse(response::NO_PERMISSION, format!("the topic {topic} may not be read"))
            }
            Some(config) if !(0..config.read).contains(&queue) => {
                let why = format!("the topic {topic} has no queue {queue} to read");
                refuse(self.settings.version.invalid_parameter(), why)
            }
            Some(_) => Ok(()),
        }
    }

    fn own_selector(&self, request: &Request) -> Outcome<Selector> {
        let expression = request.frame.header.fields.get("subscription").unwrap_or("*");
        if request.frame.header.fields.get("expressionType") == Some(SQL92) {
            self.check_sql_is_served()?;
            // A broker that cannot compile a pull's own expression filters nothing.
            return Ok(Condition::parse(expression).map_or(Selector::All, Selector::Sql));
        }
        tag_selector(expression)
    }

    fn registered_selector(
        &self,
        at: Replica,
        group: &str,
        topic: &str,
        request: &Request,
    ) -> Outcome<Selector> {
        let (name, broker) = (group, &self.brokers[at.broker]);
        let group = self.nodes[at.node].groups.get(name);
        let is_broadcast = group.is_some_and(|group| group.described.message_model == "BROADCASTING");
        if is_broadcast && broker.forbids(name, "consumeBroadcastEnable") {
            return refuse(response::NO_PERMISSION, format!("the group {name} may not consume by broadcast"));
        } else if group.is_some() && broker.bans.contains(&(name.into(), topic.into())) {
            return refuse(
                response::NO_PERMISSION,
                format!("the group {name} is forbidden for the topic {topic}"),
            );
        }
        let Some(subscription) = group.and_then(|group| group.subscriptions.get(topic)) else {
            return refuse(
                response::SUBSCRIPTION_NOT_EXIST,
                format!("the group has not subscribed to {topic}"),
            );
        };
        if subscription.sub_version < request.value("subVersion")? {
            return refuse(response::SUBSCRIPTION_NOT_LATEST, "the registered subscription is older");
        }
        if subscription.expression_type == SQL92 {
            self.check_sql_is_served()?;
            return Condition::parse(&subscription.sub_string)
                .map(Selector::Sql)
                .or_else(|why| refuse(response::FILTER_DATA_NOT_EXIST, why));
        }
        Ok(match subscription.sub_string.as_str() {
            "*" => Selector::All,
            _ => Selector::TagHashes(subscription.code_set.clone()),
        })
    }

    fn check_sql_is_served(&self) -> Outcome<()> {
        if self.settings.sql_filters {
            return Ok(());
        }
        // Clients know this refusal by its words.
        refuse(response::SYSTEM_ERROR, "this broker does not support consumer to filter by SQL92")
    }

    pub(super) fn check_filter(&self, request: &Request) -> Outcome {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Body {
            subscription_data: Subscription,
        }
        let subscription = request.json::<Body>()?.subscription_data;
        if subscription.expression_type == SQL92 {
            self.check_sql_is_served()?;
            Condition::parse(&subscription.sub_string)
                .or_else(|why| refuse(response::SUBSCRIPTION_PARSE_FAILED, why))?;
        }
        Ok(success())
    }

    pub(super) fn hold(&mut self, at: Replica, mut request: Request, hold: Hold) {
        let Hold { topic, queue, selector, until } = hold;
        request.woken = true;
        let held = self.brokers[at.broker].held.entry(topic).or_default().entry(queue).or_default();
        if held.len() == HELD_PER_QUEUE_MAX {
            return self.schedule(Time::ZERO, Event::Request(request));
        }
        held.push(HeldPull { at, request, selector, until });
        self.next_hold_check = self.next_hold_check.min(until);
    }

    /// Wakes the pulls that want the queue's newest message.
    pub(super) fn wake_held_pulls(&mut self, broker: usize, topic: &str, queue: i32, now: Time) {
        let broker = &mut self.brokers[broker];
        let Some(held) = broker.held.get_mut(topic).and_then(|queues| queues.get_mut(&queue)) else { return };
        let Some(newest) = broker.store.queue(topic, queue).records.back() else { return };
        let woken: Vec<_> = held.extract_if(.., |pull| pull.selector.accepts(newest)).collect();
        woken.into_iter().for_each(|pull| self.resume(pull, now));
    }

    pub(super) fn expire_held_pulls(&mut self, now: Time) {
        let (mut woken, mut next) = (Vec::new(), Time::NEVER);
        for broker in &mut self.brokers {
            broker.held.retain(|_, queues| {
                queues.retain(|_, held| {
                    woken.extend(held.extract_if(.., |pull| pull.until <= now));
                    next = held.iter().map(|pull| pull.until).fold(next, Time::min);
                    !held.is_empty()
                });
                !queues.is_empty()
            });
        }
        self.next_hold_check = next;
        woken.into_iter().for_each(|pull| self.resume(pull, now));
    }

    /// A pull whose connection has closed still runs, and moves the group's pull offset.
    fn resume(&mut self, pull: HeldPull, now: Time) {
        if self.connections.contains_key(&pull.request.link) {
            self.schedule(now, Event::Request(pull.request));
        } else {
            let _ = self.pull(pull.at, &pull.request, now);
        }
    }

    pub(super) fn drop_pulls_held_by(&mut self, node: NodeId) {
        let held = self.brokers.iter_mut().flat_map(|broker| broker.held.values_mut());
        held.flat_map(|queues| queues.values_mut())
            .for_each(|held| held.retain(|pull| pull.at.node != node.0));
    }

    pub(super) fn drop_held_pulls(&mut self, node: NodeId, link: Link) {
        let brokers = match self.nodes[node.0].role {
            // A broker never drops them, but only the second POP engine lets that be seen.
            Role::Broker(_) if self.settings.pop_kv_service => return,
            Role::Broker(at) => at.broker..at.broker + 1,
            Role::Proxy => 0..self.brokers.len(),
            Role::NameServer => return,
        };
        for broker in &mut self.brokers[brokers] {
            for held in broker.held.values_mut().flat_map(|queues| queues.values_mut()) {
                held.retain(|pull| pull.request.link != link);
            }
        }
    }
}
