//! Asks brokers and members about a group, and merges their answers.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::Reading;
use super::status::sum;
use super::{Admin, BrokerStatus, GroupStatus, MemberStatus, MemberTopic, QueueStatus, body, no_master};
use crate::allocate::is_popping;
use crate::cluster::{BrokerRoute, node_address, parse_route_reply};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::names::{RETRY_PREFIX, popped_topic};
use crate::queue::Queue;
use crate::wire::Frame;
use crate::wire::codes::{VERSION_5, request, response};
use crate::wire::reports::{Connections, Offsets, Progress, RunningInfo, TimeSpans};

/// What one master has said.
#[derive(Default)]
pub(super) struct Witness {
    name: String,
    pub address: Option<Address>,
    pub is_5: bool,
    pub error: Option<Error>,
    connections: Connections,
    pub offsets: BTreeMap<Queue, Offsets>,
    lags_ms: BTreeMap<Queue, u64>,
    reading: Option<Reading>,
}

impl Witness {
    pub fn topics(&self) -> BTreeSet<&str> {
        self.offsets.keys().map(|queue| queue.topic.as_str()).collect()
    }

    fn knows_the_group(&self) -> bool {
        !self.offsets.is_empty() || !self.connections.connection_set.is_empty()
    }

    fn status(&self) -> BrokerStatus {
        let reading = self.reading.as_ref().filter(|it| !it.counters.table.is_empty());
        let text = |name: &str| reading?.counters.table.get(name);
        let count = |name: &str| text(name)?.parse().ok();
        BrokerStatus {
            name: self.name.clone(),
            address: self.address.as_ref().map(ToString::to_string),
            version: text("brokerVersionDesc").cloned(),
            counted_ms: reading.map(|it| it.time.unix_ms()),
            put_messages: count("msgPutTotalTodayNow"),
            put_bytes: count("putMessageSizeTotal"),
            put_failures: count("putMessageFailedTimes"),
            pulled_messages: count("msgGetTotalTodayNow"),
            dispatch_behind_bytes: count("dispatchBehindBytes"),
            error: self.error.as_ref().map(ToString::to_string),
        }
    }
}

impl Admin {
    /// Describes any group, whether its members run this library, another client, or not at all.
    ///
    /// A broker or member that does not answer is part of the result. The call fails only if no broker that
    /// answers knows the group.
    pub fn group_status(&self, group: &str) -> Result<GroupStatus> {
        let name = self.wire_group(group)?;
        let status = self.call(|| self.survey(&name));
        let status = status.map_err(|error| error.during(format_args!("describe the group {group}")))?;
        Ok(GroupStatus { group: group.into(), ..status })
    }

