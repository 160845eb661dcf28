//! The limits on what a queue or a topic holds.

use crate::support::*;

#[test]
fn pulling_stops_at_the_count_and_resumes_when_it_is_raised() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..200);
        let member = site.subscriber(&queue.topic, "queue_max_messages=10");
        let mut held = Vec::new();
        for limit in [10, 75] {
            member.set("queue_max_messages", &limit.to_string()).unwrap();
            held.extend(member.take(limit - held.len()));
            member.wait_for_queue(&queue, json!({"state": "throttled", "limit": "queue_max_messages", "held_messages": limit, "lag": 200}));
        }
        let event = member.wait_for_event(EventKind::Throttled, "queue_max_messages");
        assert_eq!(event.queues(), std::slice::from_ref(&queue));
        member.end(&held[70..], Outcome::Ack);
        assert_eq!(numbers(&member.take(5)), list(75..80));
    });
}

#[test]
fn pulling_stops_within_a_message_of_the_bytes_and_resumes_when_they_are_raised() {
    everywhere(|site| {
        let queue = site.queue();
        site.send_sized(&queue, 0..100, 10_000);
        let member = site.subscriber(&queue.topic, "queue_max_bytes=50000");
        for limit in [50_000, 300_000] {
            member.set("queue_max_bytes", &limit.to_string()).unwrap();
            let held = || member.queue_gauges(&queue)["held_bytes"].as_u64();
            wait_until("the limit to be reached", || held() >= Some(limit));
            member.wait_for_queue(&queue, json!({"pull_limit": "queue_max_bytes"}));
            assert!(held() < Some(limit + 11_000), "{:?}", held());
        }
        assert_eq!(member.consume(100), list(0..100));
    });
}

#[test]
fn one_open_message_stops_delivery_at_the_span_and_is_named() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..200);
        let member = site.subscriber(&queue.topic, "queue_max_span=40");
        member.consume(3);
        let open = member.take(1);
        assert_eq!(member.consume(39), list(4..43));
        member.wait_for_queue(
            &queue,
            json!({"state": "throttled", "limit": "queue_max_span", "blocking_offset": 3, "span": 40}),
        );
        member.wait_for_event(EventKind::Throttled, "queue_max_span: offset");
        member.assert_nothing_comes();
        assert!(member.queue_gauges(&queue)["limited_ms"].as_u64() >= Some(200));

        member.set("queue_max_span", "50").unwrap();
        assert_eq!(member.consume(10), list(43..53));
        member.assert_nothing_comes();
        member.end(&open, Outcome::Ack);
        assert_eq!(member.consume(147), list(53..200));
    });
}

#[test]
fn a_limit_lowered_below_what_is_held_drops_nothing_and_admits_nothing() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..100);
        for option in ["queue_max_messages", "topic_max_messages", "in_flight_max_messages"] {
            let member = site.subscriber(&queue.topic, &format!("{option}=30 group={}", site.unused_name()));
            let held = member.take(30);
            member.set(option, "5").unwrap();
            member.end(&held[..25], Outcome::Ack);
            member.assert_nothing_comes();
            member.wait_for_queue(&queue, json!({"limit": option}));
            member.end(&held[25..], Outcome::Ack);
            assert_eq!(member.consume(70), list(30..100));
        }
    });
}

#[test]
fn a_topics_count_covers_all_its_queues_and_no_other_topic() {
    everywhere(|site| {
        let (topic, free) = (site.topic(2), site.queue());
        let queues = site.queues(&topic, 2);
        site.send_to_each(&queues, 0, 50);
        site.send(&free, 0..100);
        let member = site.subscriber(&topic, &format!("topic_max_messages={topic}=20"));
        member.subscribe(&free.topic, "*").unwrap();
        member.wait_for_queue(&free, json!({"held_messages": 100}));
        for limit in [20, 60] {
            member.set("topic_max_messages", &format!("{topic}={limit}")).unwrap();
            let held = || member.topic_gauges(&topic)["held_messages"].as_u64();
            wait_until("the limit to be reached", || held() >= Some(limit));
            queues.iter().for_each(|queue| {
                drop(member.wait_for_queue(queue, json!({"pull_limit": "topic_max_messages"})))
            });
            assert_eq!(held(), Some(limit));
        }
        member.set("topic_max_messages", "1").unwrap();
        assert_eq!(sorted(member.consume(300)), sorted((0..200).chain(0..100)));
    });
}

#[test]
fn pulls_keep_to_their_size_and_interval() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..20);
        let member = site.subscriber(&queue.topic, "pull_batch_size=3 pull_interval_ms=65s");
        assert_eq!(member.consume(3), [0, 1, 2]);
        member.assert_nothing_comes();
        member.set("pull_interval_ms", "0").unwrap();
        assert_eq!(member.consume(17), list(3..20));
    });
}

#[test]
fn a_topics_bytes_cover_all_its_queues() {
    everywhere(|site| {
        let topic = site.topic(1);
        let queues = site.queues(&topic, 1);
        site.send_sized(&queues[0], 0..50, 10_000);
        site.send_sized(&queues[1], 50..100, 10_000);
        let member = site.subscriber(&topic, "topic_max_bytes=100000");
        queues
            .iter()
            .for_each(|queue| drop(member.wait_for_queue(queue, json!({"pull_limit": "topic_max_bytes"}))));
        let held = || member.topic_gauges(&topic)["held_bytes"].as_u64().unwrap();
        wait_until("half of the limit to be held", || held() >= 50_000);
        assert!(held() < 111_000, "{}", held());
        member.set("topic_max_bytes", "0").unwrap();
        wait_until("all to be held", || held() > 1_000_000);
    });
}

#[test]
fn a_raised_topic_limit_never_blames_the_memory_budget() {
    everywhere(|site| {
        let topic = site.topic(2);
        site.send_to_each(&site.queues(&topic, 2), 0, 50);
        let member = site.subscriber(&topic, "topic_max_messages=20");
        member.wait_for_queues(4);
        for limit in [20, 60] {
            member.set("topic_max_messages", &limit.to_string()).unwrap();
            wait_until("the limit to be reached", || member.topic_gauges(&topic)["held_messages"] == limit);
        }
        member.finish();
        let events = member.events(EventKind::Throttled);
        assert!(events.iter().all(|event| event.text().ends_with("topic_max_messages")), "{events:?}");
    });
}

#[test]
fn a_stuck_queue_gives_up_the_room_that_it_took_while_it_was_alone() {
    everywhere(|site| {
        let topic = site.topic(1);
        let queues = site.queues(&topic, 1);
        site.send(&queues[0], 0..50);
        let member = site.subscriber(&topic, "ordering=queue topic_max_messages=20");
        let _never_settled = member.take(1);
        member.wait_for_queue(&queues[0], json!({"held_messages": 20}));
        site.send(&queues[1], 50..80);
        assert_eq!(member.consume(30), list(50..80));
    });
}
