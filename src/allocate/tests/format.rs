//! Members of different releases must agree, so these values never change.

use super::*;
use crate::allocate::sticky::hash;

#[test]
fn the_id_has_its_stored_form() {
    let id = |settings| client_id("10.0.0.1", "app", 0xbeef, &settings);
    assert_eq!(id(Settings::default()), "10.0.0.1@app#000000000000beef@ullage1.auto.100.");
    let settings = Settings { strategy: Strategy::ConsistentHash, weight: 7, ..in_zone("EU_west-1") };
    assert_eq!(id(settings), "10.0.0.1@app#000000000000beef@ullage1.consistent_hash-10.7.eu_west-1");
    assert_eq!(
        Strategy::ALL.map(Strategy::name).join(" "),
        "auto sticky averagely circle consistent_hash fixed machine_room nearby custom traffic"
    );
    assert!(Strategy::ALL.iter().all(|&strategy| Strategy::from_name(strategy.name()) == Some(strategy)));
    assert_eq!(
        (Strategy::from_name(" Sticky "), Strategy::from_name("stick")),
        (Some(Strategy::Sticky), None)
    );
}

#[test]
fn the_longest_and_oddest_id_is_a_file_name_that_reads_back() {
    let zone = "z".repeat(32);
    let settings = Settings { weight: 1000, virtual_nodes: u32::MAX, ..in_zone(&zone) };
    let settings = Settings { strategy: Strategy::ConsistentHash, ..settings };
    for instance in ["../订 @x#".repeat(20), "#0123456789abcdef@ullage9.".repeat(3)] {
        let id = client_id("ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255", &instance, u64::MAX, &settings);
        assert!(id.len() <= 200, "{}", id.len());
        assert!(id.chars().all(|c| c.is_ascii_alphanumeric() || "._#@-".contains(c)), "{id}");
        let suffix = id::Suffix { strategy: "consistent_hash-4294967295", weight: 1000, zone: &zone };
        assert_eq!(id::read(&id), Kind::Ours(suffix));
    }
}

#[test]
fn the_hash_has_its_stored_values() {
    assert_eq!(
        ["", "T", "T\0broker-a\x000", "订单"].map(hash),
        [0xf52a15e9a9b5e89b, 0x5c919aca3fdb2230, 0x2cab1a6b422b1e82, 0x23d9c2a21da5c463]
    );
}

#[test]
fn sticky_has_its_stored_results() {
    let owners = |members: &[(u32, &str)], queues: &[Offered]| {
        let member = |(number, &(weight, zone)): (usize, &(u32, &str))| {
            let settings = Settings { weight, ..in_zone(zone) };
            (client_id("10.0.0.1", "app", number as u64, &settings), settings)
        };
        let group = Group { ours: members.iter().enumerate().map(member).collect(), others: vec![] };
        group.owners(queues).iter().map(usize::to_string).collect::<String>()
    };
    assert_eq!(owners(&[(100, ""); 3], &queues(8)), "21020120");
    assert_eq!(
        owners(&[(100, ""); 9], &queues(64)),
        "8102014582463632260701523225306175080754455617881568438471373764"
    );

    let mut queues = route("orders", &[("a", "east", 12), ("b", "west", 8), ("c", "north", 8), ("d", "", 5)]);
    queues.iter_mut().for_each(|offered| offered.writable = offered.queue.id < 6);
    let members = [(100, "east"), (250, "east"), (100, "west"), (70, ""), (100, "south")];
    assert_eq!(owners(&members, &queues), "100101011111322422241431143341011");
}

#[test]
fn consistent_hash_gives_javas_result() {
    let ids = ["10.0.0.1@a", "10.0.0.2@b", "10.0.0.3@c"].map(String::from);
    let shares = ids.each_ref().map(|me| plan(me, &using(Strategy::ConsistentHash), &queues(8), &ids).share);
    assert_eq!(shares, [vec![1], vec![0, 2], vec![3, 4, 5, 6, 7]].map(Share::Queues));
}
