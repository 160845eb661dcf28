//! What the expected arrivals and the members' capacity add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::arrivals::{self, DAY};
use super::capacity::{self, Work};
use super::history::History;
use crate::options::{period, positive};
use crate::table::span;
use crate::terminal::counted;
use crate::watch::{Change, QueueRow, Rates, Report, Watch, changes, is_retry, seconds_between, unfinished};

#[derive(clap::Args, Clone)]
pub struct Goals {
    /// How far to look ahead
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = period)]
    pub horizon: Duration,
    /// The members needed are to work off a backlog within this time
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = period)]
    pub drain_within: Duration,
    /// How much of a member's capacity to plan for
    #[arg(long, value_name = "PERCENT", default_value_t = 80, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub utilization: u8,
    /// Messages a second that one member can finish, until that has been measured
    #[arg(long, value_name = "N", value_parser = positive)]
    pub capacity: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub horizon_ms: u64,
    pub history_minutes: usize,
    pub peak_in_per_second: f64,
    pub lag_ahead: u64,
    pub drains: bool,
    pub drain_ms: Option<u64>,
    pub member_capacity: Option<f64>,
    pub members: usize,
    /// None where members share messages, and not queues.
    pub members_max: Option<usize>,
    /// The present number while the capacity is not known, and none in broadcast.
    pub members_needed: Option<usize>,
}

/// Who works on a queue.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Readers<'a> {
    Owner(&'a str),
    PopMembers,
    Nobody,
}

/// The queues that have the same readers, whom no other member can help.
struct Lane {
    backlog: f64,
    /// Of the group's arrivals.
    share: f64,
    capacity: f64,
}

/// Adds the watch's last step to the history.
pub fn remember(watch: &Watch, history: &mut History) {
    let whole_step = watch.steps().last().filter(|(before, after)| before.complete && after.complete);
    if let Some((before, after)) = whole_step
        && let Some(seconds) = seconds_between(before, after)
    {
        let arrived: f64 = changes(before, after).values().map(|it| Change::arrived(it) as f64).sum();
        history.record(before.time_ms, after.time_ms, arrived / seconds);
    }
    history.move_to(watch.last().time_ms);
    let work = match watch.last().pop {
        true => capacity::measure_pop(watch),
        false => capacity::measure(watch).into_values().fold(Work::default(), Work::plus),
    };
    history.member_capacity = work.rate().or(history.member_capacity);
}

impl Forecast {
    /// None until the watch has rates.
    pub fn new(watch: &Watch, report: &Report, history: &History, goals: &Goals) -> Option<Forecast> {
        let (present, members) = (report.rates.in_per_second?, report.members.len());
        let expected: Vec<f64> = arrivals::expected(&history.arrivals, present).take(DAY as usize).collect();
        let horizon_minutes = (goals.horizon.as_secs_f64() / 60.0).ceil() as usize;
        let peak = expected.iter().take(horizon_minutes).copied().fold(present, f64::max);
        // Members can do at least what they are doing.
        let shown = present.min(report.rates.out_per_second?) / members.max(1) as f64;
        let member_capacity = history.member_capacity.or(goals.capacity).map(|known| known.max(shown));

        let lanes = lanes(watch, report, member_capacity);
        let drain_seconds =
            lanes.iter().try_fold(0.0, |latest, lane| Some(lane.drain_seconds(&expected)?.max(latest)));
        let lag_ahead: f64 =
            lanes.iter().map(|lane| lane.backlog_after(goals.horizon.as_secs_f64(), &expected)).sum();

        let members_max = useful_members(report);
        let demand =
            peak + lanes.iter().map(|lane| lane.backlog).sum::<f64>() / goals.drain_within.as_secs_f64();
        let usable = member_capacity.map(|capacity| capacity * f64::from(goals.utilization) / 100.0);
        let needed = match (usable, members_max) {
            // The busiest member counts, and it has a whole number of queues.
            (Some(usable), Some(most)) => (1..most)
                .find(|count| demand * most.div_ceil(*count) as f64 <= usable * most as f64)
                .unwrap_or(most),
            (Some(usable), None) => ((demand / usable).ceil() as usize).max(1),
            (None, most) => members.clamp(1, most.unwrap_or(usize::MAX)),
        };
        Some(Forecast {
            horizon_ms: goals.horizon.as_millis() as u64,
            history_minutes: history.arrivals.iter().flatten().count(),
            peak_in_per_second: peak,
            lag_ahead: lag_ahead.round() as u64,
            drains: drain_seconds.is_some(),
            drain_ms: drain_seconds.map(|seconds| (seconds * 1000.0) as u64),
            member_capacity,
            members,
            members_max,
            // With a broker's queues missing, nothing speaks for fewer.
            members_needed: (!report.broadcast).then_some(if report.complete {
                needed
            } else {
                needed.max(members)
            }),
        })
    }

