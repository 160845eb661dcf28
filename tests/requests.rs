//! Requests, recalls, copies, hooks and traces through the public API, on the mock cluster.
#![cfg(feature = "mock")]

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ullage::mock::{Fault, MockCluster};
use ullage::{Config, Consumer, ErrorCode, Message, Outcome, OutgoingMessage, Producer, TransactionState};

const PATIENCE: Duration = Duration::from_secs(30);
const HEARTBEAT: i32 = 34;
const SEND: i32 = 310;
const TRACES: &str = "RMQ_SYS_TRACE_TOPIC";

/// Two masters, with a queue each of the topic `T`.
fn start() -> MockCluster {
    let cluster = MockCluster::builder().brokers(2).start().unwrap();
    cluster.create_topic("T", 1).unwrap();
    cluster
}

fn config(cluster: &MockCluster, options: &str) -> Config {
    let options = format!("group=g from=first send_timeout_ms=30s {options}").replace(' ', "\n");
    Config::new().set("name_servers", cluster.name_servers()).unwrap().load(&options).unwrap().clone()
}

fn producer(cluster: &MockCluster, options: &str) -> Producer {
    Producer::new(&config(cluster, options)).unwrap()
}

fn subscriber(cluster: &MockCluster, options: &str) -> Consumer {
    let consumer = Consumer::new(&config(cluster, options)).unwrap();
    consumer.subscribe("T", "*").unwrap();
    consumer
}

fn with_next<T>(consumer: &Consumer, work: impl FnOnce(&Message) -> T) -> T {
    let batch = consumer.poll(PATIENCE).unwrap();
    consumer.settle_batch(&batch, Outcome::Ack).unwrap();
    work(&batch[0])
}

