//! The remoting protocol: bytes to typed requests, replies and records, and back.

pub(crate) mod bodies;
pub(crate) mod codec;
pub(crate) mod codes;
pub(crate) mod fastjson;
pub(crate) mod filter;
pub(crate) mod flatten;
mod frame;
pub(crate) mod group;
mod header;
mod lz4;
pub(crate) mod offsets;
pub(crate) mod order_config;
mod outbound;
pub(crate) mod pop;
pub(crate) mod properties;
pub(crate) mod pull;
mod reader;
pub(crate) mod recall;
pub(crate) mod record;
pub(crate) mod reply;
pub(crate) mod reports;
pub(crate) mod send;
pub(crate) mod send_back;
mod signer;
pub(crate) mod sql;
pub(crate) mod trace;
pub(crate) mod trace_reading;
pub(crate) mod transaction;
mod zlib;

pub(crate) use frame::Frame;
pub(crate) use header::{Header, HeaderFormat};
pub(crate) use outbound::Outbound;
#[cfg(any(test, feature = "mock"))]
pub(crate) use reader::Step;
pub(crate) use reader::{FRAME_MAX_BYTES, FrameReader, Inbound};
pub(crate) use signer::Signer;

use crate::error::{Error, ErrorCode};

fn malformed(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::Protocol, why)
}

/// Java's `String.hashCode`, which brokers filter tags by and producers shard keys by.
pub(crate) fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit)))
}

/// Reads fields off the front of a slice.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline]
    fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn after_u16_length(&mut self) -> Option<&'a [u8]> {
        let len = self.u16()?;
        self.take(usize::from(len))
    }

    #[inline]
    fn after_i32_length(&mut self) -> Option<&'a [u8]> {
        let len = self.i32()?;
        self.take(usize::try_from(len).ok()?)
    }
}

#[cfg(test)]
#[test]
fn java_hash_runs_over_utf16_units() {
    assert_eq!(java_hash("TagA"), 2598919);
    assert_eq!(java_hash("order-1"), -1207111310);
    assert_eq!(java_hash("😀"), 0xD83D * 31 + 0xDE00);
}
