//! A cluster of two masters, with names that one scenario has to itself.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;
use std::thread;

use ullage::mock::{MockBuilder, MockCluster, Version};
use ullage::{Admin, Config, Consumer, Producer};

use super::*;

pub struct Site {
    pub group: String,
    /// What members are given: the proxy's address, if there is one.
    pub name_servers: String,
    /// What the admin and the producer are given.
    pub direct_name_servers: String,
    pub admin: Admin,
    pub producer: Producer,
    /// Addresses by name.
    nodes: BTreeMap<String, String>,
    mock: Option<MockCluster>,
}

pub fn everywhere(scenario: impl Fn(&Site) + Sync) {
    let Some(directory) = std::env::var_os("ULLAGE_TEST_CLUSTER") else {
        return on_each(&[V4, V5, PROXIED], |builder| builder, scenario);
    };
    let text = std::fs::read(Path::new(&directory).join("cluster.json")).unwrap();
    let cluster: Value = serde_json::from_slice(&text).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_string();
    let nodes = cluster["nodes"].as_array().unwrap().iter();
    let nodes = nodes.map(|node| (text(&node["name"]), text(&node["address"]))).collect();
    let site = Site::new(text(&cluster["name_servers"]), nodes, None);
    // 4.5 would make it without the permission to read it.
    if text(&cluster["version"]).starts_with("4.5.") {
        site.admin.create_topic(&format!("%DLQ%{}", site.group), Some(1)).unwrap();
    }
    scenario(&site);
}

pub fn on_mocks(scenario: impl Fn(&Site) + Sync) {
    on_mocks_with(|builder| builder, scenario);
}

pub fn on_mocks_with(shape: impl Fn(MockBuilder) -> MockBuilder + Sync, scenario: impl Fn(&Site) + Sync) {
    on_each(&[V4, V5], shape, scenario);
}

pub fn on_mock_5(scenario: impl Fn(&Site) + Sync) {
    on_each(&[V5], |builder| builder, scenario);
}

pub fn on_both_pop_engines(scenario: impl Fn(&Site) + Sync) {
    thread::scope(|scope| {
        for (name, is_second) in [("first engine", false), ("second engine", true)] {
            let scenario = &scenario;
            let run = move || on_one(V5, |builder| builder.pop_kv_service(is_second), scenario);
            thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap();
        }
    });
}

pub fn behind_mock_proxy(scenario: impl Fn(&Site) + Sync) {
    on_each(&[PROXIED], |builder| builder, scenario);
}

/// A version, and whether a proxy stands in front.
type Kind = (Version, bool);
const V4: Kind = (Version::V4, false);
const V5: Kind = (Version::V5, false);
const PROXIED: Kind = (Version::V5, true);

fn on_one((version, has_proxy): Kind, shape: impl Fn(MockBuilder) -> MockBuilder, scenario: impl Fn(&Site)) {
    let builder = MockCluster::builder().brokers(2).version(version).proxy(has_proxy);
    let mock = shape(builder.delay_levels(&[ms(50)])).start().unwrap();
    let names = ["broker-a", "broker-b"].into_iter().chain(has_proxy.then_some("proxy"));
    let nodes = names.map(|name| (name.into(), mock.address(name).unwrap())).collect();
    let name_servers =
        if has_proxy { mock.address("name-server-1").unwrap() } else { mock.name_servers().into() };
    scenario(&Site::new(name_servers, nodes, Some(mock)));
}

fn on_each(
    kinds: &[Kind],
    shape: impl Fn(MockBuilder) -> MockBuilder + Sync,
    scenario: impl Fn(&Site) + Sync,
) {
    let run = |kind| on_one(kind, &shape, &scenario);
    thread::scope(|scope| {
        for &kind in kinds {
            let named = thread::Builder::new().name(format!(
                "mock {:?}{}",
                kind.0,
                if kind.1 { " behind a proxy" } else { "" }
            ));
            named.spawn_scoped(scope, move || run(kind)).unwrap();
        }
    });
}

fn unique(kind: &str) -> String {
    format!("{kind}-{:012x}", fastrand::u64(..1 << 48))
}

