//! From a request to its handler, and from the result to a reply.

use super::codes::request::*;
use super::codes::response;
use super::faults::{Fault, next_fault};
use super::handling::{Outcome, Request, refuse, success};
use super::pop::Polled;
use super::proxy::Proxied;
use super::pull::{Pulled, is_about_delayed};
use super::state::{Replica, Role};
use super::{Cluster, Event, NodeId, Output, Version};
use crate::time::Time;
use crate::wire::{Frame, HeaderFormat};

/// A well-formed length, then a JSON header that is not JSON.
const MALFORMED_FRAME: &[u8] = b"\0\0\0\x08\0\0\0\x04{{{{";

impl Cluster {
    pub(super) fn run(&mut self, node: NodeId, mut request: Request, now: Time) {
        let code = request.frame.header.code;
        let state = &mut self.nodes[node.0];
        if !request.woken {
            *state.request_counts.entry(code).or_default() += 1;
            request.fault = next_fault(&mut state.scripts, code).or(request.fault);
        }
        let stored_anyway = response::FLUSH_DISK_TIMEOUT..=response::FLUSH_SLAVE_TIMEOUT;
        let outcome = match (&request.fault, state.role) {
            (Some(Fault::Ignore), _) => return,
            (Some(Fault::Close), _) => return self.close(request.link),
            (Some(Fault::Malformed), _) => {
                return self.outputs.push_back(Output::Garbage(request.link, MALFORMED_FRAME.into()));
            }
            (Some(Fault::Fail { code: answer, remark }), Role::Broker(at))
                if is_send(code) && stored_anyway.contains(answer) =>
            {
                self.send(at, &request, now).map(|mut reply| {
                    reply.header.code = *answer;
                    reply.remark(remark)
                })
            }
            (Some(Fault::Fail { code, remark }), _) => refuse(*code, remark),
            (_, Role::NameServer) => match code {
                GET_ROUTEINFO_BY_TOPIC => self.route(node, None, &request, now),
                PUT_KV_CONFIG | GET_KV_CONFIG | DELETE_KV_CONFIG => self.key_value(node, &request),
                GET_BROKER_CLUSTER_INFO => Ok(self.cluster_info(now)),
                GET_ALL_TOPIC_LIST_FROM_NAMESERVER => Ok(self.all_routed_topics()),
                DELETE_TOPIC_IN_NAMESRV => self.delete_route(&request),
                _ if self.settings.version == Version::V4 => return,
                _ => unsupported(code),
            },
            (_, Role::Proxy) => match self.run_on_proxy(node, &request, now) {
                Ok(Proxied::Reply(reply)) => Ok(reply),
                Ok(Proxied::Ignored) => return,
                Ok(Proxied::Forward(master)) => return self.run(master, request, now),
                Ok(Proxied::Unanswered { refusal, after }) => {
                    request.fault = Some(Fault::Delay(after));
                    Err(refusal)
                }
                Err(refusal) => Err(refusal),
            },
            (_, Role::Broker(at)) if self.is_elsewhere(at, &request) => {
                refuse(response::NOT_LEADER_FOR_QUEUE, "another broker has this queue of the static topic")
            }
            (_, Role::Broker(at)) if is_about_delayed(&request) => self.delayed_messages(at, &request),
            (_, Role::Broker(at)) if code == PULL_MESSAGE => match self.pull(at, &request, now) {
                Ok(Pulled::Reply(reply)) => Ok(reply),
                Ok(Pulled::Hold(hold)) => return self.hold(at, request, hold),
                Err(refusal) => Err(refusal),
            },
            (_, Role::Broker(at))
                if matches!(code, POP_MESSAGE | NOTIFICATION) && self.settings.version == Version::V5 =>
            {
                let poll = if code == POP_MESSAGE { Cluster::pop } else { Cluster::notification };
                match poll(self, at, &request, now) {
                    Ok(Polled::Reply(reply)) => Ok(reply),
                    Ok(Polled::Hold { selector, end_ms }) => {
                        return self.hold_poll(at, request, selector, end_ms, now);
                    }
                    Err(refusal) => Err(refusal),
                }
            }
            (_, Role::Broker(at)) if code == GET_CONSUMER_RUNNING_INFO => {
                match self.find_member(at, &request) {
                    Ok(member) => return self.relay(member, request.frame.clone(), request),
                    Err(refusal) => Err(refusal),
                }
            }
            (_, Role::Broker(at)) if code == SEND_REPLY_MESSAGE_V2 => {
                match self.push_of_reply(at, &request, now) {
                    Ok((requester, push)) => return self.relay(requester, push, request),
                    Err(refusal) => Err(refusal),
                }
            }
            (_, Role::Broker(at)) => self.run_on_broker(at, &request, now),
        };
        self.answer(request, outcome, now);
    }

