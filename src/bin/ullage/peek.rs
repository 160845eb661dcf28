//! `ullage peek`: prints a topic's messages without joining a group.

use std::time::{Duration, Instant};

use ullage::{Error, ErrorCode, Position, Queue, Reader, Scope};

use crate::failure::{Failure, Result};
use crate::format::Format;
use crate::options::{Filter, Options};
use crate::places::{QueueName, position};
use crate::signals::{Signals, TICK};
use crate::terminal::{note, print, warn};

/// Without `--follow`, how long nothing may come after a failure that could pass.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Only this queue; may be repeated
    #[arg(long = "queue", value_name = "BROKER:ID", value_delimiter = ',')]
    queues: Vec<QueueName>,
    /// first, last, a time such as 2026-01-31T08:00:00Z, or an offset
    #[arg(long, value_name = "POSITION", value_parser = position, default_value = "first")]
    from: Position,
    /// Start N messages before the end of each queue
    #[arg(long, value_name = "N", conflicts_with = "from")]
    last: Option<u32>,
    /// Stop after N messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Wait for new messages, and do not stop at the end
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    filter: Filter,
    /// Print each message as a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let reader = Reader::new(options.for_cluster()?)?;
    begin(&reader, arguments)?;
    let format = if arguments.json { Format::Json } else { Format::Long };
    let (signals, mut left) = (Signals::catch()?, arguments.count.unwrap_or(usize::MAX));
    let mut trouble: Option<(Instant, Error)> = None;
    while left > 0 && signals.received().is_none() && !reader.is_at_end()? {
        let (batch, mut lines) = (reader.poll(TICK)?, Vec::new());
        batch.iter().take(left).for_each(|message| format.push(&mut lines, message));
        left = left.saturating_sub(batch.len());
        print(&lines)?;
        if let Some((since, _)) = trouble.as_mut().filter(|_| !batch.is_empty()) {
            *since = Instant::now();
        }
        if let Some(error) = take_events(&reader, options.is_verbose)? {
            trouble.get_or_insert((Instant::now(), error));
        }
        if let Some((_, error)) =
            trouble.take_if(|(since, _)| !arguments.follow && since.elapsed() > PATIENCE)
        {
            return Err(Failure::from(error).during("not every queue was read to its end"));
        }
    }
    take_events(&reader, options.is_verbose).map(drop)
}

fn begin(reader: &Reader, arguments: &Arguments) -> Result<()> {
    let until = (!arguments.follow).then_some(Position::Last);
    let read = |scope, from| match &arguments.filter.sql {
        Some(sql) => reader.read_sql(scope, sql, from, until),
        None => reader.read(scope, arguments.filter.tags(), from, until),
    };
    let needs_queues = arguments.last.is_some() || matches!(arguments.from, Position::Offset(_));
    let queues: Vec<Queue> = match &arguments.queues[..] {
        [] if needs_queues => reader.queues(&arguments.topic)?,
        [] => return Ok(read(Scope::Topic(&arguments.topic), arguments.from)?),
        names => names.iter().map(|name| name.of(&arguments.topic)).collect(),
    };
    for queue in &queues {
        let from = match (arguments.last, arguments.from) {
            (Some(count), _) => {
                let first = reader.offset(queue, Position::First)?;
                Position::Offset(first.max(reader.offset(queue, Position::Last)? - i64::from(count)))
            }
            // The reader would take an offset past the end for a queue that was made again, and start over.
            (None, Position::Offset(offset)) => {
                Position::Offset(offset.min(reader.offset(queue, Position::Last)?))
            }
            (None, from) => from,
        };
        read(Scope::Queue(queue), from)?;
    }
    Ok(())
}

/// Shows the events so far. A refusal ends the command, and a failure that may pass is returned.
fn take_events(reader: &Reader, is_verbose: bool) -> Result<Option<Error>> {
    let mut passing = None;
    while let Some(event) = reader.poll_event(Duration::ZERO)? {
        match event.error() {
            Some(error)
                if matches!(error.code(), ErrorCode::CorruptMessage | ErrorCode::OffsetOutOfRange) =>
            {
                warn(event.text());
            }
            Some(error) if error.is_retriable() => {
                warn(event.text());
                passing = Some(error.clone());
            }
            Some(error) => return Err(error.clone().into()),
            None if is_verbose => note(event.text()),
            None => {}
        }
    }
    Ok(passing)
}
