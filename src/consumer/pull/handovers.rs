//! Follows what the group decides: which queues to take and to give up, where they are, and what peers want.

use super::filter_check::FilterCheck;
use super::orders::Order;
use super::queue::ProcessQueue;
use super::{Pulls, QUEUES_PER_TURN};
use crate::consumer::assignment::{Assignment, Nodes, PeerSubscriptions};
use crate::consumer::context::Context;
use crate::consumer::delivery::QueueKey;
use crate::consumer::memory::Memory;
use crate::consumer::topics::{Topic, TopicId};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::Time;

impl Pulls {
    pub fn set_assignment(&mut self, topic: TopicId, assignment: &Assignment, cx: &Context<'_>) {
        let state = &mut self.topics[topic];
        let chosen = state
            .reading
            .as_mut()
            .map_or_else(|| assignment.clone(), |reading| reading.choose_from(assignment, topic, cx));
        let old = std::mem::replace(&mut state.assignment, chosen);
        self.topics[topic].matches_assignment = false;
        if old.takes_turns != assignment.takes_turns {
            self.indexes[topic].values().for_each(|index| self.queues[*index].restart_lock_wait());
            self.touch_topic(topic);
        }
    }

    /// Starts to take the assigned queues, and to give up the others.
    pub fn follow_assignments(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        let (mut unassigned, mut room) = (Vec::new(), QUEUES_PER_TURN);
        for topic in cx.topics.iter() {
            if !self.topics[topic.id].matches_assignment && room > 0 {
                // Taking is never damped: a queue whose owner has gone should not wait.
                let new = self.compare_with_assignment(topic.id, room, &mut unassigned, cx);
                room -= new.len();
                new.into_iter().for_each(|queue| self.start_taking(topic, queue, memory, cx));
            }
        }
        if room == 0 {
            cx.wake_at(cx.now);
        }
        self.give_up(unassigned, memory, cx);
    }

    /// Returns up to `most` queues that should be taken now, and adds to `unassigned` those that should leave.
    fn compare_with_assignment(
        &mut self,
        topic: TopicId,
        most: usize,
        unassigned: &mut Vec<usize>,
        cx: &mut Context<'_>,
    ) -> Vec<Queue> {
        let (state, mut new, mut others) = (&mut self.topics[topic], Vec::new(), Vec::new());
        state.matches_assignment = true;
        // Both are sorted, so one walk along the two finds every difference.
        let mut held = self.indexes[topic].iter().peekable();
        for assigned in state.assignment.queues.iter() {
            while let Some((_, index)) = held.next_if(|(queue, _)| *queue < assigned) {
                others.push(*index);
            }
            match held.next_if(|(queue, _)| *queue == assigned) {
                Some((_, &index)) => {
                    let queue = &mut self.queues[index];
                    if queue.stay() {
                        self.census.count(queue);
                        self.shared.agenda.touch(index);
                    }
                    state.matches_assignment &= !queue.is_leaving();
                }
                None if new.len() < most && cx.is_due(state.rivals.wait_until(assigned)) => {
                    new.push(assigned.clone())
                }
                None => state.matches_assignment = false,
            }
        }
        others.extend(held.map(|(_, index)| *index));
        others.retain(|index| !self.queues[*index].is_leaving());
        unassigned.append(&mut others);
        new
    }

    /// A queue that would move to a peer waits for the next round of the rebalance.
    fn give_up(&mut self, mut indexes: Vec<usize>, memory: &mut Memory, cx: &mut Context<'_>) {
        indexes.sort_unstable();
        let (mut is_round, mut room) = (false, QUEUES_PER_TURN);
        let mut is_cut_short = false;
        for index in indexes {
            let (next_round, (queue, mut env)) = (self.next_round, self.open(index, memory));
            let is_move =
                queue.is_announced() && cx.topics[queue.topic()].is_subscribed && cx.member.is_in_group();
            is_cut_short |= room == 0;
            if is_cut_short || (is_move && !cx.is_due(next_round)) {
                env.topic.matches_assignment = false;
                continue;
            }
            room -= 1;
            is_round |= is_move;
            queue.start_leaving(cx.now + cx.options.drain_timeout_ms, &mut env, cx);
            self.census.count(&self.queues[index]);
        }
        if is_cut_short {
            // The same round goes on in the next turn.
            cx.wake_at(cx.now);
        } else if is_round {
            self.next_round = cx.now + cx.options.rebalance_damping_ms;
        }
    }

