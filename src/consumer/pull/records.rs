//! What is read from each record as it arrives.

use std::hash::BuildHasher;
use std::ops::Range;

use crate::config::{Options, Ordering};
use crate::error::{Error, ErrorCode};
use crate::wire::properties;
use crate::wire::record;

/// Callers return this themselves: a record inside a `Result` is copied through memory, which costs more than parsing it.
#[cold]
pub(super) fn malformed_record() -> Error {
    Error::new(ErrorCode::Protocol, "the reply holds a malformed record")
}

/// Whether the offsets in a reply's records rise, and lie within what the reply covers. A broker that has rebuilt
/// a queue's index can serve records that state other offsets than their places.
pub(super) fn states_true_offsets(records: &[u8], mut covered: Range<i64>) -> bool {
    record::stated_offsets(records).all(|offset| {
        let is_in_place = covered.contains(&offset);
        covered.start = offset.saturating_add(1);
        is_in_place
    })
}

/// Messages without a key share one, and so do keys whose hashes collide: that costs speed, never order.
#[inline]
pub(super) fn ordering_key(stored: &[u8], options: &Options) -> u64 {
    if options.ordering != Ordering::Key {
        return 0;
    }
    rustc_hash::FxBuildHasher.hash_one(key_of(stored, options))
}

pub(super) fn key_of<'a>(stored: &'a [u8], options: &Options) -> Option<&'a [u8]> {
    match options.ordering_key_property.as_str() {
        "" => [properties::SHARDING_KEY, properties::GO_SHARDING_KEY, properties::KEYS]
            .into_iter()
            .find_map(|name| properties::get(stored, name)),
        name => properties::get(stored, name),
    }
}
