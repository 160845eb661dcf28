//! Managing topics.

use std::ffi::c_char;

use serde_json::{Value, json};

use super::boundary::{boxed, call, duration, free, owned_text, produce, required, text};
use super::common::ullage_error_t;
use super::config::ullage_config_t;
use crate::{Admin, Result};

/// Creates, deletes and describes topics.
pub struct ullage_admin_t(Admin);

fn handle(admin: Option<&ullage_admin_t>) -> Result<&Admin> {
    required(admin, "admin").map(|admin| &admin.0)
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

/// Creates or resizes a topic, with `queues` queues on every master; 0 is the default of 4.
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
    produce(json, error, || {
        let brokers = handle(admin)?.route(text(topic, "topic")?)?.into_iter().map(|broker| {
            json!({
                "name": broker.name,
                "cluster": broker.cluster,
                "zone": broker.zone,
                "master": broker.master,
                "slaves": broker.slaves,
                "read_queues": broker.read_queues,
                "write_queues": broker.write_queues,
            })
        });
        Ok(owned_text(brokers.collect::<Value>().to_string()))
    })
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
