//! Runs of groups that pop in which one chosen thing goes wrong, at a moment that random runs seldom hit.

use super::network::Plant;
use super::plan::Plan;
use super::pop::{PopPlan, is_about_turn};
use super::upheaval::{Sequel, Upheaval};
use super::world::{GROUP, Happening, World};
use crate::consumer::{Bookmark, Steward};
use crate::mock::Fault;
use crate::mock::logic::TopicConfig;
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::codes::request::*;
use crate::wire::codes::response::{POLLING_TIMEOUT, SYSTEM_BUSY};
use crate::wire::filter::Filter;

/// Four members that start a group within a second.
fn starting_together(seed: u64, plant: Plant) -> World {
    let mut plan = Plan::of_moves(4 * seed + 1);
    (plan.members, plan.brokers, plan.topics, plan.upheavals) = (4, 1, vec!["A"], vec![Upheaval::Deploy]);
    plan.pop = Some(PopPlan { has_second_engine: true, ..PopPlan::default() });
    if plant == Plant::ProbeAsGroup {
        plan.set("reader_group", GROUP);
    }
    World::new(plan, plant, false)
}

/// Whether a request about the topic is on its way to the broker.
pub fn is_request(due: &Happening, code: i32) -> bool {
    matches!(due, Happening::Request(_, frame) if frame.header.code == code && frame.header.fields.get("topic") == Some("A"))
}

fn writes_to(due: &Happening, mark: &Queue) -> bool {
    let Happening::Request(_, frame) = due else { return false };
    frame.header.code == UPDATE_CONSUMER_OFFSET && frame.header.fields.parse("queueId").ok() == Some(mark.id)
}

fn asks_for_turn(due: &Happening) -> bool {
    matches!(due, Happening::Request(_, frame) if is_about_turn(frame))
}

#[test]
fn a_member_that_froze_while_it_placed_the_group_does_not_take_it_back() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.set_up_traffic();
        world.subscriptions = vec![[("A", Filter::All)].into()];
        world.start_member();
        world.put_off(ms(1), asks_for_turn);
        world.put_off(ms(1), |due| is_request(due, PULL_MESSAGE));
        world.members[0].backlog = Some(Vec::new());
        world.start_member();
        let thaws_at = world.now + ms(16_000);
        world.run_until("the thaw", |world| world.now >= thaws_at).unwrap();
        assert!(world.ledger.sent.iter().any(|sent| sent.is_ended), "seed {seed}");
        world.thaw(0);
        world.ledger.excuses.clear();
        let outcome = world.run_until("the thawed member", |world| world.now >= thaws_at + ms(5000));
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn a_member_that_has_the_turn_does_not_wait_for_peers_that_joined_meanwhile() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.cluster.script("broker-a", LOCK_BATCH_MQ, 100, Fault::Delay(ms(1000))).unwrap();
        world.set_up();
        let start = world.now;
        world.run_until("the group to be placed", |world| !world.begun.is_empty()).unwrap();
        assert!(world.now - start < ms(3000), "seed {seed} took {:?}", world.now - start);
    }
}

#[test]
fn one_lost_reply_does_not_make_a_turn_outlast_the_patience_of_peers() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.set_up_traffic();
        world.start_member();
        world.put_off(ms(1), asks_for_turn);
        world.cluster.script("broker-a", QUERY_CONSUMER_OFFSET, 1, Fault::NoReply).unwrap();
        world.shake();
        let start = world.now;
        world.run_until("a message", |world| world.ledger.sent.iter().any(|sent| sent.is_ended)).unwrap();
        assert!(world.now - start < ms(10_000), "seed {seed} took {:?}", world.now - start);
    }
}

#[test]
fn a_member_that_has_not_heard_of_the_steward_does_not_place_the_group_again() {
    for seed in 0..24 {
        let mut world = starting_together(seed, Plant::None);
        world.set_up_traffic();
        world.subscriptions = vec![[("A", Filter::All)].into()];
        world.start_member();
        world.put_off(ms(2500), asks_for_turn);
        world.members[0].hears_notices = false;
        world.start_member();
        let turn_at = world.now + ms(2500);
        world.run_until("the other member", |world| world.now + ms(300) >= turn_at).unwrap();
        world.happen(Happening::Produce(2000));
        let end = turn_at + ms(2000);
        let outcome = world.run_until("the slower member", |world| world.now >= end);
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

/// Closes the first member while such a request is late, and says whether none was left on its way.
fn close_waits_for(world: &mut World, is_chosen: impl Fn(&Happening) -> bool) -> bool {
    world.put_off(ms(300), &is_chosen);
    world.retire(0, false);
    world.run_until("the member to close", |world| world.members[0].host.is_none()).unwrap();
    !world.agenda.values().any(is_chosen)
}

#[test]
fn a_member_that_closes_while_it_places_the_group_leaves_no_write_behind() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.set_up_traffic();
        world.start_member();
        let is_write = |due: &Happening| is_request(due, UPDATE_CONSUMER_OFFSET);
        assert!(close_waits_for(&mut world, is_write), "seed {seed}");
    }
}

