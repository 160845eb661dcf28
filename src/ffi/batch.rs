//! Received messages, read field by field.

use std::borrow::Cow;
use std::ffi::c_char;
use std::sync::OnceLock;
use std::time::Duration;

use super::boundary::{array, call, duration, free, invalid, lossy_text, read, required, text};
use super::common::{ullage_error_t, ullage_view_t};
use super::constants::{ULLAGE_ACK, ULLAGE_DEAD_LETTER, ULLAGE_RELEASE, ULLAGE_RETRY};
use super::producer::ullage_message_t;
use crate::wire::properties;
use crate::{Batch, Message, Outcome, Result};

/// Messages that were delivered together, numbered from 0. They count against the memory budget until the
/// batch is freed. Their text is as the sender wrote it, so it may not be UTF-8.
///
/// A reply to a request, and the half message of a check, each come as a batch of one that belongs to no consumer.
pub struct ullage_batch_t {
    pub(super) batch: Batch,
    /// Made only if one of them is asked for.
    spelled: OnceLock<Vec<Spelled>>,
    is_lent: bool,
    /// A test passes it to a callback, which may report a failure as on a lent one.
    is_for_test: bool,
    /// Why the callback that borrowed it failed.
    failure: Option<String>,
}

/// The texts of a message that its record does not hold.
struct Spelled {
    id: String,
    offset_id: String,
    born_host: String,
    store_host: String,
}

impl ullage_batch_t {
    pub(super) fn new(batch: Batch) -> ullage_batch_t {
        ullage_batch_t { batch, spelled: OnceLock::new(), is_lent: false, is_for_test: false, failure: None }
    }

    pub(super) fn for_test(batch: Batch) -> ullage_batch_t {
        ullage_batch_t { is_for_test: true, ..ullage_batch_t::new(batch) }
    }

    /// Fails with the reason that the borrower reported, if any.
    #[inline]
    pub(super) fn lend<T>(
        batch: &mut Batch,
        borrow: impl FnOnce(*mut ullage_batch_t) -> T,
    ) -> std::result::Result<T, String> {
        let mut lent = ullage_batch_t { is_lent: true, ..ullage_batch_t::new(std::mem::take(batch)) };
        let result = borrow(&raw mut lent);
        *batch = lent.batch;
        lent.failure.map_or(Ok(result), Err)
    }
}

#[inline]
pub(super) fn parse_outcome(outcome: i32, delay_ms: i64) -> Result<Outcome> {
    match (outcome, duration(delay_ms, "delay_ms")?) {
        (ULLAGE_ACK, _) => Ok(Outcome::Ack),
        (ULLAGE_RETRY, Duration::ZERO) => Ok(Outcome::Retry),
        (ULLAGE_RETRY, delay) => Ok(Outcome::RetryAfter(delay)),
        (ULLAGE_DEAD_LETTER, _) => Ok(Outcome::DeadLetter),
        (ULLAGE_RELEASE, _) => Ok(Outcome::Release),
        _ => Err(invalid(format!("{outcome} is not an outcome"))),
    }
}

pub(super) fn number_of(outcome: Outcome) -> i32 {
    match outcome {
        Outcome::Ack => ULLAGE_ACK,
        Outcome::Retry | Outcome::RetryAfter(_) => ULLAGE_RETRY,
        Outcome::DeadLetter => ULLAGE_DEAD_LETTER,
        Outcome::Release => ULLAGE_RELEASE,
    }
}

#[inline]
fn field<T: Default>(batch: Option<&ullage_batch_t>, index: usize, pick: impl FnOnce(&Message) -> T) -> T {
    read(|| batch?.batch.get(index).map(pick))
}

fn spelled(
    batch: Option<&ullage_batch_t>,
    index: usize,
    pick: impl FnOnce(&Spelled) -> &String,
) -> ullage_view_t {
    let spell = |message: &Message| Spelled {
        id: message.id().into(),
        offset_id: message.offset_id(),
        born_host: message.born_host().to_string(),
        store_host: message.store_host().to_string(),
    };
    read(|| {
        let ullage_batch_t { batch, spelled, .. } = batch?;
        Some(ullage_view_t::of(pick(spelled.get_or_init(|| batch.iter().map(spell).collect()).get(index)?)))
    })
}

pub(super) fn message_at(batch: Option<&ullage_batch_t>, index: usize) -> Result<&Message> {
    let batch = &required(batch, "batch")?.batch;
    batch.get(index).ok_or_else(|| {
        invalid(format!("the index {index} is not among the batch's {} messages", batch.len()))
    })
}

fn property(message: &Message, name: &str) -> ullage_view_t {
    message.raw_property(name).map(ullage_view_t::of).unwrap_or_default()
}

/// How many messages it has.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_count(batch: Option<&ullage_batch_t>) -> usize {
    read(|| Some(batch?.batch.len()))
}

/// What settles this delivery. It is never 0.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_token(batch: Option<&ullage_batch_t>, index: usize) -> u64 {
    field(batch, index, |message| message.token().0)
}

/// The body, inflated if it was compressed.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_body(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| ullage_view_t::of(message.body()))
}

/// The topic that it was sent to, also when it comes as a retry.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_topic(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| ullage_view_t::of(message.topic()))
}

/// Its tag, or nothing.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_tags(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| property(message, properties::TAGS))
}

/// Its keys, joined by spaces, or nothing.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_keys(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| property(message, properties::KEYS))
}

/// The id that its sender gave it, or else one that says where it was first stored. Retries keep it.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_id(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| match message.id() {
        Cow::Borrowed(id) => ullage_view_t::of(id),
        Cow::Owned(_) => spelled(batch, index, |it| &it.id),
    })
}

