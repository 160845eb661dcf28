//! A broker's messages: the commit log, the queues that index it, and those that wait for their time.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::time::Time;
use crate::wire::codes::system_topic;
use crate::wire::record::{self, NewRecord, Record};
use crate::wire::{java_hash, properties};

/// What a message costs beside its record, for the retention limit.
const INDEX_BYTES: usize = 128;
const CRC_AT: usize = 8;
const SYS_FLAG_AT: usize = 36;
const COMPRESSED: i32 = 1;
const CODEC_BITS: i32 = 0x700;

/// A way to spoil a stored record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Its checksum no longer matches its body.
    BadCrc,
    /// It is marked as compressed with zlib, which its body is not.
    BadCompression,
}

#[derive(Clone, Default)]
pub(super) struct Message {
    pub flag: i32,
    pub sys_flag: i32,
    pub born_ms: i64,
    pub reconsume_times: i32,
    pub body: Bytes,
    pub properties: Vec<u8>,
}

impl Message {
    pub fn of(record: &Record<'_>) -> Message {
        Message {
            flag: record.head.flag,
            sys_flag: record.head.sys_flag,
            born_ms: record.head.born_ms,
            reconsume_times: record.head.reconsume_times,
            body: Bytes::copy_from_slice(record.body),
            properties: record.properties.into(),
        }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        str::from_utf8(properties::get(&self.properties, name)?).ok()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        if self.property(name).is_some() {
            let old = std::mem::take(&mut self.properties);
            for (other, value) in properties::iter(&old).filter(|pair| pair.0 != name.as_bytes()) {
                self.push(other, value);
            }
        }
        self.push(name.as_bytes(), value.as_bytes());
    }

    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        if self.properties.last().is_some_and(|last| *last != properties::VALUE_END) {
            self.properties.push(properties::VALUE_END);
        }
        for part in [name, &[properties::NAME_END], value, &[properties::VALUE_END]] {
            self.properties.extend_from_slice(part);
        }
    }

    pub fn encode(
        &self,
        host: SocketAddr,
        topic: &str,
        queue: i32,
        receipt: Receipt,
        store_ms: i64,
    ) -> Vec<u8> {
        let record = NewRecord {
            topic,
            queue_id: queue,
            queue_offset: receipt.offset,
            commit_log_offset: receipt.position,
            flag: self.flag,
            sys_flag: self.sys_flag,
            born_ms: self.born_ms,
            born_host: SocketAddr::new(host.ip(), 0),
            store_ms,
            store_host: host,
            reconsume_times: self.reconsume_times,
            body: &self.body,
            properties: &self.properties,
        };
        record.encode()
    }

    fn cost(&self) -> usize {
        INDEX_BYTES + record::MIN_BYTES + self.body.len() + self.properties.len()
    }
}

pub(super) struct Stored {
    pub bytes: Box<[u8]>,
    pub tag_hash: i32,
    pub store_ms: i64,
    position: i64,
}

impl Stored {
    /// It only takes an offset for an entry of the batch that is stored before it.
    pub fn continues_batch(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn record(&self) -> Option<Record<'_>> {
        Record::parse(&self.bytes)
    }

    pub fn damage(&mut self, damage: Damage) {
        let sys_flag = self.record().map_or(0, |record| record.head.sys_flag);
        let (at, value) = match damage {
            // A true checksum never has its top bit set.
            Damage::BadCrc => (CRC_AT, -1),
            Damage::BadCompression => (SYS_FLAG_AT, sys_flag & !CODEC_BITS | COMPRESSED),
        };
        self.bytes[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }
}

#[derive(Default)]
pub(super) struct QueueLog {
    pub min: i64,
    pub records: VecDeque<Stored>,
}

impl QueueLog {
    pub fn max(&self) -> i64 {
        self.min + self.records.len() as i64
    }

