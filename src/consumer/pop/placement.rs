//! Puts the group where it should go on from, before a member first pops a topic on a broker.
//!
//! - A queue without an offset gets the one that `from` calls for, since a broker knows only "first" and "last".
//! - An offset is not believed once the queue lacks the last record that was popped from it; and in a new
//!   [term](crate::consumer::term) of the broker, no further than that record.
//! - A broker's second POP engine goes on from where the group's last *pull* ended, if there has been one, whatever
//!   the stored offset is. So each queue ends with a pull of the message before its offset.
//!
//! That last step makes the second engine repeat a reply, so one member does it for all, when it has the
//! [turn](super::turn). It leaves its name in the steward's mark, and a member that finds a running member's name there,
//! in the same term, has nothing to do. The other pulls name [another group](searching_group).

use std::collections::BTreeMap;
use std::time::Duration;

use super::turn::{self, Turn};
use crate::config::{Model, Start};
use crate::consumer::assignment::Node;
use crate::consumer::context::Context;
use crate::consumer::marks::{Bookmark, Mark, Stamp, Steward};
use crate::consumer::probe::{Found, Probe, Target, check_searching_group, searching_group};
use crate::consumer::search::Search;
use crate::consumer::term::{Term, TermQuestion};
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::time::{Time, ms};
use crate::wire::bodies::TopicSettings;
use crate::wire::codes::{request, response};
use crate::wire::{Frame, fastjson, group, offsets, pop};

/// A pull that a departed member left with a broker is held for up to 20 s, and looked at every 5 s.
const HELD_PULLS_LAST: Duration = ms(25_000);
/// How long the first of the members waits for a running one to leave its name, and how long the others wait for it.
const PATIENCE_OF_FIRST: Duration = ms(500);
const PATIENCE: Duration = ms(3000);
const ASK_AGAIN_AFTER: Duration = ms(50);
const IN_FLIGHT_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Question {
    Type,
    NotePulls,
    /// The next question about it.
    Term,
    Steward,
    Turn,
    /// Whether the steward is a member that this one has not heard of yet.
    Members,
    StoreTerm,
    Claim,
    /// The next step for the queue with this id.
    Queue(i32),
}

/// What is placed, and what is known of it.
pub(super) struct Setting<'a> {
    /// The topic and the broker.
    pub whole: &'a Queue,
    pub ids: Vec<i32>,
    pub node: &'a Node,
    pub beginning: Option<Mark>,
    /// The last record that this member popped from each queue.
    pub landmarks: &'a BTreeMap<i32, Found>,
    /// Members of another client pop too, and keep no marks.
    pub has_foreign_poppers: bool,
}

pub(super) struct Placement {
    pub number: u64,
    step: Step,
    /// The group has turned out to begin earlier, so the member places it whatever the steward's mark says.
    pub has_new_origin: bool,
    follows_pulls: bool,
    /// The broker may run the second engine, and the group's last pulls have not been waited out.
    minds_pulls: bool,
    /// The steward's mark as it was last read.
    steward: Steward,
    term: Term,
    is_vouched_for: bool,
    waiting_since: Time,
    spots: BTreeMap<i32, Spot>,
    in_flight: Vec<Question>,
    last_asked_at: Time,
    turn: Turn,
    pub is_refused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Ask(Question),
    WaitForSteward(Time),
    Reading,
    Placing,
    Done,
}

/// How far one queue has come.
#[derive(Clone, Copy)]
enum Spot {
    ReadOffset,
    ReadBookmark {
        stored: Option<i64>,
    },
    Read {
        stored: Option<i64>,
        bookmark: Option<Bookmark>,
        is_popped: bool,
    },
    /// If the record is gone, the queue goes back to this time.
    Check {
        stored: i64,
        /// The offset holds only as far as the last record that is checked.
        needs_record: bool,
        bookmark: Bookmark,
        since_ms: i64,
        /// A later record, which a peer popped, to be checked next.
        later: Option<Bookmark>,
    },
    Search {
        search: Search,
        has_offset: bool,
    },
    /// A queue's first offset follows its bookmark. Without one it would pass for another client's, which is believed.
    FindFirstBookmark(i64, Previous),
    StoreFirstBookmark(i64, Bookmark),
    Store(i64, Previous),
    Pull(i64, Previous),
    Bookmark(Bookmark),
    /// A broker drops the offset with its topic, which may have been made again before the pull.
    Confirm,
    Done,
}

