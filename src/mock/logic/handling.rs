//! A request as its handler gets it, and what the handler returns.

use std::str::FromStr;

use serde::de::DeserializeOwned;

use super::Link;
use super::codes::response;
use super::faults::Fault;
use crate::error::Error;
use crate::wire::{Frame, HeaderFormat, fastjson};

pub(super) struct Request {
    pub link: Link,
    pub frame: Frame,
    pub format: HeaderFormat,
    /// It was held, and runs again.
    pub woken: bool,
    /// When a POP or a notification that was held ends.
    pub poll_end_ms: Option<i64>,
    pub fault: Option<Fault>,
}

impl Request {
    pub fn text(&self, name: &str) -> Outcome<&str> {
        match self.frame.header.fields.get(name) {
            Some(text) => Ok(text),
            None => refuse(response::SYSTEM_ERROR, format!("the field {name} is missing")),
        }
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Outcome<T> {
        Ok(self.frame.header.fields.parse(name)?)
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        self.frame.header.fields.get(name)?.parse().ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        Ok(fastjson::from_slice(&self.frame.body)?)
    }
}

pub(super) struct Refusal {
    pub code: i32,
    pub remark: String,
}

/// As an uncaught exception is answered.
impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal { code: response::SYSTEM_ERROR, remark: error.message().into() }
    }
}

pub(super) type Outcome<T = Frame> = Result<T, Refusal>;

pub(super) fn refuse<T>(code: i32, remark: impl Into<String>) -> Outcome<T> {
    Err(Refusal { code, remark: remark.into() })
}

pub(super) fn success() -> Frame {
    Frame::response(response::SUCCESS, 0)
}
