//! Nothing that comes late may set an offset back: not a member that wakes from a freeze, and not a copy to a replica.

use std::time::Duration;

use super::network::Plant;
use super::plan::Plan;
use super::pop_stories::is_request;
use super::upheaval::{Sequel, Upheaval};
use super::world::{GROUP, Happening, World};
use crate::mock::Version;
use crate::time::ms;
use crate::wire::Frame;
use crate::wire::codes::request::{GET_MAX_OFFSET, UPDATE_CONSUMER_OFFSET};

const BRIEFLY: Duration = ms(5000);
const PAST_A_LOCK: Duration = ms(70_000);

/// One member on a broker with a replica, with all that there is committed and copied.
fn at_rest(seed: u64) -> World {
    let mut plan = Plan::of_defaults(seed);
    (plan.version, plan.brokers, plan.topics, plan.queues) = (Version::V5, 1, vec!["A"], 4);
    plan.upheavals = vec![Upheaval::Failover];
    let mut world = World::new(plan, Plant::None, false);
    // The plan has given the broker its replica, and is to do no more.
    world.plan.upheavals.clear();
    world.set_up_topics();
    world.start_member();
    world.run_for(ms(1000));
    fill_queues(&mut world);
    world.run_for(ms(10_000));
    world
}

fn fill_queues(world: &mut World) {
    world.queues(|config| config.write).iter().for_each(|queue| world.produce(queue));
}

fn offsets(world: &World) -> Vec<Option<i64>> {
    let queues = world.queues(|config| config.read);
    queues.iter().map(|queue| world.cluster.committed_offset(GROUP, queue).unwrap()).collect()
}

fn is_commit(due: &Happening) -> bool {
    let Happening::Request(_, Frame { header, .. }) = due else { return false };
    let is_queue = header.fields.parse("queueId").is_ok_and(|id: i32| id < 4);
    is_request(due, UPDATE_CONSUMER_OFFSET) && is_queue
}

fn stop_master(world: &mut World) {
    world.shake();
    world.cluster.stop("broker-a").unwrap();
}

/// The first member sees no connection break.
fn replace_hung_master(world: &mut World) {
    world.run_for(ms(1000));
    world.wires.retain(|_, wire| wire.member != 0 || wire.node != "broker-a");
    stop_master(world);
    world.follow_up(Sequel::Promote("broker-a-slave".into()));
}

fn freeze(world: &mut World, member: usize) {
    world.shake();
    world.members[member].backlog = Some(Vec::new());
}

/// A peer joins and gets further than the frozen member, which then wakes.
fn assert_no_offset_falls(mut world: World, frozen: usize, lasting: Duration, seed: u64) {
    let at_first = offsets(&world);
    world.start_member();
    fill_queues(&mut world);
    world.run_for(lasting);
    let before = offsets(&world);
    assert_ne!(before, at_first, "seed {seed}: the peer committed nothing");
    world.thaw(frozen);
    world.run_for(ms(10_000));
    let after = offsets(&world);
    assert!(before.iter().zip(&after).all(|(old, new)| old <= new), "seed {seed}: {before:?}, {after:?}");
}

#[test]
fn a_copy_that_was_under_way_does_not_reach_the_new_master() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        fill_queues(&mut world);
        world.put_off(
            ms(1),
            |due| matches!(due, Happening::Request(_, frame) if frame.header.code == GET_MAX_OFFSET),
        );
        freeze(&mut world, 0);
        replace_hung_master(&mut world);
        assert_no_offset_falls(world, 0, BRIEFLY, seed);
    }
}

#[test]
fn nor_does_the_last_copy_of_a_queue_that_was_being_handed_over() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        fill_queues(&mut world);
        world.run_until("the messages", World::all_have_ended).unwrap();
        world.start_member();
        world.put_off(ms(1), is_commit);
        freeze(&mut world, 0);
        replace_hung_master(&mut world);
        assert_no_offset_falls(world, 0, BRIEFLY, seed);
    }
}

#[test]
fn what_was_read_from_a_slave_is_not_committed_late() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        world.retire(0, false);
        world.run_for(ms(1000));
        fill_queues(&mut world);
        stop_master(&mut world);
        world.start_member();
        world.run_until("the slave's messages", World::all_have_ended).unwrap();
        freeze(&mut world, 1);
        world.follow_up(Sequel::Promote("broker-a-slave".into()));
        assert_no_offset_falls(world, 1, BRIEFLY, seed);
    }
}

#[test]
fn nothing_is_committed_under_a_lock_that_has_lapsed() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        fill_queues(&mut world);
        world.run_until("the messages", World::all_have_ended).unwrap();
        freeze(&mut world, 0);
        assert_no_offset_falls(world, 0, PAST_A_LOCK, seed);
    }
}

#[test]
fn nothing_is_committed_late_for_a_queue_that_was_taken_unfenced() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        freeze(&mut world, 0);
        world.start_member();
        fill_queues(&mut world);
        let has_read =
            |world: &World| world.ledger.sent.iter().any(|sent| sent.deliveries.iter().any(|it| it.1 == 1));
        world.run_until("the second member", has_read).unwrap();
        world.run_for(ms(300));
        freeze(&mut world, 1);
        world.retire(0, true);
        assert_no_offset_falls(world, 1, PAST_A_LOCK, seed);
    }
}

#[test]
fn a_copy_that_the_new_master_runs_late_is_made_good() {
    for seed in 0..8 {
        let mut world = at_rest(seed);
        let queue = world.queues(|config| config.write).remove(0);
        world.produce(&queue);
        let before = offsets(&world);
        world.run_until("the master's commit", |world| offsets(world) != before).unwrap();
        world.put_off(ms(2500), is_commit);
        stop_master(&mut world);
        world.follow_up(Sequel::Promote("broker-a-slave".into()));
        world.produce(&queue);
        world.run_for(ms(10_000));
        assert_eq!(offsets(&world)[0], Some(world.ledger.sent.last().unwrap().offset + 1), "seed {seed}");
    }
}
