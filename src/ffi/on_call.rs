//! The admin's look-ups and lists, its groups, and its moves of single queues and messages.

use std::ffi::c_char;

use super::admin::{handle, owned_json, ullage_admin_t};
use super::boundary::{call, invalid, null, offer, optional_text, produce, sized, sized_array, text};
use super::common::ullage_error_t;
use super::control::{in_scope, position_of};
use crate::{Lookup, Position, Queue, Result};

/// What ullage_admin_find_messages looks for. Start from zeros, and set `struct_size` and one of the next three.
#[repr(C)]
pub struct ullage_lookup_t {
    /// `sizeof(ullage_lookup_t)`.
    pub struct_size: usize,
    /// One of a message's keys.
    pub key: *const c_char,
    /// Or the id that its sender gave it.
    pub id: *const c_char,
    /// Or the id that its broker gave it.
    pub offset_id: *const c_char,
    /// Also tells what has become of each message in this group, and its trace.
    pub group: *const c_char,
    /// Only messages stored at or after this time, in Unix milliseconds.
    pub since_ms: i64,
    /// Only messages stored at or before this time; 0 is no limit.
    pub until_ms: i64,
    /// Only the newest this many, up to 10,000; 0 is the default of 1,000.
    pub limit: u32,
    /// Must be 0.
    pub reserved: u32,
}

impl ullage_lookup_t {
    unsafe fn parse(&self) -> Result<Lookup> {
        if self.reserved != 0 {
            return Err(invalid("a look-up's reserved field must be 0"));
        }
        let (key, id) = (optional_text(self.key, "key")?, optional_text(self.id, "id")?);
        let mut lookup = match (key, id, optional_text(self.offset_id, "offset_id")?) {
            (Some(key), None, None) => Lookup::key(key),
            (None, Some(id), None) => Lookup::id(id),
            (None, None, Some(offset_id)) => Lookup::offset_id(offset_id),
            _ => return Err(invalid("a look-up takes exactly one of key, id and offset_id")),
        };
        if let Some(group) = optional_text(self.group, "group")? {
            lookup = lookup.group(group);
        }
        if self.until_ms != 0 {
            lookup = lookup.until_ms(self.until_ms);
        }
        if self.limit != 0 {
            lookup = lookup.limit(self.limit);
        }
        Ok(lookup.since_ms(self.since_ms))
    }
}

/// Where ullage_admin_reset_queues moves a group in one queue.
#[repr(C)]
pub struct ullage_queue_move_t {
    /// `sizeof(ullage_queue_move_t)`.
    pub struct_size: usize,
    /// These three name the queue.
    pub topic: *const c_char,
    pub broker: *const c_char,
    pub queue_id: i32,
    /// One of ULLAGE_SEEK_*.
    pub position: i32,
    /// The position's offset or time.
    pub value: i64,
}

impl ullage_queue_move_t {
    unsafe fn parse(&self) -> Result<(Queue, Position)> {
        let queue = Queue::new(text(self.topic, "topic")?, text(self.broker, "broker")?, self.queue_id);
        Ok((queue, position_of(self.position, self.value)?))
    }
}

/// Every match in a topic, oldest first, as a JSON array. Each has topic, broker, queue, offset, id, offset_id, tags,
/// keys, born_ms, stored_ms, born_host, properties, partial, and up to 64 KiB as body if it is UTF-8, or else as
/// body_base64. With a group, state, group_offset and trace are filled too; docs/admin.md describes them.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_find_messages(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    lookup: *const ullage_lookup_t,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || {
        if lookup.is_null() {
            return Err(null("lookup"));
        }
        let lookup = sized(lookup, "the look-up")?.parse()?;
        handle(admin)?.find_messages(text(topic, "topic")?, &lookup).map(owned_json)
    })
}

/// The users' topics in the admin's namespace, as a sorted JSON array of names. With `all`, every topic under the name
/// that brokers know: also their own, those of retries and dead letters, and those of other namespaces.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_topics(
    admin: Option<&ullage_admin_t>,
    all: bool,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.topics(all).map(owned_json))
}

/// As ullage_admin_topics, for the consumer groups that any master has.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_groups(
    admin: Option<&ullage_admin_t>,
    all: bool,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.groups(all).map(owned_json))
}

/// Creates a group with default settings on every master that lacks it. Only brokers that do not create groups by
/// themselves need this.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_create_group(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.create_group(text(group, "group")?))
}

/// What brokers hold about a group, as a JSON object with group, members, topics and brokers. Each broker has name,
/// may_consume, may_broadcast, retry_queues and max_retries. A group that no master knows is
/// ULLAGE_ERROR_GROUP_NOT_FOUND, and is not created.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_describe_group(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.describe_group(text(group, "group")?).map(owned_json))
}

/// Deletes a stopped group with its offsets, retries and dead letters. One that does not exist is no failure.
/// After a failure, call it again.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_delete_group(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.delete_group(text(group, "group")?))
}

/// As ullage_admin_reset_offsets, for `count` queues and no others, and also to ULLAGE_SEEK_OFFSET. So it can restore
/// the previous offsets that a reset gave.
/// Any thread; blocks as ullage_admin_reset_offsets does; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_reset_queues(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    moves: *const ullage_queue_move_t,
    count: usize,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let reset = || {
        if moves.is_null() && count > 0 {
            return Err(null("moves"));
        }
        let moves: Result<Vec<_>> =
            sized_array(moves, count, "a move")?.iter().map(|it| it.parse()).collect();
        handle(admin)?.reset_queues(text(group, "group")?, &moves?)
    };
    offer(json, error, reset, owned_json)
}

/// The JSON that a reset of one queue would give, or of the whole topic if `broker` is NULL. It changes nothing.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_preview_reset(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    position: i32,
    value: i64,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || {
        let (admin, group, _) = (handle(admin)?, text(group, "group")?, text(topic, "topic")?);
        let to = position_of(position, value)?;
        in_scope(topic, broker, queue_id, |scope| admin.preview_reset(group, scope, to)).map(owned_json)
    })
}

/// Moves the message at `offset` to a running group's dead letters, and touches no other. The queue's owner does it,
/// which must be a pull member of this library. After a failure it is safe to call it again.
/// `skipped` may be NULL. It gets false if the group had finished the message already.
/// Any thread; blocks up to 30 s, and `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_skip_message(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    offset: i64,
    skipped: *mut bool,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let skip = || {
        let queue = Queue::new(text(topic, "topic")?, text(broker, "broker")?, queue_id);
        handle(admin)?.skip_message(text(group, "group")?, &queue, offset)
    };
    offer(skipped, error, skip, |skipped| skipped)
}

/// As ullage_admin_replay_dead_letters, for the letter with this id and no other.
/// `replayed` may be NULL. It gets 0 if none waits, and more than 1 if a message that came twice has died twice.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_replay_dead_letter(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    id: *const c_char,
    replayed: *mut u64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let replay = || handle(admin)?.replay_dead_letter(text(group, "group")?, text(id, "id")?);
    offer(replayed, error, replay, |count| count)
}
