//! Columns of text, and numbers as people read them.

use console::{Alignment, measure_text_width, pad_str};
use ullage::QueueStatus;

use crate::failure::Result;
use crate::terminal;

pub struct Table {
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that begins with `>` stands over numbers.
    pub fn new(headings: &[&str]) -> Table {
        let align =
            |heading: &&str| if heading.starts_with('>') { Alignment::Right } else { Alignment::Left };
        Table {
            alignments: headings.iter().map(align).collect(),
            rows: vec![headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect()],
        }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        let shown = |cell: String| if cell.is_empty() { "-".into() } else { terminal::escaped(&cell) };
        self.rows.push(cells.into_iter().map(shown).collect());
    }

    /// The headings, and then each row.
    pub fn lines(&self) -> Vec<String> {
        let width = |column: usize| self.rows.iter().map(|row| measure_text_width(&row[column])).max();
        let widths: Vec<_> = (0..self.alignments.len()).filter_map(width).collect();
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().enumerate().map(|(at, cell)| pad_str(cell, widths[at], self.alignments[at], None));
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        self.rows.iter().map(line).collect()
    }

    pub fn print(&self) -> Result<()> {
        terminal::print((self.lines().join("\n") + "\n").as_bytes())
    }
}

/// Such as `1,234,567`.
pub fn whole(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as `0.4` or `1,200`; empty if it is not known.
pub fn rounded(number: impl Into<Option<f64>>) -> String {
    match number.into() {
        None => String::new(),
        Some(small @ 0.05..9.95) => format!("{small:.1}"),
        Some(number) => whole(number.round() as u64),
    }
}

/// Such as `0.3 s`, `12 min` or `5.5 h`.
pub fn span(milliseconds: u64) -> String {
    match milliseconds as f64 / 1000.0 {
        seconds @ ..120.0 => format!("{} s", rounded(seconds)),
        seconds @ ..7200.0 => format!("{} min", rounded(seconds / 60.0)),
        seconds => format!("{} h", rounded(seconds / 3600.0)),
    }
}

/// Our ids end in a long random part and a suffix, of which a little tells members apart.
pub fn short_id(id: &str) -> String {
    match id.rsplit_once('#') {
        Some((name, rest)) if rest.contains("@ullage") => {
            format!("{name}#{}", rest.chars().take(4).collect::<String>())
        }
        _ => id.into(),
    }
}

pub fn short_ids(ids: &[String]) -> String {
    ids.iter().map(|id| short_id(id)).collect::<Vec<_>>().join(",")
}

/// Who reads a queue.
pub fn readers(queue: &QueueStatus) -> String {
    if queue.pop && queue.owners.is_empty() { "(pop)".into() } else { short_ids(&queue.owners) }
}

#[cfg(test)]
#[test]
fn cells_are_escaped_and_line_up_whatever_they_hold() {
    let mut table = Table::new(&["NAME", ">N"]);
    table.add(["订单".into(), whole(1234)]);
    table.add(["\x1b[2J\t".into(), rounded(None)]);
    assert_eq!(table.lines(), ["NAME             N", "订单         1,234", r"\u{1b}[2J\t      -"]);
}
