//! The lock by which members take turns at placing a group, since the slower of two would take back what the other has
//! popped. It only spares repeats, so a member that cannot have it goes on without.

use std::time::Duration;

use crate::consumer::context::Context;
use crate::consumer::marks::Steward;
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::bodies::LockRequest;
use crate::wire::codes::response;
use crate::wire::{Frame, group};

/// A stored format. Under the group's own name, a lock would change what a broker does with retries.
const GROUP_SUFFIX: &str = "_ullage_placing";
/// A broker keeps the lock of a member that has crashed for a minute.
const PATIENCE: Duration = ms(10_000);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Unasked,
    /// It has been asked for, and is waited for until this time.
    Awaited(Time),
    Held,
    Waived,
}

impl Turn {
    pub fn is_settled(self) -> bool {
        matches!(self, Turn::Held | Turn::Waived)
    }

    pub fn may_be_held(self) -> bool {
        matches!(self, Turn::Awaited(_) | Turn::Held)
    }

    pub fn begin_asking(&mut self, now: Time) {
        if *self == Turn::Unasked {
            *self = Turn::Awaited(now + PATIENCE);
        }
    }

    /// Takes the reply to [`take`].
    pub fn learn(&mut self, reply: Frame, address: &str, now: Time) {
        let (Turn::Awaited(until), is_busy) = (*self, reply.header.code == response::SYSTEM_BUSY) else {
            return;
        };
        let granted = group::granted(reply, address);
        if granted.as_ref().is_ok_and(|granted| !granted.is_empty()) {
            *self = Turn::Held;
        } else if until <= now || (granted.is_err() && !is_busy) {
            *self = Turn::Waived;
        }
    }
}

/// `whole` is the topic and the broker.
pub(super) fn take(whole: &Queue, cx: &Context<'_>) -> Frame {
    group::lock(&lock_of(whole, cx))
}

pub(super) fn end(whole: &Queue, cx: &Context<'_>) -> Frame {
    group::unlock(&lock_of(whole, cx))
}

fn lock_of(whole: &Queue, cx: &Context<'_>) -> LockRequest {
    let group = cx.member.group();
    LockRequest {
        consumer_group: format!("{group}{GROUP_SUFFIX}"),
        client_id: cx.member.client_id().into(),
        mq_set: vec![Steward::queue(group, &whole.topic, &whole.broker)],
    }
}
