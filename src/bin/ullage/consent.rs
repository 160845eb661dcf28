//! Asks before a command destroys something.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use crate::failure::{Failure, Result};
use crate::terminal::note;

const ANSWER_MAX_BYTES: u64 = 1024;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask on a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Scripts are not asked. `describe` says what is about to be lost, and runs only if someone is there to read it.
    pub fn obtain(&self, describe: impl FnOnce() -> Result<String>) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(());
        }
        note(describe()?);
        let mut answer = String::new();
        io::stderr()
            .write_all(b"Go on? [y/N] ")
            .and_then(|()| io::stdin().lock().take(ANSWER_MAX_BYTES).read_line(&mut answer))
            .map_err(|cause| Failure::new(cause).during("cannot ask"))?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::new("not confirmed, so nothing was changed")),
        }
    }
}
