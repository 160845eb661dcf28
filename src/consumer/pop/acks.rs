//! Gathers the receipts of finished messages, and acknowledges them together.

use std::time::Duration;

use crate::consumer::context::{Backoff, Context};
use crate::error::{ErrorCode, Result};
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::Frame;
use crate::wire::pop::{self, Receipt};

/// How long a receipt waits for others. A crash repeats what finished within this time.
const LINGER: Duration = ms(10);
const BATCH_MAX: usize = 1024;

pub(super) struct Finished {
    pub receipt: Receipt,
    /// After this the message comes back whatever is done.
    pub expires_at: Time,
}

#[derive(Default)]
pub(super) struct Acks {
    unsent: Vec<Finished>,
    due: Time,
    in_flight: usize,
    backoff: Backoff,
    /// The broker is too old for batches, or its ACL knows none.
    goes_singly: bool,
}

impl Acks {
    /// Returns when to [poll](Acks::poll).
    pub fn push(&mut self, finished: Finished, is_urgent: bool, now: Time) -> Time {
        if self.unsent.is_empty() {
            self.due = now + LINGER;
        }
        self.unsent.push(finished);
        if is_urgent || self.unsent.len() >= BATCH_MAX {
            self.due = now;
        }
        self.due
    }

    pub fn unconfirmed(&self) -> usize {
        self.unsent.len() + self.in_flight
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.failures > 0 && self.unconfirmed() > 0
    }

    /// The requests that are due. `asked` is the topic and broker of the POP.
    pub fn poll(&mut self, asked: &Queue, cx: &mut Context<'_>) -> Vec<(Frame, Vec<Finished>)> {
        if self.unsent.is_empty() || !cx.is_due(self.due.max(self.backoff.until)) {
            return Vec::new();
        }
        self.in_flight += self.unsent.len();
        let (together, alone): (Vec<_>, Vec<_>) =
            self.unsent.drain(..).partition(|finished| finished.receipt.fits_batch() && !self.goes_singly);
        let group = cx.member.group();
        let mut requests: Vec<_> = alone
            .into_iter()
            .map(|finished| (finished.receipt.acknowledge(group, asked), vec![finished]))
            .collect();
        if !together.is_empty() {
            let frame = pop::acknowledge_all(group, asked, together.iter().map(|finished| finished.receipt));
            requests.push((frame, together));
        }
        requests
    }

    /// An acknowledgement does no harm twice, so a failed one is repeated while that can help and `may_wait`.
    pub fn handle_reply(
        &mut self,
        mut sent: Vec<Finished>,
        result: Result<Frame>,
        may_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        self.in_flight -= sent.len();
        let Err(error) = result else {
            self.backoff = Backoff::default();
            return Ok(());
        };
        let is_refused = matches!(error.code(), ErrorCode::Unsupported | ErrorCode::PermissionDenied);
        if is_refused && !std::mem::replace(&mut self.goes_singly, true) {
            self.unsent.append(&mut sent);
            return Ok(());
        }
        self.backoff.fail(cx.now);
        let count = sent.len();
        sent.retain(|finished| may_wait && self.backoff.until < finished.expires_at);
        cx.meters.totals.left_uncommitted += (count - sent.len()) as u64;
        self.unsent.append(&mut sent);
        Err(error)
    }
}
