//! Queues changing hands, and the events that tell of it.

use ullage::Event;

use crate::support::*;

#[test]
fn a_joining_member_gets_a_queue_only_after_its_drain_and_nothing_repeats() {
    everywhere(|site| {
        let topic = site.topic(1);
        let queues = site.queues(&topic, 1);
        let end = site.send_to_each(&queues, 0, 20);
        let first = site.subscriber(&topic, "queue_max_span=5");
        let held = first.take(10);
        let second = site.reader(&topic, "");
        let is_draining = |queue: &&Queue| first.queue_gauges(queue)["state"] == "draining";
        let moving = wait_for("a drain", || queues.iter().find(is_draining));
        second.wait_for_queue(moving, json!({"state": "locking"}));

        // The other queue runs to its end meanwhile.
        let (on_moving, on_staying): (Vec<_>, Vec<_>) = held.into_iter().partition(|it| it.queue() == moving);
        first.end(&on_staying, Outcome::Ack);
        let rest = first.consume(15);
        second.expect([]);
        first.end(&on_moving, Outcome::Ack);
        second.wait_for_seen(15);
        assert_eq!(
            sorted([numbers(&on_moving), numbers(&on_staying), rest, second.numbers()].concat()),
            list(0..end)
        );
        second.wait_for_event(EventKind::Assigned, &moving.to_string());
        assert_eq!(first.told(EventKind::Assigned), queues);
        assert_eq!(first.told(EventKind::Revoked), std::slice::from_ref(moving));
    });
}

#[test]
fn a_member_leaves_and_rejoins_under_load_without_a_repeat() {
    everywhere(|site| {
        let topic = site.topic(2);
        let queues = site.queues(&topic, 2);
        let members = [(); 2].map(|()| site.subscriber(&topic, "concurrency=4 rebalance_damping_ms=0"));
        for member in &members {
            member.handle(|batch| {
                std::thread::sleep(ms(u64::from(number(&batch[0]) % 7)));
                Outcome::Ack
            });
        }
        let [staying, moving] = &members;
        let mut end = 0;
        for _ in 0..2 {
            wait_for_shares(&[staying, moving], &[2, 2]);
            end = site.send_to_each(&queues, end, 50);
            moving.leave(PATIENCE).unwrap();
            assert_eq!((moving.assignment().unwrap(), &moving.gauges()["state"]), (vec![], &json!("left")));
            site.wait_for_listed(&[staying.client_id().unwrap()]);
            staying.wait_for_queues(4);
            end = site.send_to_each(&queues, end, 50);
            moving.rejoin().unwrap();
        }
        queues.iter().for_each(|queue| site.wait_for_commit(queue, 200));
        assert_eq!(sorted([staying.numbers(), moving.numbers()].concat()), list(0..end));
    });
}

#[test]
fn a_leave_that_times_out_goes_on_and_a_rejoin_meanwhile_counts() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, "");
        let held = member.take(1);
        assert_fails(member.leave(ms(50)), ErrorCode::TimedOut, "handing over");
        assert_eq!(member.gauges()["state"], "leaving");
        member.rejoin().unwrap();
        member.end(&held, Outcome::Ack);
        assert_eq!(member.consume(4), list(1..5));
    });
}

#[test]
fn past_the_drain_deadline_the_unfinished_message_goes_to_the_next_owner() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..6);
        let first = site.subscriber(&queue.topic, "drain_timeout_ms=200");
        let held = first.take(4);
        first.end(&held[..2], Outcome::Ack);
        first.end(&held[3..], Outcome::Ack);
        first.leave(PATIENCE).unwrap();
        first.wait_for_error(ErrorCode::DrainTimeout, "ran out of time; 1 unsettled and 1 finished");
        first.wait_for_gauges(json!({"totals": {"left_unsettled": 1, "left_uncommitted": 1}}));
        assert_eq!(first.settle(&tokens(&held), Outcome::Ack).unwrap(), 0);
        assert_eq!(site.subscriber(&queue.topic, "").consume(4), list(2..6));
    });
}

#[test]
fn a_paused_queue_is_given_up_at_once_and_names_the_pause_as_the_cause_of_its_repeats() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let first = site.subscriber(&queue.topic, "drain_timeout_ms=1h");
        let held = first.take(2);
        first.pause(Scope::All).unwrap();
        first.end(&held[..1], Outcome::Release);
        first.end(&held[1..], Outcome::Ack);
        first.leave(PATIENCE).unwrap();
        let report = first.wait_for_error(ErrorCode::DrainTimeout, "0 unsettled and 1 finished");
        assert!(report.text().contains("given up while paused"), "{}", report.text());
        assert_eq!(site.subscriber(&queue.topic, "").consume(3), list(0..3));
    });
}

fn next_event(member: &Member, is_wanted: impl Fn(&Event) -> bool) -> Event {
    wait_for("an event", || member.poll_event(ms(1000)).unwrap().filter(&is_wanted))
}

