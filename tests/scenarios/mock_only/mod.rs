//! Scenarios that need scripted faults, spoilt records or a cluster of their own, and so never run on a real one.

mod deploys;
mod health;
mod many_queues;
mod outages;
mod proxy;
mod records;
mod refusals;
mod requests;
mod retries;
mod static_topics;

use crate::support::Site;

const PULL: i32 = 11;
const READ_OFFSET: i32 = 14;
const COMMIT: i32 = 15;
const QUEUE_END: i32 = 30;
const HEARTBEAT: i32 = 34;
const UNREGISTER: i32 = 35;
const SEND_BACK: i32 = 36;
const MEMBERS: i32 = 38;
const LOCK: i32 = 41;
const ROUTE: i32 = 105;
const RUNNING_INFO: i32 = 307;
const SEND: i32 = 310;

const SYSTEM_ERROR: i32 = 1;
const NO_PERMISSION: i32 = 16;

fn refuse(site: &Site, request: i32, response: i32) {
    site.mock().fail_next("broker-a", request, u32::MAX, response, "scripted").unwrap();
}
