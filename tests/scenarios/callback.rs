//! Receiving through a callback.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn a_callback_gives_each_message_of_a_batch_its_own_result() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..30);
        let member = site.subscriber(&queue.topic, "batch_size=8");
        member.handle(|batch| {
            for at in 0..batch.len() {
                match (number(&batch[at]) % 10, batch[at].attempt()) {
                    (3, 1) => batch.set_outcome(at, Outcome::Retry),
                    (5, _) => batch.set_outcome(at, Outcome::DeadLetter),
                    _ => {}
                }
            }
            Outcome::Ack
        });
        member.expect((0..30).chain([3, 13, 23]));
        assert_eq!(site.dead_letters(3), [5, 15, 25]);
        site.wait_for_commit(&queue, 30);
    });
}

#[test]
fn a_panic_in_the_callback_is_reported_and_means_retry() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, "concurrency=1");
        member.handle(|batch| {
            assert!(number(&batch[0]) != 2 || batch[0].attempt() > 1, "a panic on purpose");
            Outcome::Ack
        });
        member.expect([0, 1, 2, 2, 3, 4]);
        assert_eq!(member.attempts_at(2), [1, 2]);
        member.wait_for_event(EventKind::Error, "panicked");
        member.finish();
    });
}

#[test]
fn a_panic_in_the_event_callback_stops_neither_events_nor_the_close() {
    everywhere(|site| {
        let (topic, member) = (site.topic(1), site.bare_member(""));
        member.record_events(|_| panic!("a panic on purpose"));
        member.subscribe(&topic, "*").unwrap();
        let queues = member.wait_for_queues(2);
        member.finish();
        assert_eq!(member.told(EventKind::Revoked), queues);
    });
}

#[test]
fn concurrency_bounds_the_callbacks_and_changes_while_running() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..40);
        let member = site.subscriber(&queue.topic, "concurrency=3");
        let latch = member.handle_after_latch();
        for concurrency in [3, 7] {
            member.set("concurrency", &concurrency.to_string()).unwrap();
            member.wait_for_seen(concurrency as usize);
            member.wait_for_queue(&queue, json!({"state": "throttled", "limit": "concurrency"}));
            member.wait_for_gauges(json!({"concurrency": concurrency, "in_flight_batches": concurrency}));
            member.expect(0..concurrency);
        }
        latch.open();
        member.expect(0..40);
    });
}

#[test]
fn a_lowered_concurrency_idles_the_spare_threads() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..40);
        let member = site.subscriber(&queue.topic, "concurrency=8");
        let (latch, is_busy) = (Latch::default(), AtomicBool::new(false));
        let own = latch.clone();
        member.handle(move |batch| {
            own.wait();
            if number(&batch[0]) >= 8 {
                assert!(!is_busy.swap(true, SeqCst), "two callbacks ran at once");
                std::thread::sleep(ms(2));
                is_busy.store(false, SeqCst);
            }
            Outcome::Ack
        });
        member.expect(0..8);
        member.set("concurrency", "1").unwrap();
        latch.open();
        site.wait_for_commit(&queue, 40);
        member.wait_for_gauges(json!({"totals": {"acknowledged": 40, "retried": 0}}));
    });
}

#[test]
fn a_callback_that_outlasts_the_timeout_has_no_say() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let (member, latch) = (site.subscriber(&queue.topic, "consume_timeout_ms=500"), Latch::default());
        member.handle(move |batch| {
            if batch[0].attempt() == 1 {
                latch.wait();
                return Outcome::DeadLetter;
            }
            latch.open();
            Outcome::Ack
        });
        member.wait_for_gauges(json!({"totals": {"acknowledged": 1}}));
        member.finish();
        assert_eq!(member.attempts_at(0)[..2], [1, 2]);
        assert!(!site.has_dead_letters());
    });
}

#[test]
fn polls_and_callbacks_do_not_mix() {
    everywhere(|site| {
        let member = site.member("");
        member.handle(|_| Outcome::Ack);
        assert_fails(member.poll(ms(0)), ErrorCode::InvalidState, "callback");
        assert_fails(member.poll_event(ms(0)), ErrorCode::InvalidState, "callback");
        assert_fails(member.start(|_| Outcome::Ack), ErrorCode::InvalidState, "already");
        assert_fails(member.on_event(|_| {}), ErrorCode::InvalidState, "already");
    });
}

#[test]
fn other_threads_take_over_when_a_quick_handler_blocks() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..900);
        let member = site.subscriber(&queue.topic, "batch_size=10 concurrency=2");
        member.wait_for_queue(&queue, json!({"held_messages": 900}));
        let latch = Latch::default();
        let own = latch.clone();
        let handler = move |batch: &mut ullage::Batch| {
            if batch[0].offset() == 500 {
                own.wait();
            }
            Outcome::Ack
        };
        member.start(handler).unwrap();
        member.wait_for_gauges(json!({"totals": {"acknowledged": 890}}));
        latch.open();
    });
}
