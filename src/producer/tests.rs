use crate::error::ErrorCode;
use std::collections::{BTreeMap, BTreeSet};

use super::rig::Rig;
use super::*;
use crate::mock::logic::{Layout, TopicConfig};
use crate::mock::{Fault, Version};
use crate::time::ms;
use crate::wire::codes::request::SEND_MESSAGE_V2;

fn plain() -> OutgoingMessage<'static> {
    OutgoingMessage::new("T", "x")
}

fn answer(code: i32) -> Fault {
    Fault::Fail { code, remark: "scripted".into() }
}

/// Makes the next free send go to broker-a.
const A_FIRST: &str = "zone=here broker_zones=broker-a=here";

#[test]
fn a_burst_puts_the_same_number_on_every_queue_though_one_broker_is_slower() {
    for (options, most_apart) in [("", 4), ("send_batch_max_bytes=1", 0)] {
        let mut rig = Rig::new(2, options);
        rig.script("broker-b", u32::MAX, Fault::Delay(ms(30)));
        (0..4000).for_each(|_| _ = rig.send(plain()));
        rig.settle();
        let mut counts = BTreeMap::new();
        rig.cluster
            .messages("T")
            .into_iter()
            .for_each(|stored| *counts.entry(stored.queue).or_insert(0) += 1);
        let (least, most) = (counts.values().min().unwrap(), counts.values().max().unwrap());
        assert!(counts.len() == 8 && most - least <= most_apart, "{counts:?}");
        assert_eq!((rig.cluster.message_count("T"), rig.sender.buffered_bytes(0)), (4000, 0));
    }
}

#[test]
fn a_sick_broker_fails_no_send_and_is_avoided_and_taken_back() {
    type Harm = fn(&mut Rig);
    let harms: [(&str, Harm); 4] = [
        ("frozen", |rig| rig.cluster.freeze("broker-a", rig.now).unwrap()),
        ("killed", |rig| rig.cluster.stop("broker-a").unwrap()),
        ("busy", |rig| rig.script("broker-a", u32::MAX, answer(2))),
        ("slow", |rig| rig.script("broker-a", u32::MAX, Fault::Delay(ms(700)))),
    ];
    for (name, harm) in harms {
        let mut rig = Rig::new(2, "");
        assert_eq!(rig.stream(2)["broker-a"], 100, "{name}");
        harm(&mut rig);
        rig.stream(3);
        let retries = rig.sender.counts.retries;
        assert!(rig.stream(40)["broker-b"] > 3980, "{name}");
        assert!(rig.sender.counts.retries - retries < 20, "{name}");
        rig.cluster.clear_faults();
        rig.cluster.start("broker-a", rig.now).unwrap();
        rig.stream(5);
        assert_eq!(rig.stream(2)["broker-a"], 100, "{name}");
    }
}

#[test]
fn without_fault_avoidance_a_busy_broker_keeps_its_turns() {
    let mut rig = Rig::new(2, "send_fault_avoidance=false");
    rig.script("broker-a", u32::MAX, answer(2));
    assert_eq!(rig.stream(2)["broker-b"], 200);
    assert!(rig.sender.counts.retries >= 40);
}

#[test]
fn other_zones_serve_only_while_the_own_is_sick() {
    let mut rig = Rig::new(2, A_FIRST);
    assert_eq!(rig.stream(1)["broker-a"], 100);
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    assert_eq!(rig.stream(3)["broker-b"], 300);
    rig.cluster.start("broker-a", rig.now).unwrap();
    rig.stream(5);
    assert_eq!(rig.stream(1)["broker-a"], 100);
}

#[test]
fn each_retry_takes_a_new_broker_and_keeps_the_id_within_the_deadline() {
    let mut rig = Rig::new(3, "");
    ["broker-a", "broker-b", "broker-c"].iter().for_each(|node| rig.script(node, 1, Fault::NoReply));
    let began = rig.now;
    let error = rig.call(plain()).unwrap_err();
    assert_eq!((error.code(), error.possibly_stored()), (ErrorCode::TimedOut, true));
    assert!((ms(3000)..ms(3010)).contains(&(rig.now - began)));
    let stored = rig.cluster.messages("T");
    assert_eq!(stored.iter().map(|it| &it.queue.broker).collect::<BTreeSet<_>>().len(), 3);
    assert_eq!(stored.iter().map(|it| &it.properties["UNIQ_KEY"]).collect::<BTreeSet<_>>().len(), 1);
}

