//! What the producer's threads share, behind one lock.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar};
use std::thread::ThreadId;
use std::time::Duration;

use once_cell::unsync::OnceCell;

use super::callers::Callers;
use super::result::Ended;
use crate::client::tracer::Tracer;
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::{Input, Machine, Output};
use crate::producer::{Recipient, Report, SendReceipt, Sender};
use crate::queue::Queue;
use crate::runtime::{Errand, HasErrands, Hosted, Readiness};
use crate::time::Time;
use crate::wire::Frame;
use crate::wire::reply::Pushed;

/// A sender that waits is woken once this part of the buffer is free, and not for each message.
const ROOM_WORTH_WAKING_FOR: usize = 8;

#[derive(Default)]
pub(super) struct Signals {
    pub room: Condvar,
    pub results: Condvar,
    pub events: Condvar,
    pub checks: Condvar,
    /// For `flush` and `close`.
    pub progress: Condvar,
}

/// One for each message of a send. With the usual single message, they need no memory of their own.
pub(super) struct Receipts {
    first: Result<SendReceipt>,
    others: Vec<Result<SendReceipt>>,
}

impl Receipts {
    pub fn all_or_error(self) -> Result<Vec<SendReceipt>> {
        let mut all = Vec::with_capacity(1 + self.others.len());
        for receipt in std::iter::once(self.first).chain(self.others) {
            all.push(receipt?);
        }
        Ok(all)
    }
}

type Queues = Result<Arc<[Queue]>>;

pub(super) struct Host {
    pub sender: Sender,
    pub config: Config,
    signals: Arc<Signals>,
    pub tracer: Option<Arc<Tracer>>,
    pub receipts: Callers<Receipts>,
    pub queues: Callers<Queues>,
    pub replies: Callers<Result<(SendReceipt, Box<Pushed>)>>,
    pub answers: Callers<Result<Box<Frame>>>,
    results: VecDeque<Ended>,
    uncollected_replies: usize,
    /// Asynchronous results ever made, and how many of them the callback has returned from.
    pub results_made: u64,
    pub results_handled: u64,
    pub callback_thread: Option<ThreadId>,
    pub readiness: OnceCell<Readiness>,
    pub awaiting_room: usize,
    pub awaiting_results: usize,
    pub awaiting_events: usize,
    pub awaiting_checks: usize,
    pub has_event_callback: bool,
    pub has_check_callback: bool,
    pub closing: bool,
    errands: Vec<Errand>,
}

impl Host {
    pub fn new(sender: Sender, config: Config, signals: Arc<Signals>, tracer: Option<Arc<Tracer>>) -> Host {
        Host {
            sender,
            config,
            signals,
            tracer,
            receipts: Callers::default(),
            queues: Callers::default(),
            replies: Callers::default(),
            answers: Callers::default(),
            results: VecDeque::new(),
            uncollected_replies: 0,
            results_made: 0,
            results_handled: 0,
            callback_thread: None,
            readiness: OnceCell::new(),
            awaiting_room: 0,
            awaiting_results: 0,
            awaiting_events: 0,
            awaiting_checks: 0,
            has_event_callback: false,
            has_check_callback: false,
            closing: false,
            errands: Vec::new(),
        }
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closing { Err(closed()) } else { Ok(()) }
    }

    pub fn outstanding_requests(&self) -> usize {
        self.sender.outstanding_requests() + self.uncollected_replies
    }

    pub fn uncollected(&self) -> usize {
        self.results.len()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.sender.buffered_bytes(self.results.len())
    }

    pub fn take_results(&mut self, max: usize) -> Vec<Ended> {
        let taken: Vec<_> = self.results.drain(..max.min(self.results.len())).collect();
        if self.uncollected_replies > 0 {
            self.uncollected_replies -= taken.iter().filter(|ended| ended.reply.is_some()).count();
        }
        self.results.shrink_to(1024 + 2 * self.results.len());
        self.announce();
        taken
    }

    /// Every unfinished send is still owed a result. Once all are taken, this fails with the fault.
    pub fn take_results_after_fault(&mut self, max: usize, fault: Error) -> Result<Vec<Ended>> {
        if !self.sender.is_finished() {
            // The fault may have left the sender in a state that makes this panic too.
            let _ = catch_unwind(AssertUnwindSafe(|| self.stop(&fault)));
        }
        if self.results.is_empty() { Err(fault) } else { Ok(self.take_results(max)) }
    }

