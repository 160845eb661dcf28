//! `ullage dead-letters`: lists what a group gave up on, and gives it back.

use serde_json::json;
use ullage::{Admin, DeadLetter};

use crate::failure::{Failure, Result};
use crate::listing::{self, excerpt, time_of};
use crate::options::{Options, Subject};
use crate::table::Table;
use crate::terminal::{counted, say, say_json};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the dead letters that have not been replayed
    List {
        #[command(flatten)]
        subject: Subject,
        /// At most this many, up to 1000
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Give dead letters back to their group, as one more attempt each
    Replay {
        #[command(flatten)]
        subject: Subject,
        /// Only the first N [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        /// Only the one with this id
        #[arg(long, conflicts_with = "limit")]
        id: Option<String>,
    },
}

pub fn run(action: &Action, options: &Options) -> Result<()> {
    let admin = Admin::new(options.for_cluster()?)?;
    match action {
        Action::List { subject, limit } => {
            let letters = admin.dead_letters(&subject.group, *limit)?;
            listing::show(&letters, *limit, subject.json, print)
        }
        Action::Replay { subject, limit, id: None } => {
            report(admin.replay_dead_letters(&subject.group, *limit)?, subject.json)
        }
        Action::Replay { subject: Subject { group, json }, id: Some(id), .. } => {
            match admin.replay_dead_letter(group, id)? {
                0 => Err(Failure::new(format_args!(
                    "{group} has no dead letter {id} that is yet to be replayed"
                ))),
                replayed => report(replayed, *json),
            }
        }
    }
}

fn report(replayed: u64, is_json: bool) -> Result<()> {
    match is_json {
        true => say_json(&json!({"replayed": replayed})),
        false => say(format_args!("replayed {}", counted(replayed, "dead letter"))),
    }
}

fn print(letters: &[DeadLetter]) -> Result<()> {
    let mut table = Table::new(&["DIED", "TOPIC", "ID", ">ATTEMPTS", "KEYS", "BODY"]);
    for letter in letters {
        table.add([
            time_of(letter.stored_ms),
            letter.topic.clone(),
            letter.id.clone(),
            letter.attempts.to_string(),
            letter.properties.get("KEYS").cloned().unwrap_or_default(),
            excerpt(&letter.body),
        ]);
    }
    table.print()
}
