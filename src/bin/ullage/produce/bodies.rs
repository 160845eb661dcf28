//! Where the bodies to send come from.

use std::io::{self, BufRead, Read, Write};

use crate::failure::{Failure, Result};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub struct Bodies {
    source: Source,
    buffer: Vec<u8>,
    /// Of the last body, from 1.
    number: u64,
    empty_lines: u64,
}

#[derive(Clone, Copy)]
enum Source {
    Lines { max_bytes: usize },
    Generated { count: u64 },
}

impl Bodies {
    /// The lines of standard input, without their ends.
    pub fn lines(max_bytes: usize) -> Bodies {
        Bodies { source: Source::Lines { max_bytes }, buffer: Vec::new(), number: 0, empty_lines: 0 }
    }

    /// Each is its number and a space, filled up with random letters.
    pub fn generated(count: u64, size: u64, max_bytes: usize) -> Result<Bodies> {
        if size > max_bytes as u64 {
            return Err(Failure::usage(format_args!(
                "--size is {size}, but message_max_bytes is {max_bytes}"
            )));
        }
        let buffer = (0..size).map(|_| fastrand::alphabetic() as u8).collect();
        Ok(Bodies { source: Source::Generated { count }, buffer, number: 0, empty_lines: 0 })
    }

    /// What the numbers count.
    pub fn noun(&self) -> &'static str {
        match self.source {
            Source::Lines { .. } => "line",
            Source::Generated { .. } => "message",
        }
    }

    pub fn empty_lines(&self) -> u64 {
        self.empty_lines
    }

    /// The next body with its number.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let has_body = match self.source {
            Source::Lines { max_bytes } => self.read_line(max_bytes).map_err(|failure| {
                failure.during(format_args!("line {} and those after it were not sent", self.number))
            })?,
            Source::Generated { count } => {
                self.number += 1;
                // A body that is shorter than its number gets the digits that fit.
                let _ = write!(self.buffer.as_mut_slice(), "{} ", self.number);
                self.number <= count
            }
        };
        Ok(has_body.then_some((self.number, &self.buffer)))
    }

    fn read_line(&mut self, max_bytes: usize) -> Result<bool> {
        let (line, longest) = (&mut self.buffer, BYTE_ORDER_MARK.len() + max_bytes + b"\r\n".len());
        loop {
            self.number += 1;
            line.clear();
            let read = io::stdin().lock().take(longest as u64).read_until(b'\n', line);
            if read.map_err(|cause| Failure::new(cause).during("cannot read standard input"))? == 0 {
                return Ok(false);
            }
            if self.number == 1 && line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            } else if self.number == 1 && UTF_16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                return Err(Failure::new("the input begins with the mark of UTF-16; save it as UTF-8"));
            }
            line.pop_if(|last| *last == b'\n');
            line.pop_if(|last| *last == b'\r');
            if line.len() > max_bytes {
                return Err(Failure::new(format_args!("it is longer than message_max_bytes, {max_bytes}")));
            } else if !line.is_empty() {
                return Ok(true);
            }
            self.empty_lines += 1;
        }
    }
}
