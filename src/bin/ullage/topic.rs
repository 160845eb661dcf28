//! `ullage topic`: lists, creates, resizes, deletes and describes topics.

use serde_json::json;
use ullage::{Admin, ErrorCode, Resize, TopicBroker, TopicType, Unread, Unsearched, Waiting};

use crate::consent::Consent;
use crate::failure::{Failure, Result};
use crate::listing::Names;
use crate::options::Options;
use crate::table::{Table, whole};
use crate::terminal::{counted, note, say, say_json, say_json_lines};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the topics
    List(Names),
    /// Create a topic on every master, or give it more queues
    Create {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// Queues on each master
        #[arg(long, value_name = "N", default_value_t = 4)]
        queues: u32,
        /// The messages that a proxy lets through: normal, fifo, delay or transaction
        #[arg(long = "type", value_name = "TYPE")]
        topic_type: Option<TopicType>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change a topic's number of queues. Shrinking takes two runs, so that no message is stranded
    Resize {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// Queues on each broker that has the topic
        #[arg(long, value_name = "N")]
        queues: u32,
        /// Remove queues at once, though their unread and delayed messages are lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a topic from every master and name server
    Delete {
        /// The topic
        #[arg(short, long)]
        topic: String,
        #[command(flatten)]
        consent: Consent,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the brokers that have a topic
    Route {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// Print a JSON object for each broker
        #[arg(long)]
        json: bool,
    },
}

pub fn run(action: &Action, options: &Options) -> Result<()> {
    let admin = Admin::new(options.for_cluster()?)?;
    match action {
        Action::List(names) => names.show("topic", &admin.topics(names.all)?),
        Action::Create { topic, queues, topic_type, json } => {
            match topic_type {
                Some(topic_type) => admin.create_typed_topic(topic, Some(*queues), *topic_type)?,
                None => admin.create_topic(topic, Some(*queues))?,
            }
            if *json {
                return say_json(&json!({"created": topic}));
            }
            say(format_args!("created {topic} with {} on each master", counted((*queues).into(), "queue")))
        }
        Action::Resize { topic, queues, force, consent, json } => {
            if *force {
                consent.obtain(|| Ok(format!("This removes the queues of {topic} from number {queues} on, with their unread messages.")))?;
            }
            report(&admin.resize_topic(topic, *queues, *force)?, topic, *queues, *json)
        }
        Action::Delete { topic, consent, json } => {
            consent.obtain(|| loss(&admin, topic))?;
            admin.delete_topic(topic)?;
            if *json { say_json(&json!({"deleted": topic})) } else { say(format_args!("deleted {topic}")) }
        }
        Action::Route { topic, json: true } => say_json_lines(&admin.route(topic)?),
        Action::Route { topic, json: false } => print_table(&admin.route(topic)?),
    }
}

fn loss(admin: &Admin, topic: &str) -> Result<String> {
    let brokers = match admin.route(topic) {
        Err(error) if error.code() == ErrorCode::TopicNotFound => Vec::new(),
        route => route?,
    };
    let brokers = counted(brokers.len() as u64, "broker");
    Ok(format!(
        "This deletes the topic {topic} from {brokers}, with all its messages and every group's offsets on it."
    ))
}

fn report(resize: &Resize, topic: &str, queues: u32, json: bool) -> Result<()> {
    if json {
        say_json(resize)?;
    } else {
        print_unread(&resize.unread)?;
        print_waiting(&resize.waiting)?;
    }
    for Unsearched { broker, reason, .. } in &resize.unsearched {
        note(format_args!("cannot tell whether {broker} holds delayed messages for those queues: {reason}"));
    }
    let next_step = match resize.finished {
        true if json => return Ok(()),
        true => return say(format_args!("{topic} has {} on each broker", counted(queues.into(), "queue"))),
        false if !resize.unsearched.is_empty() => "they stay until every broker can be searched",
        false if !resize.waiting.is_empty() => {
            "messages are still bound for them, so run this again once those have arrived and are read"
        }
        false => "run this again to remove them once they are read",
    };
    Err(Failure::finding(format_args!("sends to the other queues are stopped; {next_step}")))
}

fn print_unread(rows: &[Unread]) -> Result<()> {
    let mut table = Table::new(&["GROUP", "BROKER", ">QUEUE", ">UNREAD"]);
    for row in rows.iter().cloned() {
        table.add([row.group.unwrap_or_default(), row.broker, row.queue.to_string(), whole(row.messages)]);
    }
    if rows.is_empty() { Ok(()) } else { table.print() }
}

fn print_waiting(rows: &[Waiting]) -> Result<()> {
    let mut table = Table::new(&["KIND", "BROKER", ">QUEUE", ">WAITING"]);
    for row in rows.iter().cloned() {
        table.add([row.kind.into(), row.broker, row.queue.to_string(), whole(row.messages)]);
    }
    if rows.is_empty() { Ok(()) } else { table.print() }
}

fn print_table(brokers: &[TopicBroker]) -> Result<()> {
    let mut table = Table::new(&["BROKER", "CLUSTER", "ZONE", "MASTER", "SLAVES", "READ", "WRITE"]);
    for broker in brokers {
        table.add([
            broker.name.clone(),
            broker.cluster.clone(),
            broker.zone.clone(),
            broker.master.clone().unwrap_or_default(),
            broker.slaves.join(","),
            broker.read_queues.to_string(),
            broker.write_queues.to_string(),
        ]);
    }
    table.print()
}
