//! One master's standing, and how many requests it is trusted with at once.

use std::time::Duration;

use crate::config::Options;
use crate::error::{Error, ErrorCode};
use crate::events::REPEAT_AFTER;
use crate::time::{Time, back_off, ms};

const AVOID_FIRST: Duration = ms(250);
const AVOID_LONGEST: Duration = ms(3000);
/// A pause for garbage collection makes one round slow, and is no reason to leave.
const SLOW_ROUNDS: u32 = 2;
const WINDOW_FIRST: u32 = 16;
const WINDOW_LEAST: u32 = 4;
/// A stock broker drops a send that has been queued for 200 ms.
const QUEUEING_LIMIT: Duration = ms(80);
/// Keeps large messages from spending their deadlines behind one another.
const IN_FLIGHT_MAX_BYTES: usize = 2 << 20;
/// The bytes in flight up to which messages share requests. It grows only while they are stored promptly, since on a
/// slow path requests that are large from the start would time out.
const SHARING_WINDOW_FIRST: usize = 16 << 10;
const SHARING_WINDOW_LEAST: usize = 2 << 10;
/// A shared request is a copy made on the I/O thread, and an allocator keeps each thread's freed memory apart.
const SHARING_PART_OF_BUFFER: usize = 16;
/// If their requests fail, this many can still be sent one by one in the time that they have left.
const PASSENGERS_MAX: usize = 2048;
/// How long a failure counts against health when nothing but the next send would show that it is over.
pub(super) const FAILURE_COUNTS_FOR: Duration = ms(30_000);

/// Better first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    #[default]
    Good,
    /// It answered a probe, and one send will tell the rest.
    OnTrial,
    /// Slow, busy or failing.
    Poor,
    Silent,
}

pub(super) struct Broker {
    standing: Standing,
    /// Setbacks since the last good send.
    setbacks: u32,
    /// When it was last marked down. Sends made before that tell nothing new.
    marked_down: Time,
    /// Why it was. None if it was only slow.
    last_failure: Option<Error>,
    /// When the application was last told that it is avoided, and whether that is still the last news.
    reported: Time,
    is_reported_avoided: bool,
    slow_rounds: u32,
    last_slow: Time,
    window: u32,
    narrowed: Time,
    quickest: Duration,
    in_flight: u32,
    in_flight_bytes: usize,
    /// The messages in flight that share another's request.
    passengers: usize,
    sharing_window: usize,
    /// The last reply, or the first request since there was none in flight.
    progressed: Time,
    /// The ordinal of its release, once it has answered on this connection.
    pub version: Option<i32>,
    pub wants_version: bool,
    pub probe_error: Option<Error>,
    pub probing: bool,
    /// Why it has dropped one-way sends, and until when that counts.
    pub denial: Option<(Error, Time)>,
    /// The one-way messages that no probe has followed yet, and when the first was written.
    pub unconfirmed: Vec<u64>,
    pub unconfirmed_since: Time,
}

impl Default for Broker {
    fn default() -> Broker {
        Broker {
            standing: Standing::Good,
            setbacks: 0,
            marked_down: Time::ZERO,
            last_failure: None,
            reported: Time::ZERO,
            is_reported_avoided: false,
            slow_rounds: 0,
            last_slow: Time::ZERO,
            window: WINDOW_FIRST,
            narrowed: Time::ZERO,
            quickest: Duration::MAX,
            in_flight: 0,
            in_flight_bytes: 0,
            passengers: 0,
            sharing_window: SHARING_WINDOW_FIRST,
            progressed: Time::ZERO,
            version: None,
            wants_version: false,
            probe_error: None,
            probing: false,
            denial: None,
            unconfirmed: Vec::new(),
            unconfirmed_since: Time::ZERO,
        }
    }
}

impl Broker {
    /// How a send that is free to choose should see this broker.
    pub fn standing(&self, options: &Options, now: Time) -> Standing {
        match self.standing {
            _ if !options.send_fault_avoidance => Standing::Good,
            _ if now >= self.stalls_at(options) => Standing::Silent,
            Standing::OnTrial if self.in_flight == 0 => Standing::Good,
            standing => standing,
        }
    }

    pub fn is_avoided(&self, options: &Options, now: Time) -> bool {
        self.standing(options, now) >= Standing::Poor
    }

    /// When it counts as silent, though the requests in flight have time left.
    pub fn stalls_at(&self, options: &Options) -> Time {
        if self.in_flight == 0 { Time::NEVER } else { self.progressed + options.send_slow_ms * SLOW_ROUNDS }
    }

    pub fn probe_at(&self) -> Time {
        match self.standing {
            Standing::Good | Standing::OnTrial => Time::NEVER,
            Standing::Poor | Standing::Silent => {
                self.marked_down + back_off(self.setbacks, AVOID_FIRST, AVOID_LONGEST)
            }
        }
    }

    /// What is wrong with it, if anything.
    pub fn trouble(&self, address: &str, options: &Options, now: Time) -> Option<Error> {
        let is_current = options.send_fault_avoidance || now < self.marked_down + FAILURE_COUNTS_FOR;
        (self.standing >= Standing::Poor && is_current)
            .then(|| self.cause(address, options))
            .or_else(|| self.denial_at(now).cloned())
    }

    fn denial_at(&self, now: Time) -> Option<&Error> {
        self.denial.as_ref().filter(|(_, until)| now < *until).map(|(error, _)| error)
    }

