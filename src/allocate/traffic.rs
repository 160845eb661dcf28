//! Evens out messages rather than queues, starting from the sticky shares so that few queues move.
//!
//! This is a stored format, in integers only.

use super::id::{self, Kind};

/// Bounds the time that a round takes.
const STEPS_MAX: usize = 256;
pub(crate) const WEIGHT_BITS: usize = 12;
pub(crate) const WEIGHT_MAX: u64 = (1 << WEIGHT_BITS) - 1;

/// A move must lighten the busiest member by this much, beyond what chance would, in two windows running.
const WORTHWHILE: f64 = 0.05;

/// What the measuring member has counted. Unlike the rest, this need not agree between releases.
#[derive(Default)]
pub(crate) struct Tally {
    /// Messages for each queue, with older windows counting less.
    pub arrivals: Vec<u64>,
    last_window: Vec<u64>,
    /// How far the queues' shares differed between the last two windows, in messages squared.
    scatter: f64,
    was_worthwhile: bool,
}

impl Tally {
    pub fn add(&mut self, window: Vec<u64>) {
        let total = |counts: &[u64]| counts.iter().sum::<u64>().max(1) as f64;
        let growth = total(&window) / total(&self.last_window);
        let differences =
            window.iter().zip(&self.last_window).map(|(now, last)| *now as f64 - *last as f64 * growth);
        self.scatter = differences.map(|difference| difference * difference).sum();
        self.arrivals.resize(window.len(), 0);
        self.arrivals.iter_mut().zip(&window).for_each(|(arrivals, new)| *arrivals = *arrivals / 2 + new);
        self.last_window = window;
    }

    /// Given what the busiest of the members carries of the arrivals, and would under new weights.
    pub fn calls_for_a_move(&mut self, present: f64, possible: f64, members: usize) -> bool {
        // Messages that come in batches scatter far more than single ones would.
        let chance = possible.max(self.scatter / members.max(1) as f64).sqrt();
        let is_worthwhile = present > possible * (1.0 + WORTHWHILE) + 2.0 * chance;
        let is_second = is_worthwhile && self.was_worthwhile;
        self.was_worthwhile = is_worthwhile && !is_second;
        is_second
    }
}

/// Each queue's weight, from 1 up; or none if nothing arrived.
pub(crate) fn weights_of(arrivals: &[u64]) -> Vec<u64> {
    let Some(most) = arrivals.iter().max().filter(|most| **most > 0) else { return Vec::new() };
    arrivals.iter().map(|arrivals| (arrivals.saturating_mul(WEIGHT_MAX) / most).max(1)).collect()
}

/// Improves `owners`, which are positions in `ids`, given each queue's `traffic`.
pub(super) fn balance(owners: &mut [Option<usize>], traffic: &[u64], ids: &[String]) {
    let members: Vec<(u64, &str)> = ids.iter().map(|id| weight_and_zone(id)).collect();
    let burden = |load: u64, member: usize| (load << 20) / members[member].0;
    let mut loads = loads(owners, traffic, ids.len());
    let even = (loads.iter().sum::<u64>() << 20) / members.iter().map(|member| member.0).sum::<u64>().max(1);
    for _ in 0..STEPS_MAX {
        let Some((worst, busiest)) =
            (0..ids.len()).map(|member| (burden(loads[member], member), member)).max()
        else {
            return;
        };
        if worst <= even + even / 50 {
            return;
        }
        // A queue goes to another member of the same zone, alone or in exchange for a lighter one.
        let gifts = (0..ids.len()).map(|member| (member, None));
        let exchanges = owners.iter().enumerate().filter_map(|(queue, owner)| Some(((*owner)?, Some(queue))));
        let offers: Vec<_> = gifts
            .chain(exchanges)
            .filter(|(other, _)| *other != busiest && members[*other].1 == members[busiest].1)
            .collect();
        let own = (0..owners.len()).filter(|queue| owners[*queue] == Some(busiest));
        let steps = own.flat_map(|given| offers.iter().map(move |&(other, taken)| (given, other, taken)));
        let outcomes = steps.filter_map(|(given, other, taken)| {
            let moved = traffic[given].checked_sub(taken.map_or(0, |queue| traffic[queue]))?;
            let after = burden(loads[busiest] - moved, busiest).max(burden(loads[other] + moved, other));
            Some((after, taken, given, other, moved))
        });
        let Some((_, taken, given, other, moved)) = outcomes.min().filter(|best| best.0 < worst) else {
            return;
        };
        owners[given] = Some(other);
        taken.into_iter().for_each(|queue| owners[queue] = Some(busiest));
        loads[busiest] -= moved;
        loads[other] += moved;
    }
}