#[test]
fn a_sole_broker_gets_the_whole_deadline_and_no_duplicate() {
    let mut rig = Rig::new(1, "");
    rig.script("broker-a", 1, Fault::Delay(ms(2500)));
    assert_eq!(rig.call(plain()).unwrap().attempts(), 1);
}

#[test]
fn an_error_says_whether_any_attempt_may_have_stored() {
    let mut rig = Rig::new(1, "");
    rig.script("broker-a", 3, answer(2));
    let error = rig.call(plain()).unwrap_err();
    assert_eq!(
        (error.code(), error.possibly_stored(), rig.requests(SEND_MESSAGE_V2)),
        (ErrorCode::BrokerBusy, false, 3)
    );
    rig.script("broker-a", 1, Fault::CloseAfter);
    rig.script("broker-a", 2, answer(2));
    let error = rig.call(plain()).unwrap_err();
    assert_eq!((error.code(), error.possibly_stored()), (ErrorCode::BrokerBusy, true));
}

#[test]
fn a_refusal_is_possibly_stored_only_if_it_can_follow_the_write() {
    let refusals = [
        (1, "[PC_SYNCHRONIZED]broker busy", true),
        (1, "java.lang.RuntimeException: message body size exceeded", false),
        (29, "request queueId[9] is illegal", false),
    ];
    for (code, remark, possibly_stored) in refusals {
        let mut rig = Rig::new(1, "");
        rig.script("broker-a", 3, Fault::Fail { code, remark: remark.into() });
        assert_eq!(rig.call(plain()).unwrap_err().possibly_stored(), possibly_stored, "{remark}");
    }
}

#[test]
fn an_illegal_message_is_not_retried() {
    let mut rig = Rig::new(2, A_FIRST);
    rig.script("broker-a", 1, answer(13));
    assert_eq!(rig.call(plain()).unwrap_err().code(), ErrorCode::InvalidMessage);
    assert_eq!(rig.requests(SEND_MESSAGE_V2), 1);
}

#[test]
fn flush_and_replica_statuses_are_passed_on_and_retried_only_on_request() {
    use SendStatus::*;
    for (code, status) in [(10, FlushDiskTimeout), (11, SlaveNotAvailable), (12, FlushSlaveTimeout)] {
        let mut rig = Rig::new(2, A_FIRST);
        rig.script("broker-a", 1, answer(code));
        assert_eq!((rig.call(plain()).unwrap().status(), rig.cluster.message_count("T")), (status, 1));
    }
    let mut rig = Rig::new(2, &format!("{A_FIRST} send_retry_on_status=true"));
    rig.script("broker-a", 2, answer(11));
    assert_eq!((rig.call(plain()).unwrap().status(), rig.cluster.message_count("T")), (Ok, 2));
    // What was stored once is not reported as failed, whatever becomes of the retries.
    rig.script("broker-b", 1, answer(13));
    assert_eq!(rig.call(plain()).unwrap().status(), SlaveNotAvailable);
}

#[test]
fn keys_of_a_missing_master_fail_and_no_key_moves() {
    for slaves in [0, 1] {
        let mut rig = Rig::with(Version::V4, Layout { brokers: 2, slaves, ..Layout::default() }, "");
        let keys: Vec<_> = (0..30).map(|key| format!("订单😀{key}")).collect();
        let place =
            |rig: &mut Rig, key: &str| rig.call(plain().sharding_key(key)).map(|it| it.queue().clone());
        assert_eq!(place(&mut rig, "order-1").unwrap(), Queue::new("T", "broker-b", 2));
        let before: Vec<_> = keys.iter().map(|key| place(&mut rig, key).unwrap()).collect();
        rig.cluster.stop("broker-a").unwrap();
        rig.run(ms(700_000));
        for (key, queue) in keys.iter().zip(&before) {
            match place(&mut rig, key) {
                Ok(now) => assert_eq!((&now, queue.broker.as_str()), (queue, "broker-b")),
                Err(error) => {
                    assert!(queue.broker == "broker-a" && error.is_retriable() && !error.possibly_stored())
                }
            }
        }
        rig.cluster.start("broker-a", rig.now).unwrap();
        rig.run(ms(31_000));
        assert_eq!(keys.iter().map(|key| place(&mut rig, key).unwrap()).collect::<Vec<_>>(), before);
    }
}