    fn start_taking(&mut self, topic: &Topic, queue: Queue, memory: &Memory, cx: &Context<'_>) {
        let key = QueueKey { index: self.queues.vacant_key(), epoch: self.shared.agenda.next_number() };
        let mut taken = ProcessQueue::new(key, topic, queue.clone(), self.lock_kind, memory, cx);
        if let Some(stretch) =
            self.topics[topic.id].reading.as_ref().and_then(|reading| reading.stretch_of(&queue))
        {
            taken.set_stretch(stretch);
        }
        taken.set_paused(self.paused_queues.contains(&queue));
        self.census.count(&taken);
        self.queues.insert(taken);
        self.indexes[topic.id].insert(queue, key.index);
        self.shared.agenda.add(key.index);
    }

    /// Orders the topic's queues to leave.
    pub fn give_up_topic(&mut self, topic: TopicId, cx: &Context<'_>) {
        let deadline = cx.now + cx.options.drain_timeout_ms;
        self.order(self.all_of(topic), Order::Leave { deadline, extends: false });
    }

    /// Orders every queue to leave. If it `extends`, a drain that is under way lasts until the deadline too.
    pub fn give_up_all(&mut self, deadline: Time, extends: bool) {
        self.order(self.all(), Order::Leave { deadline, extends });
    }

    /// Ends every hand-over where it stands.
    pub fn drop_all(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        for index in self.all() {
            let (queue, mut env) = self.open(index, memory);
            queue.drop_now(&mut env, cx);
            self.remove(index);
        }
    }

    /// Takes the application's answer to an assigned or a revoked event.
    pub fn answer(&mut self, token: u64) {
        self.shared.announcer.answer(token).into_iter().for_each(|index| self.shared.agenda.touch(index));
    }

    pub fn handle_thaw(&mut self, memory: &mut Memory, cx: &mut Context<'_>) {
        self.update(self.all(), memory, |queue, env| queue.handle_thaw(env, cx));
    }

    pub fn set_nodes(&mut self, nodes: Nodes) {
        let old = self.shared.brokers.nodes();
        let homes = |nodes: &Nodes| {
            nodes.0.iter().map(|(at, node)| (at.clone(), node.home.clone())).collect::<Vec<_>>()
        };
        if homes(old) != homes(&nodes) {
            self.shared.topics_due = Time::ZERO;
            self.queues.iter().for_each(|(index, _)| self.shared.agenda.touch(index));
        }
        self.shared.agenda.touch_doubting();
        self.shared.locker.forget_nodes(|address| nodes.0.contains_key(address));
        for key in self.shared.brokers.set_nodes(nodes) {
            if self.is_current(key) {
                self.queues[key.index].leave_line_for_node();
            }
        }
    }

    pub fn unlock_for(&mut self, member: &str, broker: &str, address: &Address, cx: &Context<'_>) {
        self.shared.locker.unlock_for(member, broker, address, &mut self.shared.brokers, cx);
    }

    pub fn set_peers(&mut self, peers: PeerSubscriptions, memory: &mut Memory, cx: &Context<'_>) {
        self.shared.peers = peers;
        self.shared.agenda.touch_doubting();
        for topic in cx.topics.iter() {
            if self.topics[topic.id].rivals.update(topic, &self.shared.peers) {
                self.update(self.all_of(topic.id), memory, |queue, env| queue.follow_rivals(env));
            }
        }
    }

    pub fn handle_changed_filter(&mut self, topic: &Topic, memory: &mut Memory) {
        self.topics[topic.id].filter_check = FilterCheck::of(&topic.filter);
        self.update(self.all_of(topic.id), memory, |queue, _| queue.follow_subscription());
    }

    /// Retries that have not been offered yet may no longer be this member's.
    pub fn handle_changed_subscriptions(&mut self, memory: &mut Memory, cx: &Context<'_>) {
        self.shared.topics_due = Time::ZERO;
        if let Some(retries) = cx.topics.named(cx.member.retry_topic()) {
            self.update(self.all_of(retries.id), memory, |queue, _| queue.follow_subscription());
        }
    }

    pub fn handle_changed_route(&mut self, topic: TopicId) {
        self.shared.topics_due = Time::ZERO;
        self.touch_topic(topic);
    }

    pub fn handle_missing_topic(&mut self, topic: TopicId, memory: &mut Memory) {
        self.topics[topic].origin.note_missing_topic();
        self.shared.topics_due = Time::ZERO;
        self.update(self.all_of(topic), memory, |queue, _| queue.abandon_pulls());
    }
}
