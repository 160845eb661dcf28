//! A service that keeps orders in a database and sends each in a transaction, while it and its brokers fail.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::play_seeds;
use crate::mock::logic::Layout;
use crate::mock::{Fault, Version};
use crate::producer::TransactionState::{self, Commit, Rollback, Unknown};
use crate::producer::rig::Rig;
use crate::time::{Time, ms};
use crate::wire::codes::request::{END_TRANSACTION, HEART_BEAT, SEND_MESSAGE_V2};

const STEPS: u32 = 300;
/// Brokers give up after 15 rounds, of which the clock brings some too.
const EXTRA_ROUNDS_MAX: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    /// Work is slow and checks cross it, but nothing fails. No message may come twice.
    Calm,
    Stormy,
    /// A planted fault: the checker takes an order that it does not find for committed.
    CarelessChecker,
}

/// What the service does next about an order.
enum Task {
    AwaitReceipt { tag: u64 },
    WriteOrder { at: Time },
    End { at: Time, state: TransactionState },
}

struct Service {
    rig: Rig,
    random: Rng,
    weather: Weather,
    brokers: Vec<String>,
    /// Whether each order is committed. False is a tombstone, which keeps it from being written later.
    database: BTreeMap<String, bool>,
    /// With their orders and tokens. A kill loses them.
    tasks: Vec<(String, u64, Task)>,
    extra_rounds: u32,
    is_traced: bool,
}

impl Service {
    fn new(seed: u64, weather: Weather, is_traced: bool) -> Service {
        let mut random = Rng::with_seed(seed);
        let (brokers, version) = (random.u32(1..=3), if random.bool() { Version::V5 } else { Version::V4 });
        let mut rig =
            Rig::with(version, Layout { brokers, ..Layout::default() }, "group=g transaction_topics=T");
        rig.sender.await_checks(rig.now).unwrap();
        let brokers = ('a'..).take(brokers as usize).map(|letter| format!("broker-{letter}")).collect();
        Service {
            rig,
            random,
            weather,
            brokers,
            database: BTreeMap::new(),
            tasks: Vec::new(),
            extra_rounds: 0,
            is_traced,
        }
    }

    fn run(mut self) -> Result<(), String> {
        for step in 0..STEPS {
            let order = format!("order-{step}");
            let (tag, token) = self.rig.begin_transaction(&order);
            self.tasks.push((order, token, Task::AwaitReceipt { tag }));
            if self.extra_rounds < EXTRA_ROUNDS_MAX && self.random.u32(..60) == 0 {
                self.extra_rounds += 1;
                self.rig.cluster.check_transactions(ms(1000), self.rig.now);
            }
            if self.weather != Weather::Calm && self.random.u32(..6) == 0 {
                self.harm(step);
            }
            let pause = if self.random.bool() { self.random.u64(..2) } else { self.random.u64(..1000) };
            self.work_for(pause);
        }
        self.rig.cluster.clear_faults();
        self.brokers.iter().for_each(|broker| self.rig.cluster.start(broker, self.rig.now).unwrap());
        (0..150).for_each(|_| self.work_for(1000));
        self.judge()
    }

    fn harm(&mut self, step: u32) {
        let (broker, now) = (self.random.choice(&self.brokers).unwrap(), self.rig.now);
        let (harm, cluster) = (self.random.u32(..12), &mut self.rig.cluster);
        if self.is_traced {
            println!("{now:?} harm {harm} to {broker}");
        }
        match harm {
            0 => cluster.stop(broker).unwrap(),
            1 => drop(cluster.freeze(broker, now)),
            2 => cluster.cut_connections(broker).unwrap(),
            3..=6 => cluster.start(broker, now).unwrap(),
            7 => {
                self.tasks.clear();
                self.rig.replace_sender(100 + step);
                self.rig.sender.await_checks(now).unwrap();
            }
            _ => {
                let answer = |code| Fault::Fail { code, remark: "scripted".into() };
                let late = Fault::Delay(ms(self.random.u64(..5000)));
                let faults = [
                    Fault::NoReply,
                    Fault::Ignore,
                    Fault::Close,
                    Fault::CloseAfter,
                    late,
                    answer(2),
                    answer(12),
                ];
                let code = self.random.choice([SEND_MESSAGE_V2, END_TRANSACTION, HEART_BEAT]).unwrap();
                let fault = self.random.choice(faults).unwrap();
                cluster.script(broker, code, self.random.u32(1..4), fault).unwrap();
            }
        }
    }

