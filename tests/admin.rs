//! The admin on the mock, where its requests can be refused.

use std::time::Duration;

use ullage::mock::{MockCluster, Version};
use ullage::{Admin, Config, Consumer, ErrorCode, Outcome, Position, Queue};

const PATIENCE: Duration = Duration::from_secs(45);
const COMMIT: i32 = 15;
const RESET: i32 = 222;
const SYSTEM_ERROR: i32 = 1;
const NO_PERMISSION: i32 = 16;

/// The group `G` has read the one message of `T`, and left.
fn after_reading(version: Version) -> (MockCluster, Admin, Queue) {
    let cluster = MockCluster::builder().version(version).start().unwrap();
    let queue = Queue::new("T", "broker-a", 0);
    cluster.create_topic("T", 1).unwrap();
    cluster.append(&queue, b"x", &[]).unwrap();
    let mut config = Config::new();
    config.load("group=G\nfrom=first\nrequest_timeout_ms=30s").unwrap();
    let consumer = Consumer::new(config.set("name_servers", cluster.name_servers()).unwrap()).unwrap();
    consumer.subscribe("T", "*").unwrap();
    assert_eq!(consumer.settle_batch(&consumer.poll(PATIENCE).unwrap(), Outcome::Ack).unwrap(), 1);
    consumer.close(PATIENCE).unwrap();
    (cluster, Admin::new(&config).unwrap(), queue)
}

#[test]
fn a_reset_that_is_refused_moves_no_offset() {
    let (cluster, admin, queue) = after_reading(Version::V5);
    cluster.fail_next("broker-a", RESET, 1, NO_PERMISSION, "").unwrap();
    let error = admin.reset_offsets("G", "T", Position::First).unwrap_err();
    assert!(error.code() == ErrorCode::PermissionDenied && error.message().contains("Update"), "{error}");
    assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(1));
    admin.reset_offsets("G", "T", Position::First).unwrap();
    assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(0));
}

#[test]
fn a_topic_whose_offsets_cannot_be_cleared_is_still_deleted_whole() {
    let (cluster, admin, _) = after_reading(Version::V4);
    cluster.fail_next("broker-a", COMMIT, 1, NO_PERMISSION, "").unwrap();
    assert!(admin.delete_topic("T").unwrap_err().message().contains("G keeps its offsets"));
    assert_eq!(admin.route("T").unwrap_err().code(), ErrorCode::TopicNotFound);
}

#[test]
fn a_deletion_that_failed_halfway_clears_the_offsets_when_it_is_repeated() {
    let (cluster, admin, queue) = after_reading(Version::V4);
    cluster.fail_next("broker-a", COMMIT, 1, SYSTEM_ERROR, "").unwrap();
    admin.delete_topic("T").unwrap_err();
    admin.delete_topic("T").unwrap();
    assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(0));
}
