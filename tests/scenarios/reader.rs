//! Reading without a group.

use std::time::Instant;

use ullage::mock::Damage;
use ullage::{Message, Reader};

use crate::support::*;

fn reader(site: &Site, options: &str) -> Reader {
    Reader::new(&site.config(options)).unwrap()
}

/// Each poll would outlast the test if the end did not cut it short.
fn read_to_end(reader: &Reader) -> Vec<u32> {
    let (mut read, start) = (Vec::new(), Instant::now());
    while !reader.is_at_end().unwrap() {
        read.extend(numbers(&reader.poll(PATIENCE).unwrap()));
        assert!(
            start.elapsed() < PATIENCE,
            "gave up after {} messages: {}",
            read.len(),
            reader.stats().unwrap()
        );
    }
    read
}

fn take(reader: &Reader, count: usize) -> Vec<Message> {
    let mut taken = Vec::new();
    wait_until("messages", || {
        taken.extend(reader.poll(ms(50)).unwrap());
        taken.len() >= count
    });
    taken
}

#[test]
fn a_queue_is_read_in_order_between_offsets_times_and_ends() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..100);
        let middle = time_between_messages();
        site.send(&queue, 100..3000);
        let reader = reader(site, "");
        let offsets = [Position::First, Position::Time(middle), Position::Last]
            .map(|at| reader.offset(&queue, at).unwrap());
        assert_eq!(offsets, [0, 100, 3000]);
        for (from, until, expected) in [
            (Position::First, Position::Last, 0..3000),
            (Position::Offset(7), Position::Offset(45), 7..45),
            (Position::Offset(90), Position::Time(middle), 90..100),
            (Position::Time(middle), Position::Offset(101), 100..101),
            (Position::Last, Position::Last, 0..0),
            (Position::Offset(9), Position::First, 0..0),
        ] {
            reader.read(Scope::Queue(&queue), "*", from, Some(until)).unwrap();
            assert_eq!(read_to_end(&reader), list(expected), "{from:?} to {until:?}");
        }
        reader.close(PATIENCE).unwrap();
        assert_fails(reader.poll(ms(0)), ErrorCode::Closed, "closed");
    });
}

#[test]
fn a_topic_is_read_through_a_filter_and_the_group_of_the_settings_is_left_alone() {
    everywhere(|site| {
        let topic = site.topic(2);
        let reader = reader(site, "ordering=key from=last");
        let queues = reader.queues(&topic).unwrap();
        assert_eq!(queues, site.queues(&topic, 2));
        for (at, queue) in (0..).step_by(50).zip(&queues) {
            site.send_with(queue, at..at + 50, |number, message| {
                message.tags(if number % 10 == 3 { "a" } else { "b" })
            });
        }
        reader.read(Scope::Topic(&topic), "a", Position::First, Some(Position::Last)).unwrap();
        assert_eq!(sorted(read_to_end(&reader)), list((3..200).step_by(10)));
        reader
            .read_sql(Scope::Topic(&topic), "TAGS = 'b'", Position::Offset(48), Some(Position::Last))
            .unwrap();
        assert_eq!(sorted(read_to_end(&reader)), [48, 49, 98, 99, 148, 149, 198, 199]);
        assert!(site.admin.route(&format!("%RETRY%{}", site.group)).is_err());
    });
}

#[test]
fn a_reader_without_an_end_follows_the_topic_into_new_queues() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let reader = reader(site, "route_refresh_interval_ms=200");
        reader.read(Scope::Topic(&queue.topic), "*", Position::Offset(2), None).unwrap();
        assert_eq!(numbers(&take(&reader, 1)), [2]);
        site.resize(&queue.topic, 2);
        site.send(&Queue { id: 1, ..queue.clone() }, 3..5);
        site.send(&queue, 5..6);
        assert_eq!(sorted(numbers(&take(&reader, 3))), [3, 4, 5]);
        assert!(!reader.is_at_end().unwrap());
    });
}

