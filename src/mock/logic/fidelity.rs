//! The same raw requests go to the mock and to a real broker, and the replies must agree.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Version;
use super::codes::request::*;
use super::requests::*;
use crate::mock::MockCluster;
use crate::names::{dead_letter_topic, retry_topic};
use crate::wire::bodies::{AllTopicSettings, RouteData, TopicSettings};
use crate::wire::order_config::{self, OrderConfig};
use crate::wire::{Frame, fastjson, properties};

const FIELDS: [&str; 13] = [
    "startOffsetInfo",
    "msgOffsetInfo",
    "orderCountInfo",
    "hasMsg",
    "value",
    "offset",
    "queueId",
    "queueOffset",
    "nextBeginOffset",
    "minOffset",
    "maxOffset",
    "suggestWhichBrokerId",
    "consumerGroup",
];

/// One pass through the requests, and what came back.
struct Run<'a> {
    broker_address: &'a str,
    broker: Wire,
    name_server: Wire,
    topic: &'a str,
    group: &'a str,
    seen: Vec<String>,
}

fn describe(frame: &Frame) -> String {
    let value = |name| frame.header.fields.get(name).filter(|value| !value.is_empty());
    let fields = FIELDS.iter().filter_map(|name| Some(format!("{name}={}", value(name)?)));
    let records = records(frame).into_iter().map(|record| {
        let named = [
            "TAGS",
            "RETRY_TOPIC",
            "ORIGIN_MESSAGE_ID",
            "UNIQ_KEY",
            "CLUSTER",
            "REAL_TOPIC",
            "POP_CK",
            "ORIGIN_GROUP",
        ];
        let named: Vec<_> =
            named.iter().filter(|name| properties::get(record.properties, name).is_some()).collect();
        let head = record.head;
        format!("{}:{}b:try{}:{named:?}", head.queue_offset, record.body.len(), head.reconsume_times)
    });
    let status = frame.header.fields.get("nextBeginOffset").map(|_| frame.header.remark().to_string());
    let parts: Vec<_> = status.into_iter().chain(fields).chain(records).collect();
    format!("code {} {}", frame.header.code, parts.join(" "))
}

