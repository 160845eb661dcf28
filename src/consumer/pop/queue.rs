//! A topic's queues on one broker, which POP reads as one.

mod fetch;
mod leases;
mod messages;
mod opening;
mod replicas;
mod send_back;
mod status;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fetch::Fetching;
pub(super) use opening::Legacy;
use opening::{Phase, PlacingWrites};
use status::Gauges;

use super::acks::Acks;
use super::held::{Held, State};
use super::request::{Purpose, Request};
use super::{Shared, Surroundings};
use crate::consumer::assignment::Home;
use crate::consumer::context::Context;
use crate::consumer::delivery::QueueKey;
use crate::consumer::effect::Effect;
use crate::consumer::marks::Mark;
use crate::consumer::memory::{Account, Memory};
use crate::consumer::probe::Found;
use crate::consumer::source::POPPED;
use crate::consumer::topics::TopicId;
use crate::error::{Error, ErrorCode, Result};
use crate::events::{Event, EventKind};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::Time;
use crate::wire::Frame;

/// By queue id, the last record that was popped.
type Landmarks = BTreeMap<i32, Found>;

/// What is popped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// One of the application's topics.
    Topic,
    /// A POP retry topic, by a member that reads the topic itself in a way that leaves that out.
    Leftovers,
}

pub(super) struct PopQueue {
    key: QueueKey,
    /// For leftovers, the topic that they were sent to.
    topic: TopicId,
    /// As brokers know it, with the id that stands for all queues.
    whole: Queue,
    kind: Kind,
    is_ordered: bool,
    /// The queues that may be read, if those are not all.
    selection: Option<Vec<i32>>,
    /// The broker's master, while the member is registered there.
    home: Option<Home>,
    /// The last master. A receipt is good there without a registration.
    address: Option<Address>,
    phase: Phase,
    /// The node at which it may hold the turn to place the group.
    turn_at: Option<Address>,
    /// Writes of the steward's mark in flight. One that outlasted the member would leave the name of one that is gone.
    claiming: u32,
    placing_writes: PlacingWrites,
    /// Searches for leftovers that found no trace of POP.
    vain_scoutings: u32,
    /// What the group was last placed by.
    beginning: Option<Mark>,
    landmarks: Landmarks,
    /// Each with the registration there and the count of queues that it was warned under.
    warned_replicas: BTreeMap<Address, (Time, usize)>,
    /// When its handlers are no longer waited for.
    leaves_at: Option<Time>,
    /// Dispatch has been told to give back what it has not started.
    is_stopped: bool,
    announced: Vec<Queue>,
    held: Held,
    /// When a lease or a pause next needs a look.
    leases_due: Time,
    acks: Acks,
    /// Messages that are being given back.
    returning: u32,
    /// The requests for those that are not sent yet, each with its time.
    unsent_returns: VecDeque<(Time, Frame)>,
    fetching: Fetching,
    account: Account,
    gauges: Gauges,
    /// What it has been given of the demand, over its topic's weight. The lowest is next.
    pub turn: f64,
}

impl PopQueue {
    pub fn new(key: QueueKey, topic: TopicId, whole: Queue, kind: Kind, cx: &Context<'_>) -> PopQueue {
        PopQueue {
            key,
            topic,
            whole,
            kind,
            is_ordered: kind == Kind::Topic && cx.is_ordered(),
            selection: None,
            home: None,
            address: None,
            phase: Phase::Connecting { has_new_origin: false },
            turn_at: None,
            claiming: 0,
            placing_writes: PlacingWrites::default(),
            vain_scoutings: 0,
            beginning: None,
            landmarks: BTreeMap::new(),
            warned_replicas: BTreeMap::new(),
            leaves_at: None,
            is_stopped: false,
            announced: Vec::new(),
            held: Held::default(),
            leases_due: Time::NEVER,
            acks: Acks::default(),
            returning: 0,
            unsent_returns: VecDeque::new(),
            fetching: Fetching::new(key.epoch),
            account: Account::new(topic, key.index | POPPED),
            gauges: Gauges::new(cx.now),
            turn: 0.0,
        }
    }

    pub fn key(&self) -> QueueKey {
        self.key
    }

    pub fn topic(&self) -> TopicId {
        self.topic
    }

    pub fn whole(&self) -> &Queue {
        &self.whole
    }

