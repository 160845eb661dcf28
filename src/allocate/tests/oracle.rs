//! Our results against those of the Java classes, as `tests/java/AllocationOracle.java` writes them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Case {
    strategy: String,
    queues: Vec<Queue>,
    members: Vec<String>,
    sorted_members: Vec<String>,
    virtual_nodes: u32,
    fixed: Vec<Queue>,
    rooms: Vec<String>,
    broker_zones: BTreeMap<String, String>,
    member_zones: BTreeMap<String, String>,
    shares: BTreeMap<String, BTreeSet<Queue>>,
}

#[test]
#[ignore = "needs the Java client; tests/run runs it"]
fn javas_strategies_give_javas_results() {
    let path = std::env::var_os("ULLAGE_ALLOCATION_CASES")
        .expect("ULLAGE_ALLOCATION_CASES must name a file written by AllocationOracle");
    let mut cases_with_queues = BTreeMap::new();
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let mut case: Case = serde_json::from_str(line).unwrap();
        let settings = Settings {
            virtual_nodes: case.virtual_nodes,
            fixed_queues: case.fixed.into_iter().map(|queue| (queue.broker, queue.id)).collect(),
            machine_rooms: case.rooms,
            member_zones: case.member_zones.into_iter().collect(),
            ..using(Strategy::from_name(&case.strategy).unwrap())
        };
        case.queues.sort();
        let offer = |queue: Queue| Offered {
            zone: case.broker_zones[&queue.broker].clone(),
            writable: queue.id % 3 > 0,
            queue,
            traffic: 0,
        };
        let queues: Vec<Offered> = case.queues.into_iter().map(offer).collect();

        for (me, expected) in &case.shares {
            let plan = plan(me, &settings, &queues, &case.members);
            let ours: BTreeSet<Queue> =
                share(&plan).iter().map(|&index| queues[index].queue.clone()).collect();
            assert_eq!((&ours, &plan.members), (expected, &case.sorted_members), "for {me} in {line}");
        }
        if case.shares.values().any(|share| !share.is_empty()) {
            *cases_with_queues.entry(case.strategy).or_insert(0) += 1;
        }
    }
    println!("{cases_with_queues:?}");
    assert_eq!(cases_with_queues.len(), 7, "Java's six strategies, and auto beside its default");
    assert!(cases_with_queues.values().all(|&cases| cases >= 50));
}
