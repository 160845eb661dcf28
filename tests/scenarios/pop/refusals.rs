//! Where POP cannot work, the member says why and takes nothing.

use ullage::Consumer;
use ullage::mock::Version;

use super::*;

#[track_caller]
fn assert_refused(site: &Site, queue: &Queue, words: &str) {
    assert_refused_with(site, queue, "model=pop", words);
}

#[track_caller]
fn assert_refused_with(site: &Site, queue: &Queue, options: &str, words: &str) {
    site.send(queue, 0..1);
    let member = site.reader(&queue.topic, options);
    member.wait_for_event(EventKind::Error, words);
    wait_until("the probe to say why", || {
        let health = member.health();
        !health.ready && health.problems.iter().any(|problem| problem.text.contains(words))
    });
    member.finish();
    assert!(member.seen().is_empty() && hidden(site) == 0);
}

#[test]
fn an_old_broker_is_refused() {
    on_mocks_with(
        |builder| builder.version(Version::V4),
        |site| assert_refused(site, &site.queue(), "RocketMQ 5"),
    );
}

#[test]
fn a_proxy_is_refused() {
    behind_mock_proxy(|site| assert_refused(site, &site.queue(), "proxy"));
}

#[test]
fn a_broker_without_timers_is_refused() {
    on_mocks_with(
        |builder| builder.version(Version::V5).timer_wheel(false),
        |site| assert_refused(site, &site.queue(), "timerWheelEnable"),
    );
}

#[test]
fn a_topic_of_stored_batches_is_refused() {
    on_mock_5(|site| assert_refused(site, &site.queue_with("+queue.type=BatchCQ"), "BatchCQ"));
}

/// On the second engine, a search under the group's own name would move the place that its peers pop from.
#[test]
fn a_member_that_may_not_name_the_reader_group_does_not_search_under_its_own() {
    on_both_pop_engines(|site| {
        ["broker-a", "broker-b"].iter().for_each(|broker| site.forbid_group(broker, "TOOLS_CONSUMER"));
        for options in ["model=pop from=first", "model=pop from=last"] {
            assert_refused_with(site, &site.queue(), options, "on the group TOOLS_CONSUMER");
        }
        let config = site.config(&format!("model=pop reader_group={}", site.group));
        assert_fails(Consumer::new(&config), ErrorCode::InvalidOption, "reader_group");
    });
}

#[test]
fn ordering_by_key_and_seeking_fail_at_once() {
    on_mock_5(|site| {
        assert_fails(
            Consumer::new(&site.config("model=pop ordering=key")),
            ErrorCode::InvalidOption,
            "ordering=key",
        );
        let member = site.subscriber(&site.queue().topic, "model=pop");
        assert_fails(member.seek(Scope::All, Position::First), ErrorCode::Unsupported, "reset the group");
    });
}
