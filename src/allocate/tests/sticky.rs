use super::*;

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn writable_read_only_and_all_queues_are_each_shared_to_within_one() {
    for seed in 0..200 {
        let mut rng = seeded(seed);
        let (writable, read_only, members) = (rng.i32(0..40), rng.i32(0..20), rng.usize(1..12));
        let mut queues = route(&format!("t{seed}"), &[("a", "", writable), ("b", "", read_only)]);
        queues[writable as usize..].iter_mut().for_each(|offered| offered.writable = false);
        let group = Group::plain(&mut rng, members);
        let owners = group.owners(&queues);
        let (first, second) = owners.split_at(writable as usize);
        for part in [first, second, &owners] {
            assert!(spread(&group.counts(part)) <= 1, "{owners:?}");
        }
    }
}

#[test]
fn with_any_zones_and_weights_each_queue_has_one_owner_who_may_read_it() {
    for seed in 0..400 {
        let mut rng = seeded(seed);
        let zones = ["", "east", "west", "north"];
        let brokers = ["a", "b", "c"].map(|name| (name, zones[rng.usize(..4)], rng.i32(1..9)));
        let mut queues = route("T", &brokers);
        queues.iter_mut().for_each(|offered| offered.writable = rng.u8(..4) > 0);
        let members: Vec<Settings> = (0..rng.usize(1..8))
            .map(|_| Settings { weight: rng.u32(1..=1000), ..in_zone(zones[rng.usize(..4)]) })
            .collect();
        let owners = Group::of(&mut rng, members.clone()).owners(&queues);

        for (offered, owner) in queues.iter().zip(owners) {
            let zone = &members[owner].zone;
            let is_at_home = !zone.is_empty() && queues.iter().any(|q| q.writable && q.zone == *zone);
            let is_taken = !offered.zone.is_empty() && members.iter().any(|m| m.zone == offered.zone);
            assert!(!(is_at_home && is_taken) || *zone == offered.zone, "{offered:?} went to {zone}");
        }
    }
}

/// Queues moved by one join, as a multiple of the least that even shares allow.
fn moves_on_join(strategy: Strategy, count: i32, members: usize) -> f64 {
    const GROUPS: usize = 200;
    let mut rng = seeded(1);
    let mut moved = 0;
    for _ in 0..GROUPS {
        let mut group = Group::of(&mut rng, vec![using(strategy); members]);
        let before = group.owners(&queues(count));
        group.join(&mut rng, using(strategy));
        moved += before.iter().zip(group.owners(&queues(count))).filter(|&(old, new)| *old != new).count();
    }
    let ratio = moved as f64 / (GROUPS * (count as usize / (members + 1))) as f64;
    println!("{}: {count} queues, {members} members and one more: {ratio:.2}x the minimum", strategy.name());
    ratio
}

#[test]
fn a_join_moves_few_queues() {
    for (count, members) in [(16, 3), (64, 8)] {
        let sticky = moves_on_join(Strategy::Sticky, count, members);
        assert!(sticky <= 1.6 && sticky < moves_on_join(Strategy::Averagely, count, members));
    }
}

#[test]
fn the_remainder_of_many_topics_is_shared() {
    let mut rng = seeded(2);
    let mut gap = |strategy| {
        let mut gaps = 0;
        for _ in 0..50 {
            let group = Group::of(&mut rng, vec![using(strategy); 2]);
            let topics = (0..100).map(|topic| route(&format!("topic-{topic}"), &[("a", "", 5)]));
            gaps += spread(&group.counts(&topics.flat_map(|topic| group.owners(&topic)).collect::<Vec<_>>()));
        }
        println!("{}: totals of 500 queues differ by {:.1}", strategy.name(), gaps as f64 / 50.0);
        gaps / 50
    };
    assert!(gap(Strategy::Sticky) < 20);
    assert_eq!(gap(Strategy::Averagely), 100);
}

#[test]
fn shares_follow_weights() {
    let weighing = |weight| Settings { weight, ..Settings::default() };
    let group = Group::of(&mut seeded(3), [100, 300, 50, 350].map(weighing));
    assert_eq!(group.counts(&group.owners(&queues(32))), [4, 12, 2, 14]);
}

#[test]
fn members_keep_to_their_zone_and_take_over_one_without_members() {
    let queues = route("T", &[("a", "East", 6), ("b", "west", 6), ("c", "north", 6)]);
    let group = Group::of(&mut seeded(4), ["EAST", "east", "West"].map(in_zone));
    let owners = group.owners(&queues);
    assert!(!owners[..6].contains(&2));
    assert_eq!(group.counts(&owners[6..12]), [0, 0, 6]);
    assert_eq!(group.counts(&owners), [6; 3], "the spare zone evens out the shares");
}

#[test]
fn a_member_without_a_zone_or_without_local_brokers_still_gets_its_share() {
    let queues = route("T", &[("a", "east", 6), ("b", "west", 6)]);
    let group = Group::of(&mut seeded(5), ["east", "west", "", "south"].map(in_zone));
    let owners = group.owners(&queues);
    assert_eq!(group.counts(&owners), [3; 4]);
    assert!(!owners[..6].contains(&1) && !owners[6..].contains(&0));
}

#[test]
fn a_large_group_gets_even_shares() {
    let group = Group::plain(&mut seeded(6), 100);
    let ids: Vec<String> = group.ours.iter().map(|(id, _)| id.clone()).collect();
    let queues = queues(1024);
    let owners = crate::allocate::sticky::owners(&queues.iter().collect::<Vec<_>>(), &ids);
    let owners: Vec<usize> = owners.into_iter().map(Option::unwrap).collect();
    assert_eq!(spread(&group.counts(&owners)), 1);
}