    pub fn index(&self, offset: i64) -> Option<usize> {
        (self.min..self.max()).contains(&offset).then(|| (offset - self.min) as usize)
    }

    /// The offset of the first message stored at or after a time, or the maximum.
    pub fn first_since(&self, unix_ms: i64) -> i64 {
        self.min + self.records.partition_point(|stored| stored.store_ms < unix_ms) as i64
    }

    pub fn expire(&mut self, below: i64) {
        let below = below.clamp(self.min, self.max());
        self.records.drain(..(below - self.min) as usize);
        self.min = below;
    }
}

/// Where a record was put.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub position: i64,
    pub offset: i64,
}

struct LogEntry {
    receipt: Receipt,
    topic: Arc<str>,
    queue: i32,
    cost: usize,
}

pub(super) struct Delayed {
    pub topic: String,
    pub queue: i32,
    pub message: Message,
}

pub(super) struct Store {
    host: SocketAddr,
    retention_bytes: usize,
    topics: BTreeMap<Arc<str>, BTreeMap<i32, QueueLog>>,
    log: VecDeque<LogEntry>,
    log_bytes: usize,
    pub next_position: i64,
    pub appended: u64,
    pub first_store_ms: Option<i64>,
    delayed: BTreeMap<(Time, i64), Delayed>,
    delayed_bytes: usize,
    delayed_ever: i64,
}

static EMPTY_QUEUE: QueueLog = QueueLog { min: 0, records: VecDeque::new() };

impl Store {
    pub fn new(host: SocketAddr, retention_bytes: usize) -> Store {
        Store {
            host,
            retention_bytes,
            topics: BTreeMap::new(),
            log: VecDeque::new(),
            log_bytes: 0,
            next_position: 0,
            appended: 0,
            first_store_ms: None,
            delayed: BTreeMap::new(),
            delayed_bytes: 0,
            delayed_ever: 0,
        }
    }

    pub fn queue(&self, topic: &str, queue: i32) -> &QueueLog {
        self.topics.get(topic).and_then(|queues| queues.get(&queue)).unwrap_or(&EMPTY_QUEUE)
    }

    pub fn queue_mut(&mut self, topic: &str, queue: i32) -> Option<&mut QueueLog> {
        self.topics.get_mut(topic)?.get_mut(&queue)
    }

    pub fn queues(&self, topic: &str) -> impl Iterator<Item = (&i32, &QueueLog)> {
        self.topics.get(topic).into_iter().flatten()
    }

