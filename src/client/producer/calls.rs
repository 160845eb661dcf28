//! Replies and recalls, each of which goes to one named broker while its thread waits.

use std::slice;
use std::time::Duration;

use super::Producer;
use crate::client::consumer::Message;
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Machine;
use crate::producer::{Kind, Master, OutgoingMessage, Sender};
use crate::time::{Time, back_off, ms};
use crate::wire::Frame;
use crate::wire::codes::response;
use crate::wire::recall::RecallHandle;
use crate::wire::reply::{ReplyTo, missed_requester};

/// A retried message can take dozens of requests, and they race its due time.
const RECALLS_AT_ONCE: usize = 64;
const RETRY_PAUSE_FIRST: Duration = ms(100);
const RETRY_PAUSE_LONGEST: Duration = ms(1000);

/// A broker, as a topic's route names it.
#[derive(Clone, Copy)]
struct Callee<'a> {
    topic: &'a str,
    broker: &'a str,
    /// Another of the topic's brokers will do while this one has no master.
    takes_any: bool,
}

impl Producer {
    /// Answers a [request](Producer::request) that a consumer has received, within `send_timeout_ms`.
    ///
    /// Returns whether the requester was there to take it. One that has gone is no error, since handling the request
    /// again would not help.
    pub fn reply(&self, request: &Message, body: &(impl AsRef<[u8]> + ?Sized)) -> Result<bool> {
        self.reply_with(request, &OutgoingMessage::new("", body))
    }

    /// The same with a tag, keys or properties. The reply's own topic and queue are ignored.
    pub fn reply_with(&self, request: &Message, reply: &OutgoingMessage<'_>) -> Result<bool> {
        self.reply_to(request.topic(), &request.queue().broker, request.raw_properties(), reply)
    }

    /// The first three describe the request.
    pub(crate) fn reply_to(
        &self,
        topic: &str,
        broker: &str,
        properties: &[u8],
        reply: &OutgoingMessage<'_>,
    ) -> Result<bool> {
        let to = ReplyTo::of(properties)?;
        let send = |replies: &[OutgoingMessage<'_>]| {
            let (topic, contents) =
                self.packer.pack_as(Kind::Plain, &replies[0], |_| unreachable!("its queue is named"))?;
            // The requester is certain to be known to the broker that took its request.
            let callee = Callee { topic, broker, takes_any: true };
            let (mut contents, mut made) = (Some(contents), Frame::default());
            let frames = |sender: &mut Sender, master: &Master, now| {
                if let Some(contents) = contents.take() {
                    made = sender.reply_frame(contents, &to, &master.cluster, now);
                }
                vec![made.clone()]
            };
            let judge = |answer: Frame, address: &str| match missed_requester(&answer) {
                true => Ok(false),
                false => answer.success(address).map(|_| true),
            };
            let is_delivered = self.call(callee, frames, judge)?;
            self.driver.lock()?.sender.count_reply(is_delivered);
            Ok(is_delivered)
        };
        let mut reply = reply.clone().queue(broker, 0);
        reply.topic = topic;
        let sent = self.with_hook(slice::from_ref(&reply), send, |_, _| None);
        sent.map_err(|error| error.during(format_args!("reply to a request of {topic}")))
    }

    /// Cancels a timed message by the [handle in its receipt](crate::SendReceipt::recall_handle), with every copy that
    /// a retry has left. It may be called again.
    ///
    /// Once the message is due, this fails with [`ErrorCode::InvalidState`]. The broker needs `recallMessageEnable`.
    pub fn recall(&self, handle: &str) -> Result<()> {
        let handle = RecallHandle::parse(handle)?;
        let callee = Callee {
            topic: self.packer.check_topic(&handle.topic)?,
            broker: &handle.broker,
            takes_any: false,
        };
        let group = self.driver.lock()?.sender.group().to_string();
        let judge = |answer: Frame, address: &str| match answer.header.code {
            response::ILLEGAL_OPERATION => {
                let why = format!(
                    "it is too late, or the handle is wrong ({address} answered: {})",
                    answer.header.remark()
                );
                Err(Error::new(ErrorCode::InvalidState, why))
            }
            _ => answer.success(address).map(drop),
        };
        let requests: Vec<_> = handle.requests(&group).collect();
        let recalled = requests
            .chunks(RECALLS_AT_ONCE)
            .try_for_each(|some| self.call(callee, |_, _, _| some.to_vec(), judge));
        let mut host = self.driver.lock()?;
        host.sender.count_recall(&handle, recalled.is_ok(), self.driver.now());
        host.collect();
        recalled
            .map_err(|error| error.with_possibly_stored(false).during(format_args!("recall {}", handle.id)))
    }

    /// Sends the frames together, with the time and the retries of one send. All must pass, and the last gives the result.
    fn call<T>(
        &self,
        callee: Callee<'_>,
        mut frames: impl FnMut(&mut Sender, &Master, Time) -> Vec<Frame>,
        judge: impl Fn(Frame, &str) -> Result<T>,
    ) -> Result<T> {
        let (deadline, mut failures) =
            (self.driver.now() + self.driver.lock()?.config.options.send_timeout_ms, 0);
        loop {
            let error =
                match self.driver.catch_fault(|| self.call_once(callee, &mut frames, &judge, deadline)) {
                    Err(error) if error.is_retriable() => error,
                    result => return result,
                };
            failures += 1;
            let retry_at = self.driver.now() + back_off(failures, RETRY_PAUSE_FIRST, RETRY_PAUSE_LONGEST);
            let mut host = self.driver.lock()?;
            host.sender.refresh_route(callee.topic);
            self.driver.wake();
            if failures > host.config.options.send_retries || retry_at >= deadline {
                return Err(error);
            }
            while self.driver.now() < retry_at && !host.is_finished() {
                host = self.driver.wait(&self.signals.progress, host, retry_at)?;
            }
        }
    }

    fn call_once<T>(
        &self,
        Callee { topic, broker, takes_any }: Callee<'_>,
        frames: &mut impl FnMut(&mut Sender, &Master, Time) -> Vec<Frame>,
        judge: impl Fn(Frame, &str) -> Result<T>,
        deadline: Time,
    ) -> Result<T> {
        let mut route_error = None;
        loop {
            let (mut host, now) = (self.driver.lock()?, self.driver.now());
            host.check_open()?;
            if let Some(master) = host.sender.master_of(topic, broker, takes_any, now).transpose()? {
                let mut answers = Vec::new();
                for frame in frames(&mut host.sender, &master, now) {
                    let (call, answer) = host.answers.expect();
                    host.sender.call(&master.address, frame, deadline - now, call, now);
                    answers.push(answer);
                }
                drop(host);
                let judged =
                    answers.into_iter().map(|answer| judge(*self.await_reply(answer)??, &master.address));
                return Ok(judged.collect::<Result<Vec<T>>>()?.pop().expect("there is a frame"));
            }
            if let Some(error) = route_error {
                return Err(error);
            }
            let (call, queues) = host.queues.expect();
            host.sender.ask_route(topic, call, now);
            host.collect();
            drop(host);
            // A route without a writable queue will do.
            route_error = self.await_reply(queues)?.err();
        }
    }
}
