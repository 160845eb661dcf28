//! Managing topics and groups.

use std::ffi::c_char;

use serde::Serialize;
use serde_json::json;

use super::boundary::{boxed, call, duration, free, offer, owned_text, produce, required, text};
use super::common::ullage_error_t;
use super::config::ullage_config_t;
use super::control::position_of;
use crate::{Admin, Result};

/// Manages topics and groups.
pub struct ullage_admin_t(Admin);

pub(super) fn handle(admin: Option<&ullage_admin_t>) -> Result<&Admin> {
    required(admin, "admin").map(|admin| &admin.0)
}

pub(super) fn owned_json(value: impl Serialize) -> *mut c_char {
    owned_text(json!(value).to_string())
}

/// Makes an admin. It needs the option `name_servers`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*admin` with ullage_admin_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_new(
    config: Option<&ullage_config_t>,
    admin: *mut *mut ullage_admin_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(admin, error, || Ok(boxed(ullage_admin_t(Admin::new(&required(config, "config")?.0)?))))
}

/// Creates or enlarges a topic, with `queues` queues on every master; 0 is the default of 4.
/// Only ullage_admin_resize_topic removes queues.
/// Any thread; blocks up to `request_timeout_ms` for each request, and up to 15 s until the route shows it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_create_topic(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    queues: u32,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.create_topic(text(topic, "topic")?, (queues > 0).then_some(queues)))
}

/// As ullage_admin_create_topic, and gives the topic the one kind of message that a proxy lets through to it:
/// "normal", "fifo", "delay" or "transaction". It needs RocketMQ 5.
/// Any thread; blocks as ullage_admin_create_topic does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_create_typed_topic(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    queues: u32,
    topic_type: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        let (admin, topic) = (handle(admin)?, text(topic, "topic")?);
        admin.create_typed_topic(
            topic,
            (queues > 0).then_some(queues),
            text(topic_type, "topic_type")?.parse()?,
        )
    })
}

/// Deletes a topic from every master and name server. One that does not exist is no failure.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_delete_topic(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.delete_topic(text(topic, "topic")?))
}

/// The brokers that have the topic, as a JSON array sorted by name. Each has name, cluster, zone, master (an
/// address, or null), slaves (addresses), read_queues and write_queues.
/// Any thread; blocks up to `request_timeout_ms` for each name server; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_route(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.route(text(topic, "topic")?).map(owned_json))
}

/// Gives a topic `queues` queues on each broker that has it. Growing takes one call. Shrinking takes two: the
/// first stops sends to the queues that are to go, and a later one removes them, once every group has read them.
/// That call first gives producers up to 33 s to learn of it. It keeps queues that a delayed message is bound for.
/// With `force` they go at once, whatever they hold.
/// `json` may be NULL. It gets an object with finished (false: call again) and unread, an array of group (or
/// null), broker, queue and messages.
/// Any thread; blocks as ullage_admin_create_topic does; the caller frees `*json` with ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_resize_topic(
    admin: Option<&ullage_admin_t>,
    topic: *const c_char,
    queues: u32,
    force: bool,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    offer(json, error, || handle(admin)?.resize_topic(text(topic, "topic")?, queues, force), owned_json)
}

/// Describes any group, running or offline, as a JSON object: its lag, and its queues, members and brokers.
/// docs/admin.md lists the members. If a broker does not answer, the call succeeds with complete set to false.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_group_status(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.group_status(text(group, "group")?).map(owned_json))
}

/// Moves a group, running, stopped or yet to start, in every queue of a topic, to ULLAGE_SEEK_FIRST, ULLAGE_SEEK_LAST, or
/// ULLAGE_SEEK_TIME with the Unix milliseconds `value`. After a failure, call it again.
/// `json` may be NULL. It gets an array of topic, broker, queue, offset and previous (the offset before, or null).
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_reset_offsets(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    topic: *const c_char,
    position: i32,
    value: i64,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let reset = || {
        let (admin, to) = (handle(admin)?, position_of(position, value)?);
        admin.reset_offsets(text(group, "group")?, text(topic, "topic")?, to)
    };
    offer(json, error, reset, owned_json)
}

/// The first `limit` dead letters of a group that have not been replayed, as a JSON array. `limit` is from 1 to
/// 1000. Each has id, topic, broker, offset, stored_ms, attempts, properties, partial, and up to 64 KiB as body
/// if it is UTF-8, or else as body_base64.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_dead_letters(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    limit: u32,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || handle(admin)?.dead_letters(text(group, "group")?, limit).map(owned_json))
}

/// Gives the first `limit` dead letters back to their group and to no other; UINT64_MAX is all of them. Each comes
/// as a retry, and dies again if that attempt fails. After a failure, another call goes on from there.
/// `replayed` may be NULL. It gets their number.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_replay_dead_letters(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    limit: u64,
    replayed: *mut u64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    let replay = || handle(admin)?.replay_dead_letters(text(group, "group")?, Some(limit));
    offer(replayed, error, replay, |count| count)
}

/// The first `limit` transactions of a producer group that brokers have given up on and that have not been resumed, as a
/// JSON array. `limit` is from 1 to 1000. Each has id, topic, broker, born_ms, abandoned_ms, properties, partial, and up
/// to 64 KiB as body if it is UTF-8, or else as body_base64.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_abandoned_transactions(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    limit: u32,
    json: *mut *mut c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(json, error, || {
        handle(admin)?.abandoned_transactions(text(group, "group")?, limit).map(owned_json)
    })
}

/// Has brokers ask the group's checker about all of those again. After a failure, another call goes on from there.
/// `resumed` may be NULL. It gets their number.
/// Any thread; blocks up to `request_timeout_ms` for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_resume_transactions(
    admin: Option<&ullage_admin_t>,
    group: *const c_char,
    resumed: *mut u64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    offer(resumed, error, || handle(admin)?.resume_transactions(text(group, "group")?), |count| count)
}

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_set(
    admin: Option<&ullage_admin_t>,
    name: *const c_char,
    value: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.set(text(name, "name")?, text(value, "value")?))
}

/// Refuses new calls, waits for those under way, and disconnects. It may be called again.
/// Calls that are left end with ULLAGE_ERROR_CLOSED, and this one with ULLAGE_ERROR_TIMED_OUT.
/// Any thread; blocks up to `timeout_ms`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_close(
    admin: Option<&ullage_admin_t>,
    timeout_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(admin)?.close(duration(timeout_ms, "timeout_ms")?))
}

/// Frees an admin.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_admin_free(admin: *mut ullage_admin_t) {
    free(admin)
}
