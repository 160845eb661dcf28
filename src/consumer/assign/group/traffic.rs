//! The weights for `allocation=traffic`.
//!
//! Members that each measured would not agree. So the one with the lowest id does, and stores the weights on the
//! topic's lowest-named broker, as the group's offsets on queues that do not exist. `docs/allocation.md` has the format.

use crate::allocate::{self, Offered, Strategy, Tally, WEIGHT_BITS, WEIGHT_MAX};
use crate::cluster::{BrokerRoute, Route};
use crate::config::Options;
use crate::consumer::assign::request::Request;
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::context::Context;
use crate::consumer::marks::FIRST_START_QUEUE_ID;
use crate::consumer::topics::Topic;
use crate::error::Result;
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::{Frame, offsets};

const SEAL_QUEUE_ID: i32 = FIRST_START_QUEUE_ID - 1;
const WEIGHTS_PER_WORD: usize = 5;
/// Larger topics stay with `sticky`.
const QUEUES_MAX: i32 = 4096;

#[derive(Default)]
pub(super) struct Traffic {
    /// The queues that everything here is about, as each broker's name and count.
    layout: String,
    weights: Option<Vec<u64>>,
    seal: i64,
    /// The first share waits for the weights until then.
    awaited_until: Time,
    read_due: Time,
    measure_due: Time,
    job: Option<Job>,
    last_job: u64,
    ends: Vec<i64>,
    tally: Tally,
}

/// Requests that each give one number.
struct Job {
    number: u64,
    step: Step,
    values: Vec<i64>,
    pending: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    ReadSeal,
    ReadWords(i64),
    Measure,
    WriteWords(i64),
    WriteSeal,
}

/// Its lowest bit names one of two sets of queue ids, so that the set in use is never written. The rest checks them.
fn seal_of(layout: &str, words: &[i64], set: i64) -> i64 {
    let text = words.iter().fold(layout.to_string(), |text, word| format!("{text}{word},"));
    (allocate::hash(&text) >> 3 << 1) as i64 | set
}

fn word_queue_id(seal: i64, at: usize) -> i32 {
    SEAL_QUEUE_ID - 1 - (2 * at as i32 + (seal & 1) as i32)
}

fn pack(weights: &[u64]) -> Vec<i64> {
    weights
        .chunks(WEIGHTS_PER_WORD)
        .map(|part| part.iter().rfold(0, |word, weight| word << WEIGHT_BITS | *weight as i64))
        .collect()
}

fn unpack(words: &[i64], count: usize) -> Vec<u64> {
    (0..count)
        .map(|at| (words[at / WEIGHTS_PER_WORD] as u64 >> (at % WEIGHTS_PER_WORD * WEIGHT_BITS)) & WEIGHT_MAX)
        .collect()
}

fn queue_count(route: &Route) -> i32 {
    route.brokers.iter().map(|broker| broker.read_queues).sum()
}

/// A route's readable queues, as allocation sees them.
pub(super) fn offered_queues(
    topic: &str,
    route: &Route,
    weights: Option<&[u64]>,
    options: &Options,
) -> Vec<Offered> {
    // Shares agree with Java's only under its name, and with the queues whose broker is down.
    if let Some(name) = &route.logical_broker {
        let zone_of = |id| route.home_of_logical(id).map_or("", |at| at.zone(&options.broker_zones));
        let offer = |id| Offered {
            queue: Queue::new(topic, name, id),
            writable: true,
            zone: zone_of(id).into(),
            traffic: 0,
        };
        return (0..route.logical_count).map(offer).collect();
    }
    let mut weights = weights.into_iter().flatten().copied();
    let queues = route.brokers.iter().flat_map(|broker| broker.read_ids().map(move |id| (broker, id)));
    let offer = |(broker, id): (&BrokerRoute, i32)| Offered {
        queue: Queue::new(topic, &broker.name, id),
        writable: id < broker.write_queues,
        zone: broker.zone(&options.broker_zones).into(),
        traffic: weights.next().unwrap_or(0),
    };
    queues.map(offer).collect()
}

impl Traffic {
    pub fn weights(&self) -> Option<&[u64]> {
        self.weights.as_deref()
    }

    pub fn awaited_until(&self) -> Time {
        self.awaited_until
    }

    pub fn read_again(&mut self, now: Time) {
        self.read_due = now;
    }

