//! What happens to a group as a whole, under default options: it stops, loses its master or its topic, or is
//! deployed with another subscription.

use std::collections::BTreeMap;

use super::ledger::{Excuse, Sent};
use super::plan::{Weather, pick};
use super::world::{GROUP, Happening, World};
use crate::consumer::Mark;
use crate::mock::Version;
use crate::mock::logic::TopicConfig;
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::filter::Filter;

pub type Subscription = BTreeMap<&'static str, Filter>;

pub const TAGS: [&str; 3] = ["a", "b", "c"];
const SQL: &str = "TAGS = 'b'";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upheaval {
    /// Every member closes, and others start later.
    StopGroup,
    /// The group stops around one of the other upheavals, or crashes.
    StopAround,
    Failover,
    /// A broker's nodes crash, and come back with their offsets but without their newest messages.
    LoseTail,
    RemakeTopic,
    /// The first broker is down while the second gets the topics.
    ReplaceBroker,
    Deploy,
    /// From pulls to POP, or back.
    Move,
}

pub enum Sequel {
    Upheaval(Upheaval),
    KillMaster(String),
    Promote(String),
    CreateTopic(&'static str, Vec<(String, TopicConfig)>),
    /// A member with the present subscription takes the place of one with another.
    Replace,
}

pub fn wants(subscription: &Subscription, topic: &str, tag: &str) -> bool {
    subscription.get(topic).is_some_and(|filter| match filter {
        Filter::Sql(_) => tag == "b",
        filter => filter.accepts(|| Some(tag.as_bytes())),
    })
}

impl World {
    pub fn random_subscription(&mut self) -> Subscription {
        let (random, mut subscription) = (&mut self.plan.random, Subscription::new());
        for topic in &self.plan.topics {
            let filter = match pick(random, &["*", "a", "b", "a || b", "a || b", "a || c", SQL]) {
                SQL => Filter::sql(SQL),
                tags => Filter::tags(tags),
            };
            if subscription.is_empty() || random.bool() {
                subscription.insert(topic, filter.unwrap());
            }
        }
        subscription
    }

    pub fn follow_up(&mut self, sequel: Sequel) {
        match sequel {
            Sequel::Upheaval(upheaval) => self.upheave(upheaval),
            Sequel::KillMaster(broker) => self.kill_master(&broker),
            Sequel::Promote(slave) => {
                self.trace(format_args!("{slave} is promoted"));
                self.cluster.start(&slave, self.now).unwrap();
                // The old master has to restart to become a slave, which takes seconds.
                let master = self.cluster.nodes_of(slave.trim_end_matches("-slave")).remove(0);
                self.cluster.stop(&master).unwrap();
                self.agenda.retain(|_, due| !matches!(due, Happening::Restart(node) if *node == master));
                let delay = ms(self.plan.random.u64(2000..6000));
                self.schedule(delay, Happening::Restart(master));
                let broker = slave.trim_end_matches("-slave");
                let old_marks: Vec<_> =
                    self.plan.topics.iter().map(|topic| self.mark(topic, broker)).collect();
                for (queue, end) in self.cluster.promote(&slave) {
                    self.ledger.destroy(|sent| sent.queue == queue && sent.offset >= end);
                }
                self.is_failing_over = false;
                for (topic, old_mark) in self.plan.topics.clone().into_iter().zip(old_marks) {
                    self.forgive_lost_trace(topic, old_mark);
                }
            }
            Sequel::CreateTopic(topic, configs) => {
                self.trace(format_args!("{topic} is created"));
                for (broker, config) in configs {
                    self.resize(topic, &broker, config);
                    for id in 0..config.write {
                        let count = pick(&mut self.plan.random, &[0, 1, 5, 30]);
                        (0..count).for_each(|_| self.produce(&Queue::new(topic, &broker, id)));
                    }
                }
            }
            Sequel::Replace => self.replace_member(),
        }
    }

    fn upheave(&mut self, upheaval: Upheaval) {
        self.trace(format_args!("{upheaval:?}"));
        let (broker, topic) = (self.random_broker(), pick(&mut self.plan.random, &self.plan.topics));
        match upheaval {
            Upheaval::Move => self.move_group(),
            Upheaval::StopGroup => self.stop_group(false),
            Upheaval::StopAround => {
                let (crashes, other) =
                    (self.plan.random.bool(), pick(&mut self.plan.random, &self.plan.upheavals));
                self.stop_group(crashes);
                if other != upheaval {
                    self.schedule_within(600, Happening::Sequel(Sequel::Upheaval(other)));
                }
            }
            Upheaval::Failover if !self.is_failing_over => {
                self.is_failing_over = true;
                // Only a broker that copies no offsets itself leaves it to members to stay within the slave's end.
                if self.plan.version == Version::V5 && self.plan.random.bool() {
                    self.cluster.stop_replicating(&broker, &self.plan.topics);
                }
                self.schedule_within(3000, Happening::Sequel(Sequel::KillMaster(broker)));
            }
            Upheaval::Failover => {}
            Upheaval::LoseTail => self.lose_tail(&broker),
            Upheaval::RemakeTopic => {
                self.shake();
                let (deleted, kept): (BTreeMap<_, _>, _) =
                    std::mem::take(&mut self.topics).into_iter().partition(|((name, _), _)| *name == topic);
                self.topics = kept;
                deleted.keys().for_each(|(_, broker)| self.cluster.delete_topic_on(broker, topic));
                self.ledger.destroy(|sent| sent.queue.topic == topic);
                let configs = deleted.into_iter().map(|((_, broker), config)| (broker, config)).collect();
                let longest = pick(&mut self.plan.random, &[2, 1000]);
                self.schedule_within(longest, Happening::Sequel(Sequel::CreateTopic(topic, configs)));
            }
            Upheaval::ReplaceBroker => {
                self.cluster.nodes_of("broker-a").into_iter().for_each(|node| self.stop_node(node, 6000));
                for topic in self.plan.topics.clone() {
                    if !self.topics.contains_key(&(topic, "broker-b".into())) {
                        self.resize(topic, "broker-b", TopicConfig::with_queues(self.plan.queues));
                    }
                }
            }
            Upheaval::Deploy => {
                let earlier = self.plan.random.choice(&self.subscriptions).cloned();
                let next = earlier.filter(|_| self.plan.random.u8(..4) == 0);
                let next = next.unwrap_or_else(|| self.random_subscription());
                self.subscriptions.push(next);
                self.replace_member();
            }
        }
    }

