use std::collections::{BTreeMap, BTreeSet};

use super::rig::{HOP, Rig};
use super::*;
use crate::mock::logic::Layout;
use crate::mock::{Fault, Version};
use crate::wire::HeaderFormat;
use crate::wire::codes::request::{SEND_BATCH_MESSAGE, SEND_MESSAGE_V2, UPDATE_AND_CREATE_TOPIC};
use crate::wire::record::Record;

fn plain() -> OutgoingMessage<'static> {
    OutgoingMessage::new("T", "x")
}

fn answer(code: i32, remark: &str) -> Fault {
    Fault::Fail { code, remark: remark.into() }
}

/// Has every master store a message that came alone, and returns at the start of a millisecond.
fn warmed(mut rig: Rig) -> Rig {
    (0..8).for_each(|_| _ = rig.call(plain()).unwrap());
    rig.now = Time::from_unix(ms(rig.now.unix_ms() as u64 + 1));
    rig
}

/// Sends the message this often at once, and returns how many requests that took.
fn burst(rig: &mut Rig, count: u64, message: &OutgoingMessage<'_>) -> u64 {
    let before = rig.requests(SEND_MESSAGE_V2);
    (0..count).for_each(|_| _ = rig.send(message.clone()));
    rig.settle();
    rig.requests(SEND_MESSAGE_V2) - before
}

fn spread(rig: &Rig) -> (u64, u64) {
    let mut counts = BTreeMap::new();
    rig.results.values().flatten().for_each(|it| *counts.entry(it.queue()).or_insert(0) += 1);
    (*counts.values().min().unwrap(), *counts.values().max().unwrap())
}

/// Each receipt names a record with its id, by offset and by offset id.
fn assert_receipts_are_true(rig: &Rig) {
    let mut stored = BTreeSet::new();
    for (queue, bytes) in rig.cluster.records("T") {
        let Record { head, properties, .. } = Record::parse(&bytes).unwrap();
        let id = crate::wire::properties::text(properties, "UNIQ_KEY").unwrap().into_owned();
        stored.insert((queue, head.queue_offset, head.offset_message_id(), id));
    }
    for it in rig.results.values().flatten() {
        let claim = (it.queue().clone(), it.offset(), it.offset_id().to_string(), it.id().to_string());
        assert!(stored.contains(&claim), "{it:?}");
    }
}

#[test]
fn messages_that_share_a_request_are_stored_as_if_they_had_gone_alone() {
    for version in [Version::V4, Version::V5] {
        let stored = |options| {
            let mut rig = warmed(Rig::with(version, Layout { brokers: 2, ..Layout::default() }, options));
            for number in 0..400 {
                let text = number.to_string();
                let message = OutgoingMessage::new("T", &text).flag(number).tags(&text).keys(&text);
                rig.send(message.property("城市", &text));
                rig.now += HOP / 10;
            }
            rig.settle();
            assert_receipts_are_true(&rig);
            assert_eq!((spread(&rig), rig.sender.buffered_bytes(0)), ((51, 51), 0));
            assert_eq!(rig.requests(SEND_BATCH_MESSAGE), 0, "4.9 checks no permission under that code");
            let describe = |(_, bytes): (Queue, Box<[u8]>)| {
                let Record { head, body, properties, .. } = Record::parse(&bytes).unwrap();
                let mut pairs: Vec<_> = crate::wire::properties::iter(properties).collect();
                pairs.sort_unstable();
                format!("{:?}", (body, head.flag, head.sys_flag, head.born_ms, pairs))
            };
            let records: BTreeSet<_> = rig.cluster.records("T").into_iter().map(describe).collect();
            (records, rig.requests(SEND_MESSAGE_V2))
        };
        let (shared, alone) = (stored(""), stored("send_batch_max_bytes=1"));
        assert_eq!((&shared.0, alone.1), (&alone.0, 408));
        assert!(shared.1 < 100, "{}", shared.1);
    }
}

#[test]
fn a_lone_send_waits_for_nothing() {
    let mut rig = warmed(Rig::new(1, ""));
    rig.script("broker-a", 1, Fault::Delay(ms(100)));
    for stored in [9, 10] {
        rig.send(plain());
        rig.run(HOP);
        assert_eq!(rig.cluster.message_count("T"), stored);
    }
}

#[test]
fn queues_are_even_within_a_hundredth_after_every_burst() {
    let (mut rig, mut random) = (warmed(Rig::new(2, "")), fastrand::Rng::with_seed(1));
    let mut requests = 0;
    for _ in 0..400 {
        requests += burst(&mut rig, random.u64(1..8).pow(2), &plain());
        let (least, most) = spread(&rig);
        assert!(most - least <= (least / 100).max(1), "{least} to {most}");
    }
    assert!(requests < rig.sent / 2, "{requests} for {}", rig.sent);
    // What was sent long ago is no reason to put a burst on few queues.
    rig.run(ms(2000));
    (0..200).for_each(|_| _ = rig.call(plain()));
    rig.results.clear();
    burst(&mut rig, 40, &plain());
    assert_eq!(spread(&rig), (5, 5));
}

