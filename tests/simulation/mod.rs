//! Whole consumer groups against the mock's logic, on a virtual clock and with no socket.
//!
//! One seed decides the cluster, the options, the traffic and the faults. `ULLAGE_SEEDS=100000` runs more of
//! them, and `ULLAGE_SEED=n` replays one with a trace. This is a module of the library, as it drives the
//! state machines that the public API hides.

mod beginnings;
mod damage;
mod ledger;
mod look_ups;
mod member;
mod network;
mod plan;
mod pop;
mod pop_stories;
mod receipts;
mod thaws;
mod transactions;
mod upheaval;
mod world;

use std::panic::RefUnwindSafe;

use network::Plant;
use plan::{Plan, Weather};
use world::{Happening, World};

use crate::time::ms;
use crate::wire::codes::request::QUERY_CONSUMER_OFFSET;
use crate::wire::filter::Filter;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// The same at every run unless it is set, so that the tests' verdict depends on the code alone.
pub(crate) fn first_seed() -> u64 {
    number_from("ULLAGE_FIRST_SEED").unwrap_or(0)
}

const SEEDS: u64 = 150;
/// Groups that pop have six kinds of run, which together should cost what one or two others do.
const POP_SEEDS: u64 = 30;

fn explore(plan: fn(u64) -> Plan) {
    let count = if plan(0).pop.is_some() { POP_SEEDS } else { SEEDS };
    play_seeds(count, &|seed, is_traced| World::new(plan(seed), Plant::None, is_traced).run());
}

