//! Shows lists: of names, and of stored messages such as dead letters or abandoned transactions.

use serde::Serialize;
use serde_json::json;

use crate::failure::Result;
use crate::terminal::{note, say, say_json_lines};

const BODY_SHOWN_CHARS: usize = 60;

/// The flags of a list of topics or groups.
#[derive(clap::Args)]
pub struct Names {
    /// Also the brokers' own, and those of other namespaces
    #[arg(long)]
    pub all: bool,
    /// Print a JSON object for each
    #[arg(long)]
    json: bool,
}

impl Names {
    pub fn show(&self, field: &str, names: &[String]) -> Result<()> {
        match self.json {
            true => say_json_lines(names.iter().map(|name| json!({field: name}))),
            false => names.iter().try_for_each(say),
        }
    }
}

/// `found` are at most the first `limit`.
pub fn show<T: Serialize>(
    found: &[T],
    limit: u32,
    is_json: bool,
    print: fn(&[T]) -> Result<()>,
) -> Result<()> {
    if is_json { say_json_lines(found) } else { print(found) }?;
    if found.len() == limit as usize {
        note(format_args!("There may be more than these {limit}."));
    }
    Ok(())
}

pub fn time_of(unix_ms: i64) -> String {
    jiff::Timestamp::from_second(unix_ms / 1000).map(|time| time.to_string()).unwrap_or_default()
}

/// To the millisecond.
pub fn exact_time_of(unix_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_ms).map(|time| format!("{time:.3}")).unwrap_or_default()
}

pub fn excerpt(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let ellipsis = if body.chars().nth(BODY_SHOWN_CHARS).is_some() { "..." } else { "" };
    body.chars().take(BODY_SHOWN_CHARS).chain(ellipsis.chars()).collect()
}
