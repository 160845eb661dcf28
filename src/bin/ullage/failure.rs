//! Why a command failed, and its exit status.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use ullage::ErrorCode;

use crate::terminal;

const FAILED: u8 = 1;
/// The status that clap gives a wrong flag.
const USAGE: u8 = 2;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    pub fn new(message: impl Display) -> Failure {
        Failure { status: FAILED, message: message.to_string() }
    }

    /// The command was given wrongly.
    pub fn usage(message: impl Display) -> Failure {
        Failure { status: USAGE, message: message.to_string() }
    }

    pub fn output(cause: io::Error) -> Failure {
        Failure::new(format_args!("cannot write to standard output: {cause}"))
    }

    pub fn interrupted(signal: i32) -> Failure {
        Failure { status: 128 + signal as u8, message: "stopped by a signal before the end".into() }
    }

    pub fn during(self, what: impl Display) -> Failure {
        Failure { message: format!("{what}: {}", self.message), ..self }
    }

    pub fn report(&self) -> ExitCode {
        terminal::note(format_args!("error: {}", self.message));
        ExitCode::from(self.status)
    }
}

impl From<ullage::Error> for Failure {
    fn from(error: ullage::Error) -> Failure {
        use ErrorCode::*;
        match error.code() {
            InvalidArgument | InvalidOption | InvalidGroup | InvalidTopic | InvalidFilter => {
                Failure::usage(error)
            }
            TopicNotFound => Failure::new(format_args!("{error}; `ullage topic create` makes one")),
            _ => Failure::new(error),
        }
    }
}
