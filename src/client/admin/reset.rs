//! Moves a group's offsets.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::asking::body;
use super::piles::READER;
use super::reset_plan::{Plan, QueueOffset};
use super::{Admin, about_offset, about_queue, master_of, needing};
use crate::allocate;
use crate::cluster::BrokerRoute;
use crate::consumer::{Bookmark, Mark, Position, Probe, Stamp, Target};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::names::retry_topic;
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::Frame;
use crate::wire::bodies::{MemberList, offset_table};
use crate::wire::codes::{request, response};
use crate::wire::reports::{Place, RunningInfo, asking};

/// The time that brokers take for the end of a queue.
const END: i64 = -1;
const CHECK_INTERVAL: Duration = ms(50);
const REPEAT_AFTER: Duration = ms(1000);
const CHECK_TIMEOUT: Duration = ms(30_000);

/// By queue id.
type Offsets = BTreeMap<i32, i64>;

/// A reset's part on one broker.
struct Reset<'a> {
    broker: &'a BrokerRoute,
    master: &'a Address,
    group: &'a str,
    topic: &'a str,
}

/// Where members stand, by their ids.
struct Places {
    known: Vec<(String, Place)>,
    /// Every member has told.
    is_complete: bool,
    /// Some member could tell, and has not answered in time.
    has_silent_member: bool,
    /// Members that pop do not move their bookmarks, and go back to them when the broker restarts.
    is_popping: bool,
}

impl<'a> Reset<'a> {
    fn of(group: &'a str, plan: &'a Plan) -> Result<Reset<'a>> {
        Ok(Reset { broker: &plan.broker, master: master_of(&plan.broker)?, group, topic: &plan.topic })
    }

    fn order(&self, time_ms: i64, is_forced: bool) -> Frame {
        Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
            .text("topic", self.topic)
            .text("group", self.group)
            .number("timestamp", time_ms)
            .text("isForce", if is_forced { "true" } else { "false" })
    }
}

impl Admin {
    /// Moves a group to a position in every queue of a topic, whether it is running, stopped or yet to start.
    /// [`Position::Offset`] is refused. For a time, a 4.9 broker picks the nearest message, which may be the one before.
    ///
    /// It returns once the group's members of this library have been seen to move, and fails with
    /// [`ErrorCode::TimedOut`] if one does not. Nothing changes unless every master answers first. After a later
    /// failure, call it again.
    pub fn reset_offsets(&self, group: &str, topic: &str, to: Position) -> Result<Vec<QueueOffset>> {
        let (wire_group, wire_topic) = (self.wire_group(group)?, self.wire_name(topic)?);
        let time_ms = match to {
            Position::Time(time_ms) => time_ms,
            Position::Last => END,
            _ => 0,
        };
        let reset = || {
            let plans = self.plan_topic(&wire_group, &wire_topic, to)?;
            self.carry_out(&wire_group, plans, |reset, offsets| self.order_topic(reset, offsets, time_ms))
        };
        self.call(reset).map_err(|error| error.during(format_args!("reset {group} on {topic}")))
    }

    /// As [`Admin::reset_offsets`], for these queues and no others, and also to offsets.
    ///
    /// A 4.9 broker cannot pass that on to a Java member, so there it is refused while one may own such a queue.
    pub fn reset_queues(&self, group: &str, moves: &[(Queue, Position)]) -> Result<Vec<QueueOffset>> {
        let name = self.wire_group(group)?;
        let reset = || {
            let plans = self.plan_queues(&name, moves)?;
            for plan in &plans {
                self.check_owners_can_follow(&Reset::of(&name, plan)?, &plan.offsets)?;
            }
            self.carry_out(&name, plans, |reset, offsets| self.order_queues(reset, offsets))
        };
        self.call(reset).map_err(|error| error.during(format_args!("reset queues of {group}")))
    }

