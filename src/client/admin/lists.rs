//! Lists a cluster's topics and groups.

use std::collections::BTreeSet;

use super::{Admin, body};
use crate::cluster::summarize_look_up;
use crate::error::Result;
use crate::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, is_system, is_system_group};
use crate::wire::Frame;
use crate::wire::codes::request;
use crate::wire::reports::TopicList;

impl Admin {
    /// The users' topics in this admin's namespace, sorted. With `all`, every topic under the name that brokers know:
    /// also their own, those of retries and dead letters, and those of other namespaces.
    pub fn topics(&self, all: bool) -> Result<Vec<String>> {
        let list = || {
            let mut topics = self.routed_topics()?;
            if !all {
                let own = self.brokers_own_topics()?;
                let is_of_group =
                    |it: &str| it.starts_with(RETRY_PREFIX) || it.starts_with(DEAD_LETTER_PREFIX);
                topics.retain(|topic| !own.contains(topic) && !is_system(topic) && !is_of_group(topic));
            }
            Ok(self.shown(topics, all))
        };
        self.call(list).map_err(|error| error.during("list the topics"))
    }

    /// The users' consumer groups in this admin's namespace that any master has, sorted. With `all`, every group under
    /// the name that brokers know.
    pub fn groups(&self, all: bool) -> Result<Vec<String>> {
        let list = || {
            let mut groups = BTreeSet::new();
            for master in self.masters()?.0.values() {
                groups.extend(self.group_settings(master)?.into_keys());
            }
            groups.retain(|group| all || !is_system_group(group));
            Ok(self.shown(groups, all))
        };
        self.call(list).map_err(|error| error.during("list the groups"))
    }

    fn routed_topics(&self) -> Result<BTreeSet<String>> {
        let (servers, mut topics, mut errors) = (self.name_servers()?, BTreeSet::new(), Vec::new());
        let replies = self.ask(&servers, &Frame::request(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER))?;
        for (server, reply) in servers.iter().zip(replies) {
            match body::<TopicList>(reply, server) {
                Ok(list) => topics.extend(list.topic_list),
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == servers.len() { Err(summarize_look_up(&errors)) } else { Ok(topics) }
    }

    /// A broker that does not tell has the usual ones, so the list of topics does not wait for its return.
    fn brokers_own_topics(&self) -> Result<BTreeSet<String>> {
        let mut own = BTreeSet::new();
        for (name, broker) in self.brokers()?.0 {
            own.extend([name, format!("{}_REPLY_TOPIC", broker.cluster), broker.cluster]);
        }
        let masters = Vec::from_iter(self.masters()?.0.into_values());
        let replies = self.ask(&masters, &Frame::request(request::GET_SYSTEM_TOPIC_LIST_FROM_BROKER))?;
        for (master, reply) in masters.iter().zip(replies) {
            own.extend(body::<TopicList>(reply, master).unwrap_or_default().topic_list);
        }
        Ok(own)
    }

    fn shown(&self, names: BTreeSet<String>, all: bool) -> Vec<String> {
        if all {
            return names.into_iter().collect();
        }
        let ours = names.iter().filter(|name| self.namespace.wrap(name) == **name);
        ours.map(|name| self.namespace.strip(name).into()).collect()
    }
}
