//! Pausing, closing, and what a member tells of itself.

use super::*;

/// A member that holds three messages for a batch that will not fill.
fn member_with_unstarted_messages(site: &Site, queue: &Queue) -> Member {
    site.send(queue, 0..3);
    let member =
        site.reader(&queue.topic, "model=pop batch_size=10 batch_wait_ms=10min invisible_time_ms=10min");
    member.wait_for_queue(&row_of(queue), json!({"held_messages": 3}));
    member
}

#[test]
fn a_pause_gives_back_what_has_not_started_at_no_cost() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let paused = member_with_unstarted_messages(site, &queue);
        paused.pause(Scope::All).unwrap();
        let other = site.reader(&queue.topic, "model=pop");
        other.expect(0..3);
        assert!(are_first_attempts(&other) && paused.seen().is_empty());
        paused.wait_for_queue(&row_of(&queue), json!({"state": "paused", "held_messages": 0}));
    });
}

#[test]
fn closing_gives_back_what_has_not_started_at_no_cost() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let other = site.subscriber(&queue.topic, "model=pop");
        other.wait_for_queues(2);
        let closing = member_with_unstarted_messages(site, &queue);
        closing.finish();
        other.handle(|_| Outcome::Ack);
        other.expect(0..3);
        assert!(are_first_attempts(&other) && closing.seen().is_empty());
    });
}

#[test]
fn closing_waits_for_running_handlers_and_acknowledges_their_messages() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "model=pop concurrency=2");
        let latch = member.handle_after_latch();
        member.wait_for_seen(2);
        std::thread::scope(|scope| {
            scope.spawn(|| member.finish());
            member.wait_for_queue(&row_of(&queue), json!({"state": "draining"}));
            latch.open();
        });
        assert_eq!((member.numbers(), hidden(site), returned(site, &queue.topic)), (vec![0, 1], 0, 0));
    });
}

#[test]
fn a_paused_queue_or_topic_waits_while_the_rest_flows() {
    on_both_pop_engines(|site| {
        let (queues, other) = (site.queues(&site.topic(2), 2), site.queue());
        let member = site.reader(&queues[0].topic, "model=pop");
        member.subscribe(&other.topic, "*").unwrap();
        member.wait_for_queues(6);
        member.pause(Scope::Queue(&queues[0])).unwrap();
        member.pause(Scope::Topic(&other.topic)).unwrap();
        site.send(&other, 40..50);
        site.send_to_each(&queues, 0, 10);
        member.expect(10..40);
        member.resume(Scope::Queue(&queues[0])).unwrap();
        member.expect(0..40);
        member.resume(Scope::Topic(&other.topic)).unwrap();
        member.expect(0..50);
        assert!(are_first_attempts(&member));
    });
}

#[test]
fn statistics_and_health_follow_the_work_and_a_brokers_refusals() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send_sized(&queue, 0..10, 100);
        let member = site.reader(&queue.topic, "model=pop");
        member.wait_for_gauges(
            json!({"totals": {"delivered": 10, "acknowledged": 10}, "memory_used_bytes": 0}),
        );
        member.wait_for_queue(&row_of(&queue), json!({"state": "flowing", "lag": 0, "held_messages": 0}));
        assert!(member.health().ready && member.metrics().unwrap().contains(&queue.topic));

        ["broker-a", "broker-b"]
            .iter()
            .for_each(|broker| site.mock().set_topic(broker, &queue.topic, 1, 1, 2).unwrap());
        wait_until("the member not to be ready", || !member.health().ready);
        assert!(
            member.health().live && member.health().problems.iter().any(|it| it.text.contains(&queue.topic))
        );
        site.resize(&queue.topic, 1);
        site.send(&queue, 10..11);
        member.expect(0..11);
        wait_until("the member to be ready", || member.health().ready);
    });
}