    fn mark(&self, topic: &str, broker: &str) -> Option<Mark> {
        self.cluster.committed_offset(GROUP, &Mark::queue(GROUP, topic, broker)).ok()?.and_then(Mark::decode)
    }

    /// A 4.9 master that returns as a slave takes the new master's offsets. If no master has the mark of the group's
    /// first subscription, that erases its last trace, which no client can help.
    fn forgive_lost_trace(&mut self, topic: &'static str, old_mark: Option<Mark>) {
        let marks: Vec<_> =
            ["broker-a", "broker-b"].iter().filter_map(|broker| self.mark(topic, broker)).collect();
        let survives = marks.iter().any(|mark| old_mark.is_none_or(|old| old.origin == mark.origin));
        if self.plan.version == Version::V4 && !survives {
            self.ledger.destroy(|sent| sent.queue.topic == topic);
            if marks.is_empty() {
                self.begun.remove(topic);
            }
        }
    }

    fn stop_group(&mut self, crashes: bool) {
        for member in self.live_members() {
            self.retire(member, crashes);
            let delay = ms(self.plan.random.u64(700..4000));
            self.schedule(delay, Happening::Join);
        }
    }

    fn lose_tail(&mut self, broker: &str) {
        let mut queues = self.queues(|config| config.read);
        queues.retain(|queue| queue.broker == broker);
        // The mock's nodes share one log, and none loses part of it while it runs.
        self.cluster.nodes_of(broker).into_iter().for_each(|node| self.stop_node(node, 3000));
        // One log holds all queues, so they are all cut at one time.
        let first_lost = self.plan.random.usize(self.history..=self.ledger.sent.len());
        for queue in queues {
            let is_lost = |sent: &&Sent| sent.queue == queue;
            let Some(end) =
                self.ledger.sent[first_lost..].iter().filter(is_lost).map(|sent| sent.offset).min()
            else {
                continue;
            };
            self.trace(format_args!("{queue} loses all from {end} on"));
            self.cluster.lose_newest(&queue, end).unwrap();
            self.ledger.destroy(|sent| sent.queue == queue && sent.offset >= end);
        }
    }

    fn kill_master(&mut self, broker: &str) {
        let [master, slave] = self.cluster.nodes_of(broker).try_into().unwrap();
        self.stop_node(master, 6000);
        let longest = pick(&mut self.plan.random, &[1, 1, 3000]);
        self.schedule_within(longest, Happening::Sequel(Sequel::Promote(slave)));
    }

    /// One step of a deploy. Some deploys stop half way, and some change a running member.
    fn replace_member(&mut self) {
        let Some(old) = self.outdated_members().first().copied() else { return };
        match self.plan.random.u8(..8) {
            0 => return self.start_member(),
            1 => self.resubscribe(old),
            _ => {
                self.start_member();
                self.schedule_within(2500, Happening::Retire(old));
            }
        }
        let delay = ms(self.plan.random.u64(2500..3500));
        self.schedule(delay, Happening::Sequel(Sequel::Replace));
    }

    pub fn outdated_members(&self) -> Vec<usize> {
        let is_outdated =
            |member: &usize| self.members[*member].subscriptions.last() != self.subscriptions.last();
        self.live_members().into_iter().filter(is_outdated).collect()
    }

    pub fn stop_node(&mut self, node: String, longest_ms: u64) {
        self.trace(format_args!("{node} stops"));
        self.shake();
        self.cluster.stop(&node).unwrap();
        self.schedule_within(longest_ms, Happening::Restart(node));
    }

    /// From here on, messages may repeat and members may report errors.
    pub fn shake(&mut self) {
        self.is_shaken = true;
        self.ledger.excuses.push(Excuse {
            at: self.now,
            member: None,
            broker: None,
            queue: None,
            lasts: true,
        });
    }

    pub fn is_calm(&self) -> bool {
        self.plan.weather == Weather::Calm && !self.is_shaken
    }
}
