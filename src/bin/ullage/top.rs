//! `ullage top`: a live view of a group.

mod charts;
mod screen;

use std::time::{Duration, Instant};

use charts::Charts;
use console::Term;
use ullage::Admin;
use ullage::for_command_line::console::enable_escapes;

use crate::failure::{Failure, Result};
use crate::forecast::history::History;
use crate::forecast::{Goals, View};
use crate::options::{Options, Subject, period};
use crate::signals::Signals;
use crate::terminal::{self, say_json, warn};
use crate::watch::Watch;

/// Java's members commit every 5 s, so rates over less would jump about where an owner does not answer.
const RATES_OVER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The time between two views
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = period)]
    interval: Duration,
    /// End after this many views
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    goals: Goals,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (signals, admin) = (Signals::catch()?, Admin::new(options.for_cluster()?)?);
    let (group, terminal) = (&arguments.subject.group, Term::stdout());
    let is_live = terminal.is_term() && !arguments.subject.json && !console::is_dumb() && enable_escapes();
    let mut looked_at = Instant::now();
    let mut watch = Watch::new(RATES_OVER, admin.group_status(group)?);
    let (mut history, mut charts) = (History::default(), Charts::default());
    let mut view = View::new(&watch, &mut history, &arguments.goals);
    let size = || terminal.size_checked().unwrap_or((24, 80));
    if is_live {
        terminal::print(
            &[screen::CLEAR.as_bytes(), &screen::redrawn(&view, &charts, None, size())].concat(),
        )?;
    }
    let mut failure = None;
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        if !signals.sleep_until(looked_at + arguments.interval) {
            return Ok(());
        }
        looked_at = Instant::now();
        failure = admin.group_status(group).map(|status| watch.push(status)).err().map(Failure::from);
        if failure.is_none() {
            view = View::new(&watch, &mut history, &arguments.goals);
            charts.add(&view.report);
        }
        match &failure {
            _ if is_live => terminal::print(&screen::redrawn(&view, &charts, failure.as_ref(), size()))?,
            Some(failure) => warn(failure),
            None if arguments.subject.json => say_json(&view)?,
            None => terminal::print(&screen::plain(&view, &charts))?,
        }
    }
    failure.map_or(Ok(()), Err)
}
