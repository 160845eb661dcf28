//! Ends an attempt: with results, or with another attempt.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::broker::{FAILURE_COUNTS_FOR, Standing};
use super::lane::LaneId;
use super::parcel::{Kind, Parcel};
use super::receipt::OffsetId;
use super::topic_type::TopicType;
use super::{Flight, SendReceipt, SendStatus, Sender, traces};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::queue::Queue;
use crate::time::{Time, back_off, ms};
use crate::wire::Frame;
use crate::wire::codes::response;
use crate::wire::recall::RecallHandle;

/// The pause before a broker is tried a second time.
const RETRY_PAUSE_FIRST: Duration = ms(100);
const RETRY_PAUSE_LONGEST: Duration = ms(1000);

impl Sender {
    pub(super) fn handle_send_reply(
        &mut self,
        flight: usize,
        address: Address,
        result: Result<Frame>,
        now: Time,
    ) {
        let Flight { mut parcel, mut lane, queue, sent, earlier_deadline, topic_type, tries_type } =
            self.flights.remove(flight);
        if lane.queue.is_some() {
            self.lane(lane.clone()).release_keys(&parcel);
        }
        let broker = self.brokers.get_mut(&address).expect("a broker is tracked while it has requests");
        broker.end(parcel.encoded.len(), parcel.passengers());
        if let Some(real_type) = result.as_ref().ok().and_then(TopicType::named_in)
            && real_type != topic_type
            && parcel.has_sharding_key()
            && let Some(topic) = self.topics.get_mut(&lane.topic)
        {
            // It goes again in the form that the topic takes, which counts as no attempt.
            topic.topic_type = real_type;
            self.next_expiry = self.next_expiry.min(parcel.deadline);
            return self.lane(lane).push_front(parcel);
        }
        // A proxy does not look for keys inside a batch.
        if tries_type
            && parcel.entries.len() == 1
            && result.as_ref().is_ok_and(|reply| reply.header.code == response::SUCCESS)
            && let Some(topic) = self.topics.get_mut(&lane.topic)
        {
            topic.topic_type = TopicType::Fifo;
        }
        if !self.broker_counts.contains_key(&queue.broker) {
            self.broker_counts.insert(queue.broker.clone(), Default::default());
        }
        let counts = self.broker_counts.get_mut(&queue.broker).expect("it was just added");
        counts.address = address.clone();
        let was_answered = result.is_ok();
        let outcome = match result {
            Ok(_) if parcel.is_one_way() && !tries_type => {
                if broker.unconfirmed.is_empty() {
                    broker.unconfirmed_since = now;
                }
                return broker.unconfirmed.extend(parcel.entries.iter().map(|entry| entry.sequence));
            }
            Ok(reply) => {
                broker.heard(reply.header.version, now);
                counts.send_latency.observe(now - sent);
                self.round_trip = Some(self.round_trip.unwrap_or(Duration::MAX).min(now - sent));
                let outcome = read_reply(&reply, &parcel, &queue, &address, now);
                if let Some(receipts) = outcome.as_ref().ok().filter(|_| self.options.trace) {
                    let group = self.namespace.strip(&self.group);
                    self.traces.extend(traces::of_send(&parcel, receipts, (&reply, &address), group, now));
                }
                if outcome.is_ok()
                    && !parcel.is_shared()
                    && let Some(topic) = self.topics.get_mut(&lane.topic)
                {
                    topic.note_stored_alone(&reply, &address, parcel.sharing, now);
                }
                match &outcome {
                    Ok(_) => broker.stored(parcel.encoded.len(), sent, &self.options, now),
                    Err(error) if error.is_retriable() => {
                        broker.mark_down(Standing::Poor, Some(error), sent, now)
                    }
                    Err(_) => {}
                }
                outcome
            }
            Err(error) => {
                broker.mark_down(Standing::Silent, Some(&error), sent, now);
                Err(error)
            }
        };
        if let Some(news) = broker.take_news(&address, &self.options, now) {
            self.events.log(&news);
        }
        counts.stored += outcome.as_ref().map_or(0, |receipts| receipts.len() as u64);
        counts.failed_requests += u64::from(outcome.is_err());
        // The cause may be one of the messages, or that they came together. So each gets an answer of its own.
        let must_part = parcel.is_shared()
            && was_answered
            && outcome.as_ref().is_err_and(|error| error.code() != ErrorCode::BrokerBusy);
        if must_part && let Some(topic) = self.topics.get_mut(&lane.topic) {
            topic.passes.pause(&address, now);
        }
        if must_part && !outcome.as_ref().is_err_and(Error::possibly_stored) {
            // That counts as no attempt.
            parcel.deadline = earlier_deadline;
            self.next_expiry = self.next_expiry.min(parcel.deadline);
            return self.lane(lane).push_front_apart(parcel);
        }
        // A second copy of a timed message would escape its recall.
        let wants_safer = self.options.send_retry_on_status && !parcel.kind.is_timed();
        let outcome = match outcome {
            Ok(receipts) if parcel.kind == Kind::Half => {
                return match self.open_transaction(&receipts[0], &address) {
                    Ok(()) => self.succeed(&lane.topic, parcel, receipts),
                    Err(error) => self.fail_in_order(&lane, parcel, error),
                };
            }
            Ok(receipts) if receipts[0].status == SendStatus::Ok || !wants_safer => {
                return self.succeed(&lane.topic, parcel, receipts);
            }
            other => other,
        };
        // A recall reaches one broker, so all copies of a timed message must lie there.
        if parcel.kind.is_timed()
            && lane.queue.is_none()
            && outcome.as_ref().is_err_and(Error::possibly_stored)
        {
            lane.queue = Some(queue);
            parcel.entries[0].order_key = self.random.u64(..);
        }
        let retries = parcel.retries(&self.options);
        let history = parcel.history.get_or_insert_default();
        history.tried.push(address.clone());
        let untried = |topic: &super::Topic| topic.addresses().any(|other| !history.tried.contains(other));
        let has_untried = lane.queue.is_none() && self.topics.get(&lane.topic).is_some_and(untried);
        let attempts = history.tried.len() as u32;
        let may_retry = attempts <= retries && now < parcel.deadline;
        match outcome {
            Ok(receipts) if may_retry && has_untried => history.receipts = receipts,
            Ok(receipts) => return self.succeed(&lane.topic, parcel, receipts),
            Err(error) => {
                history.possibly_stored |= error.possibly_stored();
                history.last_error = Some(error.clone());
                if error.is_retriable() || error.code() == ErrorCode::TopicNotFound {
                    self.refresh_route(&lane.topic);
                }
                let helps =
                    error.is_retriable() || (has_untried && error.code() != ErrorCode::InvalidMessage);
                if !may_retry || !helps {
                    return self.fail_in_order(&lane, parcel, error);
                }
                self.events.recurring(
                    &address,
                    error.during(format_args!("a send to {} is retried", lane.topic)),
                    now,
                );
            }
        }
        self.counts.retries += 1;
        self.next_expiry = self.next_expiry.min(parcel.deadline);
        let lane = self.lane(lane);
        if !has_untried && lane.paused_until <= now {
            lane.paused_until = now + back_off(attempts, RETRY_PAUSE_FIRST, RETRY_PAUSE_LONGEST);
        }
        match must_part {
            true => lane.push_front_apart(parcel),
            false => lane.push_front(parcel),
        }
    }

