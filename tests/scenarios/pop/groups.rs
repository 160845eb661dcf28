//! Members that differ, and offsets that can no longer be believed.

use super::*;

fn send_tagged(site: &Site, queue: &Queue, numbers: std::ops::Range<u32>) {
    site.send_with(queue, numbers, |number, message| message.tags(["a", "b", "c"][number as usize % 3]));
}

#[test]
fn more_members_than_queues_all_work() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let members = [(); 4].map(|()| site.subscriber(&queue.topic, "model=pop concurrency=2"));
        let latches = members.each_ref().map(Member::handle_after_latch);
        members.iter().for_each(|member| drop(member.wait_for_queues(2)));
        site.send(&queue, 0..100);
        members.iter().for_each(|member| drop(member.wait_for_seen(2)));
        latches.iter().for_each(Latch::open);
        wait_until("all messages", || members.iter().map(|member| member.seen().len()).sum::<usize>() >= 100);
        assert_eq!(sorted(members.iter().flat_map(Member::numbers)), list(0..100));
    });
}

#[test]
fn a_member_of_the_other_kind_stays_out_until_the_old_ones_have_gone() {
    // The second engine would make this wait 25 s. The simulation moves groups on both.
    on_mock_5(|site| {
        let queue = site.queue();
        let mut old = site.reader(&queue.topic, "");
        old.wait_for_queues(2);
        for (model, first) in [("pop", 0), ("clustering", 20)] {
            let new = site.reader(&queue.topic, &format!("model={model}"));
            new.wait_for_error(ErrorCode::GroupMisconfigured, "stays out");
            let before = old.seen().len();
            site.send(&queue, first..first + 10);
            old.wait_for_seen(before + 10);
            assert!(!new.health().ready && old.health().ready && new.seen().is_empty());
            old.finish();
            site.send(&queue, first + 10..first + 20);
            new.expect(first + 10..first + 20);
            old = new;
        }
    });
}

#[test]
fn members_that_pull_finish_what_was_given_back_under_pop() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let old = site.reader(&queue.topic, "model=pop batch_size=10 batch_wait_ms=10min");
        old.wait_for_queue(&row_of(&queue), json!({"held_messages": 3}));
        site.wait_for_commit(&queue, 3);
        old.finish();
        let new = site.reader(&queue.topic, "");
        new.expect(0..3);
        assert!(are_first_attempts(&new) && new.seen().iter().all(|seen| seen.topic == queue.topic));
    });
}

#[test]
fn a_filter_that_all_share_is_left_to_the_broker() {
    on_both_pop_engines(|site| {
        let (queue, member) = (site.queue(), site.member("model=pop"));
        send_tagged(site, &queue, 0..30);
        // "BB" and "Aa" have the same hash.
        site.send_with(&queue, 30..31, |_, message| message.tags("BB"));
        member.subscribe(&queue.topic, "a || Aa").unwrap();
        member.handle(|_| Outcome::Ack);
        site.wait_for_commit(&queue, 31);
        wait_for_hidden(site, 0);
        member.expect((0..30).step_by(3));
        assert_eq!(returned(site, &queue.topic), 0);
    });
}

#[test]
fn members_whose_filters_differ_each_get_their_own() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let (by_tag, by_sql) = (site.member("model=pop"), site.member("model=pop"));
        by_tag.subscribe(&queue.topic, "a").unwrap();
        by_sql.subscribe_sql(&queue.topic, "TAGS = 'b'").unwrap();
        by_tag.handle(|_| Outcome::Ack);
        [&by_tag, &by_sql].iter().for_each(|member| drop(member.wait_for_queues(2)));
        // Whichever member asks first meets the other's messages.
        send_tagged(site, &queue, 0..9);
        by_tag.expect([0, 3, 6]);
        by_tag.pause(Scope::All).unwrap();
        send_tagged(site, &queue, 9..18);
        by_sql.handle(|_| Outcome::Ack);
        by_sql.expect((1..18).step_by(3));
        by_sql.pause(Scope::All).unwrap();
        by_tag.resume(Scope::All).unwrap();
        by_tag.expect((0..18).step_by(3));
        assert!(are_first_attempts(&by_tag) && are_first_attempts(&by_sql));
    });
}

