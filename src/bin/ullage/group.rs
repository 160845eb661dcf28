//! `ullage group`: lists, describes, creates and deletes consumer groups.

use serde_json::json;
use ullage::{Admin, ErrorCode, GroupDescription};

use crate::consent::Consent;
use crate::failure::Result;
use crate::listing::Names;
use crate::options::{Options, Subject};
use crate::table::Table;
use crate::terminal::{say, say_json};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the consumer groups
    List(Names),
    /// Print a group's members, topics and settings. It never creates the group
    Show(Subject),
    /// Create a group on every master that lacks it
    Create(Subject),
    /// Delete a stopped group, with its offsets, retries and dead letters
    Delete {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        consent: Consent,
    },
}

pub fn run(action: &Action, options: &Options) -> Result<()> {
    let admin = Admin::new(options.for_cluster()?)?;
    match action {
        Action::List(names) => names.show("group", &admin.groups(names.all)?),
        Action::Show(Subject { group, json: true }) => say_json(&admin.describe_group(group)?),
        Action::Show(Subject { group, json: false }) => print(&admin.describe_group(group)?),
        Action::Create(subject) => {
            admin.create_group(&subject.group)?;
            report("created", subject)
        }
        Action::Delete { subject, consent } => {
            consent.obtain(|| loss(&admin, &subject.group))?;
            admin.delete_group(&subject.group)?;
            report("deleted", subject)
        }
    }
}

fn report(deed: &str, Subject { group, json }: &Subject) -> Result<()> {
    if *json { say_json(&json!({deed: group})) } else { say(format_args!("{deed} {group}")) }
}

fn loss(admin: &Admin, group: &str) -> Result<String> {
    let topics = match admin.describe_group(group) {
        Err(error) if error.code() == ErrorCode::GroupNotFound => Vec::new(),
        described => described?.topics,
    };
    let offsets =
        if topics.is_empty() { String::new() } else { format!("its offsets on {}, ", topics.join(", ")) };
    Ok(format!("This deletes the group {group}, with {offsets}its retries and its dead letters."))
}

fn print(group: &GroupDescription) -> Result<()> {
    let listed = |names: &[String]| if names.is_empty() { "none".into() } else { names.join(", ") };
    say(format_args!("topics: {}", listed(&group.topics)))?;
    say(format_args!("members: {}", listed(&group.members)))?;
    let mut table = Table::new(&["BROKER", "MAY CONSUME", "MAY BROADCAST", ">RETRY QUEUES", ">MAX RETRIES"]);
    let word = |flag| if flag { "yes" } else { "no" }.to_owned();
    for broker in &group.brokers {
        table.add([
            broker.name.clone(),
            word(broker.may_consume),
            word(broker.may_broadcast),
            broker.retry_queues.to_string(),
            broker.max_retries.to_string(),
        ]);
    }
    table.print()
}
