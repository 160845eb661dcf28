//! What becomes of a message while its handler runs, and afterwards.

use ullage::mock::Fault;

use super::*;

#[test]
fn a_message_that_always_fails_is_dead_after_exactly_its_attempts() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..50);
        let member = site.subscriber(&queue.topic, "model=pop max_retries=2");
        member.handle(|batch| if number(&batch[0]) == 7 { Outcome::Retry } else { Outcome::Ack });
        member.wait_for_error(ErrorCode::DeadLettered, "it failed 3 times");
        assert_eq!(site.dead_letters(1), [7]);
        assert_eq!(member.attempts_at(7), [1, 2, 3]);
        assert_eq!(sorted(member.numbers()), sorted((0..50).chain([7, 7])));
        member.finish();
        assert_eq!(hidden(site), 0);
    });
}

#[test]
fn a_handler_that_outlasts_the_invisible_time_runs_once() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "model=pop invisible_time_ms=2000");
        let latch = member.handle_after_latch();
        wait_until("five renewals", || requests(site, CHANGE) >= 5);
        latch.open();
        wait_for_hidden(site, 0);
        assert_eq!((member.numbers(), returned(site, &queue.topic)), (vec![0], 0));
    });
}

#[test]
fn a_renewal_is_repeated_if_it_was_refused_and_never_if_its_answer_was_lost() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        site.mock().fail_next("broker-a", CHANGE, 1, BUSY, "busy").unwrap();
        site.mock().script("broker-a", CHANGE, 1, Fault::CloseAfter).unwrap();
        let member = site.subscriber(&queue.topic, "model=pop invisible_time_ms=3000 concurrency=1");
        let latch = member.handle_after_latch();
        wait_until("the message to return", || returned(site, &queue.topic) > 0);
        assert_eq!(requests(site, CHANGE), 2);
        latch.open();
        wait_until("the second attempt", || member.attempts_at(0).contains(&2));
        wait_for_hidden(site, 0);
        assert_eq!(returned(site, &queue.topic), 1);
    });
}

#[test]
fn a_handler_that_times_out_no_longer_keeps_its_message() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "model=pop consume_timeout_ms=300");
        let forgotten = member.one();
        member.wait_for_error(ErrorCode::ConsumeTimeout, "is retried");
        let again = member.one();
        assert_eq!((again.attempt(), again.topic(), again.id()), (2, &*queue.topic, forgotten.id()));
    });
}

#[test]
fn the_messages_of_a_lost_reply_return_under_their_own_topic() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        site.mock().script("broker-a", POP, 1, Fault::CloseAfter).unwrap();
        let member = site.reader(&queue.topic, "model=pop invisible_time_ms=2000");
        assert!(member.wait_for_seen(5).iter().all(|seen| seen.topic == queue.topic));
        wait_for_hidden(site, 0);
        assert_eq!((member.numbers(), member.attempts_at(0)), (list(0..5), vec![2]));
    });
}

#[test]
fn acknowledgements_are_repeated_after_a_refusal_and_go_singly_where_batches_are_unknown() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..20);
        site.mock().fail_next("broker-a", BATCH_ACK, 1, BUSY, "busy").unwrap();
        site.mock().fail_next("broker-a", BATCH_ACK, u32::MAX, NOT_SUPPORTED, "unknown").unwrap();
        let member = site.reader(&queue.topic, "model=pop invisible_time_ms=1min");
        member.expect(0..20);
        wait_for_hidden(site, 0);
        assert_eq!(requests(site, ACK), 20);
    });
}

#[test]
fn an_ordered_queue_waits_for_its_failing_message_and_the_others_go_on() {
    on_both_pop_engines(|site| {
        let queues = site.queues(&site.topic(2), 2);
        site.send_to_each(&queues[..2], 0, 30);
        let (options, mended) = ("model=pop ordering=queue retry_pause_ms=20", Latch::default());
        let members = [(); 2].map(|()| site.subscriber(&queues[0].topic, options));
        for member in &members {
            let own = mended.clone();
            member.handle(move |batch| {
                if number(&batch[0]) == 5 && !own.is_open() { Outcome::Retry } else { Outcome::Ack }
            });
        }
        let order_in = |queue: &Queue| {
            let mut seen: Vec<_> =
                members.iter().flat_map(Member::seen).filter(|seen| seen.queue == *queue).collect();
            seen.sort_by_key(|seen| seen.at);
            seen.dedup_by_key(|seen| seen.number);
            list(seen.iter().map(|seen| seen.number))
        };
        wait_until("the other queue", || order_in(&queues[1]) == list(30..60));
        wait_until("the failures", || members.iter().any(|member| member.attempts_at(5).len() > 3));
        assert_eq!(order_in(&queues[0]), list(0..6));
        mended.open();
        site.wait_for_commit(&queues[0], 30);
        assert_eq!(order_in(&queues[0]), list(0..30));
    });
}
