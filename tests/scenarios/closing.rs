//! What `close` does and reports.

use std::time::Instant;

use crate::support::*;

#[test]
fn close_waits_for_handlers_then_commits_and_unregisters() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..20);
        let member = site.subscriber(&queue.topic, "concurrency=4 commit_interval_ms=10min");
        let latch = member.handle_after_latch();
        member.wait_for_seen(4);
        std::thread::scope(|scope| {
            let closers = [(); 2].map(|()| scope.spawn(|| member.close(PATIENCE)));
            member.wait_for_gauges(json!({"state": "closing"}));
            member.wait_for_queue(&queue, json!({"state": "draining"}));
            site.wait_for_listed(&[member.client_id().unwrap()]);
            latch.open();
            closers.into_iter().for_each(|closer| closer.join().unwrap().unwrap());
        });
        assert_eq!(site.committed(&queue), Some(4));
        site.wait_for_listed(&[]);
        member.expect(0..4);
        assert_eq!(member.gauges()["state"], "closed");
        assert_fails(member.subscribe(&queue.topic, "*"), ErrorCode::Closed, "closed");
    });
}

#[test]
fn close_gives_up_on_a_stuck_handler_and_says_what_was_left() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let (member, latch) = (site.subscriber(&queue.topic, ""), Latch::default());
        let own = latch.clone();
        member.handle(move |batch| {
            if number(&batch[0]) == 6 {
                own.wait();
            }
            Outcome::Ack
        });
        member.wait_for_queue(&queue, json!({"committed_offset": 6, "held_messages": 1}));
        let began = Instant::now();
        let left = "1 messages unsettled and 3 finished";
        // It returns while the latch is shut, so it did not wait for the handler.
        wait_until("the close", || member.close(ms(1000)).unwrap_err().code() != ErrorCode::TimedOut);
        assert!(began.elapsed() >= ms(700));
        assert_fails(member.close(ms(0)), ErrorCode::DrainTimeout, left);
        latch.open();
        assert_eq!(site.subscriber(&queue.topic, "").consume(4), list(6..10));
    });
}

#[test]
fn polls_serve_the_drain_of_a_close_that_does_not_block() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "");
        let messages = member.take(4);
        member.begin_close(PATIENCE).unwrap();
        member.end(&messages[2..], Outcome::Ack);
        member.end(&messages[..2], Outcome::Release);
        // They lie below finished work, so they would make that repeat.
        assert_eq!(member.consume(2), [0, 1]);
        assert_fails(member.poll(PATIENCE), ErrorCode::Closed, "closed");
        member.finish();
        assert_eq!(site.committed(&queue), Some(4));
    });
}

#[test]
fn a_callback_may_close_its_own_consumer() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "concurrency=1");
        let own = member.weak();
        member.handle(move |_| {
            own.upgrade().unwrap().close(PATIENCE).unwrap();
            Outcome::Ack
        });
        member.wait_for_gauges(json!({"state": "closed"}));
        member.finish();
        assert_eq!((member.numbers(), site.committed(&queue)), (vec![0], Some(1)));
    });
}

#[test]
fn a_retry_just_before_the_close_is_stored_for_the_next_member() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let first = site.subscriber(&queue.topic, "");
        first.end(&first.take(1), Outcome::Retry);
        first.finish();
        let again = site.subscriber(&queue.topic, "from=last").one();
        assert_eq!((number(&again), again.attempt()), (0, 2));
    });
}

#[test]
fn a_close_does_not_wait_out_the_pause_of_an_ordered_retry() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "ordering=queue retry_pause_ms=1h drain_timeout_ms=1h");
        member.consume(1);
        member.end(&member.take(1), Outcome::Retry);
        member.begin_close(std::time::Duration::MAX).unwrap();
        member.wait_for_gauges(json!({"state": "closed"}));
        member.finish();
        assert_eq!(site.committed(&queue), Some(1));
    });
}

#[test]
fn dropping_a_consumer_takes_it_out_of_the_group_and_frees_its_callback() {
    everywhere(|site| {
        let (topic, owned) = (site.topic(1), std::sync::Arc::new(Outcome::Ack));
        let (consumer, watched) =
            (ullage::Consumer::new(&site.config("")).unwrap(), std::sync::Arc::downgrade(&owned));
        consumer.subscribe(&topic, "*").unwrap();
        consumer.start(move |_| *owned).unwrap();
        wait_until("the member to join", || site.listed().len() == 1);
        drop(consumer);
        wait_until("the member to go", || site.listed().is_empty() && watched.strong_count() == 0);
    });
}

#[test]
fn a_paused_member_closes_without_waiting_for_messages_that_it_will_not_deliver() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "drain_timeout_ms=1h");
        let held = member.take(2);
        member.pause(Scope::All).unwrap();
        member.end(&held[..1], Outcome::Release);
        member.end(&held[1..], Outcome::Ack);
        member.begin_close(std::time::Duration::MAX).unwrap();
        member.wait_for_gauges(json!({"state": "closed"}));
        assert_fails(member.close(PATIENCE), ErrorCode::DrainTimeout, "1 finished");
    });
}

#[test]
fn a_consumer_that_its_own_callback_drops_commits_that_callbacks_result() {
    let commits = |site: &Site| {
        let queue = site.queue();
        let consumer = ullage::Consumer::new(&site.config("commit_interval_ms=10min")).unwrap();
        let owner = std::sync::Arc::new(std::sync::Mutex::new(None));
        let (own, watched) = (owner.clone(), std::sync::Arc::downgrade(&owner));
        consumer.subscribe(&queue.topic, "*").unwrap();
        let drop_and_acknowledge = move |_: &mut ullage::Batch| {
            drop(own.lock().unwrap().take());
            Outcome::Ack
        };
        consumer.start(drop_and_acknowledge).unwrap();
        *owner.lock().unwrap() = Some(consumer);
        drop(owner);
        let began = Instant::now();
        site.send(&queue, 0..1);
        wait_until("the callback to be freed", || watched.strong_count() == 0);
        site.wait_for_listed(&[]);
        let has_committed = site.committed(&queue) == Some(1);
        assert!(has_committed || began.elapsed() > ms(700), "the drop had time, and did not commit");
        has_committed
    };
    // A drop has only a second, which a busy machine can miss.
    everywhere(|site| wait_until("a drop that commits", || commits(site)));
}
