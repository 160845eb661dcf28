//! `ullage find`: finds messages by key or id, and tells what has become of them in a group.

use clap::ArgGroup;
use ullage::{Admin, FoundMessage, Lookup, MessageState, TraceStep};

use crate::failure::Result;
use crate::listing::{exact_time_of, excerpt};
use crate::options::Options;
use crate::places::time_ms;
use crate::table::Table;
use crate::terminal::{note, say, say_json_lines};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("by").required(true)))]
pub struct Arguments {
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// One of the message's keys
    #[arg(long, group = "by")]
    key: Option<String>,
    /// The id that its sender gave it
    #[arg(long, group = "by")]
    id: Option<String>,
    /// The id that its broker gave it
    #[arg(long, group = "by", value_name = "ID")]
    offset_id: Option<String>,
    /// Also tell each message's state in this group, and its trace
    #[arg(short, long)]
    group: Option<String>,
    /// Only messages stored from this time on, such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    since: Option<i64>,
    /// Only messages stored up to this time
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    until: Option<i64>,
    /// Only the newest N, up to 10000
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    limit: u32,
    /// Print a JSON object for each message
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn lookup(&self) -> Lookup {
        let by = (self.key.as_deref().map(Lookup::key))
            .or(self.id.as_deref().map(Lookup::id))
            .or(self.offset_id.as_deref().map(Lookup::offset_id))
            .expect("clap requires one of them");
        let lookup =
            by.since_ms(self.since.unwrap_or(0)).until_ms(self.until.unwrap_or(i64::MAX)).limit(self.limit);
        match &self.group {
            Some(group) => lookup.group(group),
            None => lookup,
        }
    }
}

pub fn run(arguments: &Arguments, options: &Options) -> Result<()> {
    let found = Admin::new(options.for_cluster()?)?.find_messages(&arguments.topic, &arguments.lookup())?;
    let Some(oldest) = found.first() else {
        let other_id = if arguments.id.is_some() { " A broker's own id needs --offset-id." } else { "" };
        note(format_args!("No message matches. A delayed or uncommitted one is not found yet.{other_id}"));
        return Ok(());
    };
    if arguments.json { say_json_lines(&found) } else { print(&found) }?;
    if found.len() == arguments.limit as usize {
        note(format_args!("There may be older ones; --until {} goes on from here.", oldest.stored_ms));
    }
    Ok(())
}

fn print(found: &[FoundMessage]) -> Result<()> {
    let has_states = found.iter().any(|message| message.state.is_some());
    let mut headings = vec!["STORED", "QUEUE", ">OFFSET", "ID", "KEYS"];
    headings.extend(has_states.then_some("STATE").into_iter().chain(["BODY"]));
    let mut table = Table::new(&headings);
    for message in found {
        let cells = [
            exact_time_of(message.stored_ms),
            format!("{}:{}", message.broker, message.queue),
            message.offset.to_string(),
            message.id.clone(),
            message.keys.clone().unwrap_or_default(),
        ];
        table.add(cells.into_iter().chain(state(message)).chain([excerpt(&message.body)]));
    }
    table.print()?;
    print_traces(found)
}

fn state(message: &FoundMessage) -> Option<String> {
    Some(match (message.state?, message.group_offset) {
        (MessageState::Waiting, Some(next)) if next < message.offset => {
            format!("waiting behind offset {next}")
        }
        (state, _) => state.to_string(),
    })
}

fn print_traces(found: &[FoundMessage]) -> Result<()> {
    if found.iter().all(|message| message.trace.is_empty()) {
        return Ok(());
    }
    let mut table = Table::new(&["ID", "TIME", "STEP", "HOST", ">MS", "RESULT"]);
    for message in found {
        for TraceStep { time_ms, kind, host, attempt, took_ms, succeeded, .. } in &message.trace {
            table.add([
                message.id.clone(),
                exact_time_of(*time_ms),
                attempt.map_or(kind.to_string(), |number| format!("{kind} {number}")),
                host.clone(),
                took_ms.map(|took_ms| took_ms.to_string()).unwrap_or_default(),
                succeeded.map_or("unfinished", |it| if it { "succeeded" } else { "failed" }).into(),
            ]);
        }
    }
    say("")?;
    table.print()
}
