//! Writes the reference page from the table.

use std::fmt::Write;

use super::table::{ROWS, Trait};

const INTRODUCTION: &str = "\
# Options

Set an option by name: with `ullage_config_set`, `Config::set`, `-X name=value`, or in a properties file.
Names ignore letter case, `_`, `-` and `.`. The Java client's names work too, in Java's units.
A *live* option can also be set on a running handle. A value that is refused leaves the old one in place.

This page is generated from `src/config/table.rs` by `ULLAGE_UPDATE=1 cargo test --lib reference`.
";

fn page() -> Result<String, std::fmt::Error> {
    let mut page = INTRODUCTION.to_string();
    for rows in ROWS.chunk_by(|a, b| a.section == b.section) {
        writeln!(
            page,
            "\n## {}\n\n| Option | Default | Meaning | Values |\n|---|---|---|---|",
            rows[0].section
        )?;
        for row in rows {
            write!(page, "| `{}`", row.name)?;
            if row.traits.contains(&Trait::Live) {
                page.push_str(" (live)");
            }
            row.names().skip(1).try_for_each(|(java, _)| write!(page, "<br>Java: `{java}`"))?;
            writeln!(page, " | {} |{} | {} |", row.default, row.help, (row.describe)())?;
        }
    }
    Ok(page)
}

#[test]
fn the_reference_page_is_current() {
    let (path, page) = (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/options.md"), page().unwrap());
    if std::env::var_os("ULLAGE_UPDATE").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run ULLAGE_UPDATE=1 cargo test --lib reference");
}
