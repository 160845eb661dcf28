//! Byte streams between members and the cluster, with the reordering that brokers' thread pools cause.

use std::time::Duration;

use bytes::Bytes;

use super::damage::{NUMBERS, mutate};
use super::plan::{Weather, pick};
use super::world::{GROUP, Happening, World, id_in};
use crate::consumer::note_queue;
use crate::machine::{ConnectionId, Input, Output};
use crate::mock::logic::{self, Link};
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::bodies::{LockReply, LockRequest};
use crate::wire::codes::{request, response};
use crate::wire::record::Record;
use crate::wire::{Frame, FrameReader, HeaderFormat, Step, properties};

/// A fault that the network acts out for the members, as if their code had it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    None,
    UnlockBeforeCommit,
    CommitTooFar,
    IgnoreLocks,
    /// Nothing is kept of a group but its offsets on the master.
    ForgetMarks,
    ForgetBookmarks,
    IgnorePeers,
    ForgetRenewals,
    RepeatChanges,
    ChargeGiveBacks,
    DropDeadLetters,
    /// A failed message is acknowledged with no copy stored.
    AcknowledgeFailures,
    PopUnordered,
    TakeNoTurns,
    ProbeAsGroup,
}

pub struct Wire {
    pub member: usize,
    pub id: ConnectionId,
    pub node: String,
    reader: FrameReader,
    /// When the last thing in each direction arrives.
    up_until: Time,
    down_until: Time,
    /// Half-open: neither side hears of the other any more.
    pub is_dead: bool,
}

const HOST: &str = "127.0.0.1:";

fn relay_host(member: usize) -> String {
    format!("127.0.1.{member}:")
}

fn with_field(mut frame: Frame, name: &str, value: &str) -> Frame {
    for (other, old) in std::mem::take(&mut frame.header.fields).iter() {
        frame.header.fields.push(other, if other == name { value } else { old });
    }
    frame
}

fn garble(mut frame: Frame, random: &mut fastrand::Rng) -> Frame {
    if random.u8(..4) == 0 {
        frame.header.code = pick(random, &[0, 1, 17, 19, 20, 21, 22, 220, 307, 309]);
    } else if random.bool() && !frame.body.is_empty() {
        let mut body = frame.body.to_vec();
        mutate(&mut body, random);
        frame.body = body.into();
    } else {
        for (name, value) in std::mem::take(&mut frame.header.fields).iter() {
            let wrong = pick(random, &NUMBERS).to_string();
            frame.header.fields.push(name, if random.u8(..3) == 0 { &wrong } else { value });
        }
    }
    frame
}

impl World {
    fn latency(&mut self) -> Duration {
        let longest = if self.plan.random.u8(..100) == 0 { 300_000 } else { 3000 };
        Duration::from_micros(self.plan.random.u64(50..longest))
    }

    pub fn carry_out(&mut self, member: usize, output: Output) {
        match output {
            Output::Connect(id, address) => {
                let latency = self.latency();
                self.schedule(latency, Happening::Connect(member, id, address));
            }
            Output::Write(id, outbound) => {
                let bytes = outbound.encode().concat();
                let Some(link) = self.link_of(member, id) else { return };
                let mut unread = &bytes[..];
                loop {
                    match self.wires.get_mut(&link).unwrap().reader.read(&mut unread).unwrap() {
                        Step::NeedMore => return,
                        Step::Header { .. } => {}
                        Step::Frame(frame) => self.send_up(link, frame),
                    }
                }
            }
            Output::FindNameServers(_) => unreachable!("they are given by IP address"),
            Output::Close(id) => {
                self.members[member].closed_ids.push(id);
                self.link_of(member, id).into_iter().for_each(|link| self.hang_up(link));
            }
        }
    }

    fn link_of(&self, member: usize, id: ConnectionId) -> Option<Link> {
        self.wires.iter().find(|(_, wire)| (wire.member, wire.id) == (member, id)).map(|(link, _)| *link)
    }

    pub fn connect(&mut self, member: usize, id: ConnectionId, address: &str) {
        if self.members[member].host.is_none() || self.members[member].closed_ids.contains(&id) {
            return;
        }
        let node = self.cluster.node_at(&address.replace(&relay_host(member), HOST));
        let Some((node, link)) = node.and_then(|node| Some((node, self.cluster.accept(node, self.now)?)))
        else {
            return self.feed(member, Input::Closed(id, "refused".into()));
        };
        let node =
            self.node_names().into_iter().find(|name| self.cluster.node(name).unwrap() == node).unwrap();
        let (reader, now) = (FrameReader::default(), self.now);
        self.wires
            .insert(link, Wire { member, id, node, reader, up_until: now, down_until: now, is_dead: false });
        self.feed(member, Input::Opened(id));
    }

