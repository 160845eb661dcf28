//! A message's properties: `name 0x01 value 0x02`, repeated, with no escaping.

use std::borrow::Cow;

use crate::names::RETRY_PREFIX;

pub(crate) const NAME_END: u8 = 1;
pub(crate) const VALUE_END: u8 = 2;

pub(crate) const TAGS: &str = "TAGS";
pub(crate) const KEYS: &str = "KEYS";
pub(crate) const MESSAGE_ID: &str = "UNIQ_KEY";
pub(crate) const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The Go client's name for the sharding key.
pub(crate) const GO_SHARDING_KEY: &str = "SHARDING_KEY";
/// Our own, on a dead letter: how many attempts were made at it.
pub(crate) const DEAD_AFTER: &str = "ULLAGE_DEAD_AFTER";
pub(crate) const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub(crate) const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// A broker sets these two on a popped message that it brings back.
pub(crate) const FIRST_POP_TIME: &str = "1ST_POP_TIME";
pub(crate) const ORIGIN_GROUP: &str = "ORIGIN_GROUP";
pub(crate) const DELAY_LEVEL: &str = "DELAY";
pub(crate) const DELAY_MS: &str = "TIMER_DELAY_MS";
pub(crate) const DELIVER_AT_MS: &str = "TIMER_DELIVER_MS";
pub(crate) const CLUSTER: &str = "CLUSTER";
pub(crate) const REGION: &str = "MSG_REGION";
pub(crate) const TRACE_ON: &str = "TRACE_ON";
/// Where a message that waits in a system topic is bound for.
pub(crate) const REAL_TOPIC: &str = "REAL_TOPIC";
pub(crate) const REAL_QUEUE: &str = "REAL_QID";
pub(crate) const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
/// It makes a message the half message of a transaction.
pub(crate) const IS_HALF: &str = "TRAN_MSG";
pub(crate) const PRODUCER_GROUP: &str = "PGROUP";
pub(crate) const CHECK_IMMUNITY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub(crate) const CORRELATION_ID: &str = "CORRELATION_ID";
pub(crate) const REPLY_TO: &str = "REPLY_TO_CLIENT";
pub(crate) const REQUEST_TTL: &str = "TTL";

/// Whether a sender chose the name, and not a client or broker. `docs/messages.md` lists the others.
pub(crate) fn is_users(name: &[u8]) -> bool {
    !SYSTEM_NAMES.iter().any(|system| system.as_bytes() == name)
        && !SYSTEM_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

#[rustfmt::skip]
const SYSTEM_NAMES: &[&str] = &[
    TAGS, KEYS, MESSAGE_ID, SHARDING_KEY, GO_SHARDING_KEY, "WAIT", DELAY_LEVEL, "INSTANCE_ID", "EXTEND_UNIQ_INFO",
    CLUSTER, REGION, TRACE_ON, "TRACE_CONTEXT", "DUP_INFO", "BORN_TIMESTAMP", "__BORNHOST", "__CRC32#",
    "__STARTDELIVERTIME", "TRANSFER_FLAG", "CORRECTION_FLAG", "MQ2_FLAG", "MIN_OFFSET", "MAX_OFFSET",
    RETRY_TOPIC, ORIGIN_MESSAGE_ID, REAL_TOPIC, REAL_QUEUE, "RECONSUME_TIME", "MAX_RECONSUME_TIMES", "CONSUME_START_TIME",
    DEAD_AFTER, "DLQ_ORIGIN_TOPIC", "DLQ_ORIGIN_MESSAGE_ID", "POP_CK", "POP_CK_OFFSET", FIRST_POP_TIME, ORIGIN_GROUP,
    IS_HALF, PRODUCER_GROUP, CHECK_IMMUNITY, CHECK_TIMES, "TRAN_PREPARED_QUEUE_OFFSET", "__transactionId__",
    // A request's other names are words that users choose too, and they mean nothing without the first of these.
    REPLY_TO, "PUSH_REPLY_TIME",
];
const SYSTEM_PREFIXES: &[&str] = &["TIMER_", "INNER_", "__RMQ."];

pub(crate) fn sharding_key(properties: &[u8]) -> Option<&[u8]> {
    get(properties, SHARDING_KEY).or_else(|| get(properties, GO_SHARDING_KEY))
}

/// One property, as text.
pub(crate) fn text<'a>(properties: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    get(properties, name).map(String::from_utf8_lossy)
}

/// Names and values in stored order, less the pairs that Java's reader drops.
pub(crate) fn iter(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (pair, after) = split_at_byte(rest, VALUE_END);
            rest = after;
            let (name, value) = split_at_byte(pair, NAME_END);
            if !name.is_empty() && !value.is_empty() {
                return Some((name, value));
            }
        }
        None
    })
}

/// Of two equal names the later wins.
pub(crate) fn get<'a>(properties: &'a [u8], name: &str) -> Option<&'a [u8]> {
    iter(properties).filter(|pair| pair.0 == name.as_bytes()).last().map(|pair| pair.1)
}

/// The topic that a retry or a dead letter was first sent to. A broker's own copy of a record from one of POP's retry
/// topics names that topic instead, whose name ends in the right one.
pub(crate) fn retried_topic(properties: &[u8]) -> Option<&[u8]> {
    let named = get(properties, RETRY_TOPIC)?;
    let within_pop_retry_topic = || {
        let rest =
            named.strip_prefix(RETRY_PREFIX.as_bytes())?.strip_prefix(get(properties, ORIGIN_GROUP)?)?;
        rest.strip_prefix(b"_").or(rest.strip_prefix(b"+"))
    };
    within_pop_retry_topic().or(Some(named))
}

/// The caller has checked that neither part holds a separator.
pub(crate) fn push(properties: &mut String, name: &str, value: &str) {
    properties.push_str(name);
    properties.push(char::from(NAME_END));
    properties.push_str(value);
    properties.push(char::from(VALUE_END));
}

fn split_at_byte(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    match memchr::memchr(separator, bytes) {
        Some(at) => (&bytes[..at], &bytes[at + 1..]),
        None => (bytes, &[]),
    }
}

#[cfg(test)]
#[test]
fn properties_are_read_as_java_reads_them() {
    let stored = b"a\x011\x02\x01x\x02empty\x01\x02bare\x02a\x012\x02last\x01no end";
    assert_eq!(iter(stored).count(), 3);
    assert_eq!(get(stored, "a"), Some(&b"2"[..]));
    assert_eq!(get(stored, "last"), Some(&b"no end"[..]));
    assert_eq!(get(stored, "empty"), None);
}

#[cfg(test)]
#[test]
fn a_retry_is_of_the_applications_topic_even_if_it_has_been_through_one_of_pops() {
    for (named, topic) in
        [("t", "t"), ("%RETRY%g_t_u", "t_u"), ("%RETRY%g+t", "t"), ("%RETRY%g2", "%RETRY%g2")]
    {
        let stored = format!("RETRY_TOPIC\x01{named}\x02ORIGIN_GROUP\x01g\x02");
        assert_eq!(retried_topic(stored.as_bytes()), Some(topic.as_bytes()));
    }
}

#[cfg(test)]
#[test]
fn the_manual_lists_every_name_that_is_not_a_users() {
    let page = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/messages.md"));
    let listed = SYSTEM_NAMES.iter().chain(SYSTEM_PREFIXES).map(|name| format!("`{name}`"));
    assert_eq!(listed.filter(|name| !page.contains(name)).collect::<Vec<_>>(), [""; 0]);
}
