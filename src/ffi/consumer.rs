//! A consumer's life, and how it receives and settles.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;
use std::time::Duration;

use super::batch::{parse_outcome, ullage_batch_t};
use super::boundary::{
    Descriptor, UserData, array, boxed, call, duration, free, offer, produce, required, text,
};
use super::common::{ullage_error_t, ullage_release_t};
use super::config::ullage_config_t;
use super::constants::ULLAGE_ACK;
use super::event::ullage_event_t;
use crate::{Batch, Consumer, Outcome, Result, Token};

/// A member of a consumer group. It joins at its first subscription.
///
/// Delivery is at least once: no offset is committed past a message that was neither acknowledged nor stored
/// again by the broker.
pub struct ullage_consumer_t(Consumer);

/// Handles a batch, on up to `concurrency` threads at once. It returns the outcome of each message that it
/// has not given one with ullage_batch_set_outcome. A number that is no outcome means ULLAGE_RETRY.
pub type ullage_batch_callback_t =
    Option<unsafe extern "C" fn(user_data: *mut c_void, batch: *mut ullage_batch_t) -> i32>;

/// Handles an event, on one thread and in order. Returning answers the event, but for ULLAGE_EVENT_ASSIGNED after
/// ullage_event_report_failure: with `confirm_assign`, that one comes again.
pub type ullage_event_callback_t =
    Option<unsafe extern "C" fn(user_data: *mut c_void, event: *mut ullage_event_t)>;

#[inline]
pub(super) fn handle(consumer: Option<&ullage_consumer_t>) -> Result<&Consumer> {
    required(consumer, "consumer").map(|consumer| &consumer.0)
}

/// Makes a consumer. It needs the options `name_servers` and `group`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*consumer` with ullage_consumer_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_new(
    config: Option<&ullage_config_t>,
    consumer: *mut *mut ullage_consumer_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(consumer, error, || Ok(boxed(ullage_consumer_t(Consumer::new(&required(config, "config")?.0)?))))
}

/// Subscribes to a topic, or changes its filter. `tags` is "*" for every message, or tags joined by "||".
/// A topic that does not exist is an event, and is awaited.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_subscribe(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    tags: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.subscribe(text(topic, "topic")?, text(tags, "tags")?))
}

/// Subscribes with an SQL92 filter on properties. If the broker refuses it, that is an event, and the topic
/// is not read.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_subscribe_sql(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    expression: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.subscribe_sql(text(topic, "topic")?, text(expression, "expression")?))
}

/// Starts to drain and hand over the topic's queues.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_unsubscribe(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.unsubscribe(text(topic, "topic")?))
}

/// Has every batch passed to `callback`, in place of ullage_consumer_poll. It succeeds once.
/// Any thread; does not block; the consumer keeps `user_data` until it calls `release_user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_start(
    consumer: Option<&ullage_consumer_t>,
    callback: ullage_batch_callback_t,
    user_data: *mut c_void,
    release_user_data: ullage_release_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let user_data = UserData::new(user_data, release_user_data);
        let callback = required(callback, "callback")?;
        handle(consumer)?.start_fallible(move |batch| {
            Ok(match ullage_batch_t::lend(batch, |lent| callback(user_data.pointer(), lent))? {
                ULLAGE_ACK => Outcome::Ack,
                other => parse_outcome(other, 0).unwrap_or(Outcome::Retry),
            })
        })
    })
}

/// Takes up to `batch_size` messages, each of which must be settled. `*batch` is NULL if the time is up, or
/// as soon as ullage_consumer_poll_event has an event that needs an answer. Once a close has ended, it fails
/// with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*batch` with ullage_batch_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_poll(
    consumer: Option<&ullage_consumer_t>,
    timeout_ms: i64,
    batch: *mut *mut ullage_batch_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(batch, error, || {
        handle(consumer)?.poll(duration(timeout_ms, "timeout_ms")?).map(boxed_unless_empty)
    })
}

/// Polls again and again without waiting, for bindings in which each call is costly. It stops when nothing is
/// ready, or once it has `max` messages or more. `*batch` holds them all, or is NULL. For limits and for order they
/// remain `*count` batches, whose sizes are written to `sizes`, which needs room for `max`.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_poll_several(
    consumer: Option<&ullage_consumer_t>,
    max: usize,
    sizes: *mut usize,
    count: *mut usize,
    batch: *mut *mut ullage_batch_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(batch, error, || {
        let count = required(count.as_mut(), "count")?;
        *count = 0;
        let (consumer, sizes) = (handle(consumer)?, required(NonNull::new(sizes), "sizes")?);
        let mut messages = Vec::new();
        while messages.len() < max {
            let next = match consumer.poll(Duration::ZERO) {
                Ok(next) if !next.is_empty() => next,
                Err(error) if messages.is_empty() => return Err(error),
                // What makes a poll fail lasts, so the next call reports it.
                _ => break,
            };
            sizes.add(*count).write(next.len());
            *count += 1;
            messages.extend(next);
        }
        Ok(boxed_unless_empty(messages.into_iter().collect()))
    })
}

fn boxed_unless_empty(batch: Batch) -> *mut ullage_batch_t {
    if batch.is_empty() { std::ptr::null_mut() } else { boxed(ullage_batch_t::new(batch)) }
}