    /// The member's side closes. What it had sent still arrives first.
    pub fn hang_up(&mut self, link: Link) {
        self.receipts.note_loss(link);
        if let Some(wire) = self.wires.remove(&link) {
            // A broker finds a half-open connection out only by its silence.
            let delay = if wire.is_dead { ms(15_000) } else { wire.up_until - self.now };
            self.schedule(delay + ms(1), Happening::HungUp(link));
        }
    }

    fn send_up(&mut self, link: Link, mut frame: Frame) {
        let mut delay = self.latency();
        let (wire, opaque) = (&self.wires[&link], frame.header.opaque);
        let member = wire.member;
        if !frame.header.is_response() && self.plan.weather != Weather::Garbled {
            let is_doubled = self.plant == Plant::RepeatChanges
                && frame.header.code == request::CHANGE_MESSAGE_INVISIBLETIME;
            for _ in 0..=u8::from(is_doubled) {
                self.receipts
                    .note_request(link, wire, &frame)
                    .unwrap_or_else(|fault| self.ledger.fail(fault));
            }
        }
        if wire.is_dead {
            return self.receipts.note_loss(link);
        }
        let spare_id = frame.header.fields.parse::<i32>("queueId").ok().filter(|id| *id >= 1 << 20);
        match (frame.header.code, self.plant) {
            _ if frame.header.is_response() => {}
            _ if self.is_forbidden(member, &frame) => {
                return self.send_down(link, Frame::response(response::NO_PERMISSION, opaque));
            }
            (request::QUERY_CONSUMER_OFFSET, Plant::ForgetMarks | Plant::ForgetBookmarks)
                if spare_id.is_some_and(|id| id < 1 << 30 || self.plant == Plant::ForgetMarks) =>
            {
                return self.send_down(link, Frame::response(response::QUERY_NOT_FOUND, opaque));
            }
            (request::QUERY_CONSUMER_OFFSET, Plant::IgnorePeers)
                if spare_id.is_some_and(|id| id >= note_queue(GROUP, 0).id) =>
            {
                return self.send_down(link, Frame::response(response::QUERY_NOT_FOUND, opaque));
            }
            (request::CHANGE_MESSAGE_INVISIBLETIME, Plant::ForgetRenewals) => {
                let reply = Frame::response(response::SUCCESS, opaque).number("popTime", self.now.unix_ms());
                return self.send_down(link, reply.number("invisibleTime", 1).number("reviveQid", 0));
            }
            (request::CHANGE_MESSAGE_INVISIBLETIME, Plant::ChargeGiveBacks) => {
                frame = with_field(frame, "suspend", "false")
            }
            (request::CONSUMER_SEND_MSG_BACK, Plant::AcknowledgeFailures) => {
                frame = with_field(frame, "group", "another")
            }
            (request::SEND_MESSAGE_V2, Plant::DropDeadLetters) => {
                return self.send_down(link, Frame::response(response::SUCCESS, opaque));
            }
            (request::POP_MESSAGE, Plant::PopUnordered) => frame = with_field(frame, "order", "false"),
            (request::UPDATE_CONSUMER_OFFSET, plant) if spare_id.is_none() => {
                let fields = &frame.header.fields;
                let queue =
                    Queue::new(fields.get("topic").unwrap(), &wire.node, fields.parse("queueId").unwrap());
                let mut offset: i64 = fields.parse("commitOffset").unwrap();
                if plant == Plant::UnlockBeforeCommit {
                    self.send_down(link, Frame::response(response::SUCCESS, opaque));
                    delay += ms(100);
                } else if plant == Plant::CommitTooFar {
                    offset += 1;
                    frame = Frame::request(request::UPDATE_CONSUMER_OFFSET)
                        .text("consumerGroup", GROUP)
                        .text("topic", &queue.topic)
                        .number("queueId", queue.id)
                        .number("commitOffset", offset);
                    frame.header.opaque = opaque;
                }
                self.ledger.commit(member, &queue, offset);
                // Elsewhere a commit may pass over history, filtered messages, or a queue that is gone.
                if self.plan.upheavals.is_empty() && self.plan.pop.is_none() {
                    self.ledger.check_commit(&queue, offset);
                }
            }
            (request::UPDATE_CONSUMER_OFFSET, _) => {
                let place = Queue::new("", &wire.node, spare_id.unwrap());
                if self.beginnings.note_write(place, frame.header.fields.parse("commitOffset").unwrap()) {
                    self.ledger.went_back_at = Some(self.now);
                    self.shake();
                }
            }
            (request::PULL_MESSAGE, _)
                if frame.header.fields.get("topic").is_some_and(|name| !name.starts_with('%')) =>
            {
                self.excuse_placing(member);
            }
            (request::LOCK_BATCH_MQ, Plant::IgnoreLocks) => {
                let granted = serde_json::from_slice::<LockRequest>(&frame.body).unwrap().mq_set;
                self.send_down(link, Frame::response(response::SUCCESS, opaque).json(&LockReply { granted }));
                delay += ms(10);
            }
            (request::LOCK_BATCH_MQ | request::UNLOCK_BATCH_MQ, _) => self.note_turn(&frame),
            _ => {}
        }
        let wire = self.wires.get_mut(&link).unwrap();
        wire.up_until = wire.up_until.max(self.now + delay);
        self.schedule(delay, Happening::Request(link, frame));
    }

