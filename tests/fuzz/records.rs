//! Stored records, and what they hold: batches, properties, compressed bodies and traces.

use std::time::Duration;

use super::{Parser, Target, texts};
use crate::wire::codec::Codec;
use crate::wire::flatten::flatten;
use crate::wire::record::{
    BATCH, Glance, Head, NEEDS_UNWRAPPING, NewRecord, Record, socket_address, stated_offsets,
};
use crate::wire::reply::ReplyTo;
use crate::wire::trace::{AttemptResult, MessageType, Publication, Traced};
use crate::wire::trace_reading::records_about;
use crate::wire::{properties, transaction};

const PROPERTIES: &str = "TAGS\x01paid\x02KEYS\x01a b\x02RETRY_TOPIC\x01%RETRY%g_T\x02ORIGIN_GROUP\x01g\x02\
                          ULLAGE_DEAD_AFTER\x011\x02CORRELATION_ID\x017\x02REPLY_TO_CLIENT\x01i\x02";
const INFLATED_MAX_BYTES: usize = 1 << 16;

pub(super) const TARGET: Target = Target {
    name: "records",
    parsers: &[
        Parser::new("record", records, one_record),
        Parser::new("reply", || vec![records().concat()], reply),
        // The fuzzer could not guess the CRC that a batch needs.
        Parser::new("batch", || vec![entries()], |input| reply(&batch(input))),
        Parser::new("properties", || texts(&[PROPERTIES]), stored_properties),
        Parser::new("zlib", || compressed(Codec::Zlib), |input| inflate(Codec::Zlib, input)),
        Parser::new("lz4", || compressed(Codec::Lz4), |input| inflate(Codec::Lz4, input)),
        Parser::new("zstd", || compressed(Codec::Zstd), |input| inflate(Codec::Zstd, input)),
        Parser::new("trace", traces, |input| records_about(&String::from_utf8_lossy(input), "A").count() > 0),
    ],
};

pub(super) fn record(sys_flag: i32, body: &[u8]) -> NewRecord<'_> {
    let host = ([127, 0, 0, 1], 1).into();
    NewRecord {
        topic: "T",
        queue_id: 3,
        queue_offset: 41,
        commit_log_offset: 4660,
        flag: 0,
        sys_flag,
        born_ms: 1000,
        born_host: host,
        store_ms: 2000,
        store_host: host,
        reconsume_times: 2,
        body,
        properties: PROPERTIES.as_bytes(),
    }
}

fn records() -> Vec<Vec<u8>> {
    let (topic, host) = (&"T".repeat(130), "[::1]:1".parse().unwrap());
    let wide = NewRecord { topic, born_host: host, store_host: host, ..record(Codec::Lz4.sys_flag(), b"") };
    vec![record(0, b"body").encode(), wide.encode(), batch(&entries())]
}

fn entries() -> Vec<u8> {
    [&[0; 16][..], &4u32.to_be_bytes(), b"body", &7u16.to_be_bytes(), b"TAGS\x01a\x02"].concat().repeat(6)
}

fn batch(entries: &[u8]) -> Vec<u8> {
    record(BATCH | NEEDS_UNWRAPPING, entries).encode()
}

/// The quick readers, which check nothing, agree with the full one.
fn one_record(input: &[u8]) -> bool {
    let Some(record) = Record::parse(input) else { return false };
    let (head, glance) = (record.head, Glance(input));
    assert!(head.size <= input.len() && Head::parse(input).unwrap().size == head.size);
    assert_eq!((glance.queue_offset(), glance.sys_flag()), (head.queue_offset, head.sys_flag));
    assert_eq!((glance.body(), glance.crc_matches()), (record.body, record.crc_matches()));
    assert_eq!(stated_offsets(input).next(), Some(head.queue_offset));
    assert!(record.failed_attempts() <= head.reconsume_times.max(0) as u32);
    std::hint::black_box((socket_address(head.born_host), head.offset_message_id(), record.first_topic()));
    transaction::resume(&record);
    record.crc_matches()
}

/// A reply is flattened to whole records, in no more bytes than it had.
fn reply(input: &[u8]) -> bool {
    let Ok(flattened) = flatten(input, 42, 4, 0) else { return false };
    let mut rest = &flattened.records[..];
    assert!(rest.len() <= input.len());
    while !rest.is_empty() {
        let head = Record::parse(rest).expect("a whole record").head;
        assert!(!head.holds_batch());
        rest = &rest[head.size..];
    }
    true
}

fn stored_properties(input: &[u8]) -> bool {
    assert!(properties::iter(input).all(|(name, value)| !name.is_empty() && !value.contains(&2)));
    properties::retried_topic(input).is_some() & ReplyTo::of(input).is_ok()
}

fn compressed(codec: Codec) -> Vec<Vec<u8>> {
    let body: Vec<u8> = (0..3000u32).map(|at| (at % 251) as u8).collect();
    [10, 3000].map(|len| codec.compress(&body[..len]).unwrap()).into()
}

/// As a consumer does: with a guess at the size, and then with each size that it is told.
fn inflate(codec: Codec, input: &[u8]) -> bool {
    let mut room = 2000;
    while let Ok(len @ ..=INFLATED_MAX_BYTES) = codec.inflate(input, &mut vec![0; room], INFLATED_MAX_BYTES) {
        if len <= room {
            return true;
        }
        room = len;
    }
    false
}

fn traces() -> Vec<Vec<u8>> {
    let (message, took) = (Traced { id: "A".into(), ..Traced::default() }, Duration::from_millis(3));
    let send = Publication {
        began_ms: 1,
        took,
        address: "broker:1",
        body_len: 4,
        message_type: MessageType::Normal,
        offset_id: "B",
        is_safe: true,
    };
    let traces = [
        message.published("g", &send),
        message.attempt_began("g", "7", 2, 5),
        message.attempt_ended("g", "7", (took, AttemptResult::Failed), 8),
    ];
    texts(&[traces.map(|trace| trace.line).concat()])
}