impl Site {
    fn new(direct_name_servers: String, nodes: BTreeMap<String, String>, mock: Option<MockCluster>) -> Site {
        let mut config = Config::new();
        let options = "compression=none\nrequest_timeout_ms=30s\nsend_timeout_ms=45s\nsend_retries=0";
        config.set("name_servers", &direct_name_servers).unwrap().load(options).unwrap();
        let (admin, producer) = (Admin::new(&config).unwrap(), Producer::new(&config).unwrap());
        let name_servers = nodes.get("proxy").unwrap_or(&direct_name_servers).clone();
        Site { group: unique("group"), name_servers, direct_name_servers, admin, producer, nodes, mock }
    }

    pub fn has_proxy(&self) -> bool {
        self.nodes.contains_key("proxy")
    }

    /// The node that knows the group's members.
    fn registrar(&self) -> &str {
        if self.has_proxy() { "proxy" } else { "broker-a" }
    }

    pub fn mock(&self) -> &MockCluster {
        self.mock.as_ref().expect("only scenarios in mock_only may script the cluster")
    }

    pub fn unused_name(&self) -> String {
        unique("name")
    }

    /// A new topic with this many queues on each of the two brokers.
    pub fn topic(&self, queues: u32) -> String {
        let topic = unique("topic");
        self.admin.create_topic(&topic, Some(queues)).unwrap();
        topic
    }

    pub fn resize(&self, topic: &str, queues: u32) {
        self.configure_topic(topic, queues, 6);
    }

    /// A 5.x name server can miss a change that races with other topics' changes, and its broker ignores a
    /// repeat. So each round also flips a field that nothing reads.
    pub fn configure_topic(&self, topic: &str, queues: u32, permission: u32) {
        let readable = if permission & 4 == 0 { 0 } else { queues };
        let (count, mut filter_types) = (queues.to_string(), ["SINGLE_TAG", "MULTI_TAG"].into_iter().cycle());
        wait_until("the new route", || {
            let fields = json!({
                "topic": topic, "defaultTopic": "TBW102", "readQueueNums": count, "writeQueueNums": count,
                "perm": permission.to_string(), "order": "false", "topicFilterType": filter_types.next(),
            });
            for broker in ["broker-a", "broker-b"] {
                assert_eq!(self.ask(broker, 17, &fields).0["code"], 0);
            }
            self.admin.route(topic).unwrap().iter().all(|broker| broker.read_queues == readable)
        });
    }

    /// A new topic with one queue on `broker-a`, and these changes to its attributes.
    pub fn queue_with(&self, attributes: &str) -> Queue {
        let topic = unique("topic");
        let fields = json!({
            "topic": topic, "defaultTopic": "TBW102", "readQueueNums": "1", "writeQueueNums": "1",
            "perm": "6", "order": "false", "topicFilterType": "SINGLE_TAG", "attributes": attributes,
        });
        assert_eq!(self.ask("broker-a", 17, &fields).0["code"], 0);
        wait_until("the route", || self.admin.route(&topic).is_ok());
        Queue::new(topic, "broker-a", 0)
    }

    /// Sends an administrator's request, which both brokers must accept.
    pub fn tell_brokers(&self, code: i32, fields: &Value, body: &[u8]) {
        for broker in ["broker-a", "broker-b"] {
            let (header, _) =
                exchange(&mut TcpStream::connect(&self.nodes[broker]).unwrap(), code, fields, body);
            assert_eq!(header["code"], 0, "{header}");
        }
    }

