//! Batches made by hand, for testing a callback.

use std::ffi::{c_char, c_void};

use super::batch::{number_of, ullage_batch_t};
use super::boundary::{
    array, boxed, invalid, null, optional_text, produce, read, silence_panics, sized_array, text,
};
use super::common::ullage_error_t;
use crate::{Batch, Message, Outcome, Result};

/// A received message, as a test describes it. Start from zeros, which mean "none" or the default, and set
/// `struct_size` and `topic`.
#[repr(C)]
pub struct ullage_message_fields_t {
    /// `sizeof(ullage_message_fields_t)`.
    pub struct_size: usize,
    /// These eight are as in ullage_message_t, but that the body may be empty.
    pub topic: *const c_char,
    pub body: *const c_void,
    pub body_size: usize,
    pub tags: *const c_char,
    pub keys: *const c_char,
    pub sharding_key: *const c_char,
    pub properties: *const *const c_char,
    pub property_count: usize,
    /// By default each message gets another.
    pub id: *const c_char,
    /// Its queue's broker. The default is "broker-a".
    pub broker: *const c_char,
    /// Its place in that queue.
    pub offset: i64,
    /// When it was sent and stored, in Unix milliseconds. The default is now.
    pub born_ms: i64,
    /// Its queue's number.
    pub queue_id: i32,
    /// The default is 1.
    pub attempt: u32,
    /// The number that its sender gave it.
    pub flag: i32,
    /// Must be 0.
    pub reserved: i32,
}

impl ullage_message_fields_t {
    unsafe fn build(&self) -> Result<Message> {
        if self.reserved != 0 {
            return Err(invalid("a message's reserved field must be 0"));
        }
        let given = |text, name| optional_text(text, name).map(Option::unwrap_or_default);
        let body = array(self.body.cast::<u8>(), self.body_size, "body")?;
        let mut message = Message::builder(text(self.topic, "topic")?, body)
            .tags(given(self.tags, "tags")?)
            .keys(given(self.keys, "keys")?)
            .sharding_key(given(self.sharding_key, "sharding_key")?)
            .id(given(self.id, "id")?)
            .queue(given(self.broker, "broker")?, self.queue_id)
            .offset(self.offset)
            .attempt(self.attempt.max(1))
            .flag(self.flag);
        if self.born_ms != 0 {
            message = message.born_ms(self.born_ms);
        }
        let pairs = array(self.properties.cast::<[*const c_char; 2]>(), self.property_count, "properties")?;
        for &[name, value] in pairs {
            message = message.property(text(name, "a property's name")?, text(value, "a property's value")?);
        }
        message.build()
    }
}

/// Makes a batch of `count` messages, with which a test calls a callback. It belongs to no consumer: it takes outcomes
/// and a report of failure, and settling its tokens changes nothing.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_new(
    messages: *const ullage_message_fields_t,
    count: usize,
    batch: *mut *mut ullage_batch_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(batch, error, || {
        silence_panics();
        if messages.is_null() && count > 0 {
            return Err(null("messages"));
        }
        let made: Result<Batch> =
            sized_array(messages, count, "a message")?.iter().map(|it| it.build()).collect();
        Ok(boxed(ullage_batch_t::for_test(made?)))
    })
}

/// Gives what ullage_batch_set_outcome gave a message, or returns false and writes nothing if it was given none.
/// Either output may be NULL.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_batch_outcome(
    batch: Option<&ullage_batch_t>,
    index: usize,
    outcome: *mut i32,
    delay_ms: *mut i64,
) -> bool {
    read(|| {
        let given = batch?.batch.outcome(index)?;
        if !outcome.is_null() {
            outcome.write(number_of(given));
        }
        if !delay_ms.is_null() {
            delay_ms.write(if let Outcome::RetryAfter(delay) = given { delay.as_millis() as i64 } else { 0 });
        }
        Some(true)
    })
}
