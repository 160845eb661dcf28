//! Which messages a pull asks for.

use super::store::Stored;
use crate::wire::sql::Condition;

pub(super) enum Selector {
    All,
    TagHashes(Vec<i32>),
    Sql(Condition),
}

impl Selector {
    pub fn accepts(&self, stored: &Stored) -> bool {
        match self {
            Selector::All => true,
            Selector::TagHashes(hashes) => hashes.contains(&stored.tag_hash),
            Selector::Sql(condition) => {
                stored.record().is_some_and(|record| condition.holds(record.properties))
            }
        }
    }
}
