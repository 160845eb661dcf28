//! Faults in a group's set-up that show in its member list.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mistake {
    DifferentStrategies { names: Vec<String> },
    UnreadableId { id: String },
    StickyBesideOtherClient { id: String },
    RepeatedId { id: String, times: usize },
    MoreMembersThanQueues { topic: String, members: usize, queues: usize },
    MemberWithoutZone { id: String },
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mistake::DifferentStrategies { names } => write!(
                out,
                "members of the group name different allocation strategies ({}), so all use averagely; \
                 give every member the same `allocation`",
                Quoted(&names.join(", "))
            ),
            Mistake::UnreadableId { id } => write!(
                out,
                "member {} states its allocation strategy in a form that this release cannot read, so all \
                 members use averagely; run the same release on every member",
                Quoted(id)
            ),
            Mistake::StickyBesideOtherClient { id } => write!(
                out,
                "member {} is another client and cannot compute sticky, so averagely is used until it \
                 leaves; set `allocation` to auto, or to the strategy of that client",
                Quoted(id)
            ),
            Mistake::RepeatedId { id, times } => write!(
                out,
                "the client id {} is in the group {times} times, which can leave queues unread; give each \
                 process its own instance name, or, if the member has just reconnected, wait for the broker \
                 to drop its old connection",
                Quoted(id)
            ),
            Mistake::MoreMembersThanQueues { topic, members, queues } => write!(
                out,
                "the group has more members ({members}) than topic {} has queues ({queues}), so some get \
                 none of it; add queues or run fewer members",
                Quoted(topic)
            ),
            Mistake::MemberWithoutZone { id } => write!(
                out,
                "the zone of member {} is unknown, so nearby may leave it idle or disagree with it; set its \
                 `zone`, or list it in `member_zones`",
                Quoted(id)
            ),
        }
    }
}

/// Other clients choose their ids, so one may be of any length and hold control characters.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 200;
        match self.0.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => write!(out, "{:?}...", &self.0[..end]),
            None => write!(out, "{:?}", self.0),
        }
    }
}
