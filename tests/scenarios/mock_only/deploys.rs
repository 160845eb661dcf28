//! Subscriptions that differ among members who may not ask each other, as under ACL 2.0 without `Get`.

use super::{NO_PERMISSION, RUNNING_INFO};
use crate::support::*;

const BROKERS: [&str; 2] = ["broker-a", "broker-b"];

fn without_asking(scenario: impl Fn(&Site, &str) + Sync) {
    on_mocks(|site| {
        for broker in BROKERS {
            site.mock().fail_next(broker, RUNNING_INFO, u32::MAX, NO_PERMISSION, "scripted").unwrap();
        }
        scenario(site, &site.topic(1));
    });
}

fn reader_of(site: &Site, topic: &str, tags: &str) -> Member {
    let member = site.member("");
    member.subscribe(topic, tags).unwrap();
    member.handle(|_| Outcome::Ack);
    member
}

/// Sends the numbers below 12 over both brokers, with the tags `a`, `b` and `c` in turn.
fn send(site: &Site, topic: &str) {
    for (queue, numbers) in site.queues(topic, 1).iter().zip([0..6, 6..12]) {
        site.send_with(queue, numbers, |n, message| message.tags(["a", "b", "c"][n as usize % 3]));
    }
}

fn wait_for_commits(site: &Site, topic: &str) {
    site.queues(topic, 1).iter().for_each(|queue| site.wait_for_commit(queue, 6));
}

#[test]
fn a_wider_member_gets_every_queue_until_it_is_withdrawn() {
    without_asking(|site, topic| {
        let old = reader_of(site, topic, "a");
        old.wait_for_queues(2);
        let new = reader_of(site, topic, "a || b");
        old.wait_for_error(ErrorCode::GroupMisconfigured, "a || b");
        new.wait_for_error(ErrorCode::GroupMisconfigured, "a || b");
        wait_for_shares(&[&old, &new], &[0, 2]);
        send(site, topic);
        new.expect((0..12).filter(|n| n % 3 < 2));
        wait_for_commits(site, topic);
        new.finish();
        old.wait_for_queues(2);
    });
}

#[test]
fn a_running_member_is_followed_as_it_widens_its_filter_and_its_peer_catches_up() {
    without_asking(|site, topic| {
        let [old, new] = ["a", "a"].map(|tags| reader_of(site, topic, tags));
        wait_for_shares(&[&old, &new], &[1, 1]);
        new.subscribe(topic, "a || b").unwrap();
        wait_for_shares(&[&old, &new], &[0, 2]);
        send(site, topic);
        new.expect((0..12).filter(|n| n % 3 < 2));
        old.subscribe(topic, "a || b").unwrap();
        wait_for_shares(&[&old, &new], &[1, 1]);
    });
}

#[test]
fn a_filter_too_long_to_be_spelled_out_holds_the_queues_until_its_peer_leaves() {
    without_asking(|site, topic| {
        let old = reader_of(site, topic, "a");
        let new = reader_of(site, topic, &format!("a || b || {}", "x".repeat(8000)));
        old.wait_for_error(ErrorCode::GroupMisconfigured, "cannot be read");
        send(site, topic);
        new.wait_for_seen(4);
        old.finish();
        new.expect((0..12).filter(|n| n % 3 < 2));
    });
}

#[test]
fn members_that_leave_no_note_hold_nothing_up_for_good() {
    without_asking(|site, topic| {
        let ids = ["127.0.0.1@java", "127.0.0.1@last-release#000000000000beef@ullage1.fixed.100."];
        let _peers = ids.map(|id| BROKERS.map(|broker| site.register_at(broker, id, topic)));
        send(site, topic);
        let member = site.member("allocation=fixed fixed_queues=broker-a:0,broker-b:0");
        member.subscribe(topic, "a").unwrap();
        member.handle(|_| Outcome::Ack);
        member.expect([0, 3, 6, 9]);
        wait_for_commits(site, topic);
    });
}