/// Runs the seeds on every core, and fails with the first few that broke a promise.
fn play_seeds(count: u64, play: &(impl Fn(u64, bool) -> Result<(), String> + Sync + RefUnwindSafe)) {
    if let Some(seed) = number_from("ULLAGE_SEED") {
        return play(seed, true).unwrap();
    }
    let first = first_seed();
    let seeds = first..first + number_from("ULLAGE_SEEDS").unwrap_or(count);
    println!("seeds {seeds:?}");
    let run = |seed| {
        let verdict = std::panic::catch_unwind(|| play(seed, false));
        let fault = verdict.unwrap_or(Err("panicked".into())).err()?;
        Some(format!("ULLAGE_SEED={seed}: {fault}"))
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let failures: Vec<String> = std::thread::scope(|scope| {
        let part = |core| seeds.clone().skip(core).step_by(cores);
        let threads: Vec<_> = (0..cores)
            .map(part)
            .map(|seeds| scope.spawn(move || seeds.filter_map(run).take(8).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn graceful_changes_repeat_nothing() {
    explore(|seed| Plan::of_group(seed, Weather::Calm));
}

#[test]
fn faults_lose_nothing_and_explain_each_repeat() {
    explore(|seed| Plan::of_group(seed, if seed % 4 == 0 { Weather::Forgetful } else { Weather::Stormy }));
}

#[test]
fn upheavals_skip_nothing_under_default_options() {
    explore(Plan::of_upheavals);
}

#[test]
fn deploys_skip_nothing_where_members_may_not_ask_each_other() {
    let plan = Plan::of_deploys_without_asking;
    play_seeds(SEEDS / 3, &|seed, is_traced| World::new(plan(seed), Plant::None, is_traced).run());
}

#[test]
fn a_member_that_may_ask_hears_of_a_change_in_one_that_may_not() {
    for seed in 0..8 {
        let plan = Plan {
            forbids_asking: Some(2),
            upheavals: vec![upheaval::Upheaval::Deploy],
            topics: vec!["A"],
            queues: 4,
            ..Plan::of_defaults(seed)
        };
        let mut world = World::new(plan, Plant::None, false);
        world.set_up_traffic();
        world.subscriptions = vec![[("A", Filter::tags("a").unwrap())].into()];
        (0..2).for_each(|_| world.start_member());
        let start = world.now;
        world.run_until("the change", |world| world.now >= start + ms(3000)).unwrap();
        world.subscriptions.push([("A", Filter::tags("a || b").unwrap())].into());
        world.resubscribe(0);
        let is_over = |world: &World| world.now >= start + ms(12_000) && world.all_have_ended();
        world.run_until("the new tag", is_over).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn members_behind_relays_that_start_together_on_an_empty_topic_repeat_nothing() {
    for seed in 0..8 {
        let plan = Plan { has_relays: true, ..Plan::of_defaults(seed) };
        let mut world = World::new(plan, Plant::None, false);
        world.set_up_traffic();
        (0..3).for_each(|_| world.start_member());
        let end = world.now + ms(5000);
        let outcome =
            world.run_until("the first messages", |world| world.now >= end && world.all_have_ended());
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn a_member_that_leaves_and_is_back_at_once_does_not_report_the_connection_that_it_closed() {
    for seed in 0..8 {
        let mut world = World::new(Plan::of_defaults(seed), Plant::None, false);
        world.set_up_topics();
        world.start_member();
        world.put_off(ms(2500), |due| pop_stories::is_request(due, QUERY_CONSUMER_OFFSET));
        world.call(0, |core, _| core.leave());
        world.put_off(ms(1), |due| matches!(due, Happening::HungUp(_)));
        world.happen(Happening::Rejoin(0));
        world.run_for(ms(5000));
    }
}

#[test]
fn random_limits_are_kept_and_never_deadlock() {
    explore(Plan::of_flow);
}

#[test]
fn damaged_replies_cause_no_panic_or_spin() {
    explore(|seed| Plan { weather: Weather::Garbled, ..Plan::of_flow(seed) });
}

#[test]
fn pop_groups_repeat_nothing_and_count_attempts_exactly() {
    explore(|seed| Plan::of_pop(seed, Weather::Calm));
}

#[test]
fn pop_groups_lose_nothing_to_faults() {
    explore(|seed| Plan::of_pop(seed, Weather::Stormy));
}

#[test]
fn pop_groups_keep_random_limits() {
    explore(Plan::of_pop_flow);
}

#[test]
fn pop_groups_skip_nothing_in_upheavals() {
    explore(Plan::of_pop_upheavals);
}

#[test]
fn pop_groups_move_to_pulls_and_back() {
    explore(Plan::of_moves);
}

#[test]
fn pop_groups_outlive_damaged_replies() {
    explore(|seed| Plan { weather: Weather::Garbled, ..Plan::of_pop_flow(seed) });
}

#[test]
fn pop_members_that_start_together_repeat_and_replay_nothing() {
    (0..8).for_each(|seed| pop_stories::start_slowly_together(seed, Plant::None).unwrap());
    for plant in [Plant::TakeNoTurns, Plant::ProbeAsGroup] {
        let is_caught =
            |fault: String| ["repeated", "replayed", "skipped"].iter().any(|word| fault.contains(word));
        let mut runs = (0..100).map(|seed| pop_stories::start_slowly_together(seed, plant));
        assert!(runs.any(|run| run.is_err_and(is_caught)), "{plant:?} went unnoticed");
    }
}

#[test]
fn pop_groups_are_caught_at_planted_faults() {
    let expected = [
        (Plant::ForgetRenewals, "repeated"),
        (Plant::RepeatChanges, "two requests are in flight"),
        (Plant::ChargeGiveBacks, "came as attempt"),
        (Plant::DropDeadLetters, "is no dead letter"),
        (Plant::AcknowledgeFailures, "was skipped"),
        (Plant::PopUnordered, "overtook"),
    ];
    for (plant, complaint) in expected {
        let run = |seed| World::new(Plan::of_pop(seed, Weather::Calm), plant, false).run();
        let is_caught = (0..100).any(|seed| run(seed).is_err_and(|fault| fault.contains(complaint)));
        assert!(is_caught, "{plant:?} went unnoticed");
    }
}

/// The checks must be able to fail.
#[test]
fn planted_faults_are_caught() {
    let expected = [
        (Plant::UnlockBeforeCommit, "repeated"),
        (Plant::CommitTooFar, "committed past"),
        (Plant::IgnoreLocks, "without its lock"),
    ];
    for (plant, complaint) in expected {
        let run = |seed| World::new(Plan::of_group(seed, Weather::Calm), plant, false).run();
        let is_caught = (0..100).any(|seed| run(seed).is_err_and(|fault| fault.contains(complaint)));
        assert!(is_caught, "{plant:?} went unnoticed");
    }
    for plant in [Plant::ForgetMarks, Plant::ForgetBookmarks, Plant::IgnorePeers] {
        let run = |seed| World::new(Plan::of_upheavals(seed), plant, false).run();
        let is_caught = (0..300).any(|seed| run(seed).is_err_and(|fault| fault.contains("was skipped")));
        assert!(is_caught, "{plant:?} went unnoticed");
    }
}
