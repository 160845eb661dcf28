//! What a seed decides before a run starts.

use fastrand::Rng;

use super::pop::PopPlan;
use super::upheaval::Upheaval;
use crate::mock::Version;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// Requests and replies are reordered, split and late, and that is all.
    Calm,
    /// Notices are lost too.
    Forgetful,
    /// And members crash, connections are cut, replies are lost, handlers hang and brokers restart.
    Stormy,
    /// Replies are damaged. Brokers that lie can lose messages, so nothing is asked but to keep running.
    Garbled,
}

#[derive(Debug)]
pub struct Plan {
    pub random: Rng,
    pub weather: Weather,
    pub version: Version,
    pub brokers: u32,
    pub topics: Vec<&'static str>,
    pub queues: i32,
    pub members: usize,
    pub ordering: &'static str,
    pub options: Vec<(&'static str, String)>,
    pub messages: u32,
    pub largest_body: usize,
    pub compresses: bool,
    pub slowest_handler_ms: u64,
    /// Limits are changed, and queues paused, while it runs.
    pub changes_limits: bool,
    pub shares_budget: bool,
    /// The kinds that may happen. With any, options are the defaults and topics have a history.
    pub upheavals: Vec<Upheaval>,
    pub skews_clocks: bool,
    /// Each member knows the brokers by addresses of its own, as behind relays.
    pub has_relays: bool,
    /// One member in so many may not ask the others, as under ACL 2.0 without `Get` on the group.
    pub forbids_asking: Option<usize>,
    /// With this, the group pops, at least for a time.
    pub pop: Option<PopPlan>,
}

pub const SMALLEST_BUDGET: usize = 64 << 10;

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Values that let a run end in reasonable time, whichever come together.
const LIMITS: &[(&str, &[&str])] = &[
    ("memory_budget_bytes", &["65536", "100000", "400000", "64 MiB"]),
    ("queue_max_messages", &["1", "2", "7", "40", "1000"]),
    ("queue_max_bytes", &["1", "3000", "50000", "100 MiB"]),
    ("queue_max_span", &["1", "3", "20", "2000"]),
    ("topic_max_messages", &["0", "1", "5", "60"]),
    ("topic_max_bytes", &["0", "1", "20000"]),
    ("pull_batch_size", &["1", "5", "32", "100"]),
    ("pulls_in_flight", &["1", "3", "16"]),
    ("pull_interval_ms", &["0", "0", "20"]),
    ("concurrency", &["1", "3", "20", "auto"]),
    ("batch_size", &["1", "4", "50"]),
    ("batch_max_bytes", &["0", "5000"]),
    ("batch_wait_ms", &["0", "0", "30"]),
    ("in_flight_max_messages", &["0", "1", "9"]),
    ("topic_in_flight_max_messages", &["0", "2"]),
    ("topic_weight", &["1", "A=3"]),
    ("rate_limit_messages", &["0", "50", "2000"]),
    ("rate_limit_bytes", &["0", "2000000"]),
    ("topic_rate_limit_messages", &["0", "A=40"]),
    ("group_rate_limit_messages", &["0", "200"]),
    ("warm_up_ms", &["0", "500"]),
];

pub fn random_limit(random: &mut Rng) -> (&'static str, String) {
    let (name, values) = pick(random, LIMITS);
    (name, pick(random, values).into())
}

impl Plan {
    pub fn of_group(seed: u64, weather: Weather) -> Plan {
        let mut random = Rng::with_seed(seed);
        let ordering = pick(&mut random, &["none", "queue", "key"]);
        let options = [
            ("from", "first"),
            ("ordering", ordering),
            (
                "allocation",
                pick(&mut random, &["auto", "auto", "averagely", "circle", "consistent_hash", "traffic"]),
            ),
            ("concurrency", pick(&mut random, &["2", "8"])),
            ("batch_size", pick(&mut random, &["1", "1", "4"])),
            ("confirm_revoke", pick(&mut random, &["false", "true"])),
            ("consume_timeout_ms", "20000"),
            ("traffic_window_ms", "1000"),
            ("retry_pause_ms", "50"),
            ("max_retries", "1000"),
        ];
        Plan {
            weather,
            version: pick(&mut random, &[Version::V4, Version::V5]),
            brokers: random.u32(1..=2),
            topics: ["A", "B"][..random.usize(1..=2)].to_vec(),
            queues: random.i32(1..=4),
            members: random.usize(1..=4),
            ordering,
            options: options.into_iter().map(|(name, value)| (name, value.into())).collect(),
            messages: random.u32(100..400),
            largest_body: 16,
            compresses: false,
            slowest_handler_ms: pick(&mut random, &[2, 40, 200]),
            changes_limits: false,
            shares_budget: false,
            upheavals: Vec::new(),
            skews_clocks: false,
            has_relays: false,
            forbids_asking: None,
            pop: None,
            random,
        }
    }

    pub fn of_defaults(seed: u64) -> Plan {
        Plan { options: Vec::new(), ordering: "none", ..Plan::of_group(seed, Weather::Calm) }
    }

    pub fn of_upheavals(seed: u64) -> Plan {
        use Upheaval::*;
        let weather = if seed.is_multiple_of(4) { Weather::Stormy } else { Weather::Calm };
        let mut plan = Plan::of_group(seed, weather);
        let random = &mut plan.random;
        let is_gentle = weather == Weather::Calm && random.u8(..3) == 0;
        plan.upheavals = match is_gentle {
            true => vec![Deploy, Deploy, StopGroup],
            false => (0..3)
                .map(|_| pick(random, &[Failover, LoseTail, RemakeTopic, ReplaceBroker, Deploy]))
                .collect(),
        };
        if !is_gentle {
            plan.upheavals.extend([StopAround; 2]);
            plan.ordering = "none";
        }
        if plan.upheavals.contains(&ReplaceBroker) {
            plan.brokers = 2;
        }
        plan.options = vec![("ordering", plan.ordering.into())];
        plan.skews_clocks = random.bool();
        plan.slowest_handler_ms = pick(random, &[2, 40]);
        plan.messages /= 2;
        plan
    }

    pub fn of_deploys_without_asking(seed: u64) -> Plan {
        let mut plan =
            if seed.is_multiple_of(5) { Plan::of_pop_upheavals(seed) } else { Plan::of_upheavals(seed) };
        plan.forbids_asking = Some(plan.random.usize(1..=2));
        plan.upheavals.push(Upheaval::Deploy);
        plan
    }

    pub fn of_flow(seed: u64) -> Plan {
        let mut plan =
            Plan::of_group(seed, if seed.is_multiple_of(5) { Weather::Stormy } else { Weather::Calm });
        let random = &mut plan.random;
        plan.options.push(("memory_budget_bytes", pick(random, LIMITS[0].1).into()));
        plan.options.extend((0..random.usize(..8)).map(|_| random_limit(random)));
        plan.largest_body = pick(random, &[100, SMALLEST_BUDGET / 10, 30_000, 150_000]);
        plan.compresses = random.bool();
        plan.slowest_handler_ms = pick(random, &[1, 30]);
        plan.changes_limits = true;
        plan.shares_budget = random.u8(..4) == 0;
        plan
    }
}
