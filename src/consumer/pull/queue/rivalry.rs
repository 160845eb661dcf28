//! Holds the queue, or lets a peer have it, where a message may be one that only the peer wants.

use super::ProcessQueue;
use super::intake::FRUITLESS_PAUSE;
use crate::consumer::context::Context;
use crate::consumer::probe::{Probe, Target};
use crate::consumer::pull::request::ProbePurpose;
use crate::consumer::pull::rivals::Gaps;
use crate::consumer::pull::shared::Env;
use crate::wire::filter::Filter;

impl ProcessQueue {
    /// Whether a member may have joined whose subscription is not known.
    pub(super) fn may_have_unknown_peer(&self, env: &Env<'_>) -> bool {
        let node = self.home.as_ref().and_then(|home| env.shared.brokers.nodes().0.get(&home.address));
        node.is_some_and(|node| node.is_list_stale || env.shared.peers.is_incomplete)
    }

    /// A queue with a filter takes nothing in while that is so.
    pub(super) fn is_doubting(&self, env: &mut Env<'_>, cx: &Context<'_>) -> bool {
        let is_doubting = cx.topics[self.topic].filter != Filter::All && self.may_have_unknown_peer(env);
        if is_doubting {
            env.shared.agenda.note_doubting(self.key.index);
        }
        is_doubting
    }

    /// Works on what keeps the queue at its position. Returns whether it may be pulled.
    pub(super) fn may_pass_gaps(&mut self, env: &mut Env<'_>, cx: &mut Context<'_>) -> bool {
        let position = self.pipeline.next;
        self.gaps.advance(cx);
        if let Some(filter) = self.gaps.filter_to_try(&env.topic.rivals).cloned() {
            self.probe(Target::Match(position, &filter), ProbePurpose::Gap, env, cx);
        } else if self.gaps.is_wanted_by_rival()
            && env.topic.assignment.takes_turns
            && self.window.unfinished == 0
        {
            env.topic.rivals.pass_turn(&self.queue, position, cx.now);
            self.start_leaving(cx.now + cx.options.drain_timeout_ms, env, cx);
            self.leaving.iter_mut().for_each(|leaving| leaving.passes_turn = true);
            return false;
        }
        !self.gaps.is_stopped() && !self.is_doubting(env, cx)
    }

    pub(super) fn learn_of_gap(&mut self, probe: &Probe, env: &Env<'_>, cx: &Context<'_>) {
        if !self.gaps.learn(&env.topic.rivals, self.pipeline.next, probe) {
            self.pacing.pause_until(cx.now + FRUITLESS_PAUSE);
        }
    }

    /// The member's own filter has changed, or for a retry queue any of its subscriptions.
    pub fn follow_subscription(&mut self) {
        self.shed();
        self.pipeline.stop_guessing();
        self.forget_gaps();
    }

    pub fn follow_rivals(&mut self, env: &Env<'_>) {
        // What the filter has passed since the last message that was offered is scanned again, as far as no commit
        // covers it.
        if let Some(start) = self.start.filter(|_| env.topic.rivals.exist()) {
            self.shed();
            let seen_until = self.window.last_offset().map_or(0, |offset| offset + 1);
            let floor = seen_until.max(start.offset).max(self.commit.confirmed().unwrap_or(0));
            self.pipeline.next = self.pipeline.next.min(floor);
        }
        self.forget_gaps();
    }

    fn forget_gaps(&mut self) {
        // An answer about a gap would be about a filter that no longer counts.
        if self.gaps.is_stopped() && self.contact.check.is_none() && self.search.is_none() {
            self.contact.question = None;
        }
        self.gaps = Gaps::default();
        self.leaving.iter_mut().for_each(|leaving| leaving.passes_turn = false);
    }
}
