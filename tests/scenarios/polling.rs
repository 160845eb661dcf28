//! Receiving by `poll`, and settling by token.

use std::time::{Duration, Instant};

use ullage::Token;

use crate::support::*;

#[test]
fn the_commit_stops_at_the_lowest_unsettled_message() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "");
        let messages = member.take(10);
        member.end(&messages[5..], Outcome::Ack);
        member.end(&messages[..4], Outcome::Ack);
        site.wait_for_commit(&queue, 4);
        member.wait_for_queue(
            &queue,
            json!({"committed_offset": 4, "offset": 4, "lag": 6, "in_flight_messages": 1}),
        );
        member.end(&messages[4..5], Outcome::Ack);
        site.wait_for_commit(&queue, 10);
        member.wait_for_gauges(
            json!({"totals": {"delivered": 10, "acknowledged": 10}, "in_flight_messages": 0}),
        );
    });
}

#[test]
fn each_outcome_has_its_effect() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..4);
        let member = site.subscriber(&queue.topic, "");
        let outcomes = [Outcome::Ack, Outcome::Retry, Outcome::RetryAfter(ms(1)), Outcome::DeadLetter];
        member
            .take(4)
            .into_iter()
            .zip(outcomes)
            .for_each(|(message, outcome)| member.end(&[message], outcome));
        site.wait_for_commit(&queue, 4);

        let again = member.take(2);
        assert_eq!(sorted(numbers(&again)), [1, 2]);
        for message in &again {
            assert_eq!((message.attempt(), message.topic()), (2, &*queue.topic));
            assert_eq!(message.queue().topic, format!("%RETRY%{}", site.group));
        }
        assert_eq!(site.dead_letters(1), [3]);
        member.wait_for_gauges(json!({"totals": {"acknowledged": 1, "retried": 2, "dead_lettered": 1}}));
    });
}

#[test]
fn a_released_message_comes_again_as_the_same_attempt() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "max_retries=0");
        let first = member.take(1);
        member.end(&first, Outcome::Release);
        let again = member.one();
        assert_eq!((again.queue(), again.offset(), again.attempt()), (&queue, 0, 1));
        assert_eq!(member.settle(&tokens(&first), Outcome::Ack).unwrap(), 0);
        member.end(&[again], Outcome::Ack);
        site.wait_for_commit(&queue, 1);
    });
}

#[test]
fn a_used_or_made_up_token_changes_nothing() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2);
        let member = site.subscriber(&queue.topic, "");
        let used = member.one().token();
        assert_eq!(member.settle(&[used, used], Outcome::Ack).unwrap(), 1);
        let open = member.take(1);
        let void = [used, Token(0), Token(u64::MAX), Token(open[0].token().0 + 1)];
        assert_eq!(member.settle(&void, Outcome::DeadLetter).unwrap(), 0);
        site.wait_for_commit(&queue, 1);
        member.end(&open, Outcome::Ack);
        member.finish();
        assert!(!site.has_dead_letters());
    });
}

#[test]
fn a_token_of_one_consumer_settles_nothing_in_another() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let other_group = format!("group={}", site.unused_name());
        let (one, other) = (site.subscriber(&queue.topic, ""), site.subscriber(&queue.topic, &other_group));
        let (of_one, of_other) = (one.take(1), other.take(1));
        assert_eq!(other.settle(&tokens(&of_one), Outcome::Ack).unwrap(), 0);
        other.end(&of_other, Outcome::Ack);
    });
}

#[test]
fn a_batch_is_settled_with_an_outcome_for_each_message() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "batch_size=3 batch_wait_ms=40s");
        let mut batch = member.batch();
        batch.set_outcome(1, Outcome::DeadLetter);
        assert_eq!(member.settle_batch(&batch, Outcome::Ack).unwrap(), 3);
        assert_eq!(member.settle_batch(&batch, Outcome::Retry).unwrap(), 0);
        site.wait_for_commit(&queue, 3);
        assert_eq!(site.dead_letters(1), [1]);
    });
}

