//! Pause, resume, seek, and leaving when stalled.

use crate::support::*;

/// Two queues of one topic and one of another, with ten messages each, and a member that owns them.
fn three_queues(site: &Site) -> (Member, [Queue; 3]) {
    let (first, other) = (site.queue(), site.queue());
    let queues = [first.clone(), Queue::new(&first.topic, "broker-b", 0), other];
    site.send_to_each(&queues, 0, 10);
    let member = site.subscriber(&first.topic, "");
    member.subscribe(&queues[2].topic, "*").unwrap();
    member.wait_for_queues(4);
    (member, queues)
}

#[test]
fn a_pause_stops_its_scope_alone_and_keeps_the_queues() {
    everywhere(|site| {
        let (member, queues) = three_queues(site);
        let scopes = [Scope::Queue(&queues[0]), Scope::Topic(&queues[0].topic), Scope::All];
        scopes.iter().for_each(|scope| member.pause(*scope).unwrap());
        member.wait_for_gauges(json!({"paused": true}));
        assert_eq!(member.topic_gauges(&queues[0].topic)["paused"], true);
        for at in [2, 1, 0] {
            member.assert_nothing_comes();
            assert_eq!(member.queue_gauges(&queues[at])["state"], "paused");
            member.resume(scopes[at]).unwrap();
            assert_eq!(member.consume(10), list(at as u32 * 10..at as u32 * 10 + 10));
        }
        assert_eq!(member.told(EventKind::Revoked), []);
    });
}

#[test]
fn messages_in_flight_are_settled_and_committed_during_a_pause() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, "");
        let held = member.take(2);
        member.pause(Scope::Topic(&queue.topic)).unwrap();
        member.end(&held[..1], Outcome::Ack);
        member.end(&held[1..], Outcome::Retry);
        site.wait_for_commit(&queue, 2);
        // The topic's retries wait too.
        let retries = Queue::new(format!("%RETRY%{}", site.group), "broker-a", 0);
        member.wait_for_queue(&retries, json!({"limit": "paused"}));
        member.assert_nothing_comes();
        member.resume(Scope::Topic(&queue.topic)).unwrap();
        assert_eq!(sorted(member.consume(4)), list(1..5));
    });
}

#[test]
fn a_pause_outlasts_leaving_and_rejoining() {
    everywhere(|site| {
        let (member, queues) = three_queues(site);
        member.pause(Scope::Queue(&queues[0])).unwrap();
        member.leave(PATIENCE).unwrap();
        member.rejoin().unwrap();
        assert_eq!(sorted(member.consume(20)), list(10..30));
        member.wait_for_queue(&queues[0], json!({"state": "paused"}));
    });
}

#[test]
fn a_seek_moves_its_scope_alone() {
    everywhere(|site| {
        let (member, queues) = three_queues(site);
        member.consume(30);
        member.seek(Scope::Queue(&queues[1]), Position::Offset(7)).unwrap();
        assert_eq!(member.consume(3), [17, 18, 19]);
        member.seek(Scope::Topic(&queues[0].topic), Position::First).unwrap();
        assert_eq!(sorted(member.consume(20)), list(0..20));

        let time = time_between_messages();
        site.send_to_each(&queues, 30, 2);
        member.consume(6);
        member.seek(Scope::All, Position::Time(time)).unwrap();
        assert_eq!(sorted(member.consume(6)), list(30..36));
        member.assert_nothing_comes();
    });
}

#[test]
fn a_seek_voids_tokens_and_is_committed_even_while_paused() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "");
        let held = member.take(2);
        member.pause(Scope::All).unwrap();
        member.seek(Scope::Queue(&queue), Position::Last).unwrap();
        assert_eq!(member.settle(&tokens(&held), Outcome::Retry).unwrap(), 0);
        site.wait_for_commit(&queue, 10);
        member.seek(Scope::Queue(&queue), Position::Offset(4)).unwrap();
        site.wait_for_commit(&queue, 4);
        member.resume(Scope::All).unwrap();
        assert_eq!(member.consume(6), list(4..10));
    });
}

#[test]
fn a_seek_just_before_the_close_is_kept() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        for (position, offset) in [(Position::Last, 10), (Position::Offset(2), 2), (Position::First, 0)] {
            let member = site.subscriber(&queue.topic, "");
            member.wait_for_queues(2);
            member.seek(Scope::Queue(&queue), position).unwrap();
            member.finish();
            assert_eq!(site.committed(&queue), Some(offset), "{position:?}");
        }
    });
}

