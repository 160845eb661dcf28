//! Tells a broker's replicas that no offset of the group is vouched for there.
//!
//! A master that has been a slave for a while takes over the other node's marks, and keeps its own offsets on the topic.
//! Without its bookmarks it would pass those off as another client's, which are believed.

use super::{Kind, PopQueue};
use crate::consumer::context::Context;
use crate::consumer::marks::{Bookmark, Stamp};
use crate::consumer::pop::request::{Purpose, Request};
use crate::consumer::pop::{Shared, placement};
use crate::consumer::term::Term;
use crate::queue::Queue;

impl PopQueue {
    pub(super) fn warn_replicas(&mut self, shared: &mut Shared, cx: &Context<'_>) {
        let topic = &cx.topics[self.topic];
        let broker = topic.broker(&self.whole.broker).filter(|_| self.kind == Kind::Topic);
        let Some(broker) = broker.filter(|_| self.phase.is_flowing()) else { return };
        for (_, address) in broker.nodes.iter().skip(1) {
            let Some(home) = shared.nodes.home_at(address) else { continue };
            let warning = (home.since, topic.queue_ids_on(&broker.name).count());
            if self.warned_replicas.insert(address.clone(), warning) == Some(warning) {
                continue;
            }
            let term = Term::IN_DOUBT.store(cx.member.group(), &self.whole, Stamp::of(self.beginning));
            let bookmarks = topic.queue_ids_on(&broker.name).map(|id| {
                placement::store_bookmark(
                    &Queue { id, ..self.whole.clone() },
                    Bookmark::NONE,
                    self.beginning,
                    cx,
                )
            });
            for frame in bookmarks.chain([term]) {
                shared.outbox.send(address, frame, Request { key: self.key, purpose: Purpose::Mark });
            }
        }
        self.warned_replicas.retain(|address, _| broker.nodes.iter().skip(1).any(|node| node.1 == *address));
    }
}