    fn is_forbidden(&self, member: usize, frame: &Frame) -> bool {
        if frame.header.code == request::GET_CONSUMER_RUNNING_INFO {
            return self.plan.forbids_asking.is_some_and(|every| member.is_multiple_of(every))
                || self.plant == Plant::IgnorePeers;
        }
        let refuses_turns =
            self.plan.pop.is_some_and(|pop| pop.refuses_turns) || self.plant == Plant::TakeNoTurns;
        let group = || serde_json::from_slice::<LockRequest>(&frame.body).unwrap().consumer_group;
        refuses_turns && frame.header.code == request::LOCK_BATCH_MQ && group().ends_with("_placing")
    }

    /// Takes what the cluster has to say. Each frame is late by a time of its own.
    pub fn drain_cluster(&mut self) {
        self.cluster_deadline = self.cluster.advance(self.now);
        while let Some(output) = self.cluster.poll_output() {
            let Some(wire) = self.wires.get(&output.link()).filter(|wire| !wire.is_dead) else { continue };
            let (member, node) = (wire.member, wire.node.clone());
            let logic::Output::Frame(link, mut frame, _) = output else {
                self.cut(output.link());
                continue;
            };
            if self.plan.has_relays && node.starts_with("name-server") {
                frame.body = String::from_utf8_lossy(&frame.body).replace(HOST, &relay_host(member)).into();
            }
            self.note_popped(member, &frame);
            let weather = if self.has_faults { self.plan.weather } else { Weather::Calm };
            let is_deaf = !self.members[member].hears_notices;
            if !frame.header.is_response()
                && (is_deaf || (weather != Weather::Calm && self.plan.random.u8(..3) == 0))
            {
                self.trace(format_args!("{node}'s notice to {member} is lost"));
            } else if weather == Weather::Stormy && self.plan.random.u16(..1000) == 0 {
                self.trace(format_args!("{node}'s reply to {member} is lost"));
                self.receipts.note_reply(link, &frame);
                self.excuse(Some(member), Some(node));
            } else {
                let is_garbled = weather == Weather::Garbled && self.plan.random.u8(..20) == 0;
                let frame = if is_garbled { garble(frame, &mut self.plan.random) } else { frame };
                let latency = self.latency();
                self.schedule(latency, Happening::Reply(link, frame));
            }
        }
    }

    fn note_popped(&mut self, member: usize, reply: &Frame) {
        let Some(offsets) = reply
            .header
            .fields
            .get("msgOffsetInfo")
            .filter(|_| !reply.body.is_empty() && self.plan.weather != Weather::Garbled)
        else {
            return;
        };
        let (mut unread, mut ids) = (&reply.body[..], Vec::new());
        while let Some(record) = Record::parse(unread) {
            unread = &unread[record.head.size..];
            ids.push(id_in(&properties::text(record.properties, properties::KEYS).unwrap()));
        }
        self.trace(format_args!("{member} pops {offsets}, the messages {ids:?}"));
        ids.into_iter().for_each(|id| self.ledger.note_popped(id, member, self.now));
    }

    /// Puts a frame on the stream, in pieces.
    pub fn send_down(&mut self, link: Link, frame: Frame) {
        self.receipts.note_reply(link, &frame);
        let Some(wire) = self.wires.get_mut(&link).filter(|wire| !wire.is_dead) else { return };
        let format = if self.plan.random.u8(..8) == 0 { HeaderFormat::Json } else { HeaderFormat::Binary };
        let mut bytes = Bytes::from([frame.encode_head(format), frame.body].concat());
        let (member, id, mut pieces) = (wire.member, wire.id, Vec::new());
        while !bytes.is_empty() {
            let is_split = self.plan.random.u8(..4) == 0;
            let piece =
                bytes.split_to(if is_split { self.plan.random.usize(1..=bytes.len()) } else { bytes.len() });
            wire.down_until =
                wire.down_until.max(self.now) + Duration::from_micros(if is_split { 300 } else { 0 });
            pieces.push((wire.down_until - self.now, piece));
        }
        pieces
            .into_iter()
            .for_each(|(delay, piece)| self.schedule(delay, Happening::Bytes(member, id, piece)));
    }

    /// Both sides see the connection end, the broker perhaps first.
    pub fn cut(&mut self, link: Link) {
        let Some(wire) = self.wires.remove(&link) else { return };
        self.receipts.note_loss(link);
        self.cluster.closed(link);
        self.excuse(Some(wire.member), Some(wire.node));
        let delay = (wire.down_until - self.now) + self.latency();
        self.schedule(delay, Happening::Cut(wire.member, wire.id));
    }
}
