//! The flags that every command takes, before or after its name.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use ullage::{Config, for_command_line};

use crate::failure::{Failure, Result};
use crate::terminal::warn;

const FILE_MAX_BYTES: u64 = 4 << 20;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Flags {
    /// The name servers: host:port, separated by ',' or ';'
    #[arg(short, long, value_name = "ADDR")]
    name_servers: Option<String>,
    /// Set any option of docs/options.md; may be repeated
    #[arg(short = 'X', value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Read options from a properties file. It overrides ULLAGE_* and NAMESRV_ADDR; -X and flags override it
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Show every event on standard error, not only errors and warnings
    #[arg(short, long)]
    verbose: bool,
}

/// The flags of the commands that are about one group.
#[derive(Args)]
pub struct Subject {
    /// The group
    #[arg(short, long)]
    pub group: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The flags of the commands that print messages.
#[derive(Args)]
pub struct Filter {
    /// Only messages with these tags, such as 'paid || refunded'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Only messages whose properties match this SQL92, such as 'amount > 100'
    #[arg(long, value_name = "EXPR", conflicts_with = "filter")]
    pub sql: Option<String>,
}

impl Filter {
    pub fn tags(&self) -> &str {
        self.filter.as_deref().unwrap_or("*")
    }
}

pub struct Options {
    pub config: Config,
    pub is_verbose: bool,
    /// Whether anything was set.
    pub are_given: bool,
}

impl Options {
    /// With clap's global flags, a `-X` after the command would discard those before it.
    pub fn add_to(command: Command) -> Command {
        Flags::augment_args(command).mut_subcommands(Options::add_to)
    }

    pub fn read(matches: &ArgMatches) -> Result<Options> {
        let levels: Vec<Flags> = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1))
            .map(|level| Flags::from_arg_matches(level).unwrap_or_else(|error| error.exit()))
            .collect();
        let mut config = Config::new();
        config.load_environment()?;
        for path in levels.iter().flat_map(|flags| &flags.config) {
            load(&mut config, path).map_err(|failure| failure.during(path.display()))?;
        }
        for_command_line::take_doubts(&mut config).into_iter().for_each(warn);
        for setting in levels.iter().flat_map(|flags| &flags.settings) {
            // The text is not quoted, since it may be a secret.
            let (name, value) =
                setting.split_once('=').ok_or_else(|| Failure::usage("-X takes name=value, with the '='"))?;
            config.set(name, value)?;
        }
        for addresses in levels.iter().flat_map(|flags| &flags.name_servers) {
            config.set("name_servers", addresses)?;
        }
        let sets_any = |it: &Flags| it.name_servers.is_some() || it.settings.len() + it.config.len() > 0;
        Ok(Options {
            config,
            is_verbose: levels.iter().any(|flags| flags.verbose),
            are_given: levels.iter().any(sets_any),
        })
    }

    /// The configuration, for a command that needs a cluster.
    pub fn for_cluster(&self) -> Result<&Config> {
        if self.config.get("name_servers")?.is_empty() && self.config.get("name_servers_url")?.is_empty() {
            return Err(Failure::usage("no name server is given: pass -n HOST:PORT, or set NAMESRV_ADDR"));
        }
        Ok(&self.config)
    }

    pub fn is(&self, name: &str, value: &str) -> Result<bool> {
        Ok(self.config.get(name)?.eq_ignore_ascii_case(value))
    }

    pub fn bytes(&self, name: &str) -> Result<usize> {
        Ok(self.scaled(name, &[("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)])? as usize)
    }

    pub fn duration(&self, name: &str) -> Result<Duration> {
        self.scaled(name, &[("s", 1000), ("min", 60_000), ("h", 3_600_000)]).map(Duration::from_millis)
    }

    /// The library has checked the value, and gives it back as it was typed.
    fn scaled(&self, name: &str, units: &[(&str, u64)]) -> Result<u64> {
        let text = self.config.get(name)?;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = units.iter().find(|known| known.0.eq_ignore_ascii_case(unit)).map_or(1, |known| known.1);
        let number: u64 = number.trim().parse().map_err(|why| Failure::usage(why).during(name))?;
        Ok(number * scale)
    }
}

pub fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 2 or 0.5")
}

pub fn period(text: &str) -> std::result::Result<Duration, &'static str> {
    let is_in_range = |period: &Duration| (0.1..=86_400.0).contains(&period.as_secs_f64());
    Some(seconds(text)?).filter(is_in_range).ok_or("expected from 0.1 to 86400 seconds")
}

pub fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("expected a number above 0")
}

fn load(config: &mut Config, path: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(Failure::usage)?;
    if bytes.len() as u64 > FILE_MAX_BYTES {
        return Err(Failure::usage(format_args!("a file of options has at most {FILE_MAX_BYTES} bytes")));
    }
    Ok(config.load_bytes(&bytes).map(drop)?)
}
