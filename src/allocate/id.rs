//! The client id, which is all that one member can tell the others.
//!
//! `<ip>@<instance>#<16 hex digits>@ullage<version>.<strategy>.<weight>.<zone>`, and then `.pop` for a member that pops
//!
//! Everything up to `ullage` is the same in every version. A later release may add fields to version 1
//! if a reader that ignores them still computes the same shares; anything else needs a new strategy name
//! or a new version.

use std::ops::RangeInclusive;

use super::{Settings, Strategy};

const MARK: &str = "ullage";
const VERSION: &str = "1";
const POP_FIELD: &str = "pop";
const RANDOM_DIGITS: usize = 16;
const WEIGHTS: RangeInclusive<u32> = 1..=1000;
const MAX_IP: usize = 45;
const MAX_INSTANCE: usize = 64;
const MAX_ZONE: usize = 32;

/// What an id says about its member.
#[derive(Debug, PartialEq)]
pub(super) enum Kind<'a> {
    Ours(Suffix<'a>),
    /// It has our mark, but a later version or damaged fields.
    Unreadable,
    /// Another client, such as Java's.
    Foreign,
}

#[derive(Debug, PartialEq)]
pub(super) struct Suffix<'a> {
    /// Compared as text, so it may be one that this release does not know.
    pub strategy: &'a str,
    pub weight: u32,
    pub zone: &'a str,
}

/// Makes an id of at most 200 bytes of `[A-Za-z0-9._#@-]`, since `mqadmin` names a file after it.
pub(crate) fn client_id(ip: &str, instance: &str, random: u64, settings: &Settings) -> String {
    format!(
        "{}@{}#{random:0RANDOM_DIGITS$x}@{MARK}{VERSION}.{}.{}.{}",
        restrict(ip, ".", MAX_IP),
        restrict(instance, ".#@", MAX_INSTANCE),
        strategy_field(settings),
        settings.weight.clamp(*WEIGHTS.start(), *WEIGHTS.end()),
        restrict(&settings.zone, "", MAX_ZONE).to_ascii_lowercase(),
    )
}

/// Makes that of a member that pops from the usual one.
pub(crate) fn popping_id(id: &str) -> String {
    format!("{id}.{POP_FIELD}")
}

/// Whether an id is that of a member of this library that pops.
pub(crate) fn is_popping(id: &str) -> bool {
    after_mark(id).is_some_and(|fields| fields.split('.').nth(4) == Some(POP_FIELD))
}

/// Rings of different sizes disagree as different strategies do, so the size is part of the name.
pub(super) fn strategy_field(settings: &Settings) -> String {
    match settings.strategy {
        Strategy::ConsistentHash => format!("{}-{}", settings.strategy.name(), settings.virtual_nodes),
        other => other.name().to_owned(),
    }
}

pub(super) fn read(id: &str) -> Kind<'_> {
    match after_mark(id) {
        Some(fields) => read_fields(fields).map_or(Kind::Unreadable, Kind::Ours),
        None => Kind::Foreign,
    }
}

/// The zone in the id, else that of its longest prefix in `member_zones`, else the empty one.
pub(super) fn zone<'a>(id: &'a str, member_zones: &'a [(String, String)]) -> &'a str {
    match read(id) {
        Kind::Ours(suffix) if !suffix.zone.is_empty() => suffix.zone,
        _ => member_zones
            .iter()
            .filter(|(prefix, _)| id.starts_with(prefix))
            .max_by_key(|(prefix, _)| prefix.len())
            .map_or("", |(_, zone)| zone),
    }
}

/// The random part is checked too, so that a Java instance named after this library is not taken for it.
fn after_mark(id: &str) -> Option<&str> {
    let (start, suffix) = id.rsplit_once('@')?;
    let (_, random) = start.rsplit_once('#')?;
    let is_random = random.len() == RANDOM_DIGITS && random.bytes().all(|byte| byte.is_ascii_hexdigit());
    suffix.strip_prefix(MARK).filter(|rest| is_random && rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn read_fields(text: &str) -> Option<Suffix<'_>> {
    let mut fields = text.split('.');
    let (version, strategy, weight, zone) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let are_words = [strategy, weight, zone].iter().all(|field| field.chars().all(is_word));
    let weight = weight.parse().ok().filter(|weight| WEIGHTS.contains(weight))?;
    (version == VERSION && are_words && !strategy.is_empty() && zone.len() <= MAX_ZONE).then_some(Suffix {
        strategy,
        weight,
        zone,
    })
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn restrict(text: &str, also_allowed: &str, max_len: usize) -> String {
    text.chars().take(max_len).map(|c| if is_word(c) || also_allowed.contains(c) { c } else { '-' }).collect()
}
