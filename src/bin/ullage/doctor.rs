//! `ullage doctor`: names what is wrong with a group, and what to do.

mod flow;
mod membership;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use ullage::{Admin, ErrorCode, GroupStatus, QueueStatus};

use crate::failure::{Failure, Result};
use crate::options::{Options, Subject, period};
use crate::terminal::{counted, note, say, say_json};
use crate::watch::Watch;

const NAMES_SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// How long to watch the group for. Only what lasts that long is reported
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = period)]
    watch: Duration,
    /// Pulls are slow if they take this long on average
    #[arg(long, value_name = "MS", default_value_t = 250)]
    slow_pull_ms: u32,
}

#[derive(Debug, Serialize)]
struct Finding {
    kind: &'static str,
    problem: String,
    advice: String,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (group, admin) = (&arguments.subject.group, Admin::new(options.for_cluster()?)?);
    if !arguments.subject.json {
        note(format_args!("Watching {group} for {:?}.", arguments.watch));
    }
    let findings = match Watch::over(&admin, group, arguments.watch, 2) {
        Ok(watch) => examine(&watch, arguments.slow_pull_ms.into()),
        Err(failure)
            if matches!(failure.code(), Some(ErrorCode::BrokerUnreachable | ErrorCode::TimedOut)) =>
        {
            vec![unreachable(failure.to_string())]
        }
        Err(failure) => return Err(failure),
    };
    if arguments.subject.json {
        say_json(&json!({"group": group, "findings": findings}))?;
    } else if findings.is_empty() {
        say(format_args!("nothing is wrong with {group}"))?;
    } else {
        for Finding { kind, problem, advice } in &findings {
            say(format_args!("{kind}: {problem}"))?;
            say(format_args!("  {advice}"))?;
        }
    }
    match findings.len() {
        0 => Ok(()),
        count => Err(Failure::finding(format_args!("{} in {group}", counted(count as u64, "finding")))),
    }
}

fn examine(watch: &Watch, slow_pull_ms: f64) -> Vec<Finding> {
    let silent = lasting(watch, |status| {
        let failed = status.brokers.iter().filter_map(|broker| Some((&broker.name, broker.error.as_ref()?)));
        failed.collect()
    });
    let mut findings: Vec<_> = silent
        .iter()
        .map(|(name, why)| unreachable(format!("{name} does not tell the group's offsets: {why}")))
        .collect();
    findings.extend(membership::examine(watch));
    findings.extend(flow::examine(watch, slow_pull_ms));
    findings
}

fn unreachable(problem: String) -> Finding {
    let advice = "Check that the broker runs, and admits this user. Clients use the address that it registers, so behind NAT \
                  or in a container set its brokerIP1 to one that they can reach.";
    Finding { kind: "unreachable_broker", problem, advice: advice.into() }
}

/// What `find` finds in every sample, with its last value. A rebalance under way is no fault.
fn lasting<'a, K: Ord, V>(
    watch: &'a Watch,
    find: impl Fn(&'a GroupStatus) -> BTreeMap<K, V>,
) -> BTreeMap<K, V> {
    let keep_common = |earlier: BTreeMap<K, V>, mut later: BTreeMap<K, V>| {
        later.retain(|key, _| earlier.contains_key(key));
        later
    };
    watch.samples().map(find).reduce(keep_common).unwrap_or_default()
}

fn label(queue: &QueueStatus) -> String {
    format!("{}/{}/{}", queue.topic, queue.broker, queue.queue)
}

/// Such as `a, b and 3 more`.
fn listed(names: impl IntoIterator<Item = String>) -> String {
    let names: Vec<_> = names.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Such a group evens out messages, so its numbers of queues are uneven on purpose.
fn allocates_by_traffic(status: &GroupStatus) -> bool {
    let names_it = |id: &str| {
        id.rsplit_once("@ullage").is_some_and(|(_, rest)| rest.split('.').nth(1) == Some("traffic"))
    };
    status.members.iter().all(|member| names_it(&member.id))
}
