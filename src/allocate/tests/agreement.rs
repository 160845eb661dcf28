use super::*;

const JAVA: &str = "10.0.0.200@4711#123456789";

/// The strategy that all of the group use, and the first member's reports.
fn agreed(group: &Group) -> (Strategy, Vec<Mistake>) {
    let plans = group.plans(&queues(12));
    assert!(plans.iter().all(|plan| plan.strategy == plans[0].strategy && plan.members == plans[0].members));
    (plans[0].strategy, plans[0].mistakes.clone())
}

fn group(strategies: &[Strategy], others: &[&str]) -> Group {
    let ours = Group::of(&mut seeded(1), strategies.iter().copied().map(using));
    Group { others: others.iter().map(|&id| id.to_owned()).collect(), ..ours }
}

#[test]
fn auto_is_sticky_until_another_client_joins() {
    use Strategy::*;
    assert_eq!(agreed(&group(&[Auto, Sticky], &[])), (Sticky, vec![]));
    assert_eq!(agreed(&group(&[Sticky, Auto], &[])), (Sticky, vec![]));
    assert_eq!(agreed(&group(&[Auto, Sticky, Averagely], &[JAVA])), (Averagely, vec![]));
    let report = Mistake::StickyBesideOtherClient { id: JAVA.into() };
    assert_eq!(agreed(&group(&[Sticky, Auto], &[JAVA])), (Averagely, vec![report]));
}

#[test]
fn an_explicit_strategy_is_kept_beside_another_client() {
    for strategy in [Strategy::Circle, Strategy::ConsistentHash, Strategy::MachineRoom, Strategy::Fixed] {
        assert_eq!(agreed(&group(&[strategy; 2], &[JAVA])), (strategy, vec![]));
    }
    assert_eq!(group(&[Strategy::Custom], &[JAVA]).plans(&queues(4))[0].share, Share::AskUser);
}

#[test]
fn any_two_different_strategies_are_reported_and_leave_each_queue_one_owner() {
    for first in Strategy::ALL {
        for second in Strategy::ALL.into_iter().skip(2).filter(|&second| second != first) {
            let group = group(&[first, second, first], &[]);
            let (strategy, mistakes) = agreed(&group);
            assert_eq!(strategy, Strategy::Averagely);
            assert!(matches!(mistakes[..], [Mistake::DifferentStrategies { .. }]));
            assert!(mistakes[0].to_string().contains(second.name()));
            assert_eq!(group.counts(&group.owners(&queues(12))), [4; 3]);
        }
    }
}

#[test]
fn rings_of_different_sizes_count_as_different_strategies() {
    let ring = |virtual_nodes| Settings { virtual_nodes, ..using(Strategy::ConsistentHash) };
    let names = vec!["consistent_hash-10".into(), "consistent_hash-20".into()];
    let expected = (Strategy::Averagely, vec![Mistake::DifferentStrategies { names }]);
    assert_eq!(agreed(&Group::of(&mut seeded(1), [10, 20].map(ring))), expected);
}

#[test]
fn a_later_release_is_followed_or_reported() {
    let beside = |suffix| agreed(&group(&[Strategy::Auto; 2], &[&format!("h@i#00000000000000aa@{suffix}")]));
    assert_eq!(beside("ullage1.auto.100..extra.fields"), (Strategy::Sticky, vec![]));
    let (strategy, mistakes) = beside("ullage1.traffic.100.");
    assert!(strategy == Strategy::Averagely && matches!(mistakes[..], [Mistake::DifferentStrategies { .. }]));
    for suffix in ["ullage2.auto.100.", "ullage10", "ullage1.auto.0.", "ullage1.auto.1001.", "ullage1..1."] {
        let (strategy, mistakes) = beside(suffix);
        assert!(strategy == Strategy::Averagely && matches!(mistakes[..], [Mistake::UnreadableId { .. }]));
    }
    assert_eq!(agreed(&group(&[Strategy::Auto], &["h@ullage1.auto.100."])), (Strategy::Averagely, vec![]));
}

