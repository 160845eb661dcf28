use ullage::GroupStatus;

use super::*;
use crate::watch::scene::{group, popping, watch};

fn forecast_with(mut history: History, watch: &Watch) -> Forecast {
    let (horizon, drain_within) = (Duration::from_secs(900), Duration::from_secs(100));
    let goals = Goals { horizon, drain_within, utilization: 100, capacity: None };
    View::new(watch, &mut history, &goals).forecast.unwrap()
}

fn forecast(watch: &Watch) -> Forecast {
    forecast_with(History::default(), watch)
}

fn behind(members: usize, backlogs: &[i64]) -> GroupStatus {
    let mut status = group(members, backlogs.len());
    status.queues.iter_mut().zip(backlogs).for_each(|(queue, backlog)| queue.max_offset = *backlog);
    status
}

fn with_capacity(capacity: f64) -> History {
    let mut history = History::default();
    history.member_capacity = Some(capacity);
    history
}

#[test]
fn the_backlog_is_gone_when_the_last_members_is() {
    // Ten seconds later 1,000 and 9,000 are left, and each member gains 100 a second.
    let forecast = forecast(&watch(behind(2, &[2000, 10_000]), |_| (50, 150)));
    assert_eq!(
        (forecast.drain_ms, forecast.member_capacity, forecast.lag_ahead),
        (Some(90_000), Some(150.0), 0)
    );
}

#[test]
fn a_group_that_falls_behind_needs_members_but_no_more_than_its_queues() {
    let arriving = |rate| forecast(&watch(behind(2, &[1000; 8]), |_| (rate, 25)));
    let forecast = arriving(30);
    assert_eq!((forecast.drains, forecast.lag_ahead), (false, 8400 + 40 * 900));
    // 240 a second and 84 for the backlog, at 100 each.
    assert_eq!(forecast.members_needed, Some(4));
    // Five would do, but the busiest of five, six or seven still has two queues.
    assert_eq!(arriving(40).members_needed, Some(8));
    assert_eq!(arriving(4000).members_needed, Some(8));
}

#[test]
fn pop_members_share_one_backlog_and_are_not_bounded_by_queues() {
    // Ten seconds later 10,000 are left, and the four members gain 200 a second between them.
    let mut status = popping(behind(4, &[2000, 10_000]));
    let shared = forecast(&watch(status.clone(), |_| (100, 200)));
    assert_eq!((shared.drain_ms, shared.member_capacity), (Some(50_000), Some(100.0)));
    // 200 a second and 100 for the backlog.
    assert_eq!((shared.members_needed, shared.members_max), (Some(3), None));
    status.members[0].ordered = true;
    assert_eq!(forecast(&watch(status, |_| (100, 200))).members_needed, Some(2));
}

#[test]
fn keeping_up_says_nothing_of_capacity() {
    let mut status = behind(4, &[100; 4]);
    status.members.iter_mut().for_each(|member| member.topics[0].consume_ms = 10_000.0);
    let watch = watch(status, |_| (10, 10));
    let unknown = forecast(&watch);
    assert_eq!((unknown.drain_ms, unknown.member_capacity, unknown.members_needed), (Some(0), None, Some(4)));
    assert_eq!(forecast_with(with_capacity(500.0), &watch).members_needed, Some(1));
}

#[test]
fn a_stuck_queue_never_drains_and_does_not_lower_the_capacity() {
    let watch = watch(behind(1, &[5000, 0]), |id| (10, if id == 0 { 0 } else { 10 }));
    let forecast = forecast_with(with_capacity(500.0), &watch);
    assert_eq!((forecast.drains, forecast.member_capacity), (false, Some(500.0)));
}

#[test]
fn a_silent_broker_is_no_reason_for_fewer_members() {
    let mut status = group(4, 2);
    status.complete = false;
    assert_eq!(forecast_with(with_capacity(500.0), &watch(status, |_| (1, 1))).members_needed, Some(4));
}

#[test]
fn members_are_asked_for_before_the_daily_rush() {
    let watch = watch(group(1, 8), |_| (10, 10));
    let mut history = with_capacity(100.0);
    assert_eq!(forecast_with(history.clone(), &watch).members_needed, Some(1));
    for minute in -3 * 1440..0_i64 {
        let from_ms = watch.first().time_ms + minute * 60_000;
        let is_rush = (10..120).contains(&minute.rem_euclid(1440));
        history.record(from_ms, from_ms + 60_000, if is_rush { 380.0 } else { 80.0 });
    }
    assert_eq!(forecast_with(history, &watch).members_needed, Some(4));
}

#[test]
fn a_job_that_sends_now_and_then_counts_with_its_mean() {
    let past: Vec<_> = (0..600).map(|minute| Some(if minute % 20 == 0 { 2000.0 } else { 0.0 })).collect();
    let later = arrivals::expected(&past, 0.0).nth(45).unwrap();
    assert!((90.0..110.0).contains(&later), "{later}");
}