#[test]
fn a_member_that_closes_leaves_no_claim_behind() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.set_up_topics();
        (0..2).for_each(|_| world.start_member());
        world.run_for(ms(5000));
        world.retire(1, false);
        let is_claim = |due: &Happening| writes_to(due, &Steward::queue(GROUP, "A", "broker-a"));
        assert!(close_waits_for(&mut world, is_claim), "seed {seed}");
    }
}

#[test]
fn an_added_queue_that_only_a_filter_has_read_is_not_trusted_after_a_crash() {
    for seed in 0..32 {
        let (mut world, added) = (starting_together(seed, Plant::None), Queue::new("A", "broker-a", 1));
        world.plan.queues = 1;
        world.set_up_topics();
        world.subscriptions = vec![[("A", Filter::tags("a").unwrap())].into()];
        world.start_member();
        world.run_for(ms(2000));
        world.resize("A", "broker-a", TopicConfig::with_queues(2));
        world.produce(&added);
        world.pops = seed % 2 == 0;
        // As if the member had not heard of the queue.
        if seed % 4 < 3 {
            world.put_off(ms(600_000), |due| writes_to(due, &Bookmark::queue(GROUP, &added)));
        }
        world.run_for(ms(40_000));
        world.retire(0, false);
        world.run_for(ms(1000));
        world.stop_node("broker-a".into(), 100);
        world.cluster.lose_newest(&added, 0).unwrap();
        world.ledger.destroy(|sent| sent.queue == added);
        world.run_for(ms(1000));
        (0..3).for_each(|_| world.produce(&added));
        world.start_member();
        let outcome = world.run_until("the new messages", World::all_have_ended);
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn messages_soon_find_the_one_member_that_wants_them_although_it_asks_for_few() {
    let rounds = |seed| {
        let mut world = starting_together(seed, Plant::None);
        world.plan.ordering = "none";
        world.plan.set("ordering", "none");
        world.plan.pop = Some(PopPlan::default());
        world.set_up_topics();
        for tags in ["a", "a", "a", "b || c"] {
            world.subscriptions.push([("A", Filter::tags(tags).unwrap())].into());
            world.start_member();
        }
        (0..3).for_each(|member| _ = world.call(member, |core, now| core.note_callback(now)));
        world.run_for(ms(3000));
        world.happen(Happening::Produce(100));
        world.run_until("every message to end", World::all_have_ended).unwrap();
        world.ledger.sent.iter().map(|sent| sent.touched_by.len()).sum::<usize>()
    };
    let popped: Vec<_> = (0..8).map(rounds).collect();
    assert!(popped.iter().all(|count| *count < 600), "{popped:?}");
}

#[test]
fn a_placement_that_starts_over_waits_for_the_writes_of_the_last() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.plan.queues = 2;
        world.set_up_topics();
        world.start_member();
        world.shake();
        let is_write = |due: &Happening| is_request(due, UPDATE_CONSUMER_OFFSET);
        world.put_off(ms(2000), is_write);
        let busy = Fault::Fail { code: SYSTEM_BUSY, remark: "busy".into() };
        world.cluster.script("broker-a", PULL_MESSAGE, 1, busy).unwrap();
        world.run_until("the group to be placed", |world| !world.begun.is_empty()).unwrap();
        assert!(!world.agenda.values().any(is_write), "seed {seed}");
    }
}

#[test]
fn an_empty_reply_that_was_overtaken_does_not_leave_the_last_offset_unstored() {
    for seed in 0..16 {
        let (mut world, queue) = (starting_together(seed, Plant::None), Queue::new("A", "broker-a", 0));
        (world.plan.queues, world.plan.ordering) = (1, "none");
        world.plan.set("ordering", "none");
        world.plan.set("pull_interval_ms", 500);
        world.set_up_topics();
        world.subscriptions = vec![[("A", Filter::All)].into()];
        world.start_member();
        world.run_for(ms(3000));
        // A member that polls would have no demand for a second request.
        world.call(0, |core, now| core.note_callback(now));
        world.produce(&queue);
        world.put_off(
            ms(750),
            |due| matches!(due, Happening::Reply(_, frame) if frame.header.code == POLLING_TIMEOUT),
        );
        world.produce(&queue);
        world.run_for(ms(600));
        world.call(0, |core, now| core.set("concurrency", "40", now).unwrap());
        world.run_for(ms(20_000));
        let end = world.ledger.sent.last().unwrap().offset + 1;
        assert_eq!(world.cluster.committed_offset(GROUP, &queue).unwrap(), Some(end), "seed {seed}");
    }
}