    /// `order` takes the planned offsets, and gives those that the broker has chosen.
    fn carry_out(
        &self,
        group: &str,
        mut plans: Vec<Plan>,
        order: impl Fn(&Reset<'_>, &Offsets) -> Result<Offsets>,
    ) -> Result<Vec<QueueOffset>> {
        for plan in plans.iter().filter(|plan| !plan.has_started) {
            self.ensure_group(master_of(&plan.broker)?, group)?;
        }
        for plan in &mut plans {
            let reset = Reset::of(group, plan)?;
            let moved = self.reset_and_check(&reset, || order(&reset, &plan.offsets));
            plan.offsets = moved.map_err(|error| error.during(&plan.broker.name))?;
        }
        Ok(self.rows_of(&plans))
    }

    fn reset_and_check(&self, reset: &Reset<'_>, order: impl FnOnce() -> Result<Offsets>) -> Result<Offsets> {
        let before = self.places(reset)?;
        let offsets = order()?;
        self.reset_replicas(reset, &offsets);
        if before.is_popping {
            self.move_bookmarks(reset, reset.master, &offsets)?;
        }
        let (mut open, began) = (offsets.clone(), Instant::now());
        let mut repeat_at = began + REPEAT_AFTER;
        loop {
            self.drop_moved_queues(reset, &before, &mut open)?;
            let Some(queue) = open.keys().next() else { return Ok(offsets) };
            if began.elapsed() > CHECK_TIMEOUT {
                return Err(Error::new(
                    ErrorCode::TimedOut,
                    format!("the owner of queue {queue} did not move"),
                ));
            }
            if Instant::now() >= repeat_at {
                // The owner has overwritten the offset before it heard of the reset.
                self.store_offsets(reset.master, reset.group, reset.topic, open.clone().into_iter())?;
                repeat_at = Instant::now() + REPEAT_AFTER;
            } else {
                std::thread::sleep(CHECK_INTERVAL);
            }
        }
    }

    /// Asks our members where they stand, which also has them read their offsets again. A 5.x broker tells a reset to
    /// one pull only, and that can be one which the queue's last owner left behind.
    fn places(&self, reset: &Reset<'_>) -> Result<Places> {
        let list = Frame::request(request::GET_CONSUMER_LIST_BY_GROUP).text("consumerGroup", reset.group);
        let reply = self.ask_one(reset.master, list)?;
        let members = match reply.header.remark().contains("no consumer") {
            true => Vec::new(),
            false => body::<MemberList>(Ok(reply), reset.master)?.consumer_id_list,
        };
        // A POP member has no place of its own: the broker moves on for it at once, which is not to be undone.
        let has_places = |id: &String| allocate::is_ours(id) && !allocate::is_popping(id);
        let (ours, others): (Vec<_>, Vec<_>) = members.into_iter().partition(has_places);
        let question = Frame::request(request::GET_CONSUMER_RUNNING_INFO)
            .text("consumerGroup", reset.group)
            .text("jstackEnable", "false")
            .text(asking::RESET, reset.topic);
        let questions = ours.iter().map(|id| (reset.master.clone(), question.clone().text("clientId", id)));
        let mut places = Places {
            known: Vec::new(),
            is_complete: others.is_empty(),
            has_silent_member: false,
            is_popping: others.iter().any(|id| allocate::is_popping(id)),
        };
        for (member, reply) in ours.iter().zip(self.ask_through_brokers(questions)?) {
            places.has_silent_member |=
                reply.as_ref().is_err_and(|error| error.code() == ErrorCode::TimedOut);
            match body::<RunningInfo>(reply, reset.master).ok().and_then(|info| info.ullage_places) {
                Some(told) => {
                    let here = told.into_iter().filter(|place| place.queue.broker == reset.broker.name);
                    places.known.extend(here.map(|place| (member.clone(), place)));
                }
                None => places.is_complete = false,
            }
        }
        Ok(places)
    }

    /// Leaves in `open` the queues where the reset is not known to have taken effect.
    fn drop_moved_queues(
        &self,
        reset: &Reset<'_>,
        before: &Places,
        open: &mut BTreeMap<i32, i64>,
    ) -> Result<()> {
        let (places, mut unowned) = (self.places(reset)?, Vec::new());
        open.retain(|id, offset| {
            let Some((member, place)) = places.known.iter().find(|(_, place)| place.queue.id == *id) else {
                // It may belong to a member that cannot be asked.
                unowned.extend(places.is_complete.then_some((*id, *offset)));
                return places.is_complete || places.has_silent_member;
            };
            let is_same_start = |old: &(String, Place)| old.0 == *member && old.1.serial == place.serial;
            let has_moved = place.started_at == Some(*offset) && !before.known.iter().any(is_same_start);
            !(has_moved || (place.started_at.is_some() && place.position == *offset))
        });
        let ask = |(id, _): &(i32, i64)| {
            about_offset(request::QUERY_CONSUMER_OFFSET, reset.group, reset.topic, *id)
        };
        let stored = self.ask_offsets(reset.master, unowned.iter().map(ask))?;
        let moved = unowned.into_iter().zip(stored).filter(|((_, offset), stored)| offset == stored);
        let moved: BTreeMap<i32, i64> = moved.map(|(place, _)| place).collect();
        open.retain(|id, _| !moved.contains_key(id));
        self.move_bookmarks(reset, reset.master, &moved)
    }

    fn mark_on(&self, reset: &Reset<'_>, node: &Address) -> Result<Option<Mark>> {
        let place = Mark::queue(reset.group, reset.topic, &reset.broker.name);
        let question = about_offset(request::QUERY_CONSUMER_OFFSET, reset.group, &place.topic, place.id);
        Ok(Mark::decode(self.ask_offsets(node, [question].into_iter())?[0]))
    }

    /// Puts each queue's bookmark just before its new offset. An old one could void that offset, and without one the
    /// group would not notice if the topic were made again before it starts.
    fn move_bookmarks(&self, reset: &Reset<'_>, node: &Address, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let stamp = Stamp::of(self.mark_on(reset, node)?);
        let mut bookmarks = Vec::new();
        for (id, offset) in offsets {
            let queue = Queue::new(reset.topic, &reset.broker.name, *id);
            let reply = self.ask_one(node, Target::Record((offset - 1).max(0)).request(READER, &queue))?;
            let found = Probe::parse(&reply, offset - 1, node).ok().and_then(|probe| probe.found);
            let previous = found.map(|found| found.bookmark).filter(|bookmark| bookmark.offset == offset - 1);
            let value = previous.unwrap_or(Bookmark::NONE).encode(reset.topic, stamp);
            bookmarks.push((Bookmark::queue(reset.group, &queue).id, value));
        }
        match self.store_offsets(node, reset.group, &retry_topic(reset.group), bookmarks.into_iter()) {
            // Then there are none.
            Err(error) if error.code() == ErrorCode::TopicNotFound => Ok(()),
            result => result,
        }
    }

    /// Otherwise a failover would undo the reset. A replica that is out of reach gets its copy from the next member.
    fn reset_replicas(&self, reset: &Reset<'_>, offsets: &BTreeMap<i32, i64>) {
        let rewrite = |replica: &Address| {
            // Members keep copies only beside a mark.
            if self.mark_on(reset, replica)?.is_none() {
                return Ok(());
            }
            let ends = offsets.keys().map(|id| about_queue(request::GET_MAX_OFFSET, reset.topic, *id));
            let copies = offsets.iter().zip(self.ask_offsets(replica, ends)?);
            let copies: BTreeMap<_, _> = copies.map(|((id, offset), end)| (*id, end.min(*offset))).collect();
            match self.store_offsets(replica, reset.group, reset.topic, copies.clone().into_iter()) {
                Err(error) if error.code() != ErrorCode::TopicNotFound => Err(error),
                _ => self.move_bookmarks(reset, replica, &copies),
            }
        };
        for (_, replica) in reset.broker.nodes.iter().filter(|node| node.1 != *reset.master) {
            let _ = rewrite(replica);
        }
    }

    fn order_topic(&self, reset: &Reset<'_>, planned: &Offsets, time_ms: i64) -> Result<Offsets> {
        let Reset { master, group, topic, .. } = *reset;
        let (is_5, mut offsets) = (self.is_5(master, topic)?, planned.clone());
        // 4.9 stores nothing. It tells whichever members are connected, and only of the queues that take sends.
        if !is_5 {
            self.store_offsets(master, group, topic, offsets.clone().into_iter())?;
        }
        // The ACL of 5.x may refuse the order and yet allow commits, so there the order goes first.
        let reply = self.ask_one(master, reset.order(time_ms, true))?;
        let mut untold = offsets.clone();
        if reply.header.code != response::CONSUMER_NOT_ONLINE {
            for (queue, offset) in offset_table(&reply.success(master).map_err(needing("Update"))?.body)? {
                untold.remove(&queue.id);
                offsets.insert(queue.id, offset);
            }
        }
        // With `useServerSideResetOffset` off, it does as 4.9 does.
        if is_5 {
            self.store_offsets(master, group, topic, untold.into_iter())?;
        }
        Ok(offsets)
    }

    /// Whether the broker can reset a single queue. Others take any order for one about the whole topic.
    fn resets_by_itself(&self, reset: &Reset<'_>) -> Result<bool> {
        Ok(self.is_5(reset.master, reset.topic)?
            && self.broker_flag(reset.master, "useServerSideResetOffset") != Some(false))
    }

    /// Without the broker's help, only our own members learn of a new offset: they are asked to read it again.
    fn check_owners_can_follow(&self, reset: &Reset<'_>, offsets: &Offsets) -> Result<()> {
        let why = if self.connections(reset.master, reset.group)?.message_model == "BROADCASTING" {
            "broadcast members keep their own offsets, and only a reset of the whole topic reaches them all"
        } else if self.resets_by_itself(reset)? {
            return Ok(());
        } else {
            let places = self.places(reset)?;
            let is_ours = |id: &i32| places.known.iter().any(|(_, place)| place.queue.id == *id);
            if places.is_complete || offsets.keys().all(is_ours) {
                return Ok(());
            }
            "the owner runs another client or does not answer, and this broker cannot move a single queue for it; \
             stop the group first, or reset the whole topic"
        };
        Err(Error::new(ErrorCode::Unsupported, why).during(&reset.broker.name))
    }

    fn order_queues(&self, reset: &Reset<'_>, offsets: &Offsets) -> Result<Offsets> {
        let (master, mut untold) = (reset.master, offsets.clone());
        if self.resets_by_itself(reset)? {
            // Should the broker take this for the whole topic after all, an unforced move to the end skips nothing.
            let order = |(id, offset): (&i32, &i64)| {
                (master.clone(), reset.order(END, false).number("queueId", *id).number("offset", *offset))
            };
            for reply in self.ask_each(offsets.iter().map(order))? {
                let reply = reply?;
                if reply.header.code != response::CONSUMER_NOT_ONLINE {
                    let told = offset_table(&reply.success(master).map_err(needing("Update"))?.body)?;
                    untold.retain(|id, offset| !told.iter().any(|it| (it.0.id, it.1) == (*id, *offset)));
                }
            }
        }
        self.store_offsets(master, reset.group, reset.topic, untold.into_iter())?;
        Ok(offsets.clone())
    }

    pub(super) fn store_offsets(
        &self,
        master: &Address,
        group: &str,
        topic: &str,
        offsets: impl Iterator<Item = (i32, i64)>,
    ) -> Result<()> {
        let updates = offsets.map(|(id, offset)| {
            let update = about_offset(request::UPDATE_CONSUMER_OFFSET, group, topic, id);
            (master.clone(), update.number("commitOffset", offset))
        });
        self.ask_each(updates)?.into_iter().try_for_each(|reply| reply?.success(master).map(drop))
    }
}