    pub fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    pub fn is_of_leftovers(&self) -> bool {
        self.kind == Kind::Leftovers
    }

    pub fn waiting(&self) -> u32 {
        self.held.waiting()
    }

    pub fn announced(&self) -> &[Queue] {
        &self.announced
    }

    /// Whether it still has something to tell the node.
    pub fn is_busy_at(&self, address: &str) -> bool {
        self.address.as_deref() == Some(address) && !self.is_settled()
    }

    fn ids(&self, cx: &Context<'_>) -> Vec<i32> {
        cx.topics[self.topic].queue_ids_on(&self.whole.broker).collect()
    }

    /// Takes the ids of the queues that it may read.
    pub fn select(&mut self, ids: Vec<i32>, cx: &Context<'_>) {
        let selection = (self.kind != Kind::Leftovers && ids != self.ids(cx)).then_some(ids);
        self.held.has_news = true;
        if selection != self.selection {
            self.selection = selection;
            self.is_stopped = false;
            self.fetching.try_again();
        }
    }

    /// If it `extends`, a drain that is under way lasts until the deadline even if that is later.
    pub fn start_leaving(&mut self, deadline: Time, extends: bool) {
        self.leaves_at = Some(self.leaves_at.filter(|_| !extends).map_or(deadline, |old| old.min(deadline)));
    }

    fn is_paused(&self, cx: &Context<'_>) -> bool {
        let has_no_queue = self.selection.as_ref().is_some_and(Vec::is_empty);
        cx.topics.is_paused() || cx.topics[self.topic].is_paused || has_no_queue
    }

    /// Whether it should take and start nothing.
    fn should_stop(&self, cx: &Context<'_>) -> bool {
        self.leaves_at.is_some() || self.is_paused(cx)
    }

    fn is_settled(&self) -> bool {
        self.held.usage().messages == 0
            && self.acks.unconfirmed() == 0
            && self.returning == 0
            && self.fetching.is_idle()
            && self.placing_writes.count == 0
            && self.claiming == 0
    }

    pub fn has_left(&self) -> bool {
        self.leaves_at.is_some() && self.is_settled()
    }

    /// Does all that is due, apart from popping.
    pub fn serve(
        &mut self,
        surroundings: &Surroundings<'_>,
        shared: &mut Shared,
        memory: &mut Memory,
        cx: &mut Context<'_>,
    ) {
        self.open(surroundings, shared, cx);
        self.follow_turn(shared, cx);
        self.follow_pauses(shared, cx);
        self.watch_leases(shared, cx);
        self.carry_out_pending(shared, cx);
        self.wait_for_messages(shared, cx);
        self.store_bookmarks(shared, cx);
        self.warn_replicas(shared, cx);
        self.announce(shared, cx);
        self.update_account(memory, cx);
        // Each offer wakes a poll, and each poll that goes back to waiting leads here.
        if std::mem::take(&mut self.held.has_news) && self.held.waiting() > 0 {
            shared.effects.push(Effect::Ready { topic: self.topic, queue: self.key.index | POPPED });
        }
    }

    fn update_account(&mut self, memory: &mut Memory, cx: &Context<'_>) {
        let (usage, is_paused) = (self.held.usage() + self.fetching.expected(), self.should_stop(cx));
        memory.update(&mut self.account, usage, self.fetching.has_backlog(), is_paused);
    }

    /// Every member reads every queue, so the application hears of them only as the member starts and stops.
    fn announce(&mut self, shared: &mut Shared, cx: &mut Context<'_>) {
        if self.kind != Kind::Topic || !self.phase.is_flowing() || self.leaves_at.is_some() {
            return;
        }
        let topic = &cx.topics[self.topic];
        if !topic.queue_ids_on(&self.whole.broker).eq(self.announced.iter().map(|queue| queue.id)) {
            self.mark_added_queues(shared, cx);
            let new = self.ids(cx).into_iter().map(|id| Queue::new(&topic.shown, &self.whole.broker, id));
            self.replace_announced(new.collect(), cx);
            shared.effects.push(Effect::Moved);
        }
    }