    fn run_on_broker(&mut self, at: Replica, request: &Request, now: Time) -> Outcome {
        let is_5 = self.settings.version == Version::V5;
        match request.frame.header.code {
            code if is_send(code) => self.send(at, request, now),
            CONSUMER_SEND_MSG_BACK => self.send_back(at, request, now),
            END_TRANSACTION => self.end_transaction(at, request, now),
            RESUME_CHECK_HALF_MESSAGE => self.resume_checks(at, request, now),
            RECALL_MESSAGE if is_5 => self.recall(at, request, now),
            ACK_MESSAGE if is_5 => self.acknowledge_one(at, request, now),
            BATCH_ACK_MESSAGE if is_5 => self.acknowledge_batch(at, request, now),
            CHANGE_MESSAGE_INVISIBLETIME if is_5 => self.change_invisible_time(at, request, now),
            SET_MESSAGE_REQUEST_MODE if is_5 => self.set_request_mode(at, request),
            QUERY_ASSIGNMENT if is_5 => self.assignment(at, request),
            QUERY_MESSAGE => self.query_by_key(at, request),
            VIEW_MESSAGE_BY_ID => self.view_by_position(at, request),
            QUERY_CONSUMER_OFFSET => self.query_offset(at, request),
            UPDATE_CONSUMER_OFFSET => self.update_offset(at, request),
            SEARCH_OFFSET_BY_TIMESTAMP | GET_MAX_OFFSET | GET_MIN_OFFSET => self.queue_offset(at, request),
            INVOKE_BROKER_TO_RESET_OFFSET => self.reset_offsets(at, request),
            GET_CONSUME_STATS => self.progress(at, request),
            QUERY_CONSUME_TIME_SPAN => self.time_spans(at, request, now),
            QUERY_TOPIC_CONSUME_BY_WHO => self.readers(at, request),
            GET_BROKER_RUNTIME_INFO => Ok(self.counters(at)),
            GET_BROKER_EPOCH_CACHE if is_5 => refuse(response::SYSTEM_ERROR, "the broker has no controller"),
            GET_BROKER_CONFIG => Ok(self.broker_config(at)),
            HEART_BEAT => self.heartbeat(at, request, now),
            UNREGISTER_CLIENT => Ok(self.unregister(at.node, request)),
            GET_CONSUMER_LIST_BY_GROUP => self.member_list(at.node, request),
            GET_CONSUMER_CONNECTION_LIST => self.group_connections(at.node, request),
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => self.update_group(at, request),
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Ok(self.all_groups(at)),
            GET_SUBSCRIPTIONGROUP_CONFIG if is_5 => self.one_group(at, request),
            DELETE_SUBSCRIPTIONGROUP => self.delete_group(at, request),
            QUERY_TOPICS_BY_CONSUMER if is_5 => self.topics_of_group(at, request),
            UPDATE_AND_GET_GROUP_FORBIDDEN if is_5 => self.update_ban(at, request),
            LOCK_BATCH_MQ => self.lock(at, request, now),
            UNLOCK_BATCH_MQ => self.unlock(at, request),
            CHECK_CLIENT_CONFIG => self.check_filter(request),
            UPDATE_AND_CREATE_TOPIC => self.update_topic(at, request),
            GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Ok(self.system_topics(at)),
            GET_ALL_TOPIC_CONFIG => Ok(self.all_topic_settings(at)),
            GET_TOPIC_CONFIG if is_5 => self.one_topic_settings(at, request),
            DELETE_TOPIC_IN_BROKER => {
                self.remove_topic(at.broker, request.text("topic")?);
                Ok(success())
            }
            code => unsupported(code),
        }
    }

    pub(super) fn answer(&mut self, request: Request, outcome: Outcome, now: Time) {
        let version = self.settings.version;
        let mut reply = outcome.unwrap_or_else(|why| Frame::response(why.code, 0).remark(why.remark));
        let node = self.connections.get(&request.link).map(|connection| connection.node);
        if node.is_some_and(|node| self.nodes[node.0].role == Role::Proxy) {
            reply = reply.text("TRACE_ON", "false");
        }
        reply.header.opaque = request.frame.header.opaque;
        reply.header.version = version.ordinal();
        let own_format =
            version == Version::V5 || request.woken || reply.header.code == response::SYSTEM_BUSY;
        let format = if own_format { HeaderFormat::Json } else { request.format };
        match request.fault {
            Some(Fault::CloseAfter) => self.close(request.link),
            _ if request.frame.header.is_one_way() => {}
            Some(Fault::NoReply) => {}
            Some(Fault::Delay(delay)) => {
                self.schedule(now + delay, Event::LateReply(request.link, reply, format))
            }
            _ => self.write(request.link, reply, format, now),
        }
    }
}

fn unsupported(code: i32) -> Outcome {
    refuse(response::REQUEST_CODE_NOT_SUPPORTED, format!("the mock cluster does not serve request {code}"))
}
