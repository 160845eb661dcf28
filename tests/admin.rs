//! The admin on the mock, where its requests can be refused.

use std::thread;
use std::time::{Duration, Instant};

use ullage::mock::{Fault, MockCluster, Version};
use ullage::{
    Admin, Config, Consumer, ErrorCode, EventKind, Lookup, MessageState, Outcome, OutgoingMessage, Position,
    Producer, Queue, Scope,
};

const PATIENCE: Duration = Duration::from_secs(45);
const PULL: i32 = 11;
const QUERY: i32 = 12;
const COMMIT: i32 = 15;
const COUNTERS: i32 = 28;
const RESET: i32 = 222;
const RUNNING_INFO: i32 = 307;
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
fn a_reset_asks_a_silent_member_again_and_does_not_wait_out_the_request_timeout() {
    let (cluster, admin, _) = after_reading(Version::V5);
    let mut config = Config::new();
    config.set("group", "G").unwrap().set("name_servers", cluster.name_servers()).unwrap();
    let consumer = Consumer::new(&config).unwrap();
    consumer.subscribe("T", "*").unwrap();
    while consumer.poll_event(PATIENCE).unwrap().unwrap().kind() != EventKind::Assigned {}
    admin.set("request_timeout_ms", "10min").unwrap();
    cluster.script("broker-a", RUNNING_INFO, 2, Fault::Ignore).unwrap();
    admin.reset_offsets("G", "T", Position::First).unwrap();
    assert!(cluster.request_count("broker-a", RUNNING_INFO).unwrap() > 2);
    assert_eq!(consumer.poll(PATIENCE).unwrap().len(), 1);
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

/// The second queue of `T` is closed, and an hour's delay is the only level.
fn half_shrunk(route_refresh_interval: &str) -> (MockCluster, Admin, Producer) {
    let cluster = MockCluster::builder().delay_levels(&[Duration::from_secs(3600)]).start().unwrap();
    cluster.create_topic("T", 2).unwrap();
    let mut config = Config::new();
    config.load("request_timeout_ms=30s\nsend_timeout_ms=40s").unwrap();
    let producer = Producer::new(config.set("name_servers", cluster.name_servers()).unwrap()).unwrap();
    // It keeps this route, and so still sends to both queues.
    assert_eq!(producer.queues("T").unwrap().len(), 2);
    let admin = Admin::new(config.set("route_refresh_interval_ms", route_refresh_interval).unwrap()).unwrap();
    assert!(!admin.resize_topic("T", 1, false).unwrap().finished);
    (cluster, admin, producer)
}

fn send_delayed(producer: &Producer, queue: i32) {
    producer.send(&OutgoingMessage::new("T", "x").queue("broker-a", queue).delay_level(1)).unwrap();
}

/// Each call's search reads the broker's counters twice. The fifth time is to work out how long to wait.
fn await_the_wait_for_producers(cluster: &MockCluster) {
    let deadline = Instant::now() + PATIENCE;
    while cluster.request_count("broker-a", COUNTERS).unwrap() < 5 {
        assert!(Instant::now() < deadline, "the second call did not get as far as its wait");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_delayed_message_from_a_producer_with_the_old_route_keeps_its_queue() {
    let (cluster, admin, producer) = half_shrunk("3s");
    let resize = thread::scope(|scope| {
        let second_call = scope.spawn(|| admin.resize_topic("T", 1, false).unwrap());
        await_the_wait_for_producers(&cluster);
        send_delayed(&producer, 1);
        second_call.join().unwrap()
    });
    let waiting: Vec<_> = resize.waiting.iter().map(|it| (it.queue, it.kind, it.messages)).collect();
    assert_eq!((resize.finished, waiting), (false, vec![(1, "delay_level", 1)]));
    assert_eq!(admin.route("T").unwrap()[0].read_queues, 2);
}

#[test]
fn closing_ends_the_wait_for_producers() {
    let (cluster, admin, _) = half_shrunk("3600s");
    thread::scope(|scope| {
        let second_call = scope.spawn(|| admin.resize_topic("T", 1, false));
        await_the_wait_for_producers(&cluster);
        admin.close(Duration::ZERO).unwrap_err();
        assert_eq!(second_call.join().unwrap().unwrap_err().code(), ErrorCode::Closed);
    });
}

#[test]
fn queues_stay_until_the_delayed_messages_can_be_read() {
    let (cluster, admin, producer) = half_shrunk("100");
    (0..40).for_each(|_| send_delayed(&producer, 0));
    cluster.fail_next("broker-a", PULL, 1, NO_PERMISSION, "").unwrap();
    let resize = admin.resize_topic("T", 1, false).unwrap();
    assert!(!resize.finished && resize.unsearched[0].reason.contains("admin account"), "{resize:?}");
    assert_eq!(admin.route("T").unwrap()[0].read_queues, 2);
    assert!(admin.resize_topic("T", 1, false).unwrap().finished);
}

#[test]
fn a_message_is_found_with_its_state_and_a_key_with_the_same_hash_is_not() {
    for version in [Version::V4, Version::V5] {
        let (cluster, admin, queue) = after_reading(version);
        for key in ["Aa", "BB", "other Aa"] {
            cluster.append(&queue, key.as_bytes(), &[("KEYS", key)]).unwrap();
        }
        admin.reset_queues("G", &[(queue, Position::Offset(2))]).unwrap();
        let found = admin.find_messages("T", &Lookup::key(" Aa ").group("G")).unwrap();
        let states: Vec<_> = found.iter().map(|it| (it.offset, it.state.unwrap())).collect();
        assert_eq!(states, [(1, MessageState::Consumed), (3, MessageState::Waiting)]);
        let newest = admin.find_messages("T", &Lookup::key("Aa").limit(1)).unwrap();
        assert_eq!(admin.find_messages("T", &Lookup::offset_id(&found[1].offset_id)).unwrap(), newest);
    }
}

#[test]
fn a_look_up_that_cannot_be_meant_is_refused_and_one_that_a_broker_refuses_fails() {
    let (cluster, admin, _) = after_reading(Version::V5);
    let key = || Lookup::key("k");
    let wrong = [
        Lookup::key("a b"),
        Lookup::id(" "),
        Lookup::offset_id("订单订单订单订单订单ab"),
        key().limit(0),
        key().since_ms(2).until_ms(1),
    ];
    for lookup in wrong {
        assert_eq!(admin.find_messages("T", &lookup).unwrap_err().code(), ErrorCode::InvalidArgument);
    }
    cluster.fail_next("broker-a", QUERY, 1, NO_PERMISSION, "").unwrap();
    assert_eq!(admin.find_messages("T", &key()).unwrap_err().code(), ErrorCode::PermissionDenied);
}

#[test]
fn a_reset_of_queues_changes_nothing_unless_all_of_it_is_possible() {
    let (cluster, admin, queue) = after_reading(Version::V5);
    let preview = admin.preview_reset("G", Scope::Queue(&queue), Position::First).unwrap();
    assert_eq!((preview[0].previous, preview[0].offset), (Some(1), 0));
    let first = (queue.clone(), Position::First);
    for wrong in [
        vec![first.clone(), (Queue::new("T", "broker-a", 1), Position::First)],
        vec![first.clone(), first.clone()],
        vec![(queue.clone(), Position::Offset(2))],
    ] {
        assert_eq!(admin.reset_queues("G", &wrong).unwrap_err().code(), ErrorCode::InvalidArgument);
    }
    assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(1));
    assert_eq!(admin.reset_queues("G", &[first]).unwrap(), preview);
    assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(0));
}

#[test]
fn a_reset_of_a_stopped_group_can_be_undone() {
    for version in [Version::V4, Version::V5] {
        let (cluster, admin, queue) = after_reading(version);
        admin.reset_offsets("G", "T", Position::First).unwrap();
        admin.reset_queues("G", &[(queue.clone(), Position::Offset(1))]).unwrap();
        assert_eq!(cluster.committed_offset("G", &queue).unwrap(), Some(1));
    }
}

#[test]
fn lists_keep_to_the_namespace() {
    let (cluster, admin, _) = after_reading(Version::V5);
    let mut config = Config::new();
    config.set("namespace", "shop").unwrap().set("name_servers", cluster.name_servers()).unwrap();
    let shop = Admin::new(&config).unwrap();
    shop.create_topic("orders", None).unwrap();
    shop.create_group("billing").unwrap();
    assert_eq!([shop.topics(false).unwrap(), shop.groups(false).unwrap()], [["orders"], ["billing"]]);
    assert_eq!(admin.topics(false).unwrap(), ["T", "shop%orders"]);
    assert!(shop.topics(true).unwrap().contains(&"%RETRY%G".into()));
    admin.delete_group("G").unwrap();
    assert_eq!(admin.groups(false).unwrap(), ["shop%billing"]);
}

#[test]
fn a_finished_retry_or_another_topics_does_not_hide_that_a_message_waits() {
    for (origin, retries_read) in [("T", 1), ("other", 0)] {
        let (cluster, admin, queue) = after_reading(Version::V5);
        let retries = Queue::new("%RETRY%G", "broker-a", 0);
        cluster.append(&queue, b"x", &[("UNIQ_KEY", "AB12")]).unwrap();
        cluster.append(&retries, b"x", &[("UNIQ_KEY", "AB12"), ("RETRY_TOPIC", origin)]).unwrap();
        admin.reset_queues("G", &[(retries, Position::Offset(retries_read))]).unwrap();
        let found = admin.find_messages("T", &Lookup::id("AB12").group("G")).unwrap();
        assert_eq!(found[0].state, Some(MessageState::Waiting), "{origin}");
    }
}

#[test]
fn a_group_is_not_deleted_while_a_broker_has_no_master() {
    let cluster = MockCluster::builder().brokers(2).slaves(1).start().unwrap();
    let admin = Admin::new(Config::new().set("name_servers", cluster.name_servers()).unwrap()).unwrap();
    admin.create_group("G").unwrap();
    cluster.stop_node("broker-b").unwrap();
    assert!(admin.delete_group("G").unwrap_err().message().contains("broker-b has no master"));
    assert_eq!(admin.groups(false).unwrap(), ["G"]);
}