    pub(super) fn survey(&self, group: &str) -> Result<GroupStatus> {
        let mut witnesses = Vec::new();
        let brokers = match self.brokers() {
            Err(error) if error.code() == ErrorCode::Unsupported => return self.survey_through_proxy(group),
            brokers => brokers?.0,
        };
        for (name, broker) in brokers {
            let address = broker.master().map(node_address);
            let error = address.is_none().then(|| no_master(&name));
            witnesses.push(Witness { name, address, error, ..Witness::default() });
        }
        self.hear_members(&mut witnesses, group)?;
        let time_ms = self.driver.now().unix_ms();
        self.hear_offsets(&mut witnesses, group)?;
        self.drop_strangers(&mut witnesses)?;
        self.hear_pop_retries(&mut witnesses, group)?;

        let broadcast = witnesses.iter().any(|it| it.connections.message_model == "BROADCASTING");
        let (members, infos) = self.ask_members(&witnesses, group)?;
        let subscriptions = || members.iter().flat_map(|member| &member.topics);
        let popped: BTreeSet<_> = subscriptions().filter(|it| it.pop).map(|it| it.topic.as_str()).collect();
        let is_popped =
            |topic: &str| popped.contains(self.namespace.strip(popped_topic(group, topic).unwrap_or(topic)));
        self.follow_pull_offsets(&mut witnesses, is_popped);
        self.hear_extras(&mut witnesses, group)?;
        let forbidden = self.find_forbidden(&witnesses)?;
        let mut queues = Vec::new();
        for witness in &witnesses {
            for (queue, offsets) in &witness.offsets {
                let holders: Vec<_> = (members.iter().zip(&infos))
                    .filter_map(|(member, info)| Some((member, info.mq_table.get(queue)?)))
                    .filter(|(_, held)| !held.dropped)
                    .collect();
                let owner_offset = holders.iter().map(|it| it.1.commit_offset).filter(|at| *at >= 0).min();
                let committed_offset = owner_offset.filter(|_| broadcast).unwrap_or(offsets.consumer_offset);
                let lag = offsets.broker_offset.saturating_sub(committed_offset).max(0) as u64;
                queues.push(QueueStatus {
                    topic: self.namespace.strip(&queue.topic).into(),
                    broker: witness.name.clone(),
                    queue: queue.id,
                    max_offset: offsets.broker_offset,
                    committed_offset,
                    owner_offset,
                    lag,
                    lag_ms: match lag {
                        0 => Some(0),
                        _ => witness.lags_ms.get(queue).copied().filter(|_| !broadcast),
                    },
                    forbidden: forbidden.contains(&(queue.topic.clone(), witness.name.clone())),
                    pop: is_popped(&queue.topic),
                    pop_retries_of: popped_topic(group, &queue.topic)
                        .map(|it| self.namespace.strip(it).into()),
                    owners: holders.iter().map(|it| it.0.id.clone()).collect(),
                    held_messages: sum(holders.iter().map(|it| it.1.cached_msg_count.max(0) as u64)),
                    state: holders.iter().find_map(|it| it.1.ullage_state.clone()),
                    limit: holders.iter().find_map(|it| it.1.ullage_limit.clone()),
                    error: holders.iter().find_map(|it| it.1.ullage_error.clone()),
                });
            }
        }
        Ok(GroupStatus {
            complete: witnesses.iter().all(|witness| witness.error.is_none()),
            broadcast,
            pop: !popped.is_empty(),
            in_flight: sum(subscriptions().map(|it| it.in_flight)),
            members,
            brokers: witnesses.iter().map(Witness::status).collect(),
            ..GroupStatus::of_queues(group, time_ms, queues)
        })
    }

    /// The topics and brokers where reading is forbidden, as far as the first name server that answers tells.
    fn find_forbidden(&self, witnesses: &[Witness]) -> Result<BTreeSet<(String, String)>> {
        let topics: BTreeSet<_> = witnesses.iter().flat_map(Witness::topics).collect();
        let questions = |server: &Address| {
            let question =
                |topic: &&str| Frame::request(request::GET_ROUTEINFO_BY_TOPIC).text("topic", topic);
            self.ask_each(topics.iter().map(|topic| (server.clone(), question(topic))))
        };
        let mut forbidden = BTreeSet::new();
        for server in self.name_servers()? {
            let replies = questions(&server)?;
            let has_answered = replies.iter().all(Result::is_ok);
            for (topic, reply) in topics.iter().zip(replies) {
                let route =
                    reply.and_then(|reply| parse_route_reply(reply, topic, &server)).unwrap_or_default();
                let closed = route.brokers.into_iter().filter(BrokerRoute::forbids_reading);
                forbidden.extend(closed.map(|broker| (topic.to_string(), broker.name)));
            }
            if has_answered {
                break;
            }
        }
        Ok(forbidden)
    }

    /// Puts its own questions to each master that has not failed yet.
    fn question(
        &self,
        witnesses: &mut [Witness],
        questions: impl Fn(&Witness) -> Vec<Frame>,
        hear: impl Fn(&mut Witness, Result<Frame>, &str) -> Result<()>,
    ) -> Result<()> {
        let mut asked = Vec::new();
        for (index, witness) in witnesses.iter().enumerate().filter(|(_, it)| it.error.is_none()) {
            let Some(address) = &witness.address else { continue };
            asked.extend(questions(witness).into_iter().map(|frame| (index, address.clone(), frame)));
        }
        let replies =
            self.ask_each(asked.iter().map(|(_, address, frame)| (address.clone(), frame.clone())))?;
        for ((index, address, _), reply) in asked.iter().zip(replies) {
            if let Err(error) = hear(&mut witnesses[*index], reply, address) {
                witnesses[*index].error = Some(error);
            }
        }
        Ok(())
    }

