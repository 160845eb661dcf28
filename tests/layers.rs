//! Imports point the way that `docs/architecture.md` says, and the consumer's root stays in one file.

use std::path::{Path, PathBuf};

/// Lowest first. A module may import those of earlier rows, and of its own row those that come before it.
const LAYERS: &[&[&str]] = &[
    &["address", "time", "error", "queue"],
    &["names", "health"],
    &["wire", "allocate", "flow", "stats", "events"],
    &["config", "machine"],
    &["cluster"],
    &["consumer", "producer", "mock/logic"],
    &["system", "runtime"],
    &["mock", "client"],
    &["for_command_line"],
    &["ffi"],
];

/// The parts of the consumer that each may import. Its other modules are data and context, and `memory`, which is lent to parts.
const PARTS: [(&str, &[&str]); 9] = [
    ("assign", &[]),
    ("pull", &[]),
    ("pop", &[]),
    ("sources", &["pull", "pop"]),
    ("dispatch", &[]),
    ("presence", &[]),
    ("sampler", &[]),
    ("report", &["assign", "pull", "pop", "sources", "dispatch", "presence", "sampler"]),
    ("root", &["assign", "pull", "pop", "sources", "dispatch", "presence", "sampler", "report"]),
];

const TEST_RIGS: [&str; 2] = ["rig", "fidelity"];

/// The path of each `use` outside tests, from the crate's root, with that of the module that has it.
fn imports(directory: &Path, parent: &[String], found: &mut Vec<(Vec<String>, Vec<String>)>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module: Vec<_> = parent.iter().cloned().chain((name != "mod").then(|| name.into())).collect();
        if path.is_dir() {
            imports(&path, &module, found);
        } else if path.extension().is_some_and(|it| it == "rs")
            && !name.ends_with("tests")
            && !TEST_RIGS.contains(&name)
        {
            let source = std::fs::read_to_string(&path).unwrap();
            // Test modules are indented, and a test's own import has its attribute on the line before.
            let before = std::iter::once("").chain(source.lines());
            let lines = source.lines().zip(before).filter(|(_, before)| !before.starts_with("#[cfg(test)]"));
            let lines = lines.map(|(line, _)| line);
            for used in
                lines.filter_map(|line| line.split_once("use ").filter(|_| !line.starts_with([' ', '/'])))
            {
                let mut target = module.clone();
                for word in used.1.trim_end_matches(';').split("::") {
                    match word {
                        "crate" => target.clear(),
                        "super" => drop(target.pop()),
                        word => target.push(word.into()),
                    }
                }
                found.push((module.clone(), target));
            }
        }
    }
}

fn is_allowed(from: &[String], to: &[String]) -> bool {
    let layer = |path: &[String]| {
        let place = |name: &str| LAYERS.concat().iter().position(|known| *known == name);
        place(&path[..path.len().min(2)].join("/")).or(place(&path[0]))
    };
    match (from, to) {
        ([top, own, ..], [other_top, part, ..]) if top == "consumer" && other_top == top && own != part => {
            let allowed = PARTS.iter().find(|(name, _)| name == own).map_or(&[][..], |(_, allowed)| allowed);
            allowed.contains(&part.as_str()) || PARTS.iter().all(|(name, _)| name != part)
        }
        _ => layer(from).zip(layer(to)).is_none_or(|(from, to)| to <= from),
    }
}

#[test]
fn no_import_points_up_or_at_another_part_of_the_consumer() {
    let mut found = Vec::new();
    imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    assert!(found.iter().any(|(from, to)| from[0] == "consumer" && to[0] == "wire"));
    found.retain(|(from, to)| !is_allowed(from, to));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn wrong_imports_are_told() {
    let path = |text: &str| text.split("::").map(String::from).collect::<Vec<_>>();
    for (from, to) in [
        ("wire", "consumer::Core"),
        ("consumer", "producer::Sender"),
        ("mock::logic::send", "runtime::Driver"),
        ("consumer::pull", "consumer::dispatch"),
        ("consumer::memory", "consumer::root"),
    ] {
        assert!(!is_allowed(&path(from), &path(to)), "{from} may use {to}");
    }
}

/// The files under `directory` with an `impl` block for the consumer's root type, with a trait or without.
fn files_implementing_core(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files_implementing_core(&path));
        } else if std::fs::read_to_string(&path).unwrap().lines().any(implements_core) {
            found.push(path);
        }
    }
    found
}

fn implements_core(line: &str) -> bool {
    let head = line.trim().split('{').next().unwrap_or_default();
    head.starts_with("impl") && head.trim_end().rsplit([' ', ':']).next() == Some("Core")
}

#[test]
fn the_consumers_root_is_implemented_in_one_file() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(files_implementing_core(&source), [source.join("consumer/root.rs")]);
    for line in ["impl Core {", "impl super::Core {", "    impl<T> From<T> for Core {}"] {
        assert!(implements_core(line), "{line}");
    }
    assert!(!implements_core("impl From<Core> for Host {"));
}
