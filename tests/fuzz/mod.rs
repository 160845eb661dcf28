//! What is asked of each parser on any input: no panic, and memory in proportion to the input.
//!
//! `run` searches for a breach under `cargo fuzz`, and `quick.rs` makes the same checks in `cargo test`. This is a
//! module of the library, as the parsers are private.

mod files;
mod frames;
mod json;
mod meter;
#[cfg(test)]
mod quick;
mod records;
mod text;

use std::path::Path;
use std::{env, fs};

pub use meter::Meter;

const TARGETS: [Target; 5] = [frames::TARGET, json::TARGET, records::TARGET, text::TARGET, files::TARGET];
const FIXED_BYTES: usize = 256 << 10;
const BYTES_PER_BYTE: usize = 128;

/// The parsers of one kind of input. An input's first byte chooses among them.
pub struct Target {
    pub name: &'static str,
    pub parsers: &'static [Parser],
}

pub struct Parser {
    name: &'static str,
    /// Good inputs.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted, and panics if a promise is broken.
    parse: fn(&[u8]) -> bool,
    /// The memory that it may take whatever the input's size.
    fixed_bytes: usize,
}

impl Target {
    /// The one that `ULLAGE_FUZZ_TARGET` names. Its seeds are written to the folder `ULLAGE_FUZZ_SEEDS`, if that is set.
    pub fn from_environment(another: Target) -> Target {
        let name = env::var("ULLAGE_FUZZ_TARGET").expect("ULLAGE_FUZZ_TARGET names a target");
        let target = TARGETS.into_iter().chain([another]).find(|it| it.name == name).expect("a known target");
        if let Some(folder) = env::var_os("ULLAGE_FUZZ_SEEDS") {
            target.write_seeds(folder.as_ref());
        }
        target
    }

    pub fn check(&self, input: &[u8]) {
        if let Some((choice, input)) = input.split_first() {
            self.parsers[usize::from(*choice) % self.parsers.len()].accepts(input);
        }
    }

    fn write_seeds(&self, folder: &Path) {
        for (choice, parser) in (0..).zip(self.parsers) {
            for (number, seed) in (parser.seeds)().iter().enumerate() {
                let path = folder.join(format!("seed-{}-{number}", parser.name));
                fs::write(path, [&[choice], &seed[..]].concat()).expect("the folder takes seeds");
            }
        }
    }
}

impl Parser {
    pub const fn new(name: &'static str, seeds: fn() -> Vec<Vec<u8>>, parse: fn(&[u8]) -> bool) -> Parser {
        Parser { name, seeds, parse, fixed_bytes: FIXED_BYTES }
    }

    fn accepts(&self, input: &[u8]) -> bool {
        let (is_accepted, peak) = meter::with_peak(|| (self.parse)(input));
        let allowed = self.fixed_bytes + BYTES_PER_BYTE * input.len();
        assert!(peak <= allowed, "{} took {peak} bytes for an input of {}", self.name, input.len());
        is_accepted
    }
}

fn texts(texts: &[impl AsRef<str>]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_ref().into()).collect()
}
