//! The JSON bodies that brokers and members send to an administrator.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::bodies::Subscription;
use crate::queue::Queue;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Progress {
    #[serde(deserialize_with = "by_queue")]
    pub offset_table: BTreeMap<Queue, Offsets>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Offsets {
    pub broker_offset: i64,
    pub consumer_offset: i64,
    /// Only from 5.x: where the last pull under the group's name ended, or the last POP on the second engine.
    pub pull_offset: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TimeSpans {
    pub consume_time_span_set: Vec<TimeSpan>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TimeSpan {
    pub message_queue: Queue,
    min_time_stamp: i64,
    delay_time: i64,
}

impl TimeSpan {
    /// The age of the oldest unread message, by the broker's clock.
    pub fn lag_ms(&self) -> Option<u64> {
        // With no message at the group's offset, the broker subtracts -1 from its clock. The oldest is next.
        const YEAR_2001_MS: i64 = 1_000_000_000_000;
        match self.delay_time {
            delay @ ..YEAR_2001_MS => Some(delay.max(0) as u64),
            now => (self.min_time_stamp > 0).then(|| (now - self.min_time_stamp).max(0) as u64),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Connections {
    pub connection_set: Vec<Connection>,
    pub subscription_table: BTreeMap<String, Subscription>,
    pub message_model: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Connection {
    pub client_id: String,
    pub client_addr: String,
    pub language: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RunningInfo {
    pub subscription_set: Vec<Subscription>,
    #[serde(deserialize_with = "by_queue")]
    pub mq_table: BTreeMap<Queue, HeldQueue>,
    #[serde(deserialize_with = "by_queue")]
    pub mq_pop_table: BTreeMap<Queue, HeldQueue>,
    pub properties: MemberProperties,
    pub status_table: BTreeMap<String, Figures>,
    /// The member divides a topic only among the members that subscribe to it alike.
    pub ullage_follows_subscriptions: bool,
    /// Only in the answer to [`asking::PEER`], which has no tables: the member has queues that it pulls.
    pub ullage_is_pulling: bool,
    /// Only in that answer too: the member's own requests have reached a peer, so no ACL forbids them.
    pub ullage_asks: bool,
    /// Only in the answer to [`asking::RESET`].
    pub ullage_places: Option<Vec<Place>>,
}

/// Fields of our own in a request for running information. Brokers pass them on, and other clients ignore them.
pub(crate) mod asking {
    /// The id of the member that asks. It wants only the subscriptions.
    pub const PEER: &str = "ullagePeer";
    /// A digest of that member's own subscriptions.
    pub const DIGEST: &str = "ullageDigest";
    /// A topic that is being reset. The member reads its offsets again, and tells where its queues were placed.
    pub const RESET: &str = "ullageReset";
    /// Together, a message that the member is to move to the dead letters. It answers with [`Skipping`](super::Skipping).
    pub const SKIP_TOPIC: &str = "ullageSkipTopic";
    pub const SKIP_BROKER: &str = "ullageSkipBroker";
    pub const SKIP_QUEUE: &str = "ullageSkipQueue";
    pub const SKIP_OFFSET: &str = "ullageSkipOffset";
}

/// How an order to skip a message stands with a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "ullageSkip", content = "ullageSkipReason", rename_all = "snake_case")]
pub(crate) enum Skipping {
    Pending,
    Done,
    /// It had been finished already.
    Finished,
    NotOwner,
    Refused(String),
}

/// Where a member last started to read a queue that it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub queue: Queue,
    /// None while the member is finding it.
    pub started_at: Option<i64>,
    /// Another number at each start.
    pub serial: u64,
    pub position: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeldQueue {
    pub commit_offset: i64,
    pub cached_msg_count: i64,
    /// In place of those two, for a queue that is popped.
    pub wait_ack_count: i64,
    #[serde(rename = "droped")]
    pub dropped: bool,
    pub ullage_state: Option<String>,
    pub ullage_limit: Option<String>,
    pub ullage_error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MemberProperties {
    /// Most clients write it as a text.
    #[serde(rename = "PROP_CONSUMEORDERLY")]
    orderly: serde_json::Value,
}

impl MemberProperties {
    pub fn is_ordered(&self) -> bool {
        self.orderly == "true" || self.orderly == true
    }
}

/// fastjson writes what is not a number as null.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Figures {
    #[serde(rename = "pullRT")]
    pub pull_ms: Option<f64>,
    #[serde(rename = "consumeRT")]
    pub consume_ms: Option<f64>,
    #[serde(rename = "consumeOKTPS")]
    pub succeeded_per_second: Option<f64>,
    #[serde(rename = "consumeFailedTPS")]
    pub failed_per_second: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Counters {
    pub table: BTreeMap<String, String>,
}

/// Under a controller, each change of master begins an epoch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Epochs {
    pub epoch_list: Vec<Epoch>,
}

#[derive(Deserialize)]
pub(crate) struct Epoch {
    pub epoch: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupList {
    pub group_list: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TopicList {
    pub topic_list: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AllGroupSettings {
    pub subscription_group_table: BTreeMap<String, GroupSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSettings {
    pub consume_enable: bool,
    pub consume_broadcast_enable: bool,
    pub retry_queue_nums: i32,
    pub retry_max_times: i32,
}

fn by_queue<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<BTreeMap<Queue, T>, D::Error> {
    let rows = BTreeMap::<String, T>::deserialize(input)?.into_iter();
    rows.map(|(key, value)| Ok((serde_json::from_str(&key).map_err(D::Error::custom)?, value))).collect()
}