    fn replace_announced(&mut self, new: Vec<Queue>, cx: &mut Context<'_>) {
        let old = std::mem::replace(&mut self.announced, new);
        let lacking = |these: &[Queue], those: &[Queue]| -> Vec<Queue> {
            these.iter().filter(|queue| those.binary_search(queue).is_err()).cloned().collect()
        };
        let (revoked, assigned) = (lacking(&old, &self.announced), lacking(&self.announced, &old));
        cx.meters.totals.queues_revoked += revoked.len() as u64;
        cx.meters.totals.queues_assigned += assigned.len() as u64;
        for (kind, verb, queues) in
            [(EventKind::Revoked, "revoked", revoked), (EventKind::Assigned, "assigned", assigned)]
        {
            if !queues.is_empty() {
                let names: Vec<String> = queues.iter().map(Queue::to_string).collect();
                cx.events.push(Event::new(kind, &format!("{verb} {}", names.join(", ")), queues));
            }
        }
    }

    /// Forgets what is left, which comes back to the group when its time is up.
    pub fn end(mut self, shared: &mut Shared, memory: &mut Memory, cx: &mut Context<'_>) {
        self.void_deliveries(shared, cx);
        let is_finished = |state| !matches!(state, State::Waiting { .. } | State::Pausing { .. });
        let finished =
            self.held.iter().filter(|(_, message)| is_finished(message.state()) && !message.is_given_back());
        cx.meters.totals.left_uncommitted += (finished.count() + self.acks.unconfirmed()) as u64;
        self.replace_announced(Vec::new(), cx);
        memory.close(&mut self.account);
        shared.effects.push(Effect::Gone { topic: self.topic, queue: self.key.index | POPPED });
    }

    fn send(&self, frame: Frame, purpose: Purpose, shared: &mut Shared) {
        self.send_within(frame, Duration::ZERO, purpose, shared);
    }

    fn send_within(&self, frame: Frame, timeout: Duration, purpose: Purpose, shared: &mut Shared) {
        let address = self.address.as_ref().expect("nothing is asked before a home has been found");
        shared.outbox.send_within(address, frame, timeout, Request { key: self.key, purpose });
    }

    pub fn handle_reply(
        &mut self,
        purpose: Purpose,
        (address, result): (&str, Result<Frame>),
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        match purpose {
            Purpose::Placing(number, question) => {
                self.handle_placing_reply((number, question), (address, result), shared, cx)
            }
            Purpose::Pop(request) => self.handle_pop_reply(request, (address, result), shared, cx),
            Purpose::Notification { sent } => self.handle_notification(sent, (address, result), cx),
            Purpose::Acknowledge(sent) => {
                let (result, may_wait) = (
                    result.and_then(|reply| reply.success(address)),
                    self.leaves_at.is_none() || self.home.is_some(),
                );
                match self.acks.handle_reply(sent, result, may_wait, cx) {
                    // The broker gives an ordered queue's next messages only now.
                    Ok(()) if self.is_ordered => self.fetching.try_again(),
                    Ok(()) => {}
                    Err(error) => self.report_failure(error, "acknowledging messages of", shared, cx),
                }
            }
            Purpose::Renew { number, expires_at } => {
                self.handle_renewal((number, expires_at), (address, result), cx)
            }
            Purpose::GiveBack => {
                self.returning -= 1;
                if let Err(error) = result.and_then(|reply| reply.success(address)) {
                    let error = error.during(format_args!(
                        "giving back a message of {}, which returns when its invisible time ends",
                        self.name(cx)
                    ));
                    cx.events.recurring(address, error, cx.now);
                }
            }
            Purpose::Store { number, way } => {
                self.handle_store_reply((number, way), (address, result), shared, cx)
            }
            Purpose::Claim => self.claiming -= 1,
            Purpose::Mark => {}
        }
    }

    fn name(&self, cx: &Context<'_>) -> String {
        format!("{} on {}", cx.member.namespace().strip(&self.whole.topic), self.whole.broker)
    }

    /// `doing` is followed by the topic's and the broker's names.
    fn report_failure(&mut self, error: Error, doing: &str, shared: &mut Shared, cx: &mut Context<'_>) {
        if matches!(error.code(), ErrorCode::TopicNotFound | ErrorCode::PermissionDenied) {
            shared.effects.push(Effect::RefreshRoute(self.topic));
        }
        let name = self.name(cx);
        let error = error.during(format_args!("{doing} {name}"));
        cx.events.recurring(&name, error.clone(), cx.now);
        self.gauges.trouble = Some(error);
    }
}
