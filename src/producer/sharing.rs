//! Which waiting messages may share a request, so that each is stored just as it would have been alone.
//!
//! A broker treats a batch differently from a single send. It skips checks, heeds no property of an entry, and gives
//! all entries one time of birth. So only ordinary messages of one millisecond share, and only on a master that has
//! lately stored one like them that came alone.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::parcel::Parcel;
use crate::machine::Address;
use crate::time::{Time, ms};
use crate::wire::Frame;
use crate::wire::properties;
use crate::wire::send::properties_that_a_batch_misses;

/// The ordinal of 4.9.3, the oldest release whose batches were compared with its single sends.
const FIRST_VERSION: i32 = 399;
/// How long a message that was stored alone speaks for others, and so how late a change on the broker is noticed.
const PASS_LASTS: Duration = ms(10_000);
const RENEWAL_SPACING: Duration = ms(1000);
/// How long messages go alone to a master that has refused a shared request.
const PAUSE: Duration = ms(30_000);
/// Looking for a repeated name takes the square of this.
const PROPERTIES_MAX: usize = 32;

/// Whether a message may share. One that asks for more is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    WithKeys,
    /// A compacted topic refuses such a message alone. From a batch it takes it, and then drops it.
    WithoutKeys,
    Never,
}

impl Sharing {
    /// For a message that is neither delayed nor compressed. `own` are the properties that its sender named.
    pub fn of(own: &[u8], keys: &str) -> Sharing {
        // A broker acts on its own names, of which the newer ones begin with an underscore, and drops repeats.
        let is_ordinary = |(index, (name, _)): (usize, (&[u8], &[u8]))| {
            index < PROPERTIES_MAX
                && properties::is_users(name)
                && !name.starts_with(b"_")
                && properties::iter(own).take(index).all(|earlier| earlier.0 != name)
        };
        if !properties::iter(own).enumerate().all(is_ordinary) {
            Sharing::Never
        } else if keys.chars().any(char::is_alphanumeric) {
            Sharing::WithKeys
        } else if keys.is_empty() {
            Sharing::WithoutKeys
        } else {
            // A broker may or may not count such keys as blank, so its answer shows nothing for other messages.
            Sharing::Never
        }
    }
}

/// What one master has shown that it does with a topic's messages.
#[derive(Default)]
pub(super) struct Pass {
    /// The properties that it adds to a message that comes alone, and not to one in a batch.
    pub stamp: Arc<str>,
    /// It holds for messages that were accepted before these times.
    with_keys_until: Time,
    without_keys_until: Time,
    paused_until: Time,
}

impl Pass {
    pub fn admits(&self, parcel: &Parcel) -> bool {
        parcel.accepted < self.until(parcel.sharing)
            && parcel.stamp.as_ref().is_none_or(|stamp| *stamp == self.stamp)
    }

    fn until(&self, sharing: Sharing) -> Time {
        match sharing {
            Sharing::WithKeys => self.with_keys_until,
            Sharing::WithoutKeys => self.without_keys_until,
            Sharing::Never => Time::ZERO,
        }
    }
}

/// A topic's, by master.
#[derive(Default)]
pub(super) struct Passes(FxHashMap<Address, Pass>);

impl Passes {
    pub fn get(&self, address: &Address) -> Option<&Pass> {
        self.0.get(address)
    }

    /// Takes note that a master has stored a message that came alone.
    pub fn grant<'a>(
        &mut self,
        (reply, address): (&Frame, &Address),
        sharing: Sharing,
        cluster: impl FnOnce() -> Option<&'a str>,
        now: Time,
    ) {
        let until = now + PASS_LASTS;
        let is_settled =
            |pass: &Pass| now < pass.paused_until || until < pass.until(sharing) + RENEWAL_SPACING;
        if sharing == Sharing::Never
            || reply.header.version < FIRST_VERSION
            || self.0.get(address).is_some_and(is_settled)
        {
            return;
        }
        let Some(stamp) = cluster().and_then(|cluster| properties_that_a_batch_misses(reply, cluster)) else {
            return;
        };
        let pass = self.0.entry(address.clone()).or_default();
        pass.stamp = stamp.into();
        pass.with_keys_until = until;
        if sharing == Sharing::WithoutKeys {
            pass.without_keys_until = until;
        }
    }

    pub fn pause(&mut self, address: &Address, now: Time) {
        self.0.insert(address.clone(), Pass { paused_until: now + PAUSE, ..Pass::default() });
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Address) -> bool) {
        self.0.retain(|address, _| is_kept(address));
    }
}
