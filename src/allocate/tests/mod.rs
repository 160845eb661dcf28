mod agreement;
mod format;
mod oracle;
mod sticky;

use super::*;

/// The members of a group, each with its own settings.
#[derive(Clone, Default)]
struct Group {
    ours: Vec<(String, Settings)>,
    others: Vec<String>,
}

impl Group {
    fn of(rng: &mut fastrand::Rng, members: impl IntoIterator<Item = Settings>) -> Group {
        let mut group = Group::default();
        members.into_iter().for_each(|settings| group.join(rng, settings));
        group
    }

    fn plain(rng: &mut fastrand::Rng, members: usize) -> Group {
        Group::of(rng, vec![Settings::default(); members])
    }

    fn join(&mut self, rng: &mut fastrand::Rng, settings: Settings) {
        let id = client_id(&format!("10.0.0.{}", rng.u8(..)), "app", rng.u64(..), &settings);
        self.ours.push((id, settings));
    }

    /// Each of our members' plans, every one from a differently ordered list.
    fn plans(&self, queues: &[Offered]) -> Vec<Plan> {
        let mut ids: Vec<String> = self.ours.iter().map(|(id, _)| id).chain(&self.others).cloned().collect();
        let plan_of = |(id, settings): &(String, Settings)| {
            ids.rotate_left(1);
            plan(id, settings, queues, &ids)
        };
        self.ours.iter().map(plan_of).collect()
    }

    /// The one owner of each queue, by order of joining.
    fn owners(&self, queues: &[Offered]) -> Vec<usize> {
        let mut owners = vec![None; queues.len()];
        for (member, plan) in self.plans(queues).iter().enumerate() {
            for &index in share(plan) {
                assert_eq!(owners[index].replace(member), None, "{} has two owners", queues[index].queue);
            }
        }
        owners.into_iter().map(|owner| owner.expect("a queue has no owner")).collect()
    }

    fn counts(&self, owners: &[usize]) -> Vec<usize> {
        (0..self.ours.len()).map(|member| owners.iter().filter(|&&owner| owner == member).count()).collect()
    }
}

fn seeded(seed: u64) -> fastrand::Rng {
    println!("seed {seed}");
    fastrand::Rng::with_seed(seed)
}

fn using(strategy: Strategy) -> Settings {
    Settings { strategy, ..Settings::default() }
}

fn in_zone(zone: &str) -> Settings {
    Settings { zone: zone.into(), ..Settings::default() }
}

/// Writable queues, from each broker's name, zone and number of queues.
fn route(topic: &str, brokers: &[(&str, &str, i32)]) -> Vec<Offered> {
    let on_broker = |&(broker, zone, count): &(&str, &str, i32)| -> Vec<Offered> {
        let offer = |id| Offered {
            queue: Queue::new(topic, broker, id),
            writable: true,
            zone: zone.into(),
            traffic: 0,
        };
        (0..count).map(offer).collect()
    };
    brokers.iter().flat_map(on_broker).collect()
}

fn queues(count: i32) -> Vec<Offered> {
    route("T", &[("broker-a", "", count)])
}

fn share(plan: &Plan) -> &[usize] {
    match &plan.share {
        Share::Queues(indexes) => indexes,
        Share::AskUser => panic!("the plan has no queues of its own"),
    }
}
