//! What the other members of the group subscribe to.
//!
//! A broker keeps only one subscription for a whole group. But it passes a request for running information on to
//! any member, so each member asks each new one. Ours add a digest of their own subscriptions to the request, which
//! is how a peer learns that it should ask again.
//!
//! A proxy passes nothing on. There ours read the [group of each member alone](group::of_member_alone), on a timer.
//!
//! Where an ACL forbids the question, ours read each other's [notes](super::notes): on a timer, and at each notice.
//! A member that may ask gets no digests from one that may not, so it asks that one again at the same times.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::notes::{self, Finding};
use crate::address::is_proxied;
use crate::allocate;
use crate::config::Model;
use crate::consumer::assign::request::{Effect, Request};
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::assignment::PeerSubscriptions;
use crate::consumer::context::Context;
use crate::consumer::note::Note;
use crate::consumer::topics::{Subscriptions, Topic};
use crate::error::{Error, ErrorCode, Result};
use crate::events::REPEAT_AFTER;
use crate::names::RETRY_PREFIX;
use crate::time::{Time, back_off, ms};
use crate::wire::codes::response;
use crate::wire::filter::Filter;
use crate::wire::reports::{Connections, RunningInfo, asking};
use crate::wire::{Frame, fastjson, group, offsets};

/// A thread of the broker waits 10 s for a silent member. Asking again sooner would tie up another.
const ANSWER_TIMEOUT: Duration = ms(12_000);
/// Other clients do not say when their subscriptions change.
const ASK_OTHERS_AGAIN: Duration = ms(60_000);
/// How often a member that pops asks one that may start or stop pulling.
const ASK_PULLER_AGAIN: Duration = ms(2000);
const ASK_PROXY_AGAIN: Duration = ms(5000);
/// A member that a proxy knows nothing of for this many tries is not allowed a group of its own.
const PROXY_TRIES: u32 = 7;
const READ_NOTE_AGAIN: Duration = ms(5000);
/// In a large group, a member's timed reads of notes are this far apart on average.
const NOTE_SPACING: Duration = ms(50);
/// A member writes its note as it joins. One that has none for this long runs release 48620d2, whose ids look the same.
const NOTE_PATIENCE: Duration = ms(5000);
/// Members subscribe one call at a time, so a difference must outlast this to be reported.
const GRACE: Duration = ms(1000);

#[derive(Default)]
pub(super) struct Peers {
    peers: BTreeMap<String, Peer>,
    summary: PeerSubscriptions,
    /// ACL 2.0 keeps the request from plain subscribers.
    is_forbidden: bool,
    /// Some request has reached a peer.
    has_asked: bool,
    own_note: Note,
    /// A member that may ask writes too, since its peers may have other permissions.
    writer: notes::Writer,
    /// When to report that some peer differs, while one does.
    report_due: Option<Time>,
}

#[derive(Default)]
struct Peer {
    known: Option<Subscriptions>,
    /// It divides queues by subscription, as members of this release do.
    follows_subscriptions: bool,
    /// By its answer, it is not known to get through with requests of its own, so it may go by notes.
    may_not_ask: bool,
    reading: Reading,
    /// It has not answered yet, or has since hinted at a change.
    is_awaited: bool,
    /// The digest in a request that it sent while ours was in flight.
    hint: Option<u64>,
    in_flight: bool,
    due: Time,
    failures: u32,
    note: notes::Reader,
    /// When its note was first looked for in vain.
    missed_at: Option<Time>,
    /// It may not be asked, and leaves no note.
    is_silent: bool,
}

/// How a peer gets its messages, by its own word.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Reading {
    #[default]
    Awaited,
    /// It does not answer, or may not be asked.
    Unknowable,
    /// It has no queue of the application's topics.
    Idle,
    Pulls,
    /// Only other clients say this. Ours have it in their ids.
    Pops,
}