    /// Sends numbers as Java sends a batch: with an id of its own, for which a BatchCQ topic keeps it whole.
    pub fn send_whole_batch(&self, queue: &Queue, numbers: Range<u32>) {
        let entry = |number: u32| {
            let (body, properties) = (
                number.to_string(),
                format!("UNIQ_KEY\x01{number:032X}\x02KEYS\x01k{number}\x02TAGS\x01t{}\x02", number % 2),
            );
            let lengths =
                [22 + body.len() + properties.len(), 0, 0, 0, body.len()].map(|it| (it as u32).to_be_bytes());
            [
                lengths.as_flattened(),
                body.as_bytes(),
                &(properties.len() as u16).to_be_bytes(),
                properties.as_bytes(),
            ]
            .concat()
        };
        let fields = json!({
            "a": "senders", "b": queue.topic, "c": "TBW102", "d": "4", "e": queue.id.to_string(), "f": "0", "g": "1",
            "h": "0", "i": format!("UNIQ_KEY\x01{:032X}\x02WAIT\x01true\x02", fastrand::u128(..)), "m": "true",
        });
        let body: Vec<u8> = numbers.clone().flat_map(entry).collect();
        let (header, _) =
            exchange(&mut TcpStream::connect(&self.nodes[&queue.broker]).unwrap(), 320, &fields, &body);
        let first: i64 = header["extFields"]["queueOffset"].as_str().expect("it is stored").parse().unwrap();
        self.wait_until_readable(queue, first + numbers.len() as i64);
    }

    /// Whether the brokers are of RocketMQ 5.
    pub fn is_5(&self) -> bool {
        self.ask("broker-a", 30, &json!({"topic": "TBW102", "queueId": "0"})).0["version"].as_i64()
            >= Some(413)
    }

    /// The queue on `broker-a` of a new topic that has one on each broker.
    pub fn queue(&self) -> Queue {
        Queue::new(self.topic(1), "broker-a", 0)
    }

    pub fn queues(&self, topic: &str, each: i32) -> Vec<Queue> {
        let on = |broker| (0..each).map(move |id| Queue::new(topic, broker, id));
        on("broker-a").chain(on("broker-b")).collect()
    }

    /// `options` are `name=value` pairs between spaces. The timeouts are such that a busy machine meets none.
    pub fn config(&self, options: &str) -> Config {
        let mut config = Config::new();
        config.set("name_servers", &self.name_servers).unwrap().set("group", &self.group).unwrap();
        let usual = "client_ip=127.0.0.1 from=first commit_interval_ms=20 request_timeout_ms=20s \
                     send_timeout_ms=45s drain_timeout_ms=40s";
        for pair in usual.split_whitespace().chain(options.split_whitespace()) {
            let (name, value) = pair.split_once('=').unwrap();
            config.set(name, value).unwrap();
        }
        config
    }

    /// A member whose events the scenario takes itself.
    pub fn bare_member(&self, options: &str) -> Member {
        Member::new(Consumer::new(&self.config(options)).unwrap())
    }

    pub fn member(&self, options: &str) -> Member {
        let member = self.bare_member(options);
        member.record_events(|_| {});
        member
    }

    /// A member that has subscribed to all of a topic, and has no callback yet.
    pub fn subscriber(&self, topic: &str, options: &str) -> Member {
        let member = self.member(options);
        member.subscribe(topic, "*").unwrap();
        member
    }

    /// A subscriber whose callback acknowledges everything.
    pub fn reader(&self, topic: &str, options: &str) -> Member {
        let member = self.subscriber(topic, options);
        member.handle(|_| Outcome::Ack);
        member
    }

    /// Sends messages whose bodies are these numbers.
    pub fn send(&self, queue: &Queue, numbers: Range<u32>) {
        self.send_sized(queue, numbers, 0);
    }

    pub fn send_sized(&self, queue: &Queue, numbers: Range<u32>, bytes: usize) {
        self.send_shaped(queue, numbers, bytes, |_, message| message);
    }