/// What is known of the record before an offset. Another one there shows that the topic has just been made again.
#[derive(Clone, Copy)]
enum Previous {
    Unknown,
    StoredBefore(i64),
    /// This record was checked, which says nothing if it lies further back.
    Checked(Bookmark),
}

/// What a queue has before an offset.
enum Before {
    Record(Bookmark),
    Nothing,
    /// The queue ends earlier, or has another record than was known.
    Belied,
}

impl Previous {
    /// `probe` asked for the record before `offset`.
    fn judge(self, offset: i64, probe: &Probe) -> Before {
        match probe.found.filter(|found| found.bookmark.offset == offset - 1) {
            _ if offset > probe.max_offset => Before::Belied,
            Some(found) if self.is_belied_by(found) => Before::Belied,
            Some(found) => Before::Record(found.bookmark),
            None => Before::Nothing,
        }
    }

    fn is_belied_by(self, found: Found) -> bool {
        match self {
            Previous::Unknown => false,
            Previous::StoredBefore(time_ms) => found.store_ms >= time_ms,
            Previous::Checked(bookmark) => {
                found.bookmark.offset == bookmark.offset && found.bookmark != bookmark
            }
        }
    }
}

impl Setting<'_> {
    fn queue(&self, id: i32) -> Queue {
        Queue { id, ..self.whole.clone() }
    }

    fn stamp(&self) -> Stamp {
        Stamp::of(self.beginning)
    }

    fn start_ms(&self, cx: &Context<'_>) -> i64 {
        match (self.beginning, cx.options.from) {
            (Some(_), Start::UnixMs(time_ms)) => time_ms,
            (Some(mark), Start::Last) if mark.began_ms > Mark::BEGINNING => mark.began_ms,
            _ => Search::FIRST,
        }
    }
}