impl Reading {
    fn of(info: &RunningInfo) -> Reading {
        let has_queue =
            info.mq_table.iter().any(|(queue, held)| !held.dropped && !queue.topic.starts_with(RETRY_PREFIX));
        if has_queue || info.ullage_is_pulling {
            Reading::Pulls
        } else if info.mq_pop_table.is_empty() {
            Reading::Idle
        } else {
            Reading::Pops
        }
    }
}

fn digest(subscriptions: &Subscriptions) -> u64 {
    let describe = |(topic, filter): (&String, &Filter)| {
        let subscription = filter.subscription(topic, 0);
        format!("{topic} {} {}\n", subscription.expression_type, subscription.sub_string)
    };
    allocate::hash(&subscriptions.iter().map(describe).collect::<String>())
}

/// Whether `wide` wants all that `narrow` does of a topic.
fn covers(wide: &Subscriptions, narrow: &Subscriptions, topic: &Topic) -> bool {
    let is_covered =
        |(name, filter): (&String, &Filter)| wide.get(name).is_some_and(|wide| wide.covers(filter));
    match topic.is_retry {
        true => narrow.iter().all(is_covered),
        false => narrow.get_key_value(&*topic.name).is_none_or(is_covered),
    }
}

fn describe_difference(own: &Subscriptions, theirs: &Subscriptions) -> String {
    let expression = |filter: &Filter| filter.subscription("", 0).sub_string;
    for (topic, ours) in own {
        match theirs.get(topic) {
            None => return format!("another member does not subscribe to {topic}"),
            Some(theirs) if theirs != ours => {
                let (ours, theirs) = (expression(ours), expression(theirs));
                return format!("on {topic} this member has the filter {ours:?} and another {theirs:?}");
            }
            Some(_) => {}
        }
    }
    let extra = theirs.keys().find(|topic| !own.contains_key(*topic));
    format!("another member subscribes to {}", extra.map_or("", String::as_str))
}

fn read_answer(reply: Frame, address: &str) -> Result<RunningInfo> {
    let body = reply.success(address)?.body;
    if !is_proxied(address) {
        return fastjson::from_slice(&body);
    }
    let subscription_set =
        fastjson::from_slice::<Connections>(&body)?.subscription_table.into_values().collect();
    Ok(RunningInfo { subscription_set, ullage_follows_subscriptions: true, ..RunningInfo::default() })
}

impl Peers {
    pub fn summary(&self) -> &PeerSubscriptions {
        &self.summary
    }

    pub fn reading(&self, member: &str) -> Reading {
        match self.is_forbidden {
            true => Reading::Unknowable,
            false => self.peers.get(member).map_or(Reading::Awaited, |peer| peer.reading),
        }
    }

    /// Whether neither an answer nor a note tells the member's filters.
    pub fn is_unknowable(&self, member: &str) -> bool {
        let has_note = |peer: &Peer| self.is_forbidden && peer.known.is_some() && !peer.is_silent;
        self.reading(member) == Reading::Unknowable && !self.peers.get(member).is_some_and(has_note)
    }