    /// `shape` adds tags, keys or properties to the message of a number.
    pub fn send_with(
        &self,
        queue: &Queue,
        numbers: Range<u32>,
        shape: impl Fn(u32, OutgoingMessage<'_>) -> OutgoingMessage<'_>,
    ) {
        self.send_shaped(queue, numbers, 0, shape);
    }

    fn send_shaped(
        &self,
        queue: &Queue,
        numbers: Range<u32>,
        bytes: usize,
        shape: impl Fn(u32, OutgoingMessage<'_>) -> OutgoingMessage<'_>,
    ) {
        let body =
            |number: u32| number.to_string() + &" ".repeat(bytes.saturating_sub(number.to_string().len()));
        let bodies: Vec<(u32, String)> = numbers.map(|number| (number, body(number))).collect();
        let mut end = 0;
        for chunk in bodies.chunks(((1 << 20) / (bytes + 2000)).max(1)) {
            let plain = |body| OutgoingMessage::new(&queue.topic, body).queue(&queue.broker, queue.id);
            let batch: Vec<_> = chunk.iter().map(|(number, body)| shape(*number, plain(body))).collect();
            // After a resize, the producer or a name server may still hold the old route.
            let receipts = wait_for("a route with the queue", || match self.producer.send_batch(&batch) {
                Err(error) if error.code() == ErrorCode::InvalidArgument => None,
                result => Some(result.unwrap()),
            });
            end = receipts.last().unwrap().offset() + 1;
        }
        self.wait_until_readable(queue, end);
    }

    /// Sends as many to each queue, numbered on from `first`, and returns the next number.
    pub fn send_to_each(&self, queues: &[Queue], first: u32, each: u32) -> u32 {
        queues.iter().fold(first, |next, queue| {
            self.send(queue, next..next + each);
            next + each
        })
    }

    /// A real broker indexes a message a moment after it has answered the send.
    fn wait_until_readable(&self, queue: &Queue, at_least: i64) {
        let fields = json!({"topic": queue.topic, "queueId": queue.id.to_string()});
        let end = || offset_in(&self.ask(&queue.broker, 30, &fields).0);
        wait_until("the messages to be indexed", || end() >= Some(at_least));
    }

    /// What the broker holds as the group's offset, read with no code of the library.
    pub fn committed(&self, queue: &Queue) -> Option<i64> {
        self.committed_on(&queue.broker, queue)
    }

    pub fn committed_on(&self, node: &str, queue: &Queue) -> Option<i64> {
        offset_in(&self.ask(node, 14, &self.about(queue)).0)
    }

    #[track_caller]
    pub fn wait_for_commit(&self, queue: &Queue, offset: i64) {
        wait_until(&format!("the commit of {offset} on {queue}"), || self.committed(queue) == Some(offset));
    }

    pub fn store_offset(&self, queue: &Queue, offset: i64) {
        // 5.x takes no offset for a group that it has never seen.
        drop(self.register_at("broker-a", "127.0.0.1@passing", &queue.topic));
        wait_until("the broker to list nobody", || self.listed_at("broker-a").is_empty());
        self.commit_as_member(queue, offset);
    }

    pub fn commit_as_member(&self, queue: &Queue, offset: i64) {
        let mut fields = self.about(queue);
        fields["commitOffset"] = offset.to_string().into();
        assert_eq!(self.ask(&queue.broker, 15, &fields).0["code"], 0);
    }

    /// The client ids that `broker-a`, or the proxy, lists for the group.
    pub fn listed(&self) -> Vec<String> {
        self.listed_at(self.registrar())
    }

    fn listed_at(&self, node: &str) -> Vec<String> {
        let (_, body) = self.ask(node, 38, &json!({"consumerGroup": self.group}));
        let list: Value = serde_json::from_slice(&body).unwrap_or_default();
        sorted(list["consumerIdList"].as_array().into_iter().flatten().map(|id| id.as_str().unwrap().into()))
    }

    /// A heartbeat that was under way can list a member again, until the broker sees its connection end.
    #[track_caller]
    pub fn wait_for_listed(&self, ids: &[String]) {
        wait_until(&format!("the broker to list {ids:?}"), || self.listed() == ids);
    }

    /// Registers an id over a connection of its own, as another client would, for as long as that is open.
    pub fn register(&self, id: &str, topic: &str) -> TcpStream {
        self.register_at(self.registrar(), id, topic)
    }

    pub fn register_at(&self, node: &str, id: &str, topic: &str) -> TcpStream {
        let subscription =
            json!({"topic": topic, "subString": "*", "expressionType": "TAG", "subVersion": 1});
        let body = json!({"clientID": id, "consumerDataSet": [{
            "groupName": self.group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [subscription],
        }]});
        let mut stream = TcpStream::connect(&self.nodes[node]).unwrap();
        assert_eq!(exchange(&mut stream, 34, &json!({}), body.to_string().as_bytes()).0["code"], 0);
        stream
    }

    /// Has a broker refuse all pulls that name a group.
    pub fn forbid_group(&self, node: &str, group: &str) {
        let body = json!({"groupName": group, "consumeEnable": false}).to_string();
        let mut stream = TcpStream::connect(&self.nodes[node]).unwrap();
        assert_eq!(exchange(&mut stream, 200, &json!({}), body.as_bytes()).0["code"], 0);
    }

    /// Has a broker tell the group's Java members to `PULL` or to `POP`.
    pub fn set_request_mode(&self, node: &str, topic: &str, mode: &str) {
        let body = json!({"consumerGroup": self.group, "topic": topic, "mode": mode}).to_string();
        let mut stream = TcpStream::connect(&self.nodes[node]).unwrap();
        assert_eq!(exchange(&mut stream, 401, &json!({}), body.as_bytes()).0["code"], 0);
    }

    /// Locks a queue under the group's own name for another client, or unlocks it.
    pub fn set_lock(&self, id: &str, queue: &Queue, is_locked: bool) {
        let body = json!({"consumerGroup": self.group, "clientId": id, "mqSet": [queue]}).to_string();
        let mut stream = TcpStream::connect(&self.nodes[&queue.broker]).unwrap();
        let code = if is_locked { 41 } else { 42 };
        assert_eq!(exchange(&mut stream, code, &json!({}), body.as_bytes()).0["code"], 0);
    }

    /// Waits for this many messages in the group's dead-letter topic.
    #[track_caller]
    pub fn dead_letters(&self, count: usize) -> Vec<u32> {
        let topic = format!("%DLQ%{}", self.group);
        wait_until("the dead-letter topic", || self.admin.route(&topic).is_ok());
        let reader = self.reader(&topic, &format!("group={} route_refresh_interval_ms=200", unique("dead")));
        reader.wait_for_seen(count);
        reader.numbers()
    }

    pub fn has_dead_letters(&self) -> bool {
        let fields = json!({"topic": format!("%DLQ%{}", self.group), "queueId": "0"});
        ["broker-a", "broker-b"].iter().any(|broker| offset_in(&self.ask(broker, 30, &fields).0).unwrap() > 0)
    }

    fn about(&self, queue: &Queue) -> Value {
        let id = queue.id.to_string();
        json!({"consumerGroup": self.group, "topic": queue.topic, "queueId": id, "setZeroIfNotFound": "false"})
    }

    pub fn ask(&self, broker: &str, code: i32, fields: &Value) -> (Value, Vec<u8>) {
        let address = self.nodes.get(broker).cloned().unwrap_or_else(|| self.mock().address(broker).unwrap());
        exchange(&mut TcpStream::connect(address).unwrap(), code, fields, &[])
    }
}

fn offset_in(header: &Value) -> Option<i64> {
    Some(header["extFields"]["offset"].as_str()?.parse().unwrap())
}

fn exchange(stream: &mut TcpStream, code: i32, fields: &Value, body: &[u8]) -> (Value, Vec<u8>) {
    let header = json!({"code": code, "language": "JAVA", "version": 401, "opaque": 1, "flag": 0, "extFields": fields});
    let header = header.to_string();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|len| (len as u32).to_be_bytes());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&[&lengths[0], &lengths[1], header.as_bytes(), body].concat()).unwrap();
    loop {
        let mut lengths = [[0; 4]; 2];
        stream.read_exact(lengths.as_flattened_mut()).unwrap();
        let [total, header_len] = lengths.map(|len| u32::from_be_bytes(len) as usize);
        let mut frame = vec![0; total - 4];
        stream.read_exact(&mut frame).unwrap();
        // The broker's own requests may come first, and in its binary form.
        let Some((header, body)) = frame.split_at_checked(header_len) else { continue };
        let header: Value = serde_json::from_slice(header).unwrap();
        if header["flag"].as_i64().unwrap() & 1 == 1 {
            return (header, body.to_vec());
        }
    }
}
