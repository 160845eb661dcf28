//! The request mode, by which a broker tells the members that ask it whether to pull or to pop.

use serde::Deserialize;
use serde_json::json;

use crate::mock::logic::Cluster;
use crate::mock::logic::codes::response;
use crate::mock::logic::handling::{Outcome, Request, refuse, success};
use crate::mock::logic::state::Replica;
use crate::queue::Queue;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    topic: String,
    consumer_group: String,
    mode: Option<String>,
    message_model: Option<String>,
}

impl Cluster {
    pub(in crate::mock::logic) fn set_request_mode(&mut self, at: Replica, request: &Request) -> Outcome {
        let Body { topic, consumer_group, mode, .. } = request.json()?;
        let broker = &mut self.brokers[at.broker];
        if !broker.topics.contains_key(&topic) {
            return refuse(response::TOPIC_NOT_EXIST, format!("the topic {topic} does not exist"));
        }
        match mode.as_deref() {
            Some("POP") => broker.pop.in_pop_mode.insert((topic, consumer_group)),
            _ => broker.pop.in_pop_mode.remove(&(topic, consumer_group)),
        };
        Ok(success())
    }

    pub(in crate::mock::logic) fn assignment(&self, at: Replica, request: &Request) -> Outcome {
        let Body { topic, consumer_group, message_model, .. } = request.json()?;
        if message_model.as_deref() != Some("BROADCASTING") {
            return refuse(response::REQUEST_CODE_NOT_SUPPORTED, "the mock cluster does not divide queues");
        }
        let is_pop = self.brokers[at.broker].pop.in_pop_mode.contains(&(topic.clone(), consumer_group));
        let (mode, mut assignments) = (if is_pop { "POP" } else { "PULL" }, Vec::new());
        for broker in &self.brokers {
            for id in 0..broker.routed.get(&topic).map_or(0, |config| config.read) {
                assignments.push(json!({"messageQueue": Queue::new(&topic, &broker.name, id), "mode": mode}));
            }
        }
        Ok(success().json(&json!({"messageQueueAssignments": assignments})))
    }
}
