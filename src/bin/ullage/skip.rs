//! `ullage skip`: moves one message to a running group's dead letters.

use serde_json::json;
use ullage::{Admin, QueueStatus};

use crate::consent::Consent;
use crate::failure::{Failure, Result};
use crate::options::{Options, Subject};
use crate::places::QueueName;
use crate::terminal::{command_line, say, say_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// The message's queue
    #[arg(long, value_name = "BROKER:ID")]
    queue: QueueName,
    /// Its offset there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    offset: i64,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let Arguments { subject: Subject { group, json }, topic, queue, offset, consent } = arguments;
    let admin = Admin::new(options.for_cluster()?)?;
    let message = format!("the message at offset {offset} of {topic} in {queue}");
    consent.obtain(|| Ok(format!("This moves {message} to the dead letters of {group}.")))?;
    let skipped = admin.skip_message(group, &queue.of(topic), *offset)?;
    if *json {
        say_json(&json!({"skipped": skipped}))?;
    } else if skipped {
        say(format_args!("moved {message} to the dead letters of {group}"))?;
    }
    match skipped {
        true => Ok(()),
        false => {
            Err(Failure::finding(format_args!("{group} had finished {message}, so nothing was skipped")))
        }
    }
}

/// The command that skips a message.
pub fn line(group: &str, queue: &QueueStatus, offset: i64) -> String {
    let (name, offset) = (format!("{}:{}", queue.broker, queue.queue), offset.to_string());
    command_line(&["skip", "-g", group, "-t", &queue.topic, "--queue", &name, "--offset", &offset])
}
