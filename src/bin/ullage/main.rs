//! The `ullage` command. It uses the library's public API only.

mod consume;
mod demo;
mod failure;
mod mock;
mod options;
mod produce;
mod signals;
mod terminal;
mod topic;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// Create, delete or describe a topic
    #[command(subcommand)]
    Topic(topic::Action),
    /// Send a message for each line of standard input, or generated ones
    Produce(produce::Arguments),
    /// Join a group, and print a line for each message
    Consume(consume::Arguments),
}

fn main() -> ExitCode {
    match run(&Options::add_to(CommandLine::command()).get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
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
        Command::Produce(arguments) => produce::run(arguments, &options),
        Command::Consume(arguments) => consume::run(&arguments, options),
    }
}
