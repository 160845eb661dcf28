//! The group's members, as one node lists them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::allocate;
use crate::consumer::context::Context;
use crate::consumer::marks::Steward;
use crate::time::Time;

#[derive(Default)]
pub(super) struct MemberList {
    pub members: Vec<String>,
    pub pop_members: Arc<[Steward]>,
    pub due: Time,
    /// When the request went out that is in flight.
    pub asked_at: Option<Time>,
    /// When the request for the present list went out, and when its answer came.
    pub read: (Time, Time),
    pub failures: u32,
    /// With ordering, the members that have vanished and may have left locks, with when those may be taken away.
    missing: BTreeMap<String, Time>,
    /// Until then nobody is taken for gone.
    pub settled_at: Time,
}

impl MemberList {
    /// Takes a new list, and returns the members that have vanished from it.
    pub fn update(&mut self, mut members: Vec<String>, asked_at: Time, now: Time) -> Vec<String> {
        members.sort();
        let mut vanished: Vec<String> =
            self.members.iter().filter(|old| members.binary_search(old).is_err()).cloned().collect();
        vanished.dedup();
        if now < self.settled_at {
            members.append(&mut vanished);
            members.sort();
            self.due = self.due.min(self.settled_at);
        }
        self.pop_members =
            members.iter().filter(|id| allocate::is_popping(id)).map(|id| Steward::of(id)).collect();
        self.members = members;
        self.read = (asked_at, now);
        self.failures = 0;
        vanished
    }

    /// A member that has vanished from a broker's list may still run the handler of an ordered queue. So its locks are
    /// taken away only on the user's word, and only by a list that was read after the delay.
    pub fn whose_locks_to_free(&mut self, vanished: Vec<String>, cx: &Context<'_>) -> Vec<String> {
        if !cx.is_ordered() {
            return vanished;
        }
        let Some(delay) = cx.options.takeover_delay_ms else { return Vec::new() };
        self.missing.extend(vanished.into_iter().map(|member| (member, cx.now + delay)));
        self.missing.retain(|member, _| !self.members.contains(member));
        let (overdue, missing): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.missing).into_iter().partition(|(_, due)| *due <= self.read.0);
        self.missing = missing;
        self.due = self.missing.values().fold(self.due, |first, due| first.min(*due));
        overdue.into_keys().collect()
    }
}
