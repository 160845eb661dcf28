//! JSON bodies, in fastjson's dialect.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Parser, Target, texts};
use crate::cluster::parse_route_reply;
use crate::wire::bodies::{AllTopicSettings, ClusterInfo, LockReply, MemberList, offset_table};
use crate::wire::filter::Filter;
use crate::wire::reports::{
    AllGroupSettings, Connections, Counters, Epochs, Progress, RunningInfo, TimeSpans,
};
use crate::wire::{Frame, fastjson};

pub(super) const ROUTE: &str = r#"{"brokerDatas":[{"brokerAddrs":{0:"127.0.0.1:10911",1:"[::1]:10921"},"brokerName":"a",
    "cluster":"c","zoneName":"east"}],"queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":4,"writeQueueNums":4}]}"#;
const STATIC_PROXIED_ROUTE: &str = r#"{"brokerDatas":[{"brokerAddrs":{"0":"p:1"},"brokerName":"a"},
    {"brokerAddrs":{"0":"p:1"},"brokerName":"b","enableActingMaster":true}],"orderTopicConf":"a:1;b:1",
    "queueDatas":[{"brokerName":"a","perm":6},{"brokerName":"b","perm":4}],"topicQueueMappingByBroker":{
    "a":{"scope":"__global__","epoch":2,"totalQueues":2,"currIdMap":{0:0}},"b":{"epoch":1,"currIdMap":{0:1,1:0}}}}"#;
pub(super) const JAVA_OFFSETS: &str = r#"{"offsetTable":{{"brokerName":"a","queueId":1,"topic":"T"}:42}}"#;
const OFFSET_ROWS: &str = r#"{"offsetTable":[{"brokerName":"a","queueId":1,"topic":"T","offset":42}]}"#;
/// `<Q>` stands for a queue, and `<S>` for a subscription.
const REPORTS: [&str; 8] = [
    r#"{"offsetTable":{<Q>:{"brokerOffset":9,"consumerOffset":4,"pullOffset":6}}}"#,
    r#"{"consumeTimeSpanSet":[{"messageQueue":<Q>,"minTimeStamp":1700000000000,"delayTime":1700000000009}]}"#,
    r#"{"connectionSet":[{"clientId":"i","language":"JAVA"}],"subscriptionTable":{"T":<S>},"messageModel":"CLUSTERING"}"#,
    r#"{"subscriptionSet":[<S>],"mqTable":{<Q>:{"commitOffset":4,"droped":false}},"statusTable":{"T":{"pullRT":1.5}},
        "properties":{"PROP_CONSUMEORDERLY":"true"},"ullagePlaces":[{"queue":<Q>,"serial":1,"position":4}]}"#,
    r#"{"lockOKMQSet":[<Q>],"consumerIdList":["i"],"table":{"runtime":"[ 1 days ]"},"epochList":[{"epoch":1}]}"#,
    r#"{"brokerAddrTable":{"a":{"brokerAddrs":{0:"h:1"},"brokerName":"a","cluster":"c"}}}"#,
    r#"{"topicConfigTable":{"T":{"perm":6,"readQueueNums":4,"order":true,"attributes":{"message.type":"FIFO"}}}}"#,
    r#"{"subscriptionGroupTable":{"g":{"consumeEnable":true,"retryMaxTimes":16}}}"#,
];

pub(super) const TARGET: Target = Target {
    name: "json",
    parsers: &[
        Parser::new("any", || texts(&[ROUTE, JAVA_OFFSETS, r#"[1.5e3,-2,"\"{\u00e9",null,{-1:{}}]"#]), any),
        Parser::new("route", || texts(&[ROUTE, STATIC_PROXIED_ROUTE]), route),
        Parser::new("offsets", || texts(&[JAVA_OFFSETS, OFFSET_ROWS]), |input| offset_table(input).is_ok()),
        Parser::new("report", reports, report),
    ],
};

/// Standard JSON that is accepted means what it does to a standard reader.
fn any(input: &[u8]) -> bool {
    let Ok(value) = fastjson::from_slice::<Value>(input) else { return false };
    assert!(serde_json::from_slice::<Value>(input).ok().is_none_or(|standard| standard == value));
    true
}

fn route(input: &[u8]) -> bool {
    parse_route_reply(Frame::response(0, 1).body(input.to_vec()), "T", "server:1").is_ok()
}

fn reports() -> Vec<Vec<u8>> {
    let queue = r#"{"brokerName":"a","queueId":1,"topic":"T"}"#;
    let subscription =
        r#"{"topic":"T","subString":"a || b","expressionType":"TAG","codeSet":[97],"subVersion":1}"#;
    texts(&REPORTS.map(|report| report.replace("<Q>", queue).replace("<S>", subscription)))
}

fn report(input: &[u8]) -> bool {
    fn read<T: DeserializeOwned>(input: &[u8], then: impl FnOnce(T)) -> bool {
        fastjson::from_slice(input).map(then).is_ok()
    }
    let ages = |spans: TimeSpans| {
        std::hint::black_box(spans.consume_time_span_set.iter().filter_map(|span| span.lag_ms()).max());
    };
    let filters = |info: RunningInfo| info.subscription_set.iter().for_each(|it| drop(Filter::of(it)));
    read(input, ages)
        & read(input, filters)
        & read::<Progress>(input, drop)
        & read::<Connections>(input, drop)
        & read::<LockReply>(input, drop)
        & read::<MemberList>(input, drop)
        & read::<Counters>(input, drop)
        & read::<Epochs>(input, drop)
        & read::<ClusterInfo>(input, drop)
        & read::<AllTopicSettings>(input, drop)
        & read::<AllGroupSettings>(input, drop)
}
