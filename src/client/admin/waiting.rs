//! Finds the messages that a broker holds back, and will later put into queues that are to go.
//!
//! A broker keeps them in topics of its own, mixed with those of all other topics, so each has to be read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;

use super::piles::{PULL_MAX, pull_request};
use super::{Admin, about_offset, about_queue, body};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::codes::{request, response, system_topic};
use crate::wire::record::Record;
use crate::wire::reports::Counters;
use crate::wire::{Frame, properties};

const RECORDS_MAX: i64 = 1_000_000;
const SEARCH_TIMEOUT: Duration = ms(60_000);
/// The broker's own group, whose offsets say how far transactions are settled.
const TRANSACTION_CHECKER: &str = "CID_RMQ_SYS_TRANS";
/// A stock broker has 18. It does not list a level before it has delivered from it, so more are tried.
const LEVELS_TRIED: i32 = 64;
/// The most that a timer wheel spans. A longer timer is stored again before that time is up.
const TIMER_WHEEL_MS: i64 = 7 * 24 * 3_600_000;

/// Messages that a broker has yet to put into a queue that is to go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    /// The broker's name.
    pub broker: String,
    /// The queue's number.
    pub queue: i32,
    /// What they wait for: `delay_level`, `timer` or `transaction`.
    pub kind: &'static str,
    /// How many, at most.
    pub messages: u64,
}

/// A broker that may hold more such messages than were found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unsearched {
    /// The broker's name.
    pub broker: String,
    /// Why it could not be searched, and what to do.
    pub reason: String,
}

/// The search of one broker. Each run reads only what the earlier ones have not.
pub(super) struct Search<'a> {
    admin: &'a Admin,
    broker: &'a str,
    master: &'a Address,
    topic: &'a str,
    going: Range<i32>,
    /// By the broker's own topic and its queue.
    read_up_to: BTreeMap<(&'static str, i32), i64>,
    records_left: i64,
    deadline: Time,
}

