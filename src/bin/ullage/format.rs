//! A message as a line of output.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use ullage::Message;

use crate::listing::exact_time_of;
use crate::terminal;

#[derive(Clone, Copy)]
pub enum Format {
    /// The body alone.
    Text,
    /// Its place, times, id, tag and keys, and then its body.
    Long,
    Json,
    Nothing,
}

impl Format {
    pub fn push(self, out: &mut Vec<u8>, message: &Message) {
        match self {
            Format::Text => terminal::push_line(out, message.body()),
            Format::Long => terminal::push_line(out, &[heading(message).as_bytes(), message.body()].concat()),
            Format::Json => terminal::push_json_line(out, &Object::of(message)),
            Format::Nothing => {}
        }
    }
}

fn heading(message: &Message) -> String {
    let optional =
        |name, value: Option<Cow<'_, str>>| value.map(|it| format!(" {name}={it}")).unwrap_or_default();
    format!(
        "{}:{} offset={} born={} stored={} id={}{}{}  ",
        message.queue().broker,
        message.queue().id,
        message.offset(),
        exact_time_of(message.born_ms()),
        exact_time_of(message.stored_ms()),
        message.id(),
        optional("tags", message.tags()),
        optional("keys", message.keys())
    )
}

#[derive(Serialize)]
struct Object<'a> {
    topic: &'a str,
    broker: &'a str,
    queue: i32,
    offset: i64,
    id: Cow<'a, str>,
    tags: Option<Cow<'a, str>>,
    keys: Option<Cow<'a, str>>,
    attempt: u32,
    born_ms: i64,
    stored_ms: i64,
    properties: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Object<'_> {
    fn of(message: &Message) -> Object<'_> {
        let body = str::from_utf8(message.body()).ok();
        Object {
            topic: message.topic(),
            broker: &message.queue().broker,
            queue: message.queue().id,
            offset: message.offset(),
            id: message.id(),
            tags: message.tags(),
            keys: message.keys(),
            attempt: message.attempt(),
            born_ms: message.born_ms(),
            stored_ms: message.stored_ms(),
            properties: message.properties().collect(),
            body,
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(message.body())),
        }
    }
}
