//! Reading without a group.

use std::ffi::{c_char, c_int};

use super::batch::ullage_batch_t;
use super::boundary::{Descriptor, boxed, call, duration, free, owned_text, produce, required, text};
use super::common::ullage_error_t;
use super::config::ullage_config_t;
use super::control::{in_scope, position_of};
use super::event::ullage_event_t;
use super::queues::ullage_queues_t;
use crate::{Position, Queue, Reader, Result};

/// Reads queues without a group. It registers nowhere, commits nothing and leaves nothing on the brokers.
pub struct ullage_reader_t(Reader);

fn handle(reader: Option<&ullage_reader_t>) -> Result<&Reader> {
    required(reader, "reader").map(|reader| &reader.0)
}

fn end_of(position: i32, value: i64) -> Result<Option<Position>> {
    (position != 0).then(|| position_of(position, value)).transpose()
}

/// Makes a reader. It needs the option `name_servers`, takes no notice of `group`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*reader` with ullage_reader_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_new(
    config: Option<&ullage_config_t>,
    reader: *mut *mut ullage_reader_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(reader, error, || Ok(boxed(ullage_reader_t(Reader::new(&required(config, "config")?.0)?))))
}

/// A topic's queues that can be read, sorted.
/// Any thread; blocks up to `request_timeout_ms` for each name server; the caller frees `*queues` with
/// ullage_queues_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_queues(
    reader: Option<&ullage_reader_t>,
    topic: *const c_char,
    queues: *mut *mut ullage_queues_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(queues, error, || {
        Ok(boxed(ullage_queues_t::owned(handle(reader)?.queues(text(topic, "topic")?)?)))
    })
}

/// A queue's offset at a position, one of ULLAGE_SEEK_*. For ULLAGE_SEEK_LAST, that of the next message that it will get.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_offset(
    reader: Option<&ullage_reader_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    position: i32,
    value: i64,
    offset: *mut i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(offset, error, || {
        let queue = Queue::new(text(topic, "topic")?, text(broker, "broker")?, queue_id);
        handle(reader)?.offset(&queue, position_of(position, value)?)
    })
}

/// Begins to read one queue, or the whole topic if `broker` is NULL, in place of any earlier reading there.
/// `tags` is "*" or tags joined by "||", and holds for the whole topic. `from` and `until` are of ULLAGE_SEEK_*. The
/// message at `until` is not read; with an `until` of 0 the reader follows what comes.
/// Any thread; blocks up to `request_timeout_ms` for each name server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_read(
    reader: Option<&ullage_reader_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    tags: *const c_char,
    from: i32,
    from_value: i64,
    until: i32,
    until_value: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (reader, _, tags) = (handle(reader)?, text(topic, "topic")?, text(tags, "tags")?);
        let (from, until) = (position_of(from, from_value)?, end_of(until, until_value)?);
        in_scope(topic, broker, queue_id, |scope| reader.read(scope, tags, from, until))
    })
}

/// As ullage_reader_read, with an SQL92 filter on properties. If the broker refuses the filter, that is an event.
/// Any thread; blocks as ullage_reader_read does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_read_sql(
    reader: Option<&ullage_reader_t>,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    expression: *const c_char,
    from: i32,
    from_value: i64,
    until: i32,
    until_value: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (reader, _, expression) =
            (handle(reader)?, text(topic, "topic")?, text(expression, "expression")?);
        let (from, until) = (position_of(from, from_value)?, end_of(until, until_value)?);
        in_scope(topic, broker, queue_id, |scope| reader.read_sql(scope, expression, from, until))
    })
}

/// Takes up to `batch_size` messages, 32 by default, which need no settling. `*batch` is NULL if the time is up, and at
/// once if the reader is at its end.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*batch` with ullage_batch_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_poll(
    reader: Option<&ullage_reader_t>,
    timeout_ms: i64,
    batch: *mut *mut ullage_batch_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(batch, error, || {
        let batch = handle(reader)?.poll(duration(timeout_ms, "timeout_ms")?)?;
        Ok(if batch.is_empty() { std::ptr::null_mut() } else { boxed(ullage_batch_t::new(batch)) })
    })
}

/// Whether every reading has an end, and all before it has been polled.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_is_at_end(
    reader: Option<&ullage_reader_t>,
    is_at_end: *mut bool,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(is_at_end, error, || handle(reader)?.is_at_end())
}

/// Takes the next event; `*event` is NULL if the time is up. Failures that the reader keeps retrying, such as a broker
/// that is down, come this way. None needs an answer.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_poll_event(
    reader: Option<&ullage_reader_t>,
    timeout_ms: i64,
    event: *mut *mut ullage_event_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(event, error, || {
        let event = handle(reader)?.poll_event(duration(timeout_ms, "timeout_ms")?)?;
        Ok(event.map(|event| boxed(ullage_event_t::new(event))).unwrap_or_default())
    })
}

/// A descriptor for the host's event loop. It is readable while either poll may have something, at the end, and after a
/// close. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the reader's: do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_readiness_descriptor(
    reader: Option<&ullage_reader_t>,
    descriptor: *mut c_int,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(descriptor.cast(), error, || handle(reader)?.readiness_descriptor().map(Descriptor::new))
}

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_set(
    reader: Option<&ullage_reader_t>,
    name: *const c_char,
    value: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(reader)?.set(text(name, "name")?, text(value, "value")?))
}

/// The same JSON as ullage_consumer_stats.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_stats(
    reader: Option<&ullage_reader_t>,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(reader)?.stats().map(owned_text))
}

/// Ends all reading and disconnects. Calls that are waiting fail with ULLAGE_ERROR_CLOSED. It may be called again.
/// Any thread; blocks up to `timeout_ms` for the reading, and as long for calls under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_close(
    reader: Option<&ullage_reader_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(reader)?.close(duration(timeout_ms, "timeout_ms")?))
}

/// Frees a reader. Its batches and events stay valid, and are freed on their own.
/// One thread at a time; blocks for about a second at most, to close a reader that is still open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_reader_free(reader: *mut ullage_reader_t) {
    free(reader)
}
