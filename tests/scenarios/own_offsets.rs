//! Offsets that the application keeps, and a quicker take-over of ordered queues.

use crate::support::*;

#[test]
fn nothing_is_delivered_before_the_application_has_said_where_a_queue_starts() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.bare_member("confirm_assign=true ordering=queue");
        member.subscribe(&queue.topic, "*").unwrap();
        let event = wait_for("the assigned event", || {
            member
                .poll_event(ms(50))
                .unwrap()
                .filter(|event| event.needs_answer() && event.queues().contains(&queue))
        });
        assert_eq!(event.kind(), EventKind::Assigned);
        member.assert_nothing_comes();
        member.seek(Scope::Queue(&queue), Position::Offset(6)).unwrap();
        member.assert_nothing_comes();
        member.answer(&event).unwrap();
        member.handle(|_| Outcome::Ack);
        member.expect(6..10);
        site.wait_for_commit(&queue, 10);
    });
}

#[test]
fn a_callback_that_fails_at_an_assigned_event_is_asked_again() {
    on_mock_5(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let member = site.bare_member("confirm_assign=true");
        let (consumer, own, mut calls) = (member.weak(), queue.clone(), 0);
        member.record_events(move |event| {
            if event.kind() == EventKind::Assigned && event.queues().contains(&own) {
                calls += 1;
                assert!(calls > 1, "the database is down");
                consumer.upgrade().unwrap().seek(Scope::Queue(&own), Position::Offset(8)).unwrap();
            }
        });
        member.subscribe(&queue.topic, "*").unwrap();
        member.handle(|_| Outcome::Ack);
        member.expect(8..10);
        member.wait_for_error(ErrorCode::TimedOut, "has not been answered");
    });
}

#[test]
fn a_vanished_members_ordered_queue_is_taken_over_early_only_on_the_users_word() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.member("ordering=queue");
        for (id, delay_ms) in [("patient", None), ("hasty", Some("200"))] {
            let crasher = site.register(id, &queue.topic);
            site.set_lock(id, &queue, true);
            delay_ms.into_iter().for_each(|delay_ms| member.set("takeover_delay_ms", delay_ms).unwrap());
            member.subscribe(&queue.topic, "*").unwrap();
            let members = || member.topic_gauges(&queue.topic)["members"].clone();
            wait_until("the member to know the other", || members() == 2);
            drop(crasher);
            wait_until("the member to be alone", || members() == 1);
            if delay_ms.is_none() {
                member.wait_for_queue(&queue, json!({"state": "locking"}));
                member.assert_nothing_comes();
                member.unsubscribe(&queue.topic).unwrap();
                site.wait_for_listed(&[]);
                site.set_lock(id, &queue, false);
            }
        }
        assert_eq!(member.consume(3), [0, 1, 2]);
    });
}