    fn cause(&self, address: &str, options: &Options) -> Error {
        self.last_failure.clone().unwrap_or_else(|| {
            let limit = options.send_slow_ms.as_millis();
            Error::new(ErrorCode::BrokerBusy, format!("{address} takes over {limit} ms to store a message"))
        })
    }

    pub fn is_unusable(&self, address: &str, options: &Options, now: Time) -> bool {
        self.denial_at(now).is_some()
            || (self.standing == Standing::Silent && self.trouble(address, options, now).is_some())
    }

    /// A line for the log, if sends have begun or ceased to steer around it. One that flaps is reported seldom.
    #[inline]
    pub fn take_news(&mut self, address: &str, options: &Options, now: Time) -> Option<String> {
        if self.is_reported_avoided {
            self.is_reported_avoided = self.standing != Standing::Good;
            return (!self.is_reported_avoided).then(|| format!("{address} takes its share of sends again"));
        }
        if self.standing < Standing::Poor
            || !options.send_fault_avoidance
            || now < self.reported + REPEAT_AFTER
        {
            return None;
        }
        self.is_reported_avoided = true;
        self.reported = now;
        Some(format!("sends steer around {address}: {}", self.cause(address, options)))
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && !self.probing && self.unconfirmed.is_empty()
    }

    pub fn has_room(&self, options: &Options) -> bool {
        // While messages may still share a request, the window counts requests. After that it counts messages, so
        // that no fewer are in flight than if each went alone.
        let counted = self.in_flight as usize + if self.sharing_bytes() == 0 { self.passengers } else { 0 };
        counted < self.window.min(options.send_in_flight_max) as usize
            && self.in_flight_bytes < IN_FLIGHT_MAX_BYTES
    }

    /// How large a shared request may be now.
    pub fn sharing_bytes(&self) -> usize {
        let has_room = self.in_flight_bytes < self.sharing_window && self.passengers < PASSENGERS_MAX;
        if has_room { self.sharing_window / 2 } else { 0 }
    }

    pub fn begin(&mut self, bytes: usize, passengers: usize, now: Time) {
        if self.in_flight == 0 {
            self.progressed = now;
        }
        self.in_flight += 1;
        self.in_flight_bytes += bytes;
        self.passengers += passengers;
    }

    pub fn end(&mut self, bytes: usize, passengers: usize) {
        self.in_flight -= 1;
        self.in_flight_bytes -= bytes;
        self.passengers -= passengers;
    }

    pub fn heard(&mut self, version: i32, now: Time) {
        self.version = Some(version);
        self.progressed = now;
        self.probe_error = None;
    }

    /// A send of `bytes` made at `sent` was stored.
    pub fn stored(&mut self, bytes: usize, sent: Time, options: &Options, now: Time) {
        let latency = now - sent;
        // With so few in flight, the time is the path's and not a queue's.
        let is_unloaded = self.window == WINDOW_LEAST && sent >= self.narrowed;
        self.quickest = if is_unloaded { latency } else { latency.min(self.quickest) };
        if latency - self.quickest > QUEUEING_LIMIT {
            self.narrow(sent, now);
        } else if latency - self.quickest < QUEUEING_LIMIT / 2 {
            self.widen(bytes, options);
        }
        if latency < options.send_slow_ms {
            self.slow_rounds = 0;
            self.recover(sent);
        } else if sent >= self.last_slow {
            self.slow_rounds = self.slow_rounds.saturating_add(1);
            self.last_slow = now;
            if self.slow_rounds >= SLOW_ROUNDS || self.standing != Standing::Good {
                self.mark_down(Standing::Poor, None, sent, now);
            }
        }
    }

    pub fn recover(&mut self, sent: Time) {
        if sent >= self.marked_down {
            self.standing = Standing::Good;
            self.setbacks = 0;
        }
    }

    pub fn mark_down(&mut self, standing: Standing, cause: Option<&Error>, sent: Time, now: Time) {
        if sent >= self.marked_down {
            self.standing = standing;
            self.setbacks = self.setbacks.saturating_add(1);
            self.marked_down = now;
            self.last_failure = cause.cloned();
            self.narrow(sent, now);
        }
    }

    pub fn pass_probe(&mut self, sent: Time) {
        if sent >= self.marked_down {
            self.standing = self.standing.min(Standing::OnTrial);
        }
    }

    /// A window that is mostly unused has not been tested.
    fn widen(&mut self, stored_bytes: usize, options: &Options) {
        if self.in_flight >= self.window / 2 {
            self.window = (self.window + 1).min(options.send_in_flight_max.max(WINDOW_LEAST));
        }
        if self.in_flight_bytes + stored_bytes >= self.sharing_window / 2 {
            let most = options.send_buffer_bytes / SHARING_PART_OF_BUFFER;
            self.sharing_window = (self.sharing_window + stored_bytes)
                .min(most.clamp(SHARING_WINDOW_FIRST, IN_FLIGHT_MAX_BYTES));
        }
    }

    fn narrow(&mut self, sent: Time, now: Time) {
        if sent >= self.narrowed {
            self.window = (self.window / 2).max(WINDOW_LEAST);
            self.sharing_window = (self.sharing_window / 2).max(SHARING_WINDOW_LEAST);
            self.narrowed = now;
        }
    }
}
