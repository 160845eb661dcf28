//! Which of a topic's messages a subscription wants.

use super::bodies::Subscription;
use super::java_hash;
use crate::error::{Error, ErrorCode, Result};

/// Every pull carries the expression.
const EXPRESSION_MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Filter {
    All,
    /// Sorted, without repeats.
    Tags(Vec<String>),
    Sql(String),
}

impl Filter {
    /// Parses `*`, an empty text, or tags joined by `||`.
    pub fn tags(expression: &str) -> Result<Filter> {
        let expression = checked(expression)?;
        if expression.is_empty() || expression == "*" {
            return Ok(Filter::All);
        }
        let mut tags: Vec<String> =
            expression.split("||").map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect();
        tags.sort();
        tags.dedup();
        // Either would be taken literally, and the offsets would pass over every message.
        if tags.is_empty() || tags.iter().any(|tag| tag == "*") {
            return Err(invalid(format!("the filter {expression:?} must be * alone, or tags joined by ||")));
        }
        Ok(Filter::Tags(tags))
    }

    pub fn sql(expression: &str) -> Result<Filter> {
        match checked(expression)? {
            "" => Err(invalid("the SQL92 filter is empty".into())),
            expression => Ok(Filter::Sql(expression.into())),
        }
    }

    /// Brokers compare hashes of tags, so a tag that merely collides gets through to us.
    #[inline(always)]
    pub fn accepts<'a>(&self, tag: impl FnOnce() -> Option<&'a [u8]>) -> bool {
        match self {
            Filter::Tags(tags) => {
                tag().is_some_and(|tag| tags.binary_search_by(|wanted| wanted.as_bytes().cmp(tag)).is_ok())
            }
            Filter::All | Filter::Sql(_) => true,
        }
    }

    /// Whether this is known to let through all that `other` does.
    pub fn covers(&self, other: &Filter) -> bool {
        match (self, other) {
            (Filter::All, _) => true,
            (Filter::Tags(own), Filter::Tags(others)) => {
                others.iter().all(|tag| own.binary_search(tag).is_ok())
            }
            _ => self == other,
        }
    }

    pub fn subscription(&self, topic: &str, version: i64) -> Subscription {
        let (expression_type, sub_string, tags) = match self {
            Filter::All => ("TAG", "*".into(), Vec::new()),
            Filter::Tags(tags) => ("TAG", tags.join(" || "), tags.clone()),
            Filter::Sql(expression) => ("SQL92", expression.clone(), Vec::new()),
        };
        Subscription {
            topic: topic.into(),
            sub_string,
            expression_type: expression_type.into(),
            code_set: tags.iter().map(|tag| java_hash(tag)).collect(),
            tags_set: tags,
            sub_version: version,
            class_filter_mode: false,
        }
    }

    pub fn of(subscription: &Subscription) -> Result<Filter> {
        match subscription.expression_type.as_str() {
            "SQL92" => Filter::sql(&subscription.sub_string),
            _ => Filter::tags(&subscription.sub_string),
        }
    }
}

fn checked(expression: &str) -> Result<&str> {
    if expression.len() > EXPRESSION_MAX_BYTES {
        return Err(invalid(format!("the filter is longer than {EXPRESSION_MAX_BYTES} bytes")));
    }
    Ok(expression.trim())
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidFilter, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_with_the_same_hash_is_not_accepted() {
        let filter = Filter::tags(" Aa ||paid|| ").unwrap();
        assert_eq!(java_hash("Aa"), java_hash("BB"));
        assert!(filter.accepts(|| Some(b"Aa")));
        assert!(!filter.accepts(|| Some(b"BB")));
        assert!(!filter.accepts(|| None));
    }

    #[test]
    fn a_filter_that_would_match_nothing_is_refused() {
        for expression in ["||", "a || *"] {
            assert_eq!(Filter::tags(expression).unwrap_err().code(), ErrorCode::InvalidFilter);
        }
    }
}
