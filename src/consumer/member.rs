//! Who the member is, and whether it is in its group, away or closing.

use std::net::IpAddr;
use std::time::Duration;

use crate::allocate::{self, Settings};
use crate::config::{Model, Options};
use crate::error::{Error, ErrorCode, Result};
use crate::names::{self, Namespace};
use crate::queue::Queue;
use crate::time::Time;

/// What the host knows of where it runs.
pub(crate) struct Identity {
    pub ip: IpAddr,
    pub instance: String,
    pub random: fastrand::Rng,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    InGroup,
    /// Handing its queues over and unregistering, or done with that.
    Away(Return),
    Closing {
        deadline: Time,
        left_before: Leftovers,
    },
    Closed(Leftovers),
}

/// What brings back a member that is away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Return {
    Rejoin,
    /// It stalled with messages in its handlers.
    Settling,
    /// It stalled by not asking for messages.
    Polling,
    /// It returns as soon as it has finished leaving.
    Now,
}

/// Messages that may be delivered again, since their queue went first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Leftovers {
    pub unsettled: u64,
    pub uncommitted: u64,
}

pub(super) struct Member {
    identity: Identity,
    settings: Settings,
    client_id: String,
    namespace: Namespace,
    group: String,
    retry_topic: String,
    state: State,
}

impl Identity {
    fn next_id(&mut self, settings: &Settings, pops: bool) -> String {
        let id = allocate::client_id(&self.ip.to_string(), &self.instance, self.random.u64(..), settings);
        if pops { allocate::popping_id(&id) } else { id }
    }
}

impl Member {
    pub fn new(options: &Options, mut identity: Identity) -> Member {
        let settings = Settings {
            strategy: options.allocation,
            zone: options.zone.clone(),
            weight: options.weight,
            virtual_nodes: options.virtual_nodes,
            fixed_queues: options
                .fixed_queues
                .iter()
                .map(|(broker, id)| (broker.clone(), *id as i32))
                .collect(),
            machine_rooms: options.machine_rooms.clone(),
            member_zones: options.member_zones.clone(),
        };
        let namespace = Namespace::new(&options.namespace);
        let group = if options.model == Model::Reader {
            options.group.clone()
        } else {
            namespace.wrap(&options.group)
        };
        Member {
            client_id: identity.next_id(&settings, options.model == Model::Pop),
            identity,
            settings,
            namespace,
            retry_topic: names::retry_topic(&group),
            group,
            state: State::InGroup,
        }
    }

    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// As brokers know it.
    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn retry_topic(&self) -> &str {
        &self.retry_topic
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn allocation_settings(&self) -> &Settings {
        &self.settings
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn is_in_group(&self) -> bool {
        self.state == State::InGroup
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::InGroup | State::Away(_))
    }

    pub fn check_open(&self) -> Result<()> {
        match self.is_open() {
            true => Ok(()),
            false => Err(Error::new(ErrorCode::Closed, "the consumer is closed")),
        }
    }

    /// The name that brokers know a topic by, if the application may subscribe to it.
    pub fn name_to_subscribe(&self, shown: &str) -> Result<String> {
        names::check_topic(shown)?;
        self.namespace.check_topic(shown)?;
        let name = self.namespace.wrap(shown);
        if name == self.retry_topic {
            let why = format!("{shown} is the group's retry topic, which is read anyway");
            return Err(Error::new(ErrorCode::InvalidTopic, why));
        }
        Ok(name)
    }

    /// The queue as brokers know it.
    pub fn on_the_wire(&self, shown: &Queue) -> Queue {
        Queue::new(self.namespace.wrap(&shown.topic), &shown.broker, shown.id)
    }

    pub fn leave(&mut self, until: Return) {
        self.state = State::Away(until);
    }

    /// Returns whether the member was away until this happened.
    #[inline]
    pub fn recall(&mut self, sign: Return) -> bool {
        let was_waiting = self.state == State::Away(sign);
        if was_waiting {
            self.state = State::Away(Return::Now);
        }
        was_waiting
    }

    /// Has the member return whatever it was waiting for. Returns whether it was away.
    pub fn recall_now(&mut self) -> bool {
        let State::Away(awaited) = self.state else { return false };
        self.recall(awaited)
    }

    /// It takes a new id: peers unlock in the name of one that vanishes, and such a request may still be under way.
    pub fn rejoin(&mut self) {
        self.client_id = self.identity.next_id(&self.settings, allocate::is_popping(&self.client_id));
        self.state = State::InGroup;
    }

    /// A second call can only bring the deadline forward. `left` are the member's leftovers so far.
    pub fn begin_closing(&mut self, timeout: Duration, left: Leftovers, now: Time) {
        self.state = match self.state {
            State::Closed(_) => return,
            State::Closing { deadline, left_before } => {
                State::Closing { deadline: deadline.min(now + timeout), left_before }
            }
            State::InGroup | State::Away(_) => State::Closing { deadline: now + timeout, left_before: left },
        };
    }

    pub fn finish_closing(&mut self, left: Leftovers) {
        if let State::Closing { left_before, .. } = self.state {
            self.state = State::Closed(Leftovers {
                unsettled: left.unsettled - left_before.unsettled,
                uncommitted: left.uncommitted - left_before.uncommitted,
            });
        }
    }

    /// How the close went, once it has ended.
    pub fn close_result(&self) -> Option<Result<()>> {
        let State::Closed(Leftovers { unsettled, uncommitted }) = self.state else { return None };
        if unsettled + uncommitted == 0 {
            return Some(Ok(()));
        }
        let why = format!(
            "closed with {unsettled} messages unsettled and {uncommitted} finished but not committed; they may be delivered again"
        );
        Some(Err(Error::new(ErrorCode::DrainTimeout, why)))
    }
}

#[cfg(test)]
#[test]
fn a_close_counts_only_its_own_leftovers_and_keeps_its_earliest_deadline() {
    use crate::time::ms;

    let identity =
        Identity { ip: [127, 0, 0, 1].into(), instance: "1".into(), random: fastrand::Rng::with_seed(1) };
    let mut member = Member::new(&Options::default(), identity);
    let left_before = Leftovers { unsettled: 2, uncommitted: 5 };
    member.begin_closing(ms(100), left_before, Time::ZERO);
    member.begin_closing(ms(900), Leftovers { unsettled: 3, uncommitted: 5 }, Time::ZERO);
    assert_eq!(member.state(), State::Closing { deadline: Time::ZERO + ms(100), left_before });
    member.finish_closing(Leftovers { unsettled: 3, uncommitted: 5 });
    assert!(member.close_result().unwrap().unwrap_err().message().contains("1 messages unsettled and 0"));
}
