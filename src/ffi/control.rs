//! Steering and watching a running consumer.

use std::ffi::c_char;

use super::boundary::{boxed, call, duration, invalid, optional_text, owned_text, produce, text};
use super::common::ullage_error_t;
use super::constants::{ULLAGE_SEEK_FIRST, ULLAGE_SEEK_LAST, ULLAGE_SEEK_OFFSET, ULLAGE_SEEK_TIME};
use super::consumer::{handle, ullage_consumer_t};
use super::queues::ullage_queues_t;
use crate::{Position, Queue, Result, Scope};

pub(super) unsafe fn in_scope<T>(
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    act: impl FnOnce(Scope<'_>) -> Result<T>,
) -> Result<T> {
    match (optional_text(topic, "topic")?, optional_text(broker, "broker")?) {
        (None, None) => act(Scope::All),
        (Some(topic), None) => act(Scope::Topic(topic)),
        (Some(topic), Some(broker)) => act(Scope::Queue(&Queue::new(topic, broker, queue_id))),
        (None, Some(_)) => Err(invalid("a broker is named, but topic is NULL")),
    }
}

/// Sets any live option. A value that is refused leaves the old one, here and in the setters below.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set(
    consumer: Option<&ullage_consumer_t>,
    name: *const c_char,
    value: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set(text(name, "name")?, text(value, "value")?))
}

/// An option's present value.
/// Any thread; does not block; the caller frees `*value` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_get(
    consumer: Option<&ullage_consumer_t>,
    name: *const c_char,
    value: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(value, error, || handle(consumer)?.get(text(name, "name")?).map(owned_text))
}

/// Sets how many unfinished messages are held for one queue.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_queue_max_messages(
    consumer: Option<&ullage_consumer_t>,
    messages: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("queue_max_messages", &messages.to_string()))
}

/// Sets how many stored bytes of unfinished messages are held for one queue.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_queue_max_bytes(
    consumer: Option<&ullage_consumer_t>,
    bytes: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("queue_max_bytes", &bytes.to_string()))
}

/// Sets how far delivery may run ahead of a queue's committed offset.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_queue_max_span(
    consumer: Option<&ullage_consumer_t>,
    span: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("queue_max_span", &span.to_string()))
}

/// Sets the bound on all memory for messages.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_memory_budget_bytes(
    consumer: Option<&ullage_consumer_t>,
    bytes: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("memory_budget_bytes", &bytes.to_string()))
}

/// Sets how many messages are delivered a second; 0 is no limit.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_rate_limit_messages(
    consumer: Option<&ullage_consumer_t>,
    per_second: f64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("rate_limit_messages", &per_second.to_string()))
}

/// Sets how many batches are handled at once. For "auto", use ullage_consumer_set.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_set_concurrency(
    consumer: Option<&ullage_consumer_t>,
    batches: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.set("concurrency", &batches.to_string()))
}

/// Stops delivering and pulling; the member keeps its queues. The scope is everything if `topic` is NULL, a
/// whole topic if `broker` is NULL, and otherwise one queue.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_pause(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || in_scope(topic, broker, queue_id, |scope| handle(consumer)?.pause(scope)))
}

/// Undoes a pause of the same scope.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_resume(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || in_scope(topic, broker, queue_id, |scope| handle(consumer)?.resume(scope)))
}

/// Moves this member's queues to a position, one of ULLAGE_SEEK_*, and voids their unsettled tokens.
/// With `ordering`, settle those all the same: the queue waits for them, up to `drain_timeout_ms`.
/// The scope is as for ullage_consumer_pause.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_seek(
    consumer: Option<&ullage_consumer_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    position: i32,
    value: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let position = position_of(position, value)?;
        in_scope(topic, broker, queue_id, |scope| handle(consumer)?.seek(scope, position))
    })
}

pub(super) fn position_of(position: i32, value: i64) -> Result<Position> {
    match position {
        ULLAGE_SEEK_FIRST => Ok(Position::First),
        ULLAGE_SEEK_LAST => Ok(Position::Last),
        ULLAGE_SEEK_OFFSET => Ok(Position::Offset(value)),
        ULLAGE_SEEK_TIME => Ok(Position::Time(value)),
        _ => Err(invalid(format!("the position {position} is none of ULLAGE_SEEK_*"))),
    }
}

/// The queues that the member reads now, sorted.
/// Any thread; does not block; the caller frees `*queues` with ullage_queues_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_assignment(
    consumer: Option<&ullage_consumer_t>,
    queues: *mut *mut ullage_queues_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(queues, error, || Ok(boxed(ullage_queues_t::owned(handle(consumer)?.assignment()?))))
}

/// The id that brokers know the member by. It gets a new one when it rejoins.
/// Any thread; does not block; the caller frees `*client_id` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_client_id(
    consumer: Option<&ullage_consumer_t>,
    client_id: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(client_id, error, || handle(consumer)?.client_id().map(owned_text))
}

/// Counters, gauges and each queue's state, as the JSON that docs/stats.md describes.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_stats(
    consumer: Option<&ullage_consumer_t>,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(consumer)?.stats().map(owned_text))
}

/// Whether the consumer works, as the JSON that docs/stats.md describes. It answers after a close or a fault too.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_health(
    consumer: Option<&ullage_consumer_t>,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || Ok(owned_text(serde_json::json!(handle(consumer)?.health()).to_string())))
}

/// The statistics as Prometheus text; docs/metrics.md lists them.
/// Any thread; does not block; the caller frees `*text` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_metrics(
    consumer: Option<&ullage_consumer_t>,
    text: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(text, error, || handle(consumer)?.metrics().map(owned_text))
}

/// Hands over all queues and leaves the group, keeping the subscriptions. After ULLAGE_ERROR_TIMED_OUT the
/// member goes on leaving.
/// Any thread; blocks up to `timeout_ms`, but with 0 or from a callback it only begins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_leave(
    consumer: Option<&ullage_consumer_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.leave(duration(timeout_ms, "timeout_ms")?))
}

/// Returns to the group after ullage_consumer_leave.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_consumer_rejoin(
    consumer: Option<&ullage_consumer_t>,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(consumer)?.rejoin())
}
