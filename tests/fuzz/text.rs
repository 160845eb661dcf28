//! Short texts, from users and from peers.

use super::records::record;
use super::{Parser, Target, texts};
use crate::address::{endpoint, host_and_port};
use crate::allocate::{self, Offered, Settings, Share, Strategy};
use crate::config::{Config, option_names};
use crate::consumer::Note;
use crate::queue::Queue;
use crate::wire::filter::Filter;
use crate::wire::order_config::OrderConfig;
use crate::wire::recall::RecallHandle;
use crate::wire::record::{commit_log_offset_in, parse_offset_id};
use crate::wire::sql::Condition;

const SQL: [&str; 2] = [
    "TAGS IN ('paid', 'it''s') AND NOT (a BETWEEN -1 AND 2.5e3 OR b IS NOT NULL) OR TRUE",
    "KEYS STARTSWITH 'a' AND KEYS NOT CONTAINS 'c' AND ULLAGE_DEAD_AFTER >= 1 AND c <> FALSE",
];
/// At least one for each kind of option.
const VALUES: [&str; 14] = [
    "64 MiB",
    "1.5 s",
    "10",
    "true",
    "auto",
    "100,orders=500",
    "127.0.0.1:9876;[::1]:1",
    "http://MQ_INST_1_a.example:80/path",
    "10.0.0.1",
    "a:1,b:2",
    "10.=east,11.=west",
    "2026-01-02T03:04:05Z",
    "20260102030405",
    "BROADCASTING",
];

/// A parser of text. Bytes that are not UTF-8 never get as far as one.
macro_rules! text {
    ($name:literal, $seeds:expr, $parse:expr) => {
        Parser::new($name, || texts(&$seeds), |input| str::from_utf8(input).is_ok_and($parse))
    };
}

pub(super) const TARGET: Target = Target {
    name: "text",
    parsers: &[
        text!("client-id", STRATEGIES.map(|strategy| id(3, strategy)), client_id),
        text!("option", options(), option),
        text!("tags", ["paid || refunded", "*"], tags),
        text!("sql", SQL, sql),
        text!("note", [r#"[["A","TAG","a || b"],["B","SQL92","a > 1"]]"#], note),
        text!("order", ["a:4;b:8"], order_config),
        text!("recall", [recall_handle()], recall),
        text!("offset-id", ["7F00000100002A9F0000000000001234"], offset_id),
        text!("address", ["http://Host.example:80/", "[fe80::1%eth0]:1", "::1:9876"], address),
    ],
};

const STRATEGIES: [Strategy; 2] = [Strategy::Auto, Strategy::Nearby];

fn settings(strategy: Strategy) -> Settings {
    Settings { strategy, zone: "east".into(), ..Settings::default() }
}

fn id(random: u64, strategy: Strategy) -> String {
    allocate::client_id("10.0.0.1", "7", random, &settings(strategy))
}

/// Whatever a third member calls itself, two of ours never take the same queue.
fn client_id(other: &str) -> bool {
    let offer =
        |id| Offered { queue: Queue::new("T", "a", id), writable: true, zone: "east".into(), traffic: 0 };
    let queues: Vec<Offered> = (0..5).map(offer).collect();
    for strategy in STRATEGIES {
        let members = [id(1, strategy), id(2, strategy), other.to_string()];
        let [Share::Queues(one), Share::Queues(two)] =
            [0, 1].map(|at| allocate::plan(&members[at], &settings(strategy), &queues, &members).share)
        else {
            panic!("a user's function was asked")
        };
        assert!(one.iter().all(|queue| !two.contains(queue)));
    }
    allocate::is_ours(other) | allocate::is_popping(other)
}

/// Each name of an option, with the first value that it takes.
fn options() -> Vec<String> {
    let setting = |name| {
        let default = Config::new().get(name).unwrap_or_default().to_string();
        let mut settings = VALUES.into_iter().chain([&*default]).map(|value| format!("{name}={value}"));
        settings.find(|setting| option(setting))
    };
    let times = ["from=2026-01-02T03:04:05Z", "from=20260102030405"].map(String::from);
    option_names().filter_map(setting).chain(times).collect()
}

fn option(setting: &str) -> bool {
    setting.split_once('=').is_some_and(|(name, value)| Config::new().set(name, value).is_ok())
}

/// Peers read a filter from its subscription, and must find the same one.
fn tags(expression: &str) -> bool {
    let Ok(filter) = Filter::tags(expression) else { return false };
    assert_eq!(Filter::of(&filter.subscription("T", 1)).ok(), Some(filter));
    true
}

fn sql(expression: &str) -> bool {
    Condition::parse(expression).map(|condition| condition.holds(record(0, b"").properties)).is_ok()
}

fn order_config(text: &str) -> bool {
    let Ok(config) = OrderConfig::parse(text) else { return false };
    assert_eq!(OrderConfig::parse(&config.to_string()).ok(), Some(config));
    true
}

fn recall_handle() -> String {
    let (topic, broker, id) = ("T".into(), "a".into(), "AB".into());
    RecallHandle { topic, broker, due_ms: 1_700_000_000_000, id, spread_ms: Some(250) }.encode()
}

fn recall(text: &str) -> bool {
    let Ok(handle) = RecallHandle::parse(text) else { return false };
    assert!(handle.requests("g").take(3).count() > 0);
    assert_eq!(RecallHandle::parse(&handle.encode()).ok(), Some(handle));
    true
}

fn offset_id(text: &str) -> bool {
    let place = commit_log_offset_in(text);
    parse_offset_id(text).map(|(_, offset)| assert_eq!(place, Some(offset))).is_ok()
}

/// The plain form of an address is its own plain form, and has a port to connect to.
fn address(text: &str) -> bool {
    std::hint::black_box(endpoint(text));
    let Some(plain) = host_and_port(text) else { return false };
    assert_ne!(endpoint(&plain).port, 0);
    assert_eq!(host_and_port(&plain), Some(plain));
    true
}

/// What a peer's note says can be stored in rows and read again, unless it is too long for them.
fn note(text: &str) -> bool {
    let Some(subscriptions) = Note::parse(text) else { return false };
    let note = Note::of(&subscriptions);
    let rows: Vec<_> = (0..note.digest.rows()).map(|row| note.text_row(row)).collect();
    assert_eq!(Note::read(&rows, note.digest), (!rows.is_empty()).then_some(subscriptions));
    true
}
