//! Lays out a view. Text from brokers and members is escaped before any style is put around it.

use std::cmp::Reverse;

use console::{Style, truncate_str};
use ullage::MemberTopic;

use super::charts::{Chart, Charts, key_of};
use crate::failure::Failure;
use crate::forecast::View;
use crate::table::{Table, readers, rounded, short_id, span, whole};
use crate::terminal::{counted, escaped};
use crate::watch::{QueueRow, Report, is_retry};

/// The view is drawn in place, with no mode that would have to be switched off again.
pub const CLEAR: &str = "\x1b[2J";
const HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";
const WIDE_CHART: usize = 60;
const NARROW_CHART: usize = 16;

type Line = (Style, String);

pub fn plain(view: &View, charts: &Charts) -> Vec<u8> {
    let lines = lines(view, charts, None, usize::MAX).into_iter().map(|(_, text)| text + "\n");
    (lines.collect::<String>() + "\n").into_bytes()
}

pub fn redrawn(
    view: &View,
    charts: &Charts,
    failure: Option<&Failure>,
    (rows, columns): (u16, u16),
) -> Vec<u8> {
    // A line end after the last row would scroll.
    let height = usize::from(rows).saturating_sub(1);
    let draw = |(style, text): Line| {
        format!("{ERASE_LINE}{}\n", style.apply_to(truncate_str(&text, columns.into(), "")))
    };
    let lines: String = lines(view, charts, failure, height).into_iter().take(height).map(draw).collect();
    format!("{HOME}{lines}{ERASE_BELOW}").into_bytes()
}

fn lines(view: &View, charts: &Charts, failure: Option<&Failure>, height: usize) -> Vec<Line> {
    let report = &view.report;
    let mut lines = vec![(Style::new().bold(), escaped(&headline(view)))];
    let silent = report
        .brokers
        .iter()
        .filter_map(|it| Some(format!("{}: {}", it.status.name, it.status.error.as_ref()?)));
    let troubles = failure.map(|failure| format!("this view is old: {failure}")).into_iter().chain(silent);
    lines.extend(troubles.map(|text| (Style::new().red(), escaped(&text))));
    lines.extend(totals(report, charts));

    let mut table = |table: Table, hidden: usize| {
        let style = |at| if at == 0 { Style::new().bold() } else { Style::new() };
        lines.push(Line::default());
        lines.extend(table.lines().into_iter().enumerate().map(|(at, text)| (style(at), text)));
        lines.extend(
            (hidden > 0).then(|| (Style::new().dim(), format!("and {hidden} more, with no greater lag"))),
        );
        lines.len()
    };
    if !report.members.is_empty() {
        let shown = report.members.len().min((height / 4).max(2));
        table(members(report, charts, shown), report.members.len() - shown);
    }
    let room = height.saturating_sub(table(brokers(report), 0) + 2);
    // An empty retry queue is the rule, and says nothing.
    let mut queues: Vec<_> =
        report.queues.iter().filter(|it| it.status.lag > 0 || !is_retry(&it.status.topic)).collect();
    let count = queues.len();
    if count > room {
        queues.sort_by_key(|queue| Reverse(queue.status.lag));
        queues.truncate(room.saturating_sub(1));
    }
    table(queue_table(&queues, charts), count - queues.len());
    lines
}

fn headline(View { report, forecast }: &View) -> String {
    let outlook = forecast.as_ref().map_or("measuring".into(), |forecast| forecast.summary());
    let members = counted(report.members.len() as u64, "member");
    let in_flight =
        if report.pop { format!(", {} in flight", whole(report.in_flight)) } else { String::new() };
    format!("{}: {members}{in_flight}; longest wait {}; {outlook}", report.group, span(report.lag_ms))
}

