//! Sending.

use std::ffi::{c_char, c_int, c_void};

use super::boundary::{
    Descriptor, UserData, array, boxed, call, duration, free, invalid, null, offer, optional_text,
    owned_text, produce, required, sized, sized_array, text,
};
use super::common::{ullage_error_t, ullage_release_t};
use super::config::ullage_config_t;
use super::consumer::ullage_event_callback_t;
use super::event::ullage_event_t;
use super::queues::ullage_queues_t;
use super::results::{Finished, ullage_results_t};
use crate::{OutgoingMessage, Producer, Queue, Result, SendReceipt, SendResult};

/// Sends messages. A send that fails at once has no later result.
pub struct ullage_producer_t(Producer);

/// Returns the index of the queue for a message. It runs inside the send, on the caller's thread.
pub type ullage_choose_queue_t =
    Option<unsafe extern "C" fn(user_data: *mut c_void, queues: *const ullage_queues_t) -> usize>;

/// Handles the results of asynchronous sends, on one thread.
pub type ullage_results_callback_t =
    Option<unsafe extern "C" fn(user_data: *mut c_void, results: *const ullage_results_t)>;

/// A message to send. Start from zeros, which mean "none", and set `struct_size`, `topic` and the body.
/// Unless a key, a broker or a function says otherwise, it goes to the topic's next queue in turn.
#[repr(C)]
pub struct ullage_message_t {
    /// `sizeof(ullage_message_t)`.
    pub struct_size: usize,
    /// Required.
    pub topic: *const c_char,
    /// Any bytes.
    pub body: *const c_void,
    /// At least 1.
    pub body_size: usize,
    /// The one tag that subscriptions filter by.
    pub tags: *const c_char,
    /// Keys to look it up by, separated by spaces.
    pub keys: *const c_char,
    /// Messages of one sharding key are stored in order, in the queue that Java's hash selector picks.
    pub sharding_key: *const c_char,
    /// A name, its value, the next name, and so on. None may be empty or hold the bytes 1 or 2.
    pub properties: *const *const c_char,
    /// The number of pairs.
    pub property_count: usize,
    /// Sends to the queue `queue_id` of this broker and no other.
    pub broker: *const c_char,
    /// Or to the queue that this picks from those of ullage_producer_queues.
    pub choose_queue: ullage_choose_queue_t,
    /// For `choose_queue`.
    pub user_data: *mut c_void,
    /// Delays delivery by this long. It needs RocketMQ 5.
    pub delay_ms: i64,
    /// Or until this time, in Unix milliseconds. It needs RocketMQ 5.
    pub deliver_at_ms: i64,
    /// Or by one of the broker's levels, from 1 to 18.
    pub delay_level: u32,
    /// See `broker`.
    pub queue_id: i32,
    /// A number that brokers store and do not read.
    pub flag: i32,
    /// Must be 0.
    pub reserved: i32,
    /// For a copy: the properties of a received message, as ullage_batch_copy_to or a packed table gives them. It gets
    /// their tag, keys, sharding key and user properties, but for those that the fields above set.
    pub copy_of: *const c_char,
    /// In bytes.
    pub copy_of_size: usize,
}

impl ullage_message_t {
    unsafe fn chooser(&self) -> Option<impl Fn(&[Queue]) -> usize + Sync + use<>> {
        let (choose, user_data) = (self.choose_queue?, UserData::new(self.user_data, None));
        Some(move |queues: &[Queue]| choose(user_data.pointer(), &ullage_queues_t::borrowed(queues)))
    }

    unsafe fn parse<'a>(
        &self,
        chooser: Option<&'a (impl Fn(&[Queue]) -> usize + Sync)>,
    ) -> Result<OutgoingMessage<'a>> {
        if self.reserved != 0 {
            return Err(invalid("a message's reserved field must be 0"));
        }
        let body = array(self.body.cast::<u8>(), self.body_size, "body")?;
        let mut message = OutgoingMessage::new(text(self.topic, "topic")?, body).flag(self.flag);
        if self.copy_of_size > 0 {
            message = message.inheriting(array(self.copy_of.cast(), self.copy_of_size, "copy_of")?);
        }
        let given = |text, name| optional_text(text, name).map(|text| text.filter(|text| !text.is_empty()));
        if let Some(tags) = given(self.tags, "tags")? {
            message = message.tags(tags);
        }
        if let Some(keys) = given(self.keys, "keys")? {
            message = message.keys(keys);
        }
        if let Some(sharding_key) = given(self.sharding_key, "sharding_key")? {
            message = message.sharding_key(sharding_key);
        }
        let pairs = array(self.properties.cast::<[*const c_char; 2]>(), self.property_count, "properties")?;
        for &[name, value] in pairs {
            message = message.property(text(name, "a property's name")?, text(value, "a property's value")?);
        }
        message = match (optional_text(self.broker, "broker")?, chooser) {
            (None, _) if self.queue_id != 0 => return Err(invalid("queue_id is set, but broker is NULL")),
            (None, None) => message,
            (Some(broker), None) => message.queue(broker, self.queue_id),
            (None, Some(chooser)) => message.choose_queue(chooser),
            (Some(_), Some(_)) => return Err(invalid("a message takes broker or choose_queue, not both")),
        };
        match (self.delay_ms, self.deliver_at_ms, self.delay_level) {
            (0, 0, level) => Ok(message.delay_level(level)),
            (delay, 0, 0) => Ok(message.delay(duration(delay, "delay_ms")?)),
            (0, time, 0) => Ok(message.deliver_at_ms(time)),
            _ => Err(invalid("a message takes only one of delay_ms, deliver_at_ms and delay_level")),
        }
    }
}