    fn work_for(&mut self, span_ms: u64) {
        self.rig.run(ms(span_ms));
        while let Some((token, order)) = self.rig.take_check() {
            let is_committed = match self.weather {
                Weather::CarelessChecker => self.database.get(&order) != Some(&false),
                _ => *self.database.entry(order.clone()).or_insert(false),
            };
            let end = Task::End { at: self.soon(), state: if is_committed { Commit } else { Rollback } };
            self.tasks.push((order, token, end));
        }
        for (order, token, task) in std::mem::take(&mut self.tasks) {
            let next = self.perform(&order, token, task);
            self.tasks.extend(next.map(|next| (order, token, next)));
        }
    }

    fn perform(&mut self, order: &str, token: u64, task: Task) -> Option<Task> {
        let now = self.rig.now;
        match task {
            Task::AwaitReceipt { tag } => match self.rig.results.get(&tag) {
                None => Some(task),
                Some(Ok(_)) => Some(Task::WriteOrder { at: self.soon() }),
                Some(Err(_)) => None,
            },
            Task::WriteOrder { at } if at <= now => {
                let is_committed = *self.database.entry(order.into()).or_insert(self.random.u32(..5) > 0);
                let has_raised = self.random.u32(..10) == 0;
                let known = if is_committed { Commit } else { Rollback };
                Some(Task::End { at: self.soon(), state: if has_raised { Unknown } else { known } })
            }
            Task::End { at, state } if at <= now => {
                if self.is_traced {
                    println!("{now:?} {order} ends as {state:?}");
                }
                self.rig.sender.end_transaction(token, state, now);
                None
            }
            Task::WriteOrder { .. } | Task::End { .. } => Some(task),
        }
    }

    /// Mostly at once, and now and then past a round of checks.
    fn soon(&mut self) -> Time {
        self.rig.now + ms(if self.random.u32(..20) == 0 { self.random.u64(..35_000) } else { 0 })
    }

    fn judge(&self) -> Result<(), String> {
        let delivered = self.rig.delivered();
        let distinct: BTreeSet<_> = delivered.iter().collect();
        let committed: BTreeSet<_> = self.database.iter().filter(|row| *row.1).map(|row| row.0).collect();
        if let Some(order) = committed.difference(&distinct).next() {
            Err(format!("{order} was committed and never delivered"))
        } else if let Some(order) = distinct.difference(&committed).next() {
            Err(format!("{order} was delivered and never committed"))
        } else if self.weather == Weather::Calm && (delivered.len() > distinct.len() || delivered.is_empty())
        {
            Err(format!("{} messages came for {} orders", delivered.len(), distinct.len()))
        } else if self.rig.sender.buffered_bytes(0) > 0 {
            Err("a transaction was never let go".into())
        } else {
            Ok(())
        }
    }
}

#[test]
fn a_message_arrives_if_and_only_if_its_order_was_committed() {
    play_seeds(super::SEEDS, &|seed, is_traced| {
        Service::new(seed, if seed % 4 == 0 { Weather::Calm } else { Weather::Stormy }, is_traced).run()
    });
}

#[test]
fn a_careless_checker_is_caught() {
    let run = |seed| Service::new(seed, Weather::CarelessChecker, false).run();
    assert!((0..20).any(|seed| run(seed).is_err_and(|fault| fault.contains("never committed"))));
}
