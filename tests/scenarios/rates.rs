//! Limits on messages and bytes a second. Only a lower bound on time is asserted, so a slow machine passes.

use std::time::Instant;

use crate::support::*;

#[test]
fn each_rate_holds_delivery_back_names_itself_and_changes_while_running() {
    everywhere(|site| {
        let queue = site.queue();
        site.send_sized(&queue, 0..30, 1000);
        for scope in ["", "topic_", "group_"] {
            for (unit, each) in [("messages", 1.0), ("bytes", 1000.0)] {
                let option = format!("{scope}rate_limit_{unit}");
                let slow =
                    format!("{option}={} rate_burst_{unit}=1 group={}", 0.002 * each, site.unused_name());
                let member = site.subscriber(&queue.topic, &slow);
                member.wait_for_queues(2);
                member.consume(1);
                member.wait_for_queue(&queue, json!({"state": "throttled", "limit": option}));
                assert!(member.poll(ms(20)).unwrap().is_empty());
                member.wait_for_event(EventKind::Throttled, &option);

                let began = Instant::now();
                member.set(&option, &(100.0 * each).to_string()).unwrap();
                member.consume(16);
                assert!(began.elapsed() >= ms(140), "{option}: {:?}", began.elapsed());
                let gauge = || {
                    let gauges =
                        if scope == "topic_" { member.topic_gauges(&queue.topic) } else { member.gauges() };
                    gauges[format!("rate_limit_{unit}")].as_f64()
                };
                assert_eq!(gauge(), Some(100.0 * each));
                member.set(&option, "0").unwrap();
                assert_eq!((gauge(), member.consume(13)), (None, list(17..30)));
            }
        }
    });
}

#[test]
fn a_lull_saves_up_no_more_than_the_burst() {
    everywhere(|site| {
        let queue = site.queue();
        site.send(&queue, 0..100);
        let member =
            site.subscriber(&queue.topic, "rate_limit_messages=1000 rate_burst_messages=10 batch_size=100");
        member.wait_for_queue(&queue, json!({"held_messages": 100}));
        std::thread::sleep(ms(100));
        assert_eq!(member.batch().len(), 10);
    });
}

#[test]
fn a_topics_rate_leaves_other_topics_alone_and_covers_its_retries() {
    everywhere(|site| {
        let (slow, free) = (site.queue(), site.queue());
        site.send(&slow, 0..1);
        let member = site.subscriber(&slow.topic, &format!("topic_rate_limit_messages={}=0.001", slow.topic));
        member.subscribe(&free.topic, "*").unwrap();
        member.end(&member.take(1), Outcome::Retry);
        site.send(&free, 1..51);
        assert_eq!(member.consume(50), list(1..51));
        let retries = Queue::new(format!("%RETRY%{}", site.group), "broker-a", 0);
        member.wait_for_queue(&retries, json!({"limit": "topic_rate_limit_messages"}));
        member.assert_nothing_comes();
        member.set("topic_rate_limit_messages", "0").unwrap();
        assert_eq!(member.consume(1), [0]);
    });
}

#[test]
fn a_group_rate_is_divided_by_the_shares_and_follows_rebalances() {
    everywhere(|site| {
        let topic = site.topic(2);
        let member = |weight| {
            site.reader(
                &topic,
                &format!("group_rate_limit_messages=400 group_rate_limit_bytes=8000 weight={weight}"),
            )
        };
        let rates = |quarters: f64| json!({"rate_limit_messages": 100.0 * quarters, "rate_limit_bytes": 2000.0 * quarters});
        let heavy = member(300);
        heavy.wait_for_gauges(rates(4.0));
        let light = member(100);
        wait_for_shares(&[&heavy, &light], &[3, 1]);
        heavy.wait_for_gauges(rates(3.0));
        light.wait_for_gauges(rates(1.0));
        heavy.finish();
        light.wait_for_gauges(rates(4.0));
    });
}

#[test]
fn a_warm_up_ramps_the_rate_after_the_start_and_after_a_resume() {
    everywhere(|site| {
        let topic = site.topic(1);
        let member = site.reader(&topic, "rate_limit_messages=1000 warm_up_ms=1h");
        let rate = || member.gauges()["rate_limit_messages"].as_f64().unwrap_or(f64::INFINITY);
        let resume = |warm_up| {
            member.set("warm_up_ms", warm_up).unwrap();
            member.pause(Scope::All).unwrap();
            member.resume(Scope::All).unwrap();
        };
        wait_until("a cold start", || (100.0..150.0).contains(&rate()));
        let cold = rate();
        wait_until("the rate to rise", || rate() > cold);
        resume("100");
        wait_until("the whole rate", || rate() == 1000.0);
        resume("1h");
        assert!((100.0..150.0).contains(&rate()), "{}", rate());
    });
}