#[test]
fn what_a_broker_would_treat_differently_in_a_batch_goes_alone() {
    let large = [0; 5000];
    for message in [
        plain().delay_level(1),
        plain().delay(ms(5000)),
        OutgoingMessage::new("T", &large),
        plain().property("WAIT", "false"),
        plain().property("INNER_MULTI_DISPATCH", "%LMQ%a"),
        plain().property("_SYS_MSG_PRIORITY_", "1"),
        plain().property("a", "1").property("a", "2"),
        plain().sharding_key("k"),
        plain().queue("broker-a", 0),
    ] {
        let mut rig = warmed(Rig::new(1, ""));
        assert_eq!(burst(&mut rig, 40, &message), 40);
        assert_eq!(burst(&mut rig, 40, &plain().property("a", "1").property("b", "2")), 4);
    }
}

#[test]
fn sharing_begins_anew_with_messages_that_go_alone() {
    let mut rig = Rig::new(1, "send_in_flight_max=4");
    for _ in 0..2 {
        assert_eq!(burst(&mut rig, 44, &plain()), 4 + 4);
        rig.run(ms(11_000));
    }
}

#[test]
fn a_compacted_topic_refuses_each_message_without_keys_and_no_other() {
    let mut rig = Rig::new(1, "");
    let link = rig.cluster.accept(rig.cluster.node("broker-a").unwrap(), rig.now).unwrap();
    let compact = Frame::request(UPDATE_AND_CREATE_TOPIC)
        .text("topic", "T")
        .text("defaultTopic", "TBW102")
        .number("readQueueNums", 4)
        .number("writeQueueNums", 4)
        .number("perm", 6)
        .text("topicFilterType", "SINGLE_TAG")
        .text("order", "false")
        .text("attributes", "+cleanup.policy=COMPACTION");
    rig.cluster.handle(link, compact, HeaderFormat::Json, rig.now);
    let keys = |tag| match tag % 100 {
        0 => "-",
        49 => "",
        99 => " ",
        _ => "k",
    };
    (0..1000).for_each(|tag| _ = rig.send(plain().keys(keys(tag))));
    rig.settle();
    assert!(rig.results.iter().all(|(tag, result)| result.is_err() == (tag % 50 == 49)));
    assert_eq!(rig.cluster.message_count("T"), 980);
    assert!(rig.requests(SEND_MESSAGE_V2) < 200);
}

#[test]
fn the_messages_of_a_refused_request_each_get_an_answer_of_their_own_at_no_cost() {
    let too_large = answer(1, "java.lang.RuntimeException: message body size exceeded");
    for refusal in [too_large, answer(13, "illegal"), answer(16, "denied")] {
        let mut rig = warmed(Rig::new(1, "send_retries=0"));
        rig.script("broker-a", 4, refusal);
        rig.script("broker-a", 1, answer(13, "this one"));
        assert_eq!(burst(&mut rig, 40, &plain()), 4 + 40);
        let attempts: Vec<_> = rig.results.values().flatten().map(SendReceipt::attempts).collect();
        assert_eq!((attempts, rig.cluster.message_count("T")), (vec![1; 8 + 39], 8 + 39));
        assert_receipts_are_true(&rig);
        assert_eq!(burst(&mut rig, 40, &plain()), 40);
        rig.run(ms(30_000));
        rig.call(plain()).unwrap();
        assert!(burst(&mut rig, 40, &plain()) < 10);
    }
}

#[test]
fn a_request_that_may_have_been_stored_costs_each_of_its_messages_an_attempt() {
    for fault in [answer(1, "java.lang.IllegalStateException"), Fault::NoReply] {
        let mut rig = warmed(Rig::new(1, "send_retries=0"));
        rig.script("broker-a", 1, fault);
        assert_eq!(burst(&mut rig, 40, &plain()), 4);
        let errors = rig.results.values().filter_map(|result| result.as_ref().err());
        assert_eq!(errors.map(Error::possibly_stored).collect::<Vec<_>>(), [true; 10]);
    }
}