#[test]
fn repeats_are_reported_and_are_dropped_unless_another_client_counts_them() {
    let mut group = group(&[Strategy::Auto; 2], &[]);
    let id = group.ours[0].0.clone();
    group.others.push(id.clone());
    assert_eq!(agreed(&group), (Strategy::Sticky, vec![Mistake::RepeatedId { id, times: 2 }]));
    assert_eq!(group.counts(&group.owners(&queues(12))), [6, 6]);
    group.others.push(JAVA.into());
    assert!(group.plans(&queues(12)).iter().all(|plan| plan.members.len() == 4 && share(plan).len() == 3));
}

#[test]
fn more_members_than_queues_is_reported_except_on_a_retry_topic() {
    let reports = |topic, count| {
        group(&[Strategy::Auto; 3], &[]).plans(&route(topic, &[("a", "", count)])).remove(0).mistakes
    };
    assert_eq!(
        reports("T", 2),
        [Mistake::MoreMembersThanQueues { topic: "T".into(), members: 3, queues: 2 }]
    );
    assert_eq!(reports("T", 3), []);
    assert_eq!(reports("%RETRY%billing", 1), []);
}

#[test]
fn a_member_that_is_not_listed_gets_nothing_unless_its_queues_are_fixed() {
    for strategy in Strategy::ALL {
        let fixed_queues = vec![("broker-a".into(), 2), ("broker-a".into(), 9), ("gone".into(), 0)];
        let settings = Settings { fixed_queues, ..using(strategy) };
        let expected: &[usize] = if strategy == Strategy::Fixed { &[2] } else { &[] };
        for members in [vec![], vec![JAVA.to_owned()]] {
            let me = client_id("h", "i", 1, &settings);
            assert_eq!(share(&plan(&me, &settings, &queues(4), &members)), expected);
        }
    }
}

#[test]
fn nearby_finds_zones_in_ids_and_by_the_longest_prefix() {
    let member_zones = vec![("10.0.0.200@".into(), "West".into()), ("10.".into(), "north".into())];
    let settings = Settings { strategy: Strategy::Nearby, member_zones, ..in_zone("east") };
    let queues = route("T", &[("a", "east", 2), ("b", "west", 2)]);
    let mut group = Group { others: vec![JAVA.into()], ..Group::of(&mut seeded(1), [settings]) };
    let plan = group.plans(&queues).remove(0);
    assert_eq!((share(&plan), &plan.mistakes[..]), (&[0, 1][..], &[][..]));
    group.others.push("stranger@1".into());
    assert_eq!(group.plans(&queues)[0].mistakes, [Mistake::MemberWithoutZone { id: "stranger@1".into() }]);
}

#[test]
fn garbled_ids_never_split_our_members_or_reach_a_report_raw() {
    let noise =
        ["", "@", "#", ".", "\0", "\n", "\u{1b}[2J", "订", "😀", "-1", "99999999999999999999", "ullage"];
    for seed in 0..1000 {
        let mut rng = seeded(seed);
        let strategy = [Strategy::Auto, Strategy::Sticky, Strategy::Circle][rng.usize(..3)];
        let mut group = Group::of(&mut rng, vec![using(strategy); 3]);
        let mut pieces: Vec<String> = group.ours.pop().unwrap().0.chars().map(String::from).collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..pieces.len());
            pieces[at] = noise[rng.usize(..noise.len())].repeat(if rng.u8(..20) == 0 { 5000 } else { 1 });
        }
        group.others = vec![pieces.concat(); rng.usize(1..3)];

        for report in agreed(&group).1.iter().map(Mistake::to_string) {
            assert!(report.len() < 2000 && !report.contains(char::is_control), "{report:?}");
        }
        let plans = group.plans(&queues(12));
        assert!(share(&plans[0]).iter().all(|index| !share(&plans[1]).contains(index)));
    }
}