#[test]
fn keys_of_a_frozen_master_do_not_pile_up_in_the_buffer() {
    let mut rig = Rig::new(2, "");
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    for key in 0..2000 {
        rig.send(plain().sharding_key(&key.to_string()));
        rig.run(ms(10));
    }
    assert!(rig.sender.unfinished() < 20, "{}", rig.sender.unfinished());
    assert!(rig.results.values().all(|result| result.as_ref().err().is_none_or(Error::is_retriable)));
    assert!(rig.cluster.message_count("T") > 900);
}

#[test]
fn a_master_made_read_only_is_left_out_as_java_leaves_it() {
    let mut rig = Rig::new(2, "");
    rig.call(plain()).unwrap();
    rig.cluster.set_topic("broker-b", "T", TopicConfig { read: 4, write: 4, perm: 4 }).unwrap();
    rig.run(ms(31_000));
    assert_eq!(*rig.call(plain().sharding_key("order-1")).unwrap().queue(), Queue::new("T", "broker-a", 2));
    assert_eq!(rig.stream(1)["broker-a"], 100);
}

#[test]
fn sends_of_one_key_keep_their_order_through_any_faults() {
    for seed in 0..20 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(2, ["", "send_linger_ms=3"][seed as usize % 2]);
        let mut keys = Vec::new();
        for tag in 0..600 {
            let faults = [
                answer(2),
                Fault::Close,
                Fault::CloseAfter,
                Fault::Malformed,
                Fault::Ignore,
                Fault::Delay(ms(40)),
            ];
            if random.u8(..25) == 0 {
                let node = random.choice(["broker-a", "broker-b"]).unwrap();
                rig.script(node, random.u32(1..3), random.choice(faults).unwrap());
            }
            keys.push(format!("key-{}", random.u8(..12)));
            rig.send(OutgoingMessage::new("T", &tag.to_string()).sharding_key(&keys[tag]));
            rig.run(ms(random.u64(..8).pow(2) / 10));
        }
        rig.settle();
        let (mut latest, mut stored) = (BTreeMap::new(), BTreeSet::new());
        for message in rig.cluster.messages("T") {
            let tag: u64 = String::from_utf8(message.body).unwrap().parse().unwrap();
            // A batch that is repeated repeats earlier messages, so only first copies count.
            if stored.insert(tag) {
                assert!(latest.insert(&keys[tag as usize], tag) < Some(tag), "{tag} was overtaken");
            }
        }
        assert_eq!((rig.results.len(), rig.sender.buffered_bytes(0)), (600, 0));
        assert!(rig.sender.counts.retries > 0);
        for (tag, result) in &rig.results {
            match result {
                Ok(_) => assert!(stored.contains(tag), "{tag} was lost"),
                Err(error) => assert!(error.possibly_stored() || !stored.contains(tag), "{tag}: {error}"),
            }
        }
    }
}

#[test]
fn a_failed_send_takes_the_waiting_sends_of_its_key_with_it() {
    let mut rig = Rig::new(1, "");
    rig.script("broker-a", 1, answer(13));
    ["a", "a", "b"].iter().for_each(|key| _ = rig.send(plain().queue("broker-a", 0).sharding_key(key)));
    rig.settle();
    assert!(
        rig.results[&1].as_ref().unwrap_err().message().contains("an earlier message in its order failed")
    );
    assert_eq!(rig.results[&2].as_ref().unwrap().offset(), 0);
}

#[test]
fn a_batch_leaves_when_it_is_full_or_has_lingered_or_is_flushed() {
    let mut rig = Rig::new(1, "send_linger_ms=100 send_batch_max_bytes=1000");
    rig.call(plain()).unwrap();
    (0..3).for_each(|_| _ = rig.send(plain()));
    rig.run(ms(99));
    assert_eq!(rig.results.len(), 1);
    rig.run(ms(2));
    assert_eq!((rig.results.len(), rig.requests(SEND_MESSAGE_V2)), (4, 2));
    // Each takes 65 bytes.
    (0..20).for_each(|_| _ = rig.send(plain()));
    rig.run(ms(2));
    assert_eq!(rig.results.len(), 4 + 15);
    let flush = rig.sender.begin_flush(rig.now);
    rig.run(ms(2));
    assert_eq!((rig.results.len(), rig.sender.end_flush(flush)), (24, 0));
    let stored: BTreeSet<_> = rig
        .cluster
        .messages("T")
        .into_iter()
        .map(|it| (it.queue, it.offset, it.properties["UNIQ_KEY"].clone()))
        .collect();
    let receipts =
        rig.results.values().flatten().map(|it| (it.queue().clone(), it.offset(), it.id().to_string()));
    assert_eq!(receipts.collect::<BTreeSet<_>>(), stored);
}

