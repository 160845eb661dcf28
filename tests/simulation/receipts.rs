//! Watches what members do with POP's receipts, from the wire alone.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::network::Wire;
use crate::mock::logic::Link;
use crate::wire::Frame;
use crate::wire::codes::request::{ACK_MESSAGE, BATCH_ACK_MESSAGE, CHANGE_MESSAGE_INVISIBLETIME};
use crate::wire::codes::response;

const ORDERED: i64 = 999;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Receipt {
    /// A change and another member's POP in one millisecond give receipts that look the same.
    member: usize,
    node: String,
    topic: String,
    queue: i64,
    offset: i64,
    pop_ms: i64,
    invisible_ms: i64,
    is_ordered: bool,
}

#[derive(Default)]
pub struct Receipts {
    /// By connection and request number.
    in_flight: BTreeMap<(Link, i32), Vec<Receipt>>,
    /// Those that were acknowledged, or may have been replaced by a change.
    spent: BTreeSet<Receipt>,
}

fn named_in(frame: &Frame, Wire { member, node, .. }: &Wire) -> Vec<Receipt> {
    let receipt = |topic: &str, [queue, offset, pop_ms, invisible_ms, revive_queue]: [i64; 5]| {
        let (node, topic, is_ordered) = (node.into(), topic.into(), revive_queue == ORDERED);
        Receipt { member: *member, node, topic, queue, offset, pop_ms, invisible_ms, is_ordered }
    };
    let fields = &frame.header.fields;
    match frame.header.code {
        ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => {
            let parts: Vec<_> = fields.get("extraInfo").unwrap().split(' ').collect();
            vec![receipt(fields.get("topic").unwrap(), [6, 7, 1, 2, 3].map(|at| parts[at].parse().unwrap()))]
        }
        BATCH_ACK_MESSAGE => {
            let (body, mut receipts): (Value, _) = (serde_json::from_slice(&frame.body).unwrap(), Vec::new());
            for ack in body["acks"].as_array().unwrap() {
                let bits = STANDARD.decode(ack["b"].as_str().unwrap()).unwrap();
                for bit in (0..bits.len() * 8).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1) {
                    let mut numbers = ["q", "so", "pt", "it", "rq"].map(|name| ack[name].as_i64().unwrap());
                    numbers[1] += bit as i64;
                    receipts.push(receipt(ack["t"].as_str().unwrap(), numbers));
                }
            }
            receipts
        }
        _ => Vec::new(),
    }
}

impl Receipts {
    /// A member sends a request.
    pub fn note_request(&mut self, link: Link, wire: &Wire, frame: &Frame) -> Result<(), String> {
        let receipts = named_in(frame, wire);
        for receipt in &receipts {
            if self.in_flight.values().any(|others| others.contains(receipt)) {
                return Err(format!("two requests are in flight for {receipt:?}"));
            }
            // An ordered message keeps its receipt through a change.
            let is_spent = !self.spent.insert(receipt.clone()) && !receipt.is_ordered;
            if is_spent && frame.header.code == CHANGE_MESSAGE_INVISIBLETIME {
                return Err(format!("a change was made blindly with {receipt:?}"));
            }
        }
        if !receipts.is_empty() {
            self.in_flight.insert((link, frame.header.opaque), receipts);
        }
        Ok(())
    }

    /// A reply is on its way to the member, or is lost.
    pub fn note_reply(&mut self, link: Link, frame: &Frame) {
        let key = frame.header.is_response().then_some((link, frame.header.opaque));
        for receipt in key.and_then(|key| self.in_flight.remove(&key)).into_iter().flatten() {
            if frame.header.code == response::SYSTEM_BUSY {
                self.spent.remove(&receipt);
            }
        }
    }

    /// No reply will come on the connection, and the member may give up waiting.
    pub fn note_loss(&mut self, link: Link) {
        self.in_flight.retain(|key, _| key.0 != link);
    }
}
