//! Who gets which queues, and the mistakes that members name.

use crate::support::*;

fn pair(site: &Site, topic: &str, both: &str, one: &str, other: &str) -> [Member; 2] {
    [one, other].map(|own| site.reader(topic, &format!("rebalance_damping_ms=0 {both} {own}")))
}

#[track_caller]
fn wait_for_assignment<'a>(member: &Member, queues: impl IntoIterator<Item = &'a Queue>) {
    let queues: Vec<Queue> = queues.into_iter().cloned().collect();
    wait_until(&format!("{queues:?}"), || member.assignment().unwrap() == queues);
}

#[test]
fn averagely_and_circle_divide_by_the_order_of_the_ids() {
    everywhere(|site| {
        let topic = site.topic(2);
        let queues = site.queues(&topic, 2);
        for (strategy, shares) in [("averagely", [[0, 1], [2, 3]]), ("circle", [[0, 2], [1, 3]])] {
            let both = format!("allocation={strategy} group={}", site.unused_name());
            let members = pair(site, &topic, &both, "instance_name=a", "instance_name=b");
            for (member, share) in members.iter().zip(shares) {
                wait_for_assignment(member, share.map(|at| &queues[at]));
            }
        }
    });
}

#[test]
fn fixed_members_read_the_queues_that_they_list() {
    everywhere(|site| {
        let topic = site.topic(2);
        let queues = site.queues(&topic, 2);
        let [one, other] = pair(
            site,
            &topic,
            "allocation=fixed",
            "fixed_queues=broker-a:1",
            "fixed_queues=broker-b:0;broker-a:0,broker-b:1",
        );
        wait_for_assignment(&one, [&queues[1]]);
        wait_for_assignment(&other, [&queues[0], &queues[2], &queues[3]]);
    });
}

#[test]
fn members_keep_to_their_zone_and_take_over_one_that_has_no_members() {
    everywhere(|site| {
        let topic = site.topic(2);
        let queues = site.queues(&topic, 2);
        let [west, east] =
            pair(site, &topic, "broker_zones=broker-a=east,broker-b=west", "zone=West", "zone=east");
        wait_for_assignment(&east, &queues[..2]);
        wait_for_assignment(&west, &queues[2..]);
        west.finish();
        wait_for_assignment(&east, &queues);
    });
}

#[test]
fn a_heavier_member_gets_more_queues() {
    everywhere(|site| {
        let [heavy, light] = pair(site, &site.topic(4), "", "weight=300", "weight=100");
        wait_for_shares(&[&heavy, &light], &[6, 2]);
        heavy.wait_for_queues(6);
    });
}

#[test]
fn a_users_function_chooses_the_share_at_each_change() {
    everywhere(|site| {
        let topic = site.topic(2);
        let queues = site.queues(&topic, 2);
        let member = |name| {
            let member =
                site.bare_member(&format!("allocation=custom rebalance_damping_ms=0 instance_name={name}"));
            // The last member takes the first queue, and the first member the others.
            member.record_events(|event| {
                if event.kind() == EventKind::Allocate {
                    let owner = |at: usize| if at == 0 { event.members().len() - 1 } else { 0 };
                    let share: Vec<_> =
                        (0..event.queues().len()).filter(|at| owner(*at) == event.own_position()).collect();
                    event.choose(&share).unwrap();
                }
            });
            member.subscribe(&topic, "*").unwrap();
            member
        };
        let first = member("a");
        wait_for_assignment(&first, &queues);
        let second = member("b");
        wait_for_assignment(&second, &queues[..1]);
        wait_for_assignment(&first, &queues[1..]);
        site.wait_for_listed(second.wait_for_event(EventKind::Allocate, &topic).members());
    });
}

#[test]
fn an_allocate_event_cuts_a_poll_short_and_is_asked_again_if_left_open() {
    everywhere(|site| {
        let (queue, member) = (site.queue(), site.bare_member("allocation=custom request_timeout_ms=1000"));
        member.subscribe(&queue.topic, "*").unwrap();
        assert!(member.poll(std::time::Duration::MAX).unwrap().is_empty());
        let mut was_reported = false;
        wait_until("the queue", || {
            let Some(mut event) = member.poll_event(ms(10)).unwrap() else {
                return member.assignment().unwrap() == [queue.clone()];
            };
            was_reported |= event.text().contains("not answered in time");
            if was_reported && event.kind() == EventKind::Allocate {
                assert_fails(member.answer(&event), ErrorCode::InvalidState, "no share");
                assert_fails(event.choose(&[2]), ErrorCode::InvalidArgument, "index 2");
                event.choose(&[0, 0]).unwrap();
                member.answer(&event).unwrap();
            }
            false
        });
    });
}