pub(super) unsafe fn with_messages<T>(
    first: *const ullage_message_t,
    count: usize,
    send: impl FnOnce(&[OutgoingMessage<'_>]) -> Result<T>,
) -> Result<T> {
    if first.is_null() {
        return Err(null("the message"));
    }
    if count == 1 {
        let message = sized(first, "a message")?;
        return send(&[message.parse(message.chooser().as_ref())?]);
    }
    let given = sized_array(first, count, "a message")?;
    let choosers: Vec<_> = given.iter().map(|message| message.chooser()).collect();
    let parsed = given.iter().zip(&choosers).map(|(message, chooser)| message.parse(chooser.as_ref()));
    send(&parsed.collect::<Result<Vec<_>>>()?)
}

pub(super) fn handle(producer: Option<&ullage_producer_t>) -> Result<&Producer> {
    required(producer, "producer").map(|producer| &producer.0)
}

fn tagged(results: Vec<SendResult>) -> ullage_results_t {
    ullage_results_t::new(results.into_iter().map(Finished::of))
}

/// Of a synchronous call, tagged from 0.
pub(super) fn listed(receipts: impl IntoIterator<Item = SendReceipt>) -> *mut ullage_results_t {
    let finished =
        (0..).zip(receipts).map(|(tag, receipt)| Finished { tag, result: Ok(receipt), reply: None });
    boxed(ullage_results_t::new(finished))
}

/// Makes a producer. It needs the option `name_servers`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*producer` with ullage_producer_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_new(
    config: Option<&ullage_config_t>,
    producer: *mut *mut ullage_producer_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(producer, error, || Ok(boxed(ullage_producer_t(Producer::new(&required(config, "config")?.0)?))))
}

/// Sends `count` messages and waits until they are stored. `results` may be NULL.
/// More than one make a batch, stored in one queue or not at all: they share a topic and any sharding key
/// or queue, and are neither compressed nor delayed.
/// Any thread; blocks up to `send_timeout_ms`; the caller frees `*results` with ullage_results_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_send(
    producer: Option<&ullage_producer_t>,
    messages: *const ullage_message_t,
    count: usize,
    results: *mut *mut ullage_results_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let send = || with_messages(messages, count, |messages| handle(producer)?.send_batch(messages));
    offer(results, error, send, listed)
}

/// Copies a message, or a batch, into the send buffer. Exactly one result follows for each message, by poll
/// or callback, tagged `first_tag`, `first_tag + 1` and so on. A result takes room until it is collected.
/// Any thread; blocks up to `wait_ms` for room, and then fails with ULLAGE_ERROR_BUFFER_FULL. A topic's first
/// message with `choose_queue` also waits for a name server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_send_async(
    producer: Option<&ullage_producer_t>,
    messages: *const ullage_message_t,
    count: usize,
    first_tag: u64,
    wait_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (producer, wait) = (handle(producer)?, duration(wait_ms, "wait_ms")?);
        with_messages(messages, count, |messages| producer.send_batch_async(messages, first_tag, wait))
    })
}

/// Sends a message that the broker does not answer. It can be lost or reordered without notice.
/// Any thread; blocks as ullage_producer_send_async does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_send_one_way(
    producer: Option<&ullage_producer_t>,
    message: *const ullage_message_t,
    wait_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (producer, wait) = (handle(producer)?, duration(wait_ms, "wait_ms")?);
        with_messages(message, 1, |messages| producer.send_one_way(&messages[0], wait))
    })
}

/// Cancels a timed message by the handle of ullage_results_recall_handle, with every copy that a retry has left.
/// It may be called again, and by any producer. Once the message is due, it fails with ULLAGE_ERROR_INVALID_STATE.
/// Any thread; blocks up to `send_timeout_ms` for each request, of which a retried message takes several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_recall(
    producer: Option<&ullage_producer_t>,
    recall_handle: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(producer)?.recall(text(recall_handle, "recall_handle")?))
}