    pub(super) fn handle_probe_reply(
        &mut self,
        address: &Address,
        sent: Time,
        one_way: Vec<u64>,
        result: Result<Frame>,
        now: Time,
    ) {
        let broker = self.brokers.get_mut(address).expect("a broker is tracked while it is probed");
        broker.probing = false;
        broker.probe_error = result.as_ref().err().cloned();
        let failure = match &result {
            Ok(reply) if reply.header.code == response::SUCCESS => None,
            // A broker that refuses the keys has dropped the one-way sends too.
            Ok(reply) => Some(reply.refusal(address)).filter(|it| it.code() == ErrorCode::PermissionDenied),
            Err(error) => Some(error.clone()),
        };
        if result.is_ok() && !one_way.is_empty() {
            broker.denial = failure.clone().map(|error| (error, now + FAILURE_COUNTS_FOR));
        }
        match &result {
            Ok(reply) => {
                broker.heard(reply.header.version, now);
                broker.wants_version = false;
                match reply.header.code {
                    response::SYSTEM_BUSY => {
                        broker.mark_down(Standing::Poor, Some(&reply.refusal(address)), sent, now)
                    }
                    _ if one_way.is_empty() || failure.is_some() => broker.pass_probe(sent),
                    _ => broker.recover(sent),
                }
            }
            Err(error) => broker.mark_down(Standing::Silent, Some(error), sent, now),
        }
        if let Some(news) = broker.take_news(address, &self.options, now) {
            self.events.log(&news);
        }
        match failure {
            Some(error) if one_way.is_empty() => self.events.recurring(address, error, now),
            Some(error) => {
                self.counts.failed += one_way.len() as u64;
                let error = error.during(format_args!("{} one-way messages may be lost", one_way.len()));
                self.events.recurring(&format!("one-way {address}"), error, now);
            }
            None => {}
        }
        one_way.into_iter().for_each(|sequence| self.count_finished(sequence));
    }

