//! What cannot be compared with a real broker in a short test: time, outages, limits and scripts.

use std::time::Duration;

use super::codes::request::*;
use super::requests::*;
use super::*;
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::bodies::{ClusterInfo, LockReply, RouteData};
use crate::wire::fastjson;

struct Bench {
    cluster: Cluster,
    now: Time,
}

fn queue() -> Queue {
    Queue::new("T", "broker-a", 0)
}

fn pull() -> Pull<'static> {
    Pull::new("G", "T")
}

fn number(frame: &Frame, name: &str) -> i64 {
    frame.header.fields.parse(name).unwrap()
}

impl Bench {
    fn new(settings: Settings) -> Bench {
        let mut cluster = Cluster::new(settings, Layout { name_servers: 1, brokers: 2, slaves: 1 });
        cluster.create_topic("T", 2).unwrap();
        Bench { cluster, now: Time::from_unix(Duration::from_secs(1_800_000_000)) }
    }

    fn of(version: Version) -> Bench {
        Bench::new(Settings { version, ..Settings::default() })
    }

    fn connect(&mut self, node: &str) -> Link {
        self.cluster.accept(self.cluster.node(node).unwrap(), self.now).unwrap()
    }

    /// Goes from deadline to deadline, so that one the cluster fails to report is missed.
    fn pass(&mut self, span: Duration) -> Vec<Output> {
        let end = self.now + span;
        while let Some(deadline) = Some(self.cluster.advance(self.now)).filter(|deadline| *deadline <= end) {
            assert!(deadline > self.now);
            self.now = deadline;
        }
        self.now = end;
        std::iter::from_fn(|| self.cluster.poll_output()).collect()
    }

    fn post(&mut self, link: Link, frame: Frame) -> Vec<Output> {
        self.cluster.handle(link, frame, HeaderFormat::Binary, self.now);
        self.pass(Duration::ZERO)
    }

    fn call(&mut self, link: Link, frame: Frame) -> Frame {
        only_reply(self.post(link, frame))
    }

    fn lock(&mut self, link: Link, client: &str) -> bool {
        let reply = self.call(link, locking(LOCK_BATCH_MQ, client, "G", "T"));
        fastjson::from_slice::<LockReply>(&reply.body).unwrap().granted == [queue()]
    }

    fn append(&mut self, count: usize, body: &[u8], tag: &str) {
        for _ in 0..count {
            self.cluster.append(&queue(), body, &[("TAGS", tag)], self.now).unwrap();
        }
    }
}

fn only_reply(outputs: Vec<Output>) -> Frame {
    let mut replies: Vec<_> = (outputs.into_iter())
        .filter_map(|output| match output {
            Output::Frame(_, frame, _) if frame.header.is_response() => Some(frame),
            _ => None,
        })
        .collect();
    assert_eq!(replies.len(), 1);
    replies.remove(0)
}

#[test]
fn a_held_pull_wakes_for_a_matching_message_or_when_its_time_is_up() {
    let mut bench = Bench::of(Version::V4);
    let link = bench.connect("broker-a");
    let held = Pull { filter: Some("paid"), hold_ms: 15_000, ..pull() };
    assert!(bench.post(link, held.at(0)).is_empty());
    bench.append(1, b"x", "other");
    assert!(bench.pass(ms(1000)).is_empty());
    bench.append(1, b"x", "paid");
    let woken = bench.pass(Duration::ZERO);
    assert!(matches!(woken[..], [Output::Frame(_, _, HeaderFormat::Json)]));
    assert_eq!(records(&only_reply(woken))[0].head.queue_offset, 1);

    assert!(bench.post(link, held.at(2)).is_empty());
    assert!(bench.pass(ms(14_999)).is_empty());
    assert_eq!(only_reply(bench.pass(ms(5001))).header.code, 19);
}

#[test]
fn a_lock_outlives_its_connection_for_a_minute_but_not_a_restart() {
    let mut bench = Bench::of(Version::V5);
    let [first, second] = ["broker-a"; 2].map(|node| bench.connect(node));
    assert!(bench.lock(first, "a"));
    bench.cluster.closed(first);
    bench.pass(ms(60_000));
    assert!(!bench.lock(second, "b"));
    bench.pass(ms(1));
    assert!(bench.lock(second, "b"));
    bench.cluster.stop("broker-a").unwrap();
    assert_eq!(bench.cluster.lock_holders("broker-a", "G", bench.now).unwrap(), []);
}

