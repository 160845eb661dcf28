//! The recent past of a few figures, as rows of bars.

use std::collections::{BTreeMap, VecDeque};

use ullage::{Queue, QueueStatus};

use crate::watch::Report;

const POINTS_MAX: usize = 60;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Default)]
pub struct Chart(VecDeque<f64>);

#[derive(Default)]
pub struct Charts {
    pub lag: Chart,
    pub arriving: Chart,
    pub finishing: Chart,
    /// What each member finishes.
    pub members: BTreeMap<String, Chart>,
    /// Each queue's lag.
    pub queues: BTreeMap<Queue, Chart>,
}

pub fn key_of(queue: &QueueStatus) -> Queue {
    Queue::new(&queue.topic, &queue.broker, queue.queue)
}

impl Charts {
    pub fn add(&mut self, report: &Report) {
        self.lag.add(Some(report.lag as f64));
        self.arriving.add(report.rates.in_per_second);
        self.finishing.add(report.rates.out_per_second);
        add_each(
            &mut self.members,
            report.members.iter().map(|it| (it.status.id.clone(), it.rates.out_per_second)),
        );
        add_each(
            &mut self.queues,
            report.queues.iter().map(|it| (key_of(&it.status), Some(it.status.lag as f64))),
        );
    }
}

/// Charts of what has gone are dropped.
fn add_each<K: Ord>(charts: &mut BTreeMap<K, Chart>, points: impl Iterator<Item = (K, Option<f64>)>) {
    let mut old = std::mem::take(charts);
    for (key, point) in points {
        let chart = old.remove(&key).unwrap_or_default();
        charts.entry(key).or_insert(chart).add(point);
    }
}

impl Chart {
    fn add(&mut self, point: Option<f64>) {
        if self.0.len() == POINTS_MAX {
            self.0.pop_back();
        }
        self.0.push_front(point.unwrap_or(0.0));
    }

    pub fn peak(&self, width: usize) -> f64 {
        self.0.iter().take(width).copied().fold(0.0, f64::max)
    }

    /// The last `width` points, oldest first, on a scale from 0 to `top`.
    pub fn bars(&self, width: usize, top: f64) -> String {
        let bar = |point: &f64| BARS[((point / top * 7.0).round() as usize).min(7)];
        self.0.iter().take(width).rev().map(bar).collect()
    }
}