    /// `members` are those that the topic is divided among, sorted.
    pub fn advance(
        &mut self,
        topic: &Topic,
        members: &[String],
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        let applies = cx.options.allocation == Strategy::Traffic && !topic.is_retry && !topic.is_static();
        let Some(route) = topic.route.as_ref().filter(|_| applies) else { return };
        let layout: String =
            route.brokers.iter().map(|broker| format!("{}={},", broker.name, broker.read_queues)).collect();
        if self.layout != layout {
            *self = Traffic {
                layout,
                awaited_until: cx.now + ms(500),
                last_job: self.last_job,
                ..Traffic::default()
            };
        }
        let homes: Vec<_> = route.brokers.iter().map(|broker| sessions.home(broker)).collect();
        let is_in_reach = homes.first().is_some_and(Option::is_some);
        if self.job.is_some() || !is_in_reach || !(1..=QUEUES_MAX).contains(&queue_count(route)) {
            return;
        }
        let is_measurer = members.first().is_some_and(|first| first == cx.member.client_id())
            && members.iter().all(|member| allocate::is_ours(member));
        if cx.is_due(self.read_due) {
            self.read_due = cx.now + cx.options.rebalance_interval_ms;
            self.ask_first_broker(topic, Step::ReadSeal, vec![(SEAL_QUEUE_ID, None)], sessions, cx);
        } else if !is_measurer {
            self.ends.clear();
        } else if let Some(homes) = homes.into_iter().collect::<Option<Vec<_>>>()
            && cx.is_due(self.measure_due)
        {
            self.measure_due = cx.now + cx.options.traffic_window_ms;
            let mut requests = Vec::new();
            for (broker, home) in route.brokers.iter().zip(homes) {
                let ask = |id| (home.address.clone(), offsets::queue_end(&Queue::new(&*topic.name, "", id)));
                requests.extend((0..broker.read_queues).map(ask));
            }
            self.start_job(topic, Step::Measure, requests, sessions);
        }
    }

    /// Reads each queue id's offset, or writes the one given.
    fn ask_first_broker(
        &mut self,
        topic: &Topic,
        step: Step,
        items: Vec<(i32, Option<i64>)>,
        sessions: &mut Sessions,
        cx: &Context<'_>,
    ) {
        let Some(home) = topic.brokers().next().and_then(|broker| sessions.home(broker)) else {
            return;
        };
        let requests = items.into_iter().map(|(id, value)| {
            let queue = Queue::new(&*topic.name, "", id);
            let frame = match value {
                Some(value) => offsets::update(cx.member.group(), &queue, value),
                None => offsets::query(cx.member.group(), &queue),
            };
            (home.address.clone(), frame)
        });
        self.start_job(topic, step, requests.collect(), sessions);
    }

    fn start_job(
        &mut self,
        topic: &Topic,
        step: Step,
        requests: Vec<(Address, Frame)>,
        sessions: &mut Sessions,
    ) {
        self.last_job += 1;
        self.job = Some(Job {
            number: self.last_job,
            step,
            values: vec![0; requests.len()],
            pending: requests.len(),
        });
        for (index, (address, frame)) in requests.into_iter().enumerate() {
            let request = Request::Traffic { topic: topic.name.clone(), job: self.last_job, index };
            sessions.outbox.send(&address, frame, request);
        }
    }

    /// Returns whether the weights have been read anew.
    pub fn handle_reply(
        &mut self,
        topic: &Topic,
        members: &[String],
        (number, index): (u64, usize),
        (address, result): (&str, Result<Frame>),
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(mut job) = self.job.take_if(|job| job.number == number && index < job.values.len()) else {
            return false;
        };
        if !cx.member.is_in_group() {
            // The job ends here, and the weights are read on the member's return.
            self.read_due = cx.now;
            return false;
        }
        let value = result.and_then(|reply| match job.step {
            Step::ReadSeal | Step::ReadWords(_) => {
                offsets::stored(reply, address).map(Option::unwrap_or_default)
            }
            Step::Measure => offsets::answer(reply, address),
            Step::WriteWords(_) | Step::WriteSeal => reply.success(address).map(|_| 0),
        });
        match value {
            Ok(value) => job.values[index] = value,
            Err(error) => {
                self.read_due = self.read_due.min(cx.now + ms(1000));
                let what = format!(
                    "allocation=traffic on {}, which needs the Get permission on it under ACL 2.0",
                    topic.name
                );
                cx.events.recurring(&what, error.during(&what), cx.now);
                return false;
            }
        }
        job.pending -= 1;
        if job.pending > 0 {
            self.job = Some(job);
            return false;
        }
        self.finish_job(topic, members, job, sessions, cx)
    }