#[test]
fn a_member_without_heartbeats_is_dropped_and_nobody_is_told() {
    let mut bench = Bench::of(Version::V5);
    let [silent, lively] = ["broker-a"; 2].map(|node| bench.connect(node));
    bench.call(silent, heartbeat("a", "G", &["T"]));
    for _ in 0..4 {
        bench.call(lively, heartbeat("b", "G", &["T"]));
        bench.call(silent, pull().at(0));
        assert!(bench.pass(ms(30_000)).is_empty());
    }
    assert!(matches!(bench.pass(ms(10_000))[..], [Output::Close(link)] if link == silent));
    assert_eq!(bench.cluster.members("broker-a", "G").unwrap(), ["b"]);
}

#[test]
fn a_stopped_master_leaves_the_route_and_its_slave_serves_stale_offsets() {
    let mut bench = Bench::of(Version::V4);
    let [names, master, slave] =
        ["name-server-1", "broker-a", "broker-a-slave"].map(|node| bench.connect(node));
    bench.append(3, b"x", "a");
    bench.call(master, heartbeat("a", "G", &["T"]));
    assert!(bench.lock(master, "a") && bench.lock(slave, "b"));
    bench.call(master, commit("G", "T", 0, 1));
    bench.pass(SCAN_INTERVAL);
    bench.call(master, commit("G", "T", 0, 2));
    bench.cluster.stop("broker-a").unwrap();
    assert!(matches!(bench.pass(SCAN_INTERVAL)[..], [Output::Close(link)] if link == master));

    let route = bench.call(names, Frame::request(GET_ROUTEINFO_BY_TOPIC).text("topic", "T"));
    let route: RouteData = serde_json::from_slice(&route.body).unwrap();
    assert_eq!(route.broker_datas[0].broker_addrs.keys().collect::<Vec<_>>(), [&1]);
    let info = bench.call(names, Frame::request(GET_BROKER_CLUSTER_INFO)).body;
    assert!(serde_json::from_slice::<ClusterInfo>(&info).is_err(), "the keys are bare");
    assert_eq!(fastjson::from_slice::<ClusterInfo>(&info).unwrap().broker_addr_table.len(), 2);

    assert_eq!(number(&bench.call(slave, about_queue(QUERY_CONSUMER_OFFSET, "G", "T", 0)), "offset"), 1);
    assert_eq!(records(&bench.call(slave, pull().at(0))).len(), 3);
    assert_eq!(bench.call(slave, send_back("G", 0, 0)).header.code, 1);
    bench.cluster.start("broker-a", bench.now).unwrap();
    assert_eq!(bench.cluster.committed_offset("G", &queue()).unwrap(), Some(2));
    assert!(bench.cluster.members("broker-a", "G").unwrap().is_empty());
}

#[test]
fn a_frozen_broker_runs_what_it_was_sent_once_it_thaws() {
    let mut bench = Bench::of(Version::V5);
    let link = bench.connect("broker-a");
    bench.cluster.freeze("broker-a", bench.now).unwrap();
    assert!(bench.post(link, send("T", 0, "", b"x")).is_empty());
    assert!(bench.pass(ms(20_000)).is_empty());
    assert_eq!(bench.cluster.message_count("T"), 0);
    bench.cluster.start("broker-a", bench.now).unwrap();
    assert_eq!(only_reply(bench.pass(Duration::ZERO)).header.code, 0);
}

#[test]
fn delays_and_timers_deliver_on_time_and_4_9_ignores_timers() {
    for (version, at_once) in [(Version::V4, 1), (Version::V5, 0)] {
        let mut bench = Bench::of(version);
        let link = bench.connect("broker-a");
        bench.call(link, send("T", 0, "DELAY=2;", b"x"));
        bench.call(link, send("T", 0, "TIMER_DELAY_MS=5000;", b"x"));
        bench.pass(ms(4999));
        assert_eq!(bench.cluster.message_count("T"), at_once);
        bench.pass(ms(1));
        assert_eq!(bench.cluster.message_count("T"), 2);
        let position = records(&bench.call(link, pull().at(0)))[0].head.commit_log_offset;
        bench.call(link, send_back("G", position, 0));
        bench.pass(ms(9999));
        assert_eq!(bench.cluster.message_count("%RETRY%G"), 0);
        bench.pass(ms(1));
        assert_eq!(bench.cluster.messages("%RETRY%G")[0].reconsume_times, 1);
    }
}

