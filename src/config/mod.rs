//! Options, set by name.

mod file;
mod java;
mod kinds;
mod names;
#[cfg(test)]
mod reference;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use java::{Meaning, Pairs};
pub(crate) use kinds::{Concurrency, Start};
use names::Named;
pub(crate) use table::{Model, Options, Ordering};
use table::{Row, Trait};

use crate::error::{Error, ErrorCode, Result};

const VALUE_MAX_BYTES: usize = 1 << 20;
const VARIABLE_PREFIX: &str = "ULLAGE_";
const JAVAS_VARIABLE: &str = "NAMESRV_ADDR";
/// Setting one of these takes back the other.
const RIVALS: [&str; 2] = ["name_servers", "name_servers_url"];

/// The options of a consumer, producer or admin. `docs/options.md` lists them.
///
/// Names ignore letter case, `_`, `-` and `.`, and those of Java's client and its Spring starter work too. Each kind of
/// handle reads the options that concern it, so one `Config` can serve all three.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) options: Options,
    given: BTreeMap<&'static str, String>,
    /// Values for one kind of client, which [`Config::for_role`] applies.
    of_roles: BTreeMap<(Role, &'static str), String>,
    /// The last `consumerGroup` or `producerGroup`, for a client that has no group of its own.
    spare_group: Option<String>,
    pairs: Pairs,
    /// What a file may have meant in another way. Each client reports these when it starts.
    pub(crate) doubts: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

impl Config {
    /// Every option at its default.
    pub fn new() -> Config {
        Config::default()
    }

    /// Sets an option. A value that is refused leaves the old one in place.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Config> {
        let (named, role) = names::find(name).ok_or_else(|| unknown(name))?;
        let text = value.trim();
        match (named, role) {
            (Named::Option { row, .. }, Some(role)) => {
                // The starter's word for none.
                let text = if row.name == "instance_name" && text == "DEFAULT" { "" } else { text };
                self.store_for(role, row, text)?;
            }
            (Named::Option { row, is_javas_name: true, .. }, None)
                if text == "-1" && row.traits.contains(&Trait::UnsetByMinusOne) =>
            {
                self.unset(row);
            }
            (Named::Option { row, unit, .. }, None) => {
                let unit = if text.bytes().all(|byte| byte.is_ascii_digit()) { unit } else { "" };
                self.store(row, &format!("{text}{unit}"))?;
                self.pairs.forget(row.name);
            }
            (Named::Setting(meaning), _) => self.follow_setting(name.trim(), meaning, text)?,
        }
        Ok(self)
    }

    /// An option's value as it was set, or its default. A secret reads as `***`. Where consumers and producers were
    /// given different values, it is the consumer's, unless the name is the producer's.
    pub fn get(&self, name: &str) -> Result<&str> {
        let (row, role) = option_named(name)?;
        let of_role = |role| self.of_roles.get(&(role, row.name));
        let value = (of_role(role.unwrap_or(Role::Consumer)).or(self.given.get(row.name)))
            .or_else(|| of_role(Role::Producer));
        Ok(row.show(value.map_or(row.default, String::as_str)))
    }

    /// Sets options from the text of a properties file, as `docs/configuring.md` describes. If any line is wrong,
    /// nothing is set, and the error lists the lines.
    pub fn load(&mut self, properties: &str) -> Result<&mut Config> {
        self.load_bytes(properties.as_bytes())
    }

    /// The same for a file as it is stored. Only its comments may hold bytes that are not UTF-8.
    pub fn load_bytes(&mut self, properties: &[u8]) -> Result<&mut Config> {
        *self = file::load(self, properties)?;
        Ok(self)
    }

    /// Sets the options that the environment names: `NAMESRV_ADDR`, and `ULLAGE_` before any option's name, as in
    /// `ULLAGE_GROUP`. Other variables and empty ones are left alone. On an error nothing is set.
    pub fn load_environment(&mut self) -> Result<&mut Config> {
        self.load_variables(std::env::vars_os().collect())
    }

    fn load_variables(&mut self, variables: BTreeMap<OsString, OsString>) -> Result<&mut Config> {
        let mut loaded = self.clone();
        // In the order of their names, so ours come after Java's and win.
        for (variable, value) in &variables {
            let variable = variable.to_string_lossy();
            let name = variable
                .strip_prefix(VARIABLE_PREFIX)
                .or((variable == JAVAS_VARIABLE).then_some("name_servers"));
            let Some(name) = name.filter(|name| !value.is_empty() && option_named(name).is_ok()) else {
                continue;
            };
            let value = value.to_str().ok_or_else(|| invalid("it is not UTF-8".into()));
            value.and_then(|value| loaded.set(name, value)).map_err(|error| error.during(&variable))?;
        }
        *self = loaded;
        Ok(self)
    }

    /// What holds for one kind of client; with none, for an admin. It fails if no name server is given.
    pub(crate) fn for_role(&self, role: Option<Role>) -> Result<Config> {
        let mut own = Config { of_roles: BTreeMap::new(), ..self.clone() };
        if let Some(group) = self.spare_group.as_ref().filter(|_| !self.was_given("group")) {
            own.store(names::row("group"), group)?;
        }
        for ((_, name), text) in
            self.of_roles.iter().filter(|((of, _), _)| role.is_none_or(|role| role == *of))
        {
            own.store(names::row(name), text)?;
        }
        if let Some(instance) =
            kinds::cloud_instance(self.get("name_servers")?).filter(|_| own.options.namespace.is_empty())
        {
            own.store(names::row("namespace"), instance)?;
        }
        if own.options.name_servers.is_empty() && own.options.name_servers_url.is_none() {
            return Err(invalid("the option name_servers is required".into()));
        }
        Ok(own)
    }

    /// Sets an option of a handle that is running, and returns its name as the table has it.
    pub(crate) fn set_live(&mut self, name: &str, value: &str) -> Result<&'static str> {
        let (row, role) = option_named(name)?;
        if !row.traits.contains(&Trait::Live) {
            return Err(invalid(format!("{} cannot change while running", row.name)));
        }
        self.set(if role.is_some() { row.name } else { name }, value).map(|_| row.name)
    }

    pub(crate) fn was_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    fn follow_setting(&mut self, name: &str, meaning: Meaning, text: &str) -> Result<()> {
        match meaning {
            Meaning::Is(option) => self.store(names::row(option), text)?,
            Meaning::GroupOf(role) => {
                self.store_for(role, names::row("group"), text)?;
                self.spare_group = Some(text.into());
            }
            Meaning::Paired(half) => {
                let mut pairs = self.pairs.clone();
                let value =
                    pairs.set(half, text).ok_or_else(|| invalid(format!("{name} must be true or false")))?;
                self.store(names::row(half.option()), &value)?;
                self.pairs = pairs;
            }
            Meaning::BatchBytes if text == "-1" => self.unset(names::row("send_batch_max_bytes")),
            Meaning::BatchBytes => {
                self.store(names::row("batch_max_bytes"), text)?;
                if self.options.batch_max_bytes > 0 {
                    self.store(names::row("send_batch_max_bytes"), text)?;
                }
            }
            Meaning::Ignored(_) => {}
            Meaning::Only(values, _) if values.iter().any(|value| value.eq_ignore_ascii_case(text)) => {}
            // The value is not quoted, since it may be a password.
            Meaning::Only(_, advice) => return Err(invalid(format!("{name} cannot be followed: {advice}"))),
        }
        Ok(())
    }

    fn store(&mut self, row: &'static Row, text: &str) -> Result<()> {
        row.parse_into(&mut self.options, text)?;
        if let Some([access_key, secret_key, token]) = self.options.credentials.take() {
            // All or nothing, like any other value.
            let mut changed = self.clone();
            changed
                .set("access_key", &access_key)?
                .set("secret_key", &secret_key)?
                .set("security_token", &token)?;
            *self = changed;
        }
        if RIVALS.contains(&row.name) && !text.is_empty() {
            RIVALS.into_iter().filter(|name| *name != row.name).for_each(|name| self.unset(names::row(name)));
        }
        self.of_roles.retain(|(_, name), _| *name != row.name);
        self.given.insert(row.name, text.into());
        Ok(())
    }

    fn store_for(&mut self, role: Role, row: &'static Row, text: &str) -> Result<()> {
        row.parse_into(&mut self.options.clone(), text)?;
        self.of_roles.insert((role, row.name), text.into());
        Ok(())
    }

    fn unset(&mut self, row: &'static Row) {
        (row.store)(&mut self.options, row.default);
        self.given.remove(row.name);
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
    fn parse_into(&self, options: &mut Options, text: &str) -> Result<()> {
        if self.name == "group" {
            crate::names::check_group(text)?;
        }
        if text.len() > VALUE_MAX_BYTES {
            return Err(invalid(format!(
                "the value of {} is longer than {VALUE_MAX_BYTES} bytes",
                self.name
            )));
        }
        (self.store)(options, text).ok_or_else(|| {
            invalid(format!(
                "{} cannot be {:?}: it must be {}",
                self.name,
                self.show(text),
                (self.describe)()
            ))
        })
    }

    fn show<'a>(&self, text: &'a str) -> &'a str {
        if self.traits.contains(&Trait::Secret) && !text.is_empty() { "***" } else { text }
    }
}