/// Gives `count` messages one outcome, in any order, also after their batches are freed.
/// A token counts once, and not after its message has timed out or its queue was given up or sought.
/// One that does not count is no failure: `settled`, which may be NULL, gets the number that did.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_settle(
    consumer: Option<&ullage_consumer_t>,
    tokens: *const u64,
    count: usize,
    outcome: i32,
    delay_ms: i64,
    settled: *mut usize,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let settle = || {
        let tokens = array(tokens.cast::<Token>(), count, "tokens")?;
        handle(consumer)?.settle(tokens, parse_outcome(outcome, delay_ms)?)
    };
    offer(settled, error, settle, |count| count)
}

/// Like ullage_consumer_settle, with an outcome and a delay for each token. `delays_ms` may be NULL.
/// If any is refused, nothing is settled.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_settle_each(
    consumer: Option<&ullage_consumer_t>,
    tokens: *const u64,
    count: usize,
    outcomes: *const i32,
    delays_ms: *const i64,
    settled: *mut usize,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let settle = || {
        let (consumer, tokens) = (handle(consumer)?, array(tokens.cast::<Token>(), count, "tokens")?);
        let delays = array(delays_ms, if delays_ms.is_null() { 0 } else { count }, "delays_ms")?;
        let outcomes = array(outcomes, count, "outcomes")?.iter().enumerate();
        let outcomes = outcomes.map(|(at, outcome)| parse_outcome(*outcome, *delays.get(at).unwrap_or(&0)));
        let (mut done, mut settled) = (0, 0);
        for run in outcomes.collect::<Result<Vec<_>>>()?.chunk_by(Outcome::eq) {
            settled += consumer.settle(&tokens[done..][..run.len()], run[0])?;
            done += run.len();
        }
        Ok(settled)
    };
    offer(settled, error, settle, |count| count)
}

/// Like ullage_consumer_settle, for a batch from this consumer's poll. A message that was given an outcome
/// with ullage_batch_set_outcome keeps that one.
/// Any thread; does not block; the caller still frees the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_settle_batch(
    consumer: Option<&ullage_consumer_t>,
    batch: Option<&ullage_batch_t>,
    outcome: i32,
    delay_ms: i64,
    settled: *mut usize,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let settle = || {
        handle(consumer)?.settle_batch(&required(batch, "batch")?.batch, parse_outcome(outcome, delay_ms)?)
    };
    offer(settled, error, settle, |count| count)
}

/// Has every event passed to `callback`, in place of ullage_consumer_poll_event. It succeeds once.
/// A revoked queue is committed after the callback returns.
/// Any thread; does not block; the consumer keeps `user_data` until it calls `release_user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_on_event(
    consumer: Option<&ullage_consumer_t>,
    callback: ullage_event_callback_t,
    user_data: *mut c_void,
    release_user_data: ullage_release_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let user_data = UserData::new(user_data, release_user_data);
        let callback = required(callback, "callback")?;
        handle(consumer)?.on_event_fallible(move |event| {
            ullage_event_t::lend(event, |lent| callback(user_data.pointer(), lent))
        })
    })
}

/// Takes the next event; `*event` is NULL if the time is up. After a close it gives those that are left, and
/// then fails with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_poll_event(
    consumer: Option<&ullage_consumer_t>,
    timeout_ms: i64,
    event: *mut *mut ullage_event_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(event, error, || {
        let event = handle(consumer)?.poll_event(duration(timeout_ms, "timeout_ms")?)?;
        Ok(event.map(|event| boxed(ullage_event_t::new(event))).unwrap_or_default())
    })
}

/// Answers a polled event. An answer that is late, repeated or not needed changes nothing.
/// Any thread; does not block; the caller still frees the event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_answer(
    consumer: Option<&ullage_consumer_t>,
    event: Option<&ullage_event_t>,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.answer(&required(event, "event")?.event))
}

/// A descriptor for the host's event loop. It is readable while either poll may have something, and after a
/// close. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the consumer's: do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_readiness_descriptor(
    consumer: Option<&ullage_consumer_t>,
    descriptor: *mut c_int,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(descriptor.cast(), error, || handle(consumer)?.readiness_descriptor().map(Descriptor::new))
}

/// Begins to close, with `timeout_ms` to finish in. Polls go on serving the drain and events until they fail
/// with ULLAGE_ERROR_CLOSED; ullage_consumer_close then tells how it went.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_begin_close(
    consumer: Option<&ullage_consumer_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.begin_close(duration(timeout_ms, "timeout_ms")?))
}

/// Drains, commits, leaves the group and waits for callbacks to return. It may be called again.
/// ULLAGE_ERROR_DRAIN_TIMEOUT says how many messages may be delivered again; it is closed all the same.
/// Any thread; blocks up to `timeout_ms` and a moment more, but from a callback it only begins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_close(
    consumer: Option<&ullage_consumer_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.close(duration(timeout_ms, "timeout_ms")?))
}

/// Frees a consumer. Its batches and events stay valid, and are freed on their own.
/// One thread at a time; blocks for about a second at most, to close a consumer that is still open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_free(consumer: *mut ullage_consumer_t) {
    free(consumer)
}