#[test]
fn retention_expires_the_oldest_messages() {
    let mut bench = Bench::new(Settings { retention_bytes: 105_000, ..Settings::default() });
    let link = bench.connect("broker-a");
    bench.append(25, &[0; 10_000], "a");
    let reply = bench.call(link, pull().at(0));
    assert_eq!((reply.header.code, number(&reply, "nextBeginOffset")), (21, 15));
    assert_eq!(bench.call(link, send_back("G", 0, 0)).header.code, 1);
    bench.cluster.expire(&queue(), 20).unwrap();
    assert_eq!(number(&bench.call(link, pull().at(15)), "nextBeginOffset"), 20);
}

#[test]
fn a_pull_from_disk_is_small_and_suggests_a_slave() {
    let mut bench = Bench::of(Version::V5);
    let link = bench.connect("broker-a");
    bench.append(20, b"x", "a");
    bench.cluster.set_from_disk("broker-a", true).unwrap();
    bench.cluster.corrupt(&queue(), 1, Damage::BadCrc).unwrap();
    bench.cluster.corrupt(&queue(), 2, Damage::BadCompression).unwrap();
    let reply = bench.call(link, pull().at(0));
    let records = records(&reply);
    assert_eq!((records.len(), number(&reply, "suggestWhichBrokerId")), (8, 1));
    let state: Vec<_> =
        records[..3].iter().map(|record| (record.crc_matches(), record.head.sys_flag)).collect();
    assert_eq!(state, [(true, 0), (false, 0), (true, 1)]);
}

#[test]
fn each_scripted_fault_applies_once_and_says_whether_the_request_ran() {
    let fail = |code| Fault::Fail { code, remark: "scripted".into() };
    for (fault, stored, expected) in [
        (fail(2), 0, "2"),
        (fail(12), 1, "12"),
        (Fault::Delay(ms(500)), 1, "late"),
        (Fault::NoReply, 1, "nothing"),
        (Fault::Ignore, 0, "nothing"),
        (Fault::Close, 0, "close"),
        (Fault::CloseAfter, 1, "close"),
        (Fault::Malformed, 0, "garbage"),
    ] {
        let mut bench = Bench::of(Version::V5);
        let [link, later] = ["broker-a"; 2].map(|node| bench.connect(node));
        bench.cluster.script("broker-a", SEND_MESSAGE_V2, 1, fault.clone()).unwrap();
        let at_once = bench.post(link, send_batch("T", 0, 1, b"x"));
        let seen = match (&at_once[..], &bench.pass(ms(500))[..]) {
            ([Output::Frame(_, reply, _)], []) => reply.header.code.to_string(),
            ([], [Output::Frame(..)]) => "late".into(),
            ([], []) => "nothing".into(),
            ([Output::Close(_)], []) => "close".into(),
            ([Output::Garbage(_, bytes)], []) if FrameReader::default().read(&mut &bytes[..]).is_err() => {
                "garbage".into()
            }
            other => panic!("{other:?}"),
        };
        assert_eq!((bench.cluster.message_count("T"), seen.as_str()), (stored, expected), "{fault:?}");
        assert_eq!(bench.call(later, send("T", 0, "", b"x")).header.code, 0);
    }
}

#[test]
fn a_4_9_reply_has_its_requests_format_however_the_stream_is_split() {
    let formats = [HeaderFormat::Binary, HeaderFormat::Json, HeaderFormat::Binary];
    let request = send("T", 0, "", b"body");
    let stream = formats.map(|format| [request.encode_head(format), request.body.clone()].concat()).concat();
    for piece in 1..stream.len() {
        let mut bench = Bench::of(Version::V4);
        let link = bench.connect("broker-a");
        stream.chunks(piece).for_each(|bytes| bench.cluster.receive(link, bytes, bench.now));
        let seen: Vec<_> = bench.pass(Duration::ZERO).iter().map(|output| output.chunks()[0][4]).collect();
        assert_eq!(seen, formats.map(|format| format as u8), "pieces of {piece}");
    }
}

#[test]
fn damaged_requests_never_panic() {
    let seed = crate::simulation::first_seed();
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let samples = [
        send("T", 0, "DELAY=1;TIMER_DELAY_SEC=1;", b"x").number("j", 1),
        send_batch("T", 0, 2, b"x"),
        Pull { hold_ms: 1, ..pull() }.at(0),
        send_back("G", 0, 0),
        commit("G", "T", 0, 1),
        create_topic("T", 2, 2, 6),
        reset("G", "T", 1),
        heartbeat("a", "G", &["T"]),
    ];
    let extremes =
        ["0", "-1", "1", "2147483647", "-2147483648", "9223372036854775807", "-9223372036854775808", "订"];
    let mut bench = Bench::of([Version::V4, Version::V5][random.usize(..2)]);
    let mut answered = 0;
    for _ in 0..5000 {
        let sample = &samples[random.usize(..samples.len())];
        let mut frame = Frame::request(sample.header.code)
            .body(sample.body.slice(random.usize(..2).min(sample.body.len())..));
        for (name, value) in sample.header.fields.iter() {
            frame = frame.text(name, if random.u8(..5) == 0 { extremes[random.usize(..8)] } else { value });
        }
        let link = bench.connect("broker-a");
        answered += bench.post(link, frame).len();
        bench.cluster.closed(link);
        bench.pass(ms(10));
    }
    assert!(answered > 4000);
}

