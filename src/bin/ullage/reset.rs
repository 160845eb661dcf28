//! `ullage reset`: moves a group's offsets.

use ullage::{Admin, for_command_line};

use crate::failure::{Failure, Result};
use crate::options::{Options, Subject};
use crate::table::Table;
use crate::terminal::say_json_lines;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// first, last (which skips all that is unread), or a time such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "POSITION")]
    to: String,
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let to =
        for_command_line::position(&arguments.to).map_err(|error| Failure::from(error).during("--to"))?;
    let admin = Admin::new(options.for_cluster()?)?;
    let offsets = admin.reset_offsets(&arguments.subject.group, &arguments.topic, to)?;
    if arguments.subject.json {
        return say_json_lines(&offsets);
    }
    let mut table = Table::new(&["BROKER", ">QUEUE", ">OFFSET"]);
    for queue in offsets {
        table.add([queue.broker, queue.queue.to_string(), queue.offset.to_string()]);
    }
    table.print()
}
