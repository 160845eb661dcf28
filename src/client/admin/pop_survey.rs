//! What a survey has to ask besides, where members pop or once did.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::Witness;
use super::{Admin, body};
use crate::error::Result;
use crate::names::{RETRY_PREFIX, pop_retry_topics};
use crate::queue::Queue;
use crate::wire::offsets;
use crate::wire::reports::{Offsets, Progress};

impl Admin {
    /// While a group runs, brokers list only the topics that it subscribes to, which its POP retry topics never are.
    /// The other offsets stand without them, so a failure here is none of the broker's.
    pub(super) fn hear_pop_retries(&self, witnesses: &mut [Witness], group: &str) -> Result<()> {
        let (mut asked, mut questions) = (Vec::new(), Vec::new());
        for (index, witness) in witnesses.iter().enumerate().filter(|(_, it)| it.is_5 && it.error.is_none()) {
            let (Some(address), listed) = (&witness.address, witness.topics()) else { continue };
            let users = listed.iter().filter(|topic| !topic.starts_with(RETRY_PREFIX));
            for topic in users.flat_map(|topic| pop_retry_topics(group, topic)) {
                // A topic of that name on which the group has no offset belongs to another group.
                if !listed.contains(topic.as_str()) {
                    questions.push((address.clone(), offsets::query(group, &Queue::new(&topic, "", 0))));
                    asked.push((index, address.clone(), topic));
                }
            }
        }
        let mut own = BTreeMap::<_, BTreeSet<String>>::new();
        for ((index, address, topic), reply) in asked.into_iter().zip(self.ask_each(questions.into_iter())?) {
            if let Ok(Some(_)) = reply.and_then(|reply| offsets::stored(reply, &address)) {
                own.entry((index, address)).or_default().insert(topic);
            }
        }
        for ((index, address), topics) in own {
            let question = offsets::progress(group).text("topicList", &Vec::from_iter(topics).join(";"));
            let progress: Progress = body(self.ask_one(&address, question), &address).unwrap_or_default();
            witnesses[index].offsets.extend(progress.offset_table);
        }
        Ok(())
    }

    /// The second POP engine goes on from its pull offset, and stores that one reply late. On the first engine the
    /// pull offset is only what some pull has left behind.
    pub(super) fn follow_pull_offsets(&self, witnesses: &mut [Witness], is_popped: impl Fn(&str) -> bool) {
        for witness in witnesses {
            let ahead = |(queue, at): &(&Queue, &mut Offsets)| {
                at.pull_offset > at.consumer_offset && is_popped(&queue.topic)
            };
            let ahead: Vec<_> = witness.offsets.iter_mut().filter(ahead).collect();
            let Some(address) = witness.address.as_ref().filter(|_| !ahead.is_empty()) else { continue };
            if self.broker_flag(address, "popConsumerKVServiceEnable") == Some(true) {
                ahead.into_iter().for_each(|(_, at)| at.consumer_offset = at.pull_offset);
            }
        }
    }
}