fn until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Run<'_> {
    fn note(&mut self, label: &str, what: impl std::fmt::Display) {
        self.seen.push(format!("{label}: {what}"));
    }

    fn ask(&mut self, label: &str, request: Frame) -> Frame {
        let reply = self.broker.call(request);
        if reply.header.code != 0 {
            println!("{} refused {label:?}: {}", self.broker_address, reply.header.remark());
        }
        self.note(label, describe(&reply));
        reply
    }

    /// Notes one member of the reply's body as well.
    fn ask_json(&mut self, label: &str, request: Frame, member: &str) {
        let body = self.ask(label, request).body;
        let mut value = fastjson::from_slice::<Value>(&body).unwrap_or_default()[member].take();
        if let Value::Array(items) = &mut value {
            items.sort_by_key(Value::to_string);
        }
        self.note(label, value);
    }

    /// A real broker indexes a message a moment after it has answered the send.
    fn await_max(&mut self, topic: &str, queue: i32, max: i64) {
        let request = about_queue(GET_MAX_OFFSET, self.group, topic, queue);
        until(&format!("offset {max} of {topic}"), || {
            self.broker.call(request.clone()).header.fields.parse::<i64>("offset").unwrap() >= max
        });
    }

    fn note_route(&mut self, topic: &str) {
        let request = Frame::request(GET_ROUTEINFO_BY_TOPIC).text("topic", topic);
        until("a route", || self.name_server.call(request.clone()).header.code == 0);
        let route: RouteData = serde_json::from_slice(&self.name_server.call(request).body).unwrap();
        self.note("route", format!("{:?}", route.queue_datas));
    }

    fn empty_queues(&mut self) {
        let (group, topic, pull) = (self.group, self.topic, Pull::new(self.group, self.topic));
        let missing = self.name_server.call(Frame::request(GET_ROUTEINFO_BY_TOPIC).text("topic", topic));
        self.note("no route", describe(&missing));
        self.ask("bad topic name", create_topic("not a name", 1, 1, 6));
        self.ask("create", create_topic(topic, 3, 4, 6));
        self.note("header format", self.broker.format);
        self.note_route(topic);
        self.ask("unknown request", Frame::request(9999));
        self.ask("commit for a group not yet seen", commit(group, topic, 2, 0));
        self.ask("pull one of none", Pull { count: 1, ..pull }.at(0));
        self.ask("pull past none", pull.at(5));
        self.ask("pull a write-only queue", Pull { queue: 3, ..pull }.at(0));
        self.ask("pull no topic", Pull { topic: "no-such-topic", ..pull }.at(0));
        self.ask("pull unsubscribed", Pull { filter: None, ..pull }.at(0));
        self.ask("pull by no tag", Pull { filter: Some("||"), ..pull }.at(0));
        self.ask("commit on no topic", commit(group, &format!("{topic}-none"), 0, 1));
        for queue in [0, i32::MAX] {
            let query = about_queue(QUERY_CONSUMER_OFFSET, group, topic, queue);
            self.ask(&format!("no offset on {queue}"), query.clone());
            self.ask("no zero wanted", query.text("setZeroIfNotFound", "false"));
        }
        self.ask("commit on no queue", commit(group, topic, i32::MAX, 1_800_000_000_000));
        self.ask("offset on no queue", about_queue(QUERY_CONSUMER_OFFSET, group, topic, i32::MAX));
    }

    fn sends_and_pulls(&mut self) {
        let (group, topic, pull) = (self.group, self.topic, Pull::new(self.group, self.topic));
        for tag in ["Aa", "paid", "BB"] {
            self.ask("send", send(topic, 0, &format!("TAGS={tag};tag={tag};sum=2.5;"), b"body"));
        }
        self.ask("send a batch", send_batch(topic, 0, 40, b"x"));
        self.ask("send large", send_batch(topic, 1, 4, &[7; 100_000]));
        self.ask("send too large a batch", send_batch(topic, 1, 5, &vec![7; 1 << 20]));
        self.ask("send to a write-only queue", send(topic, 3, "", b"x"));
        self.ask("send to no queue", send(topic, 4, "", b"x"));
        self.ask("send nothing", send(topic, 3, "", b""));
        self.ask("send too much", send(topic, 3, "", &vec![0; (4 << 20) + 1]));
        self.ask("send long properties", send(topic, 3, &format!("a={};", "x".repeat(33_000)), b"x"));
        self.ask("send to a bad name", send("not a name", 0, "", b"x"));
        self.ask("send to a new topic", send(&format!("{topic}-auto"), 0, "", b"x"));
        self.note_route(&format!("{topic}-auto"));
        self.await_max(topic, 0, 43);
        self.await_max(topic, 1, 4);
        for offset in [-1, 0, 42, 43, 44] {
            self.ask(&format!("pull at {offset}"), pull.at(offset));
        }
        self.ask("pull large", Pull { queue: 1, ..pull }.at(0));
        self.ask("pull colliding tags", Pull { filter: Some("Aa || none"), ..pull }.at(0));
        self.ask("pull one by tag", Pull { filter: Some("paid"), count: 1, ..pull }.at(0));
        self.ask("pull no match", Pull { filter: Some("none"), ..pull }.at(0));
        let numbers = ["sum > 1", "sum > 1.0", "sum > 1 OR tag = 'Aa'", "sum > 0.0", "sum BETWEEN 3 AND 1"];
        let others = ["tag IN ('Aa', 'paid') AND NOT (tag = 'Aa')", "tag >", "a.b = 1"];
        for filter in numbers.into_iter().chain(others) {
            self.ask(
                &format!("pull by {filter}"),
                Pull { filter: Some(filter), kind: "SQL92", count: 2, ..pull }.at(0),
            );
            let subscription = json!({"topic": topic, "subString": filter, "expressionType": "SQL92"});
            let body = json!({"clientId": "a", "group": group, "subscriptionData": subscription});
            self.ask(&format!("check {filter}"), Frame::request(CHECK_CLIENT_CONFIG).json(&body));
        }
        let query = about_queue(QUERY_CONSUMER_OFFSET, group, topic, 0);
        self.ask("young queue", query.clone());
        self.ask("young queue, no zero wanted", query.text("setZeroIfNotFound", "false"));
        self.ask("minimum", about_queue(GET_MIN_OFFSET, group, topic, 0));
        for (queue, timestamp) in [(0, 1), (0, 9_000_000_000_000i64), (2, 1)] {
            let search = about_queue(SEARCH_OFFSET_BY_TIMESTAMP, group, topic, queue);
            self.ask(&format!("search {queue} for {timestamp}"), search.number("timestamp", timestamp));
        }
        let mut waiting = Wire::connect(self.broker_address);
        waiting.post(Pull { queue: 2, hold_ms: 20_000, ..pull }.at(0));
        self.ask("send to a held pull", send(topic, 2, "", b"x"));
        self.note("woken pull", describe(&waiting.reply()));
    }

    fn members(&mut self) {
        let (group, topic, retries) = (self.group, self.topic, retry_topic(self.group));
        let list = Frame::request(GET_CONSUMER_LIST_BY_GROUP).text("consumerGroup", group);
        self.ask("no members", list.clone());
        self.ask("no connections", Frame::request(GET_CONSUMER_CONNECTION_LIST).text("consumerGroup", group));
        let [mut watcher, mut other] = [(); 2].map(|()| Wire::connect(self.broker_address));
        watcher.call(heartbeat("a", group, &[topic, &retries]));
        self.note("own join", describe(&watcher.next_told()));
        for (label, topics) in [
            ("join", &[topic, &retries][..]),
            ("retry topic dropped", &[topic]),
            ("restored", &[topic, &retries]),
        ] {
            other.call(heartbeat("a", group, topics));
            self.note(label, describe(&watcher.next_told()));
        }
        self.note_route(&retries);
        self.ask_json("one id twice", list.clone(), "consumerIdList");
        self.ask("pull as registered", Pull { filter: None, count: 1, ..Pull::new(group, topic) }.at(0));
        other.call(heartbeat("a", group, &[topic, &retries]));
        watcher.call(list.clone());
        self.note("notices of a heartbeat that changes nothing", watcher.told.len());
        self.ask(
            "unregister elsewhere",
            Frame::request(UNREGISTER_CLIENT).text("clientID", "a").text("consumerGroup", group),
        );
        self.note("unregister elsewhere", describe(&watcher.next_told()));
        self.ask_json("still twice", list.clone(), "consumerIdList");
        drop(other);
        self.note("close", describe(&watcher.next_told()));
        self.ask_json("after close", list, "consumerIdList");

        (0..4).for_each(|queue| drop(self.broker.call(commit(group, topic, queue, 1))));
        self.ask_json("reset", reset(group, topic, 1), "offsetTable");
        let query = about_queue(QUERY_CONSUMER_OFFSET, group, topic, 0);
        self.ask("offset after reset", query.clone());
        self.ask("commit during reset", commit(group, topic, 0, 7));
        self.ask("offset during reset", query);
        for _ in 0..2 {
            self.ask("pull after reset", Pull::new(group, topic).at(42));
        }
        watcher.call(commit(group, topic, 0, 7));
        self.note("told of reset", format!("{:?}", watcher.told.iter().map(describe).collect::<Vec<_>>()));
    }

    fn locks(&mut self) {
        let unknown = format!("{}-unknown", self.group);
        for (code, client) in [
            (LOCK_BATCH_MQ, "a"),
            (LOCK_BATCH_MQ, "a"),
            (UNLOCK_BATCH_MQ, "b"),
            (LOCK_BATCH_MQ, "b"),
            (UNLOCK_BATCH_MQ, "a"),
            (LOCK_BATCH_MQ, "b"),
            (UNLOCK_BATCH_MQ, "b"),
        ] {
            self.ask_json(
                &format!("{code} by {client}"),
                locking(code, client, &unknown, self.topic),
                "lockOKMQSet",
            );
        }
    }

    fn retries(&mut self) {
        let (group, topic) = (self.group, self.topic);
        let (retries, dead) = (retry_topic(group), dead_letter_topic(group));
        let position = records(&self.broker.call(Pull::new(group, topic).at(0)))[0].head.commit_log_offset;
        self.ask("send back nothing", send_back(group, 1 << 50, 0));
        self.ask("send back", send_back(group, position, 1));
        self.ask("dead letter without originTopic", send_back(group, position, -1));
        self.ask("dead letter", send_back(group, position, -1).text("originTopic", topic));
        let last = send_back(group, position, 0).number("maxReconsumeTimes", 0);
        self.ask("no retries left", last.text("originTopic", topic));
        self.await_max(&retries, 0, 1);
        self.ask("retry", Pull::new(group, &retries).at(0));
        self.ask("send a retry", send(&retries, 0, "", b"x").number("j", 1).number("l", 2));
        self.ask("send the last retry", send(&retries, 0, "", b"xx").number("j", 2).number("l", 2));
        self.broker.call(locking(LOCK_BATCH_MQ, "a", group, topic));
        self.ask("send a retry under a lock", send(&retries, 0, "", b"xxx"));
        self.broker.call(locking(UNLOCK_BATCH_MQ, "a", group, topic));
        // The last message sent is the last to be indexed.
        self.broker.call(send(topic, 2, "", b"x"));
        self.await_max(topic, 2, 2);
        self.ask("dead letters", Pull::new(group, &dead).at(0));
    }

    fn note_settings(&mut self, label: &str, topic: &str) {
        let one = self.ask(label, Frame::request(GET_TOPIC_CONFIG).text("topic", topic)).body;
        self.note(label, format!("{:?}", fastjson::from_slice::<TopicSettings>(&one).ok()));
        let all = self.ask(label, Frame::request(GET_ALL_TOPIC_CONFIG)).body;
        let all: AllTopicSettings = fastjson::from_slice(&all).unwrap();
        self.note(label, format!("{:?}", all.topic_config_table.get(topic)));
    }

    fn ordered_topic(&mut self) {
        let topic = &format!("{}-ordered", self.topic);
        self.note_settings("settings of no topic", topic);
        let flagged = Frame::request(UPDATE_AND_CREATE_TOPIC)
            .text("topic", topic)
            .text("defaultTopic", "TBW102")
            .number("readQueueNums", 2)
            .number("writeQueueNums", 1)
            .number("perm", 7)
            .text("topicFilterType", "MULTI_TAG")
            .number("topicSysFlag", 1)
            .text("order", "true");
        self.ask("create with flags", flagged);
        self.note_settings("settings with flags", topic);
        self.ask("update without flags", create_topic(topic, 2, 2, 6));
        self.note_settings("settings without flags", topic);

        let read = order_config::read_request(topic);
        let write = OrderConfig::parse("broker-b:2;broker-a:2").unwrap().write_request(topic);
        let delete =
            Frame::request(DELETE_KV_CONFIG).text("namespace", order_config::NAMESPACE).text("key", topic);
        let route = Frame::request(GET_ROUTEINFO_BY_TOPIC).text("topic", topic);
        until("a route", || self.name_server.call(route.clone()).header.code == 0);
        for request in [read.clone(), write, read.clone(), route, delete, read] {
            let reply = self.name_server.call(request);
            let in_route = fastjson::from_slice::<RouteData>(&reply.body).ok().map(|it| it.order_topic_conf);
            self.note("order configuration", format!("{} {in_route:?}", describe(&reply)));
        }
    }

    fn look_ups(&mut self) {
        let topic = &format!("{}-keyed", self.topic);
        self.ask("create for keys", create_topic(topic, 1, 1, 6));
        for keys in ["Aa other", "BB"].into_iter().chain(["many"; 70]).chain(["last"]) {
            self.broker.call(send(topic, 0, &format!("KEYS={keys};"), b"x"));
        }
        until("the index", || self.broker.call(query(topic, "last", 0, i64::MAX)).header.code == 0);
        for key in ["Aa", "other", "many", "none"] {
            self.ask(&format!("find {key}"), query(topic, key, 0, i64::MAX));
        }
        self.ask("find in another topic", query(self.topic, "last", 0, i64::MAX));
        self.ask("find too early", query(topic, "last", 0, 1000));
        let position =
            records(&self.broker.call(query(topic, "last", 0, i64::MAX)))[0].head.commit_log_offset;
        for (label, position) in [("view", position), ("view nothing", 1 << 50)] {
            self.ask(
                label,
                Frame::request(VIEW_MESSAGE_BY_ID).text("topic", "other").number("offset", position),
            );
        }
    }

    fn note_group(&mut self, label: &str, group: &str) {
        let all = self.broker.call(Frame::request(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).body;
        let settings = &fastjson::from_slice::<Value>(&all).unwrap()["subscriptionGroupTable"][group];
        let names = ["consumeEnable", "consumeBroadcastEnable", "retryMaxTimes", "consumeMessageOrderly"];
        self.note(label, json!(names.map(|name| &settings[name])));
    }

    fn groups_and_lists(&mut self) {
        let (group, topic) = (&format!("{}-managed", self.group), self.topic);
        self.note_group("built-in group", "TOOLS_CONSUMER");
        self.note_group("no group", group);
        for settings in [
            json!({"groupName": group, "retryMaxTimes": 3}),
            json!({"groupName": group, "consumeEnable": false}),
        ] {
            self.ask("update a group", Frame::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).json(&settings));
            self.note_group("updated group", group);
        }
        self.ask("pull as a disabled group", Pull::new(group, topic).at(0));
        self.broker.call(commit(group, topic, 0, 2));
        for cleans in ["false", "true"] {
            let delete = Frame::request(DELETE_SUBSCRIPTIONGROUP).text("groupName", group);
            self.ask("delete a group", delete.text("cleanOffset", cleans).text("removeOffset", cleans));
            self.note_group("deleted group", group);
            self.ask("offset of a deleted group", about_queue(QUERY_CONSUMER_OFFSET, group, topic, 0));
        }
        let all = self.name_server.call(Frame::request(GET_ALL_TOPIC_LIST_FROM_NAMESERVER));
        for list in [all, self.broker.call(Frame::request(GET_SYSTEM_TOPIC_LIST_FROM_BROKER))] {
            let list = fastjson::from_slice::<Value>(&list.body).unwrap()["topicList"].take();
            let names = [topic, "TBW102", "DefaultCluster", "broker-a", "DefaultCluster_REPLY_TOPIC"];
            self.note("listed", json!(names.map(|name| list.as_array().unwrap().contains(&json!(name)))));
        }
    }

    /// Returns whether the broker serves POP.
    fn unordered_pops(&mut self, topic: &str) -> bool {
        let group = self.group;
        self.ask("create for POP", create_topic(topic, 1, 1, 6));
        for tag in ["a", "b", "a", "a", "a"] {
            self.broker.call(send(topic, 0, &format!("TAGS={tag};"), b"x"));
        }
        self.await_max(topic, 0, 5);
        self.ask("pop too many", pop(group, topic, &[("maxMsgNums", "33")]));
        self.ask("pop too late", pop(group, topic, &[("bornTime", "1")]));
        let first = self.ask(
            "pop by tag",
            pop(group, topic, &[("exp", "a"), ("maxMsgNums", "3"), ("invisibleTime", "3000")]),
        );
        if first.header.code != 0 {
            return false;
        }
        self.ask("batch ack", batch_ack(group, topic, 0, 0b001, &first));
        self.ask("ack", with_receipt(ACK_MESSAGE, group, topic, 2, &first));
        let change = with_receipt(CHANGE_MESSAGE_INVISIBLETIME, group, topic, 3, &first);
        self.ask("give back", change.number("invisibleTime", 3500).text("suspend", "true"));
        self.ask("ack past the end", with_receipt(ACK_MESSAGE, group, topic, 9, &first));
        self.ask("pop no topic", pop(group, "no-such-topic", &[]));
        self.ask("pop no queue", pop(group, topic, &[("queueId", "1")]));
        self.ask("pop by bad SQL", pop(group, topic, &[("exp", "a >"), ("expType", "SQL92")]));
        self.ask("one waits", notification(group, topic, 0));
        self.ask("pop the rest", pop(group, topic, &[]));
        self.ask("none waits", notification(group, topic, 0));
        self.ask("a retry wakes", notification(group, topic, 25_000));
        self.ask("pop the retry", pop(group, topic, &[]));
        self.ask("pop nothing", pop(group, topic, &[]));
        true
    }

    fn ordered_pops(&mut self, topic: &str) {
        let group = &format!("{}-ordered", self.group);
        let attempt = |id| pop(group, topic, &[("order", "true"), ("attemptId", id), ("maxMsgNums", "2")]);
        self.ask("ordered pop", attempt("a"));
        self.ask("blocked", attempt("b"));
        let again = self.ask("the same attempt", attempt("a"));
        self.ask("ordered ack of another", with_receipt(ACK_MESSAGE, group, topic, 3, &again));
        self.ask("ordered ack", with_receipt(ACK_MESSAGE, group, topic, 0, &again));
        self.ask("ordered offset", about_queue(QUERY_CONSUMER_OFFSET, group, topic, 0));
        let change = with_receipt(CHANGE_MESSAGE_INVISIBLETIME, group, topic, 1, &again);
        self.ask("ordered change", change.number("invisibleTime", 0));
        self.ask("ordered redelivery", attempt("c"));
    }

    fn deletion(&mut self) {
        let (group, topic) = (self.group, self.topic);
        self.ask("commit before deleting", commit(group, topic, 0, 3));
        self.ask("forbid reading", create_topic(topic, 3, 4, 2));
        self.ask("pull forbidden", Pull::new(group, topic).at(0));
        for topic in [topic, &format!("{topic}-auto"), &retry_topic(group), &dead_letter_topic(group)] {
            let header = self.broker.call(Frame::request(DELETE_TOPIC_IN_BROKER).text("topic", topic)).header;
            // With timerWheelEnable off, 5.5.0 deletes the topic and then throws.
            self.note("deleted", header.code == 0 || header.remark().contains("getTimerMessageStore"));
            let reply = self.name_server.call(Frame::request(DELETE_TOPIC_IN_NAMESRV).text("topic", topic));
            self.note("delete route", describe(&reply));
        }
        self.ask("pull deleted", Pull::new(group, topic).at(0));
        self.ask("offset on deleted", about_queue(QUERY_CONSUMER_OFFSET, group, topic, 0));
    }
}