    /// Such as `backlog gone in 40 s; 4 members needed`.
    pub fn summary(&self) -> String {
        let state = match self.drain_ms {
            Some(0) => "keeping up".into(),
            Some(time_ms) => format!("backlog gone in {}", span(time_ms)),
            None => "not catching up".to_owned(),
        };
        match self.members_needed.filter(|_| self.member_capacity.is_some()) {
            Some(needed) => format!("{state}; {} needed", counted(needed as u64, "member")),
            None => state,
        }
    }
}

/// A queue has one reader at a time, unless it is popped without order.
fn useful_members(report: &Report) -> Option<usize> {
    let topics = report.queues.chunk_by(|a, b| a.status.topic == b.status.topic);
    let largest = topics.filter(|queues| !is_retry(&queues[0].status.topic)).map(<[_]>::len).max();
    let is_ordered = report.members.iter().any(|member| member.status.ordered);
    (!report.pop || is_ordered).then_some(largest.unwrap_or(1))
}

fn lanes(watch: &Watch, report: &Report, member_capacity: Option<f64>) -> Vec<Lane> {
    let mut by_readers = BTreeMap::<Readers<'_>, Vec<&QueueRow>>::new();
    for queue in &report.queues {
        let readers = match queue.status.owners.first() {
            _ if queue.status.pop => Readers::PopMembers,
            Some(owner) => Readers::Owner(owner),
            None => Readers::Nobody,
        };
        by_readers.entry(readers).or_default().push(queue);
    }
    let (measured, all_in) = (capacity::measure(watch), report.rates.in_per_second.unwrap_or(0.0));
    let lane = |(readers, queues): (Readers<'_>, Vec<&QueueRow>)| {
        let rates = Rates::total(queues.iter().copied());
        let (arriving, finishing) = (rates.in_per_second.unwrap_or(0.0), rates.out_per_second.unwrap_or(0.0));
        let share =
            if all_in > 0.0 { arriving / all_in } else { queues.len() as f64 / report.queues.len() as f64 };
        let backlog = queues.iter().map(|queue| unfinished(&queue.status) as f64).sum();
        let (members, work) = match readers {
            Readers::Owner(id) => (
                watch.last().members.iter().filter(|member| member.id == id).collect(),
                measured.get(id).copied(),
            ),
            Readers::PopMembers => (capacity::popping(watch.last()), Some(capacity::measure_pop(watch))),
            Readers::Nobody => (Vec::new(), None),
        };
        let of_all = |each: f64| each * members.len() as f64;
        match members.first() {
            Some(member) if capacity::is_behind(member, backlog, finishing) => {
                Lane { backlog, share, capacity: work.and_then(Work::rate).map_or(finishing, of_all) }
            }
            Some(_) => {
                Lane { backlog: 0.0, share, capacity: member_capacity.map_or(f64::MAX, of_all).max(arriving) }
            }
            None => Lane { backlog, share, capacity: finishing },
        }
    };
    by_readers.into_iter().map(lane).collect()
}

impl Lane {
    fn drain_seconds(&self, expected: &[f64]) -> Option<f64> {
        let mut backlog = self.backlog;
        for (minute, rate) in expected.iter().enumerate() {
            let gain = self.capacity - self.share * rate;
            if backlog <= (gain * 60.0).max(0.0) {
                return Some(minute as f64 * 60.0 + if backlog > 0.0 { backlog / gain } else { 0.0 });
            }
            backlog -= gain * 60.0;
        }
        None
    }

    fn backlog_after(&self, seconds: f64, expected: &[f64]) -> f64 {
        expected.iter().enumerate().fold(self.backlog, |backlog, (minute, rate)| {
            let step = (seconds - minute as f64 * 60.0).clamp(0.0, 60.0);
            (backlog + (self.share * rate - self.capacity) * step).max(0.0)
        })
    }
}