#[test]
fn a_first_offset_is_never_stored_without_its_bookmark() {
    for seed in 0..8 {
        let (mut world, queue) = (starting_together(seed, Plant::None), Queue::new("A", "broker-a", 0));
        world.plan.queues = 1;
        world.set_up_topics();
        world.produce(&queue);
        world.run_for(ms(1000));
        world.start_member();
        world.put_off(ms(1), |due| is_request(due, UPDATE_CONSUMER_OFFSET));
        let bookmark = world.cluster.committed_offset(GROUP, &Bookmark::queue(GROUP, &queue)).unwrap();
        assert!(bookmark.is_some(), "seed {seed}");
    }
}

#[test]
fn an_offset_whose_topic_is_made_again_before_the_pull_is_not_kept() {
    for seed in 0..16 {
        let (mut world, queue) = (starting_together(seed, Plant::None), Queue::new("A", "broker-a", 0));
        (world.plan.queues, world.plan.ordering) = (1, "none");
        world.plan.set("ordering", "none");
        world.set_up_topics();
        world.subscriptions = vec![[("A", Filter::tags("a").unwrap())].into()];
        world.start_member();
        world.run_for(ms(2000));
        world.produce(&queue);
        world.run_for(ms(40_000));
        world.retire(0, false);
        world.run_for(ms(1000));
        world.start_member();
        let names_group = |due: &Happening| matches!(due, Happening::Request(_, frame) if frame.header.fields.get("consumerGroup") == Some(GROUP));
        world.put_off(ms(1200), |due| is_request(due, PULL_MESSAGE) && names_group(due));
        world.cluster.delete_topic_on("broker-a", "A");
        world.ledger.destroy(|_| true);
        world.shake();
        world.resize("A", "broker-a", TopicConfig::with_queues(1));
        world.happen(Happening::Produce(30));
        let outcome = world.run_until("the new messages", World::all_have_ended);
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn members_that_go_by_notes_pass_over_what_nobody_wants_at_once() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        world.plan.forbids_asking = Some(1);
        world.set_up();
        world.subscriptions = vec![[("A", Filter::tags("a").unwrap())].into()];
        world.agenda.retain(|_, due| matches!(due, Happening::Join | Happening::Produce(_)));
        let end = world.now + ms(15_000);
        world.run_until("the traffic", |world| world.now >= end).unwrap();
        let most = world.ledger.sent.iter().map(|sent| sent.touched_by.len()).max();
        assert!((Some(1)..Some(20)).contains(&most), "seed {seed}: a message was popped {most:?} times");
    }
}

#[test]
fn an_ordered_message_that_lapses_with_an_earlier_one_waits_for_its_own_renewal() {
    for seed in 0..8 {
        let mut world = starting_together(seed, Plant::None);
        (world.plan.ordering, world.plan.queues, world.has_faults) = ("queue", 1, false);
        for (name, value) in [("ordering", "queue"), ("batch_size", "4"), ("invisible_time_ms", "3000")] {
            world.plan.set(name, value);
        }
        world.set_up_topics();
        world.start_member();
        world.run_until("the group to be placed", |world| !world.begun.is_empty()).unwrap();
        world.happen(Happening::Produce(40));
        world.shake();
        world.put_off(ms(3500), |due| matches!(due, Happening::Handled(_, batch) if batch.len() > 1));
        let busy = Fault::Fail { code: SYSTEM_BUSY, remark: "busy".into() };
        world.cluster.script("broker-a", CHANGE_MESSAGE_INVISIBLETIME, 100, busy).unwrap();
        world.put_off(ms(2500), |due| is_request(due, CHANGE_MESSAGE_INVISIBLETIME));
        let end = world.now + ms(3000);
        let outcome = world.run_until("the renewal", |world| world.now >= end);
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn a_topic_that_is_made_again_during_the_search_for_the_start_is_read_whole() {
    for seed in 0..24 {
        let mut world = starting_together(seed, Plant::None);
        (world.plan.members, world.plan.messages) = (1, 0);
        world.cluster.script("broker-a", PULL_MESSAGE, 100, Fault::Delay(ms(700))).unwrap();
        world.set_up();
        world.agenda.retain(|_, due| matches!(due, Happening::Join));
        let remade_at = world.now + ms(2000 + 100 * seed);
        world.run_until("the search", |world| world.now >= remade_at).unwrap();
        world.begun.insert("A".into());
        world.follow_up(Sequel::Upheaval(Upheaval::RemakeTopic));
        world.has_faults = false;
        let is_over = |world: &World| world.now >= remade_at + ms(2000) && world.all_have_ended();
        world.run_until("the new messages", is_over).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

/// The broker is slow to answer their first pulls.
pub fn start_slowly_together(seed: u64, plant: Plant) -> Result<(), String> {
    let mut world = starting_together(seed, plant);
    // With one slow pull, its member is still searching while the others pop.
    let (slow_pulls, delay) = if seed.is_multiple_of(2) { (100, ms(700)) } else { (1, ms(2500)) };
    world.cluster.script("broker-a", PULL_MESSAGE, slow_pulls, Fault::Delay(delay)).unwrap();
    world.run()
}
