//! Gathers what clients have traced about a message.

use std::collections::BTreeMap;

use serde::Serialize;

use super::index::{IndexSearch, Word, readable_node};
use super::piles::whole_body;
use super::{Admin, FoundMessage};
use crate::cluster::Route;
use crate::error::{ErrorCode, Result};
use crate::wire::record::{Record, socket_address};
use crate::wire::trace::DEFAULT_TOPIC;
use crate::wire::trace_reading::{TraceRecord, records_about};

/// Of each broker's trace messages about one id, the newest this many are read.
const TRACE_MESSAGES_MAX: usize = 256;

/// A send of a message, or an attempt at it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct TraceStep {
    /// When it began, by the client's clock, in Unix milliseconds.
    pub time_ms: i64,
    /// `send` or `attempt`.
    pub kind: &'static str,
    /// The producer's or consumer's group.
    pub group: String,
    /// The client's IP address.
    pub host: String,
    /// The attempt's number, from 1.
    pub attempt: Option<u32>,
    /// How long it took. None while an attempt's end has not been traced.
    pub took_ms: Option<u64>,
    /// Whether it succeeded. None likewise.
    pub succeeded: Option<bool>,
}

impl Admin {
    pub(super) fn add_traces(&self, group: &str, messages: &mut [FoundMessage]) -> Result<()> {
        let topic = self.driver.lock()?.config.options.trace_topic.clone();
        let topic = if topic.is_empty() { DEFAULT_TOPIC } else { &topic };
        let Some(route) = self.route_if_any(topic)? else { return Ok(()) };
        for message in messages {
            message.trace = match self.trace(topic, &route, self.namespace.strip(group), &message.id) {
                // Traces are an extra, and many accounts may only write them.
                Err(error) if error.code() == ErrorCode::PermissionDenied => break,
                trace => trace.map_err(|error| error.during("read traces"))?,
            };
        }
        Ok(())
    }

    fn trace(&self, topic: &str, route: &Route, reader: &str, id: &str) -> Result<Vec<TraceStep>> {
        let mut written = Vec::new();
        for broker in &route.brokers {
            let search = IndexSearch {
                node: readable_node(broker)?,
                topic,
                queues: broker.configured_read_queues,
                word: Word::Key(id),
                stored_ms: 0..=i64::MAX,
                limit: TRACE_MESSAGES_MAX,
            };
            written.extend(self.search_index(&search, |record: &Record<'_>| {
                let host = socket_address(record.head.born_host).ip().to_string();
                Some((host, String::from_utf8_lossy(&whole_body(record)?).into_owned()))
            })?);
        }
        let (mut steps, mut attempts, mut ends) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (host, body) in &written {
            let step = |time_ms, kind, group: &str| TraceStep {
                time_ms,
                kind,
                group: group.into(),
                host: host.clone(),
                attempt: None,
                took_ms: None,
                succeeded: None,
            };
            for record in records_about(body, id) {
                match record {
                    TraceRecord::Published { time_ms, group, took_ms, succeeded } => {
                        steps.push(TraceStep {
                            took_ms,
                            succeeded: Some(succeeded),
                            ..step(time_ms, "send", group)
                        });
                    }
                    TraceRecord::AttemptBegan { time_ms, group, attempt_id, retries } if group == reader => {
                        let attempt = Some(retries.saturating_add(1));
                        attempts.insert(attempt_id, TraceStep { attempt, ..step(time_ms, "attempt", group) });
                    }
                    TraceRecord::AttemptBegan { .. } => {}
                    TraceRecord::AttemptEnded { attempt_id, took_ms, succeeded } => {
                        ends.insert(attempt_id, (took_ms, Some(succeeded)));
                    }
                }
            }
        }
        for (attempt_id, step) in attempts {
            let (took_ms, succeeded) = ends.remove(attempt_id).unwrap_or_default();
            steps.push(TraceStep { took_ms, succeeded, ..step });
        }
        steps.sort_by_key(|step| (step.time_ms, step.attempt));
        steps.dedup();
        Ok(steps)
    }
}
