//! Options, set by name.

mod kinds;
#[cfg(test)]
mod reference;
mod table;

use std::collections::BTreeMap;
use std::fmt;

pub(crate) use kinds::{Concurrency, Start};
pub(crate) use table::{Model, Options, Ordering};
use table::{ROWS, Row, Trait};

use crate::error::{Error, ErrorCode, Result};

const VALUE_MAX_BYTES: usize = 1 << 20;

/// The options of a consumer, producer or admin. `docs/options.md` lists them.
///
/// Names ignore letter case, `_`, `-` and `.`, and the Java client's names work too. Each kind of handle
/// reads the options that concern it, so one `Config` can serve all three.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) options: Options,
    given: BTreeMap<&'static str, String>,
}

impl Config {
    /// Every option at its default.
    pub fn new() -> Config {
        Config::default()
    }

    /// Sets an option. A value that is refused leaves the old one in place.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Config> {
        let (row, unit) = find(name)?;
        let mut text = value.trim().to_string();
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            text.push_str(unit);
        }
        if row.name == "group" {
            crate::names::check_group(&text)?;
        }
        if text.len() > VALUE_MAX_BYTES {
            return Err(invalid(format!("the value of {} is longer than {VALUE_MAX_BYTES} bytes", row.name)));
        }
        (row.store)(&mut self.options, &text).ok_or_else(|| {
            invalid(format!("{} cannot be {:?}: it must be {}", row.name, row.show(&text), (row.describe)()))
        })?;
        if let Some([access_key, secret_key, token]) = self.options.credentials.take() {
            // All or nothing, like any other value.
            let mut changed = self.clone();
            changed
                .set("access_key", &access_key)?
                .set("secret_key", &secret_key)?
                .set("security_token", &token)?;
            *self = changed;
        }
        self.given.insert(row.name, text);
        Ok(self)
    }

    /// An option's value as it was set, or its default. A secret reads as `***`.
    pub fn get(&self, name: &str) -> Result<&str> {
        let (row, _) = find(name)?;
        Ok(row.show(self.given.get(row.name).map_or(row.default, String::as_str)))
    }

    /// Sets options from the text of a properties file: `name=value` or `name: value` on each line, and
    /// comments that start with `#` or `!`. Backslashes are plain text. On an error nothing is set.
    pub fn load(&mut self, properties: &str) -> Result<&mut Config> {
        let mut loaded = self.clone();
        let lines = properties.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (at, line) in lines.enumerate() {
            let line = line.trim();
            if line.is_empty() || line.starts_with(['#', '!']) {
                continue;
            }
            // What is not plainly a name may be part of a secret, so it is not quoted.
            line.split_once(['=', ':'])
                .filter(|(name, _)| !name.trim().contains(char::is_whitespace))
                .ok_or_else(|| invalid("expected name=value".into()))
                .and_then(|(name, value)| loaded.set(name, value))
                .map_err(|error| error.during(format_args!("line {}", at + 1)))?;
        }
        *self = loaded;
        Ok(self)
    }

    /// Sets an option of a handle that is running, and returns its name as the table has it.
    pub(crate) fn set_live(&mut self, name: &str, value: &str) -> Result<&'static str> {
        let (row, _) = find(name)?;
        if !row.traits.contains(&Trait::Live) {
            return Err(invalid(format!("{} cannot change while running", row.name)));
        }
        self.set(name, value).map(|_| row.name)
    }

    pub(crate) fn was_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Fails unless an option without a default has a value.
    pub(crate) fn require(&self, name: &str) -> Result<()> {
        match self.get(name)?.trim_matches([',', ';', ' ']) {
            "" => Err(invalid(format!("the option {name} is required"))),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map()
            .entries(self.given.keys().map(|name| (name, self.get(name).unwrap_or_default())))
            .finish()
    }
}

impl Options {
    /// Half a pair of keys would fail only later, at a broker.
    pub(crate) fn check_credentials(&self) -> Result<()> {
        let is_complete = !self.access_key.is_empty() && !self.secret_key.is_empty();
        if is_complete
            || [&self.access_key, &self.secret_key, &self.security_token].iter().all(|it| it.is_empty())
        {
            return Ok(());
        }
        Err(invalid("ACL needs both access_key and secret_key".into()))
    }
}