#[test]
fn what_the_member_does_not_have_cannot_be_paused_or_sought() {
    everywhere(|site| {
        let (queue, member) = (site.queue(), site.member(""));
        assert_fails(member.seek(Scope::All, Position::First), ErrorCode::InvalidState, "assigned");
        assert_fails(member.pause(Scope::Topic(&queue.topic)), ErrorCode::InvalidState, &queue.topic);
        member.subscribe(&queue.topic, "*").unwrap();
        member.wait_for_queues(2);
        let absent = Queue::new(&queue.topic, "broker-a", 9);
        assert_fails(member.pause(Scope::Queue(&absent)), ErrorCode::InvalidState, "broker-a/9");
        assert_fails(
            member.seek(Scope::Queue(&queue), Position::Offset(-1)),
            ErrorCode::InvalidArgument,
            "-1",
        );
    });
}

#[test]
fn a_member_with_stuck_handlers_leaves_and_returns_when_one_ends() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let stuck =
            site.subscriber(&queue.topic, "concurrency=1 leave_when_stalled_ms=300 drain_timeout_ms=100");
        let latch = stuck.handle_after_latch();
        stuck.wait_for_error(ErrorCode::Stalled, "300 ms");
        stuck.wait_for_gauges(json!({"state": "left"}));
        let healthy = site.reader(&queue.topic, "");
        healthy.expect(0..10);
        latch.open();
        wait_for_shares(&[&stuck, &healthy], &[1, 1]);
    });
}

#[test]
fn a_member_that_stops_polling_leaves_and_returns_at_its_next_poll() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.subscriber(&queue.topic, "leave_when_stalled_ms=300");
        member.wait_for_gauges(json!({"state": "left"}));
        site.wait_for_listed(&[]);
        member.set("leave_when_stalled_ms", "0").unwrap();
        assert_eq!(member.consume(10), list(0..10));
    });
}

#[test]
fn an_idle_paused_or_throttled_member_is_not_stalled() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let members = [
            "",
            "rate_limit_messages=0.001",
            "topic_rate_limit_messages=0.001",
            "batch_size=99 batch_wait_ms=10min",
        ]
        .map(|option| site.reader(&queue.topic, &format!("{option} group={}", site.unused_name())));
        let paused = site.member("");
        paused.pause(Scope::All).unwrap();
        paused.subscribe(&queue.topic, "*").unwrap();
        for (member, count) in members.iter().zip([10, 1, 1, 0]) {
            member.wait_for_gauges(json!({"totals": {"acknowledged": count}}));
        }
        // Time from before the option was set must not count either.
        std::thread::sleep(ms(1100));
        let all = || members.iter().chain([&paused]);
        all().for_each(|member| member.set("leave_when_stalled_ms", "1000").unwrap());
        std::thread::sleep(ms(1500));
        all().for_each(|member| assert!(member.errors(ErrorCode::Stalled).is_empty()));
    });
}

#[test]
fn a_seek_past_the_end_is_reported_and_skips_no_later_message() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "");
        member.consume(1);
        member.seek(Scope::Queue(&queue), Position::Offset(1000)).unwrap();
        member.wait_for_error(ErrorCode::OffsetOutOfRange, "1000");
        site.send(&queue, 3..5);
        assert_eq!(member.consume(2), [3, 4]);
    });
}

#[test]
fn the_lag_of_a_queue_that_is_held_back_follows_the_broker() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, "queue_max_messages=2");
        member.wait_for_queue(&queue, json!({"lag": 5, "pull_limit": "queue_max_messages"}));
        site.send(&queue, 5..20);
        member.wait_for_queue(&queue, json!({"lag": 20}));
    });
}

/// Has the retry of the paused topic's message 0 wait, while a later retry of another topic is handled.
fn member_with_a_paused_retry(site: &Site, paused: &Queue) -> Member {
    let (member, other) = (site.subscriber(&paused.topic, "drain_timeout_ms=1h"), site.queue());
    site.send(paused, 0..1);
    let first = member.take(1);
    member.pause(Scope::Topic(&paused.topic)).unwrap();
    member.end(&first, Outcome::Retry);
    member.wait_for_gauges(json!({"totals": {"retried": 1}}));
    member.subscribe(&other.topic, "*").unwrap();
    site.send(&other, 1..2);
    member.end(&member.take(1), Outcome::Retry);
    assert_eq!(member.consume(1), [1]);
    member
}

#[test]
fn a_paused_topics_retry_does_not_hold_up_those_of_other_topics() {
    everywhere(|site| {
        let queue = site.queue();
        let member = member_with_a_paused_retry(site, &queue);
        member.resume(Scope::Topic(&queue.topic)).unwrap();
        assert_eq!(member.consume(1), [0]);
    });
}

#[test]
fn a_paused_topics_retry_does_not_hold_up_a_close() {
    on_mock_5(|site| {
        let member = member_with_a_paused_retry(site, &site.queue());
        member.begin_close(std::time::Duration::MAX).unwrap();
        member.wait_for_error(ErrorCode::DrainTimeout, "given up while paused");
        member.wait_for_gauges(json!({"state": "closed"}));
    });
}
