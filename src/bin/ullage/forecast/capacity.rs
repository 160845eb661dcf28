//! What members can do shows only while they are behind: otherwise they finish just what arrives.

use std::collections::BTreeMap;

use ullage::{GroupStatus, MemberStatus};

use crate::watch::{Change, Watch, changes, seconds_between, unfinished};

/// A member that keeps up has about one handler's time of messages unfinished. This is well beyond that.
const BEHIND_HANDLERS: f64 = 3.0;
const BEHIND_SECONDS: f64 = 1.0;

/// Messages finished, and the seconds that they took.
#[derive(Clone, Copy, Default)]
pub struct Work(f64, f64);

impl Work {
    pub fn plus(self, other: Work) -> Work {
        Work(self.0 + other.0, self.1 + other.1)
    }

    pub fn rate(self) -> Option<f64> {
        (self.0 > 0.0).then(|| self.0 / self.1)
    }
}

/// Whether `waiting` messages are a backlog, for a member that finishes `per_second`.
pub fn is_behind(member: &MemberStatus, waiting: f64, per_second: f64) -> bool {
    let handler_seconds = member.topics.iter().map(|topic| topic.consume_ms / 1000.0).fold(0.0, f64::max);
    waiting > (per_second * (BEHIND_SECONDS + BEHIND_HANDLERS * handler_seconds)).max(1.0)
}

/// Each member's work in the steps that it began and ended behind.
pub fn measure(watch: &Watch) -> BTreeMap<&str, Work> {
    let mut measured = BTreeMap::<&str, Work>::new();
    for (before, after) in watch.steps() {
        let (Some(seconds), shares) = (seconds_between(before, after), shares(before, after)) else {
            continue;
        };
        for member in &after.members {
            let Some(Some(own)) = shares.get(&*member.id) else { continue };
            let finished = total(own, Change::finished);
            let waiting = total(own, |it| unfinished(it.before)).min(total(own, |it| unfinished(it.after)));
            if is_behind(member, waiting, finished / seconds) {
                let work = measured.entry(&member.id).or_default();
                *work = work.plus(Work(finished, seconds));
            }
        }
    }
    // A member whose backlog is mostly in stuck queues is waiting, not working.
    for (id, own) in shares(watch.first(), watch.last()) {
        let own = own.unwrap_or_default();
        let stuck = total(&own, |it| if it.is_stalled() { unfinished(it.after) } else { 0 });
        if stuck * 2.0 > total(&own, |it| unfinished(it.after)) {
            measured.remove(id);
        }
    }
    measured
}

/// The members that share the popped queues.
pub fn popping(status: &GroupStatus) -> Vec<&MemberStatus> {
    status.members.iter().filter(|member| member.topics.iter().any(|topic| topic.pop)).collect()
}

/// The work of all POP members, in the steps that the same members began and ended behind.
pub fn measure_pop(watch: &Watch) -> Work {
    let mut measured = Work::default();
    for (before, after) in watch.steps() {
        let (earlier, members) = (popping(before), popping(after));
        let are_same = earlier.iter().map(|it| &it.id).eq(members.iter().map(|it| &it.id));
        let (Some(seconds), Some(member), true) = (seconds_between(before, after), members.first(), are_same)
        else {
            continue;
        };
        let popped: Vec<_> = changes(before, after).into_values().filter(|it| it.after.pop).collect();
        let finished = total(&popped, Change::finished);
        let waiting =
            total(&popped, |it| unfinished(it.before)).min(total(&popped, |it| unfinished(it.after)));
        if is_behind(member, waiting, finished / seconds) {
            measured = measured.plus(Work(finished, seconds * members.len() as f64));
        }
    }
    measured
}

/// Each member's queues; or none if it took, gave up or shared any.
fn shares<'a>(before: &'a GroupStatus, after: &'a GroupStatus) -> BTreeMap<&'a str, Option<Vec<Change<'a>>>> {
    let mut shares = BTreeMap::<&str, Option<Vec<_>>>::new();
    for change in changes(before, after).into_values().filter(|change| !change.after.pop) {
        if let ([owner], true) = (&change.after.owners[..], change.before.owners == change.after.owners) {
            shares.entry(owner).or_insert(Some(Vec::new())).iter_mut().for_each(|own| own.push(change));
        } else {
            shares.extend(change.before.owners.iter().chain(&change.after.owners).map(|id| (&**id, None)));
        }
    }
    shares
}

fn total<'a>(changes: &[Change<'a>], count: impl Fn(&Change<'a>) -> u64) -> f64 {
    changes.iter().map(|change| count(change) as f64).sum()
}
