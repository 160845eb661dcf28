//! `ullage reset`: moves a group's offsets.

use ullage::{Admin, Position, Queue, QueueOffset, Scope};

use crate::consent::Consent;
use crate::failure::Result;
use crate::options::{Options, Subject};
use crate::places::{QueueName, position, queue_at_offset};
use crate::table::Table;
use crate::terminal::{command_line, counted, note, say_json_lines, warn};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Only this queue; may be repeated
    #[arg(long = "queue", value_name = "BROKER:ID", value_delimiter = ',')]
    queues: Vec<QueueName>,
    /// first, last (which skips all that is unread), a time such as 2026-01-31T08:00:00Z, or with --queue an offset
    #[arg(long, value_name = "POSITION", value_parser = position, required_unless_present = "restore")]
    to: Option<Position>,
    /// Put queues back where they were, as an earlier reset has printed it
    #[arg(long, value_name = "BROKER:ID=OFFSET,...", value_delimiter = ',', value_parser = queue_at_offset)]
    #[arg(conflicts_with_all = ["to", "queues"])]
    restore: Vec<(QueueName, i64)>,
    /// Print what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

enum Reset {
    Topic(Position),
    Queues(Vec<(Queue, Position)>),
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let (group, topic) = (&arguments.subject.group, &arguments.topic);
    let (admin, reset) = (Admin::new(options.for_cluster()?)?, arguments.reset());
    let planned = preview(&admin, group, topic, &reset)?;
    if planned.iter().all(|queue| queue.previous.is_none()) {
        warn(format_args!("{group} has no offset there yet; a reset creates the group if it is new"));
    }
    if arguments.dry_run {
        print(&planned, arguments.subject.json)?;
        note(format_args!("A dry run, so nothing was changed. {}", effect(group, &planned)));
        return Ok(());
    }
    arguments.consent.obtain(|| Ok(effect(group, &planned)))?;
    let moved = match &reset {
        Reset::Topic(to) => admin.reset_offsets(group, topic, *to),
        Reset::Queues(moves) => admin.reset_queues(group, moves),
    };
    let printed = moved.as_ref().map(|moved| print(moved, arguments.subject.json)).map_err(Clone::clone);
    // A reset that fails may have moved some queues.
    tell_how_to_restore(group, topic, moved.as_ref().unwrap_or(&planned));
    printed?
}

impl Arguments {
    fn reset(&self) -> Reset {
        let restored =
            |(queue, offset): &(QueueName, i64)| (queue.of(&self.topic), Position::Offset(*offset));
        match self.to {
            Some(to) if self.queues.is_empty() => Reset::Topic(to),
            Some(to) => Reset::Queues(self.queues.iter().map(|queue| (queue.of(&self.topic), to)).collect()),
            None => Reset::Queues(self.restore.iter().map(restored).collect()),
        }
    }
}

fn preview(admin: &Admin, group: &str, topic: &str, reset: &Reset) -> Result<Vec<QueueOffset>> {
    let mut planned = Vec::new();
    match reset {
        Reset::Topic(to) => planned = admin.preview_reset(group, Scope::Topic(topic), *to)?,
        Reset::Queues(moves) => {
            for (queue, to) in moves {
                planned.extend(admin.preview_reset(group, Scope::Queue(queue), *to)?);
            }
        }
    }
    Ok(planned)
}

fn effect(group: &str, offsets: &[QueueOffset]) -> String {
    let steps = || offsets.iter().filter_map(|queue| Some(queue.offset - queue.previous?));
    let skipped: u64 = steps().map(|step| step.max(0).unsigned_abs()).sum();
    let repeated: u64 = steps().map(|step| step.min(0).unsigned_abs()).sum();
    format!(
        "In {}, {group} would skip {} and repeat {repeated}.",
        counted(offsets.len() as u64, "queue"),
        counted(skipped, "message")
    )
}

fn print(offsets: &[QueueOffset], is_json: bool) -> Result<()> {
    if is_json {
        return say_json_lines(offsets);
    }
    let mut table = Table::new(&["BROKER", ">QUEUE", ">OFFSET", ">PREVIOUS"]);
    for queue in offsets {
        let previous = queue.previous.map(|offset| offset.to_string()).unwrap_or_default();
        table.add([queue.broker.clone(), queue.queue.to_string(), queue.offset.to_string(), previous]);
    }
    table.print()
}

fn tell_how_to_restore(group: &str, topic: &str, offsets: &[QueueOffset]) {
    let place = |queue: &QueueOffset| Some(format!("{}:{}={}", queue.broker, queue.queue, queue.previous?));
    let places = Vec::from_iter(offsets.iter().filter_map(place)).join(",");
    if !places.is_empty() {
        let line = command_line(&["reset", "-g", group, "-t", topic, "--restore", &places]);
        note(format_args!("To restore the previous offsets: {line}"));
    }
}
