//! The groups that a broker knows, with their settings and bans.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::codes::response;
use super::handling::{Outcome, Request, refuse, success};
use super::state::Replica;
use super::{Cluster, Version};
use crate::names::check_group;
use crate::wire::Frame;

const BUILT_IN: [&str; 8] = [
    "TOOLS_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PULL",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_RMQ_SYS_TRANS",
];
/// Such groups are created on first use whatever the broker's settings.
const SYSTEM_PREFIX: &str = "CID_RMQ_SYS_";

fn default_settings(group: &str, version: Version) -> Value {
    let mut settings = json!({
        "groupName": group,
        "brokerId": 0,
        "consumeBroadcastEnable": true,
        "consumeEnable": true,
        "consumeFromMinEnable": true,
        "notifyConsumerIdsChangedEnable": true,
        "retryMaxTimes": 16,
        "retryQueueNums": 1,
        "whichBrokerWhenConsumeSlowly": 1,
    });
    if version == Version::V5 {
        settings["attributes"] = json!({});
        settings["consumeMessageOrderly"] = json!(false);
        settings["consumeTimeoutMinute"] = json!(15);
        settings["groupRetryPolicy"] = json!({"type": "CUSTOMIZED"});
        settings["groupSysFlag"] = json!(0);
    }
    settings
}

pub(super) fn built_in_groups(version: Version) -> BTreeMap<String, Value> {
    BUILT_IN.into_iter().map(|group| (group.into(), default_settings(group, version))).collect()
}

impl Cluster {
    /// Creates a group on first use, if `autoCreateSubscriptionGroup` is on.
    pub(super) fn ensure_group(&mut self, at: Replica, group: &str) -> Outcome<()> {
        let (known, version) = (&mut self.brokers[at.broker].known_groups, self.settings.version);
        if known.contains_key(group) {
            return Ok(());
        } else if !self.settings.auto_create_groups && !group.starts_with(SYSTEM_PREFIX) {
            return refuse(
                response::SUBSCRIPTION_GROUP_NOT_EXIST,
                format!("the group {group} does not exist"),
            );
        } else if let (Version::V5, Err(why)) = (version, check_group(group)) {
            return refuse(response::SUBSCRIPTION_GROUP_NOT_EXIST, why.message());
        }
        known.insert(group.into(), default_settings(group, version));
        Ok(())
    }

    pub(super) fn ensure_consuming_group(&mut self, at: Replica, group: &str) -> Outcome<()> {
        self.ensure_group(at, group)?;
        if self.brokers[at.broker].forbids(group, "consumeEnable") {
            return refuse(response::NO_PERMISSION, format!("subscription group no permission, {group}"));
        }
        Ok(())
    }

    /// What the request omits goes back to its default. Only attributes are given as changes.
    pub(super) fn update_group(&mut self, at: Replica, request: &Request) -> Outcome {
        let (given, version): (Value, _) = (request.json()?, self.settings.version);
        let name = given["groupName"].as_str().unwrap_or_default();
        if let (Version::V5, Err(why)) = (version, check_group(name)) {
            return refuse(response::INVALID_PARAMETER, why.message());
        }
        let (known, mut settings) =
            (&mut self.brokers[at.broker].known_groups, default_settings(name, version));
        for (key, value) in settings.as_object_mut().into_iter().flatten() {
            *value = given.get(key).unwrap_or(value).clone();
        }
        if version == Version::V5 {
            let old = known.get(name).and_then(|old| old["attributes"].as_object());
            let mut attributes = old.cloned().unwrap_or_default();
            for (change, value) in given["attributes"].as_object().into_iter().flatten() {
                match change.split_at_checked(1) {
                    Some(("+", key)) => attributes.insert(key.into(), value.clone()),
                    Some(("-", key)) => attributes.remove(key),
                    _ => return refuse(response::SYSTEM_ERROR, format!("wrong format key: {change}")),
                };
            }
            settings["attributes"] = attributes.into();
        }
        known.insert(name.into(), settings);
        Ok(success())
    }

    /// Asking creates the group.
    pub(super) fn one_group(&mut self, at: Replica, request: &Request) -> Outcome {
        let group = request.text("group")?;
        self.ensure_group(at, group)?;
        Ok(success().json(&self.brokers[at.broker].known_groups[group]))
    }

    pub(super) fn all_groups(&self, at: Replica) -> Frame {
        let table = &self.brokers[at.broker].known_groups;
        success()
            .json(&json!({"dataVersion": {"counter": 0, "timestamp": 0}, "subscriptionGroupTable": table}))
    }

    /// The group's retry and dead-letter topics stay.
    pub(super) fn delete_group(&mut self, at: Replica, request: &Request) -> Outcome {
        let (group, version) = (request.text("groupName")?, self.settings.version);
        self.brokers[at.broker].known_groups.remove(group);
        self.brokers[at.broker].bans.retain(|ban| ban.0 != group);
        if request.optional(version.either("removeOffset", "cleanOffset")) == Some(true) {
            self.nodes[at.node].remove_offsets_of_group(group);
        } else if version == Version::V5 {
            // 5.5.0 goes on to look at the group's type, which creates it again if it can.
            let _ = self.ensure_group(at, group);
        }
        Ok(success())
    }

    pub(super) fn topics_of_group(&self, at: Replica, request: &Request) -> Outcome {
        let group = request.text("group")?;
        let readers = self.nodes[at.node].offsets.readers();
        let topics: BTreeSet<_> = readers.filter(|pair| pair.1 == group).map(|pair| pair.0).collect();
        Ok(success().json(&json!({"topicList": topics})))
    }

    pub(super) fn update_ban(&mut self, at: Replica, request: &Request) -> Outcome {
        let ban = (request.text("group")?.into(), request.text("topic")?.into());
        match request.optional("readable") {
            Some(true) => drop(self.brokers[at.broker].bans.remove(&ban)),
            Some(false) => drop(self.brokers[at.broker].bans.insert(ban)),
            None => {}
        }
        Ok(success())
    }
}
