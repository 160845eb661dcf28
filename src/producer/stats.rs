//! A producer's gauges and counters.

use serde::Serialize;
use serde_json::{Value, json};

use super::Sender;
use super::broker::Health;
use crate::stats::Histogram;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Counts {
    /// Messages accepted that have no result yet.
    pub unfinished: u64,
    pub stored: u64,
    pub failed: u64,
    pub retries: u64,
}

/// Kept by broker name, so that it outlasts a change of master.
#[derive(Default, Serialize)]
pub(super) struct BrokerCounts {
    pub stored: u64,
    pub failed_requests: u64,
    pub send_latency: Histogram,
    /// The master that was last sent to.
    #[serde(skip)]
    pub address: crate::machine::Address,
}

impl Sender {
    /// `docs/producer.md` describes the members. The host adds those that concern results not yet collected.
    pub fn stats(&self, now: Time) -> Value {
        let is_avoided = |broker: &super::Broker| broker.standing(&self.options, now) >= Health::Poor;
        let brokers = self.broker_counts.iter().map(|(name, counts)| {
            let mut row = json!(counts);
            row["broker"] = json!(name);
            row["healthy"] =
                json!(self.brokers.get(&counts.address).is_some_and(|broker| !is_avoided(broker)));
            row
        });
        json!({
            "group": self.group,
            "unfinished": self.counts.unfinished,
            "stored": self.counts.stored,
            "failed": self.counts.failed,
            "retries": self.counts.retries,
            "avoided_brokers": self.brokers.values().filter(|broker| is_avoided(broker)).count(),
            "brokers": brokers.collect::<Vec<_>>(),
        })
    }
}