/// Counts by queue and kind.
type Found = BTreeMap<(i32, &'static str), u64>;

impl<'a> Search<'a> {
    pub fn new(
        admin: &'a Admin,
        broker: &'a str,
        master: &'a Address,
        topic: &'a str,
        going: Range<i32>,
    ) -> Search<'a> {
        let read_up_to = BTreeMap::new();
        Search { admin, broker, master, topic, going, read_up_to, records_left: 0, deadline: Time::ZERO }
    }

    /// What this does not find is in its queue by the time it returns, so look at the queues afterwards.
    pub fn run(&mut self) -> (Vec<Waiting>, Option<Unsearched>) {
        self.records_left = RECORDS_MAX;
        self.deadline = self.admin.driver.now() + SEARCH_TIMEOUT;
        let mut found = Found::new();
        let failure = self.find_all(&mut found).err();
        let broker = || self.broker.to_string();
        let row = |((queue, kind), messages)| Waiting { broker: broker(), queue, kind, messages };
        (
            found.into_iter().map(row).collect(),
            failure.map(|error| Unsearched { broker: broker(), reason: explain(&error) }),
        )
    }

    /// In the order in which a message can pass through them: a committed one may still be delayed.
    fn find_all(&mut self, found: &mut Found) -> Result<()> {
        self.counters_once_indexed()?;
        self.find_transactions(found)?;
        self.find_timers(found)?;
        let counters = self.counters_once_indexed()?;
        self.find_delay_levels(&counters, found)
    }

    /// A stored message shows in its queue only when the broker has indexed it.
    fn counters_once_indexed(&self) -> Result<Counters> {
        let number = |counters: &Counters, name| counters.table.get(name)?.parse::<i64>().ok();
        let first = self.admin.counters(self.master)?;
        let log_end = number(&first, "commitLogMaxOffset").unwrap_or(0);
        let is_indexed = |counters: &Counters| {
            let behind = number(counters, "dispatchBehindBytes").unwrap_or(0);
            behind <= 0 || number(counters, "commitLogMaxOffset").is_some_and(|end| end - behind >= log_end)
        };
        let mut indexed = is_indexed(&first);
        while !indexed {
            self.check_time()?;
            self.admin.pause(ms(20))?;
            indexed = is_indexed(&self.admin.counters(self.master)?);
        }
        Ok(first)
    }

    fn find_transactions(&mut self, found: &mut Found) -> Result<()> {
        if self.stored(system_topic::HALF_MESSAGES)?.is_empty() {
            return Ok(());
        }
        let mut open = BTreeMap::new();
        let unchecked = self.unchecked(system_topic::HALF_MESSAGES)?;
        self.read(system_topic::HALF_MESSAGES, 0, unchecked, |record, going_queue| {
            open.extend(going_queue.map(|queue| (record.head.queue_offset, queue)));
        })?;
        if !open.is_empty() {
            // Each of these records lists the offsets of half messages that were committed or rolled back.
            let unchecked = self.unchecked(system_topic::ENDED_TRANSACTIONS)?;
            let read = self.read(system_topic::ENDED_TRANSACTIONS, 0, unchecked, |record, _| {
                for offset in record.body.split(|byte| *byte == b',').filter_map(parse::<i64>) {
                    open.remove(&offset);
                }
            });
            match read {
                // 4.9 does not serve them, so a transaction counts as open until the checker has passed it.
                Err(error) if error.code() == ErrorCode::TopicNotFound => {}
                read => read?,
            }
        }
        open.into_values().for_each(|queue| *found.entry((queue, "transaction")).or_default() += 1);
        Ok(())
    }

    fn find_timers(&mut self, found: &mut Found) -> Result<()> {
        if self.stored(system_topic::TIMERS)?.is_empty() {
            return Ok(());
        }
        let wheel = self.timer_wheel()?;
        let oldest = about_queue(request::SEARCH_OFFSET_BY_TIMESTAMP, system_topic::TIMERS, 0)
            .number("timestamp", wheel.fired_before_ms.saturating_sub(TIMER_WHEEL_MS).max(0));
        let oldest = self.offset(oldest)?.min(wheel.taken_below);
        let stored = self.stored(system_topic::TIMERS)?;
        self.read(system_topic::TIMERS, 0, oldest.max(stored.start)..stored.end, |record, going_queue| {
            let has_fired = record.head.queue_offset < wheel.taken_below
                && property::<i64>(record, "TIMER_OUT_MS").is_some_and(|due| due < wheel.fired_before_ms);
            let cancels_another = properties::get(record.properties, "TIMER_DEL_UNIQKEY").is_some();
            if let Some(queue) = going_queue.filter(|_| !has_fired && !cancels_another) {
                *found.entry((queue, "timer")).or_default() += 1;
            }
        })
    }

    fn find_delay_levels(&mut self, counters: &Counters, found: &mut Found) -> Result<()> {
        // Such as `scheduleMessageOffset_3` = `NEXT,END`, for the level that is kept in queue 2.
        let next_of_queue = |(name, value): (&String, &String)| {
            let level = name.strip_prefix("scheduleMessageOffset_")?.parse::<u16>().ok()?;
            Some((i32::from(level) - 1, value.split(',').next()?.parse::<i64>().ok()?))
        };
        let next: BTreeMap<i32, i64> = counters.table.iter().filter_map(next_of_queue).collect();
        let queues = 0..next.keys().fold(LEVELS_TRIED, |count, queue| count.max(queue + 1));
        let about = |code, queue| about_queue(code, system_topic::DELAY_LEVELS, queue);
        let ends = queues.clone().map(|queue| about(request::GET_MAX_OFFSET, queue));
        for (queue, end) in queues.zip(self.admin.ask_offsets(self.master, ends)?) {
            let next = next.get(&queue).copied().unwrap_or(0);
            if next < end {
                let start = self.offset(about(request::GET_MIN_OFFSET, queue))?.max(next);
                self.read(system_topic::DELAY_LEVELS, queue, start..end, |_, going_queue| {
                    if let Some(queue) = going_queue {
                        *found.entry((queue, "delay_level")).or_default() += 1;
                    }
                })?;
            }
        }
        Ok(())
    }

    fn timer_wheel(&self) -> Result<TimerWheel> {
        let reply = self.admin.ask_one(self.master, Frame::request(request::GET_TIMER_CHECK_POINT))?;
        let checkpoint = reply.success(self.master)?.body;
        let number = |at: usize| Some(i64::from_be_bytes(*checkpoint.get(at..)?.first_chunk()?));
        match (number(0), number(16)) {
            (Some(fired_before_ms), Some(taken_below)) => Ok(TimerWheel { fired_before_ms, taken_below }),
            _ => Err(Error::new(ErrorCode::Protocol, "the checkpoint of its timers is cut short")),
        }
    }

    fn offset(&self, question: Frame) -> Result<i64> {
        Ok(self.admin.ask_offsets(self.master, std::iter::once(question))?[0])
    }

    /// The offsets in a topic that has one queue.
    fn stored(&self, topic: &str) -> Result<Range<i64>> {
        let bound = |code| self.offset(about_queue(code, topic, 0));
        Ok(bound(request::GET_MIN_OFFSET)?..bound(request::GET_MAX_OFFSET)?)
    }

    /// The end is asked for last, because the checker stores an open transaction again before it moves on.
    fn unchecked(&self, topic: &str) -> Result<Range<i64>> {
        let next =
            self.offset(about_offset(request::QUERY_CONSUMER_OFFSET, TRANSACTION_CHECKER, topic, 0))?;
        let stored = self.stored(topic)?;
        Ok(next.max(stored.start)..stored.end)
    }

    /// Gives `visit` each record, and the queue that it is bound for if that one is to go.
    fn read(
        &mut self,
        topic: &'static str,
        queue: i32,
        offsets: Range<i64>,
        mut visit: impl FnMut(&Record<'_>, Option<i32>),
    ) -> Result<()> {
        let mut next = offsets.start.max(self.read_up_to.get(&(topic, queue)).copied().unwrap_or(0));
        self.records_left -= (offsets.end - next).max(0);
        if self.records_left < 0 {
            let why = format!("with {topic} it has more than {RECORDS_MAX} records to read");
            return Err(Error::new(ErrorCode::InvalidState, why));
        }
        while next < offsets.end {
            self.check_time()?;
            let reply = self.admin.ask_one(self.master, pull_request(topic, queue, next, PULL_MAX))?;
            let reply = match reply.header.code {
                // The broker has deleted the oldest meanwhile.
                response::PULL_RETRY_IMMEDIATELY | response::PULL_OFFSET_MOVED => reply,
                _ => {
                    reply.success(self.master).map_err(|error| error.during(format_args!("read {topic}")))?
                }
            };
            let unreadable =
                move || Error::new(ErrorCode::Protocol, format!("{topic} cannot be read at offset {next}"));
            let mut rest = &reply.body[..];
            while !rest.is_empty() {
                let record = Record::parse(rest).ok_or_else(unreadable)?;
                visit(&record, self.going_queue(&record));
                rest = &rest[record.head.size..];
            }
            let after = reply.header.fields.parse::<i64>("nextBeginOffset")?;
            if after <= next {
                return Err(unreadable());
            }
            next = after;
        }
        self.read_up_to.insert((topic, queue), next);
        Ok(())
    }

    fn going_queue(&self, record: &Record<'_>) -> Option<i32> {
        let is_ours = properties::get(record.properties, "REAL_TOPIC") == Some(self.topic.as_bytes());
        property(record, "REAL_QID").filter(|queue| is_ours && self.going.contains(queue))
    }

    fn check_time(&self) -> Result<()> {
        if self.admin.driver.now() < self.deadline {
            return Ok(());
        }
        Err(Error::new(ErrorCode::TimedOut, format!("the search was unfinished after {SEARCH_TIMEOUT:?}")))
    }
}

/// How far a 5.x broker has got with its timers.
struct TimerWheel {
    /// By the broker's clock.
    fired_before_ms: i64,
    /// Records from this offset on are not in the wheel yet, however long they have been due.
    taken_below: i64,
}

impl Admin {
    pub(super) fn counters(&self, master: &Address) -> Result<Counters> {
        body(self.ask_one(master, Frame::request(request::GET_BROKER_RUNTIME_INFO)), master)
    }
}

fn explain(error: &Error) -> String {
    let remedy = match error.code() {
        ErrorCode::PermissionDenied => {
            "use an account that may read the broker's counters and system topics, such as an admin account"
        }
        _ => "try again later",
    };
    format!("{}; {remedy}, or use force once the topic's longest delay has passed", error.message())
}

fn property<T: FromStr>(record: &Record<'_>, name: &str) -> Option<T> {
    parse(properties::get(record.properties, name)?)
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
