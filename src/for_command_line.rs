//! What the `ullage` command needs of the library's insides. None of it is promised to stay.

use crate::allocate::{self, Offered, Settings, Strategy};
use crate::config::Start;
use crate::names::Namespace;
pub use crate::runtime::LockedFile;
pub use crate::stats::{Figure, Page, Table, gauge};
pub use crate::system::console;
use crate::{Config, Position, Queue, Result, TopicBroker};

/// Reads a position as the option `from` takes it.
pub fn position(text: &str) -> Result<Position> {
    let mut config = Config::new();
    config.set("from", text)?;
    Ok(match config.options.from {
        Start::First => Position::First,
        Start::Last => Position::Last,
        Start::UnixMs(time_ms) => Position::Time(time_ms),
    })
}

/// What a file may have meant in another way. Clients made afterwards do not report it again.
pub fn take_doubts(config: &mut Config) -> Vec<crate::Error> {
    std::mem::take(&mut config.doubts)
}

/// One topic, divided by the options `allocation` and `virtual_nodes`.
pub struct Division {
    settings: Settings,
    queues: Vec<Offered>,
}

impl Division {
    /// `arrivals` has a number for each readable queue, or is empty.
    pub fn new(config: &Config, topic: &str, route: &[TopicBroker], arrivals: &[u64]) -> Division {
        let options = &config.options;
        let settings = Settings {
            strategy: options.allocation,
            zone: options.zone.clone(),
            weight: options.weight,
            virtual_nodes: options.virtual_nodes,
            ..Settings::default()
        };
        let counted = if settings.strategy == Strategy::Traffic { arrivals } else { &[] };
        let (topic, mut weights) =
            (Namespace::new(&options.namespace).wrap(topic), allocate::weights_of(counted).into_iter());
        let places = route.iter().flat_map(|broker| (0..broker.read_queues).map(move |id| (broker, id)));
        let queues = places.map(|(broker, id)| Offered {
            queue: Queue::new(&topic, &broker.name, id as i32),
            writable: id < broker.write_queues,
            zone: broker.zone.clone(),
            traffic: weights.next().unwrap_or(0),
        });
        Division { settings, queues: queues.collect() }
    }

    /// An id for a new member, with the options `zone` and `weight`. It does not depend on the strategy.
    pub fn new_id(&self, host: &str, random: u64) -> String {
        let settings = Settings { strategy: Strategy::Auto, ..self.settings.clone() };
        allocate::client_id(host, &(random >> 48).to_string(), random, &settings)
    }

    /// The owner of each readable queue.
    pub fn owners<'a>(&self, ids: &'a [String]) -> Vec<Option<&'a str>> {
        allocate::preview::owners(&self.settings, &self.queues, ids)
    }
}