fn figure(producer: &Producer, pointer: &str) -> u64 {
    let stats: serde_json::Value = serde_json::from_str(&producer.stats().unwrap()).unwrap();
    stats.pointer(pointer).unwrap().as_u64().unwrap()
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn requests_are_bounded_and_each_takes_one_reply() {
    let cluster = start();
    let (producer, consumer) = (producer(&cluster, "requests_max_outstanding=2"), subscriber(&cluster, ""));
    let request = |tag: u64| {
        producer.request_async(&OutgoingMessage::new("T", &tag.to_string()), tag, PATIENCE, Duration::ZERO)
    };
    (0..2).for_each(|tag| request(tag).unwrap());
    assert_eq!(request(2).unwrap_err().code(), ErrorCode::BufferFull);
    for _ in 0..2 {
        with_next(&consumer, |it| (0..2).for_each(|_| assert!(producer.reply(it, it.body()).unwrap())));
        let result = producer.poll(1, PATIENCE).unwrap().remove(0);
        assert_eq!(result.reply().unwrap().body(), result.tag.to_string().as_bytes());
    }
    wait_until(|| figure(&producer, "/replies_dropped") == 2);
    assert_eq!(figure(&producer, "/buffered_bytes"), 0);
}

#[test]
fn a_reply_finds_a_requester_that_has_reconnected() {
    let cluster = start();
    let (requester, consumer) = (producer(&cluster, ""), subscriber(&cluster, ""));
    requester.request_async(&OutgoingMessage::new("T", "ping"), 0, PATIENCE, PATIENCE).unwrap();
    with_next(&consumer, |request| {
        cluster.cut_connections(&request.queue().broker).unwrap();
        let responder = producer(&cluster, "");
        wait_until(|| responder.reply(request, "pong").unwrap());
    });
    assert_eq!(requester.poll(1, PATIENCE).unwrap()[0].reply().unwrap().body(), b"pong");
}

#[test]
fn a_request_ends_at_its_deadline_or_with_its_producer() {
    let cluster = start();
    let (producer, message) = (producer(&cluster, ""), OutgoingMessage::new("T", "ping"));
    let error = producer.request(&message, Duration::from_millis(500)).unwrap_err();
    assert_eq!(error.code(), ErrorCode::TimedOut);
    producer.request_async(&message, 0, PATIENCE, PATIENCE).unwrap();
    assert_eq!(producer.close(Duration::ZERO).unwrap_err().code(), ErrorCode::TimedOut);
    assert_eq!(producer.poll(1, PATIENCE).unwrap()[0].result.as_ref().unwrap_err().code(), ErrorCode::Closed);
}

#[test]
fn a_broker_that_refuses_to_register_a_requester_is_not_asked_without_pause() {
    let cluster = MockCluster::builder().start().unwrap();
    cluster.create_topic("T", 1).unwrap();
    cluster.delete_topic("DefaultCluster_REPLY_TOPIC").unwrap();
    cluster.fail_next("broker-a", HEARTBEAT, u32::MAX, 16, "no permission").unwrap();
    let refusal = producer(&cluster, "").request(&OutgoingMessage::new("T", "ping"), Duration::from_secs(2));
    assert!(refusal.is_err() && cluster.request_count("broker-a", HEARTBEAT).unwrap() < 20);
}

#[test]
fn a_rollback_drops_the_message_and_leaves_nothing_to_check() {
    let cluster = start();
    let producer = producer(&cluster, "transaction_topics=T");
    producer.on_check(|_| TransactionState::Commit).unwrap();
    let begin =
        |body: &str| producer.transaction(&OutgoingMessage::new("T", body).queue("broker-a", 0)).unwrap();
    begin("rolled back").rollback().unwrap();
    wait_until(|| figure(&producer, "/transactions_rolled_back") == 1);
    cluster.check_transactions().unwrap();

    // A check would come on the same connection as the replies to this, and before them.
    begin("committed").commit().unwrap();
    wait_until(|| figure(&producer, "/transactions_committed") > 0);
    assert_eq!((figure(&producer, "/checks"), figure(&producer, "/open_transactions")), (0, 0));
    let sent = cluster.sent("T").unwrap();
    assert_eq!(Vec::from_iter(sent.iter().map(Message::body)), [b"committed"]);
}

#[test]
fn a_close_tells_of_a_commit_that_is_left_to_a_check() {
    let cluster = start();
    let producer = producer(&cluster, "transaction_topics=T");
    producer.on_check(|_| TransactionState::Unknown).unwrap();
    let transaction = producer.transaction(&OutgoingMessage::new("T", "order")).unwrap();
    cluster.stop_node(&transaction.receipt().queue().broker).unwrap();
    transaction.commit().unwrap();
    assert!(producer.close(PATIENCE).unwrap_err().to_string().contains("not confirmed 1 commits"));
}

#[test]
fn no_copy_of_a_retried_message_survives_its_recall() {
    let cluster = start();
    let producer = producer(&cluster, "send_timeout_ms=4500 zone=here broker_zones=broker-a=here");
    // The retry comes more than a second later, and so falls into another slot of the timer wheel.
    cluster.script("broker-a", SEND, 1, Fault::NoReply).unwrap();
    let timed = |body| OutgoingMessage::new("T", body).delay(Duration::from_secs(5));
    let receipt = producer.send(&timed("recalled")).unwrap();
    assert_eq!((receipt.attempts(), receipt.queue().broker.as_str()), (2, "broker-a"));
    producer.recall(receipt.recall_handle().unwrap()).unwrap();
    let kept = producer.send(&timed("kept")).unwrap();
    wait_until(|| cluster.message_count("T").unwrap() > 0);
    assert_eq!(cluster.messages("T").unwrap().iter().map(|it| &it.body[..]).collect::<Vec<_>>(), [b"kept"]);
    assert_eq!(producer.recall(kept.recall_handle().unwrap()).unwrap_err().code(), ErrorCode::InvalidState);
}

#[test]
fn a_copy_keeps_what_its_sender_chose_and_is_no_request() {
    let cluster = start();
    let (producer, consumer) = (producer(&cluster, ""), subscriber(&cluster, ""));
    let first = OutgoingMessage::new("T", "order").tags("new").keys("k").sharding_key("shop").flag(7);
    producer.send(&first.property("TTL", "mine").property("step", "1")).unwrap();
    with_next(&consumer, |it| producer.send(&it.copy_to("T").tags("old").property("step", "2")).unwrap());
    with_next(&consumer, |copy| {
        let chosen: Vec<_> = copy.user_properties().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(chosen, ["TTL=mine", "step=2"]);
        let texts = [copy.tags(), copy.keys(), copy.sharding_key()].map(Option::unwrap);
        assert_eq!((texts, copy.flag()), (["old", "k", "shop"].map(Into::into), 7));
    });

    producer.request_async(&OutgoingMessage::new("T", "ping"), 0, Duration::from_secs(2), PATIENCE).unwrap();
    with_next(&consumer, |request| producer.send(&request.copy_to("T")).unwrap());
    let refusal = with_next(&consumer, |copy| producer.reply(copy, "pong").unwrap_err());
    assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
}

#[test]
fn hooks_run_on_the_callers_thread_and_their_panics_change_nothing() {
    let cluster = start();
    let (producer, consumer) = (producer(&cluster, ""), subscriber(&cluster, ""));
    let (log, logged) = mpsc::channel();
    let caller = thread::current().id();
    producer
        .around_send(move |sending| {
            assert_eq!(thread::current().id(), caller);
            sending.set_property("hooked", "yes").unwrap();
            |_| panic!("planted")
        })
        .unwrap();
    let after = move |hooked: Option<String>| {
        let log = log.clone();
        move |outcome| log.send((hooked, outcome)).unwrap()
    };
    consumer.around_handler(move |batch| after(batch[0].property("hooked").map(Into::into))).unwrap();
    consumer.start(|_| Outcome::DeadLetter).unwrap();
    producer.send(&OutgoingMessage::new("T", "order")).unwrap();
    assert_eq!(logged.recv_timeout(PATIENCE).unwrap(), (Some("yes".into()), Outcome::DeadLetter));
    let mut events = std::iter::from_fn(|| producer.poll_event(PATIENCE).unwrap());
    assert!(events.find_map(|event| event.error().cloned()).unwrap().to_string().contains("planted"));
}

#[test]
fn traces_that_cannot_be_written_are_dropped_and_counted_and_fail_no_send() {
    let cluster = start();
    let producer = producer(&cluster, "trace=true trace_topic=missing trace_buffer_bytes=256KiB");
    (0..2000).for_each(|_| drop(producer.send(&OutgoingMessage::new("T", "order")).unwrap()));
    wait_until(|| figure(&producer, "/traces/dropped") == 2000);
    assert!(producer.health().ready);
}

#[test]
fn traces_are_off_by_default_and_the_last_are_written_at_the_close() {
    let cluster = start();
    for (options, messages) in [("", 0), ("trace=true", 1)] {
        let producer = producer(&cluster, options);
        producer.send(&OutgoingMessage::new("T", "order")).unwrap();
        producer.close(PATIENCE).unwrap();
        wait_until(|| cluster.message_count(TRACES).unwrap() == messages);
    }
    let reader = Consumer::new(&config(&cluster, "trace=true")).unwrap();
    reader.subscribe(TRACES, "*").unwrap();
    with_next(&reader, |trace| assert!(trace.body().starts_with(b"Pub")));
    reader.close(PATIENCE).unwrap();
    assert_eq!(cluster.message_count(TRACES).unwrap(), 1, "reading a trace was traced");
}
