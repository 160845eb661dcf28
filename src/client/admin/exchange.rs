//! The admin's side of the I/O thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar};

use super::counters::KeptCounters;
use crate::cluster::{Cluster, ClusterEvent};
use crate::config::Config;
use crate::error::Result;
use crate::machine::{Input, Machine, Output};
use crate::runtime::{HasErrands, Hosted};
use crate::time::{Time, Timer};
use crate::wire::Frame;

/// Carries requests out and replies back; the calling threads hold all the logic.
pub(super) struct Exchange {
    pub cluster: Cluster<u64>,
    pub config: Config,
    pub replies: BTreeMap<u64, Result<Frame>>,
    pub counters: KeptCounters,
    pub last_request: u64,
    pub answered: Arc<Condvar>,
    pub calls: usize,
    pub closing: bool,
    pub closed: bool,
}

impl Machine for Exchange {
    fn handle_input(&mut self, input: Input<'_>, now: Time) {
        if matches!(input, Input::NameServers(_)) {
            self.answered.notify_all();
        }
        self.cluster.handle_input(input, now, |_, _, body_len| body_len);
    }

    fn advance(&mut self, now: Time) -> Time {
        while let Some(event) = self.cluster.poll_event(now) {
            match event {
                ClusterEvent::Reply { tag, result, .. } => {
                    self.replies.insert(tag, result.map_err(|error| error.with_possibly_stored(false)));
                }
                ClusterEvent::Request { address, frame } => self.cluster.decline(&address, &frame.header),
                ClusterEvent::Lost { .. } | ClusterEvent::Route { .. } => {}
            }
        }
        let mut timer = Timer::new(now);
        self.cluster.advance(&mut timer);
        timer.next
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.cluster.poll_output()
    }

    fn is_finished(&self) -> bool {
        self.closed
    }
}

impl HasErrands for Exchange {}

impl Hosted for Exchange {
    fn notify(&mut self, _: Time) {
        if !self.replies.is_empty() {
            self.answered.notify_all();
        }
    }

    fn stopped(&mut self) {
        self.answered.notify_all();
    }
}
