//! What the exporter has seen of groups, as Prometheus text.

use ullage::QueueStatus;
use ullage::for_command_line::{Figure, Page, Table, gauge};

use crate::forecast::{Forecast, View};
use crate::watch::Report;

const PREFIX: &str = "ullage_group_";

#[rustfmt::skip]
const UP: Table<bool> = Table { prefix: PREFIX, place: "", metrics: &[
    gauge("up", "up", |it| (*it).into(),
        "1 if the group could be described. With 0 it has no other series"),
]};

#[rustfmt::skip]
const GROUP: Table<Report> = Table { prefix: PREFIX, place: "", metrics: &[
    gauge("complete", "complete", |it| it.complete.into(),
        "1 if every broker answered"),
    gauge("lag_messages", "lag", |it| it.lag.into(),
        "From the committed offsets to the ends of the queues"),
    gauge("lag_seconds", "lag_ms", |it| Figure::from_ms(it.lag_ms),
        "The age of the oldest of those messages"),
    gauge("in_flight_messages", "in_flight", |it| it.pop.then_some(it.in_flight).into(),
        "Only for POP: messages that members hold, which the lag leaves out"),
    gauge("in_messages_per_second", "in_per_second", |it| it.rates.in_per_second.into(),
        "Messages arriving, over the last minute"),
    gauge("out_messages_per_second", "out_per_second", |it| it.rates.out_per_second.into(),
        "Messages finished, over the last minute"),
]};

#[rustfmt::skip]
const FORECAST: Table<Forecast> = Table { prefix: PREFIX, place: "forecast.", metrics: &[
    gauge("members", "members", |it| it.members.into(),
        "Members now"),
    gauge("members_needed", "members_needed", |it| it.members_needed.into(),
        "Members for the peak ahead and the backlog"),
    gauge("members_max", "members_max", |it| it.members_max.into(),
        "The queues of the largest topic; absent for unordered POP, which they do not bound"),
    gauge("member_capacity_messages_per_second", "member_capacity", |it| it.member_capacity.into(),
        "What one member finishes while it is behind"),
    gauge("peak_in_messages_per_second", "peak_in_per_second", |it| it.peak_in_per_second.into(),
        "The highest arrivals expected within the horizon"),
    gauge("lag_ahead_messages", "lag_ahead", |it| it.lag_ahead.into(),
        "The lag expected at the horizon, with the present members"),
    gauge("drains", "drains", |it| it.drains.into(),
        "1 if the present members will work off the backlog within a day"),
    gauge("drain_seconds", "drain_ms", |it| Figure::from_ms(it.drain_ms),
        "How long that will take"),
]};

#[rustfmt::skip]
const QUEUES: Table<QueueStatus> = Table { prefix: PREFIX, place: "queues[].", metrics: &[
    gauge("queue_lag_messages", "lag", |it| it.lag.into(),
        "From the committed offset to the queue's end"),
    gauge("queue_lag_seconds", "lag_ms", |it| Figure::from_ms(it.lag_ms),
        "The age of the oldest of those messages"),
    gauge("queue_max_offset", "max_offset", |it| it.max_offset.into(),
        "The queue's end"),
    gauge("queue_committed_offset", "committed_offset", |it| it.committed_offset.into(),
        "The group's stored offset"),
]};

/// Takes each group's name, and its view if it could be described.
pub fn text<'a>(groups: impl Iterator<Item = (&'a str, Option<&'a View>)>) -> String {
    let mut page = Page::default();
    for (name, view) in groups {
        let group = ("group", view.map_or(name, |view| &view.report.group));
        page.add(&UP, &[group], &view.is_some());
        let Some(View { report, forecast }) = view else { continue };
        page.add(&GROUP, &[group], report);
        if let Some(forecast) = forecast {
            page.add(&FORECAST, &[group], forecast);
        }
        for queue in report.queues.iter().map(|row| &row.status) {
            let id = queue.queue.to_string();
            page.add(
                &QUEUES,
                &[group, ("topic", &queue.topic), ("broker", &queue.broker), ("queue", &id)],
                queue,
            );
        }
    }
    page.into_text()
}

#[cfg(test)]
#[test]
fn the_reference_page_lists_every_metric() {
    let rows = [UP.reference(), GROUP.reference(), FORECAST.reference(), QUEUES.reference()].concat();
    let table = format!("| `{PREFIX}`... | Kind | In the snapshot | Meaning |\n|---|---|---|---|\n{rows}\n");
    let page = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md"));
    assert!(format!("{page}\n").contains(&table), "docs/metrics.md should have:\n{table}");
}
