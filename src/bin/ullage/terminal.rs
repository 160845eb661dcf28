//! Writes lines that cannot drive a terminal, whoever wrote their text.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::failure::{Failure, Result};

/// Writes a line of results to standard output.
pub fn say(text: impl Display) -> Result<()> {
    print(&line_of(text))
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say_json_lines([value])
}

pub fn say_json_lines(values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    let mut lines = Vec::new();
    values.into_iter().for_each(|value| push_json_line(&mut lines, &value));
    print(&lines)
}

pub fn print(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(Failure::output)
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(&line_of(text));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Such as `1 message` or `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A call of this command that can be pasted into a shell.
pub fn command_line(arguments: &[&str]) -> String {
    let quoted =
        arguments.iter().map(|word| shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default());
    format!("ullage {}", Vec::from_iter(quoted).join(" "))
}

/// For text that goes into a layout, which a tab would upset too.
pub fn escaped(text: &str) -> String {
    String::from_utf8_lossy(&line_of(text)).trim_end_matches('\n').replace('\t', "\\t")
}

fn line_of(text: impl Display) -> Vec<u8> {
    let mut line = Vec::new();
    push_line(&mut line, text.to_string().as_bytes());
    line
}

/// Appends `text` as one line, with escapes for what is not plain UTF-8 text.
pub fn push_line(out: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        for (plain, control) in split_at_controls(chunk.valid()) {
            out.extend_from_slice(plain.as_bytes());
            out.extend(control.iter().flat_map(|control| control.escape_default()).map(|ascii| ascii as u8));
        }
        out.extend(chunk.invalid().escape_ascii());
    }
    out.push(b'\n');
}

/// Appends `value` as one line of JSON.
pub fn push_json_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let mut serializer = serde_json::Serializer::with_formatter(&mut *out, EscapeControls);
    value.serialize(&mut serializer).expect("keys are strings, and writing to memory cannot fail");
    out.push(b'\n');
}

/// JSON itself escapes only the controls below U+0020.
struct EscapeControls;

impl serde_json::ser::Formatter for EscapeControls {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        split_at_controls(text).try_for_each(|(plain, control)| {
            out.write_all(plain.as_bytes())?;
            control.map_or(Ok(()), |control| write!(out, "\\u{:04x}", u32::from(control)))
        })
    }
}

/// Each run of plain text, and the control that ends it.
fn split_at_controls(text: &str) -> impl Iterator<Item = (&str, Option<char>)> {
    text.split_inclusive(is_control).map(|run| match run.strip_suffix(is_control) {
        Some(plain) => (plain, run.chars().next_back()),
        None => (run, None),
    })
}

/// Unicode's line separators and changes of direction count too. A tab is harmless.
fn is_control(next: char) -> bool {
    (next.is_control() && next != '\t') || matches!(next, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