impl Placement {
    /// It `follows_pulls` if members that pull were in the group a moment ago.
    pub fn new(number: u64, has_new_origin: bool, follows_pulls: bool, now: Time) -> Placement {
        Placement {
            number,
            step: Step::Ask(Question::Type),
            has_new_origin,
            follows_pulls,
            minds_pulls: true,
            steward: Steward::None,
            term: Term::UNREAD,
            is_vouched_for: false,
            waiting_since: now,
            spots: BTreeMap::new(),
            in_flight: Vec::new(),
            last_asked_at: now,
            turn: Turn::Unasked,
            is_refused: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    pub fn may_have_turn(&self) -> bool {
        self.turn.may_be_held()
    }

    /// Whether a request is in flight that would undo a peer's work if it arrived late.
    pub fn is_writing(&self) -> bool {
        let writes = matches!(
            self.step,
            Step::Placing | Step::Ask(Question::NotePulls | Question::StoreTerm | Question::Claim)
        );
        writes && !self.in_flight.is_empty()
    }

    fn timeout(&self, question: Question, cx: &Context<'_>) -> Duration {
        let about_term = self.term.next_question.filter(|_| question == Question::Term);
        about_term.map_or(Duration::ZERO, TermQuestion::patience).max(cx.options.request_timeout_ms)
    }

    /// Only a member that was frozen reads a reply after its timeout. Its peers may have gone on without it.
    pub fn has_overslept(&self, question: Question, cx: &Context<'_>) -> bool {
        self.last_asked_at + self.timeout(question, cx) < cx.now
    }

    /// The requests to send now, with their timeouts.
    pub fn pursue(
        &mut self,
        setting: &Setting<'_>,
        cx: &mut Context<'_>,
    ) -> Vec<(Question, Frame, Duration)> {
        let is_each = |placement: &Placement, test: fn(&Spot) -> bool| placement.spots.values().all(test);
        match self.step {
            Step::WaitForSteward(until) if cx.is_due(until) => {
                // A steward's name counts only with the term that is stored beside it.
                self.term.next_question = Some(TermQuestion::Stored);
                self.step = Step::Ask(Question::Term);
            }
            Step::Reading if is_each(self, |spot| matches!(spot, Spot::Read { .. })) => {
                self.end_reading(setting, cx)
            }
            _ => {}
        }
        if self.step == Step::Placing && is_each(self, |spot| matches!(spot, Spot::Done)) {
            self.step = Step::Ask(Question::StoreTerm);
        }
        let questions = match self.step {
            Step::Ask(question) => vec![question],
            Step::Reading | Step::Placing => self.spots.keys().copied().map(Question::Queue).collect(),
            Step::WaitForSteward(_) | Step::Done => Vec::new(),
        };
        let unasked = questions.into_iter().filter(|question| !self.in_flight.contains(question));
        let requests: Vec<_> = unasked
            .filter_map(|question| {
                Some((question, self.request(question, setting, cx)?, self.timeout(question, cx)))
            })
            .take(IN_FLIGHT_MAX - self.in_flight.len())
            .collect();
        self.in_flight.extend(requests.iter().map(|request| request.0));
        if !requests.is_empty() {
            self.last_asked_at = cx.now;
        }
        requests
    }

    fn request(&self, question: Question, setting: &Setting<'_>, cx: &Context<'_>) -> Option<Frame> {
        let (group, whole) = (cx.member.group(), setting.whole);
        let steward = Steward::queue(group, &whole.topic, &whole.broker);
        let (id, spot) = match question {
            Question::Type => {
                return Some(Frame::request(request::GET_TOPIC_CONFIG).text("topic", &whole.topic));
            }
            Question::NotePulls => return Some(offsets::update(group, &steward, Steward::Pulled.encode())),
            Question::Term => return Some(self.term.next_question?.request(group, whole)),
            Question::StoreTerm => return Some(self.term.store(group, whole, setting.stamp())),
            Question::Steward => return Some(offsets::query(group, &steward)),
            Question::Turn => return Some(turn::take(whole, cx)),
            Question::Members => return Some(group::list_members(group)),
            Question::Claim => return Some(claim(whole, cx)),
            Question::Queue(id) => (id, self.spots[&id]),
        };
        let (queue, prober) = (setting.queue(id), searching_group(cx));
        Some(match spot {
            Spot::ReadOffset | Spot::Confirm => offsets::query(group, &queue),
            Spot::ReadBookmark { .. } => offsets::query(group, &Bookmark::queue(group, &queue)),
            Spot::Check { bookmark, .. } => Target::Record(bookmark.offset).request(prober, &queue),
            Spot::Search { search, .. } => search.question().request(prober, &queue),
            Spot::FindFirstBookmark(offset, _) => Target::Record(offset - 1).request(prober, &queue),
            Spot::Store(offset, _) => offsets::update(group, &queue, offset),
            // Before the first message too: the broker answers that the queue begins later, and notes that.
            Spot::Pull(offset, _) => Target::Record(offset - 1).request(group, &queue),
            Spot::StoreFirstBookmark(_, bookmark) | Spot::Bookmark(bookmark) => {
                store_bookmark(&queue, bookmark, setting.beginning, cx)
            }
            Spot::Read { .. } | Spot::Done => return None,
        })
    }

    /// A question that has failed is asked again.
    pub fn handle_reply(
        &mut self,
        question: Question,
        (address, result): (&str, Result<Frame>),
        setting: &Setting<'_>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        self.in_flight.retain(|other| *other != question);
        let reply = result?;
        match question {
            Question::Type => self.check_type(reply, address)?,
            Question::NotePulls => {
                reply.success(address)?;
                self.step = Step::Ask(Question::Term);
            }
            Question::Term => {
                if self.term.next_question == Some(TermQuestion::Settings) {
                    self.minds_pulls =
                        reply.header.code != response::SUCCESS || pop::has_second_engine(&reply);
                }
                self.term.learn(reply, address)?;
                if self.term.next_question.is_none() {
                    self.step = Step::Ask(Question::Steward);
                }
            }
            Question::StoreTerm => {
                reply.success(address)?;
                self.step = Step::Ask(Question::Claim);
            }
            Question::Steward => {
                self.weigh_steward(Steward::decode(offsets::stored(reply, address)?), setting, cx)
            }
            Question::Turn => {
                self.turn.learn(reply, address, cx.now);
                // Whoever had the turn before may have done the work.
                let pause = if self.turn.is_settled() { Duration::ZERO } else { ASK_AGAIN_AFTER };
                self.step = Step::WaitForSteward(cx.now + pause);
            }
            Question::Members => {
                let members = group::members(reply, address)?;
                self.is_vouched_for = members.iter().any(|member| Steward::of(member) == self.steward);
                self.step = self.read_unless_placed(setting);
            }
            Question::Claim => {
                reply.success(address)?;
                self.step = Step::Done;
            }
            Question::Queue(id) => {
                let spot = next_spot(self.spots[&id], &setting.queue(id), (address, reply), setting, cx)?;
                self.spots.insert(id, spot);
            }
        }
        Ok(())
    }

    /// An ACL's refusal is taken for an ordinary topic. A stored batch is still noticed when it comes.
    fn check_type(&mut self, reply: Frame, address: &str) -> Result<()> {
        let settings: TopicSettings = match reply.success(address) {
            Err(error) if error.code() == ErrorCode::PermissionDenied => TopicSettings::default(),
            reply => fastjson::from_slice(&reply?.body)?,
        };
        self.is_refused = settings.attributes.get("queue.type").is_some_and(|name| name == "BatchCQ");
        if self.is_refused {
            return Err(batch_refusal());
        }
        self.step = Step::Ask(if self.follows_pulls { Question::NotePulls } else { Question::Term });
        Ok(())
    }

    fn weigh_steward(&mut self, steward: Steward, setting: &Setting<'_>, cx: &Context<'_>) {
        let (own, members) = (Steward::of(cx.member.client_id()), &setting.node.pop_members);
        self.steward = steward;
        self.is_vouched_for = members.contains(&steward) && self.term.is_stored(setting.stamp());
        let patience = match steward {
            // The others are waiting for this member.
            _ if self.turn == Turn::Held => Duration::ZERO,
            _ if members.iter().any(|member| *member < own) => PATIENCE,
            // With no name there, a member that came a moment earlier may be placing the group.
            Steward::Member(_) | Steward::None if members.len() > 1 => PATIENCE_OF_FIRST,
            _ => Duration::ZERO,
        };
        self.step = if self.is_vouched_for && !self.has_new_origin {
            Step::Done
        } else if !self.is_vouched_for && cx.now < self.waiting_since + patience {
            Step::WaitForSteward(cx.now + ASK_AGAIN_AFTER)
        } else if !self.turn.is_settled() {
            self.turn.begin_asking(cx.now);
            Step::Ask(Question::Turn)
        } else if !self.is_vouched_for
            && matches!(steward, Steward::Member(_))
            && self.term.is_stored(setting.stamp())
        {
            Step::Ask(Question::Members)
        } else {
            self.read_unless_placed(setting)
        };
    }

    fn read_unless_placed(&mut self, setting: &Setting<'_>) -> Step {
        if self.is_vouched_for && !self.has_new_origin {
            return Step::Done;
        }
        self.spots = setting.ids.iter().map(|id| (*id, Spot::ReadOffset)).collect();
        Step::Reading
    }

    fn end_reading(&mut self, setting: &Setting<'_>, cx: &mut Context<'_>) {
        let has_offset = self.spots.values().any(|spot| matches!(spot, Spot::Read { stored: Some(_), .. }));
        let was_pulled = match self.steward {
            Steward::Pulled => true,
            Steward::None => has_offset && !setting.has_foreign_poppers,
            Steward::Member(_) => false,
        };
        if !(was_pulled && self.minds_pulls) {
            return self.begin_placing(setting, cx);
        }
        let (whole, seconds) = (setting.whole, HELD_PULLS_LAST.as_secs());
        cx.events.log(&format!("{whole}: waiting {seconds} s for the broker to end the group's last pulls"));
        self.minds_pulls = false;
        self.turn = Turn::Unasked;
        self.waiting_since = cx.now + HELD_PULLS_LAST;
        // The offsets may be those of a peer that has just placed a new group, and is about to say so.
        self.step = Step::WaitForSteward(cx.now + ASK_AGAIN_AFTER);
        cx.wake_at(cx.now + ASK_AGAIN_AFTER);
    }

    fn begin_placing(&mut self, setting: &Setting<'_>, cx: &Context<'_>) {
        let (start_ms, has_new_origin) = (setting.start_ms(cx), self.has_new_origin);
        let is_new_term = self.term.is_new(setting.stamp());
        let is_being_popped =
            self.is_vouched_for || (setting.has_foreign_poppers && self.steward != Steward::Pulled);
        for (id, spot) in &mut self.spots {
            let Spot::Read { stored, bookmark, is_popped } = *spot else { continue };
            let needs_record = is_new_term && (is_popped || matches!(self.steward, Steward::Member(_)));
            let search = Spot::Search { search: Search::new(start_ms), has_offset: stored.is_some() };
            *spot = match (stored.filter(|_| !has_new_origin), setting.landmarks.get(id), bookmark) {
                (None, ..) => search,
                (Some(stored), Some(last), _) => {
                    let later = bookmark.filter(|bookmark| bookmark.offset > last.bookmark.offset);
                    Spot::Check {
                        stored,
                        needs_record,
                        bookmark: last.bookmark,
                        since_ms: last.store_ms,
                        later,
                    }
                }
                _ if is_being_popped && !needs_record => Spot::Done,
                (Some(stored), _, Some(bookmark)) if bookmark.offset >= 0 => {
                    Spot::Check { stored, needs_record, bookmark, since_ms: start_ms, later: None }
                }
                // A queue that was added under the group may have no bookmark at all.
                (Some(_), ..) if needs_record => search,
                (Some(stored), ..) => Spot::Pull(stored, Previous::Unknown),
            };
        }
        self.step = Step::Placing;
    }
}

fn next_spot(
    spot: Spot,
    queue: &Queue,
    (address, reply): (&str, Frame),
    setting: &Setting<'_>,
    cx: &mut Context<'_>,
) -> Result<Spot> {
    let go_back = |time_ms, cx: &mut Context<'_>| {
        let what = "the stored offset is void: the topic was made again, its broker lost messages, or the group began \
                    earlier than was known; going back to what replaced them";
        cx.events.about(queue, ErrorCode::OffsetOutOfRange, what);
        Spot::Search { search: Search::new(time_ms), has_offset: true }
    };
    if matches!(spot, Spot::Check { .. } | Spot::Search { .. } | Spot::FindFirstBookmark(..)) {
        check_searching_group(&reply, address, cx)?;
    }
    Ok(match spot {
        Spot::ReadOffset => Spot::ReadBookmark { stored: offsets::stored(reply, address)? },
        Spot::ReadBookmark { stored } => {
            let value = offsets::stored(reply, address)?;
            Spot::Read {
                stored,
                bookmark: value.and_then(|value| Bookmark::decode(value, &queue.topic, setting.stamp())),
                is_popped: value.is_some_and(|value| Bookmark::is_popped(value, &queue.topic)),
            }
        }
        Spot::Check { stored, needs_record, bookmark, since_ms, later } => {
            let probe = Probe::parse(&reply, bookmark.offset, address)?;
            let is_there = probe.found.is_some_and(|found| found.bookmark == bookmark);
            match (is_there || bookmark.offset < probe.min_offset, later) {
                (true, Some(bookmark)) => {
                    Spot::Check { stored, needs_record, bookmark, since_ms, later: None }
                }
                (true, None) if needs_record && bookmark.offset + 1 < stored => {
                    Spot::Store(bookmark.offset + 1, Previous::Checked(bookmark))
                }
                (true, None) => Spot::Pull(stored, Previous::Checked(bookmark)),
                (false, _) => go_back(since_ms, cx),
            }
        }
        Spot::Search { mut search, has_offset } => {
            search.narrow(&Probe::parse(&reply, search.question().offset(), address)?)?;
            match search.answer() {
                None => Spot::Search { search, has_offset },
                Some(offset) => {
                    note_start(queue, search, setting, cx);
                    let known = Previous::StoredBefore(search.time_ms());
                    if has_offset || offset == 0 {
                        Spot::Store(offset, known)
                    } else {
                        Spot::FindFirstBookmark(offset, known)
                    }
                }
            }
        }
        Spot::FindFirstBookmark(offset, known) => {
            let probe = Probe::parse(&reply, offset - 1, address)?;
            match known.judge(offset, &probe) {
                Before::Belied => {
                    Spot::Search { search: Search::new(setting.start_ms(cx)), has_offset: false }
                }
                Before::Record(bookmark) => Spot::StoreFirstBookmark(offset, bookmark),
                Before::Nothing => Spot::Store(offset, known),
            }
        }
        Spot::StoreFirstBookmark(offset, bookmark) => {
            reply.success(address).map(|_| Spot::Store(offset, Previous::Checked(bookmark)))?
        }
        Spot::Store(offset, known) => reply.success(address).map(|_| Spot::Pull(offset, known))?,
        Spot::Pull(offset, known) => {
            let probe = Probe::parse(&reply, offset - 1, address)?;
            match known.judge(offset, &probe) {
                Before::Belied => go_back(setting.start_ms(cx), cx),
                Before::Record(bookmark) => Spot::Bookmark(bookmark),
                Before::Nothing => Spot::Bookmark(Bookmark::NONE),
            }
        }
        Spot::Bookmark(_) => reply.success(address).map(|_| Spot::Confirm)?,
        Spot::Confirm => match offsets::stored(reply, address)? {
            Some(_) => Spot::Done,
            None => go_back(setting.start_ms(cx), cx),
        },
        Spot::Read { .. } | Spot::Done => spot,
    })
}

fn note_start(queue: &Queue, search: Search, setting: &Setting<'_>, cx: &mut Context<'_>) {
    let count = search.passed_over();
    if count > 0 && search.time_ms() == setting.start_ms(cx) {
        cx.events.log(&format!("{queue}: the group has no offset here, and passes over {count} messages"));
        cx.meters.totals.passed_over += count as u64;
    }
}

/// Leaves this member's name in the steward's mark; or, from a member that pulls, the word that the group has.
pub(super) fn claim(whole: &Queue, cx: &Context<'_>) -> Frame {
    let steward =
        if cx.options.model == Model::Pop { Steward::of(cx.member.client_id()) } else { Steward::Pulled };
    let group = cx.member.group();
    offsets::update(group, &Steward::queue(group, &whole.topic, &whole.broker), steward.encode())
}

pub(super) fn store_bookmark(
    queue: &Queue,
    bookmark: Bookmark,
    beginning: Option<Mark>,
    cx: &Context<'_>,
) -> Frame {
    let (group, stamp) = (cx.member.group(), Stamp::of(beginning));
    offsets::update(group, &Bookmark::queue(group, queue), bookmark.encode_popped(&queue.topic, stamp))
}

pub(super) fn batch_refusal() -> Error {
    let why = "model=pop cannot read a topic of the type BatchCQ, since a broker takes a stored batch for one message";
    Error::new(ErrorCode::Unsupported, why)
}
