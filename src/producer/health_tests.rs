//! What a producer tells of its troubles, and how it lets go of topics that it no longer uses.

use serde_json::json;

use super::idle::{DORMANT_MAX, IDLE_AFTER, SWEEP_INTERVAL};
use super::rig::Rig;
use super::*;
use crate::error::ErrorCode::{self, *};
use crate::mock::logic::Layout;
use crate::mock::{Fault, Version};
use crate::wire::codes::request::{GET_KV_CONFIG, GET_ROUTEINFO_BY_TOPIC, HEART_BEAT};

const SERVER: &str = "name-server-1";
const NEXT_LOOK_UP: Duration = ms(31_000);

fn to(topic: &str) -> OutgoingMessage<'_> {
    OutgoingMessage::new(topic, "x")
}

fn health(rig: &Rig) -> (bool, Vec<ErrorCode>) {
    let health = rig.sender.health(rig.now);
    (health.ready, health.problems.iter().map(|problem| problem.cause).collect())
}

fn events(rig: &mut Rig) -> Vec<String> {
    let describe = |event: crate::Event| match event.error() {
        Some(error) => format!("{:?}: {error}", error.code()),
        None => event.text().into(),
    };
    std::iter::from_fn(|| rig.sender.events().pop()).map(describe).collect()
}

fn count(events: &[String], words: &str) -> usize {
    events.iter().filter(|event| event.contains(words)).count()
}

fn questions(rig: &Rig) -> u64 {
    let asked = [GET_ROUTEINFO_BY_TOPIC, GET_KV_CONFIG].map(|code| rig.cluster.request_count(SERVER, code));
    asked.into_iter().map(Result::unwrap).sum::<u64>() + rig.requests(HEART_BEAT)
}

fn let_topics_rest(rig: &mut Rig) {
    rig.run(IDLE_AFTER + SWEEP_INTERVAL * 2);
}

#[test]
fn a_missing_topic_is_reported_once_counted_each_time_and_over_without_a_send() {
    let mut rig = Rig::new(1, "");
    assert_eq!(health(&rig), (true, vec![]));
    (0..3).for_each(|_| assert_eq!(rig.call(to("U")).unwrap_err().code(), TopicNotFound));
    rig.run(NEXT_LOOK_UP);
    assert_eq!(health(&rig), (false, vec![TopicNotFound]));
    assert_eq!(count(&events(&mut rig), "TopicNotFound: send to U"), 1);
    assert_eq!(
        json!(rig.sender.stats(0, rig.now))["errors"],
        json!([{"cause": "TopicNotFound", "count": 3}])
    );
    rig.cluster.create_topic("U", 1).unwrap();
    rig.run(ms(3000));
    assert_eq!(health(&rig), (true, vec![]));
    rig.call(to("U")).unwrap();
}

#[test]
fn one_missing_topic_among_others_leaves_the_producer_ready() {
    let mut rig = Rig::new(1, "");
    rig.call(to("T")).unwrap();
    rig.call(to("U")).unwrap_err();
    assert_eq!(health(&rig), (true, vec![TopicNotFound]));
}

#[test]
fn a_dead_name_server_stops_only_topics_without_a_route() {
    for options in ["", "auto_create_topics=true"] {
        let mut rig = Rig::new(1, options);
        rig.cluster.stop(SERVER).unwrap();
        rig.call(to("T")).unwrap_err();
        assert_eq!(health(&rig), (false, vec![NameServerUnreachable]));
        rig.cluster.start(SERVER, rig.now).unwrap();
        rig.run(NEXT_LOOK_UP * 2);
        assert_eq!(health(&rig), (true, vec![]));

        rig.call(to("T")).unwrap();
        events(&mut rig);
        rig.cluster.stop(SERVER).unwrap();
        rig.run(NEXT_LOOK_UP);
        assert_eq!(health(&rig), (true, vec![NameServerUnreachable]));
        assert!(count(&events(&mut rig), "sends to T follow its last route") > 0);
    }
}

#[test]
fn a_broker_that_fails_and_returns_is_told_of_and_only_the_last_ends_readiness() {
    let mut rig = Rig::new(2, "");
    rig.stream(1);
    assert_eq!(count(&events(&mut rig), "the writable queues of T are: 4 on broker-a at "), 1);
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    rig.stream(5);
    assert_eq!(health(&rig), (true, vec![TimedOut]));
    let told = events(&mut rig);
    assert_eq!(
        (count(&told, "sends steer around"), count(&told, "a send to T is retried")),
        (1, 1),
        "{told:?}"
    );

    rig.cluster.freeze("broker-b", rig.now).unwrap();
    rig.call(to("T")).unwrap_err();
    assert!(!health(&rig).0);
    ["broker-a", "broker-b"].iter().for_each(|node| rig.cluster.start(node, rig.now).unwrap());
    rig.run(ms(10_000));
    assert!(health(&rig).0);
    rig.stream(1);
    assert_eq!(health(&rig), (true, vec![]));
    assert_eq!(count(&events(&mut rig), "takes its share of sends again"), 2);
}

#[test]
fn a_refusal_ends_readiness_until_a_send_succeeds_or_time_has_passed() {
    for sends_again in [true, false] {
        let mut rig = Rig::new(1, "");
        rig.script("broker-a", 1, Fault::Fail { code: 16, remark: "not for you".into() });
        rig.call(to("T")).unwrap_err();
        assert_eq!(health(&rig), (false, vec![PermissionDenied]));
        if sends_again {
            drop(rig.call(to("T")))
        } else {
            rig.run(NEXT_LOOK_UP)
        }
        assert_eq!(health(&rig), (true, vec![]));
    }
}

