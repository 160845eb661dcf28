//! What arrives is what was sent.

use ullage::Producer;

use crate::support::*;

#[test]
fn a_message_arrives_with_all_that_its_sender_gave_it() {
    everywhere(|site| {
        let queue = site.queue();
        let before = time_between_messages();
        let body = b"\0a\0\0\xff\x01\x02\0";
        let message = OutgoingMessage::new(&queue.topic, body).queue("broker-a", 0).flag(-7);
        let receipt =
            site.producer.send(&message.tags("已付").keys("订单 k2").property("note", "a=b c")).unwrap();
        let member = site.subscriber(&queue.topic, "");
        for attempt in [1, 2] {
            let got = member.one();
            assert_eq!((got.body(), got.topic(), got.flag()), (&body[..], &*queue.topic, -7));
            assert_eq!((&*got.id(), got.attempt()), (receipt.id(), attempt));
            assert_eq!((got.tags().unwrap(), got.keys().unwrap()), ("已付".into(), "订单 k2".into()));
            assert_eq!((got.property("note").unwrap(), got.property("absent")), ("a=b c".into(), None));
            assert!(got.properties().any(|(name, value)| name == "note" && value == "a=b c"));
            assert!(
                before <= got.stored_ms() && (got.born_ms() - before).abs() < 100_000,
                "{}",
                got.born_ms()
            );
            assert_eq!((got.queue() == &queue, got.offset()), (attempt == 1, 0));
            member.end(&[got], Outcome::Retry);
        }
    });
}

#[test]
fn bodies_of_every_codec_arrive_whole_also_as_retries() {
    everywhere(|site| {
        let queue = site.queue();
        let body: Vec<u8> = (0..300_000_u32).map(|at| (at % 251 * (at / 1000 % 2)) as u8).collect();
        for codec in ["none", "zlib", "lz4", "zstd"] {
            let producer = Producer::new(&site.config(&format!("compression={codec}"))).unwrap();
            producer
                .send(&OutgoingMessage::new(&queue.topic, &body).queue("broker-a", 0).tags(codec))
                .unwrap();
        }
        let member = site.subscriber(&queue.topic, "");
        for outcome in [Outcome::Retry, Outcome::Ack] {
            let messages = member.take(4);
            messages.iter().for_each(|got| assert!(got.body() == body, "{got:?} in {:?}", got.tags()));
            member.end(&messages, outcome);
        }
    });
}

#[test]
fn a_body_that_inflates_past_the_limit_is_reported_and_dead_lettered() {
    everywhere(|site| {
        let queue = site.queue();
        let producer = Producer::new(&site.config("compression=zlib")).unwrap();
        for (number, bytes) in [(0, 50_000), (1, 50_001), (2, 5000)] {
            let body = format!("{number:<bytes$}");
            producer.send(&OutgoingMessage::new(&queue.topic, &body).queue("broker-a", 0)).unwrap();
        }
        let member = site.reader(&queue.topic, "inflated_max_bytes=50000");
        let event =
            member.wait_for_error(ErrorCode::CorruptMessage, "offset 1 inflates past inflated_max_bytes");
        assert_eq!(event.queues(), std::slice::from_ref(&queue));
        site.wait_for_commit(&queue, 3);
        member.expect([0, 2]);
        assert_eq!(site.dead_letters(1), [1]);
    });
}
