//! `ullage consume`: joins a group and prints its messages.
//!
//! One thread receives and prints. The main thread watches events, signals and the clock, so that it can
//! still close the consumer while standard output is blocked.

mod format;
mod printer;
mod quota;
mod start;
mod status;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ullage::{Consumer, Event, EventKind};

use crate::failure::{Failure, Result};
use crate::options::{Options, seconds};
use crate::signals::{Signals, TICK};
use crate::terminal::{note, say, warn};
use format::Format;
use printer::{Printer, Progress};
use quota::Quota;
use start::Start;
use status::Status;

/// What the last commit and leaving the group get, after the drain.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The consumer group
    #[arg(short, long)]
    group: Option<String>,
    /// A topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC", required = true, value_delimiter = ',')]
    topics: Vec<String>,
    /// Only messages with these tags, such as 'paid || refunded'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Only messages whose properties match this SQL92, such as 'amount > 100'
    #[arg(long, value_name = "EXPR", conflicts_with = "filter")]
    sql: Option<String>,
    /// Print each message as a JSON object
    #[arg(long)]
    json: bool,
    /// Print only the number of messages, at the end
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Stop after N messages, and leave the rest to the group
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop once there has been nothing to consume for this long, such as 0.5
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_exit: Option<Duration>,
    /// Take this long over each batch, on each of the `concurrency` workers
    #[arg(long, value_name = "MS", default_value_t = 0)]
    work_ms: u32,
}

pub fn run(arguments: &Arguments, mut options: Options) -> Result<()> {
    if let Some(group) = &arguments.group {
        options.config.set("group", group)?;
    }
    if options.is("group", "")? {
        return Err(Failure::usage("no group is given: pass -g GROUP, or set the option group"));
    } else if options.is("allocation", "custom")? {
        return Err(Failure::usage("allocation=custom needs a function, which only a program can give"));
    }
    let consumer = Arc::new(Consumer::new(options.for_cluster()?)?);
    let topics: Vec<&str> = arguments.topics.iter().map(|topic| topic.trim()).collect();
    start::check_routes(&options.config, &topics)?;
    let signals = Signals::catch()?;
    for topic in &topics {
        match &arguments.sql {
            Some(sql) => consumer.subscribe_sql(topic, sql)?,
            None => consumer.subscribe(topic, arguments.filter.as_deref().unwrap_or("*"))?,
        }
    }
    if arguments.work_ms > 0 {
        // Polls are held to the option only once it is set, even to its default.
        consumer.set("concurrency", options.config.get("concurrency")?)?;
    }
    let format = match arguments {
        Arguments { json: true, .. } => Format::Json,
        Arguments { quiet: true, .. } => Format::Nothing,
        _ => Format::Text,
    };
    let quota = Quota::new(arguments.count, options.is("ordering", "key")?);
    let printer =
        Printer::new(consumer.clone(), format, quota, Duration::from_millis(arguments.work_ms.into()))?;
    let mut session = Session {
        consumer,
        progress: printer.progress(),
        printer: thread::spawn(move || printer.run()),
        start: Start::default(),
        is_verbose: options.is_verbose,
    };
    let watched = session.watch(arguments, &topics, &signals);
    let progress = session.progress.clone();
    let result = session.close(watched, options.duration("drain_timeout_ms")?);
    if arguments.quiet && (result.is_ok() || progress.printed() > 0) {
        say(progress.printed())?;
    }
    result
}

struct Session {
    consumer: Arc<Consumer>,
    printer: JoinHandle<Result<()>>,
    progress: Arc<Progress>,
    start: Start,
    is_verbose: bool,
}

impl Session {
    /// Returns when it is time to close.
    fn watch(&mut self, arguments: &Arguments, topics: &[&str], signals: &Signals) -> Result<()> {
        let (mut printed, mut busy_at) = (0, Instant::now());
        while signals.received().is_none() && !self.printer.is_finished() {
            self.show_events(TICK)?;
            if !arguments.quiet && printer::has_lost_its_reader() {
                // A reader may well leave after the last line, before that has been counted.
                thread::sleep(TICK);
                if Some(self.progress.printed()) != arguments.count {
                    return Err(Failure::output(io::ErrorKind::BrokenPipe.into()));
                }
            }
            if self.start.is_over() && arguments.idle_exit.is_none() {
                continue;
            }
            let status = Status::read(&self.consumer)?;
            self.start.check(topics.iter().all(|topic| status.is_served(topic)))?;
            let printed_before = std::mem::replace(&mut printed, self.progress.printed());
            if printed > printed_before || !status.is_caught_up(topics) {
                busy_at = Instant::now();
            } else if arguments.idle_exit.is_some_and(|limit| busy_at.elapsed() >= limit) {
                break;
            }
        }
        Ok(())
    }

    /// Shows events for this long.
    fn show_events(&mut self, time: Duration) -> ullage::Result<()> {
        let until = Instant::now() + time;
        while let Some(event) = self.consumer.poll_event(until.saturating_duration_since(Instant::now()))? {
            self.show(&event);
            self.consumer.answer(&event)?;
        }
        Ok(())
    }

    fn show(&mut self, event: &Event) {
        match event.kind() {
            _ if event.error().is_some_and(|error| self.start.holds_back(error)) => {}
            EventKind::Error | EventKind::Lost => warn(event.text()),
            _ if self.is_verbose => note(event.text()),
            _ => {}
        }
    }

    fn close(mut self, watched: Result<()>, mut drain: Duration) -> Result<()> {
        self.start.end();
        if watched.is_err() || self.printer.is_finished() {
            // Nothing more will be printed, so there is nothing to drain.
            self.consumer.set("drain_timeout_ms", "0")?;
            drain = Duration::ZERO;
        }
        let timeout = drain + if watched.is_ok() { LEAVE_TIMEOUT } else { LEAVE_TIMEOUT_AFTER_FAILURE };
        self.consumer.begin_close(timeout)?;
        while self.show_events(TICK).is_ok() {}
        if let Err(left_over) = self.consumer.close(timeout) {
            warn(left_over);
        }
        // A printer that is blocked in a write is left behind. Its messages were not acknowledged.
        let until = Instant::now() + 8 * TICK;
        while !self.printer.is_finished() && Instant::now() < until {
            thread::sleep(Duration::from_millis(1));
        }
        if self.printer.is_finished() {
            self.printer.join().expect("the printing thread panicked")?;
        }
        watched
    }
}