fn totals(report: &Report, charts: &Charts) -> [Line; 3] {
    let busiest = charts.arriving.peak(WIDE_CHART).max(charts.finishing.peak(WIDE_CHART));
    let line = |name: &str, figure: String, chart: &Chart, top| {
        format!("{name:<5}{figure:>12}  {}", chart.bars(WIDE_CHART, top))
    };
    [
        (Style::new().yellow(), line("lag", whole(report.lag), &charts.lag, charts.lag.peak(WIDE_CHART))),
        (Style::new().cyan(), line("in/s", rounded(report.rates.in_per_second), &charts.arriving, busiest)),
        (
            Style::new().green(),
            line("out/s", rounded(report.rates.out_per_second), &charts.finishing, busiest),
        ),
    ]
}

fn members(report: &Report, charts: &Charts, shown: usize) -> Table {
    let mut table = Table::new(&[
        "MEMBER",
        "CLIENT",
        ">QUEUES",
        if report.pop { ">IN FLIGHT" } else { ">LAG" },
        ">IN/S",
        ">OUT/S",
        ">FAILED/S",
        ">PULL MS",
        ">HANDLER MS",
        "OUT",
    ]);
    let mut members: Vec<_> = report.members.iter().collect();
    if members.len() > shown {
        members.sort_by_key(|member| Reverse(member.lag));
    }
    let top = charts.members.values().map(|chart| chart.peak(NARROW_CHART)).fold(0.0, f64::max);
    for member in &members[..shown] {
        let topics = &member.status.topics;
        let worst = |figure: fn(&MemberTopic) -> f64| rounded(topics.iter().map(figure).reduce(f64::max));
        table.add([
            short_id(&member.status.id),
            if member.status.error.is_some() { "no answer".into() } else { member.status.language.clone() },
            if topics.iter().any(|topic| topic.pop) { "(pop)".into() } else { member.queues.to_string() },
            whole(if report.pop { topics.iter().map(|topic| topic.in_flight).sum() } else { member.lag }),
            rounded(member.rates.in_per_second),
            rounded(member.rates.out_per_second),
            rounded(topics.iter().map(|topic| topic.failed_per_second).reduce(|a, b| a + b)),
            worst(|topic| topic.pull_ms),
            worst(|topic| topic.consume_ms),
            charts
                .members
                .get(&member.status.id)
                .map(|chart| chart.bars(NARROW_CHART, top))
                .unwrap_or_default(),
        ]);
    }
    table
}

fn brokers(report: &Report) -> Table {
    let mut table = Table::new(&[
        "BROKER",
        "ADDRESS",
        "VERSION",
        ">PUT",
        ">PUT/S",
        ">PUT FAILED",
        ">PULLED/S",
        ">UNDISPATCHED BYTES",
    ]);
    let count = |count: Option<u64>| count.map(whole).unwrap_or_default();
    for broker in &report.brokers {
        table.add([
            broker.status.name.clone(),
            broker.status.address.clone().unwrap_or_default(),
            broker.status.version.clone().unwrap_or_default(),
            count(broker.status.put_messages),
            rounded(broker.put_per_second),
            count(broker.status.put_failures),
            rounded(broker.pulled_per_second),
            count(broker.status.dispatch_behind_bytes),
        ]);
    }
    table
}

fn queue_table(queues: &[&QueueRow], charts: &Charts) -> Table {
    let mut table = Table::new(&["QUEUE", "OWNER", ">LAG", ">AGE", ">IN/S", ">OUT/S", "STATE", "LAG"]);
    let top = charts.queues.values().map(|chart| chart.peak(NARROW_CHART)).fold(0.0, f64::max);
    for QueueRow { status, rates } in queues {
        table.add([
            key_of(status).to_string(),
            readers(status),
            whole(status.lag),
            status.lag_ms.map(span).unwrap_or_default(),
            rounded(rates.in_per_second),
            rounded(rates.out_per_second),
            status.limit.clone().or(status.state.clone()).unwrap_or_default(),
            charts.queues.get(&key_of(status)).map(|chart| chart.bars(NARROW_CHART, top)).unwrap_or_default(),
        ]);
    }
    table
}
