//! Groups that pop. These run only on the mock, since the shared real clusters have no timer wheel.

use ullage::{ErrorCode, Outcome};

use crate::support::*;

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
    });
}