    fn finish_job(
        &mut self,
        topic: &Topic,
        members: &[String],
        Job { step, values, .. }: Job,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(route) = &topic.route else { return false };
        let count = queue_count(route) as usize;
        match step {
            Step::ReadSeal if values[0] != self.seal && values[0] != 0 => {
                let words =
                    (0..count.div_ceil(WEIGHTS_PER_WORD)).map(|at| (word_queue_id(values[0], at), None));
                self.ask_first_broker(topic, Step::ReadWords(values[0]), words.collect(), sessions, cx);
            }
            Step::ReadSeal if values[0] == self.seal => self.awaited_until = Time::ZERO,
            Step::ReadSeal | Step::ReadWords(_) => {
                self.seal = if let Step::ReadWords(seal) = step { seal } else { 0 };
                // Weights for other queues, or half written, count as none.
                let is_whole = values.len() * WEIGHTS_PER_WORD >= count
                    && seal_of(&self.layout, &values, self.seal & 1) == self.seal;
                self.weights = is_whole.then(|| unpack(&values, count));
                self.awaited_until = Time::ZERO;
                return true;
            }
            Step::Measure if values.len() == count => {
                if let Some(words) = self.weigh(topic, route, members, values, cx) {
                    let seal = seal_of(&self.layout, &words, !self.seal & 1);
                    let writes =
                        words.into_iter().enumerate().map(|(at, word)| (word_queue_id(seal, at), Some(word)));
                    self.ask_first_broker(topic, Step::WriteWords(seal), writes.collect(), sessions, cx);
                }
            }
            Step::Measure => {}
            Step::WriteWords(seal) => {
                self.ask_first_broker(topic, Step::WriteSeal, vec![(SEAL_QUEUE_ID, Some(seal))], sessions, cx)
            }
            Step::WriteSeal => {
                self.read_due = cx.now;
                sessions.nudge_on(route, cx.now);
            }
        }
        false
    }

    /// Takes the queues' `ends`, and returns new weights, packed, if they are worth a move.
    fn weigh(
        &mut self,
        topic: &Topic,
        route: &Route,
        members: &[String],
        ends: Vec<i64>,
        cx: &mut Context<'_>,
    ) -> Option<Vec<i64>> {
        let before = Some(std::mem::replace(&mut self.ends, ends)).filter(|before| !before.is_empty())?;
        let counts =
            self.ends.iter().zip(before).map(|(end, before)| (end - before).clamp(0, u32::MAX.into()) as u64);
        self.tally.add(counts.collect());
        let weights =
            Some(allocate::weights_of(&self.tally.arrivals)).filter(|weights| !weights.is_empty())?;
        let heaviest_under = |weights| {
            let offered = offered_queues(&topic.name, route, weights, cx.options);
            allocate::heaviest_load(&offered, members, &self.tally.arrivals) as f64
        };
        let (present, possible) = (heaviest_under(self.weights.as_deref()), heaviest_under(Some(&weights)));
        if !self.tally.calls_for_a_move(present, possible, members.len()) {
            return None;
        }
        cx.events.log(&format!(
            "new weights for {} take the busiest member from {present} to {possible}",
            topic.shown
        ));
        Some(pack(&weights))
    }
}

#[cfg(test)]
#[test]
fn weights_are_stored_as_documented() {
    let weights = [1, 2, 3, 4, WEIGHT_MAX, 7];
    assert_eq!(pack(&weights), [0x0FFF_0040_0300_2001, 7]);
    assert_eq!(unpack(&pack(&weights), 6), weights);
    assert_eq!(
        seal_of("a=6,", &pack(&weights), 1),
        (allocate::hash("a=6,1152640304558383105,7,") >> 3 << 1 | 1) as i64
    );
    assert_eq!(
        [word_queue_id(2, 0), word_queue_id(3, 0), word_queue_id(2, 1)],
        [2147483645, 2147483644, 2147483643]
    );
}

#[cfg(test)]
#[test]
fn a_member_that_left_while_reading_the_weights_reads_them_on_its_return() {
    use crate::consumer::context::Common;
    use crate::consumer::member::Return;
    use crate::wire::filter::Filter;

    let (mut common, now) = (Common::for_test(), Time::ZERO + ms(7));
    let topic = common.topics.add("T", "T", false, Filter::All, now);
    common.member.leave(Return::Rejoin);
    let job = Job { number: 1, step: Step::ReadSeal, values: vec![0], pending: 1 };
    let mut traffic = Traffic { job: Some(job), read_due: Time::NEVER, ..Traffic::default() };
    let (cx, reply) = (&mut common.context(now), ("broker:1", Ok(Frame::response(0, 0))));
    traffic.handle_reply(
        &cx.topics[topic],
        &[],
        (1, 0),
        reply,
        &mut Sessions::new(crate::config::Model::Clustering),
        cx,
    );
    assert!(traffic.job.is_none() && traffic.read_due == now);
}