    pub fn stop(&mut self, error: &Error) {
        self.closing = true;
        self.sender.stop(error);
        self.collect();
        self.signals.room.notify_all();
        self.signals.progress.notify_all();
    }

    /// Hands the machine's reports to those who wait for them.
    pub fn collect(&mut self) {
        while let Some(report) = self.sender.poll_report() {
            match report {
                Report::Finished(Recipient::Tag(tag), result) => {
                    self.add_result(Ended { tag, result, reply: None })
                }
                Report::Finished(caller @ Recipient::Caller(call), first) => {
                    let others = std::iter::from_fn(|| self.sender.poll_result_of(caller)).collect();
                    self.errands.extend(self.receipts.answer(call, Receipts { first, others }))
                }
                Report::Replied(Recipient::Tag(tag), Ok((receipt, reply))) => {
                    self.uncollected_replies += 1;
                    self.add_result(Ended { tag, result: Ok(receipt), reply: Some(reply) });
                }
                Report::Replied(Recipient::Tag(tag), Err(error)) => {
                    self.add_result(Ended { tag, result: Err(error), reply: None })
                }
                Report::Replied(Recipient::Caller(call), result) => {
                    self.errands.extend(self.replies.answer(call, result))
                }
                Report::Finished(Recipient::Nobody, _) | Report::Replied(Recipient::Nobody, _) => {}
                Report::Queues(call, queues) => self.errands.extend(self.queues.answer(call, queues)),
                Report::Called(call, answer) => self.errands.extend(self.answers.answer(call, answer)),
            }
        }
        if let Some(tracer) = &self.tracer {
            tracer.write(self.sender.take_traces());
            if let Some(failure) = tracer.poll_failure() {
                self.sender.report_trace_failure(failure);
            }
        }
        self.announce();
    }

    fn add_result(&mut self, ended: Ended) {
        self.results.push_back(ended);
        self.results_made += 1;
    }

    pub fn announce(&mut self) {
        let ready = !self.results.is_empty() || self.sender.is_finished();
        if ready && self.awaiting_results > 0 {
            self.signals.results.notify_all();
        }
        if let Some(readiness) = self.readiness.get_mut() {
            self.errands.extend(readiness.set(ready));
        }
        if self.awaiting_events > 0 && (!self.sender.events().is_empty() || self.sender.is_finished()) {
            self.signals.events.notify_all();
        }
        if self.awaiting_checks > 0 && (self.sender.has_check() || self.sender.is_finished()) {
            self.signals.checks.notify_all();
        }
        let limit = self.config.options.send_buffer_bytes;
        if self.awaiting_room > 0
            && (self.buffered_bytes() <= limit - limit / ROOM_WORTH_WAKING_FOR
                || self.sender.unfinished() == 0)
        {
            self.signals.room.notify_all();
        }
        if self.sender.has_finished_flush() || self.closing {
            self.signals.progress.notify_all();
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorCode::Closed, "the producer is closed")
}

impl Machine for Host {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        self.sender.handle_input(input, now);
    }

    fn advance(&mut self, now: Time) -> Time {
        self.sender.advance(now)
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.sender.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.sender.is_finished()
    }
}

impl HasErrands for Host {
    #[inline]
    fn errands(&mut self) -> Option<&mut Vec<Errand>> {
        Some(&mut self.errands)
    }
}

impl Hosted for Host {
    fn notify(&mut self, _: Time) {
        self.collect();
    }

    fn rest(&self) -> Duration {
        let is_awaited = !(self.receipts.is_empty()
            && self.queues.is_empty()
            && self.answers.is_empty()
            && self.sender.outstanding_requests() == 0);
        if is_awaited { Duration::ZERO } else { self.sender.rest() }
    }

    fn stopped(&mut self) {
        self.receipts.hang_up();
        self.queues.hang_up();
        self.replies.hang_up();
        self.answers.hang_up();
        let Signals { room, results, events, checks, progress } = &*self.signals;
        [room, results, events, checks, progress].into_iter().for_each(Condvar::notify_all);
        if let Some(readiness) = self.readiness.get_mut() {
            self.errands.extend(readiness.set(true));
        }
    }
}
