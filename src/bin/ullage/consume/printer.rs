//! Receives messages, writes their lines, and only then acknowledges them.
//!
//! One thread does it all, so messages finish in the order of their delivery and a commit can cover all that
//! was printed. A worker is a place among the batches under way: the consumer hands out no more of those
//! than `concurrency` and `ordering` allow, and each is kept for the time of its work.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ullage::for_command_line::console::Output;
use ullage::{Consumer, ErrorCode, Message, Outcome, Token};

use super::quota::Quota;
use crate::failure::{Failure, Result};
use crate::format::Format;

/// Messages that are ready together share a write, up to these sizes.
const WRITE_BYTES: usize = 32 << 10;
const WRITE_MESSAGES: usize = 256;
const LONGEST_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Progress {
    printed: AtomicU64,
}

impl Progress {
    pub fn printed(&self) -> u64 {
        self.printed.load(Ordering::Relaxed)
    }
}

pub struct Printer {
    consumer: Arc<Consumer>,
    output: Output,
    format: Format,
    quota: Quota,
    work: Duration,
    /// Messages with the time that their work ends.
    at_work: VecDeque<(Instant, Message)>,
    /// Messages outside the quota. Released at once, they would only come straight back.
    refused: Vec<Token>,
    progress: Arc<Progress>,
}

impl Printer {
    pub fn new(consumer: Arc<Consumer>, format: Format, quota: Quota, work: Duration) -> Result<Printer> {
        let output = Output::open().map_err(Failure::output)?;
        let (at_work, refused, progress) = Default::default();
        Ok(Printer { consumer, output, format, quota, work, at_work, refused, progress })
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// Ends when the quota is printed, the consumer has closed, or a write fails.
    pub fn run(mut self) -> Result<()> {
        while !(self.quota.is_used_up() && self.at_work.is_empty()) {
            match self.receive() {
                Err(error) if error.code() == ErrorCode::Closed => break,
                received => received?,
            }
            if let Err(failure) = self.print_finished() {
                self.refused.extend(self.at_work.iter().map(|(_, message)| message.token()));
                self.consumer.settle(&self.refused, Outcome::Release)?;
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Waits for a message or for the end of some work, and then takes what else is ready.
    fn receive(&mut self) -> ullage::Result<()> {
        let until_due = self.at_work.front().map(|first| first.0.saturating_duration_since(Instant::now()));
        let mut wait = until_due.unwrap_or(LONGEST_POLL);
        if self.quota.is_used_up() {
            std::thread::sleep(wait);
        }
        let (mut messages, mut bytes) = (0, 0);
        while !self.quota.is_used_up() && messages < WRITE_MESSAGES && bytes < WRITE_BYTES {
            let batch = self.consumer.poll(std::mem::take(&mut wait))?;
            if batch.is_empty() {
                break;
            }
            let due = Instant::now() + self.work;
            for message in batch {
                messages += 1;
                bytes += message.body().len();
                match self.quota.admit(message.queue(), message.offset(), self.at_work.is_empty()) {
                    true => self.at_work.push_back((due, message)),
                    false => self.refused.push(message.token()),
                }
            }
        }
        Ok(())
    }

    fn print_finished(&mut self) -> Result<()> {
        let now = Instant::now();
        let finished = self.at_work.partition_point(|(due, _)| *due <= now);
        if finished == 0 && !self.at_work.is_empty() {
            return Ok(());
        }
        let (mut lines, mut ends) = (Vec::new(), Vec::with_capacity(finished));
        for (_, message) in self.at_work.range(..finished) {
            self.format.push(&mut lines, message);
            ends.push(lines.len());
        }
        let (written, result) = write_counting(&mut self.output, &lines);
        let whole_lines = ends.partition_point(|end| *end <= written);
        let tokens: Vec<Token> = self.at_work.drain(..whole_lines).map(|(_, each)| each.token()).collect();
        self.progress.printed.fetch_add(tokens.len() as u64, Ordering::Relaxed);
        self.consumer.settle(&tokens, Outcome::Ack)?;
        self.consumer.settle(&std::mem::take(&mut self.refused), Outcome::Release)?;
        result.map_err(Failure::output)
    }
}

/// Like `write_all`, but tells how far it got.
fn write_counting(output: &mut Output, bytes: &[u8]) -> (usize, io::Result<()>) {
    let mut written = 0;
    while written < bytes.len() {
        match output.write(&bytes[written..]) {
            Ok(0) => return (written, Err(io::ErrorKind::WriteZero.into())),
            Ok(count) => written += count,
            Err(error) => return (written, Err(error)),
        }
    }
    (written, Ok(()))
}
