//! `ullage exporter`: serves groups' lag and forecasts to Prometheus.

mod http;
mod metrics;

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ullage::{Admin, ErrorCode};

use crate::failure::{Failure, Result};
use crate::forecast::history::{GROUPS_MAX, Histories, History};
use crate::forecast::history_file::HistoryFile;
use crate::forecast::{Goals, View};
use crate::options::{Options, period};
use crate::signals::Signals;
use crate::terminal::{push_json_line, say, say_json, warn};
use crate::watch::Watch;

const RATES_OVER: Duration = Duration::from_secs(60);
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// A group; may be repeated, or list groups with commas
    #[arg(short, long = "group", value_name = "GROUP", required = true, value_delimiter = ',')]
    groups: Vec<String>,
    /// Where to serve. There is no authentication
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9877")]
    listen: SocketAddr,
    /// Keep the history of arrivals in this file [default: only in memory]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// How often to look at the groups
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = period)]
    interval: Duration,
    /// Print the address as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    goals: Goals,
}

/// A group, or why it could not be described.
type Seen = ullage::Result<View>;

struct Tracked<'a> {
    group: &'a str,
    watch: Option<Watch>,
    history: History,
    is_failing: bool,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (signals, admin) = (Signals::catch()?, Admin::new(options.for_cluster()?)?);
    let names: BTreeSet<&str> = arguments.groups.iter().map(|group| group.trim()).collect();
    if names.len() > GROUPS_MAX {
        return Err(Failure::usage(format_args!("one exporter takes at most {GROUPS_MAX} groups")));
    }
    let cannot_listen = |cause| Failure::new(format_args!("cannot listen on {}: {cause}", arguments.listen));
    let listener = TcpListener::bind(arguments.listen).map_err(cannot_listen)?;
    let url = format!("http://{}/metrics", listener.local_addr().map_err(cannot_listen)?);
    let (file, stored) = arguments.history.as_deref().map(HistoryFile::open).transpose()?.unzip();
    let mut stored: Histories = stored.unwrap_or_default();
    let track = |group| Tracked {
        group,
        watch: None,
        history: stored.remove(group).unwrap_or_default(),
        is_failing: false,
    };
    let mut groups: Vec<_> = names.into_iter().map(track).collect();
    let mut save = |groups: &[Tracked]| {
        stored.extend(groups.iter().map(|tracked| (tracked.group.to_owned(), tracked.history.clone())));
        file.as_ref().map_or(Ok(()), |file| file.save(&stored))
    };

    let (mut looked_at, mut saved_at) = (Instant::now(), Instant::now());
    let server =
        http::Server::start(listener, look(&admin, &mut groups, &arguments.goals)?).map_err(cannot_listen)?;
    if arguments.json { say_json(&json!({"url": url})) } else { say(url) }?;
    while signals.sleep_until(looked_at + arguments.interval) {
        looked_at = Instant::now();
        server.publish(look(&admin, &mut groups, &arguments.goals)?);
        if saved_at.elapsed() >= SAVE_INTERVAL {
            saved_at = Instant::now();
            // A full disk must not take the metrics away.
            save(&groups).unwrap_or_else(warn);
        }
    }
    save(&groups)
}

/// Side by side, so that a silent broker costs one timeout and not one for each group.
fn look(admin: &Admin, groups: &mut [Tracked], goals: &Goals) -> Result<Vec<http::Page>> {
    let views: Result<Vec<Seen>> = thread::scope(|scope| {
        let threads: Vec<_> =
            groups.iter_mut().map(|tracked| scope.spawn(|| tracked.look(admin, goals))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    let views = views?;
    let named = || groups.iter().map(|tracked| tracked.group).zip(&views);
    let mut json = Vec::new();
    push_json_line(&mut json, &named().map(|(group, seen)| describe(group, seen)).collect::<Vec<_>>());
    let metrics = metrics::text(named().map(|(group, seen)| (group, seen.as_ref().ok()))).into();
    Ok(vec![
        http::Page {
            path: "/metrics",
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            body: metrics,
        },
        http::Page { path: "/json", content_type: "application/json", body: json.into() },
    ])
}

fn describe(group: &str, seen: &Seen) -> Value {
    let mut json = match seen {
        Ok(view) => json!(view),
        Err(error) => json!({"group": group, "error": error.message()}),
    };
    json["up"] = seen.is_ok().into();
    json
}

impl Tracked<'_> {
    /// Fails only for a name that can never work. A group may come later, and a cluster may come back.
    fn look(&mut self, admin: &Admin, goals: &Goals) -> Result<Seen> {
        let status = match admin.group_status(self.group) {
            Ok(status) => status,
            Err(error) if error.code() == ErrorCode::InvalidGroup => return Err(error.into()),
            Err(error) => {
                if !std::mem::replace(&mut self.is_failing, true) {
                    warn(&error);
                }
                self.watch = None;
                return Ok(Err(error));
            }
        };
        self.is_failing = false;
        let watch = Watch::extend(&mut self.watch, RATES_OVER, status);
        Ok(Ok(View::new(watch, &mut self.history, goals)))
    }
}
