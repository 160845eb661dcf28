//! Finding messages by key, and by their place in the commit log.

use super::Cluster;
use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::state::Replica;
use super::store::Stored;
use crate::wire::{java_hash, properties};

const PAGE_MAX: usize = 64;
const UNIQUE_KEY_PAGE: usize = 32;

/// The index knows only this of a topic and a key.
fn index_hash(topic: &[u8], key: &str) -> i32 {
    java_hash(&format!("{}#{key}", String::from_utf8_lossy(topic))).checked_abs().unwrap_or(0)
}

/// A record has an entry in the index for its id, and for each of its keys.
fn entries_with_hash(stored: &Stored, hash: i32) -> usize {
    let Some(record) = stored.record() else { return 0 };
    let [id, keys] = [properties::MESSAGE_ID, properties::KEYS]
        .map(|name| properties::text(record.properties, name).unwrap_or_default());
    let indexed = keys.split(' ').chain([&*id]).filter(|key| !key.is_empty());
    indexed.filter(|key| index_hash(record.topic, key) == hash).count()
}

impl Cluster {
    /// The newest matches, oldest first, with no sign that there are more.
    pub(super) fn query_by_key(&self, at: Replica, request: &Request) -> Outcome {
        let hash = index_hash(request.text("topic")?.as_bytes(), request.text("key")?);
        let window = request.value::<i64>("beginTimestamp")?..=request.value("endTimestamp")?;
        let wanted = request.value::<usize>("maxNum")?.min(PAGE_MAX);
        let page = if request.optional("_UNIQUE_KEY_QUERY") == Some(true) { UNIQUE_KEY_PAGE } else { wanted };
        let store = &self.brokers[at.broker].store;
        // The index counts whole seconds from its first entry.
        let first_ms = store.first_store_ms.unwrap_or(0);
        let indexed_ms = |stored: &Stored| first_ms + (stored.store_ms - first_ms) / 1000 * 1000;
        let mut found: Vec<&[u8]> = (store.newest_first())
            .filter(|stored| window.contains(&indexed_ms(stored)))
            .flat_map(|stored| std::iter::repeat_n(&*stored.bytes, entries_with_hash(stored, hash)))
            .take(page)
            .collect();
        found.reverse();
        let newest = store.newest_first().find_map(Stored::record).map(|record| record.head);
        if found.is_empty() {
            return refuse(response::QUERY_NOT_FOUND, "can not find message, maybe time range not correct");
        }
        Ok(success()
            .number("indexLastUpdateTimestamp", newest.map_or(0, |head| head.store_ms))
            .number("indexLastUpdatePhyoffset", newest.map_or(0, |head| head.commit_log_offset))
            .body(found.concat()))
    }

    /// Whatever topic the request names.
    pub(super) fn view_by_position(&self, at: Replica, request: &Request) -> Outcome {
        let position = request.value("offset")?;
        match self.brokers[at.broker].store.stored_at(position) {
            Some(stored) => Ok(success().body(stored.bytes.to_vec())),
            None => refuse(response::SYSTEM_ERROR, format!("can not find message by the offset, {position}")),
        }
    }
}
