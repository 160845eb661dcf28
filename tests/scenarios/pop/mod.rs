//! Groups that pop. These run only on the mock, since the shared real clusters have no timer wheel.

mod control;
mod groups;
mod outcomes;
mod refusals;
mod sizing;

use crate::support::*;

const PULL: i32 = 11;
const RUNNING_INFO: i32 = 307;
const ASSIGNMENT: i32 = 400;
const POP: i32 = 200050;
const ACK: i32 = 200051;
const CHANGE: i32 = 200053;
const BATCH_ACK: i32 = 200151;
const BUSY: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const NO_PERMISSION: i32 = 16;

/// The row of the statistics that a queue counts in.
fn row_of(queue: &Queue) -> Queue {
    Queue::new(&queue.topic, &queue.broker, -1)
}

/// How many messages the brokers have handed out and not heard the end of.
fn hidden(site: &Site) -> usize {
    site.mock().hidden_count(&site.group).unwrap()
}

#[track_caller]
fn wait_for_hidden(site: &Site, count: usize) {
    wait_until(&format!("{count} hidden messages"), || hidden(site) == count);
}

/// So many are out, and that does not grow.
#[track_caller]
fn assert_stays_hidden(site: &Site, count: usize) {
    wait_for_hidden(site, count);
    std::thread::sleep(ms(200));
    assert_eq!(hidden(site), count);
}

/// What came back because its time was up or it was given back.
fn returned(site: &Site, topic: &str) -> u64 {
    site.mock().message_count(&format!("%RETRY%{}_{topic}", site.group)).unwrap()
}

fn requests(site: &Site, code: i32) -> u64 {
    site.mock().request_count("broker-a", code).unwrap()
}

fn are_first_attempts(member: &Member) -> bool {
    member.seen().iter().all(|seen| seen.attempt == 1)
}