/// A member that has finished three messages of the queue, committed none, and has been told to give it up.
fn revoked_member(site: &Site, queue: &Queue, options: &str) -> (Member, Event) {
    site.send(queue, 0..3);
    let usual = "confirm_revoke=true commit_interval_ms=10min allocation=fixed fixed_queues=broker-a:0";
    let member = site.bare_member(&format!("{usual} {options}"));
    member.subscribe(&queue.topic, "*").unwrap();
    member.wait_for_queue(queue, json!({"committed_offset": 0}));
    member.consume(3);
    member.leave(ms(0)).unwrap();
    let event = next_event(&member, |event| event.kind() == EventKind::Revoked);
    assert_eq!(event.queues(), std::slice::from_ref(queue));
    (member, event)
}

#[test]
fn confirm_revoke_holds_the_commit_until_the_event_is_answered() {
    everywhere(|site| {
        let queue = site.queue();
        let (member, event) = revoked_member(site, &queue, "");
        assert!(event.needs_answer());
        assert_fails(member.leave(ms(200)), ErrorCode::TimedOut, "handing over");
        assert_eq!(
            (site.committed(&queue), &member.queue_gauges(&queue)["state"]),
            (Some(0), &json!("releasing"))
        );
        member.answer(&event).unwrap();
        member.leave(PATIENCE).unwrap();
        assert_eq!(site.committed(&queue), Some(3));
        member.answer(&event).unwrap();
    });
}

#[test]
fn a_revoked_event_that_is_never_answered_holds_the_queue_only_for_the_drain() {
    everywhere(|site| {
        let queue = site.queue();
        let (member, _unanswered) = revoked_member(site, &queue, "drain_timeout_ms=300");
        member.leave(PATIENCE).unwrap();
        assert_eq!(site.committed(&queue), Some(3));
    });
}

#[test]
fn an_event_callback_flushes_before_the_commit() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let (member, flushed) = (site.bare_member("commit_interval_ms=10min"), Latch::default());
        let own = flushed.clone();
        member.record_events(move |event| {
            if event.kind() == EventKind::Revoked {
                own.wait();
            }
        });
        member.subscribe(&queue.topic, "*").unwrap();
        member.wait_for_queue(&queue, json!({"committed_offset": 0}));
        member.consume(3);
        assert_fails(member.leave(ms(200)), ErrorCode::TimedOut, "handing over");
        assert_eq!(site.committed(&queue), Some(0));
        flushed.open();
        site.wait_for_commit(&queue, 3);
    });
}

#[test]
fn members_follow_a_topic_that_gains_and_loses_queues() {
    everywhere(|site| {
        let topic = site.topic(1);
        let members =
            [(); 2].map(|()| site.reader(&topic, "route_refresh_interval_ms=200 rebalance_damping_ms=0"));
        let [one, other] = &members;
        wait_for_shares(&[one, other], &[1, 1]);
        site.resize(&topic, 3);
        wait_for_shares(&[one, other], &[3, 3]);
        let queues = site.queues(&topic, 3);
        let end = site.send_to_each(&queues, 0, 5);
        queues.iter().for_each(|queue| site.wait_for_commit(queue, 5));

        site.resize(&topic, 2);
        let queues = site.queues(&topic, 2);
        wait_until("the smaller shares", || {
            sorted(wait_for_shares(&[one, other], &[2, 2]).concat()) == queues
        });
        let end = site.send_to_each(&queues, end, 5);
        queues.iter().for_each(|queue| site.wait_for_commit(queue, 10));
        assert_eq!(sorted([one.numbers(), other.numbers()].concat()), list(0..end));
        assert_eq!([one.told(EventKind::Lost), other.told(EventKind::Lost)].concat(), []);
    });
}

#[test]
fn the_first_change_is_acted_on_and_a_burst_after_it_makes_one_round() {
    everywhere(|site| {
        let topic = site.topic(6);
        let options = "allocation=averagely rebalance_damping_ms=3s instance_name=";
        let member = |name: &str| site.reader(&topic, &format!("{options}{name}"));
        let first = member("a");
        first.wait_for_queues(12);
        let began = std::time::Instant::now();
        let mut others = vec![member("b")];
        first.wait_for_queues(6);
        for (name, count) in [("c", 3), ("d", 4), ("e", 5), ("f", 6)] {
            others.push(member(name));
            wait_until("the member to be seen", || first.topic_gauges(&topic)["members"] == count);
        }
        first.wait_for_queues(2);
        let told = |kind| first.told(kind).len();
        wait_until("the events", || told(EventKind::Assigned) == told(EventKind::Revoked) + 2);
        let (rounds, seconds) = (first.events(EventKind::Revoked).len() as u64, began.elapsed().as_secs());
        assert!(rounds >= 2 && rounds <= 1 + seconds / 3, "{rounds} rounds in {seconds} s");
    });
}