#[cfg(any(fuzzing, all(test, feature = "mock")))]
pub(crate) fn option_names() -> impl Iterator<Item = &'static str> {
    names::all().map(|(name, _)| name)
}

/// The option behind a name, and the one kind of client that the name is for.
fn option_named(name: &str) -> Result<(&'static Row, Option<Role>)> {
    match names::find(name).ok_or_else(|| unknown(name))? {
        (Named::Setting(Meaning::BatchBytes), _) => Ok((names::row("batch_max_bytes"), None)),
        (Named::Option { row, .. }, role) => Ok((row, role)),
        (Named::Setting(Meaning::Is(option)), _) => Ok((names::row(option), None)),
        (Named::Setting(Meaning::GroupOf(role)), _) => Ok((names::row("group"), Some(role))),
        (Named::Setting(Meaning::Paired(half)), _) => Ok((names::row(half.option()), None)),
        (Named::Setting(_), _) => {
            Err(invalid(format!("{} is a setting of Java's that has no option here", name.trim())))
        }
    }
}

fn unknown(name: &str) -> Error {
    let suggestion =
        names::nearest(name).map_or(String::new(), |nearest| format!("; did you mean {nearest}?"));
    invalid(format!("unknown option {:?}{suggestion}", name.trim()))
}

fn invalid(why: String) -> Error {
    Error::new(ErrorCode::InvalidOption, why)
}
