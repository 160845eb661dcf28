//! Queues, offsets and times, as they are typed.

use std::fmt;
use std::str::FromStr;

use ullage::{Position, Queue, for_command_line};

/// Numbers of these lengths are times: Unix milliseconds, and yyyyMMddHHmmss.
const TIME_DIGITS: [usize; 2] = [13, 14];
const TIMES: &str =
    "2026-01-31T08:00:00Z (the zone is required), Unix milliseconds, or yyyyMMddHHmmss in local time";

/// `BROKER:ID`, a queue of the command's topic.
#[derive(Clone)]
pub struct QueueName {
    pub broker: String,
    pub id: i32,
}

impl QueueName {
    pub fn of(&self, topic: &str) -> Queue {
        Queue::new(topic, &self.broker, self.id)
    }
}

impl FromStr for QueueName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<QueueName, &'static str> {
        let name = text.rsplit_once(':').and_then(|(broker, id)| {
            Some(QueueName { broker: broker.trim().into(), id: id.trim().parse().ok()? })
        });
        let name = name.filter(|name| !name.broker.is_empty() && name.id >= 0);
        name.ok_or("expected a broker's name and a queue's number, such as broker-a:0")
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.broker, self.id)
    }
}

pub fn position(text: &str) -> Result<Position, String> {
    let text = text.trim();
    match text.parse() {
        Ok(offset @ 0..) if !TIME_DIGITS.contains(&text.len()) => Ok(Position::Offset(offset)),
        _ => for_command_line::position(text)
            .map_err(|_| format!("expected first, last, an offset, or a time: {TIMES}")),
    }
}

pub fn time_ms(text: &str) -> Result<i64, String> {
    match position(text) {
        Ok(Position::Time(time_ms)) => Ok(time_ms),
        _ => Err(format!("expected a time: {TIMES}")),
    }
}

/// `BROKER:ID=OFFSET`.
pub fn queue_at_offset(text: &str) -> Result<(QueueName, i64), &'static str> {
    let place =
        text.rsplit_once('=').and_then(|(queue, at)| Some((queue.parse().ok()?, at.trim().parse().ok()?)));
    place.ok_or("expected BROKER:ID=OFFSET, such as broker-a:0=42")
}

#[cfg(test)]
#[test]
fn a_number_is_an_offset_unless_it_is_as_long_as_a_time() {
    assert_eq!(position(" 42 "), Ok(Position::Offset(42)));
    assert_eq!(position("1800000000000"), Ok(Position::Time(1_800_000_000_000)));
    assert_eq!(position("FIRST"), Ok(Position::First));
    assert!(position("-1").is_err() && time_ms("42").is_err());
}
