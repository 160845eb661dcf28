//! The Java client's strategies, with its results. Each returns positions in the sorted queues.
//!
//! `place` is the first position of the caller's id among the sorted ids, repeats included.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use md5::{Digest, Md5};

use super::Offered;

/// Java orders strings by UTF-16 code unit.
pub(super) fn compare(a: &str, b: &str) -> Ordering {
    if a.is_ascii() && b.is_ascii() { a.cmp(b) } else { a.encode_utf16().cmp(b.encode_utf16()) }
}

pub(super) fn averagely(queues: usize, members: usize, place: usize) -> Range<usize> {
    let start = |place: usize| place * (queues / members) + place.min(queues % members);
    start(place)..start(place + 1)
}

pub(super) fn fixed(queues: &[&Offered], listed: &[(String, i32)]) -> Vec<usize> {
    positions(queues, |Offered { queue, .. }| {
        listed.iter().any(|(broker, id)| *id == queue.id && *broker == queue.broker)
    })
}

pub(super) fn consistent_hash(queues: &[&Offered], members: &[String], me: &str, points: u32) -> Vec<usize> {
    let mut ring: BTreeMap<u32, &str> = BTreeMap::new();
    for run in members.chunk_by(|a, b| a == b) {
        // A repeated id numbers its points onward from those that it holds.
        let mut held = 0_u64;
        for member in run {
            let numbers = held..held + u64::from(points);
            for number in numbers {
                let replaced = ring.insert(ring_hash(&format!("{member}-{number}")), member);
                held += u64::from(replaced != Some(member));
            }
        }
    }
    positions(queues, |Offered { queue, .. }| {
        let (topic, broker, id) = (&queue.topic, &queue.broker, queue.id);
        let hash = ring_hash(&format!("MessageQueue [topic={topic}, brokerName={broker}, queueId={id}]"));
        ring.range(hash..).chain(&ring).next().is_some_and(|(_, owner)| *owner == me)
    })
}

fn ring_hash(key: &str) -> u32 {
    let digest = Md5::digest(key);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

pub(super) fn machine_room(
    queues: &[&Offered],
    members: usize,
    place: usize,
    rooms: &[String],
) -> Vec<usize> {
    let kept = positions(queues, |offered| {
        // Java's split drops empty parts at the end.
        let parts = offered.queue.broker.trim_end_matches('@').split_once('@');
        parts.is_some_and(|(room, name)| !name.contains('@') && rooms.iter().any(|listed| listed == room))
    });
    let each = kept.len() / members;
    kept[place * each..(place + 1) * each].iter().chain(kept.get(members * each + place)).copied().collect()
}

/// Java's "machine room nearby" around `averagely`. Java refuses an empty zone; here it is one like any other.
pub(super) fn nearby(queues: &[&Offered], member_zones: &[&str], place: usize) -> Vec<usize> {
    let mut zones: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (position, offered) in queues.iter().enumerate() {
        zones.entry(offered.zone.to_ascii_lowercase()).or_default().push(position);
    }
    let mut share = Vec::new();
    for (zone, local) in &zones {
        let residents = positions(member_zones, |theirs| theirs.eq_ignore_ascii_case(zone));
        if residents.is_empty() {
            share.extend(&local[averagely(local.len(), member_zones.len(), place)]);
        } else if let Ok(local_place) = residents.binary_search(&place) {
            share.extend(&local[averagely(local.len(), residents.len(), local_place)]);
        }
    }
    share
}

fn positions<T: ?Sized>(items: &[&T], wanted: impl Fn(&T) -> bool) -> Vec<usize> {
    (0..items.len()).filter(|&position| wanted(items[position])).collect()
}
