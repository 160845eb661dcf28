use super::*;
use crate::time::ms;

fn at(milliseconds: u64) -> Time {
    Time::from_unix(ms(1_800_000_000_000 + milliseconds))
}

fn limited(per_second: f64, burst: u64) -> RateLimiter {
    let mut limiter = RateLimiter::default();
    limiter.set(at(0), Some(per_second), burst);
    limiter
}

/// Takes single messages until told to wait.
fn drain(limiter: &mut RateLimiter, now: Time) -> u64 {
    let mut taken = 0;
    while limiter.ready_at() <= now {
        limiter.take(now, 1);
        taken += 1;
    }
    taken
}

/// What a punctual caller takes between two times.
fn taken_between(limiter: &mut RateLimiter, from: u64, to: u64) -> u64 {
    let (mut now, mut taken) = (at(from), 0);
    while now < at(to) {
        taken += drain(limiter, now);
        now = limiter.ready_at();
    }
    taken
}

#[test]
fn the_rate_holds_within_one_percent_over_any_ten_seconds_for_a_late_caller() {
    for (seed, rate) in (0..).zip([100.0, 5_000.0, 50_000.0]) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut limiter = limited(rate, 0);
        let mut per_ms = vec![0; 30_000];
        let mut now = at(1000);
        while let Some(slot) = per_ms.get_mut((now - at(1000)).as_millis() as usize) {
            limiter.set(now, Some(rate), 0);
            *slot += drain(&mut limiter, now);
            let late = if rng.u8(..50) == 0 { rng.u64(10_000..50_000) } else { rng.u64(..5_000) };
            now = limiter.ready_at() + Duration::from_micros(late);
        }
        let mut window: u64 = per_ms[..10_000].iter().sum();
        for (leaving, entering) in per_ms.iter().zip(&per_ms[10_000..]) {
            assert!((window as f64 / (10.0 * rate) - 1.0).abs() < 0.01, "{window} at {rate}/s");
            window = window + entering - leaving;
        }
    }
}

#[test]
fn no_limit_admits_everything_and_zero_admits_nothing() {
    let mut limiter = RateLimiter::default();
    limiter.take(at(0), u64::MAX);
    assert!(limiter.ready_at() <= at(0) && limiter.rate(at(0)).is_none());
    for nothing in [0.0, -1.0, f64::NAN] {
        limiter.set(at(0), Some(nothing), 10);
        assert_eq!((limiter.ready_at(), limiter.rate(at(0))), (Time::NEVER, Some(0.0)));
    }
    limiter.set(at(5000), Some(10.0), 10);
    assert_eq!(drain(&mut limiter, at(5000)), 1, "nothing was saved up meanwhile");
    limiter.set(at(5000), None, 0);
    assert!(limiter.ready_at() <= at(5000));
}

#[test]
fn idleness_saves_up_one_burst() {
    for (rate, burst, expected) in
        [(100.0, 20, 20), (100.0, 1, 1), (0.5, 0, 1), (1000.0, 0, 51), (1e4, 1, 51)]
    {
        assert_eq!(drain(&mut limited(rate, burst), at(60_000)), expected, "{rate}/s, burst {burst}");
    }
}

#[test]
fn a_large_message_passes_and_is_paid_for_afterwards() {
    let mut limiter = limited(1000.0, 0);
    assert!(limiter.ready_at() <= at(0));
    limiter.take(at(0), 4000);
    assert_eq!(limiter.ready_at(), at(4000));
    let mut slowest = limited(f64::MIN_POSITIVE, 0);
    slowest.take(at(0), u64::MAX);
    assert_eq!(slowest.ready_at(), Time::NEVER);
}

#[test]
fn a_change_takes_effect_at_once() {
    let mut limiter = limited(1.0, 0);
    limiter.take(at(0), 500);
    limiter.set(at(0), Some(50_000.0), 0);
    assert_eq!(limiter.ready_at(), at(10));
    limiter.set(at(0), Some(0.0), 0);
    limiter.set(at(0), Some(100.0), 0);
    assert_eq!(limiter.ready_at(), at(10), "lowering the rate does not lengthen the wait");
    assert_eq!(taken_between(&mut limiter, 0, 1005), 100);

    let mut rested = limited(50_000.0, 0);
    rested.set(at(1000), Some(100.0), 0);
    assert_eq!(drain(&mut rested, at(1000)), 6, "what was saved shrinks to the new burst");
}

#[test]
fn changes_grant_no_fresh_burst() {
    let mut limiter = limited(100.0, 50);
    let mut taken = 0;
    for step in 0..1000 {
        limiter.set(at(step), Some(100.0 + (step % 2) as f64), 50 + step);
        taken += drain(&mut limiter, at(step));
    }
    assert!((99..=104).contains(&taken), "{taken}");
}

#[test]
fn a_warm_up_climbs_evenly_from_a_tenth() {
    let mut limiter = limited(1000.0, 0);
    limiter.warm_up(at(0), ms(10_000));
    assert_eq!([0, 5000, 10_000].map(|time| limiter.rate(at(time)).unwrap().round()), [100.0, 550.0, 1000.0]);
    for (from, expected) in [(0, 531), (2500, 1094), (5000, 1656), (7500, 2219), (10_000, 2500)] {
        let taken = taken_between(&mut limiter, from, from + 2500);
        assert!(taken.abs_diff(expected) <= 2, "{taken} from {from} ms");
    }

    let mut indebted = limited(1000.0, 0);
    indebted.warm_up(at(0), ms(1000));
    indebted.take(at(0), 1550);
    assert_eq!((indebted.ready_at() - at(0)).as_micros(), 2_000_000);
}
