//! Limits on work in flight, fair turns, batches, and adaptive concurrency.

use std::time::Instant;

use crate::support::*;

#[test]
fn each_limit_on_work_in_flight_holds_names_itself_and_changes_while_running() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..20);
        for option in ["in_flight_max_messages", "topic_in_flight_max_messages", "concurrency"] {
            let member = site.subscriber(&queue.topic, &format!("{option}=3 group={}", site.unused_name()));
            let held = member.take(3);
            member.wait_for_queue(
                &queue,
                json!({"state": "throttled", "limit": option, "in_flight_messages": 3}),
            );
            assert_eq!(member.topic_gauges(&queue.topic)["in_flight_messages"], 3);
            member.end(&held[1..2], Outcome::Ack);
            member.set(option, "5").unwrap();
            assert_eq!(numbers(&member.take(3)), [3, 4, 5]);
            member.assert_nothing_comes();
            member.wait_for_gauges(json!({"in_flight_messages": 5}));
        }
    });
}

#[test]
fn topics_take_turns_by_weight_and_queues_evenly() {
    everywhere(|site| {
        let (heavy, light) = (site.queue(), site.topic(1));
        let mut queues = site.queues(&light, 1);
        queues.push(heavy.clone());
        site.send_to_each(&queues, 0, 100);
        let member = site.subscriber(&light, &format!("topic_weight={}=3", heavy.topic));
        member.subscribe(&heavy.topic, "*").unwrap();
        queues.iter().for_each(|queue| drop(member.wait_for_queue(queue, json!({"held_messages": 100}))));
        let counts =
            |numbers: Vec<u32>| [0, 1, 2].map(|at| numbers.iter().filter(|n| *n / 100 == at).count());
        assert_eq!(counts(member.consume(80)), [10, 10, 60]);
        member.set("topic_weight", "1").unwrap();
        assert_eq!(counts(member.consume(40)), [10, 10, 20]);
    });
}

#[test]
fn a_batch_closes_by_count_bytes_or_time() {
    everywhere(|site| {
        let queue = site.queue();
        site.send_sized(&queue, 0..4, 1000);
        let member = site.subscriber(&queue.topic, "batch_size=5 batch_wait_ms=10min");
        member.wait_for_queue(&queue, json!({"held_messages": 4}));
        member.assert_nothing_comes();
        site.send_sized(&queue, 4..10, 1000);
        assert_eq!(numbers(&member.batch()), list(0..5));

        member.set("batch_max_bytes", "2500").unwrap();
        assert_eq!(numbers(&member.batch()), list(5..8));

        member.wait_for_queue(&queue, json!({"held_messages": 10}));
        member.set("batch_wait_ms", "300").unwrap();
        let began = Instant::now();
        assert_eq!(numbers(&member.batch()), [8, 9]);
        assert!(began.elapsed() >= ms(300));
    });
}

#[test]
fn a_batch_that_is_still_filling_does_not_hold_up_a_close() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2);
        let member = site.reader(&queue.topic, "batch_size=5 batch_wait_ms=10min");
        member.wait_for_queue(&queue, json!({"held_messages": 2}));
        member.finish();
        assert_eq!(site.committed(&queue), Some(member.numbers().len() as i64));
    });
}

#[test]
fn auto_concurrency_grows_within_its_bounds() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2000);
        let member = site.subscriber(&queue.topic, "concurrency=auto concurrency_min=2 concurrency_max=2");
        member.handle(|_| {
            std::thread::sleep(ms(30));
            Outcome::Ack
        });
        member.wait_for_gauges(json!({"concurrency": 2, "in_flight_batches": 2}));
        member.set("concurrency_max", "6").unwrap();
        wait_until("more workers", || member.gauge("/in_flight_batches") > 3);
        member.set("concurrency_max", "3").unwrap();
        assert!((2..=3).contains(&member.gauge("/concurrency")));
    });
}

#[test]
fn auto_concurrency_backs_off_in_an_outage_and_fills_no_dead_letter_topic() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..500);
        let (member, mended) =
            (site.subscriber(&queue.topic, "concurrency=auto max_retries=4"), Latch::default());
        let own = mended.clone();
        member.handle(move |_| if own.is_open() { Outcome::Ack } else { Outcome::Retry });
        member.wait_for_gauges(json!({"backing_off": true}));
        member.wait_for_queue(&queue, json!({"state": "throttled", "limit": "back_off"}));
        let (began, before) = (Instant::now(), member.gauge("/totals/delivered") as usize);
        member.wait_for_seen(before + 4);
        assert!(
            before < 200 && began.elapsed() >= ms(100),
            "{before} failures, then probes in {:?}",
            began.elapsed()
        );
        mended.open();
        member.wait_for_gauges(
            json!({"backing_off": false, "totals": {"acknowledged": 500, "dead_lettered": 0}}),
        );
        assert!(!site.has_dead_letters());
    });
}

#[test]
fn a_lowered_batch_wait_applies_to_the_batch_that_is_waiting() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2);
        let member = site.subscriber(&queue.topic, "batch_size=5 batch_wait_ms=10min");
        member.wait_for_queue(&queue, json!({"held_messages": 2}));
        member.assert_nothing_comes();
        member.set("batch_wait_ms", "0").unwrap();
        assert_eq!(numbers(&member.batch()), [0, 1]);
    });
}

#[test]
fn auto_concurrency_grows_for_one_busy_topic_beside_an_idle_one() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2000);
        let member = site.subscriber(&site.topic(1), "concurrency=auto concurrency_min=1 concurrency_max=2");
        member.subscribe(&queue.topic, "*").unwrap();
        member.set("concurrency_max", "16").unwrap();
        member.handle(|_| {
            std::thread::sleep(ms(50));
            Outcome::Ack
        });
        wait_until("more handlers", || member.gauge("/in_flight_batches") >= 3);
    });
}

#[test]
fn a_queue_says_so_when_hung_handlers_have_taken_every_thread() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "concurrency=1 consume_timeout_ms=100");
        let latch = member.handle_after_latch();
        member.wait_for_error(ErrorCode::ConsumeTimeout, "offset 0");
        member.wait_for_queue(&queue, json!({"limit": "concurrency", "in_flight_messages": 0}));
        latch.open();
    });
}
