//! Lists a group's dead letters, and gives them back to it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::find::try_upper_case_too;
use super::index::{IndexSearch, Word};
use super::piles::{
    LIST_MAX, Mark, PULL_MAX, Pile, all_properties, check_list_limit, id_of, preview, text_or_base64,
};
use super::{Admin, about_offset};
use crate::error::{Error, ErrorCode, Result};
use crate::machine::Address;
use crate::names::{dead_letter_topic, retry_topic};
use crate::wire::codes::request;
use crate::wire::record::Record;
use crate::wire::{Frame, send_back};

/// A stored format. How far a dead-letter queue has been replayed is the group's offset on its retry topic,
/// this far above the queue's number. An offset on the dead-letter topic itself would count as the group's lag.
const MARK_QUEUE_BASE: i32 = 1 << 30;
/// A stored format. A letter that was replayed ahead of that mark has a tick: the group's offset on its retry topic, at
/// one of these queue ids, is one more than the letter's place in the commit log. So a tick that another letter has
/// overwritten, or that is left from an earlier topic, only ever repeats a letter.
const TICK_QUEUE_BASE: i32 = MARK_QUEUE_BASE + (1 << 28);
const TICK_QUEUES: i64 = 1 << 20;

/// A message that a group gave up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that it had in every attempt.
    pub id: String,
    /// The topic that it was sent to.
    pub topic: String,
    /// The broker that holds it.
    pub broker: String,
    /// Its offset in the dead-letter queue there.
    pub offset: i64,
    /// When it became a dead letter, in Unix milliseconds.
    pub stored_ms: i64,
    /// How many attempts were made at it.
    pub attempts: i32,
    /// All of them, RocketMQ's own included.
    pub properties: BTreeMap<String, String>,
    /// Up to 64 KiB. In JSON it is `body` if it is UTF-8, and else `body_base64`.
    #[serde(flatten, serialize_with = "text_or_base64")]
    pub body: Vec<u8>,
    /// Whether the body is cut short, or could not be inflated and is shown as stored.
    pub partial: bool,
}

/// What it takes to give one letter back.
struct Replay {
    offset: i64,
    tick: i64,
    send_back: Frame,
    check: Frame,
}

impl Replay {
    fn of(group: &str, record: &Record<'_>) -> Replay {
        Replay {
            offset: record.head.queue_offset,
            tick: tick_of(record),
            send_back: send_back::request(group, record, Some(1)),
            check: send_back::check_request(group, record),
        }
    }
}

fn tick_queue(offset: i64) -> i32 {
    TICK_QUEUE_BASE + offset.rem_euclid(TICK_QUEUES) as i32
}

/// Never 0, which stands for no offset.
fn tick_of(record: &Record<'_>) -> i64 {
    record.head.commit_log_offset.saturating_add(1)
}

impl Admin {
    /// The first `limit` dead letters of a group that have not been replayed, by broker and then by age.
    /// The limit is from 1 to 1000.
    pub fn dead_letters(&self, group: &str, limit: u32) -> Result<Vec<DeadLetter>> {
        let name = self.wire_group(group)?;
        check_list_limit(limit)?;
        let list = || {
            let mut letters = Vec::new();
            for mut pile in self.dead_letter_piles(&name)? {
                while pile.next < pile.end && letters.len() < limit as usize {
                    let (broker, wanted) =
                        (pile.queue.broker.clone(), u64::from(limit) - letters.len() as u64);
                    self.read_letters(&name, &mut pile, wanted, |record| {
                        letters.push(self.letter(&broker, record));
                        Ok(())
                    })?;
                }
            }
            Ok(letters)
        };
        self.call(list).map_err(|error| error.during(format_args!("list the dead letters of {group}")))
    }

    /// Gives dead letters, all or the first `limit`, back to their group and to no other. Returns how many.
    ///
    /// Each comes as a retry, and dies again if that one attempt fails. The brokers remember how far the replay
    /// has got, so after a failure another call goes on from there, and at worst repeats some.
    pub fn replay_dead_letters(&self, group: &str, limit: Option<u64>) -> Result<u64> {
        let (name, limit, mut replayed) = (self.wire_group(group)?, limit.unwrap_or(u64::MAX), 0);
        let outcome = self.call(|| {
            for mut pile in self.dead_letter_piles(&name)? {
                while pile.next < pile.end && replayed < limit {
                    let (master, before) = (pile.master.clone(), pile.next);
                    let sent = self.read_letters(&name, &mut pile, limit - replayed, |record| {
                        self.replay(&master, &Replay::of(&name, record))?;
                        replayed += 1;
                        Ok(())
                    });
                    let marked = if pile.next > before { self.mark(&pile) } else { Ok(()) };
                    sent.and(marked)?;
                }
            }
            Ok(())
        });
        outcome.map_err(|error| {
            error.during(format_args!("replay the dead letters of {group}, after {replayed}"))
        })?;
        Ok(replayed)
    }