    /// Of a broker's list, the members that this one divides a topic with, and whether they take turns with others.
    ///
    /// Members that want the same of the topic divide it. They get none of it if some member wants all that they do
    /// and more. A member that has not answered yet is taken to be like this one.
    pub fn sharers<'a>(
        &self,
        topic: &Topic,
        members: &'a [String],
        cx: &Context<'_>,
    ) -> (Cow<'a, [String]>, bool) {
        // Other clients divide a topic among all members, so beside them we must too.
        if self.summary.different.is_empty()
            || !members.iter().all(|member| self.follows_subscriptions(member))
        {
            return (members.into(), false);
        }
        let (own, mut sharers, mut has_rival) = (cx.topics.subscriptions(), Vec::new(), false);
        for member in members {
            let theirs = self.peers.get(member).and_then(|peer| peer.known.as_ref()).unwrap_or(own);
            match (covers(own, theirs, topic), covers(theirs, own, topic)) {
                (true, true) => sharers.push(member.clone()),
                (true, false) => {}
                (false, true) => return (Cow::default(), false),
                (false, false) => has_rival = true,
            }
        }
        (sharers.into(), has_rival)
    }

    fn follows_subscriptions(&self, member: &str) -> bool {
        let has_denied =
            |peer: &Peer| peer.is_silent || (peer.known.is_some() && !peer.follows_subscriptions);
        allocate::is_ours(member) && !self.peers.get(member).is_some_and(has_denied)
    }

    /// The application has subscribed or unsubscribed.
    pub fn tell_of_change(&mut self, sessions: &mut Sessions, cx: &Context<'_>) {
        self.own_note = Note::of(cx.topics.subscriptions());
        self.peers.values_mut().for_each(|peer| peer.due = Time::ZERO);
        self.summarize(sessions, cx);
    }

    /// Whether the member's requests reach its peers, and so tell them of its changes.
    pub fn asks(&self) -> bool {
        self.has_asked && !self.is_forbidden
    }

    /// Looks again at the peers whose changes nothing else would show.
    pub fn look_for_changes(&mut self, now: Time) {
        let unheard = self.peers.values_mut().filter(|peer| self.is_forbidden || peer.may_not_ask);
        unheard.for_each(|peer| peer.due = now);
    }

    fn has_difference(&self) -> bool {
        !self.summary.different.is_empty() || self.peers.values().any(|peer| peer.note.is_puzzled())
    }

    pub fn follow_member_lists(&mut self, sessions: &mut Sessions, cx: &Context<'_>) {
        let mut listed: BTreeSet<&String> = sessions.lists().flat_map(|(_, members)| members).collect();
        // From outside, the ids of our own members say enough. Other clients leave no notes.
        let is_needless =
            |member: &str| if allocate::is_ours(member) { sessions.is_outside() } else { self.is_forbidden };
        listed.retain(|member| *member != cx.member.client_id() && !is_needless(member));
        if !listed.iter().copied().eq(self.peers.keys()) {
            self.peers.retain(|member, _| listed.contains(member));
            for member in listed {
                self.peers.entry(member.clone()).or_insert(Peer { is_awaited: true, ..Peer::default() });
            }
            self.summarize(sessions, cx);
        }
    }

    fn summarize(&mut self, sessions: &mut Sessions, cx: &Context<'_>) {
        let mut different: Vec<Subscriptions> = Vec::new();
        for theirs in self.peers.values().filter_map(|peer| peer.known.as_ref()) {
            if theirs != cx.topics.subscriptions() && !different.contains(theirs) {
                different.push(theirs.clone());
            }
        }
        self.summary = PeerSubscriptions {
            different,
            is_incomplete: self.peers.values().any(|peer| peer.is_awaited),
            ..PeerSubscriptions::default()
        };
        self.report_due = self.has_difference().then(|| self.report_due.unwrap_or(cx.now + GRACE));
        sessions.effects.push(Effect::PeersChanged);
    }

    pub fn advance(&mut self, sessions: &mut Sessions, cx: &mut Context<'_>) {
        self.follow_member_lists(sessions, cx);
        self.writer.advance(&self.own_note, self.report_due.is_some(), sessions, cx);
        let mut own_digest = None;
        for (member, peer) in &mut self.peers {
            if peer.in_flight || !cx.is_due(peer.due) {
                continue;
            }
            let through: Vec<_> = sessions.lists().filter(|list| list.1.contains(member)).collect();
            let Some(&(address, members)) = through.get(peer.failures as usize % through.len().max(1)) else {
                continue;
            };
            let address = address.clone();
            peer.in_flight = true;
            peer.hint = None;
            peer.due = Time::NEVER;
            if self.is_forbidden {
                let frame = peer.note.question(cx.member.group(), member, members);
                sessions.outbox.send(&address, frame, Request::ReadNote(member.clone()));
                continue;
            }
            let frame = match is_proxied(&address) {
                true => group::connections(&group::of_member_alone(member)),
                false => group::running_info(cx.member.group(), member)
                    .text(asking::PEER, cx.member.client_id())
                    .number(
                        asking::DIGEST,
                        *own_digest.get_or_insert_with(|| digest(cx.topics.subscriptions())),
                    ),
            };
            sessions.outbox.send_within(&address, frame, ANSWER_TIMEOUT, Request::Peer(member.clone()));
        }
        if self.report_due.is_some_and(|due| cx.is_due(due)) {
            self.report_due = Some(cx.now + REPEAT_AFTER);
            cx.wake_at(cx.now + REPEAT_AFTER);
            let difference = match self.summary.different.first() {
                Some(theirs) => describe_difference(cx.topics.subscriptions(), theirs),
                None => {
                    "filtered queues wait, since another member's cannot be read without Get on the group"
                        .into()
                }
            };
            let why = format!("members of {} have different subscriptions: {difference}", cx.options.group);
            cx.events.error(Error::new(ErrorCode::GroupMisconfigured, why), None);
        }
    }

    /// A peer has asked us, and said what it subscribes to. Anyone who may look at the group could have, so that is
    /// only a reason to ask it.
    pub fn handle_hint(&mut self, member: &str, hint: u64, sessions: &mut Sessions, cx: &Context<'_>) {
        match self.peers.get_mut(member) {
            Some(peer) if peer.in_flight => {
                peer.is_awaited = true;
                peer.hint = Some(hint);
            }
            Some(peer) if peer.known.as_ref().map(digest) == Some(hint) => return,
            Some(peer) => {
                peer.is_awaited = true;
                peer.due = cx.now;
            }
            // The notice of its joining was lost, or is still to come.
            None => return sessions.doubt_lists(cx.now),
        }
        self.summarize(sessions, cx);
    }

    pub fn handle_reply(
        &mut self,
        member: &str,
        address: &str,
        result: Result<Frame>,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        let Some(peer) = self.peers.get_mut(member).filter(|peer| peer.in_flight) else { return };
        peer.in_flight = false;
        let has_left = result.as_ref().is_ok_and(|reply| {
            reply.header.code == response::SYSTEM_ERROR && reply.header.remark().contains("not online")
        });
        let is_bound_to_answer =
            allocate::is_ours(member) && !(is_proxied(address) && peer.failures >= PROXY_TRIES);
        let was_cut = result.as_ref().is_err_and(|error| error.code() != ErrorCode::TimedOut);
        match result.and_then(|reply| read_answer(reply, address)) {
            Ok(info) => {
                peer.reading = Reading::of(&info);
                let of_users =
                    info.subscription_set.into_iter().filter(|one| one.topic != cx.member.retry_topic());
                // What cannot be read may want anything.
                let known = of_users
                    .map(|one| (one.topic.clone(), Filter::of(&one).unwrap_or(Filter::All)))
                    .collect();
                peer.is_awaited = peer.hint.take().is_some_and(|hint| hint != digest(&known));
                peer.known = Some(known);
                peer.follows_subscriptions = info.ullage_follows_subscriptions;
                peer.may_not_ask = peer.follows_subscriptions && !info.ullage_asks && !is_proxied(address);
                peer.failures = 0;
                self.has_asked |= !is_proxied(address);
                if peer.is_awaited {
                    peer.due = cx.now;
                } else if cx.options.model == Model::Pop
                    && !allocate::is_popping(member)
                    && peer.reading != Reading::Pops
                {
                    peer.due = peer.due.min(cx.now + ASK_PULLER_AGAIN);
                } else if !peer.follows_subscriptions {
                    peer.due = peer.due.min(cx.now + ASK_OTHERS_AGAIN);
                } else if is_proxied(address) {
                    peer.due = cx.now + ASK_PROXY_AGAIN;
                } else if peer.may_not_ask {
                    peer.due = peer.due.min(cx.now + READ_NOTE_AGAIN);
                }
            }
            Err(error) if error.code() == ErrorCode::PermissionDenied => {
                peer.due = cx.now;
                if !std::mem::replace(&mut self.is_forbidden, true) {
                    self.peers.retain(|member, _| allocate::is_ours(member));
                    self.look_for_changes(cx.now);
                    self.writer.write_again(cx.now);
                    cx.events.log(
                        "subscriptions are compared only with members of this library: others need the Get permission on the group",
                    );
                }
            }
            // Some clients never answer. One of ours that does not is frozen, and its broker will drop it.
            Err(error) if !is_bound_to_answer && !has_left && !was_cut => {
                peer.is_awaited = false;
                if peer.reading == Reading::Awaited {
                    peer.reading = Reading::Unknowable;
                }
                peer.due = cx.now + ASK_OTHERS_AGAIN;
                cx.events.log(&format!("the subscriptions of {member} cannot be compared: {error}"));
            }
            Err(_) => {
                peer.failures += 1;
                peer.due = cx.now + back_off(peer.failures, ms(20), ms(2000));
                // A notice of its leaving may have been lost.
                sessions.read_list_by(address, peer.due);
            }
        }
        self.summarize(sessions, cx);
    }

    pub fn handle_note(
        &mut self,
        member: &str,
        (address, result): (&str, Result<Frame>),
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        let interval = READ_NOTE_AGAIN.max(NOTE_SPACING * self.peers.len() as u32);
        let Some(peer) = self.peers.get_mut(member).filter(|peer| peer.in_flight) else { return };
        peer.in_flight = false;
        let standing = |peer: &Peer| (peer.is_awaited, peer.is_silent, peer.note.is_puzzled());
        let (before, own) = (standing(peer), (self.own_note.digest, cx.topics.subscriptions()));
        let value = result.and_then(|reply| offsets::stored(reply, address));
        let finding = peer.note.take_answer(value.as_ref().ok().copied().flatten(), member, own);
        let is_new = matches!(finding, Finding::New(_));
        let pause = match finding {
            Finding::Partial => Duration::ZERO,
            Finding::Missing => {
                // A failed read does not show that there is no note.
                let is_overdue =
                    value.is_ok() && cx.now >= *peer.missed_at.get_or_insert(cx.now) + NOTE_PATIENCE;
                peer.is_silent |= is_overdue;
                peer.failures = peer.failures.saturating_add(1);
                back_off(peer.failures, ms(20), if peer.is_awaited { ms(500) } else { interval })
            }
            Finding::Unchanged | Finding::New(_) => {
                if let Finding::New(theirs) = finding {
                    (peer.known, peer.follows_subscriptions) = (Some(theirs), true);
                }
                peer.failures = 0;
                peer.is_awaited = false;
                // The digest may have changed while the text was read.
                if is_new && peer.note.digest != Some(own.0) { Duration::ZERO } else { interval }
            }
        };
        peer.is_silent &= peer.note.digest.is_none();
        // Until its digest is understood, it may want anything.
        peer.is_awaited = (peer.is_awaited || peer.note.is_puzzled()) && !peer.is_silent;
        peer.due = peer.due.min(cx.now + pause);
        if peer.is_awaited && peer.failures > 4 {
            // A notice of its leaving may have been lost.
            sessions.read_list_by(address, peer.due);
        }
        if let Err(error) = value
            && error.code() == ErrorCode::PermissionDenied
        {
            cx.events.recurring(address, error.during("reading another member's subscriptions"), cx.now);
        }
        if is_new || standing(peer) != before {
            self.summarize(sessions, cx);
        }
    }

    pub fn handle_note_written(&mut self, reply: (&str, Result<Frame>), sessions: &mut Sessions, now: Time) {
        let is_read = self.is_forbidden || self.peers.values().any(|peer| peer.may_not_ask);
        self.writer.handle_reply(reply, is_read, sessions, now);
    }
}