    fn hear_members(&self, witnesses: &mut [Witness], group: &str) -> Result<()> {
        let question = Frame::request(request::GET_CONSUMER_CONNECTION_LIST).text("consumerGroup", group);
        self.question(
            witnesses,
            |_| vec![question.clone()],
            |witness, reply, address| {
                if !reply.as_ref().is_ok_and(|reply| reply.header.code == response::CONSUMER_NOT_ONLINE) {
                    witness.connections = body(reply, address)?;
                }
                Ok(())
            },
        )
    }

    fn hear_offsets(&self, witnesses: &mut [Witness], group: &str) -> Result<()> {
        let question = Frame::request(request::GET_CONSUME_STATS).text("consumerGroup", group);
        let hear = |witness: &mut Witness, reply: Result<Frame>, address: &str| {
            witness.is_5 = reply.as_ref().is_ok_and(|reply| reply.header.version >= VERSION_5);
            witness.offsets.extend(body::<Progress>(reply, address)?.offset_table);
            Ok(())
        };
        self.question(witnesses, |_| vec![question.clone()], hear)?;
        // Unasked, a broker lists only the topics on which the group has an offset there.
        let mut topics: BTreeSet<String> = BTreeSet::new();
        for witness in witnesses.iter() {
            topics.extend(witness.connections.subscription_table.keys().cloned());
            topics.extend(witness.topics().into_iter().map(String::from));
        }
        let unlisted = |witness: &Witness| {
            let listed = witness.topics();
            let unlisted = topics.iter().filter(|topic| !listed.contains(topic.as_str()));
            unlisted.map(|topic| question.clone().text("topic", topic)).collect()
        };
        self.question(witnesses, unlisted, hear)
    }

    /// Keeps the brokers that know the group, and the silent ones that have one of its topics.
    fn drop_strangers(&self, witnesses: &mut Vec<Witness>) -> Result<()> {
        let failure = witnesses.iter().find_map(|witness| witness.error.clone());
        if !witnesses.iter().any(Witness::knows_the_group) {
            let why = "no broker has a member or an offset of it";
            return Err(failure.unwrap_or_else(|| Error::new(ErrorCode::GroupNotFound, why)));
        }
        let (mut routed, mut is_certain) = (BTreeSet::new(), true);
        if failure.is_some() {
            let subscribed = witnesses.iter().flat_map(|it| it.connections.subscription_table.keys());
            let topics = witnesses.iter().flat_map(Witness::topics).chain(subscribed.map(String::as_str));
            for topic in topics.collect::<BTreeSet<_>>() {
                match self.look_up(topic) {
                    Ok((route, _)) => routed.extend(route.brokers.into_iter().map(|broker| broker.name)),
                    Err(error) => is_certain &= error.code() == ErrorCode::TopicNotFound,
                }
            }
        }
        witnesses.retain(|it| it.knows_the_group() || routed.contains(&it.name) || !is_certain);
        Ok(())
    }

    /// Ages and counters. The offsets stand without them, so a failure here is none of the broker's.
    fn hear_extras(&self, witnesses: &mut [Witness], group: &str) -> Result<()> {
        let ages = |witness: &Witness| {
            let behind = witness.offsets.iter().filter(|(_, at)| at.broker_offset > at.consumer_offset);
            let topics: BTreeSet<_> = behind.map(|(queue, _)| &queue.topic).collect();
            let question = Frame::request(request::QUERY_CONSUME_TIME_SPAN).text("group", group);
            topics.into_iter().map(|topic| question.clone().text("topic", topic)).collect()
        };
        self.question(witnesses, ages, |witness, reply, address| {
            let spans = body::<TimeSpans>(reply, address).unwrap_or_default().consume_time_span_set;
            witness
                .lags_ms
                .extend(spans.iter().filter_map(|it| Some((it.message_queue.clone(), it.lag_ms()?))));
            Ok(())
        })?;
        self.hear_counters(witnesses)
    }

