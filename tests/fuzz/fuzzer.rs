//! The program that `cargo fuzz` builds. One serves every target, and `run` names the target in its environment.
#![no_main]

// A history is read by the command, not the library, so its sources are compiled in here.
#[path = "../../src/bin/ullage/forecast/arrivals.rs"]
mod arrivals;
#[allow(dead_code)]
#[path = "../../src/bin/ullage/forecast/history.rs"]
mod history;
#[path = "history.rs"]
mod history_target;

use std::sync::LazyLock;

use ullage::fuzz::{Meter, Parser, Target};

#[global_allocator]
static METER: Meter = Meter;

const HISTORY: Target = Target {
    name: "history",
    parsers: &[Parser::new("history", history_target::seeds, history_target::check)],
};

static TARGET: LazyLock<Target> = LazyLock::new(|| Target::from_environment(HISTORY));

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| TARGET.check(input));