#[test]
fn a_member_leaves_the_topic_to_a_wider_peer_until_that_has_gone() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let (narrow, wide) = (site.member("model=pop"), site.member("model=pop"));
        narrow.subscribe(&queue.topic, "a").unwrap();
        wide.subscribe(&queue.topic, "*").unwrap();
        narrow.handle(|_| Outcome::Ack);
        narrow.wait_for_error(ErrorCode::GroupMisconfigured, "different subscriptions");
        send_tagged(site, &queue, 0..9);
        assert_stays_hidden(site, 0);
        assert_eq!(wide.consume(9), list(0..9));
        wide.finish();
        send_tagged(site, &queue, 9..18);
        narrow.expect([9, 12, 15]);
    });
}

#[test]
fn a_message_that_neither_tags_nor_sql92_want_holds_up_no_ordered_queue() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let members = [(); 2].map(|()| site.member("model=pop ordering=queue"));
        members[0].subscribe(&queue.topic, "a").unwrap();
        members[1].subscribe_sql(&queue.topic, "TAGS = 'b'").unwrap();
        for member in &members {
            member.handle(|_| Outcome::Ack);
            member.wait_for_error(ErrorCode::GroupMisconfigured, "different subscriptions");
        }
        send_tagged(site, &queue, 0..6);
        members[0].expect([0, 3]);
        members[1].expect([1, 4]);
    });
}

#[test]
fn the_start_is_searched_for_under_the_name_of_the_reader_group() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        time_between_messages();
        site.forbid_group("broker-a", "TOOLS_CONSUMER");
        let member = site.reader(&queue.topic, "model=pop from=last reader_group=searchers");
        member.wait_for_queues(2);
        site.send(&queue, 5..10);
        member.expect(5..10);
        assert!(member.events(EventKind::Error).is_empty());
    });
}

#[test]
fn a_new_group_starts_at_the_end_and_one_that_has_lost_its_offset_where_it_began() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..5);
        time_between_messages();
        let first = site.reader(&queue.topic, "model=pop from=last");
        first.wait_for_queues(2);
        site.send(&queue, 5..10);
        first.expect(5..10);
        first.finish();
        site.send(&queue, 10..15);
        // A broker takes a negative offset for none, and a restart makes it forget where the last POP ended.
        site.commit_as_member(&queue, -1);
        site.mock().stop_node("broker-a").and_then(|()| site.mock().start_node("broker-a")).unwrap();
        site.reader(&queue.topic, "model=pop from=last").expect(5..15);
    });
}

#[test]
fn a_topic_that_is_made_again_is_read_from_its_beginning() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let member = site.reader(&queue.topic, "model=pop from=last");
        member.wait_for_queues(2);
        site.send(&queue, 0..10);
        member.expect(0..10);
        site.mock()
            .delete_topic(&queue.topic)
            .and_then(|()| site.mock().create_topic(&queue.topic, 1))
            .unwrap();
        site.send(&queue, 10..30);
        wait_until("the new messages", || (10..30).all(|number| member.numbers().contains(&number)));
    });
}

#[test]
fn an_offset_past_what_a_broker_has_lost_skips_nothing_that_replaced_it() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..10);
        let first = site.reader(&queue.topic, "model=pop");
        first.expect(0..10);
        site.wait_for_commit(&queue, 10);
        first.finish();
        site.mock().lose_newest(&queue, 5).unwrap();
        time_between_messages();
        site.send(&queue, 10..30);
        let second = site.reader(&queue.topic, "model=pop");
        second.wait_for_error(ErrorCode::OffsetOutOfRange, "void");
        wait_until("the new messages", || (10..30).all(|number| second.numbers().contains(&number)));
    });
}

#[test]
fn a_broker_that_returns_to_the_route_without_its_last_messages_makes_nothing_be_skipped() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        // The stored bookmark stays at the first message.
        let member =
            site.reader(&queue.topic, "model=pop commit_interval_ms=10min route_refresh_interval_ms=100");
        member.expect(0..1);
        site.send(&queue, 1..10);
        member.expect(0..10);
        site.wait_for_commit(&queue, 10);
        wait_for_hidden(site, 0);
        site.mock().stop_node("broker-a").unwrap();
        member.wait_for_queues(1);
        site.mock().lose_newest(&queue, 5).unwrap();
        time_between_messages();
        for number in 10..30 {
            site.mock().append(&queue, number.to_string().as_bytes(), &[]).unwrap();
        }
        site.mock().start_node("broker-a").unwrap();
        wait_until("the new messages", || (10..30).all(|number| member.numbers().contains(&number)));
    });
}

