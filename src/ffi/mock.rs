//! The mock cluster.

use std::ffi::{CString, c_char};

use super::batch::ullage_batch_t;
use super::boundary::{
    array, boxed, c_text, call, duration, free, invalid, produce, read_text, required, silence_panics, sized,
    text,
};
use super::common::ullage_error_t;
use crate::mock::{MockBuilder, MockCluster, Version};
use crate::{Queue, Result};

/// Name servers and brokers in memory, served on 127.0.0.1 by one thread.
pub struct ullage_mock_t {
    cluster: MockCluster,
    name_servers: CString,
}

/// The shape of a mock cluster. Start from zeros, which mean the defaults, and set `struct_size`.
#[repr(C)]
pub struct ullage_mock_options_t {
    /// `sizeof(ullage_mock_options_t)`.
    pub struct_size: usize,
    /// The delay of each level, for retries and delayed messages. Higher levels take the last, so one short
    /// delay makes every retry quick. The default is a broker's, from 1 s to 2 h.
    pub delay_levels_ms: *const i64,
    /// Up to 64.
    pub delay_level_count: usize,
    /// What each broker keeps before it expires its oldest messages. The default is 256 MiB.
    pub retention_bytes: usize,
    /// The port of the first name server. The default is any free one.
    pub port: u32,
    /// 1 (the default) to 8.
    pub name_servers: u32,
    /// Masters: 1 (the default) to 26.
    pub brokers: u32,
    /// For each master: 0 to 4.
    pub slaves: u32,
    /// The release to behave as: 4, or 5 (the default).
    pub version: u32,
    /// Must be 0.
    pub reserved: u32,
    /// 1 adds a node "proxy", whose address clients are then given in place of the name servers'.
    pub proxies: usize,
}

unsafe fn describe(options: &ullage_mock_options_t) -> Result<MockBuilder> {
    if options.reserved != 0 {
        return Err(invalid("the options' reserved field must be 0"));
    }
    let mut builder = MockCluster::builder()
        .port(u16::try_from(options.port).map_err(|_| invalid(format!("{} is not a port", options.port)))?)
        .name_servers(options.name_servers.max(1))
        .brokers(options.brokers.max(1))
        .slaves(options.slaves)
        .proxy(match options.proxies {
            0 | 1 => options.proxies == 1,
            other => return Err(invalid(format!("a mock cluster has 0 or 1 proxies, not {other}"))),
        })
        .version(match options.version {
            4 => Version::V4,
            0 | 5 => Version::V5,
            other => return Err(invalid(format!("a mock cluster's version is 4 or 5, not {other}"))),
        });
    if options.retention_bytes > 0 {
        builder = builder.retention_bytes(options.retention_bytes);
    }
    if options.delay_level_count > 0 {
        let levels = array(options.delay_levels_ms, options.delay_level_count, "delay_levels_ms")?.iter();
        let levels: Result<Vec<_>> = levels.map(|delay| duration(*delay, "a level's delay")).collect();
        builder = builder.delay_levels(&levels?);
    }
    Ok(builder)
}

fn handle(mock: Option<&ullage_mock_t>) -> Result<&MockCluster> {
    required(mock, "mock").map(|mock| &mock.cluster)
}

/// Starts a cluster, which accepts connections once this returns. `options` may be NULL.
/// Any thread; does not block; the caller frees `*mock` with ullage_mock_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_new(
    options: *const ullage_mock_options_t,
    mock: *mut *mut ullage_mock_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(mock, error, || {
        silence_panics();
        let builder =
            if options.is_null() { MockCluster::builder() } else { describe(&sized(options, "options")?)? };
        let cluster = builder.start()?;
        Ok(boxed(ullage_mock_t { name_servers: c_text(cluster.name_servers()), cluster }))
    })
}

/// The value for a client's `name_servers` option.
/// Any thread; does not block; the text is the mock's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_mock_name_servers(mock: Option<&ullage_mock_t>) -> *const c_char {
    read_text(|| Some(&mock?.name_servers))
}

/// Creates or resizes a topic, with 1 to 1024 queues on every broker.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_create_topic(
    mock: Option<&ullage_mock_t>,
    topic: *const c_char,
    queues: u32,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.create_topic(text(topic, "topic")?, queues))
}

/// Deletes a topic with its messages and offsets.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_delete_topic(
    mock: Option<&ullage_mock_t>,
    topic: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.delete_topic(text(topic, "topic")?))
}

/// Ends a node as a crash would. A broker forgets its members and locks, but keeps messages and offsets.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_stop_node(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.stop_node(text(node, "node")?))
}

/// Makes a node answer nothing, while its connections stay open.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_freeze_node(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.freeze_node(text(node, "node")?))
}

/// Brings back a stopped or frozen node, at the same address.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_start_node(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.start_node(text(node, "node")?))
}

/// Closes every connection to a node, which goes on running.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_cut_connections(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.cut_connections(text(node, "node")?))
}

/// Answers the node's next `count` requests of a code with the code `response` and a remark, without running
/// them. But a send that is answered with 10, 11 or 12 is stored, as on a real broker.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_fail_next(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    request: i32,
    count: u32,
    response: i32,
    remark: *const c_char,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        handle(mock)?.fail_next(text(node, "node")?, request, count, response, text(remark, "remark")?)
    })
}

/// Runs the node's next `count` requests of a code, and holds back each reply.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_delay_next(
    mock: Option<&ullage_mock_t>,
    node: *const c_char,
    request: i32,
    count: u32,
    delay_ms: i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || {
        handle(mock)?.delay_next(text(node, "node")?, request, count, duration(delay_ms, "delay_ms")?)
    })
}

/// Cancels the failures and delays that still wait for a request, on every node.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_clear_faults(
    mock: Option<&ullage_mock_t>,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.clear_faults())
}

/// Has every running master check its open transactions now, however young. By itself it does so every 30 s, for those
/// older than 6 s. It gives up on one after 15 checks.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_check_transactions(
    mock: Option<&ullage_mock_t>,
    error: *mut *mut ullage_error_t,
) -> i32 {
    call(error, || handle(mock)?.check_transactions())
}

/// How many messages the brokers hold for a topic, which may be a group's %DLQ% or %RETRY% topic.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_message_count(
    mock: Option<&ullage_mock_t>,
    topic: *const c_char,
    count: *mut u64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(count, error, || handle(mock)?.message_count(text(topic, "topic")?))
}

/// Those messages, in the order in which they were stored, as a batch like that of ullage_batch_new. It may be empty.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_sent(
    mock: Option<&ullage_mock_t>,
    topic: *const c_char,
    batch: *mut *mut ullage_batch_t,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(batch, error, || Ok(boxed(ullage_batch_t::for_test(handle(mock)?.sent(text(topic, "topic")?)?))))
}

/// The offset that a group has committed on a queue's master, or -1 if it has none.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_committed_offset(
    mock: Option<&ullage_mock_t>,
    group: *const c_char,
    topic: *const c_char,
    broker: *const c_char,
    queue_id: i32,
    offset: *mut i64,
    error: *mut *mut ullage_error_t,
) -> i32 {
    produce(offset, error, || {
        let queue = Queue::new(text(topic, "topic")?, text(broker, "broker")?, queue_id);
        Ok(handle(mock)?.committed_offset(text(group, "group")?, &queue)?.unwrap_or(-1))
    })
}

/// Stops and frees a cluster.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_mock_free(mock: *mut ullage_mock_t) {
    free(mock)
}
