//! Requests, which wait for a reply.

use std::slice;
use std::time::Duration;

use super::result::unpack_reply;
use super::{Need, Producer};
use crate::client::consumer::Message;
use crate::error::Result;
use crate::producer::{Kind, OutgoingMessage, Recipient};

impl Producer {
    /// Sends a message, and waits for a consumer's [reply](Producer::reply). `timeout` covers all of it.
    ///
    /// A request that times out may still be handled. A reply that comes late or twice is dropped and counted.
    pub fn request(&self, message: &OutgoingMessage<'_>, timeout: Duration) -> Result<Message> {
        let request = |messages: &[OutgoingMessage<'_>]| {
            let deadline = self.driver.now() + timeout;
            let (topic, contents) =
                self.packer.pack_as(Kind::Request, &messages[0], |topic| self.shared_queues(topic))?;
            let (mut host, now) =
                self.await_room(self.driver.lock()?, Need::Request(contents.cost()), timeout)?;
            let (call, reply) = host.replies.expect();
            self.driver.catch_fault(|| {
                Ok(host.sender.accept(topic, contents, Recipient::Caller(call), deadline, now))
            })?;
            drop(host);
            self.await_reply(reply)?
        };
        let (_, reply) =
            self.with_hook(slice::from_ref(message), request, |(receipt, _), _| Some(receipt))?;
        unpack_reply(&reply, self.inflated_max_bytes)
    }

    /// Like [`send_async`](Producer::send_async), for a request. Its one result has the
    /// [reply](crate::SendResult::reply), or is an error, within `timeout` of its acceptance.
    /// `wait` also covers a place among the `requests_max_outstanding`.
    pub fn request_async(
        &self,
        message: &OutgoingMessage<'_>,
        tag: u64,
        timeout: Duration,
        wait: Duration,
    ) -> Result<()> {
        let enqueue = |messages: &[OutgoingMessage<'_>]| {
            let (topic, contents) =
                self.packer.pack_as(Kind::Request, &messages[0], |topic| self.shared_queues(topic))?;
            let (mut host, now) =
                self.await_room(self.driver.lock()?, Need::Request(contents.cost()), wait)?;
            self.driver.catch_fault(|| {
                Ok(host.sender.accept(topic, contents, Recipient::Tag(tag), now + timeout, now))
            })?;
            drop(host);
            self.driver.wake();
            Ok(())
        };
        self.with_hook(slice::from_ref(message), enqueue, |(), _| None)
    }
}