    /// Fails a parcel, and the later ones that would otherwise be stored ahead of its repetition.
    pub(super) fn fail_in_order(&mut self, id: &LaneId, parcel: Parcel, error: Error) {
        let keys: FxHashSet<u64> = parcel.entries.iter().map(|entry| entry.order_key).collect();
        let follows = |later: &Parcel| {
            later.entries[0].sequence > parcel.entries[0].sequence
                && later.entries.iter().any(|entry| keys.contains(&entry.order_key))
        };
        let lane = self.lanes.get_mut(id).filter(|lane| id.queue.is_some() && lane.parcels().any(follows));
        let followers = lane.map(|lane| lane.remove(follows)).unwrap_or_default();
        self.fail(&id.topic, parcel, error.clone());
        for follower in followers {
            self.fail(
                &id.topic,
                follower,
                error.clone().during("not sent, since an earlier message in its order failed"),
            );
        }
    }
}

/// The broker's own, unless an earlier attempt may have left a copy that is due at another time.
fn recall_handle(reply: &Frame, parcel: &Parcel, now: Time) -> Option<Arc<str>> {
    let Kind::Timed { is_relative } = parcel.kind else { return None };
    let handle = reply.header.fields.get("recallHandle")?;
    let has_copy = is_relative && parcel.history.as_ref().is_some_and(|history| history.possibly_stored);
    Some(match RecallHandle::parse(handle) {
        Ok(parsed) if has_copy => parsed.widened(now - parcel.accepted).encode().into(),
        _ => handle.into(),
    })
}

fn read_reply(
    reply: &Frame,
    parcel: &Parcel,
    queue: &Arc<Queue>,
    address: &str,
    now: Time,
) -> Result<Vec<SendReceipt>> {
    let status = match reply.header.code {
        response::SUCCESS => SendStatus::Ok,
        response::FLUSH_DISK_TIMEOUT => SendStatus::FlushDiskTimeout,
        response::FLUSH_SLAVE_TIMEOUT => SendStatus::FlushSlaveTimeout,
        response::SLAVE_NOT_AVAILABLE => SendStatus::SlaveNotAvailable,
        _ => {
            // Any exception in the broker reads the same, whether it came before the write or after.
            let error = reply.refusal(address);
            let unexplained =
                error.code() == ErrorCode::BrokerError && reply.header.code != response::INVALID_PARAMETER;
            // Under DLedger, 4.9 gives this for a write that has no quorum yet.
            let lacks_quorum = reply.header.remark().starts_with("[PC_SYNCHRONIZED]");
            return Err(error.with_possibly_stored(unexplained || lacks_quorum));
        }
    };
    let fields = &reply.header.fields;
    let first_offset: i64 = fields
        .parse("queueOffset")
        .map_err(|error| error.during(format_args!("reply from {address}")).with_possibly_stored(true))?;
    let offset_ids = OffsetId::each_of(fields.get("msgId").unwrap_or_default());
    let receipts =
        (0..).zip(&parcel.entries).zip(offset_ids).map(|((index, entry), offset_id)| SendReceipt {
            status,
            id: entry.id,
            offset_id,
            queue: queue.clone(),
            // A static topic's queue that is being moved does not know its offsets.
            offset: if first_offset < 0 { first_offset } else { first_offset.wrapping_add(index) },
            attempts: parcel.tried().len() as u32 + 1,
            recall_handle: recall_handle(reply, parcel, now),
        });
    Ok(receipts.collect())
}
