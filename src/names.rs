//! The rules for names of topics and groups.

use crate::error::{Error, ErrorCode, Result};

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const TOPIC_MAX_BYTES: usize = 127;
/// The retry topic's name must still fit.
const GROUP_MAX_BYTES: usize = TOPIC_MAX_BYTES - RETRY_PREFIX.len();

pub(crate) fn check_topic(name: &str) -> Result<()> {
    check("topic", name, TOPIC_MAX_BYTES).map_err(|why| Error::new(ErrorCode::InvalidTopic, why))
}

pub(crate) fn check_group(name: &str) -> Result<()> {
    check("group", name, GROUP_MAX_BYTES).map_err(|why| Error::new(ErrorCode::InvalidGroup, why))
}

fn check(what: &str, name: &str, max_bytes: usize) -> std::result::Result<(), String> {
    let allowed = |next: &char| next.is_ascii_alphanumeric() || "%|_-".contains(*next);
    if name.is_empty() {
        Err(format!("the {what} name is empty"))
    } else if let Some(bad) = name.chars().find(|next| !allowed(next)) {
        Err(format!("the {what} name {name:?} contains {bad:?}; use letters, digits, '_', '-', '%' and '|'"))
    } else if name.len() > max_bytes {
        Err(format!("the {what} name {name:?} has {} characters; the limit is {max_bytes}", name.len()))
    } else {
        Ok(())
    }
}

pub(crate) fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub(crate) fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}
