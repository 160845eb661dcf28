//! Has a queue's owner move one message to the dead letters.

use std::time::Duration;

use super::{Admin, GroupStatus, body, master_of};
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::time::ms;
use crate::wire::group;
use crate::wire::reports::{Skipping, asking};

const CHECK_INTERVAL: Duration = ms(100);
const SKIP_TIMEOUT: Duration = ms(30_000);

impl Admin {
    /// Moves the message at `offset` to a running group's dead letters, and touches no other. Returns false if the
    /// group had finished it already, so that nothing was skipped. After a failure it is safe to call it again.
    ///
    /// The queue's owner does it, which must be a pull member of this library.
    pub fn skip_message(&self, group: &str, queue: &Queue, offset: i64) -> Result<bool> {
        let name = self.wire_group(group)?;
        let on_wire = Queue::new(self.wire_name(&queue.topic)?, &queue.broker, queue.id);
        self.call(|| self.skip(&name, &on_wire, offset))
            .map_err(|error| error.during(format_args!("skip offset {offset} of {queue} in {group}")))
    }

    fn skip(&self, group: &str, queue: &Queue, offset: i64) -> Result<bool> {
        let route = self.look_up(&queue.topic)?.0;
        let master = master_of(super::broker_of(&route, queue)?)?;
        let (deadline, mut known_owner) = (self.driver.now() + SKIP_TIMEOUT, None);
        while self.driver.now() < deadline {
            let owner = match known_owner.take() {
                Some(owner) => owner,
                None => self.owner_for_skip(&self.survey(group)?, queue, offset)?,
            };
            let question = group::running_info(group, &owner)
                .text(asking::SKIP_TOPIC, &queue.topic)
                .text(asking::SKIP_BROKER, &queue.broker)
                .number(asking::SKIP_QUEUE, queue.id)
                .number(asking::SKIP_OFFSET, offset);
            let reply = self.ask_through_brokers(std::iter::once((master.clone(), question)))?.remove(0);
            let answer = body(reply, master).map_err(|error| error.during(&owner))?;
            // Other clients give their running information.
            match serde_json::from_value(answer).ok() {
                Some(Skipping::Done) => return Ok(true),
                Some(Skipping::Finished) => return Ok(false),
                Some(Skipping::Pending) => known_owner = Some(owner),
                Some(Skipping::NotOwner) => {}
                Some(Skipping::Refused(why)) => {
                    return Err(Error::new(ErrorCode::InvalidState, format!("{owner} refuses: {why}")));
                }
                None => {
                    let why = format!(
                        "its owner {owner} runs Java's client or an older release of this one, which cannot skip one \
                         message; mend the handler, or reset that queue to the next offset, which may repeat later messages"
                    );
                    return Err(Error::new(ErrorCode::Unsupported, why));
                }
            }
            self.pause(CHECK_INTERVAL)?;
        }
        let why = format!("the owner has not done it after {SKIP_TIMEOUT:?}, and may yet; ask again");
        Err(Error::new(ErrorCode::TimedOut, why))
    }

    fn owner_for_skip(&self, status: &GroupStatus, queue: &Queue, offset: i64) -> Result<String> {
        use ErrorCode::*;
        let name = (self.namespace.strip(&queue.topic), &queue.broker, queue.id);
        let row = status.queues.iter().find(|it| (&*it.topic, &it.broker, it.queue) == name);
        let silent = status.members.iter().find(|member| member.error.is_some());
        let (code, why) = match row.map(|row| (row, &row.owners[..])) {
            _ if status.proxied => (Unsupported, "a proxy passes nothing on to members; name the name servers".into()),
            None if status.complete => (InvalidArgument, "the group does not read that topic".into()),
            None => (BrokerUnreachable, "the queue's broker does not tell the group's offsets".into()),
            Some((row, _)) if !(0..row.max_offset).contains(&offset) => {
                (InvalidArgument, format!("no message is there; the queue ends at {}", row.max_offset))
            }
            Some(_) if status.broadcast => {
                (Unsupported, "a broadcast group has no dead letters; seek in each member".into())
            }
            Some((row, _)) if row.pop => (
                Unsupported,
                "a POP group's queues have no owner; let the handler fail, and the message becomes a dead letter \
                 after max_retries"
                    .into(),
            ),
            Some((_, [owner])) => return Ok(owner.clone()),
            Some((_, [])) => match silent {
                Some(member) => (TimedOut, format!("{} does not answer, and may be its owner", member.id)),
                None => (
                    InvalidState,
                    "no member reads that queue now; start one and try again, or reset that queue to the next offset, \
                     which leaves no dead letter"
                        .into(),
                ),
            },
            Some(_) => (GroupMisconfigured, "several members read that queue".into()),
        };
        Err(Error::new(code, why))
    }
}