#[test]
fn after_max_retries_a_message_goes_to_the_dead_letter_topic() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 7..8);
        let member = site.subscriber(&queue.topic, "max_retries=2");
        member.handle(|_| Outcome::Retry);
        assert_eq!(site.dead_letters(1), [7]);
        assert_eq!(member.attempts_at(7), [1, 2, 3]);
        member.wait_for_gauges(json!({"totals": {"retried": 2, "dead_lettered": 1}}));
    });
}

#[test]
fn an_unsettled_message_is_retried_once_and_its_late_result_is_ignored() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "consume_timeout_ms=300");
        // The time counts from delivery, however long the message has been held before.
        member.wait_for_queue(&queue, json!({"held_messages": 1}));
        let asked = Instant::now();
        let late = member.take(1);
        member.wait_for_error(ErrorCode::ConsumeTimeout, "offset 0");
        assert!(asked.elapsed() >= ms(300));
        member.set("consume_timeout_ms", "15min").unwrap();
        assert_eq!(member.settle(&tokens(&late), Outcome::DeadLetter).unwrap(), 0);

        let again = member.one();
        assert_eq!((number(&again), again.attempt()), (0, 2));
        member.end(&[again], Outcome::Ack);
        member.assert_nothing_comes();
        member.wait_for_gauges(json!({"totals": {"timed_out": 1, "retried": 1, "dead_lettered": 0}}));
    });
}

#[test]
fn a_lowered_consume_timeout_applies_to_messages_in_flight() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "");
        let _held = member.one();
        member.set("consume_timeout_ms", "50").unwrap();
        member.wait_for_error(ErrorCode::ConsumeTimeout, "50 ms");
    });
}

#[test]
fn the_longest_duration_means_no_limit() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..2);
        let member = site.bare_member("");
        member.subscribe(&queue.topic, "*").unwrap();
        assert!(member.poll_event(Duration::MAX).unwrap().is_some());
        for outcome in [Outcome::Ack, Outcome::RetryAfter(Duration::MAX)] {
            member.end(&member.poll(Duration::MAX).unwrap(), outcome);
        }
        member.leave(Duration::MAX).unwrap();
        member.close(Duration::MAX).unwrap();
        assert_eq!(site.committed(&queue), Some(2));
    });
}

#[cfg(unix)]
fn is_readable(descriptor: ullage::Descriptor, wait: Duration) -> bool {
    let mut request = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live request.
    unsafe { libc::poll(&mut request, 1, wait.as_millis() as i32) == 1 }
}

#[cfg(windows)]
fn is_readable(descriptor: ullage::Descriptor, wait: Duration) -> bool {
    use windows_sys::Win32::Networking::WinSock::{POLLRDNORM, WSAPOLLFD, WSAPoll};

    let mut request = WSAPOLLFD { fd: descriptor as _, events: POLLRDNORM, revents: 0 };
    // SAFETY: the pointer is to one live request.
    unsafe { WSAPoll(&mut request, 1, wait.as_millis() as i32) == 1 }
}

#[test]
fn the_readiness_descriptor_drives_an_event_loop_that_never_blocks_in_poll() {
    everywhere(|site| {
        let queue = site.queue();
        // The rate makes messages fall due with no traffic to wake the consumer.
        let member = site.bare_member("rate_limit_messages=50 rate_burst_messages=1");
        let descriptor = member.readiness_descriptor().unwrap();
        assert!(!is_readable(descriptor, ms(0)));
        member.subscribe(&queue.topic, "*").unwrap();
        site.send(&queue, 0..20);
        let (mut got, mut assigned) = (Vec::new(), 0);
        while got.len() < 20 || assigned < 2 {
            assert!(is_readable(descriptor, PATIENCE), "silent after {got:?}");
            let event = member.poll_event(ms(0)).unwrap().filter(|event| event.kind() == EventKind::Assigned);
            assigned += event.map_or(0, |event| event.queues().len());
            let batch = member.poll(ms(0)).unwrap();
            member.end(&batch, Outcome::Ack);
            got.extend(numbers(&batch));
        }
        assert_eq!(got, list(0..20));
        wait_until("the descriptor to go quiet", || {
            member.poll_event(ms(0)).unwrap();
            member.poll(ms(0)).unwrap().is_empty() && !is_readable(descriptor, ms(100))
        });
        member.finish();
        assert!(is_readable(descriptor, ms(0)));
    });
}
