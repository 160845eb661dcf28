//! Options that show only in the requests that a broker gets.

use super::*;
use crate::support::*;

#[test]
fn heartbeats_and_rebalances_keep_to_their_intervals() {
    on_mocks(|site| {
        let member = site.reader(&site.topic(1), "heartbeat_interval_ms=100s rebalance_interval_ms=1h");
        member.wait_for_queues(2);
        for (option, request) in [("heartbeat_interval_ms", HEARTBEAT), ("rebalance_interval_ms", MEMBERS)] {
            let count = || site.mock().request_count("broker-a", request).unwrap();
            let (before, began) = (count(), std::time::Instant::now());
            member.set(option, "100").unwrap();
            wait_until(option, || count() >= before + 8);
            assert!(began.elapsed() >= ms(300), "{option}: {:?}", began.elapsed());
        }
    });
}

#[test]
fn a_backlog_has_as_many_pulls_in_flight_as_are_allowed() {
    on_mocks(|site| {
        let queue = site.queue();
        site.send(&queue, 0..900);
        // Broadcast has no retry topic, whose pulls would be counted too.
        let options = "model=broadcast queue_max_messages=64 pulls_in_flight=4 request_timeout_ms=10min";
        let folder = tempfile::tempdir().unwrap();
        let member =
            site.subscriber(&queue.topic, &format!("{options} offset_file={}/file", folder.path().display()));
        member.wait_for_queue(&queue, json!({"held_messages": 64, "pull_limit": "queue_max_messages"}));
        let count = || site.mock().request_count("broker-a", PULL).unwrap();
        let before = count();
        site.mock().delay_next("broker-a", PULL, u32::MAX, ms(600_000)).unwrap();
        member.set("queue_max_messages", "1000").unwrap();
        for allowed in [4, 9] {
            member.set("pulls_in_flight", &allowed.to_string()).unwrap();
            wait_until("the pulls", || count() >= before + allowed);
            assert_eq!(count(), before + allowed);
        }
    });
}

#[test]
fn a_filtered_backlog_is_pulled_ahead_and_comes_whole_however_its_density_changes() {
    on_mocks(|site| {
        let (queue, mut random) = (site.queue(), fastrand::Rng::with_seed(1));
        let one_in = |number| [2, 1000, 1, 40][number as usize / 1500 % 4];
        let wanted = list((0..9000).filter(|number| random.u32(..one_in(*number)) == 0));
        let tag_of = |number| if wanted.binary_search(&number).is_ok() { "a" } else { "b" };
        site.send_with(&queue, 0..9000, |number, message| message.tags(tag_of(number)));
        let reader =
            ullage::Reader::new(&site.config("queue_max_messages=64 request_timeout_ms=10min")).unwrap();
        reader.read(Scope::Queue(&queue), "a", Position::First, Some(Position::Last)).unwrap();
        wait_until("a full window", || reader.stats().unwrap().contains(r#""held_messages":64"#));
        let count = || site.mock().request_count("broker-a", PULL).unwrap();
        let before = count();
        site.mock().delay_next("broker-a", PULL, 1, ms(600_000)).unwrap();
        reader.set("queue_max_messages", "1000").unwrap();
        wait_until("pulls beyond the one that is held up", || count() >= before + 8);
        site.mock().cut_connections("broker-a").unwrap();
        let mut read = Vec::new();
        wait_until("the end", || {
            read.extend(numbers(&reader.poll(ms(50)).unwrap()));
            read.len() >= wanted.len()
        });
        assert_eq!(read, wanted);
    });
}

#[test]
fn machine_room_reads_the_brokers_of_its_rooms_alone() {
    on_mocks(|site| {
        let topic = site.topic(1);
        for broker in ["east@c", "west@d"] {
            site.mock().add_broker(broker).unwrap();
            site.mock().set_topic(broker, &topic, 1, 1, 6).unwrap();
        }
        let member = site.subscriber(&topic, "allocation=machine_room machine_rooms=east");
        let queue = Queue::new(&topic, "east@c", 0);
        site.mock().append(&queue, b"1", &[]).unwrap();
        member.end(&member.take(1), Outcome::Retry);
        assert_eq!((member.one().attempt(), member.assignment().unwrap()), (2, vec![queue]));
    });
}

#[test]
fn a_close_unregisters_before_it_disconnects() {
    on_mocks(|site| {
        let member = site.reader(&site.topic(1), "");
        member.wait_for_queues(2);
        member.finish();
        assert!(site.mock().request_count("broker-a", UNREGISTER).unwrap() > 0);
    });
}
