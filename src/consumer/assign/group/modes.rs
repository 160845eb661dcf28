//! Asks brokers whether they tell the group's Java members to pop, for when such a member does not say what it does.
//!
//! A Java member pops only where a broker's request mode for the group and topic says so, and anyone may ask for that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::consumer::assign::request::Request;
use crate::consumer::assign::sessions::Sessions;
use crate::consumer::context::Context;
use crate::error::Result;
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::codes::response;
use crate::wire::{Frame, pop};

const ASK_AGAIN_AFTER: Duration = ms(2000);
/// A node that has failed this often, and still lists the members, is one that does not tell.
const TRIES: u32 = 8;

#[derive(Default)]
pub(super) struct Modes {
    /// By node and topic.
    questions: BTreeMap<(Address, Arc<str>), Question>,
}

#[derive(Default)]
struct Question {
    is_pop: Option<bool>,
    /// Never, while it is in flight.
    due: Time,
    failures: u32,
}

/// What the brokers of the member's topics say, taken together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Awaited,
    /// None says POP.
    Pull,
    Pop,
}

impl Modes {
    /// The answers hold for one decision, since an operator may change the mode.
    pub fn forget(&mut self) {
        self.questions.clear();
    }

    /// Java asks any one of a topic's brokers, so each counts.
    pub fn ask(&mut self, sessions: &mut Sessions, cx: &mut Context<'_>) -> Mode {
        let mut answers = Vec::new();
        for topic in cx.topics.iter().filter(|topic| topic.is_subscribed && !topic.is_retry) {
            if topic.route.is_none() && !topic.is_missing {
                answers.push(None);
            }
            for (_, address) in topic.brokers().filter_map(|broker| broker.nodes.first()) {
                let question = self.questions.entry((address.clone(), topic.name.clone())).or_default();
                if question.is_pop != Some(false) && cx.is_due(question.due) {
                    question.due = Time::NEVER;
                    let frame = pop::request_mode(cx.member.group(), &topic.name, cx.member.client_id());
                    sessions.outbox.send(address, frame, Request::Mode(topic.name.clone()));
                }
                // A broker that is down must not hold up the start for long.
                let is_down =
                    question.failures > 0 && !sessions.lists().any(|(listing, _)| listing == address);
                answers.push(question.is_pop.or(is_down.then_some(false)));
            }
        }
        if answers.contains(&Some(true)) {
            Mode::Pop
        } else if answers.contains(&None) {
            Mode::Awaited
        } else {
            Mode::Pull
        }
    }

    pub fn handle_reply(&mut self, topic: Arc<str>, address: &Address, result: Result<Frame>, now: Time) {
        let Some(question) = self.questions.get_mut(&(address.clone(), topic)) else { return };
        question.due = now + ASK_AGAIN_AFTER;
        let will_never_tell = result.as_ref().is_ok_and(|reply| {
            matches!(reply.header.code, response::REQUEST_CODE_NOT_SUPPORTED | response::NO_PERMISSION)
        });
        match result.and_then(|reply| pop::is_pop_mode(reply, address)) {
            Ok(is_pop) => question.is_pop = Some(is_pop),
            Err(_) => {
                question.failures += 1;
                if will_never_tell || question.failures >= TRIES {
                    question.is_pop.get_or_insert(false);
                }
            }
        }
    }
}
