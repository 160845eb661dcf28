//! Reads and writes what brokers and name servers hold about a topic, so that a change keeps all the rest.

use super::{Admin, about_queue, body};
use crate::error::{ErrorCode, Result};
use crate::machine::Address;
use crate::wire::Frame;
use crate::wire::bodies::{AllTopicSettings, TopicSettings};
use crate::wire::codes::{VERSION_5, request, response};
use crate::wire::order_config::{self, OrderConfig};

/// The name servers that have an order configuration of a topic, each with its own.
pub(super) type OrderConfigs = Vec<(Address, OrderConfig)>;

impl Admin {
    /// None if the master does not have the topic.
    pub(super) fn topic_settings(&self, master: &Address, topic: &str) -> Result<Option<TopicSettings>> {
        if self.is_5(master, topic)? {
            let reply =
                self.ask_one(master, Frame::request(request::GET_TOPIC_CONFIG).text("topic", topic))?;
            match reply.header.code {
                response::SUCCESS => return body(Ok(reply), master).map(Some),
                response::TOPIC_NOT_EXIST => return Ok(None),
                _ => {}
            }
        }
        // 4.x can only list all its topics. On 5.x the two requests need different grants.
        let all = self.ask_one(master, Frame::request(request::GET_ALL_TOPIC_CONFIG));
        let mut all: AllTopicSettings = body(all, master).map_err(|error| match error.code() {
            ErrorCode::PermissionDenied => {
                error.during("it needs the action Get on 5.x, to keep the topic's settings")
            }
            _ => error,
        })?;
        Ok(all.topic_config_table.remove(topic))
    }

    /// Ask this before any request that 4.x lacks, since 4.5 never answers those. Even a refusal tells the release.
    pub(super) fn is_5(&self, master: &Address, topic: &str) -> Result<bool> {
        Ok(self.ask_one(master, about_queue(request::GET_MAX_OFFSET, topic, 0))?.header.version >= VERSION_5)
    }

    /// A setting of the broker itself, which is false in a release that lacks it. None if the broker does not tell.
    pub(super) fn broker_flag(&self, node: &Address, name: &str) -> Option<bool> {
        let reply =
            self.ask_one(node, Frame::request(request::GET_BROKER_CONFIG)).ok()?.success(node).ok()?;
        let is_set = |line: &str| line.trim().split_once('=') == Some((name, "true"));
        Some(String::from_utf8_lossy(&reply.body).lines().any(is_set))
    }

    /// If one name server has a configuration then all must answer, or some producers would keep the old one.
    pub(super) fn order_configs(&self, topic: &str) -> Result<OrderConfigs> {
        let servers = self.name_servers()?;
        let replies = self.ask(&servers, &order_config::read_request(topic))?;
        let (mut configs, mut errors) = (Vec::new(), Vec::new());
        for (server, reply) in servers.iter().zip(replies) {
            match reply.and_then(|reply| order_config::read_reply(reply, server)) {
                Ok(Some(text)) => configs.push((server.clone(), OrderConfig::parse(&text)?)),
                Ok(None) => {}
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() || (configs.is_empty() && errors.len() < servers.len()) {
            return Ok(configs);
        }
        Err(errors.remove(0).during("read its order configuration"))
    }

    /// Gives each broker in the configurations the count that `recount` makes of its name and its old count.
    pub(super) fn recount_order_configs(
        &self,
        topic: &str,
        configs: &mut OrderConfigs,
        recount: impl Fn(&str, i32) -> i32,
    ) -> Result<()> {
        for (server, config) in configs {
            let before = config.clone();
            config.brokers.iter_mut().for_each(|(name, count)| *count = recount(name, *count));
            if *config != before {
                self.tell(std::slice::from_ref(server), &config.write_request(topic))
                    .map_err(|error| error.during("update its order configuration"))?;
            }
        }
        Ok(())
    }
}

/// Sets everything but the attributes, which a broker keeps unless they are named.
pub(super) fn update_request(topic: &str, settings: &TopicSettings) -> Frame {
    Frame::request(request::UPDATE_AND_CREATE_TOPIC)
        .text("topic", topic)
        .text("defaultTopic", "TBW102")
        .number("readQueueNums", settings.read_queue_nums)
        .number("writeQueueNums", settings.write_queue_nums)
        .number("perm", settings.perm)
        .text("topicFilterType", settings.topic_filter_type.as_deref().unwrap_or("SINGLE_TAG"))
        .number("topicSysFlag", settings.topic_sys_flag)
        .text("order", if settings.order { "true" } else { "false" })
}

/// For a broker that does not have the topic yet.
pub(super) fn create_request(topic: &str, settings: &TopicSettings) -> Frame {
    let added: Vec<_> = settings.attributes.iter().map(|(name, value)| format!("+{name}={value}")).collect();
    match added.is_empty() {
        true => update_request(topic, settings),
        false => update_request(topic, settings).text("attributes", &added.join(",")),
    }
}
