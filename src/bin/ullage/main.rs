//! The `ullage` command.

mod consent;
mod consume;
mod dead_letters;
mod demo;
mod doctor;
mod exporter;
mod failure;
mod find;
mod forecast;
mod format;
mod group;
mod lag;
mod listing;
mod mock;
mod options;
mod peek;
mod places;
mod plan;
mod produce;
mod reset;
mod signals;
mod skip;
mod table;
mod terminal;
mod top;
mod topic;
mod transactions;
mod watch;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use failure::Result;
use options::Options;

/// A client for Apache RocketMQ. Try `ullage demo`.
#[derive(Parser)]
#[command(name = "ullage", version, args_override_self = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show flow control and a rebalance on a cluster in memory
    Demo,
    /// Run a cluster in memory, and print its name server's address
    Mock(mock::Arguments),
    /// List, create, resize, delete or describe topics
    #[command(subcommand)]
    Topic(topic::Action),
    /// List, describe, create or delete consumer groups
    #[command(subcommand)]
    Group(group::Action),
    /// Send a message for each line of standard input, or generated ones
    Produce(produce::Arguments),
    /// Join a group, and print a line for each message
    Consume(consume::Arguments),
    /// Print a topic's messages without joining a group
    Peek(peek::Arguments),
    /// Find messages by key or id, and what has become of them in a group
    Find(find::Arguments),
    /// Print how far a group is behind
    Lag(lag::Arguments),
    /// Watch a group's queues, members and brokers
    Top(top::Arguments),
    /// Name what is wrong with a group, and what to do
    Doctor(doctor::Arguments),
    /// Show what each strategy would move if the number of members changed
    Plan(plan::Arguments),
    /// Predict when a group's backlog will be gone, and the members that it needs
    Forecast(forecast::Arguments),
    /// Serve groups' lag and forecasts to Prometheus
    Exporter(exporter::Arguments),
    /// Move a group to the start or end of a topic or a queue, or to a time or an offset
    Reset(reset::Arguments),
    /// Move one message to a running group's dead letters
    Skip(skip::Arguments),
    /// List or replay the messages that a group gave up on
    #[command(subcommand)]
    DeadLetters(dead_letters::Action),
    /// List or resume the transactions that brokers gave up on
    #[command(subcommand)]
    Transactions(transactions::Action),
    /// Print a script that completes this command's words in a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    match run(&Options::add_to(CommandLine::command()).get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::note(format_args!("{}: {failure}", failure.label()));
            failure.exit_code()
        }
    }
}

fn run(matches: &ArgMatches) -> Result<()> {
    let command = CommandLine::from_arg_matches(matches).unwrap_or_else(|error| error.exit()).command;
    let options = Options::read(matches)?;
    if options.are_given && matches!(command, Command::Demo | Command::Mock(_)) {
        terminal::warn("this command makes its own cluster, and ignores -n, -X and --config");
    }
    match command {
        Command::Demo => demo::run(),
        Command::Mock(arguments) => mock::run(&arguments),
        Command::Topic(action) => topic::run(&action, &options),
        Command::Group(action) => group::run(&action, &options),
        Command::Peek(arguments) => peek::run(&arguments, &options),
        Command::Find(arguments) => find::run(&arguments, &options),
        Command::Produce(arguments) => produce::run(arguments, &options),
        Command::Consume(arguments) => consume::run(&arguments, options),
        Command::Lag(arguments) => lag::run(&arguments, &options),
        Command::Top(arguments) => top::run(&arguments, &options),
        Command::Doctor(arguments) => doctor::run(&arguments, &options),
        Command::Plan(arguments) => plan::run(&arguments, &options),
        Command::Forecast(arguments) => forecast::run(&arguments, &options),
        Command::Exporter(arguments) => exporter::run(&arguments, &options),
        Command::Reset(arguments) => reset::run(&arguments, &options),
        Command::Skip(arguments) => skip::run(&arguments, &options),
        Command::DeadLetters(action) => dead_letters::run(&action, &options),
        Command::Transactions(action) => transactions::run(&action, &options),
        Command::Completions { shell } => print_completions(shell),
    }
}

/// Through a buffer, since the generator panics if a write fails.
fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::add_to(CommandLine::command()), "ullage", &mut script);
    terminal::print(&script)
}
