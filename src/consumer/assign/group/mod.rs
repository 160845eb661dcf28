//! Works out the member's share of each topic, from the topic's route and the group's members.

mod admission;
mod modes;
mod notes;
mod peers;
mod traffic;

use std::collections::BTreeSet;
use std::sync::Arc;

use admission::Admission;
use peers::Peers;
use traffic::{Traffic, offered_queues};

use super::every_queue;
use super::sessions::Sessions;
use crate::allocate::{self, Share};
use crate::cluster::Route;
use crate::consumer::assignment::{Assignment, PeerSubscriptions};
use crate::consumer::context::Context;
use crate::consumer::topics::{PerTopic, Topic, TopicId};
use crate::error::{Error, ErrorCode, Result};
use crate::events::{Event, EventKind};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::Frame;

#[derive(Default)]
pub(super) struct Group {
    peers: Peers,
    admission: Admission,
    plans: PerTopic<Plan>,
    traffic: PerTopic<Traffic>,
}

/// What a topic's present share was worked out from.
#[derive(Default)]
struct Plan {
    /// None if the share must be worked out again.
    route: Option<Arc<Route>>,
    members: Vec<String>,
    queue_count: usize,
    question: Option<Question>,
    mistakes: Vec<allocate::Mistake>,
}

/// An allocation that the application has been asked for.
struct Question {
    token: u64,
    queues: Vec<Queue>,
    deadline: Time,
}

impl Group {
    pub fn add_topic(&mut self, topic: TopicId) {
        self.plans.insert(topic, Plan::default());
        self.traffic.insert(topic, Traffic::default());
    }

    pub fn remove_topic(&mut self, topic: TopicId, cx: &mut Context<'_>) {
        self.drop_plan(topic, cx);
        self.plans.remove(topic);
        self.traffic.remove(topic);
    }

    /// How many queues are divided among how many members.
    pub fn size_of_plan(&self, topic: TopicId) -> (usize, usize) {
        (self.plans[topic].queue_count, self.plans[topic].members.len())
    }

    pub fn drop_plan(&mut self, topic: TopicId, cx: &mut Context<'_>) {
        if let Some(question) = std::mem::take(&mut self.plans[topic]).question {
            cx.events.withdraw(question.token);
        }
    }

    pub fn error(&self) -> Option<&Error> {
        self.admission.error.as_ref()
    }

    /// Gives nothing while the `old` assignment stands.
    pub fn plan(
        &mut self,
        topic: &Topic,
        old: &Assignment,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) -> Option<Assignment> {
        match cx.pops(topic) {
            _ if !self.admission.is_admitted() => None,
            true => self.share_all(topic, sessions, cx),
            false => self.divide(topic, old, sessions, cx),
        }
    }