#[test]
fn batches_that_are_made_while_they_wait_keep_every_message_and_its_time() {
    let mut rig = Rig::new(1, "send_linger_ms=100 send_batch_max_bytes=1000");
    rig.call(plain()).unwrap();
    let waiting = |rig: &Rig| rig.sender.lanes.values().flat_map(Lane::parcels).count();
    (0..31).for_each(|_| _ = rig.send(plain()));
    assert_eq!(waiting(&rig), 3, "two batches of 15, and one message");
    rig.now += ms(11);
    (0..14).for_each(|_| _ = rig.send(plain()));
    assert_eq!(waiting(&rig), 4, "a later message must not expire with an earlier one");
    // Messages with a key are joined only as they leave, when it is known which keys are in flight.
    (0..31).for_each(|_| _ = rig.send(plain().sharding_key("k")));
    assert_eq!(waiting(&rig), 4 + 31);
    rig.settle();
    let stored: BTreeSet<_> =
        rig.cluster.messages("T").into_iter().map(|it| it.properties["UNIQ_KEY"].clone()).collect();
    let receipts: BTreeSet<_> = rig.results.values().flatten().map(|it| it.id().to_string()).collect();
    assert_eq!((stored.len(), rig.sender.buffered_bytes(0)), (77, 0));
    assert_eq!(receipts, stored);
}

#[test]
fn replies_are_left_to_gather_only_behind_many_requests_and_for_a_part_of_a_round_trip() {
    for (sends, longest_rest) in [(16, Duration::ZERO), (200, super::rig::HOP / 8)] {
        let mut rig = Rig::new(1, "send_batch_max_bytes=1");
        rig.call(plain()).unwrap();
        (0..sends).for_each(|_| _ = rig.send(plain()));
        let mut rests = Vec::new();
        while rig.sender.unfinished() > 0 {
            rig.run(super::rig::HOP);
            rests.push(rig.sender.rest());
        }
        assert_eq!(rests.iter().max(), Some(&longest_rest));
        assert_eq!((rests[0], rests[rests.len() - 1]), (Duration::ZERO, Duration::ZERO));
    }
}

#[test]
fn sends_that_outrun_a_sound_broker_expire_unsent() {
    let mut rig = Rig::new(1, "send_batch_max_bytes=1 send_in_flight_max=1 send_async_timeout_ms=1000");
    rig.call(plain()).unwrap();
    rig.script("broker-a", 100, Fault::Delay(ms(70)));
    (0..100).for_each(|_| _ = rig.send(plain()));
    rig.settle();
    let errors: Vec<_> = rig.results.values().filter_map(|result| result.as_ref().err()).collect();
    assert!(errors.iter().all(|error| error.code() == ErrorCode::TimedOut && !error.possibly_stored()));
    assert_eq!((errors.len(), rig.cluster.message_count("T")), (88, 13));
}

#[test]
fn delayed_and_compressed_messages_join_no_batch() {
    let mut rig = Rig::new(1, "send_linger_ms=100");
    for message in [plain(), plain().delay_level(1), plain(), OutgoingMessage::new("T", &[0; 5000]), plain()]
    {
        rig.send(message);
    }
    rig.settle();
    assert_eq!((rig.requests(SEND_MESSAGE_V2), rig.cluster.message_count("T")), (5, 4));
}

#[test]
fn a_timed_message_waits_on_5_and_is_never_sent_to_4() {
    let mut rig = Rig::new(2, "");
    rig.call(plain().delay(ms(5000))).unwrap();
    rig.call(plain().deliver_at_ms(rig.now.unix_ms() + 5000)).unwrap();
    assert_eq!(rig.cluster.message_count("T"), 0);
    rig.run(ms(6000));
    assert_eq!(rig.cluster.message_count("T"), 2);

    let mut rig = Rig::with(Version::V4, Layout::default(), "");
    assert_eq!(rig.call(plain().delay(ms(5000))).unwrap_err().code(), ErrorCode::Unsupported);
    assert_eq!(rig.requests(SEND_MESSAGE_V2), 0);
}

