//! `ullage lag`: how far a group is behind.

use std::time::Duration;

use ullage::{Admin, GroupStatus};

use crate::failure::{Failure, Result};
use crate::options::{Options, Subject, seconds};
use crate::table::{Table, readers, span, whole};
use crate::terminal::{say, say_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Behind a proxy, a topic of the group's; may be repeated. It sets lag_topics
    #[arg(short, long)]
    topic: Vec<String>,
    /// Exit with 3 if more messages than this are waiting
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Exit with 3 if a message has waited for longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    max_age: Option<Duration>,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let mut config = options.for_cluster()?.clone();
    if !arguments.topic.is_empty() {
        config.set("lag_topics", &arguments.topic.join(","))?;
    }
    let status = Admin::new(&config)?.group_status(&arguments.subject.group)?;
    if arguments.subject.json { say_json(&status) } else { print(&status) }?;
    if let Some(max) = arguments.max.filter(|max| status.lag > *max) {
        return Err(Failure::finding(format_args!("the lag of {} is above {max}", status.lag)));
    }
    if let Some(max) = arguments.max_age.filter(|max| Duration::from_millis(status.lag_ms) > *max) {
        return Err(Failure::finding(format_args!("a message has waited for longer than {max:?}")));
    }
    match status.brokers.iter().find_map(|broker| Some((&broker.name, broker.error.as_ref()?))) {
        Some((name, why)) => Err(Failure::new(format_args!("the lag on {name} is not counted: {why}"))),
        None => Ok(()),
    }
}

fn print(status: &GroupStatus) -> Result<()> {
    let mut table = Table::new(&["TOPIC", "BROKER", ">QUEUE", ">END", ">COMMITTED", ">LAG", ">AGE", "OWNER"]);
    for queue in &status.queues {
        table.add([
            queue.topic.clone(),
            queue.broker.clone(),
            queue.queue.to_string(),
            queue.max_offset.to_string(),
            queue.committed_offset.to_string(),
            whole(queue.lag),
            queue.lag_ms.map(span).unwrap_or_default(),
            readers(queue),
        ]);
    }
    table.print()?;
    if status.pop {
        say(format_args!("in flight {}", status.in_flight))?;
    }
    say(format_args!("lag {}", status.lag))
}
