//! Predicts arrivals from their history: a daily pattern, a level and a trend on top of it, and the mean of bursts.
//!
//! Medians are used throughout, so that a burst is not taken for a trend or for part of the pattern.

/// In minutes, like every time here.
pub const DAY: i32 = 1440;
const DAYS: i32 = 7;
/// The pattern at a time of day is taken from this far on either side.
const PATTERN_REACH: i32 = 10;
/// How well the pattern holds is judged by the changes over such steps, in the last half day.
const JUDGED_STEP: i32 = 30;
const JUDGED_STEPS: i32 = 24;
const BLOCK: i32 = 5;
const TREND_BLOCKS: i32 = 18;
const LEVEL_BLOCKS: usize = 5;
const BLOCKS_MIN: usize = 3;
/// No trend goes on for ever, and what is unusual about the present passes sooner.
const TREND_FADES: f64 = 60.0;
const PRESENT_FADES: f64 = 5.0;

/// Messages a second in each past minute. The last is minute 0, and earlier ones are negative.
#[derive(Clone, Copy)]
struct Past<'a>(&'a [Option<f32>]);

/// The rate expected in each coming minute, given the `present` one. With little history it stays as it is.
pub fn expected(past: &[Option<f32>], present: f64) -> impl Iterator<Item = f64> {
    let model = Model::fit(Past(past));
    let surprise = model.as_ref().map_or(0.0, |model| present - model.rate(0));
    (1..).map(move |minute| match &model {
        Some(model) => (model.rate(minute) + surprise * (-f64::from(minute) / PRESENT_FADES).exp()).max(0.0),
        None => present,
    })
}

struct Model<'a> {
    pattern: Pattern<'a>,
    level: f64,
    slope: f64,
}

struct Pattern<'a> {
    past: Past<'a>,
    /// How many days ago. Those with a gap around this time would make the pattern jump.
    days: Vec<i32>,
    weight: f64,
}

impl<'a> Model<'a> {
    fn fit(past: Past<'a>) -> Option<Model<'a>> {
        let pattern = Pattern::fit(past);
        let middles = (0..TREND_BLOCKS).map(|block| -block * BLOCK - BLOCK / 2);
        let residual =
            |minute| Some((f64::from(minute), past.typical(minute, BLOCK / 2)? - pattern.rate(minute)));
        let points: Vec<(f64, f64)> = middles.filter_map(residual).collect();
        // Theil and Sen's slope: the median of those between all pairs.
        let pairs = points.iter().enumerate().flat_map(|(at, a)| points[..at].iter().map(move |b| (a, b)));
        let slope =
            median(pairs.map(|(a, b)| (a.1 - b.1) / (a.0 - b.0))).filter(|_| points.len() >= BLOCKS_MIN)?;
        let level = median(points.iter().take(LEVEL_BLOCKS).map(|(minute, rate)| rate - slope * minute))?;
        Some(Model { pattern, level: level + past.bursts(), slope })
    }

    fn rate(&self, minute: i32) -> f64 {
        let trend = self.slope * TREND_FADES * (1.0 - (-f64::from(minute) / TREND_FADES).exp());
        self.pattern.rate(minute) + self.level + trend
    }
}

impl<'a> Pattern<'a> {
    fn fit(past: Past<'a>) -> Pattern<'a> {
        let around_now = || (-TREND_BLOCKS..TREND_BLOCKS).map(|block| block * BLOCK);
        let is_whole =
            |day: &i32| around_now().all(|at| past.between(at - day * DAY, PATTERN_REACH).next().is_some());
        let mut pattern = Pattern { past, days: (1..=DAYS).filter(is_whole).collect(), weight: 1.0 };
        let moments = (0..=JUDGED_STEPS).map(|step| -step * JUDGED_STEP - PATTERN_REACH);
        let both: Vec<_> =
            moments.filter_map(|at| past.typical(at, PATTERN_REACH).zip(pattern.usual(at))).collect();
        let changes = both.windows(2).map(|pair| (pair[0].0 - pair[1].0, pair[0].1 - pair[1].1));
        let (agreed, usual) =
            changes.fold((0.0, 0.0), |sums, (seen, usual)| (sums.0 + seen * usual, sums.1 + usual * usual));
        if usual > 0.0 {
            pattern.weight = (agreed / usual).clamp(0.0, 2.0);
        }
        pattern
    }

    fn usual(&self, minute: i32) -> Option<f64> {
        median(self.days.iter().filter_map(|day| self.past.typical(minute - day * DAY, PATTERN_REACH)))
    }

    fn rate(&self, minute: i32) -> f64 {
        self.weight * self.usual(minute).or_else(|| self.usual(0)).unwrap_or(0.0)
    }
}

impl Past<'_> {
    fn between(self, middle: i32, reach: i32) -> impl Iterator<Item = f64> {
        let index = |minute: i32| (self.0.len() as i32 - 1 + minute).clamp(0, self.0.len() as i32) as usize;
        self.0[index(middle - reach)..index(middle + reach + 1)].iter().flatten().map(|rate| f64::from(*rate))
    }

    fn typical(self, middle: i32, reach: i32) -> Option<f64> {
        median(self.between(middle, reach))
    }

    /// What the medians leave out, on average over the last day. A job that sends once an hour is all burst.
    fn bursts(self) -> f64 {
        let excess = |hour: i32| {
            let rates: Vec<f64> = self.between(-hour * 60 - 30, 30).collect();
            let typical = median(rates.iter().copied())?;
            Some((rates.iter().map(|rate| rate - typical).sum::<f64>(), rates.len() as f64))
        };
        let (sum, minutes) = (0..24).filter_map(excess).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        (sum / minutes).max(0.0)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) / 2.0)
}
