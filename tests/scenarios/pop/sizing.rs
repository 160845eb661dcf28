//! A member takes only what can start.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use super::*;

#[test]
fn a_callback_takes_what_its_free_workers_and_its_bound_in_flight_allow() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..100);
        let member = site.subscriber(&queue.topic, "model=pop concurrency=3");
        let latch = member.handle_after_latch();
        assert_stays_hidden(site, 3);
        member.set("in_flight_max_messages", "5").unwrap();
        member.set("concurrency", "8").unwrap();
        assert_stays_hidden(site, 5);
        member.wait_for_queue(&row_of(&queue), json!({"in_flight_messages": 5, "lag": 100}));
        latch.open();
        member.expect(0..100);
        wait_for_hidden(site, 0);
    });
}

#[test]
fn a_program_that_polls_takes_nothing_before_it_asks() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..40);
        let member = site.subscriber(&queue.topic, "model=pop");
        member.wait_for_queues(2);
        assert_stays_hidden(site, 0);
        let first = member.take(1);
        assert_stays_hidden(site, 1);
        member.end(&first, Outcome::Ack);
        assert_eq!(sorted(member.consume(39)), list(1..40));
    });
}

#[test]
fn batches_fill_and_are_acknowledged_together() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let member = site
            .subscriber(&queue.topic, "model=pop batch_size=20 batch_wait_ms=10min invisible_time_ms=10min");
        for first in [0, 20, 40] {
            site.send(&queue, first..first + 20);
            let batch: Vec<_> = member.batch().into_iter().collect();
            assert_eq!(sorted(numbers(&batch)), list(first..first + 20));
            member.end(&batch, Outcome::Ack);
            wait_for_hidden(site, 0);
        }
        assert_eq!((requests(site, BATCH_ACK), requests(site, ACK)), (3, 0));
    });
}

#[test]
fn each_rate_holds_the_popping_back_and_changes_while_running() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..30);
        for option in ["rate_limit_messages", "topic_rate_limit_messages", "group_rate_limit_messages"] {
            let group = site.unused_name();
            let member = site.reader(
                &queue.topic,
                &format!("model=pop {option}=0.002 rate_burst_messages=1 group={group}"),
            );
            member.wait_for_queue(
                &row_of(&queue),
                json!({"state": "throttled", "limit": option, "held_messages": 0}),
            );
            wait_until("nothing to be out", || site.mock().hidden_count(&group).unwrap() == 0);
            assert_eq!(member.numbers(), [0]);
            let began = Instant::now();
            member.set(option, "100").unwrap();
            member.expect(0..30);
            assert!(
                began.elapsed() >= ms(250) && are_first_attempts(&member),
                "{option}: {:?}",
                began.elapsed()
            );
        }
    });
}

#[test]
fn the_budget_holds_when_messages_turn_out_larger_than_those_before() {
    const BUDGET: u64 = 200_000;
    on_both_pop_engines(|site| {
        let queues = site.queues(&site.topic(4), 4);
        site.send(&queues[0], 0..50);
        let options = format!("model=pop concurrency=32 memory_budget_bytes={BUDGET}");
        let (member, most) = (site.subscriber(&queues[0].topic, &options), Arc::new(AtomicU64::new(0)));
        let (consumer, own) = (member.weak(), most.clone());
        member.handle(move |_| {
            let stats: Value = serde_json::from_str(&consumer.upgrade().unwrap().stats().unwrap()).unwrap();
            own.fetch_max(stats["memory_used_bytes"].as_u64().unwrap(), SeqCst);
            Outcome::Ack
        });
        member.expect(0..50);
        for (queue, first) in queues[..4].iter().zip([50, 58, 66, 74]) {
            site.send_sized(queue, first..first + 8, 40_000);
        }
        member.expect(0..82);
        assert!((40_000..=BUDGET).contains(&most.load(SeqCst)) && are_first_attempts(&member), "{most:?}");
        site.send_sized(&queues[0], 82..83, 300_000);
        member.expect(0..83);
    });
}

#[test]
fn auto_concurrency_grows_under_a_backlog_that_the_member_does_not_hold() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3000);
        let member =
            site.subscriber(&queue.topic, "model=pop concurrency=auto concurrency_min=2 concurrency_max=2");
        member.handle(|_| {
            std::thread::sleep(ms(50));
            Outcome::Ack
        });
        member.wait_for_gauges(json!({"concurrency": 2, "in_flight_batches": 2}));
        member.set("concurrency_max", "16").unwrap();
        wait_until("more workers", || member.gauge("/in_flight_batches") > 5);
    });
}

#[test]
fn auto_concurrency_backs_off_in_an_outage_and_fills_no_dead_letter_topic() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..500);
        let (member, mended) =
            (site.subscriber(&queue.topic, "model=pop concurrency=auto max_retries=4"), Latch::default());
        let own = mended.clone();
        member.handle(move |_| if own.is_open() { Outcome::Ack } else { Outcome::Retry });
        member.wait_for_gauges(json!({"backing_off": true}));
        mended.open();
        member.wait_for_gauges(
            json!({"backing_off": false, "totals": {"acknowledged": 500, "dead_lettered": 0}}),
        );
    });
}

#[test]
fn a_slow_topic_leaves_a_worker_to_the_other() {
    on_both_pop_engines(|site| {
        let (slow, free) = (site.queue(), site.queue());
        site.send(&slow, 0..20);
        let (member, latch) = (site.subscriber(&slow.topic, "model=pop concurrency=3"), Latch::default());
        member.subscribe(&free.topic, "*").unwrap();
        let own = latch.clone();
        member.handle(move |batch| {
            if number(&batch[0]) < 20 {
                own.wait();
            }
            Outcome::Ack
        });
        member.wait_for_seen(2);
        site.send(&free, 20..60);
        member.wait_for_seen(42);
        latch.open();
        member.expect(0..60);
    });
}
