//! Where a group starts, and offsets that lie outside their queue.

use crate::support::*;

#[test]
fn a_stored_offset_counts_for_more_than_the_start() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let first = site.subscriber(&queue.topic, "from=first");
        assert_eq!(first.consume(4), list(0..4));
        first.finish();
        assert_eq!(site.subscriber(&queue.topic, "from=last").consume(6), list(4..10));
    });
}

#[test]
fn from_last_skips_history_and_says_how_much() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        time_between_messages();
        let member = site.reader(&queue.topic, "from=last");
        site.wait_for_commit(&queue, 10);
        site.send(&queue, 10..15);
        member.expect(10..15);
        member.wait_for_event(EventKind::Log, "passes over 10 messages");
    });
}

#[test]
fn from_a_time_starts_at_the_first_message_since() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..37);
        let time = time_between_messages();
        site.send(&queue, 37..50);
        let member = site.reader(&queue.topic, &format!("from={time}"));
        site.wait_for_commit(&queue, 50);
        member.expect(37..50);
    });
}

#[test]
fn two_members_that_start_together_replay_no_history() {
    everywhere(|site| {
        let topic = site.topic(4);
        let queues = site.queues(&topic, 4);
        let end = site.send_to_each(&queues, 0, 5);
        time_between_messages();
        let (one, other) = (site.reader(&topic, "from=last"), site.reader(&topic, "from=last"));
        time_between_messages();
        let last = site.send_to_each(&queues, end, 5);
        queues.iter().for_each(|queue| site.wait_for_commit(queue, 10));
        assert_eq!(sorted([one.numbers(), other.numbers()].concat()), list(end..last));
    });
}

#[test]
fn of_members_that_start_a_group_together_the_first_to_subscribe_counts() {
    for model in ["model=clustering", "model=pop"] {
        on_mock_5(|site| {
            let queue = site.queue();
            site.send(&queue, 0..3);
            time_between_messages();
            let options = format!("{model} from=last");
            let slow = site.member(&options);
            slow.leave(PATIENCE).unwrap();
            slow.subscribe(&queue.topic, "*").unwrap();
            time_between_messages();
            site.send(&queue, 3..6);
            time_between_messages();
            let quick = site.reader(&queue.topic, &options);
            time_between_messages();
            site.send(&queue, 6..9);
            quick.expect(6..9);
            quick.finish();
            slow.rejoin().unwrap();
            assert_eq!(sorted(slow.consume(6)), list(3..9));
        });
    }
}

fn add_queues_with_messages(site: &Site, topic: &str) {
    site.resize(topic, 2);
    site.send(&Queue::new(topic, "broker-a", 1), 0..2);
    site.send(&Queue::new(topic, "broker-b", 1), 2..3);
}

#[test]
fn a_queue_added_later_is_read_from_its_beginning() {
    everywhere(|site| {
        let topic = site.topic(1);
        let member = site.reader(&topic, "from=last");
        member.wait_for_queues(2);
        add_queues_with_messages(site, &topic);
        member.set("route_refresh_interval_ms", "100").unwrap();
        member.expect(0..3);
    });
}

#[test]
fn a_queue_added_while_the_group_was_stopped_is_read_from_its_beginning() {
    everywhere(|site| {
        let topic = site.topic(1);
        let first = site.reader(&topic, "from=last");
        first.wait_for_queues(2);
        first.finish();
        add_queues_with_messages(site, &topic);
        time_between_messages();
        // A proxy gives the old route for a while.
        let refresh = if site.has_proxy() { "route_refresh_interval_ms=500" } else { "" };
        site.reader(&topic, &format!("from=last {refresh}")).expect(0..3);
    });
}

#[test]
fn an_offset_past_the_end_is_reported_and_counts_as_none() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        site.store_offset(&queue, 500);
        let member = site.reader(&queue.topic, "");
        member.wait_for_error(ErrorCode::OffsetOutOfRange, "500");
        site.wait_for_commit(&queue, 5);
        site.send(&queue, 5..8);
        member.expect(0..8);
    });
}