    /// Under POP every member reads every queue, and has an equal part of the group's rate.
    fn share_all(&mut self, topic: &Topic, sessions: &Sessions, cx: &mut Context<'_>) -> Option<Assignment> {
        let (plan, route) = (&mut self.plans[topic.id], topic.route.as_ref()?);
        let members = sessions.members_for(route, cx)?;
        if plan.route.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, route)) && plan.members == members {
            return None;
        }
        let all = every_queue(topic);
        let queue_count = all.queues.len() * members.len();
        *plan = Plan { route: Some(route.clone()), members: members.into(), queue_count, ..Plan::default() };
        Some(all)
    }

    fn divide(
        &mut self,
        topic: &Topic,
        old: &Assignment,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) -> Option<Assignment> {
        let (plan, traffic) = (&mut self.plans[topic.id], &mut self.traffic[topic.id]);
        traffic.advance(topic, &plan.members, sessions, cx);
        if let Some(question) = plan.question.take_if(|question| cx.is_due(question.deadline)) {
            plan.route = None;
            cx.events.withdraw(question.token);
            let why =
                format!("allocation=custom: the allocate event for {} was not answered in time", topic.shown);
            cx.events.recurring(&topic.name, Error::new(ErrorCode::TimedOut, why), cx.now);
        }
        let route = topic.route.as_ref().filter(|_| cx.is_due(traffic.awaited_until()))?;
        let (members, takes_turns) = self.peers.sharers(topic, sessions.members_for(route, cx)?, cx);
        let is_same_route = plan.route.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, route));
        if is_same_route && plan.members == *members && old.takes_turns == takes_turns {
            return None;
        }
        let offered = offered_queues(&topic.name, route, traffic.weights(), cx.options);
        let result =
            allocate::plan(cx.member.client_id(), cx.member.allocation_settings(), &offered, &members);
        for mistake in result.mistakes.iter().filter(|mistake| !plan.mistakes.contains(mistake)) {
            let text = mistake.to_string();
            cx.events.recurring(&text, Error::new(ErrorCode::GroupMisconfigured, &text), cx.now);
        }
        if let Some(question) = plan.question.take() {
            cx.events.withdraw(question.token);
        }
        *plan = Plan {
            route: Some(route.clone()),
            members: members.into_owned(),
            queue_count: offered.len(),
            question: None,
            mistakes: result.mistakes,
        };
        let queues = match result.share {
            Share::Queues(share) => {
                share.into_iter().filter_map(|at| route.locate(offered[at].queue.clone())).collect()
            }
            Share::AskUser => {
                let mut queues: Vec<Queue> =
                    offered.into_iter().filter_map(|offer| route.locate(offer.queue)).collect();
                queues.sort();
                let kept =
                    old.queues.iter().filter(|queue| queues.binary_search(queue).is_ok()).cloned().collect();
                plan.question = Some(ask_application(topic, queues, result.members, cx));
                kept
            }
        };
        Some(Assignment { queues: Arc::new(queues), takes_turns })
    }

    pub fn answer(&mut self, token: u64, share: &[usize]) -> Option<(TopicId, BTreeSet<Queue>)> {
        let is_asked = |plan: &Plan| plan.question.as_ref().is_some_and(|question| question.token == token);
        let (topic, _) = self.plans.iter().find(|(_, plan)| is_asked(plan))?;
        let question = self.plans[topic].question.take()?;
        Some((topic, share.iter().filter_map(|at| question.queues.get(*at).cloned()).collect()))
    }

    /// A notice may mean that weights or a peer's note have changed.
    pub fn handle_notice(&mut self, now: Time) {
        self.peers.look_for_changes(now);
        self.traffic.values_mut().for_each(|traffic| traffic.read_again(now));
    }

    pub fn handle_traffic_reply(
        &mut self,
        topic: &Topic,
        request: (u64, usize),
        reply: (&str, Result<Frame>),
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        let plan = &mut self.plans[topic.id];
        if self.traffic[topic.id].handle_reply(topic, &plan.members, request, reply, sessions, cx) {
            plan.route = None;
        }
    }

    pub fn peer_subscriptions(&self) -> PeerSubscriptions {
        PeerSubscriptions { pop: self.admission.summary.clone(), ..self.peers.summary().clone() }
    }

    pub fn asks_peers(&self) -> bool {
        self.peers.asks()
    }

    pub fn follow_member_lists(&mut self, sessions: &mut Sessions, cx: &mut Context<'_>) {
        self.peers.follow_member_lists(sessions, cx);
        self.admission.advance(&self.peers, sessions, cx);
    }

    pub fn ask_peers(&mut self, sessions: &mut Sessions, cx: &mut Context<'_>) {
        self.peers.advance(sessions, cx);
        self.admission.advance(&self.peers, sessions, cx);
    }

    pub fn tell_peers(&mut self, sessions: &mut Sessions, cx: &mut Context<'_>) {
        self.peers.tell_of_change(sessions, cx);
    }

    pub fn handle_peer_hint(
        &mut self,
        member: &str,
        digest: u64,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        self.peers.handle_hint(member, digest, sessions, cx);
    }

    pub fn handle_mode_reply(
        &mut self,
        topic: Arc<str>,
        address: &Address,
        result: Result<Frame>,
        cx: &Context<'_>,
    ) {
        self.admission.modes.handle_reply(topic, address, result, cx.now);
    }

    pub fn handle_peer_reply(
        &mut self,
        member: &str,
        address: &str,
        result: Result<Frame>,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        self.peers.handle_reply(member, address, result, sessions, cx);
    }

    pub fn handle_note(
        &mut self,
        member: &str,
        reply: (&str, Result<Frame>),
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        self.peers.handle_note(member, reply, sessions, cx);
    }

    pub fn handle_note_written(&mut self, reply: (&str, Result<Frame>), sessions: &mut Sessions, now: Time) {
        self.peers.handle_note_written(reply, sessions, now);
    }
}

fn ask_application(
    topic: &Topic,
    queues: Vec<Queue>,
    members: Vec<String>,
    cx: &mut Context<'_>,
) -> Question {
    let shown = queues.iter().map(|queue| Queue::new(&topic.shown, &queue.broker, queue.id)).collect();
    let position = members.iter().position(|member| member == cx.member.client_id()).unwrap_or(0);
    let (token, deadline) = (cx.events.new_token(), cx.now + cx.options.request_timeout_ms);
    let event = Event::new(EventKind::Allocate, &format!("choose a share of {}", topic.shown), shown);
    cx.events.push(event.among(members, position).awaiting(Some(token)));
    cx.wake_at(deadline);
    Question { token, queues, deadline }
}