    fn hear_counters(&self, witnesses: &mut [Witness]) -> Result<()> {
        let answering = |witness: &Witness| witness.address.clone().filter(|_| witness.error.is_none());
        let mut due = Vec::from_iter(witnesses.iter().filter_map(answering));
        {
            let kept = &mut self.driver.lock()?.counters;
            due.retain(|master| kept.claim(master, self.driver.now()));
        }
        let question = Frame::request(request::GET_BROKER_RUNTIME_INFO);
        let replies = self.ask_each(due.iter().map(|master| (master.clone(), question.clone())))?;
        for (master, reply) in due.iter().zip(replies) {
            let counters = body(reply, master).unwrap_or_default();
            self.driver.lock()?.counters.store(master, counters, self.driver.now());
        }
        let kept = &self.driver.lock()?.counters;
        for witness in witnesses {
            witness.reading = answering(witness).and_then(|master| kept.get(&master));
        }
        Ok(())
    }

    /// Each member is asked through the first broker that lists it.
    fn ask_members(
        &self,
        witnesses: &[Witness],
        group: &str,
    ) -> Result<(Vec<MemberStatus>, Vec<RunningInfo>)> {
        let mut listed = BTreeMap::new();
        for witness in witnesses {
            let (Some(broker), connections) = (&witness.address, &witness.connections.connection_set) else {
                continue;
            };
            for connection in connections {
                let (_, member) = listed.entry(&connection.client_id).or_insert_with(|| {
                    let member = MemberStatus {
                        id: connection.client_id.clone(),
                        address: connection.client_addr.clone(),
                        language: connection.language.clone(),
                        ..MemberStatus::default()
                    };
                    (broker.clone(), member)
                });
                let namesakes = connections.iter().filter(|other| other.client_id == member.id).count();
                member.connections = member.connections.max(namesakes as u32);
            }
        }
        let question = Frame::request(request::GET_CONSUMER_RUNNING_INFO)
            .text("consumerGroup", group)
            .text("jstackEnable", "false");
        let questions = listed.iter().map(|(id, it)| (it.0.clone(), question.clone().text("clientId", id)));
        let replies = self.ask_through_brokers(questions)?;
        let described = listed.into_values().zip(replies).map(|((broker, mut member), reply)| {
            let info = body(reply, &broker).inspect_err(|error| member.error = Some(error.to_string()));
            let info: RunningInfo = info.unwrap_or_default();
            member.topics = self.topics_of(&info, is_popping(&member.id));
            member.ordered = info.properties.is_ordered();
            (member, info)
        });
        Ok(described.unzip())
    }

    fn topics_of(&self, info: &RunningInfo, is_ours_popping: bool) -> Vec<MemberTopic> {
        let mut topics = Vec::new();
        for subscription in &info.subscription_set {
            let figures = info.status_table.get(&subscription.topic).copied().unwrap_or_default();
            let entries = info.mq_pop_table.iter().filter(|(queue, _)| queue.topic == subscription.topic);
            let popped: Vec<_> = entries.map(|(_, entry)| entry).collect();
            topics.push(MemberTopic {
                // POP members pull the retry topic. Ours are known by their ids, even before they have queues.
                pop: (is_ours_popping && !subscription.topic.starts_with(RETRY_PREFIX))
                    || popped.iter().any(|it| !it.dropped),
                in_flight: sum(popped.iter().map(|it| it.wait_ack_count.max(0) as u64)),
                state: popped.iter().find_map(|it| it.ullage_state.clone()),
                limit: popped.iter().find_map(|it| it.ullage_limit.clone()),
                error: popped.iter().find_map(|it| it.ullage_error.clone()),
                topic: self.namespace.strip(&subscription.topic).into(),
                filter: subscription.sub_string.clone(),
                filter_type: subscription.expression_type.clone(),
                pull_ms: figures.pull_ms.unwrap_or(0.0),
                consume_ms: figures.consume_ms.unwrap_or(0.0),
                succeeded_per_second: figures.succeeded_per_second.unwrap_or(0.0),
                failed_per_second: figures.failed_per_second.unwrap_or(0.0),
            });
        }
        topics.sort_by(|a, b| a.topic.cmp(&b.topic));
        topics
    }
}
