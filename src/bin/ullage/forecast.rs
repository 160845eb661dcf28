//! `ullage forecast`: when the backlog will be gone, and how many members are needed.

mod arrivals;
mod capacity;
#[cfg(test)]
#[path = "../../../tests/fuzz/history.rs"]
mod fuzz;
#[cfg(test)]
mod held_out;
pub mod history;
pub mod history_file;
mod outlook;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use history::History;
pub use outlook::{Forecast, Goals};
use serde::Serialize;
use ullage::Admin;

use crate::failure::{Failure, Result};
use crate::options::{Options, Subject, period};
use crate::table::{rounded, span, whole};
use crate::terminal::{counted, note, say, say_json, warn};
use crate::watch::{Report, Watch};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// How long to measure the group's rates for
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = period)]
    watch: Duration,
    /// An exporter's history file, for the trend and the daily pattern. It is only read
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    goals: Goals,
}

/// What `top`, `forecast` and the exporter know of a group.
#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    pub report: Report,
    pub forecast: Option<Forecast>,
}

impl View {
    /// To be called once after each new sample, which it adds to the history.
    pub fn new(watch: &Watch, history: &mut History, goals: &Goals) -> View {
        outlook::remember(watch, history);
        let report = watch.report();
        View { forecast: Forecast::new(watch, &report, history, goals), report }
    }
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (group, admin) = (&arguments.subject.group, Admin::new(options.for_cluster()?)?);
    let mut history = History::default();
    if let Some(path) = &arguments.history {
        match history_file::read(path)?.remove(group) {
            Some(stored) => history = stored,
            None => warn(format_args!("{} has no history of {group}", path.display())),
        }
    }
    if !arguments.subject.json {
        note(format_args!("Watching {group} for {:?}.", arguments.watch));
    }
    let view = View::new(&Watch::over(&admin, group, arguments.watch, 1)?, &mut history, &arguments.goals);
    let forecast = view
        .forecast
        .as_ref()
        .ok_or_else(|| Failure::new(format_args!("{group} has no queue to measure")))?;
    if arguments.subject.json { say_json(&view) } else { print(&view.report, forecast) }?;
    if !view.report.complete {
        Err(Failure::new("a broker did not answer, so its queues are not counted"))
    } else if !forecast.drains {
        Err(Failure::finding(format_args!("{group} is not catching up")))
    } else {
        Ok(())
    }
}

fn print(report: &Report, forecast: &Forecast) -> Result<()> {
    let (arriving, finishing) = (rounded(report.rates.in_per_second), rounded(report.rates.out_per_second));
    say(format_args!(
        "now: lag {}, {arriving}/s in, {finishing}/s out, {}{}",
        whole(report.lag),
        counted(forecast.members as u64, "member"),
        forecast.members_max.map(|most| format!(" of at most {most}")).unwrap_or_default()
    ))?;
    say(format_args!(
        "in {}: lag {}, and up to {}/s in until then, from {} of history",
        span(forecast.horizon_ms),
        whole(forecast.lag_ahead),
        rounded(forecast.peak_in_per_second),
        counted(forecast.history_minutes as u64, "minute")
    ))?;
    match forecast.member_capacity {
        Some(capacity) => say(format_args!("capacity: {}/s for each member", rounded(capacity))),
        None => say("capacity: not known until a member has been behind, or from --capacity"),
    }?;
    say(forecast.summary())
}
