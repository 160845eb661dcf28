//! The fuzzer's checks on a few inputs, which are the same at every run.

use std::panic::catch_unwind;

use super::json::ROUTE;
use super::{FIXED_BYTES, Parser, TARGETS, meter};
use crate::cluster::Route;
use crate::simulation::first_seed;
use crate::wire::{FrameReader, fastjson};

const ROUNDS: usize = 2000;

fn parsers() -> impl Iterator<Item = &'static Parser> {
    TARGETS.into_iter().flat_map(|target| target.parsers)
}

fn accepts(parser: &Parser, input: &[u8]) -> bool {
    catch_unwind(|| parser.accepts(input))
        .unwrap_or_else(|_| panic!("{} on {}", parser.name, input.escape_ascii()))
}

/// A seed that is refused would leave the fuzzer at a parser's first check.
#[test]
fn every_seed_is_accepted() {
    for parser in parsers() {
        for seed in (parser.seeds)() {
            assert!(accepts(parser, &seed), "{} refuses {}", parser.name, seed.escape_ascii());
        }
    }
}

#[test]
fn seeds_that_are_cut_short_or_have_a_wrong_byte_break_no_promise() {
    println!("ULLAGE_FIRST_SEED={}", first_seed());
    for parser in parsers() {
        let (seeds, mut random) = ((parser.seeds)(), fastrand::Rng::with_seed(first_seed()));
        for _ in 0..ROUNDS {
            let mut input = random.choice(&seeds).unwrap().clone();
            let at = random.usize(..input.len());
            match random.u8(..4) {
                0 => input.truncate(at),
                1 => input[at] = input[random.usize(..input.len())],
                _ => input[at] = random.u8(..),
            }
            accepts(parser, &input);
        }
    }
}

#[test]
fn input_past_a_limit_is_refused_without_the_memory_that_it_asks_for() {
    let read = |prefix: [u32; 2]| {
        FrameReader::default().read(&mut prefix.map(u32::to_be_bytes).as_flattened()).map(drop)
    };
    let (deep, wide) = (vec![b'['; 1 << 16], ROUTE.replace("Nums\":4", "Nums\":2000000000"));
    let (errors, peak) = meter::with_peak(|| {
        [
            read([u32::MAX, 0]),
            read([60 << 20, 9 << 20]),
            fastjson::from_slice::<serde_json::Value>(&deep).map(drop),
            Route::parse(wide.as_bytes()).map(drop),
        ]
    });
    for (result, words) in
        errors.into_iter().zip(["a frame of", "a header of", "nested deeper", "queues exceed"])
    {
        assert!(result.is_err_and(|error| error.message().contains(words)), "{words}");
    }
    assert!(peak < FIXED_BYTES, "{peak}");
}