#[test]
fn a_request_is_taken_apart_for_a_master_that_has_stored_nothing_yet() {
    let mut rig = warmed(Rig::new(2, "zone=here broker_zones=broker-a=here send_in_flight_max=1"));
    rig.script("broker-a", u32::MAX, answer(2, "busy"));
    burst(&mut rig, 80, &plain());
    assert!(rig.results.values().all(Result::is_ok));
    // The first ten went to broker-a together.
    let retried: Vec<_> = rig.results.range(8..18).map(|(_, result)| result.as_ref().unwrap()).collect();
    assert!(retried.iter().all(|receipt| receipt.attempts() == 2));
    assert_eq!(retried.iter().map(|receipt| receipt.queue()).collect::<BTreeSet<_>>().len(), 4);
    assert_receipts_are_true(&rig);
}

#[test]
fn sharing_keeps_the_queue_on_a_slow_path_short() {
    // The path carries 200 bytes a millisecond, and a request of 128 KiB would take 650 ms by itself.
    let (options, mut broker, mut path) = (Options::default(), Broker::default(), VecDeque::new());
    let (mut now, mut latencies) = (Time::ZERO, Vec::new());
    while now < Time::ZERO + ms(60_000) {
        while broker.has_room(&options) {
            let messages = (broker.sharing_bytes() / 1000).max(1);
            broker.begin(1000 * messages, messages - 1, now);
            path.push_back((now, messages));
        }
        let (sent, messages) = path.pop_front().unwrap();
        now += ms(5 * messages as u64);
        latencies.push(now - sent);
        broker.end(1000 * messages, messages - 1);
        broker.stored(1000 * messages, sent, &options, now);
    }
    let longest = latencies.into_iter().max().unwrap();
    assert!(longest < options.send_slow_ms, "{longest:?}");
}

#[test]
fn through_any_faults_each_result_is_true_and_no_key_goes_back() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = setting("ULLAGE_SEED").map_or(0..setting("ULLAGE_SEEDS").unwrap_or(8), |seed| seed..seed + 1);
    for seed in seeds {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let options =
            ["", "send_retries=0", "send_retry_on_status=true", "trace=true"][seed as usize / 2 % 4];
        let version = [Version::V4, Version::V5][seed as usize % 2];
        let mut rig = warmed(Rig::with(version, Layout { brokers: 2, ..Layout::default() }, options));
        let keys = send_through_faults(&mut rig, &mut random);

        assert_eq!((rig.results.len() as u64, rig.sender.buffered_bytes(0)), (rig.sent, 0));
        assert_receipts_are_true(&rig);
        let (mut latest, mut copies) = (BTreeMap::new(), BTreeMap::new());
        for message in rig.cluster.messages("T") {
            let Ok(tag) = String::from_utf8(message.body).unwrap().parse::<u64>() else { continue };
            *copies.entry(tag).or_insert(0) += 1;
            if let Some(key) = keys.get(&tag) {
                assert!(latest.insert(key, tag) <= Some(tag), "{key} went back to {tag}");
            }
            if let Ok(receipt) = &rig.results[&tag] {
                assert_eq!(message.properties["UNIQ_KEY"], receipt.id());
            }
        }
        for (tag, result) in rig.results.range(8..) {
            let copies = copies.get(tag).copied().unwrap_or(0);
            match result {
                Ok(receipt) if options.contains("on_status") => assert!(copies >= 1, "{receipt:?}"),
                Ok(receipt) => assert!((1..=receipt.attempts()).contains(&copies), "{copies} of {receipt:?}"),
                Err(error) => assert!(error.possibly_stored() || copies == 0, "{tag}: {error}"),
            }
        }
    }
}

/// Returns the sharding keys of the messages that have one, by their tags, which are also their bodies.
fn send_through_faults(rig: &mut Rig, random: &mut fastrand::Rng) -> BTreeMap<u64, String> {
    let (mut keys, mut shared) = (BTreeMap::new(), false);
    for round in 0..30 {
        let faults = [
            answer(2, "busy"),
            answer(11, "no slave"),
            answer(random.choice([1, 13]).unwrap(), "refused"),
            Fault::Close,
            Fault::CloseAfter,
            Fault::Malformed,
            Fault::Ignore,
            Fault::NoReply,
            Fault::Delay(ms(random.u64(..1500))),
        ];
        if round > 0 && random.bool() {
            let node = random.choice(["broker-a", "broker-b"]).unwrap();
            rig.script(node, random.u32(1..4), random.choice(faults).unwrap());
        }
        for _ in 0..random.u32(40..80) {
            let key = if random.bool() { format!("key-{}", random.u8(..60)) } else { String::new() };
            let tag = rig.send(OutgoingMessage::new("T", &rig.sent.to_string()).sharding_key(&key));
            keys.extend(Some((tag, key)).filter(|(_, key)| !key.is_empty()));
        }
        rig.run(HOP);
        shared |= rig.sender.flights.iter().any(|(_, flight)| flight.parcel.is_shared());
        rig.run(ms(random.u64(..12).pow(3)));
    }
    rig.settle();
    assert!(shared);
    keys
}