#[test]
fn what_cannot_be_read_is_refused_at_once() {
    everywhere(|site| {
        let (reader, queue) = (reader(site, ""), site.queue());
        let read = |scope, from| reader.read(scope, "*", from, None);
        let (missing, ninth) = (site.unused_name(), Queue { id: 9, ..queue.clone() });
        assert_fails(read(Scope::Topic(&missing), Position::First), ErrorCode::TopicNotFound, &missing);
        assert_fails(read(Scope::Queue(&ninth), Position::First), ErrorCode::InvalidArgument, "no queue");
        assert_fails(
            read(Scope::Queue(&queue), Position::Offset(-1)),
            ErrorCode::InvalidArgument,
            "not an offset",
        );
        assert_fails(reader.offset(&ninth, Position::Last), ErrorCode::InvalidArgument, "no queue");
    });
}

#[test]
fn a_reader_writes_nothing_even_where_groups_are_not_created_and_a_record_is_damaged() {
    const WRITES: [i32; 5] = [15, 34, 35, 36, 41];
    on_mocks_with(
        |mock| mock.auto_create_groups(false),
        |site| {
            let queue = site.queue();
            site.send(&queue, 0..4);
            site.mock().corrupt(&queue, 1, Damage::BadCrc).unwrap();
            let count_writes = || WRITES.map(|code| site.mock().request_count("broker-a", code).unwrap());
            let (before, reader) = (count_writes(), reader(site, ""));
            reader.read(Scope::Queue(&queue), "*", Position::First, Some(Position::Last)).unwrap();
            assert_eq!(read_to_end(&reader), [0, 2, 3]);
            wait_for("the report", || {
                reader.poll_event(ms(50)).unwrap().filter(|event| event.text().contains("is left out"))
            });
            reader.close(PATIENCE).unwrap();
            assert_eq!(count_writes(), before);
        },
    );
}

#[test]
fn a_reader_keeps_to_its_budget_and_goes_on_after_a_cut() {
    on_mocks(|site| {
        let queue = site.queue();
        site.send_sized(&queue, 0..2000, 1000);
        let reader = reader(site, "memory_budget_bytes=128KiB");
        reader.read(Scope::Queue(&queue), "*", Position::First, Some(Position::Last)).unwrap();
        let mut read = numbers(&take(&reader, 1));
        site.mock().cut_connections("broker-a").unwrap();
        read.extend(read_to_end(&reader));
        assert_eq!(read, list(0..2000));
        let stats: Value = serde_json::from_str(&reader.stats().unwrap()).unwrap();
        assert!(stats["memory_peak_bytes"].as_u64().unwrap() <= 128 << 10, "{stats}");
    });
}

#[test]
fn a_reader_keeps_its_place_while_a_broker_is_out_of_the_route() {
    on_mocks(|site| {
        let topic = site.topic(1);
        let queues = site.queues(&topic, 1);
        site.send_to_each(&queues, 0, 100);
        let reader = reader(site, "queue_max_messages=4 batch_size=1 route_refresh_interval_ms=100");
        reader.read(Scope::Topic(&topic), "*", Position::First, Some(Position::Last)).unwrap();
        let mut read = Vec::new();
        while !read.contains(&110) {
            read.extend(numbers(&take(&reader, 1)));
        }
        site.mock().stop_node("broker-b").unwrap();
        wait_until("the broker to leave the route", || reader.queues(&topic).unwrap().len() == 1);
        wait_until("the other broker's messages", || {
            read.extend(numbers(&reader.poll(ms(50)).unwrap()));
            read.contains(&99)
        });
        wait_until("the reader to miss the broker", || reader.stats().unwrap().contains("connecting"));
        read.extend(numbers(&reader.poll(ms(500)).unwrap()));
        assert!(!reader.is_at_end().unwrap());
        site.mock().start_node("broker-b").unwrap();
        read.extend(read_to_end(&reader));
        assert_eq!(sorted(read), list(0..200));
    });
}
