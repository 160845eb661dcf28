//! The rules for names of topics and groups.

use crate::error::{Error, ErrorCode, Result};

pub(crate) const RETRY_PREFIX: &str = "%RETRY%";
pub(crate) const DEAD_LETTER_PREFIX: &str = "%DLQ%";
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

/// Where a broker puts a topic's popped messages that were not acknowledged: without `enableRetryTopicV2`, and with it.
pub(crate) fn pop_retry_topics(group: &str, topic: &str) -> [String; 2] {
    ['_', '+'].map(|separator| format!("{RETRY_PREFIX}{group}{separator}{topic}"))
}

/// The topic that `name` is a POP retry topic of.
pub(crate) fn popped_topic<'a>(group: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(RETRY_PREFIX)?.strip_prefix(group)?.strip_prefix(['_', '+'])
}

pub(crate) fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The prefix `namespace%` on topics and groups, as Java's client adds it. Without the option, names stay as they are.
#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    prefix: String,
}

impl Namespace {
    pub fn new(namespace: &str) -> Namespace {
        Namespace { prefix: if namespace.is_empty() { String::new() } else { format!("{namespace}%") } }
    }

    /// The name that brokers know. System names, and those that have the prefix, do not change.
    pub fn wrap(&self, name: &str) -> String {
        let marker = [RETRY_PREFIX, DEAD_LETTER_PREFIX].into_iter().find(|marker| name.starts_with(marker));
        let (marker, bare) = name.split_at(marker.map_or(0, str::len));
        let keeps = is_system(name) || bare.starts_with(&self.prefix);
        [marker, if keeps { "" } else { &self.prefix }, bare].concat()
    }

    /// The name that users know. A retry or dead-letter topic keeps the prefix after its marker.
    pub fn strip<'a>(&self, name: &'a str) -> &'a str {
        // Comparing with an empty `String` reads at its dangling address, which stalls some processors.
        if self.prefix.is_empty() { name } else { name.strip_prefix(&self.prefix).unwrap_or(name) }
    }

    /// Fails if a legal name becomes too long with the prefix.
    pub fn check_topic(&self, name: &str) -> Result<()> {
        if name.len() + self.prefix.len() <= TOPIC_MAX_BYTES { Ok(()) } else { check_topic(&self.wrap(name)) }
    }
}

pub(crate) fn is_system(name: &str) -> bool {
    const NAMES: [&str; 5] =
        ["TBW102", "SCHEDULE_TOPIC_XXXX", "BenchmarkTest", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT"];
    NAMES.contains(&name)
        || ["rmq_sys_", "RMQ_SYS_", "CID_RMQ_SYS_"].iter().any(|start| name.starts_with(start))
}

/// Whether brokers make the group for themselves.
pub(crate) fn is_system_group(name: &str) -> bool {
    ["TOOLS_CONSUMER", "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP"].contains(&name)
        || ["CID_ONS", "CID_RMQ_SYS_"].iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
#[test]
fn a_namespace_wraps_names_as_java_does() {
    let namespace = Namespace::new("shop");
    let wrapped =
        ["orders", "shop%orders", "%RETRY%g", "%DLQ%shop%g", "TBW102"].map(|name| namespace.wrap(name));
    assert_eq!(wrapped, ["shop%orders", "shop%orders", "%RETRY%shop%g", "%DLQ%shop%g", "TBW102"]);
    assert_eq!(namespace.strip("shop%orders"), "orders");
    assert!(
        namespace.check_topic(&"t".repeat(122)).is_ok() && namespace.check_topic(&"t".repeat(123)).is_err()
    );
    assert_eq!(Namespace::new("").wrap("%RETRY%g"), "%RETRY%g");
}