#[test]
fn the_window_keeps_a_slow_brokers_queue_under_200_ms() {
    // A broker that stores one message a millisecond, on a path of no length.
    let (options, mut broker, mut queue) = (Options::default(), Broker::default(), VecDeque::new());
    let (mut now, mut longest) = (Time::ZERO, ms(0));
    for _ in 0..20_000 {
        while broker.has_room(&options) {
            broker.begin(100, 0, now);
            queue.push_back(now);
        }
        now += ms(1);
        let sent = queue.pop_front().unwrap();
        longest = longest.max(now - sent);
        broker.end(100, 0);
        broker.stored(100, sent, &options, now);
    }
    assert!((ms(20)..ms(200)).contains(&longest), "{longest:?}");
}

#[test]
fn a_topic_is_created_only_if_the_option_asks() {
    let mut rig = Rig::new(1, "");
    let began = rig.now;
    assert_eq!(rig.call(OutgoingMessage::new("U", "x")).unwrap_err().code(), ErrorCode::TopicNotFound);
    assert!(rig.now - began < ms(5));
    rig.call(plain()).unwrap();
    rig.cluster.delete_topic("T").unwrap();
    assert_eq!(rig.call(plain()).unwrap_err().code(), ErrorCode::TopicNotFound);

    let mut rig = Rig::new(1, "auto_create_topics=true");
    rig.call(OutgoingMessage::new("U", "x")).unwrap();
    rig.run(ms(3000));
    rig.call(OutgoingMessage::new("U", "x")).unwrap();
    assert_eq!(rig.cluster.message_count("U"), 2);
}

#[test]
fn a_silent_name_server_is_named() {
    for options in ["", "send_async_timeout_ms=500"] {
        let mut rig = Rig::new(1, options);
        rig.cluster.freeze("name-server-1", rig.now).unwrap();
        let error = rig.call(plain()).unwrap_err();
        assert_eq!(error.code(), ErrorCode::NameServerUnreachable);
        assert!(error.message().contains(&rig.cluster.name_servers()), "{error}");
    }
}

#[test]
fn one_way_sends_leave_a_frozen_broker() {
    let mut rig = Rig::new(2, "");
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    let mut stream = |count| {
        for _ in 0..count {
            rig.accept(plain(), Recipient::Nobody);
            rig.run(ms(10));
        }
        rig.settle();
        rig.cluster.message_count("T")
    };
    let before = stream(400);
    assert_eq!(stream(100) - before, 100);
    assert_eq!(rig.sender.counts.failed, 400 - before);
}

#[test]
fn one_way_sends_to_a_broker_that_refuses_the_keys_count_as_failed() {
    let mut rig = Rig::new(1, "");
    rig.call(plain()).unwrap();
    let refusal = Fault::Fail { code: 16, remark: "check signature failed".into() };
    rig.cluster.script("broker-a", crate::wire::codes::request::HEART_BEAT, 1, refusal).unwrap();
    rig.accept(plain(), Recipient::Nobody);
    rig.settle();
    assert_eq!(rig.sender.counts.failed, 1);
}

#[test]
fn stopping_tells_what_was_in_flight_from_what_was_never_sent() {
    let mut rig = Rig::new(1, "send_in_flight_max=2");
    rig.script("broker-a", 2, Fault::NoReply);
    (0..5).for_each(|_| _ = rig.send(plain()));
    rig.run(ms(100));
    rig.sender.stop(&Error::new(ErrorCode::Closed, "closed"));
    rig.settle();
    let doubts = rig.results.values().map(|result| result.as_ref().unwrap_err().possibly_stored());
    assert_eq!(doubts.collect::<Vec<_>>(), [true, true, false, false, false]);
}

#[test]
fn sends_follow_a_master_to_its_new_address() {
    let route = |master: &str| {
        let body = format!(
            r#"{{"brokerDatas":[{{"brokerName":"a","brokerAddrs":{{"0":"{master}"}}}}],
                "queueDatas":[{{"brokerName":"a","perm":6,"writeQueueNums":2}}]}}"#
        );
        crate::cluster::Route::parse(body.as_bytes()).unwrap()
    };
    let mut topic = Topic::new("T".into(), "T".into(), 0);
    topic.stored_order.is_settled = true;
    for master in ["old:1", "new:1"] {
        topic.route = Some((route(master).into(), i32::MAX));
        topic.lay_out(&Options::default());
        assert_eq!(&**topic.address_of(&Queue::new("T", "a", 1)).unwrap(), master);
        assert_eq!(&**topic.next_queue(|_, _| ()).unwrap().0, master);
    }
}
