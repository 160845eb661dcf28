//! The exporter's history file. This is a module of the command's tests, and of the fuzzer.

use super::{arrivals, history};

const NOW_MS: i64 = 30_000_002 * 60_000;

pub fn seeds() -> Vec<Vec<u8>> {
    // A pattern is fitted only to more than a day.
    let seed = |minutes: usize| {
        let arrivals = ["10.5", "null", "12", "0", "7"].repeat(minutes / 5).join(",");
        let group = format!(r#"{{"member_capacity":250.0,"last_minute":30000000,"arrivals":[{arrivals}]}}"#);
        format!(r#"{{"format":"ullage-history","version":1,"groups":{{"billing":{group}}}}}"#).into_bytes()
    };
    [5, 40, 1600].map(seed).into()
}

/// A history that is accepted can be added to, and gives rates.
pub fn check(input: &[u8]) -> bool {
    let Ok(histories) = history::parse(&String::from_utf8_lossy(input)) else { return false };
    for mut history in histories.into_values() {
        history.record(NOW_MS, NOW_MS + 90_000, 5.0);
        assert!(
            arrivals::expected(&history.arrivals, 5.0).take(3).all(|rate| rate.is_finite() && rate >= 0.0)
        );
    }
    true
}

#[cfg(test)]
#[test]
fn a_history_is_read_whole_or_not_at_all() {
    assert!(seeds().iter().all(|seed| check(seed)));
    let seed = &seeds()[1];
    assert!((1..seed.len()).all(|len| !check(&seed[..len])));
}
