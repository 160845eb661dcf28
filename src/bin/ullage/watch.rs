//! A group's last few statuses, and the rates between them.

#[cfg(test)]
pub mod scene;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::Serialize;
use ullage::{Admin, BrokerStatus, GroupStatus, MemberStatus, QueueStatus};

use crate::failure::Result;

const SAMPLES_MAX: usize = 64;

pub struct Watch {
    span: Duration,
    samples: VecDeque<GroupStatus>,
    /// Each broker with its last counters but one. They are read less often than the samples.
    counted_before: Vec<BrokerStatus>,
}

/// A status with its rates, which are none until there are two samples.
#[derive(Serialize)]
pub struct Report {
    pub group: String,
    pub time_ms: i64,
    pub lag: u64,
    pub lag_ms: u64,
    pub complete: bool,
    pub broadcast: bool,
    pub pop: bool,
    pub in_flight: u64,
    #[serde(flatten)]
    pub rates: Rates,
    pub queues: Vec<QueueRow>,
    pub members: Vec<MemberRow>,
    pub brokers: Vec<BrokerRow>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Rates {
    pub in_per_second: Option<f64>,
    pub out_per_second: Option<f64>,
}

#[derive(Serialize)]
pub struct QueueRow {
    #[serde(flatten)]
    pub status: QueueStatus,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Serialize)]
pub struct MemberRow {
    #[serde(flatten)]
    pub status: MemberStatus,
    /// Those of the retry topic are left out.
    pub queues: usize,
    pub lag: u64,
    #[serde(flatten)]
    pub rates: Rates,
}

#[derive(Serialize)]
pub struct BrokerRow {
    #[serde(flatten)]
    pub status: BrokerStatus,
    pub put_per_second: Option<f64>,
    pub pulled_per_second: Option<f64>,
}

/// One queue at two moments.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub before: &'a QueueStatus,
    pub after: &'a QueueStatus,
}

pub type QueueName<'a> = (&'a str, &'a str, i32);

pub fn name_of(queue: &QueueStatus) -> QueueName<'_> {
    (&queue.topic, &queue.broker, queue.queue)
}

pub fn is_retry(topic: &str) -> bool {
    topic.starts_with("%RETRY%")
}

/// Reports leave out a namespace that the user may have typed.
pub fn is_named(typed: &str, reported: &str) -> bool {
    typed.strip_suffix(reported).is_some_and(|rest| rest.is_empty() || rest.ends_with('%'))
}

/// The owner's offset is up to date, whereas commits come seconds apart.
pub fn position(queue: &QueueStatus) -> i64 {
    queue.owner_offset.unwrap_or(queue.committed_offset)
}

pub fn unfinished(queue: &QueueStatus) -> u64 {
    distance(position(queue), queue.max_offset)
}

fn distance(from: i64, to: i64) -> u64 {
    to.saturating_sub(from).max(0) as u64
}

pub fn seconds_between(before: &GroupStatus, after: &GroupStatus) -> Option<f64> {
    (after.time_ms > before.time_ms).then(|| (after.time_ms - before.time_ms) as f64 / 1000.0)
}

/// The queues that both statuses have.
pub fn changes<'a>(before: &'a GroupStatus, after: &'a GroupStatus) -> BTreeMap<QueueName<'a>, Change<'a>> {
    let earlier: BTreeMap<_, _> = before.queues.iter().map(|queue| (name_of(queue), queue)).collect();
    let change = |after| Some((name_of(after), Change { before: earlier.get(&name_of(after))?, after }));
    after.queues.iter().filter_map(change).collect()
}

impl Change<'_> {
    pub fn arrived(&self) -> u64 {
        distance(self.before.max_offset, self.after.max_offset)
    }

    pub fn finished(&self) -> u64 {
        distance(position(self.before), position(self.after))
    }

    /// Whether the message that was next before is still not finished.
    pub fn is_stalled(&self) -> bool {
        unfinished(self.before) > 0 && position(self.before) == position(self.after)
    }
}

impl Rates {
    pub fn total<'a>(queues: impl Iterator<Item = &'a QueueRow>) -> Rates {
        let add = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        queues.fold(Rates::default(), |sum, queue| Rates {
            in_per_second: add(sum.in_per_second, queue.rates.in_per_second),
            out_per_second: add(sum.out_per_second, queue.rates.out_per_second),
        })
    }
}

impl Watch {
    /// Rates are over about `span`, or the last two samples if those lie further apart.
    pub fn new(span: Duration, first: GroupStatus) -> Watch {
        Watch { span, samples: [first].into(), counted_before: Vec::new() }
    }

    /// Adds a sample to a watch, or begins one with it.
    pub fn extend(watch: &mut Option<Watch>, span: Duration, status: GroupStatus) -> &Watch {
        match watch {
            Some(watch) => {
                watch.push(status);
                watch
            }
            None => watch.insert(Watch::new(span, status)),
        }
    }