/// The broker's id, which says where this record lies. Each retry through the broker has another.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_offset_id(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    spelled(batch, index, |it| &it.offset_id)
}

/// Where the broker saw it come from, as `address:port`.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_born_host(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    spelled(batch, index, |it| &it.born_host)
}

/// The broker that stored it, as `address:port`.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_store_host(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    spelled(batch, index, |it| &it.store_host)
}

/// The bytes of its record, in which the body may be compressed.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_stored_size(batch: Option<&ullage_batch_t>, index: usize) -> usize {
    field(batch, index, Message::stored_size)
}

/// The key that its order was kept by, or nothing.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_sharding_key(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| {
        ullage_view_t::of(properties::sharding_key(message.raw_properties()).unwrap_or_default())
    })
}

/// The topic of the queue that it was read from: for a retry through the broker, the group's retry topic.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_queue_topic(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| ullage_view_t::of(&message.queue().topic))
}

/// The broker of that queue.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_broker(batch: Option<&ullage_batch_t>, index: usize) -> ullage_view_t {
    field(batch, index, |message| ullage_view_t::of(&message.queue().broker))
}

/// The number of that queue.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_queue_id(batch: Option<&ullage_batch_t>, index: usize) -> i32 {
    field(batch, index, |message| message.queue().id)
}

/// Its place in that queue.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_offset(batch: Option<&ullage_batch_t>, index: usize) -> i64 {
    field(batch, index, Message::offset)
}

/// 1 at the first delivery, and one more with each retry.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_attempt(batch: Option<&ullage_batch_t>, index: usize) -> u32 {
    field(batch, index, Message::attempt)
}

/// The number that its sender gave it.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_flag(batch: Option<&ullage_batch_t>, index: usize) -> i32 {
    field(batch, index, Message::flag)
}

/// When it was sent, in Unix milliseconds by the sender's clock.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_born_ms(batch: Option<&ullage_batch_t>, index: usize) -> i64 {
    field(batch, index, Message::born_ms)
}

/// When it was stored, in Unix milliseconds by the broker's clock.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_batch_stored_ms(batch: Option<&ullage_batch_t>, index: usize) -> i64 {
    field(batch, index, Message::stored_ms)
}

/// The value of one property, or nothing.
/// Any thread; does not block; the view is the batch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_property(
    batch: Option<&ullage_batch_t>,
    index: usize,
    name: *const c_char,
) -> ullage_view_t {
    read(|| Some(property(batch?.batch.get(index)?, text(name, "name").ok()?)))
}

/// Gives a message's property number `position`, from 0, or returns false and writes nothing if there is
/// none. RocketMQ's own properties are included.
/// Any thread; does not block; the views are the batch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_property_at(
    batch: Option<&ullage_batch_t>,
    index: usize,
    position: usize,
    name: *mut ullage_view_t,
    value: *mut ullage_view_t,
) -> bool {
    read(|| {
        let found = properties::iter(batch?.batch.get(index)?.raw_properties()).nth(position)?;
        for (output, part) in [(name, found.0), (value, found.1)] {
            if !output.is_null() {
                output.write(ullage_view_t::of(part));
            }
        }
        Some(true)
    })
}

/// Whether a property's name, of `size` bytes, is one that senders choose. The others are set by clients and brokers.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_property_is_users(name: *const c_char, size: usize) -> bool {
    read(|| array(name.cast(), size, "name").ok().map(|name| !name.is_empty() && properties::is_users(name)))
}

/// Makes `*message` a copy of a received message: its body, flag, tag, keys, sharding key and user properties. Its id,
/// its delay, and all that belongs to a retry, a transaction or a request are left behind.
/// Set `struct_size` and `topic` yourself. The other fields stay as they are, and replace what is copied.
/// Any thread; does not block; the copy points into the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_copy_to(
    batch: Option<&ullage_batch_t>,
    index: usize,
    message: *mut ullage_message_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let received = message_at(batch, index)?;
        if message.is_null() || message.cast::<usize>().read() < size_of::<ullage_message_t>() {
            return Err(invalid("the message is NULL, or its struct_size was not set with sizeof"));
        }
        let (body, stored, copy) = (received.body(), received.raw_properties(), &mut *message);
        copy.body = body.as_ptr().cast();
        copy.body_size = body.len();
        copy.flag = received.flag();
        copy.copy_of = stored.as_ptr().cast();
        copy.copy_of_size = stored.len();
        Ok(())
    })
}

/// Gives one message an outcome of its own, in place of the one that the callback returns or that
/// ullage_consumer_settle_batch is given.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_set_outcome(
    batch: Option<&mut ullage_batch_t>,
    index: usize,
    outcome: i32,
    delay_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        message_at(batch.as_deref(), index)?;
        required(batch, "batch")?.batch.set_outcome(index, parse_outcome(outcome, delay_ms)?);
        Ok(())
    })
}

/// Says why the callback that was given this batch failed. Once that returns, `reason` becomes an error event
/// with ULLAGE_ERROR_HANDLER_FAILED, and its result counts as ULLAGE_RETRY. `reason` need not be UTF-8.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_report_failure(
    batch: Option<&mut ullage_batch_t>,
    reason: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (batch, reason) = (required(batch, "batch")?, lossy_text(reason, "reason")?);
        if !batch.is_lent && !batch.is_for_test {
            return Err(invalid("the batch was polled, and not given to a callback"));
        }
        batch.failure = Some(reason);
        Ok(())
    })
}

/// Frees a batch that came through a `batch` output. That settles nothing. A callback's batch is left alone.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_free(batch: *mut ullage_batch_t) {
    if batch.as_ref().is_some_and(|batch| !batch.is_lent) {
        free(batch)
    }
}
