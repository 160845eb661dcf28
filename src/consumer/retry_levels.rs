//! The delays with which a stock broker delivers retries.

use std::time::Duration;

/// From level 1.
const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// A broker gives a first retry this level, and each later one the next.
const FIRST_RETRY_LEVEL: u32 = 3;
/// An ordered message is reported once it has failed this often. Fewer failures are routine.
pub(super) const FAILURES_WORTH_REPORTING: u32 = 3;

pub(super) fn level_for(delay: Duration) -> u8 {
    let shorter = LEVEL_SECONDS.partition_point(|level| Duration::from_secs(*level) < delay);
    shorter.min(LEVEL_SECONDS.len() - 1) as u8 + 1
}

pub(super) fn level_after(failures: u32) -> u8 {
    (FIRST_RETRY_LEVEL - 1).saturating_add(failures).min(LEVEL_SECONDS.len() as u32) as u8
}

pub(super) fn delay_of(level: u8) -> Duration {
    Duration::from_secs(LEVEL_SECONDS[usize::from(level) - 1])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::ms;

    #[test]
    fn a_delay_is_rounded_up_to_a_level() {
        let levels = [0, 1000, 1001, 60_000, 7_200_000, u64::MAX].map(|delay| level_for(ms(delay)));
        assert_eq!(levels, [1, 1, 2, 5, 18, 18]);
    }

    #[test]
    fn retries_in_place_wait_as_long_as_a_broker_would() {
        let seconds = [1, 2, 3, 16, u32::MAX].map(|failures| delay_of(level_after(failures)).as_secs());
        assert_eq!(seconds, [10, 30, 60, 7200, 7200]);
    }
}