#[test]
fn one_way_messages_that_may_be_lost_are_an_event() {
    let mut rig = Rig::new(1, "");
    rig.call(to("T")).unwrap();
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    (0..2).for_each(|_| rig.accept(to("T"), Recipient::Nobody));
    rig.settle();
    assert_eq!(count(&events(&mut rig), "2 one-way messages may be lost"), 1);
}

#[test]
fn so_are_those_that_a_replaced_master_had_not_confirmed() {
    let layout = Layout { brokers: 1, slaves: 1, ..Layout::default() };
    let mut rig = Rig::with(Version::V5, layout, "route_refresh_interval_ms=1000");
    rig.call(to("T")).unwrap();
    rig.run(ms(900));
    rig.cluster.freeze("broker-a", rig.now).unwrap();
    rig.accept(to("T"), Recipient::Nobody);
    rig.run(ms(1));
    rig.cluster.promote("broker-a-slave");
    rig.settle();
    assert_eq!(count(&events(&mut rig), "may be lost: lost the connection to"), 1);
}

#[test]
fn refused_one_way_messages_end_readiness() {
    let mut rig = Rig::new(1, "");
    rig.cluster
        .script("broker-a", HEART_BEAT, 1, Fault::Fail { code: 16, remark: "no keys".into() })
        .unwrap();
    rig.accept(to("T"), Recipient::Nobody);
    rig.settle();
    assert_eq!(health(&rig), (false, vec![PermissionDenied]));
}

#[test]
fn a_topic_that_sends_can_create_again_is_no_trouble() {
    let mut rig = Rig::new(1, "auto_create_topics=true");
    rig.cluster.stop("broker-a").unwrap();
    assert_eq!(rig.call(to("U")).unwrap_err().code(), TopicNotFound);
    rig.run(SWEEP_INTERVAL * 2);
    assert!(!health(&rig).0);
    rig.cluster.start("broker-a", rig.now).unwrap();
    rig.run(ms(3000));
    assert_eq!(health(&rig), (true, vec![]));
}

#[test]
fn a_broker_that_is_let_go_keeps_its_last_standing() {
    let mut rig = Rig::new(2, "");
    rig.stream(1);
    rig.cluster.freeze("broker-b", rig.now).unwrap();
    rig.stream(2);
    let_topics_rest(&mut rig);
    let brokers = &json!(rig.sender.stats(0, rig.now))["brokers"];
    assert_eq!([&brokers[0]["healthy"], &brokers[1]["healthy"]], [true, false]);
}

#[test]
fn nothing_is_asked_for_topics_that_are_no_longer_used() {
    let mut rig = Rig::new(2, "auto_create_topics=true");
    rig.cluster.freeze("broker-b", rig.now).unwrap();
    rig.stream(1);
    rig.call(to("Created")).unwrap();
    let mut other = Rig::new(1, "");
    other.call(to("Missing")).unwrap_err();
    for rig in [&mut rig, &mut other] {
        let_topics_rest(rig);
        let before = questions(rig);
        let_topics_rest(rig);
        assert_eq!((questions(rig), health(rig)), (before, (true, vec![])));
    }
}

#[test]
fn a_topic_that_wakes_follows_the_present_route_and_tells_of_moved_keys() {
    let mut rig = Rig::new(1, "");
    assert_eq!(rig.call(to("T").sharding_key("7")).unwrap().queue().id, 3);
    let_topics_rest(&mut rig);
    rig.cluster.create_topic("T", 2).unwrap();
    assert_eq!(rig.call(to("T").sharding_key("7")).unwrap().queue().id, 1);
    assert_eq!(count(&events(&mut rig), "KeysMoved: the sharding keys of T"), 1);
}

#[test]
fn a_topic_that_wakes_keeps_the_keys_of_a_broker_that_went_meanwhile() {
    let mut rig = Rig::new(2, "");
    assert_eq!(rig.call(to("T").sharding_key("0")).unwrap().queue().broker, "broker-a");
    let_topics_rest(&mut rig);
    rig.cluster.stop("broker-a").unwrap();
    assert_eq!(rig.call(to("T").sharding_key("0")).unwrap_err().code(), BrokerUnreachable);
}

#[test]
fn a_topic_that_wakes_goes_by_its_last_route_if_no_name_server_answers() {
    for is_frozen in [true, false] {
        let mut rig = Rig::new(1, "");
        rig.call(to("T")).unwrap();
        let_topics_rest(&mut rig);
        if is_frozen { rig.cluster.freeze(SERVER, rig.now) } else { rig.cluster.stop(SERVER) }.unwrap();
        let began = rig.now;
        rig.call(to("T")).unwrap();
        assert!(rig.now - began < ms(600));
    }
}

#[test]
fn only_so_many_unused_topics_are_remembered() {
    let mut rig = Rig::new(1, "route_refresh_interval_ms=600s");
    for number in 0..DORMANT_MAX + 5 {
        rig.cluster.create_topic(&format!("T{number}"), 1).unwrap();
        rig.send(to(&format!("T{number}")));
    }
    rig.settle();
    let_topics_rest(&mut rig);
    assert_eq!((rig.sender.topics.len(), rig.sender.dormant.len()), (0, DORMANT_MAX));
}