    pub fn remove_topic(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    /// The id that says where a record lies: address, port and position in the commit log.
    pub fn message_id(&self, position: i64) -> String {
        format!("7F000001{:08X}{position:016X}", self.host.port())
    }

    pub fn append(&mut self, topic: &str, queue: i32, message: &Message, now: Time) -> Receipt {
        self.make_room(message.cost());
        let name = self.topics.get_key_value(topic).map_or_else(|| topic.into(), |entry| Arc::clone(entry.0));
        let log = self.topics.entry(Arc::clone(&name)).or_default().entry(queue).or_default();
        let receipt = Receipt { position: self.next_position, offset: log.max() };
        let bytes = message.encode(self.host, topic, queue, receipt, now.unix_ms()).into_boxed_slice();
        self.next_position += bytes.len() as i64;
        self.appended += 1;
        self.first_store_ms.get_or_insert(now.unix_ms());
        let tag_hash = message.property(properties::TAGS).map_or(0, java_hash);
        log.records.push_back(Stored {
            bytes,
            tag_hash,
            store_ms: now.unix_ms(),
            position: receipt.position,
        });
        self.log_bytes += message.cost();
        self.log.push_back(LogEntry { receipt, topic: name, queue, cost: message.cost() });
        receipt
    }

    /// Has the queue's newest record take `count` offsets in all.
    pub fn widen_newest(&mut self, topic: &str, queue: i32, count: usize) {
        let Some(log) = self.queue_mut(topic, queue) else { return };
        let Some(&Stored { tag_hash, store_ms, position, .. }) = log.records.back() else { return };
        log.records.extend((1..count).map(|_| Stored {
            bytes: Box::default(),
            tag_hash,
            store_ms,
            position,
        }));
    }

    fn make_room(&mut self, cost: usize) {
        while self.log_bytes + cost > self.retention_bytes {
            let Some(oldest) = self.log.pop_front() else { return };
            self.log_bytes -= oldest.cost;
            // The record may be gone already, and its topic may have been made anew since.
            if let Some(log) = self.queue_mut(&oldest.topic, oldest.queue)
                && log.records.front().is_some_and(|first| first.position == oldest.receipt.position)
            {
                let width =
                    log.records.iter().take_while(|it| it.position == oldest.receipt.position).count();
                log.expire(oldest.receipt.offset + width as i64);
            }
        }
    }

    fn stored(&self, entry: &LogEntry) -> Option<&Stored> {
        let log = self.queue(&entry.topic, entry.queue);
        Some(&log.records[log.index(entry.receipt.offset)?])
            .filter(|it| it.position == entry.receipt.position)
    }

    pub fn stored_at(&self, position: i64) -> Option<&Stored> {
        self.stored(&self.log[self.log.binary_search_by_key(&position, |entry| entry.receipt.position).ok()?])
    }

    pub fn at_position(&self, position: i64) -> Option<Record<'_>> {
        self.stored_at(position)?.record()
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Stored> {
        self.log.iter().rev().filter_map(|entry| self.stored(entry))
    }

    /// Keeps a message until `due`, unless too many wait already.
    pub fn park(&mut self, due: Time, delayed: Delayed) -> Option<Receipt> {
        if self.delayed_bytes >= self.retention_bytes {
            return None;
        }
        let receipt = Receipt { position: self.next_position, offset: self.delayed_ever };
        self.delayed_ever += 1;
        self.next_position += delayed.message.cost() as i64;
        self.delayed_bytes += delayed.message.cost();
        self.delayed.insert((due, receipt.offset), delayed);
        Some(receipt)
    }

    /// Those that were delivered leave gaps.
    pub fn delayed_offsets(&self) -> Range<i64> {
        self.delayed.keys().map(|key| key.1).min().unwrap_or(self.delayed_ever)..self.delayed_ever
    }

    /// The first `count` delayed messages within `offsets`, and the offset to go on from.
    pub fn delayed_records(&self, offsets: Range<i64>, count: usize) -> (Vec<u8>, i64) {
        let all = self.delayed.iter().map(|(key, delayed)| (key.1, &delayed.message));
        let within: BTreeMap<_, _> = all.filter(|(offset, _)| offsets.contains(offset)).collect();
        let records = within.iter().take(count).flat_map(|(&offset, message)| {
            let receipt = Receipt { position: 0, offset };
            message.encode(self.host, system_topic::DELAY_LEVELS, 0, receipt, message.born_ms)
        });
        (records.collect(), within.keys().nth(count).copied().unwrap_or(offsets.end))
    }

    /// Drops the delayed messages that are due within `due` and are `unwanted`.
    pub fn cancel(&mut self, due: Range<Time>, unwanted: impl Fn(&Delayed) -> bool) {
        let within = self.delayed.range((due.start, i64::MIN)..(due.end, i64::MIN));
        for key in within.filter(|entry| unwanted(entry.1)).map(|entry| *entry.0).collect::<Vec<_>>() {
            self.delayed_bytes -= self.delayed.remove(&key).map_or(0, |delayed| delayed.message.cost());
        }
    }

    pub fn next_due(&self) -> Time {
        self.delayed.first_key_value().map_or(Time::NEVER, |entry| entry.0.0)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Delayed> {
        let delayed = self.delayed.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
        self.delayed_bytes -= delayed.message.cost();
        Some(delayed)
    }
}