/// The most that any member carries, scaled to a member of the mean weight.
pub(super) fn heaviest(owners: &[Option<usize>], traffic: &[u64], ids: &[String]) -> u64 {
    let weights: Vec<u64> = ids.iter().map(|id| weight_and_zone(id).0).collect();
    let total: u64 = weights.iter().sum();
    let burdens = loads(owners, traffic, ids.len()).into_iter().zip(&weights);
    burdens.map(|(load, weight)| load.saturating_mul(total) / (weight * ids.len() as u64)).max().unwrap_or(0)
}

fn loads(owners: &[Option<usize>], traffic: &[u64], members: usize) -> Vec<u64> {
    let mut loads = vec![0; members];
    owners
        .iter()
        .zip(traffic)
        .for_each(|(owner, traffic)| owner.iter().for_each(|owner| loads[*owner] += traffic));
    loads
}

fn weight_and_zone(id: &str) -> (u64, &str) {
    match id::read(id) {
        Kind::Ours(suffix) => (suffix.weight.into(), suffix.zone),
        Kind::Unreadable | Kind::Foreign => (100, ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(count: usize) -> Vec<String> {
        (0..count).map(|member| format!("h@p#{member:016x}@ullage1.traffic.100.")).collect()
    }

    #[test]
    fn skewed_traffic_is_split_nearly_as_well_as_it_can_be() {
        let seed = crate::simulation::first_seed();
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..300 {
            let skew = 0.5 + random.f64();
            let mut traffic: Vec<u64> =
                (1..=32).map(|rank| (4095.0 / f64::from(rank).powf(skew)) as u64).collect();
            random.shuffle(&mut traffic);
            let mut owners: Vec<_> = (0..32).map(|queue| Some(queue % 4)).collect();
            balance(&mut owners, &traffic, &ids(4));
            let floor = (traffic.iter().sum::<u64>() / 4).max(4095);
            assert!(heaviest(&owners, &traffic, &ids(4)) * 100 <= floor * 104, "{traffic:?} {owners:?}");
        }
    }

    /// The windows in which queues move, when 3,000 messages a window come in batches to Zipf's queues.
    fn moves(seed: u64, batch: u64, shift_at: u32) -> Vec<u32> {
        let (mut random, ids, mut tally) = (fastrand::Rng::with_seed(seed), ids(4), Tally::default());
        let mut lots: Vec<usize> = (0..32).flat_map(|queue| [queue].repeat(320 / (queue + 1))).collect();
        let split = |weights: &[u64]| {
            let mut owners: Vec<_> = (0..32).map(|queue| Some(queue % 4)).collect();
            balance(&mut owners, weights, &ids);
            owners
        };
        let mut owners = split(&[0; 32]);
        let moves_in = |window: &u32| {
            if *window == shift_at {
                // The two hottest queues now have one owner.
                let neighbour = (2..32).find(|queue| owners[*queue] == owners[1]).unwrap();
                lots.iter_mut().filter(|queue| **queue == 0).for_each(|queue| *queue = neighbour);
            }
            let mut counts = vec![0; 32];
            (0..3000 / batch).for_each(|_| counts[lots[random.usize(..lots.len())]] += batch);
            tally.add(counts);
            let better = split(&weights_of(&tally.arrivals));
            let [present, possible] = [&owners, &better].map(|it| heaviest(it, &tally.arrivals, &ids) as f64);
            tally.calls_for_a_move(present, possible, 4).then(|| owners = better).is_some()
        };
        (0..30).filter(moves_in).collect()
    }

    #[test]
    fn batches_do_not_keep_queues_moving_but_a_real_shift_moves_them() {
        let late = |batch| (0..20).flat_map(|seed| moves(seed, batch, 99)).filter(|at| *at >= 10).count();
        // A rule that allowed only for the scatter of single messages would move 66 times.
        let (single, batched) = (late(1), late(32));
        assert!(single == 0 && batched <= 20, "{single} and {batched} moves in 400 steady windows");
        for seed in 0..20 {
            assert!(moves(seed, 1, 20).iter().any(|at| (20..25).contains(at)), "seed {seed}");
        }
    }

    #[test]
    fn the_result_is_pinned() {
        let mut owners = [0, 0, 0, 1, 1, 1].map(Some);
        balance(&mut owners, &[90, 50, 40, 10, 5, 5], &ids(2));
        assert_eq!(owners, [1, 0, 0, 0, 1, 1].map(Some));
    }
}
