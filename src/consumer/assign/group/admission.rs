//! Keeps members that pull and members that pop out of one group, since they overwrite each other's offsets.
//!
//! Whoever comes second stays unregistered, watches the list of members, and joins when the others have gone. A POP
//! member also leaves if another client, which checks nothing, starts to pull beside it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::modes::{Mode, Modes};
use super::peers::{Peers, Reading};
use crate::allocate;
use crate::config::Model;
use crate::consumer::assign::request::Effect;
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::assignment::PopPeers;
use crate::consumer::context::Context;
use crate::error::{Error, ErrorCode};
use crate::time::{Time, ms};

/// How long a member waits to hear a new peer's filters.
const PATIENCE: Duration = ms(1000);
/// How long one that pulls waits to hear whether another client's member pops, which is as long as a broker waits for
/// that answer. Then it goes by the brokers' [`Modes`]. On the second engine, a pull would make such a member skip.
const PATIENCE_TO_JOIN: Duration = ms(10_000);
/// Where peers' filters cannot be known, a change of members is taken for a deploy that lasts this long.
const DEPLOY_LASTS: Duration = ms(60_000);

#[derive(Default)]
pub(super) struct Admission {
    is_admitted: bool,
    /// The other members, and since when.
    others: BTreeSet<String>,
    changed_at: Time,
    /// Those that were there before this one was admitted. One may say only later what it does.
    seniors: BTreeSet<String>,
    pub modes: Modes,
    pub summary: PopPeers,
    /// Why the member stays out, or what is wrong with the group that it is in.
    pub error: Option<Error>,
}

/// Notes whether members of some kind are there, and else when they last were.
fn note_presence(until: &mut Option<Time>, is_present: bool, now: Time) {
    *until = if is_present { Some(Time::NEVER) } else { until.map(|until| until.min(now)) };
}

impl Admission {
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    pub fn advance(&mut self, peers: &Peers, sessions: &mut Sessions, cx: &mut Context<'_>) {
        let (old_summary, pops) = (self.summary.clone(), cx.options.model == Model::Pop);
        self.follow_lists(peers, sessions, cx);
        let has_list = sessions.lists().next().is_some();
        // While it was cut off, the group may have changed over.
        self.is_admitted &= has_list;
        let rival = self.others.iter().find(|member| self.is_rival(member, peers.reading(member), pops));
        let may_join = !self.is_admitted && rival.is_none();
        let strangers = || self.others.iter().filter(|member| may_join && !allocate::is_ours(member));
        let may_be_popped = sessions.pop_refusal().is_none();
        let awaits_stranger = strangers().any(|member| peers.reading(member) == Reading::Awaited)
            && (pops || (may_be_popped && !cx.is_due(self.changed_at + PATIENCE_TO_JOIN)));
        let suspect = strangers()
            .find(|member| matches!(peers.reading(member), Reading::Awaited | Reading::Unknowable))
            .filter(|_| !pops && may_be_popped);
        let mode = suspect.map(|_| self.modes.ask(sessions, cx));
        if suspect.is_none() {
            self.modes.forget();
        }
        let is_undecided = awaits_stranger || mode == Some(Mode::Awaited);
        // One that is outside must not go back in for the wait, since the others would deal queues to it.
        let suspect =
            suspect.filter(|_| mode == Some(Mode::Pop) && (!awaits_stranger || sessions.is_outside()));
        let refusal = sessions.pop_refusal().filter(|_| pops && has_list);
        // A member that pulls does not make way for another client's POP member that came after it.
        let stays = !pops && self.is_admitted && rival.is_some_and(|rival| !self.seniors.contains(rival));
        self.error = refusal
            .or_else(|| rival.map(|rival| mixed_group(rival, pops, stays, cx)))
            .or_else(|| suspect.map(|suspect| suspected_of_popping(suspect, cx)));
        if pops {
            note_presence(&mut self.summary.pulled_until, rival.is_some(), cx.now);
        }
        if let Some(error) = &self.error {
            cx.events.recurring(&cx.options.group, error.clone(), cx.now);
            if !stays {
                self.is_admitted = false;
                sessions.set_outside(true, cx.now);
            }
        } else if sessions.is_outside() {
            if has_list && !is_undecided && sessions.has_looked(cx) {
                sessions.set_outside(false, cx.now);
                cx.wake_at(cx.now);
            }
        } else if has_list && !is_undecided && !self.is_admitted {
            self.is_admitted = true;
            self.seniors = self.others.clone();
        }
        sessions.hides_homes = !self.is_admitted;
        if self.summary != old_summary {
            sessions.effects.push(Effect::PeersChanged);
        }
    }

    fn follow_lists(&mut self, peers: &Peers, sessions: &Sessions, cx: &Context<'_>) {
        let listed = sessions
            .lists()
            .flat_map(|(_, members)| members)
            .filter(|member| *member != cx.member.client_id());
        let listed: BTreeSet<&String> = listed.collect();
        if !listed.iter().copied().eq(&self.others) {
            self.others = listed.into_iter().cloned().collect();
            self.changed_at = cx.now;
        }
        if cx.options.model != Model::Pop {
            return;
        }
        let is_in_doubt = self.others.iter().any(|member| peers.is_unknowable(member));
        let is_foreign = |member: &&String| !allocate::is_ours(member);
        self.summary = PopPeers {
            has_foreign_poppers: self
                .others
                .iter()
                .filter(is_foreign)
                .any(|member| peers.reading(member) == Reading::Pops),
            answers_awaited_until: self.changed_at + PATIENCE,
            doubted_until: if is_in_doubt { self.changed_at + DEPLOY_LASTS } else { Time::ZERO },
            ..self.summary
        };
    }

    /// A member that is in its group goes only by evidence. One of ours that pulls will stay out by itself.
    fn is_rival(&self, member: &str, reading: Reading, pops: bool) -> bool {
        match (pops, self.is_admitted) {
            (true, true) => reading == Reading::Pulls,
            (true, false) if allocate::is_ours(member) => !allocate::is_popping(member),
            (true, false) => matches!(reading, Reading::Pulls | Reading::Unknowable),
            (false, true) => reading == Reading::Pops,
            (false, false) => reading == Reading::Pops || allocate::is_popping(member),
        }
    }
}

fn mixed_group(rival: &str, pops: bool, stays: bool, cx: &Context<'_>) -> Error {
    let theirs = if pops { "pulls, or does not say that it pops" } else { "pops" };
    let effect = if stays {
        "messages may be repeated until one kind has gone"
    } else {
        "this member stays out until they have gone"
    };
    let why = format!(
        "members of {} that pull and that pop would overwrite each other's offsets, and {rival} {theirs}; {effect}",
        cx.options.group
    );
    Error::new(ErrorCode::GroupMisconfigured, why)
}

fn suspected_of_popping(suspect: &str, cx: &Context<'_>) -> Error {
    let why = format!(
        "a broker tells members of {} to pop, and {suspect} does not say that it pulls; this member stays out until it \
         does or has gone. If the group pulls, set its mode to PULL with mqadmin setConsumeMode",
        cx.options.group
    );
    Error::new(ErrorCode::GroupMisconfigured, why)
}