fn transcript(name_server: &str, broker_address: &str, name: &str) -> Vec<String> {
    let (broker, name_server) = (Wire::connect(broker_address), Wire::connect(name_server));
    let group = &format!("{name}-group");
    let mut run = Run { broker_address, broker, name_server, topic: name, group, seen: Vec::new() };
    run.empty_queues();
    run.sends_and_pulls();
    run.members();
    run.locks();
    run.retries();
    run.ordered_topic();
    run.look_ups();
    run.groups_and_lists();
    let popped = &format!("{name}-popped");
    if run.unordered_pops(popped) {
        run.ordered_pops(popped);
    }
    run.deletion();
    run.seen
}

#[test]
#[ignore = "needs a real cluster; tests/run runs it"]
fn the_mock_answers_as_a_real_broker_does() {
    let directory =
        std::env::var("ULLAGE_TEST_CLUSTER").expect("ULLAGE_TEST_CLUSTER names a cluster's directory");
    let real: Value =
        serde_json::from_slice(&std::fs::read(format!("{directory}/cluster.json")).unwrap()).unwrap();
    let address = |name: &str| {
        let node = real["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name);
        node.unwrap()["address"].as_str().unwrap()
    };
    let version = if real["version"].as_str().unwrap().starts_with('4') { Version::V4 } else { Version::V5 };
    let config = Wire::connect(address("broker-a")).call(Frame::request(GET_BROKER_CONFIG)).body;
    let is_on_in = |config: &[u8], name: &str| {
        String::from_utf8_lossy(config).lines().any(|line| line == format!("{name}=true"))
    };
    let is_on = |name| is_on_in(&config, name);
    let builder = MockCluster::builder().version(version).timer_wheel(is_on("timerWheelEnable"));
    let mock = builder.pop_kv_service(is_on("popConsumerKVServiceEnable")).start().unwrap();
    let mock_config =
        Wire::connect(&mock.address("broker-a").unwrap()).call(Frame::request(GET_BROKER_CONFIG)).body;
    // The library asks for these, and takes one that is missing for off.
    for name in ["popConsumerKVServiceEnable", "useServerSideResetOffset"] {
        assert_eq!(is_on_in(&mock_config, name), is_on(name), "{name}");
    }
    let name = format!("fidelity-{:x}", fastrand::u64(..));

    let expected = transcript(address("name-server-1"), address("broker-a"), &name);
    let actual = transcript(mock.name_servers(), &mock.address("broker-a").unwrap(), &name);
    assert_eq!(expected.len(), actual.len());
    let differences: Vec<_> = std::iter::zip(&expected, &actual)
        .filter(|(real, mock)| real != mock)
        .map(|(real, mock)| format!("real {real}\nmock {mock}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}