impl Row {
    /// Each name, with the unit that it implies.
    fn names(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        std::iter::once((self.name, "")).chain(self.traits.iter().filter_map(|known| match *known {
            Trait::Java(name) => Some((name, "")),
            Trait::JavaIn(name, unit) => Some((name, unit)),
            Trait::Live | Trait::Secret => None,
        }))
    }

    fn show<'a>(&self, text: &'a str) -> &'a str {
        if self.traits.contains(&Trait::Secret) && !text.is_empty() { "***" } else { text }
    }
}

#[cfg(all(test, feature = "mock"))]
pub(crate) fn option_names() -> impl Iterator<Item = &'static str> {
    ROWS.iter().map(|row| row.name)
}

fn find(name: &str) -> Result<(&'static Row, &'static str)> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.trim().chars().filter(|next| !"_-.".contains(*next)).map(|next| next.to_ascii_lowercase())
    }
    let all = || ROWS.iter().flat_map(|row| row.names().map(move |(name, unit)| (row, name, unit)));
    if let Some((row, _, unit)) = all().find(|known| letters(known.1).eq(letters(name))) {
        return Ok((row, unit));
    }
    let typed: String = letters(name).take(64).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&letters(known).collect::<String>(), &typed);
    let nearest =
        all().max_by(|a, b| likeness(a.1).total_cmp(&likeness(b.1))).map_or("", |known| known.0.name);
    Err(invalid(format!("unknown option {:?}; did you mean {nearest}?", name.trim())))
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidOption, why)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_unknown_name_is_refused_with_the_nearest() {
        let error = Config::new().set("queue_max_mesages", "5").unwrap_err();
        assert_eq!(error.message(), "unknown option \"queue_max_mesages\"; did you mean queue_max_messages?");
    }

    #[test]
    fn a_refused_value_leaves_the_old_one() {
        let mut config = Config::new();
        config.set("queue_max_messages", "7").unwrap();
        for bad in ["0", "-1", "1,000", "", "99999999999999999999"] {
            let error = config.set("queue_max_messages", bad).unwrap_err();
            assert!(error.message().contains("from 1 to"), "{error}");
        }
        assert!(config.set("topic_max_messages", "1,000").is_err());
        assert!(config.set("rate_limit_messages", "NaN").is_err());
        assert_eq!(config.options.queue_max_messages, 7);
    }

    #[test]
    fn a_java_name_keeps_its_unit() {
        let mut config = Config::new();
        config.set("pullThresholdSizeForQueue", "3").unwrap().set("consumeTimeout", "2").unwrap();
        assert_eq!(config.options.queue_max_bytes, 3 << 20);
        assert_eq!(config.options.consume_timeout_ms, Duration::from_secs(120));
    }

    #[test]
    fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
        let text = "\u{feff}# ours\r\n\r\n NAME_SERVERS = A:1 ; [::1]:2,\r\nFrom: FIRST \r\ntopic_weight=2, t = 3\r\n";
        let mut config = Config::new();
        let options = &config.load(text).unwrap().options;
        assert_eq!(options.name_servers, ["a:1", "[::1]:2"]);
        assert_eq!(options.from, Start::First);
        assert_eq!((options.topic_weight.of("t"), options.topic_weight.of("u")), (3, 2));
    }

    #[test]
    fn a_bad_line_is_named_and_nothing_is_set() {
        let mut config = Config::new();
        let error = config.load("group=g\nname_servers=localhost\n").unwrap_err();
        assert!(error.message().starts_with("line 2: name_servers cannot be"), "{error}");
        assert_eq!(config.get("group").unwrap(), "");
    }

    #[test]
    fn a_time_needs_its_zone() {
        let mut config = Config::new();
        config.set("from", "2026-01-01T08:00:00+08:00").unwrap();
        assert_eq!(config.options.from, Start::UnixMs(1_767_225_600_000));
        for ambiguous in ["2026-01-01T08:00:00", "1767225600"] {
            assert!(config.set("from", ambiguous).is_err());
        }
    }

    #[test]
    fn no_two_options_answer_to_one_name() {
        for row in ROWS {
            row.names().for_each(|(name, _)| assert_eq!(find(name).unwrap().0.name, row.name));
        }
    }
}