    /// Samples a group at both ends of `span`, and at `steps - 1` moments between.
    pub fn over(admin: &Admin, group: &str, span: Duration, steps: u32) -> Result<Watch> {
        let mut watch = Watch::new(Duration::MAX, admin.group_status(group)?);
        let began = Instant::now();
        for step in 1..=steps {
            std::thread::sleep((span * step / steps).saturating_sub(began.elapsed()));
            watch.push(admin.group_status(group)?);
        }
        Ok(watch)
    }

    pub fn push(&mut self, status: GroupStatus) {
        let counted_before = |broker: &BrokerStatus| {
            let mut known = self.last().brokers.iter().chain(&self.counted_before);
            known.find(|it| it.address == broker.address && it.counted_ms < broker.counted_ms).cloned()
        };
        self.counted_before = status.brokers.iter().filter_map(counted_before).collect();
        let is_enough = |sample: &GroupStatus| {
            seconds_between(sample, &status).is_some_and(|seconds| seconds >= self.span.as_secs_f64())
        };
        while self.samples.len() >= SAMPLES_MAX || self.samples.get(1).is_some_and(is_enough) {
            self.samples.pop_front();
        }
        self.samples.push_back(status);
    }

    pub fn samples(&self) -> impl Iterator<Item = &GroupStatus> + Clone {
        self.samples.iter()
    }

    /// Each sample, and the one after it.
    pub fn steps(&self) -> impl Iterator<Item = (&GroupStatus, &GroupStatus)> {
        self.samples().zip(self.samples().skip(1))
    }

    pub fn first(&self) -> &GroupStatus {
        &self.samples[0]
    }

    pub fn last(&self) -> &GroupStatus {
        &self.samples[self.samples.len() - 1]
    }

    pub fn report(&self) -> Report {
        let (before, now) = (self.first(), self.last());
        let (changes, seconds) = (changes(before, now), seconds_between(before, now));
        let rate = |count: Option<u64>| Some(count? as f64 / seconds?);
        let queue_row = |queue: &QueueStatus| {
            let change = changes.get(&name_of(queue));
            let rates = Rates {
                in_per_second: rate(change.map(Change::arrived)),
                out_per_second: rate(change.map(Change::finished)),
            };
            QueueRow { status: queue.clone(), rates }
        };
        let queues: Vec<_> = now.queues.iter().map(queue_row).collect();
        let member_row = |member: &MemberStatus| {
            let own = || queues.iter().filter(|queue| queue.status.owners.contains(&member.id));
            // Brokers do not tell a POP member's part of the queues' rates.
            let popped =
                member.topics.iter().filter(|topic| topic.pop).map(|topic| topic.succeeded_per_second);
            let rates = match popped.reduce(|a, b| a + b) {
                Some(rate) => Rates { in_per_second: None, out_per_second: Some(rate) },
                None => Rates::total(own()),
            };
            MemberRow {
                status: member.clone(),
                queues: own().filter(|queue| !is_retry(&queue.status.topic)).count(),
                lag: own().fold(0, |sum, queue| queue.status.lag.saturating_add(sum)),
                rates,
            }
        };
        let broker_row = |broker: &BrokerStatus| {
            let earlier = self.counted_before.iter().find(|earlier| earlier.address == broker.address);
            let rate = |count: fn(&BrokerStatus) -> Option<u64>| {
                let growth = count(broker)?.checked_sub(count(earlier?)?)?;
                Some(growth as f64 * 1000.0 / (broker.counted_ms? - earlier?.counted_ms?) as f64)
            };
            BrokerRow {
                status: broker.clone(),
                put_per_second: rate(|broker| broker.put_messages),
                pulled_per_second: rate(|broker| broker.pulled_messages),
            }
        };
        Report {
            group: now.group.clone(),
            time_ms: now.time_ms,
            lag: now.lag,
            lag_ms: now.lag_ms,
            complete: now.complete,
            broadcast: now.broadcast,
            pop: now.pop,
            in_flight: now.in_flight,
            rates: Rates::total(queues.iter()),
            members: now.members.iter().map(member_row).collect(),
            brokers: now.brokers.iter().map(broker_row).collect(),
            queues,
        }
    }
}

#[cfg(test)]
#[test]
fn a_brokers_rate_holds_until_its_counters_are_read_again() {
    let status = |time_ms, counted_ms, put_messages| {
        let (mut status, mut broker) = (GroupStatus::default(), BrokerStatus::default());
        (broker.counted_ms, broker.put_messages) = (Some(counted_ms), Some(put_messages));
        (status.time_ms, status.brokers) = (time_ms, vec![broker]);
        status
    };
    let mut watch = Watch::new(Duration::from_secs(5), status(0, 0, 0));
    let samples = [(500, 0, 0), (2000, 2000, 20), (20_000, 2000, 20), (32_000, 32_000, 80)];
    let rates = samples.map(|(time_ms, counted_ms, put_messages)| {
        watch.push(status(time_ms, counted_ms, put_messages));
        watch.report().brokers[0].put_per_second
    });
    assert_eq!(rates, [None, Some(10.0), Some(10.0), Some(2.0)]);
}
