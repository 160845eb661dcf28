//! An administrator moves one message of a running group to the dead letters.

use crate::support::*;

#[test]
fn a_message_that_keeps_failing_is_skipped_and_no_other() {
    for ordering in ["queue", "key"] {
        everywhere(|site| {
            let queue = site.queue();
            site.send(&queue, 0..6);
            let member = site.subscriber(&queue.topic, &format!("ordering={ordering} retry_pause_ms=20"));
            member.handle(|batch| if number(&batch[0]) == 2 { Outcome::Retry } else { Outcome::Ack });
            member.wait_for_error(ErrorCode::MessageHeld, "offset 2");
            let admin = ullage::Admin::new(&site.config("")).unwrap();
            let skip = |offset| admin.skip_message(&site.group, &queue, offset);
            if site.has_proxy() {
                return assert_fails(skip(2), ErrorCode::Unsupported, "proxy");
            }
            assert!(!skip(1).unwrap());
            assert!(skip(4).unwrap_err().message().contains("stands at offset 2"));
            assert_eq!((skip(2).unwrap(), skip(2).unwrap()), (true, true));
            site.wait_for_commit(&queue, 6);
            assert_eq!(site.dead_letters(1), [2]);
            assert_eq!(list(member.numbers().into_iter().filter(|number| *number != 2)), [0, 1, 3, 4, 5]);

            member.seek(Scope::Queue(&queue), Position::Offset(2)).unwrap();
            site.wait_for_commit(&queue, 2);
            assert!(skip(2).unwrap());
            site.wait_for_commit(&queue, 6);
        });
    }
}

#[test]
fn a_message_whose_handler_hangs_is_skipped() {
    on_mocks(|site| {
        let queue = site.queue();
        site.send(&queue, 0..3);
        let member = site.subscriber(&queue.topic, "");
        let held = member.take(3);
        member.end(&held[1..], Outcome::Ack);
        assert!(site.admin.skip_message(&site.group, &queue, 0).unwrap());
        site.wait_for_commit(&queue, 3);
        assert_eq!(member.settle(&tokens(&held[..1]), Outcome::Retry).unwrap(), 0);
        assert_eq!(site.dead_letters(1), [0]);
    });
}

#[test]
fn a_message_that_fails_while_it_is_being_skipped_is_not_retried() {
    const RUNNING_INFO: i32 = 307;
    on_mocks(|site| {
        let queue = site.queue();
        site.send(&queue, 0..1);
        let member = site.subscriber(&queue.topic, "");
        let held = member.take(1);
        std::thread::scope(|scope| {
            let skip = scope.spawn(|| site.admin.skip_message(&site.group, &queue, 0));
            // The first finds the owner, and the third follows the answer to the order.
            wait_until("the order", || site.mock().request_count("broker-a", RUNNING_INFO).unwrap() >= 3);
            member.settle(&tokens(&held), Outcome::Retry).unwrap();
            assert!(skip.join().unwrap().unwrap());
        });
        assert_eq!((site.dead_letters(1), member.gauge("/totals/retried")), (vec![0], 0));
    });
}