#[test]
fn different_strategies_are_named_and_every_queue_still_has_one_owner() {
    everywhere(|site| {
        let topic = site.topic(2);
        let members =
            pair(site, &topic, "", "allocation=circle instance_name=a", "allocation=sticky instance_name=b");
        for (member, share) in members.iter().zip(site.queues(&topic, 2).chunks(2)) {
            member.wait_for_error(ErrorCode::GroupMisconfigured, "different allocation strategies");
            wait_for_assignment(member, share);
        }
    });
}

#[test]
fn more_members_than_queues_is_named() {
    everywhere(|site| {
        let topic = site.topic(1);
        let members = [(); 3].map(|()| site.reader(&topic, ""));
        let event = members[0].wait_for_error(ErrorCode::GroupMisconfigured, "more members (3)");
        assert!(event.text().contains(&topic), "{}", event.text());
        wait_for_shares(&members.each_ref(), &[1, 1, 0]);
    });
}

#[track_caller]
fn wait_for_either_to_name(members: &[Member], words: &str) {
    let mistakes = || members.iter().flat_map(|member| member.errors(ErrorCode::GroupMisconfigured));
    wait_until(words, || mistakes().any(|event| event.text().contains(words)));
}

#[test]
fn different_filters_are_named() {
    everywhere(|site| {
        let (topic, members) = (site.topic(1), [(); 2].map(|()| site.member("")));
        members[0].subscribe(&topic, "paid").unwrap();
        members[1].subscribe(&topic, "refunded").unwrap();
        wait_for_either_to_name(&members, "has the filter");
    });
}

#[test]
fn different_topics_are_named() {
    everywhere(|site| {
        let members = [(); 2].map(|()| site.reader(&site.topic(1), ""));
        wait_for_either_to_name(&members, "does not subscribe to");
    });
}

#[test]
fn one_id_twice_is_named() {
    everywhere(|site| {
        let topic = site.topic(2);
        let _twins = [(); 2].map(|()| site.register("127.0.0.1@twin", &topic));
        let member = site.reader(&topic, "");
        member.wait_for_error(ErrorCode::GroupMisconfigured, "\"127.0.0.1@twin\" is in the group 2 times");
    });
}

#[test]
fn beside_another_client_auto_is_averagely_and_sticky_says_that_it_cannot_be_used() {
    everywhere(|site| {
        let topic = site.topic(3);
        let queues = site.queues(&topic, 3);
        let other_client = site.register("127.0.0.1@c", &topic);
        let [auto, sticky] = pair(site, &topic, "", "instance_name=a", "instance_name=b allocation=sticky");
        wait_for_assignment(&auto, &queues[..2]);
        wait_for_assignment(&sticky, &queues[2..4]);
        sticky.wait_for_error(ErrorCode::GroupMisconfigured, "cannot compute sticky");
        drop(other_client);
        wait_for_shares(&[&auto, &sticky], &[3, 3]);
    });
}

#[test]
fn nearby_and_consistent_hash_give_every_queue_one_owner() {
    everywhere(|site| {
        let topic = site.topic(4);
        let queues = site.queues(&topic, 4);
        let nearby = "allocation=nearby broker_zones=broker-a=east,broker-b=west";
        let [west, east] = pair(site, &topic, nearby, "zone=west", "zone=east");
        wait_for_assignment(&east, &queues[..4]);
        wait_for_assignment(&west, &queues[4..]);

        let ring =
            pair(site, &topic, &format!("allocation=consistent_hash group={}", site.unused_name()), "", "");
        wait_until("one owner each", || {
            ring.iter().all(|member| member.topic_gauges(&topic)["members"] == 2)
                && sorted(ring.iter().flat_map(|member| member.assignment().unwrap())) == queues
        });
    });
}

#[test]
fn a_retry_comes_back_whatever_the_strategy() {
    everywhere(|site| {
        let queue = Queue::new(site.topic(2), "broker-a", 1);
        site.send(&queue, 0..1);
        for strategy in ["fixed fixed_queues=broker-a:1", "consistent_hash", "nearby zone=east", "custom"] {
            let member = site.bare_member(&format!("allocation={strategy} group={}", site.unused_name()));
            member.record_events(|event| {
                let own = event.queues().iter().position(|queue| queue.id == 1);
                let _ = event.choose(own.as_slice());
            });
            member.subscribe(&queue.topic, "*").unwrap();
            member.end(&member.take(1), Outcome::Retry);
            assert_eq!(member.one().attempt(), 2);
        }
    });
}
