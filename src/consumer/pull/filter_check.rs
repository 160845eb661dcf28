//! Makes sure, before a topic is pulled, that its brokers will apply the filter as it is meant.
//!
//! - On a topic of the type BatchCQ, a broker judges a stored batch as a whole, by properties that it does not have.
//! - A broker takes a malformed SQL92 filter in a pull to match everything, so it is asked about the filter first.
//!
//! A proxy passes any SQL92 filter unseen. There the first message that a pull brings is put aside, and pulled again with
//! the filter and a condition that no message meets. Only a broker that cannot read the filter sends it a second time.

use super::brokers::Brokers;
use super::request::{Request, TopicRequest};
use crate::address::is_proxied;
use crate::consumer::context::{Backoff, Context};
use crate::consumer::probe::Target;
use crate::consumer::topics::Topic;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::wire::bodies::TopicSettings;
use crate::wire::codes::{request, response};
use crate::wire::filter::Filter;
use crate::wire::pull::PullReply;
use crate::wire::{Frame, fastjson, group};

/// Enough for a topic's settings. The message that may come instead is not read.
pub(super) const REPLY_MAX_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct FilterCheck {
    has_passed: bool,
    /// Whether the topic is of the type BatchCQ. None until a broker has been asked.
    has_batches: Option<bool>,
    /// Only a proxy has passed it.
    needs_proof: bool,
    /// Where a pull has found a message to prove the filter on.
    sample: Option<(Queue, i64)>,
    error: Option<Error>,
    in_flight: bool,
    backoff: Backoff,
}

impl FilterCheck {
    pub fn of(filter: &Filter) -> FilterCheck {
        FilterCheck { has_passed: *filter == Filter::All, ..FilterCheck::default() }
    }

    pub fn has_passed(&self) -> bool {
        self.has_passed
    }

    /// Whether pulls must ask for every message, and leave the tags to the member.
    pub fn pulls_everything(&self) -> bool {
        self.has_batches == Some(true)
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// A pull at `offset` has brought messages. Returns whether they can be trusted to have passed the filter.
    #[inline]
    pub fn vouches_for(&mut self, queue: &Queue, offset: i64) -> bool {
        if self.needs_proof && std::mem::take(&mut self.has_passed) {
            self.sample = Some((queue.clone(), offset));
        }
        !self.needs_proof
    }

    /// Returns whether the filter has passed just now.
    pub fn advance(&mut self, topic: &Topic, brokers: &mut Brokers, cx: &mut Context<'_>) -> bool {
        if self.has_passed || self.in_flight {
            return false;
        }
        let home_on = |name: &str| brokers.nodes().home(topic.broker(name)?);
        self.sample.take_if(|(queue, _)| home_on(&queue.broker).is_none());
        let sampled = self.sample.iter().map(|(queue, _)| &queue.broker);
        let home = sampled.chain(topic.brokers().map(|broker| &broker.name)).find_map(|name| home_on(name));
        let Some(home) = home.filter(|_| cx.is_due(self.backoff.until)) else { return false };
        // 4.x has no such topics, and 4.5 would never answer the question.
        if !home.is_5 && self.has_batches.is_none() {
            self.has_batches = Some(false);
            self.has_passed = !matches!(topic.filter, Filter::Sql(_));
            if self.has_passed {
                return true;
            }
        }
        self.in_flight = true;
        let frame = match &self.sample {
            _ if self.has_batches.is_none() => {
                Frame::request(request::GET_TOPIC_CONFIG).text("topic", &topic.name)
            }
            Some((queue, offset)) => {
                let expression = &topic.subscription.sub_string;
                let unmeetable =
                    Filter::Sql(format!("({expression}\n) AND ullage_no_such_property IS NOT NULL"));
                Target::Match(*offset, &unmeetable).request(cx.member.group(), queue)
            }
            None => group::check_filter(cx.member.group(), cx.member.client_id(), &topic.subscription),
        };
        let request = TopicRequest::CheckFilter(topic.subscription.sub_version);
        brokers.outbox.send(&home.address, frame, Request::Topic(topic.name.clone(), request));
        false
    }

    /// A refusal, by a proxy or an ACL, is taken for no.
    fn learn_type(&mut self, topic: &Topic, reply: Frame, address: &str) -> Result<()> {
        let settings: TopicSettings = match reply.success(address) {
            Err(error) if matches!(error.code(), ErrorCode::Unsupported | ErrorCode::PermissionDenied) => {
                TopicSettings::default()
            }
            reply => fastjson::from_slice(&reply?.body)?,
        };
        let has_batches = settings.attributes.get("queue.type").is_some_and(|name| name == "BatchCQ");
        let is_sql = matches!(topic.filter, Filter::Sql(_));
        if has_batches && is_sql {
            let why = "on a topic of the type BatchCQ, SQL92 would skip whole batches; filter by tags";
            return Err(Error::new(ErrorCode::InvalidFilter, why));
        }
        self.has_batches = Some(has_batches);
        self.has_passed = !is_sql;
        Ok(())
    }

    fn take_verdict(&mut self, reply: Frame, address: &str) -> Result<()> {
        self.needs_proof = self.judge(reply, address)?;
        self.has_passed = true;
        self.sample = None;
        Ok(())
    }

    /// Returns whether the filter still needs proof.
    fn judge(&self, reply: Frame, address: &str) -> Result<bool> {
        match (&self.sample, reply.header.code) {
            (None, _) => reply.success(address).map(|_| is_proxied(address)),
            (Some(_), response::SUCCESS) => {
                Err(Error::new(ErrorCode::InvalidFilter, "the filter is malformed"))
            }
            (Some(_), response::PULL_RETRY_IMMEDIATELY) => Ok(false),
            // The sample is gone.
            (Some(_), _) => PullReply::parse(&reply, address).map(|_| true),
        }
    }

    pub fn handle_reply(
        &mut self,
        topic: &Topic,
        address: &str,
        result: Result<Frame>,
        cx: &mut Context<'_>,
    ) {
        self.in_flight = false;
        let outcome = result.and_then(|reply| match self.has_batches {
            None => self.learn_type(topic, reply, address),
            Some(_) => self.take_verdict(reply, address),
        });
        match outcome {
            Ok(()) => self.error = None,
            // A member that has left needs no answer.
            Err(_) if !cx.member.is_in_group() => {}
            Err(error) => {
                self.backoff.fail(cx.now);
                self.error = Some(error.clone());
                let error = error.during(format_args!("checking the filter on {}", topic.shown));
                cx.events.recurring(&topic.name, error, cx.now);
            }
        }
    }
}
