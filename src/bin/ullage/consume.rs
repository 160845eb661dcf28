//! `ullage consume`: joins a group and prints its messages.
//!
//! One thread receives and prints. The main thread watches events, signals and the clock, so that it can
//! still close the consumer while standard output is blocked.

mod printer;
mod quota;
mod start;
mod status;

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded, select, tick};
use ullage::for_command_line::console::has_lost_its_reader;
use ullage::{Consumer, Event, EventKind};

use crate::failure::{Failure, Result};
use crate::format::Format;
use crate::options::{Filter, Options, seconds};
use crate::signals::{Signals, TICK};
use crate::terminal::{note, say, warn};
use printer::{Printer, Progress};
use quota::Quota;
use start::Start;
use status::Status;

/// What the last commit and leaving the group get, after the drain.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// The consumer group
    #[arg(short, long)]
    group: Option<String>,
    /// A topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC", required = true, value_delimiter = ',')]
    topics: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Print each message as a JSON object
    #[arg(long)]
    json: bool,
    /// Print each message's queue, offset, born and stored times, id, tag and keys before its body
    #[arg(short, long, conflicts_with_all = ["json", "quiet"])]
    long: bool,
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
        match &arguments.filter.sql {
            Some(sql) => consumer.subscribe_sql(topic, sql)?,
            None => consumer.subscribe(topic, arguments.filter.tags())?,
        }
    }
    if arguments.work_ms > 0 {
        // Polls are held to the option only once it is set, even to its default.
        consumer.set("concurrency", options.config.get("concurrency")?)?;
    }
    let format = match arguments {
        Arguments { json: true, .. } => Format::Json,
        Arguments { quiet: true, .. } => Format::Nothing,
        Arguments { long: true, .. } => Format::Long,
        _ => Format::Text,
    };
    let quota = Quota::new(arguments.count, options.is("ordering", "key")?);
    let printer =
        Printer::new(consumer.clone(), format, quota, Duration::from_millis(arguments.work_ms.into()))?;
    let progress = printer.progress();
    let (printer_sender, printer_end) = bounded(1);
    thread::spawn(move || printer_sender.send(printer.run()));
    let mut session = Session {
        events: forward_events(consumer.clone()),
        consumer,
        progress: progress.clone(),
        printer_end,
        printer_result: None,
        start: Start::default(),
        is_verbose: options.is_verbose,
    };
    let watched = session.watch(arguments, &topics, &signals);
    let result = session.close(watched, options.duration("drain_timeout_ms")?);
    if arguments.quiet && (result.is_ok() || progress.printed() > 0) {
        say(progress.printed())?;
    }
    result
}

/// Has a thread poll for events, so that they can be awaited together with signals. The last item is the error
/// that ends them, which after a close is `Closed`.
fn forward_events(consumer: Arc<Consumer>) -> Receiver<ullage::Result<Event>> {
    let (sender, events) = bounded(0);
    thread::spawn(move || {
        loop {
            let Some(polled) = consumer.poll_event(LONGEST_POLL).transpose() else { continue };
            let is_last = polled.is_err();
            if sender.send(polled).is_err() || is_last {
                return;
            }
        }
    });
    events
}

struct Session {
    consumer: Arc<Consumer>,
    events: Receiver<ullage::Result<Event>>,
    printer_end: Receiver<Result<()>>,
    /// What has come through `printer_end`.
    printer_result: Option<Result<()>>,
    progress: Arc<Progress>,
    start: Start,
    is_verbose: bool,
}

impl Session {
    /// Returns when it is time to close.
    fn watch(&mut self, arguments: &Arguments, topics: &[&str], signals: &Signals) -> Result<()> {
        let (mut printed, mut busy_at) = (0, Instant::now());
        let ticks = tick(TICK);
        loop {
            select! {
                recv(signals.arrival()) -> _ => break,
                recv(self.printer_end) -> result => {
                    self.printer_result = Some(result.expect("the printing thread panicked"));
                    break;
                }
                recv(self.events) -> event => {
                    self.serve(event.expect("the thread that polls for events panicked"))?;
                    continue;
                }
                recv(ticks) -> _ => {}
            }
            if !arguments.quiet && has_lost_its_reader() {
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

    fn serve(&mut self, event: ullage::Result<Event>) -> ullage::Result<()> {
        let event = event?;
        self.show(&event);
        self.consumer.answer(&event)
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
        if watched.is_err() || self.printer_result.is_some() || !self.printer_end.is_empty() {
            // Nothing more will be printed, so there is nothing to drain.
            self.consumer.set("drain_timeout_ms", "0")?;
            drain = Duration::ZERO;
        }
        let timeout = drain + if watched.is_ok() { LEAVE_TIMEOUT } else { LEAVE_TIMEOUT_AFTER_FAILURE };
        self.consumer.begin_close(timeout)?;
        while let Ok(event) = self.events.recv() {
            // The error that ends the events is the close's own, or one that it reports below.
            let _ = self.serve(event);
        }
        if let Err(left_over) = self.consumer.close(timeout) {
            warn(left_over);
        }
        // A printer that is blocked in a write is left behind. Its messages were not acknowledged.
        match self.printer_result.map_or_else(|| self.printer_end.recv_timeout(8 * TICK), Ok) {
            Ok(printed) => printed?,
            Err(cause) => assert!(cause.is_timeout(), "the printing thread panicked"),
        }
        watched
    }
}