fn on_both_pop_engines(test: impl Fn(&mut Bench, Link)) {
    for pop_kv_service in [false, true] {
        let mut bench = Bench::new(Settings { pop_kv_service, ..Settings::default() });
        let link = bench.connect("broker-a");
        test(&mut bench, link);
    }
}

#[test]
fn receipts_that_are_used_out_of_turn_make_copies() {
    const ACK: i32 = ACK_MESSAGE;
    const CHANGE: i32 = CHANGE_MESSAGE_INVISIBLETIME;
    // Each step names the reply whose receipt it uses; the POP's is the first.
    let cases: [(&[(i32, usize)], u64); 6] = [
        (&[], 1),
        (&[(ACK, 0)], 0),
        (&[(CHANGE, 0), (ACK, 1)], 0),
        (&[(CHANGE, 0), (ACK, 0)], 1),
        (&[(ACK, 0), (CHANGE, 0)], 1),
        (&[(CHANGE, 0), (CHANGE, 0)], 2),
    ];
    for (steps, copies) in cases {
        on_both_pop_engines(|bench, link| {
            bench.append(1, b"x", "a");
            let mut replies = vec![bench.call(link, pop("G", "T", &[]))];
            for (code, reply) in steps {
                bench.pass(ms(10));
                let request = with_receipt(*code, "G", "T", 0, &replies[*reply]);
                replies.push(bench.call(link, request.number("invisibleTime", 60_000)));
            }
            bench.pass(ms(59_900));
            assert_eq!(bench.cluster.message_count("%RETRY%G_T"), 0);
            bench.pass(ms(3200));
            assert_eq!(bench.cluster.message_count("%RETRY%G_T"), copies, "{steps:?}");
        });
    }
}

#[test]
fn a_message_wakes_one_notification_and_the_others_end_on_time() {
    on_both_pop_engines(|bench, link| {
        (0..2).for_each(|_| assert!(bench.post(link, notification("G", "T", 5000)).is_empty()));
        bench.append(1, b"x", "a");
        assert_eq!(only_reply(bench.pass(Duration::ZERO)).header.fields.get("hasMsg"), Some("true"));
        assert_eq!(records(&bench.call(link, pop("G", "T", &[]))).len(), 1);
        assert!(bench.pass(ms(4900)).is_empty());
        assert_eq!(only_reply(bench.pass(ms(100))).header.fields.get("hasMsg"), Some("false"));

        assert!(bench.post(link, pop("G", "T", &[("pollTime", "5000")])).is_empty());
        bench.append(1, b"x", "a");
        assert_eq!(records(&only_reply(bench.pass(Duration::ZERO)))[0].head.queue_offset, 1);
    });
}

#[test]
fn on_the_second_engine_the_held_pull_of_a_member_that_has_gone_makes_pop_skip() {
    on_both_pop_engines(|bench, link| {
        let gone = bench.connect("broker-a");
        bench.post(gone, Pull { hold_ms: 15_000, ..pull() }.at(0));
        bench.cluster.closed(gone);
        bench.append(1, b"x", "a");
        let is_skipped = bench.call(link, pop("G", "T", &[])).body.is_empty();
        assert_eq!(is_skipped, bench.cluster.settings.pop_kv_service);
    });
}

#[test]
fn the_index_knows_times_in_whole_seconds() {
    let mut bench = Bench::of(Version::V5);
    let link = bench.connect("broker-a");
    bench.append(1, b"x", "a");
    bench.pass(ms(1500));
    bench.cluster.append(&queue(), b"x", &[("KEYS", "k")], bench.now).unwrap();
    let stored_ms = bench.now.unix_ms();
    assert_eq!(bench.call(link, query("T", "k", stored_ms, stored_ms)).header.code, 22);
    assert_eq!(records(&bench.call(link, query("T", "k", stored_ms - 1000, stored_ms))).len(), 1);
}
