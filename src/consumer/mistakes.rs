//! Notices when members of the group subscribe to different things.
//!
//! A broker keeps one subscription for the group: the topics of the last heartbeat, each with its newest
//! filter. So a member that finds another there than its own knows that someone differs.

use std::time::Duration;

use super::{Core, Tag};
use crate::error::{Error, ErrorCode, Result};
use crate::time::{Time, Timer, ms};
use crate::wire::bodies::GroupConnections;
use crate::wire::codes::request;
use crate::wire::filter::Filter;
use crate::wire::{Frame, fastjson};

/// Members change their subscriptions one call at a time, so a difference must outlast this.
const GRACE: Duration = ms(1000);

#[derive(Default)]
pub(super) struct Mistakes {
    due: Time,
    in_flight: bool,
    suspected: bool,
    /// ACL 2.0 keeps the request from plain subscribers.
    forbidden: bool,
}

impl Mistakes {
    pub fn check_soon(&mut self, now: Time) {
        self.due = self.due.min(now + GRACE);
    }
}

impl Core {
    pub(super) fn check_subscriptions(&mut self, timer: &mut Timer) {
        let mut sessions = self.membership.sessions.iter();
        let Some((address, _)) = sessions.find(|(_, session)| session.is_listed && session.members.len() > 1)
        else {
            return;
        };
        let mistakes = &mut self.mistakes;
        if self.presence.is_member() && !mistakes.forbidden && !mistakes.in_flight && timer.due(mistakes.due)
        {
            (mistakes.in_flight, mistakes.due) =
                (true, timer.now + self.config.options.rebalance_interval_ms);
            let frame =
                Frame::request(request::GET_CONSUMER_CONNECTION_LIST).text("consumerGroup", &self.group);
            self.cluster.request(address, frame, Tag::Subscriptions, timer.now);
        }
    }

    pub(super) fn handle_subscriptions_reply(&mut self, address: &str, result: Result<Frame>, now: Time) {
        self.mistakes.in_flight = false;
        let group = match result.and_then(|reply| fastjson::from_slice(&reply.success(address)?.body)) {
            Ok(group) => group,
            Err(error) if error.code() == ErrorCode::PermissionDenied => {
                self.mistakes.forbidden = true;
                return self.events.log(
                    "members' subscriptions are not compared: that needs the Get permission on the group",
                );
            }
            Err(_) => return,
        };
        let difference = self.first_difference(&group);
        match (std::mem::replace(&mut self.mistakes.suspected, difference.is_some()), difference) {
            (_, None) => {}
            (false, Some(_)) => self.mistakes.check_soon(now),
            (true, Some(difference)) => {
                let why = format!(
                    "members of {} have different subscriptions, so messages are skipped or never read: {difference}",
                    self.config.options.group
                );
                self.events.recurring("subscriptions", Error::new(ErrorCode::GroupMisconfigured, why), now);
            }
        }
    }

    fn first_difference(&self, group: &GroupConnections) -> Option<String> {
        for (_, topic) in self.topics.iter().filter(|(_, topic)| topic.subscribed && !topic.is_retry) {
            match group.subscription_table.get(&*topic.name) {
                None => return Some(format!("another member does not subscribe to {}", topic.shown)),
                Some(theirs) if Filter::of(theirs).ok().as_ref() != Some(&topic.filter) => {
                    let (ours, theirs) = (&topic.subscription.sub_string, &theirs.sub_string);
                    return Some(format!(
                        "on {} this member has the filter {ours:?} and another {theirs:?}",
                        topic.shown
                    ));
                }
                Some(_) => {}
            }
        }
        let extra =
            group.subscription_table.keys().find(|name| !self.topic_indexes.contains_key(name.as_str()))?;
        Some(format!("another member subscribes to {extra}"))
    }
}