    /// Gives back the dead letter with this id, and no other. Later lists and replays leave it out. Returns how many
    /// there were: 0 if none waits, and more than one if a message that was delivered twice has died twice.
    pub fn replay_dead_letter(&self, group: &str, id: &str) -> Result<u64> {
        let (name, id) = (self.wire_group(group)?, id.trim());
        if id.is_empty() {
            return Err(Error::new(ErrorCode::InvalidArgument, "the id of a dead letter is empty"));
        }
        let replay = || {
            let mut replayed = 0;
            for mut pile in self.dead_letter_piles(&name)? {
                for letter in self.letters_with_id(&name, &mut pile, id)? {
                    self.replay(&pile.master, &letter)?;
                    let tick = [(tick_queue(letter.offset), letter.tick)];
                    self.store_offsets(&pile.master, &name, &retry_topic(&name), tick.into_iter())?;
                    replayed += 1;
                }
            }
            Ok(replayed)
        };
        self.call(replay).map_err(|error| error.during(format_args!("replay a dead letter of {group}")))
    }

    /// Only those that have not been replayed.
    fn letters_with_id(&self, group: &str, pile: &mut Pile, id: &str) -> Result<Vec<Replay>> {
        let is_in_pile = |record: &Record<'_>| {
            record.head.queue_id == pile.queue.id && record.head.queue_offset >= pile.next
        };
        let indexed = try_upper_case_too(id, |id| {
            let search = IndexSearch {
                node: &pile.master,
                topic: &pile.queue.topic,
                queues: pile.queue.id + 1,
                word: Word::Id(id),
                stored_ms: 0..=i64::MAX,
                limit: LIST_MAX as usize,
            };
            self.search_index(&search, |record| is_in_pile(record).then(|| Replay::of(group, record)))
        })?;
        let ticks = self.ticks(group, &pile.master, indexed.iter().map(|letter| letter.offset))?;
        let unticked = indexed.into_iter().zip(ticks).filter(|(letter, tick)| letter.tick != *tick);
        let mut letters: Vec<_> = unticked.map(|(letter, _)| letter).collect();
        // The index lacks a letter whose sender gave it no id. Whatever a list can show is found all the same.
        let mut unlisted = if letters.is_empty() { LIST_MAX } else { 0 };
        while pile.next < pile.end && unlisted > 0 {
            self.read_letters(group, pile, unlisted.into(), |record| {
                letters.extend(id_of(record).eq_ignore_ascii_case(id).then(|| Replay::of(group, record)));
                unlisted -= 1;
                Ok(())
            })?;
        }
        Ok(letters)
    }

    /// As `read_pile`, and passes over the letters that have a tick.
    fn read_letters(
        &self,
        group: &str,
        pile: &mut Pile,
        wanted: u64,
        mut take: impl FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let ticks = self.ticks(group, &pile.master, pile.next..pile.end.min(pile.next + PULL_MAX))?;
        self.read_pile(
            pile,
            wanted,
            |record| if ticks.contains(&tick_of(record)) { Ok(()) } else { take(record) },
        )
    }

    fn ticks(&self, group: &str, master: &Address, offsets: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
        let topic = retry_topic(group);
        let question =
            |offset| about_offset(request::QUERY_CONSUMER_OFFSET, group, &topic, tick_queue(offset));
        self.ask_offsets(master, offsets.map(question))
    }

    /// The broker copies the record itself. An ordinary send to the retry topic would not do: 5.x dead-letters it
    /// again while the group holds a lock.
    fn replay(&self, master: &Address, letter: &Replay) -> Result<()> {
        self.ask_one(master, letter.send_back.clone())?.success(master)?;
        let check = self.ask_one(master, letter.check.clone())?;
        if !send_back::found_no_record(&check) {
            check.success(master)?;
            let why = "the group's retryQueueNums is 0, so the broker discards what is replayed";
            return Err(Error::new(ErrorCode::GroupMisconfigured, why));
        }
        Ok(())
    }

    fn dead_letter_piles(&self, group: &str) -> Result<Vec<Pile>> {
        let topic = dead_letter_topic(group);
        let route = match self.look_up(&topic) {
            Ok((route, _)) => route,
            // The topic comes with the first letter. A group that is not known at all is a mistake.
            Err(error) if error.code() == ErrorCode::TopicNotFound => {
                return self.look_up(&retry_topic(group)).map(|_| Vec::new()).map_err(|error| {
                    match error.code() {
                        ErrorCode::TopicNotFound => {
                            Error::new(ErrorCode::GroupNotFound, "no broker knows the group")
                        }
                        _ => error,
                    }
                });
            }
            Err(error) => return Err(error),
        };
        let mark_of =
            |queue| Mark { group: group.into(), topic: retry_topic(group), queue: MARK_QUEUE_BASE + queue };
        self.piles_of(&topic, &route, mark_of)
    }

    fn letter(&self, broker: &str, record: &Record<'_>) -> DeadLetter {
        let (body, partial) = preview(record);
        DeadLetter {
            id: id_of(record),
            topic: self.namespace.strip(&String::from_utf8_lossy(record.first_topic())).into(),
            broker: broker.into(),
            offset: record.head.queue_offset,
            stored_ms: record.head.store_ms,
            attempts: record.head.reconsume_times,
            properties: all_properties(record),
            body,
            partial,
        }
    }
}
