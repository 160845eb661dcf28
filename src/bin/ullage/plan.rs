//! `ullage plan`: what each strategy would do about a change of members.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::value_parser;
use serde::Serialize;
use ullage::for_command_line::Division;
use ullage::{Admin, MemberStatus, TopicBroker};

use crate::failure::{Failure, Result};
use crate::options::{Options, period};
use crate::table::Table;
use crate::terminal::{counted, say, say_json};
use crate::watch::{Watch, changes, is_named};

const MEMBERS_MAX: i64 = 1024;
const DRAWS_MAX: usize = 50;
/// A draw's work grows with queues times members, so large groups get fewer.
const PAIRS_MAX: usize = 200_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Start from this group's members, and measure the topic's traffic
    #[arg(short, long, required_unless_present = "members")]
    group: Option<String>,
    /// Start from this many members instead
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MEMBERS_MAX))]
    members: Option<u16>,
    /// The number of members afterwards
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MEMBERS_MAX))]
    to: u16,
    /// How long to count the traffic for
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = period)]
    watch: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Plan<'a> {
    topic: &'a str,
    queues: usize,
    members_before: usize,
    members_after: usize,
    /// The fewest moves from one even split to another.
    least_moved: usize,
    /// Which ids come and go is not known, so each figure is a mean over this many cases.
    draws: usize,
    strategies: Vec<Outcome>,
}

#[derive(Default, Serialize)]
struct Outcome {
    strategy: &'static str,
    moved: f64,
    fewest_queues: f64,
    most_queues: f64,
    /// The busiest member's messages over the mean, if any were seen.
    busiest_over_mean: Option<f64>,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (topic, admin) = (&*arguments.topic, Admin::new(options.for_cluster()?)?);
    let route = admin.route(topic)?;
    let queues = route.iter().map(|broker| broker.read_queues as usize).sum::<usize>();
    let (mut ids, arrivals) = match &arguments.group {
        Some(group) => observe(&Watch::over(&admin, group, arguments.watch, 1)?, topic, &route),
        None => Default::default(),
    };
    ids.retain(|_| arguments.members.is_none());
    let members_before = arguments.members.map_or(ids.len(), usize::from);
    if members_before == 0 {
        return Err(Failure::new(format_args!("no member of the group reads {topic}; pass --members N")));
    }
    let members_after = usize::from(arguments.to);
    let mut plan = Plan {
        topic,
        queues,
        members_before,
        members_after,
        least_moved: least_moved(queues, members_before, members_after),
        draws: (PAIRS_MAX / (queues * members_before.max(members_after)).max(1)).clamp(1, DRAWS_MAX),
        strategies: Vec::new(),
    };
    let by_traffic = (!arrivals.is_empty()).then_some("traffic");
    for strategy in ["sticky", "averagely", "circle", "consistent_hash"].into_iter().chain(by_traffic) {
        let mut config = options.config.clone();
        config.set("allocation", strategy)?;
        let outcome = plan.try_out(&Division::new(&config, topic, &route, &arrivals), &ids, &arrivals);
        plan.strategies.push(Outcome { strategy, ..outcome });
    }
    if arguments.json { say_json(&plan) } else { plan.print() }
}

/// The ids of the members that read the topic, and each queue's new messages, unless there were none.
fn observe(watch: &Watch, topic: &str, route: &[TopicBroker]) -> (Vec<String>, Vec<u64>) {
    let is_it = |name: &str| is_named(topic, name);
    let reads =
        |member: &&MemberStatus| member.error.is_some() || member.topics.iter().any(|it| is_it(&it.topic));
    let ids = watch.last().members.iter().filter(reads).map(|member| member.id.clone()).collect();
    let changes = changes(watch.first(), watch.last()).into_iter().filter(|(name, _)| is_it(name.0));
    let seen: BTreeMap<_, _> =
        changes.map(|((_, broker, id), change)| ((broker, id), change.arrived())).collect();
    let queues = route.iter().flat_map(|broker| (0..broker.read_queues as i32).map(|id| (&*broker.name, id)));
    let arrivals: Vec<u64> = queues.map(|queue| seen.get(&queue).copied().unwrap_or(0)).collect();
    (ids, if arrivals.iter().any(|count| *count > 0) { arrivals } else { Vec::new() })
}

fn least_moved(queues: usize, before: usize, after: usize) -> usize {
    let share = |members: usize, place: usize| queues / members + usize::from(place < queues % members);
    queues - (0..before.min(after)).map(|place| share(before, place).min(share(after, place))).sum::<usize>()
}

impl Plan<'_> {
    fn try_out(&self, division: &Division, ids: &[String], arrivals: &[u64]) -> Outcome {
        // Every strategy meets the same cases, and so does every run.
        let (mut random, mut mean) = (fastrand::Rng::with_seed(1), Outcome::default());
        let (draws, messages) = (self.draws as f64, arrivals.iter().map(|count| *count as f64).sum::<f64>());
        for _ in 0..self.draws {
            let mut everyone = ids.to_vec();
            random.shuffle(&mut everyone);
            while everyone.len() < self.members_before.max(self.members_after) {
                // On a present member's host, so that it sorts among them.
                let host = random.choice(ids).and_then(|id| id.split('@').next()).unwrap_or("host");
                everyone.push(division.new_id(host, random.u64(..)));
            }
            let remaining = &everyone[..self.members_after];
            let (before, after) =
                (division.owners(&everyone[..self.members_before]), division.owners(remaining));
            let share =
                |id| after.iter().enumerate().filter(move |owner| *owner.1 == Some(id)).map(|owner| owner.0);
            let shares: Vec<Vec<usize>> = remaining.iter().map(|id| share(id.as_str()).collect()).collect();
            mean.moved += before.iter().zip(&after).filter(|(before, after)| before != after).count() as f64;
            mean.fewest_queues += shares.iter().map(Vec::len).min().unwrap_or(0) as f64;
            mean.most_queues += shares.iter().map(Vec::len).max().unwrap_or(0) as f64;
            if !arrivals.is_empty() {
                let loads =
                    shares.iter().map(|share| share.iter().map(|queue| arrivals[*queue] as f64).sum());
                let busiest = loads.fold(0.0, f64::max) * self.members_after as f64 / messages;
                *mean.busiest_over_mean.get_or_insert(0.0) += busiest / draws;
            }
        }
        for sum in [&mut mean.moved, &mut mean.fewest_queues, &mut mean.most_queues] {
            *sum /= draws;
        }
        mean
    }

    fn print(&self) -> Result<()> {
        say(format_args!(
            "{} has {}. From {} to {}, an even split moves at least {}.",
            self.topic,
            counted(self.queues as u64, "queue"),
            self.members_before,
            counted(self.members_after as u64, "member"),
            self.least_moved
        ))?;
        let mut table = Table::new(&["STRATEGY", ">MOVED", ">FEWEST", ">MOST", ">BUSIEST/MEAN"]);
        for outcome in &self.strategies {
            table.add([
                outcome.strategy.into(),
                format!("{:.1}", outcome.moved),
                format!("{:.1}", outcome.fewest_queues),
                format!("{:.1}", outcome.most_queues),
                outcome.busiest_over_mean.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            ]);
        }
        table.print()
    }
}
