//! `ullage topic`: creates, deletes and describes topics.

use serde_json::json;
use ullage::{Admin, TopicBroker};

use crate::failure::Result;
use crate::options::Options;
use crate::terminal::{self, counted, say};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a topic on every master, or change its number of queues
    Create {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// Queues on each master
        #[arg(long, value_name = "N", default_value_t = 4)]
        queues: u32,
    },
    /// Delete a topic from every master and name server
    Delete {
        /// The topic
        #[arg(short, long)]
        topic: String,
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
        Action::Create { topic, queues } => {
            admin.create_topic(topic, Some(*queues))?;
            say(format_args!("created {topic} with {} on each master", counted((*queues).into(), "queue")))
        }
        Action::Delete { topic } => {
            admin.delete_topic(topic)?;
            say(format_args!("deleted {topic}"))
        }
        Action::Route { topic, json: true } => print_json(&admin.route(topic)?),
        Action::Route { topic, json: false } => print_table(&admin.route(topic)?),
    }
}

fn print_json(brokers: &[TopicBroker]) -> Result<()> {
    let mut lines = Vec::new();
    for broker in brokers {
        let object = json!({
            "broker": broker.name,
            "cluster": broker.cluster,
            "zone": broker.zone,
            "master": broker.master,
            "slaves": broker.slaves,
            "read_queues": broker.read_queues,
            "write_queues": broker.write_queues,
        });
        terminal::push_json_line(&mut lines, &object);
    }
    terminal::print(&lines)
}

fn print_table(brokers: &[TopicBroker]) -> Result<()> {
    let mut rows = vec![["BROKER", "CLUSTER", "ZONE", "MASTER", "SLAVES", "READ", "WRITE"].map(String::from)];
    rows.extend(brokers.iter().map(|broker| {
        let cells = [
            broker.name.clone(),
            broker.cluster.clone(),
            broker.zone.clone(),
            broker.master.clone().unwrap_or_default(),
            broker.slaves.join(","),
            broker.read_queues.to_string(),
            broker.write_queues.to_string(),
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    rows.iter().try_for_each(|row| {
        let pad = |(column, cell): (usize, &String)| {
            cell.clone() + &" ".repeat(width(column) - cell.chars().count() + 2)
        };
        say(row.iter().enumerate().map(pad).collect::<String>().trim_end())
    })
}
