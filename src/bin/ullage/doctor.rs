//! `ullage doctor`: names what is wrong with a group, and what to do.

mod finding;
mod flow;
mod membership;
mod pop;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::json;
use ullage::{Admin, ErrorCode};

use crate::failure::{Failure, Result};
use crate::options::{Options, Subject, period};
use crate::terminal::{counted, note, say, say_json};
use crate::watch::Watch;
use finding::{Finding, NAMES_SHOWN, lasting};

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

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (group, admin) = (&arguments.subject.group, Admin::new(options.for_cluster()?)?);
    if !arguments.subject.json {
        note(format_args!("Watching {group} for {:?}.", arguments.watch));
    }
    let findings = match Watch::over(&admin, group, arguments.watch, 2) {
        Ok(watch) if watch.last().proxied => {
            let why = "a proxy passes no question on to members, so ask each for its health; `ullage lag` works here";
            return Err(Failure::new(why));
        }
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
        for Finding { kind, problem, advice, commands } in &findings {
            say(format_args!("{kind}: {problem}"))?;
            say(format_args!("  {advice}"))?;
            commands.iter().take(NAMES_SHOWN).try_for_each(|line| say(format_args!("    {line}")))?;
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
    findings.extend(pop::examine(watch));
    findings
}

fn unreachable(problem: String) -> Finding {
    let advice = "Check that the broker runs, and admits this user. Clients use the address that it registers, so behind NAT \
                  or in a container set its brokerIP1 to one that they can reach.";
    Finding::new("unreachable_broker", problem, advice)
}