#[test]
fn a_lost_tail_past_the_bookmark_makes_no_later_member_skip() {
    for model in ["model=pop", "model=clustering"] {
        on_both_pop_engines(|site| {
            let queue = site.queue();
            site.send(&queue, 0..5);
            let first = site.reader(&queue.topic, "model=pop");
            first.expect(0..5);
            first.finish();
            // As if a member had popped these, and crashed before it stored a bookmark.
            site.send(&queue, 5..10);
            site.commit_as_member(&queue, 10);
            site.mock().stop_node("broker-a").unwrap();
            site.mock().lose_newest(&queue, 5).unwrap();
            site.mock().start_node("broker-a").unwrap();
            site.send(&queue, 10..30);
            site.reader(&queue.topic, model).expect(10..30);
        });
    }
}

#[test]
fn a_reset_of_a_running_group_outlasts_a_restart_of_its_broker() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        let member = site.reader(&queue.topic, "model=pop");
        member.wait_for_queues(2);
        member.pause(Scope::All).unwrap();
        site.send(&queue, 0..10);
        site.admin.reset_offsets(&site.group, &queue.topic, Position::Last).unwrap();
        member.finish();
        site.mock().stop_node("broker-a").and_then(|()| site.mock().start_node("broker-a")).unwrap();
        site.send(&queue, 10..12);
        site.reader(&queue.topic, "model=pop").expect(10..12);
    });
}

#[test]
fn a_member_that_pulls_waits_long_to_hear_whether_another_clients_member_pops() {
    on_mock_5(|site| {
        let topic = site.topic(2);
        let _silent = ["broker-a", "broker-b"].map(|node| site.register_at(node, "127.0.0.1@slow", &topic));
        let began = std::time::Instant::now();
        site.reader(&topic, "").wait_for_event(EventKind::Assigned, "assigned");
        assert!(began.elapsed() > ms(9000));
    });
}

#[test]
fn a_member_that_pulls_stays_away_from_a_silent_one_while_a_broker_says_to_pop() {
    on_mock_5(|site| {
        let topic = site.topic(2);
        site.set_request_mode("broker-b", &topic, "POP");
        let _silent = ["broker-a", "broker-b"].map(|node| site.register_at(node, "127.0.0.1@slow", &topic));
        let member = site.reader(&topic, "");
        member.wait_for_error(ErrorCode::GroupMisconfigured, "does not say that it pulls");
        assert!(member.events(EventKind::Assigned).is_empty());
        assert_eq!(requests(site, PULL), 0);
    });
}

#[test]
fn a_member_that_may_not_ask_its_peers_goes_by_the_brokers_mode() {
    on_mock_5(|site| {
        let topic = site.topic(2);
        site.set_request_mode("broker-a", &topic, "POP");
        let _peer = ["broker-a", "broker-b"].map(|node| {
            site.mock().fail_next(node, RUNNING_INFO, 1, NO_PERMISSION, "denied").unwrap();
            site.register_at(node, "127.0.0.1@java", &topic)
        });
        site.mock().delay_next("broker-a", ASSIGNMENT, 1, ms(300)).unwrap();
        let member = site.reader(&topic, "");
        member.wait_for_error(ErrorCode::GroupMisconfigured, "does not say that it pulls");
        assert_eq!(requests(site, PULL), 0);
        site.set_request_mode("broker-a", &topic, "PULL");
        member.wait_for_event(EventKind::Assigned, "assigned");
    });
}

#[test]
fn a_member_that_pulls_finds_a_pop_retry_topic_that_appears_after_it_has_started() {
    on_mock_5(|site| {
        let queue = site.queue();
        let member = site.reader(&queue.topic, "");
        site.send(&queue, 0..1);
        member.expect(0..1);
        site.wait_for_commit(&queue, 1);
        let leftovers = Queue::new(format!("%RETRY%{}_{}", site.group, queue.topic), "broker-a", 0);
        site.mock().create_topic(&leftovers.topic, 1).unwrap();
        site.mock().append(&leftovers, b"1", &[]).unwrap();
        site.commit_as_member(&leftovers, 0);
        member.expect(0..2);
    });
}

#[test]
fn messages_that_replace_lost_ones_from_before_the_groups_start_are_not_skipped() {
    on_both_pop_engines(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        time_between_messages();
        let member = site.reader(&queue.topic, "model=pop from=last");
        member.wait_for_queues(2);
        site.mock().stop_node("broker-a").unwrap();
        site.mock().lose_newest(&queue, 0).unwrap();
        time_between_messages();
        for number in 10..20 {
            site.mock().append(&queue, number.to_string().as_bytes(), &[]).unwrap();
        }
        site.mock().start_node("broker-a").unwrap();
        wait_until("the new messages", || (10..20).all(|number| member.numbers().contains(&number)));
    });
}