/// Takes up to `max` results of asynchronous sends; `*results` is NULL if the time is up. Once the producer
/// is closed and all are taken, it fails with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*results` with ullage_results_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_poll(
    producer: Option<&ullage_producer_t>,
    max: usize,
    timeout_ms: i64,
    results: *mut *mut ullage_results_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(results, error, || {
        let results = handle(producer)?.poll(max, duration(timeout_ms, "timeout_ms")?)?;
        Ok(if results.is_empty() { std::ptr::null_mut() } else { boxed(tagged(results)) })
    })
}

/// Has all asynchronous results passed to `callback`, in place of ullage_producer_poll. It succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_on_results(
    producer: Option<&ullage_producer_t>,
    callback: ullage_results_callback_t,
    user_data: *mut c_void,
    release_user_data: ullage_release_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let user_data = UserData::new(user_data, release_user_data);
        let callback = required(callback, "callback")?;
        handle(producer)?.on_results_fallible(move |results| {
            tagged(results).lend(|lent| callback(user_data.pointer(), lent))
        })
    })
}

/// Takes the next event, an error or a line for the log; `*event` is NULL if the time is up. After a close it
/// gives those that are left, and then fails with ULLAGE_ERROR_CLOSED. Events that are never taken do no harm.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_poll_event(
    producer: Option<&ullage_producer_t>,
    timeout_ms: i64,
    event: *mut *mut ullage_event_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(event, error, || {
        let event = handle(producer)?.poll_event(duration(timeout_ms, "timeout_ms")?)?;
        Ok(event.map(|event| boxed(ullage_event_t::new(event))).unwrap_or_default())
    })
}

/// Has every event passed to `callback`, in place of ullage_producer_poll_event. It succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_on_event(
    producer: Option<&ullage_producer_t>,
    callback: ullage_event_callback_t,
    user_data: *mut c_void,
    release_user_data: ullage_release_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let user_data = UserData::new(user_data, release_user_data);
        let callback = required(callback, "callback")?;
        handle(producer)?.on_event_fallible(move |event| {
            ullage_event_t::lend(event, |lent| callback(user_data.pointer(), lent))
        })
    })
}

/// A descriptor that is readable while ullage_producer_poll would not wait. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the producer's: do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_readiness_descriptor(
    producer: Option<&ullage_producer_t>,
    descriptor: *mut c_int,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(descriptor.cast(), error, || handle(producer)?.readiness_descriptor().map(Descriptor::new))
}

/// The topic's writable queues in Java's order. Those of a master that has gone missing keep their places.
/// Any thread; blocks for a name server at a topic's first call; the caller frees `*queues` with
/// ullage_queues_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_queues(
    producer: Option<&ullage_producer_t>,
    topic: *const c_char,
    queues: *mut *mut ullage_queues_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(queues, error, || {
        Ok(boxed(ullage_queues_t::owned(handle(producer)?.queues(text(topic, "topic")?)?)))
    })
}

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_set(
    producer: Option<&ullage_producer_t>,
    name: *const c_char,
    value: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(producer)?.set(text(name, "name")?, text(value, "value")?))
}

/// Whether the producer works, as the JSON that docs/producer.md describes. It answers after a close or a fault too.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_health(
    producer: Option<&ullage_producer_t>,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || Ok(owned_text(serde_json::json!(handle(producer)?.health()).to_string())))
}

/// Gauges and counters, as the JSON that docs/producer.md describes.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_stats(
    producer: Option<&ullage_producer_t>,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(producer)?.stats().map(owned_text))
}

/// The same figures as Prometheus text; docs/metrics.md lists them.
/// Any thread; does not block; the caller frees `*text` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_metrics(
    producer: Option<&ullage_producer_t>,
    text: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(text, error, || handle(producer)?.metrics().map(owned_text))
}

/// Waits until every earlier send or request has its result, and the callback, if any, has returned from it.
/// It also waits for brokers to take the ends of transactions. After ULLAGE_ERROR_TIMED_OUT the sends go on.
/// Any thread; blocks up to `timeout_ms`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_flush(
    producer: Option<&ullage_producer_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(producer)?.flush(duration(timeout_ms, "timeout_ms")?))
}

/// Refuses new sends, lets open transactions end, flushes and disconnects. It may be called again, and results can
/// still be polled. Sends that are left end with ULLAGE_ERROR_CLOSED, and this call with ULLAGE_ERROR_TIMED_OUT.
/// Any thread; blocks up to `timeout_ms`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_close(
    producer: Option<&ullage_producer_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(producer)?.close(duration(timeout_ms, "timeout_ms")?))
}

/// Frees a producer. Unfinished sends fail, so close it first. Results stay valid, and are freed on their own.
/// One thread at a time; blocks until its callbacks have had the last result and event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_producer_free(producer: *mut ullage_producer_t) {
    free(producer)
}
