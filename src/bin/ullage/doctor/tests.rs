//! Real clusters show that faults are found. These are the cases that only look like one.

use ullage::GroupStatus;

use super::*;
use crate::watch::scene::{group, popping, watch};

fn kinds(watch: &Watch) -> Vec<&'static str> {
    examine(watch, 250.0).iter().map(|finding| finding.kind).collect()
}

fn steady(status: GroupStatus) -> Vec<&'static str> {
    kinds(&watch(status, |_| (50, 50)))
}

#[test]
fn a_rebalance_under_way_is_no_fault() {
    let mut moving = group(2, 4);
    moving.queues[0].owners.clear();
    moving.queues[1].owners.push("m0".into());
    let mut watch = watch(moving, |_| (0, 0));
    assert_eq!(kinds(&watch), ["unowned_queue", "doubly_owned_queue"]);
    watch.push(group(2, 4));
    assert_eq!(kinds(&watch), [""; 0]);
}

#[test]
fn the_queues_of_a_silent_member_are_not_called_unowned() {
    let mut status = group(2, 2);
    status.members[0].error = Some("timed out".into());
    status.members[0].topics = Vec::new();
    status.queues[0].owners.clear();
    assert_eq!(steady(status), ["silent_member"]);
}

#[test]
fn in_broadcast_every_member_reads_every_queue() {
    let mut status = group(3, 4);
    status.broadcast = true;
    status.queues.iter_mut().for_each(|queue| queue.owners = vec!["m0".into(), "m1".into(), "m2".into()]);
    assert_eq!(steady(status), [""; 0]);
}

#[test]
fn the_order_of_tags_is_no_difference() {
    let with = |filters: [&str; 2]| {
        let mut status = group(2, 4);
        status
            .members
            .iter_mut()
            .zip(filters)
            .for_each(|(member, filter)| member.topics[0].filter = filter.into());
        steady(status)
    };
    assert_eq!(with(["a||b", " b || a"]), [""; 0]);
    assert_eq!(with(["a||b", "a"]), ["different_subscriptions"]);
}

#[test]
fn only_a_remainder_that_matters_is_reported() {
    assert_eq!(steady(group(5, 64)), [""; 0]);
    let findings = examine(&watch(group(5, 8), |_| (0, 0)), 250.0);
    assert!(findings[0].advice.starts_with("Run 4 or 8 members"), "{findings:?}");
}

#[test]
fn javas_wait_for_a_message_is_not_a_slow_pull() {
    let mut status = group(1, 1);
    status.members[0].topics[0].pull_ms = 5000.0;
    assert_eq!(steady(status.clone()), [""; 0]);
    status.queues[0].max_offset = 10_000;
    assert_eq!(steady(status), ["slow_pulls"]);
}

#[test]
fn a_few_messages_in_one_queue_do_not_make_it_hot() {
    let with = |rate| kinds(&watch(group(2, 4), |id| if id == 0 { (rate, rate) } else { (1, 1) }));
    assert_eq!(with(10), [""; 0]);
    assert_eq!(with(100), ["hot_queue"]);
}

#[test]
fn an_offset_may_rest_behind_messages_that_a_filter_drops() {
    let after = |age_ms| {
        let mut status = group(1, 1);
        status.members[0].topics[0].filter = "paid".into();
        status.queues[0].max_offset = 9;
        status.queues[0].lag_ms = Some(age_ms);
        kinds(&watch(status, |_| (0, 0)))
    };
    assert_eq!(after(15_000), [""; 0]);
    assert_eq!(after(90_000), ["stuck_offset"]);
}

#[test]
fn a_repeated_id_and_an_offline_group_are_named() {
    let mut status = group(1, 1);
    status.members[0].connections = 2;
    assert_eq!(steady(status), ["repeated_id"]);
    assert_eq!(steady(group(0, 4)), ["no_members"]);
}

#[test]
fn pop_members_need_no_queues_but_must_not_share_them_with_an_owner() {
    assert_eq!(steady(popping(group(8, 2))), [""; 0]);
    let mut status = popping(group(3, 4));
    assert_eq!(kinds(&watch(status.clone(), |id| if id == 0 { (100, 100) } else { (1, 1) })), [""; 0]);
    status.members[0].topics[0].pop = false;
    status.queues[0].owners.push("m0".into());
    assert_eq!(steady(status), ["mixed_models"]);
}

#[test]
fn a_popped_queue_may_rest_while_the_members_work_on_another() {
    let with_backlogs = |backlogs: [i64; 2], finished| {
        let mut status = popping(group(1, 2));
        status.queues.iter_mut().zip(backlogs).for_each(|(queue, backlog)| queue.max_offset = backlog);
        kinds(&watch(status, |id| if id == 0 { (0, 0) } else { (finished, finished) }))
    };
    assert_eq!(with_backlogs([9, 900], 5), [""; 0]);
    assert_eq!(with_backlogs([9, 900], 0), ["stuck_offset"]);
    assert_eq!(with_backlogs([9, 0], 5), ["stuck_offset"]);
}

#[test]
fn a_pop_retry_topic_matters_only_while_messages_rest_in_it() {
    let with_backlog = |backlog| {
        let mut status = group(1, 2);
        let retries = &mut status.queues[1];
        (retries.topic, retries.pop_retries_of) = ("%RETRY%G_T".into(), Some("T".into()));
        (retries.max_offset, retries.lag, retries.owners) = (backlog, backlog as u64, Vec::new());
        kinds(&watch(status, |_| (0, 0)))
    };
    assert_eq!(with_backlog(0), [""; 0]);
    assert_eq!(with_backlog(3), ["unread_pop_retries"]);
}

#[test]
fn a_skip_is_offered_only_for_a_message_that_an_owner_of_ours_has_not_finished() {
    let commands = |state: Option<&str>| {
        let mut status = group(1, 1);
        status.group = "a|b".into();
        let queue = &mut status.queues[0];
        (queue.committed_offset, queue.max_offset, queue.held_messages) = (4, 9, 5);
        queue.state = state.map(String::from);
        examine(&watch(status, |_| (0, 0)), 250.0).remove(0).commands
    };
    assert_eq!(commands(Some("flowing")), ["ullage skip -g 'a|b' -t T --queue a:0 --offset 4"]);
    assert_eq!([commands(Some("paused")), commands(None)].concat(), [""; 0]);
}
