//! Stored records, as pull replies carry them.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use super::{Cursor, malformed, properties};
use crate::error::{Error, ErrorCode, Result};

pub(crate) const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Differs only in having two bytes for the topic's length.
pub(crate) const MAGIC_V2: u32 = 0xDAA3_20AB;
pub(crate) const BORN_HOST_V6: i32 = 0x10;
pub(crate) const STORE_HOST_V6: i32 = 0x20;
/// Bits of `sysFlag`. A record with both holds a whole batch.
pub(crate) const NEEDS_UNWRAPPING: i32 = 0x40;
pub(crate) const BATCH: i32 = 0x80;
pub(super) const CRC_AT: usize = 8;
pub(super) const FLAG_AT: usize = 16;
pub(super) const QUEUE_OFFSET_AT: usize = 20;
pub(super) const SYS_FLAG_AT: usize = 36;
const BORN_HOST_AT: usize = 48;
/// A record with no body, topic or properties.
pub(crate) const MIN_BYTES: usize = 91;
/// Enough of a record for [`Head::parse`].
pub(crate) const HEAD_MAX_BYTES: usize = 108;

/// What precedes a record's body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head<'a> {
    pub size: usize,
    magic: u32,
    crc: u32,
    pub queue_id: i32,
    pub flag: i32,
    pub queue_offset: i64,
    pub commit_log_offset: i64,
    pub sys_flag: i32,
    pub born_ms: i64,
    pub store_ms: i64,
    /// These two are an address and a port.
    pub born_host: &'a [u8],
    pub store_host: &'a [u8],
    pub reconsume_times: i32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub head: Head<'a>,
    /// As stored, so perhaps compressed.
    pub body: &'a [u8],
    pub topic: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> Head<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Head<'a>> {
        Head::read(&mut Cursor(bytes)).ok_or_else(|| malformed("a record has a bad size or magic number"))
    }

    // Most callers want one field, and the rest then costs nothing.
    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>) -> Option<Head<'a>> {
        // With their length known, these fields need no check of their own.
        let mut fixed = Cursor(cursor.take(BORN_HOST_AT)?);
        let (size, magic) = (usize::try_from(fixed.i32()?).ok()?, fixed.i32()? as u32);
        if size < MIN_BYTES || !matches!(magic, MAGIC_V1 | MAGIC_V2) {
            return None;
        }
        let (crc, queue_id, flag) = (fixed.i32()? as u32, fixed.i32()?, fixed.i32()?);
        let (queue_offset, commit_log_offset, sys_flag) = (fixed.i64()?, fixed.i64()?, fixed.i32()?);
        let host_len = |v6: i32| if sys_flag & v6 == 0 { 8 } else { 20 };
        let (born_ms, born_host) = (fixed.i64()?, cursor.take(host_len(BORN_HOST_V6))?);
        let (store_ms, store_host) = (cursor.i64()?, cursor.take(host_len(STORE_HOST_V6))?);
        let (reconsume_times, _transaction_offset) = (cursor.i32()?, cursor.i64()?);
        Some(Head {
            size,
            magic,
            crc,
            queue_id,
            flag,
            queue_offset,
            commit_log_offset,
            sys_flag,
            born_ms,
            store_ms,
            born_host,
            store_host,
            reconsume_times,
        })
    }

    pub(super) fn len(&self) -> usize {
        head_len(self.sys_flag)
    }

    pub(super) fn topic_length_bytes(&self) -> usize {
        if self.magic == MAGIC_V1 { 1 } else { 2 }
    }

    #[inline]
    pub fn holds_batch(&self) -> bool {
        self.sys_flag & (BATCH | NEEDS_UNWRAPPING) == BATCH | NEEDS_UNWRAPPING
    }

    /// Whether it is an entry of a stored batch, and so no record that the broker has.
    pub fn is_of_batch(&self) -> bool {
        self.sys_flag & BATCH != 0
    }

    /// The id that says where the record lies.
    pub fn offset_message_id(&self) -> String {
        upper_hex(self.store_host.iter().chain(&self.commit_log_offset.to_be_bytes()))
    }
}

impl<'a> Record<'a> {
    /// Parses the record at the front of `bytes`.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Record<'a>> {
        let mut cursor = Cursor(bytes.get(..usize::try_from(Cursor(bytes).i32()?).ok()?)?);
        let head = Head::read(&mut cursor)?;
        let body = cursor.after_i32_length()?;
        let topic = if head.magic == MAGIC_V1 {
            let [len] = cursor.array()?;
            cursor.take(usize::from(len))?
        } else {
            cursor.after_u16_length()?
        };
        Some(Record { head, body, topic, properties: cursor.after_u16_length()? })
    }

    /// The topic that the message was sent to, also in a retry or a dead letter.
    pub fn first_topic(&self) -> &'a [u8] {
        properties::retried_topic(self.properties).unwrap_or(self.topic)
    }

    /// How many attempts at the message failed before this copy was stored.
    #[inline]
    pub fn failed_attempts(&self) -> u32 {
        let counted = self.head.reconsume_times.max(0) as u32;
        // The broker counts the replay of a dead letter as one more.
        let dead_after = || str::from_utf8(properties::get(self.properties, properties::DEAD_AFTER)?).ok();
        let was_replayed = counted > 0
            && dead_after().and_then(|text| text.parse::<u32>().ok()).is_some_and(|made| made < counted);
        counted - u32::from(was_replayed)
    }

    pub fn crc_matches(&self) -> bool {
        body_crc(self.body) == self.head.crc
    }
}

/// The start of a record that is known to parse. Each of the fields that every delivery needs is read on its own,
/// which spares the processor the record's end.
#[derive(Clone, Copy)]
pub(crate) struct Glance<'a>(pub &'a [u8]);

impl<'a> Glance<'a> {
    #[inline]
    fn array_at<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("the record was parsed")
    }

    #[inline]
    pub fn queue_offset(self) -> i64 {
        i64::from_be_bytes(self.array_at(QUEUE_OFFSET_AT))
    }

    #[inline]
    pub fn sys_flag(self) -> i32 {
        i32::from_be_bytes(self.array_at(SYS_FLAG_AT))
    }

    /// As stored, so perhaps compressed.
    #[inline(always)]
    pub fn body(self) -> &'a [u8] {
        let length_at = head_len(self.sys_flag());
        &self.0[length_at + 4..][..u32::from_be_bytes(self.array_at(length_at)) as usize]
    }

    #[inline]
    pub fn crc_matches(self) -> bool {
        body_crc(self.body()) == u32::from_be_bytes(self.array_at(CRC_AT))
    }
}

#[inline]
fn head_len(sys_flag: i32) -> usize {
    let shortfall = |v6: i32| if sys_flag & v6 == 0 { 12 } else { 0 };
    HEAD_MAX_BYTES - shortfall(BORN_HOST_V6) - shortfall(STORE_HOST_V6)
}

/// The queue offset that each record of a pull reply states. Quicker than parsing the records.
pub(crate) fn stated_offsets(mut bytes: &[u8]) -> impl Iterator<Item = i64> {
    std::iter::from_fn(move || {
        let size = usize::try_from(Cursor(bytes).i32()?).ok().filter(|size| *size >= MIN_BYTES)?;
        let (record, rest) = bytes.split_at_checked(size)?;
        bytes = rest;
        Cursor(&record[QUEUE_OFFSET_AT..]).i64()
    })
}

/// Reads one of a head's hosts.
pub(crate) fn socket_address(host: &[u8]) -> SocketAddr {
    let (address, port) = host.split_last_chunk().expect("a host ends with its port");
    let ip = match <[u8; 4]>::try_from(address) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(address).expect("an address has 4 or 16 bytes")),
    };
    SocketAddr::new(ip, u32::from_be_bytes(*port) as u16)
}

/// The broker's `host:port`, and the place in its commit log, from an offset id that a user gave.
pub(crate) fn parse_offset_id(id: &str) -> Result<(String, i64)> {
    let parse = || {
        let is_well_formed = [32, 56].contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit());
        let pairs = is_well_formed.then(|| (0..id.len()).step_by(2))?;
        let bytes: Vec<u8> = pairs.filter_map(|at| u8::from_str_radix(&id[at..at + 2], 16).ok()).collect();
        let (host, offset) = bytes.split_last_chunk()?;
        Some((socket_address(host).to_string(), i64::from_be_bytes(*offset))).filter(|it| it.1 >= 0)
    };
    let why = "an offset id has 32 or 56 hexadecimal digits: a broker's address, and a place in its log";
    parse().ok_or_else(|| Error::new(ErrorCode::InvalidArgument, why))
}

/// The place in the commit log that an offset id names.
pub(crate) fn commit_log_offset_in(offset_id: &str) -> Option<i64> {
    i64::from_str_radix(offset_id.get(offset_id.len().checked_sub(16)?..)?, 16).ok()
}

#[inline]
pub(crate) fn body_crc(stored_body: &[u8]) -> u32 {
    crc32fast::hash(stored_body) & 0x7FFF_FFFF
}

pub(crate) fn upper_hex<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> String {
    bytes.into_iter().fold(String::with_capacity(32), |mut text, byte| {
        let _ = write!(text, "{byte:02X}");
        text
    })
}

/// A record to be written, as a broker would.
#[derive(Clone, Debug)]
pub(crate) struct NewRecord<'a> {
    pub topic: &'a str,
    pub queue_id: i32,
    pub queue_offset: i64,
    pub commit_log_offset: i64,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_ms: i64,
    pub born_host: SocketAddr,
    pub store_ms: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

impl NewRecord<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let long_topic = self.topic.len() > 127;
        let v6 = |host: SocketAddr, bit| if host.is_ipv6() { bit } else { 0 };
        let hosts = v6(self.born_host, BORN_HOST_V6) | v6(self.store_host, STORE_HOST_V6);
        let mut out =
            Vec::with_capacity(MIN_BYTES + self.body.len() + self.topic.len() + self.properties.len());
        out.put_u32(0);
        out.put_u32(if long_topic { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(body_crc(self.body));
        out.put_i32(self.queue_id);
        out.put_i32(self.flag);
        out.put_i64(self.queue_offset);
        out.put_i64(self.commit_log_offset);
        out.put_i32(self.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | hosts);
        for (time, host) in [(self.born_ms, self.born_host), (self.store_ms, self.store_host)] {
            out.put_i64(time);
            match host.ip() {
                IpAddr::V4(ip) => out.put_slice(&ip.octets()),
                IpAddr::V6(ip) => out.put_slice(&ip.octets()),
            }
            out.put_i32(i32::from(host.port()));
        }
        out.put_i32(self.reconsume_times);
        out.put_i64(0);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_uint(self.topic.len() as u64, if long_topic { 2 } else { 1 });
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties);
        let size = out.len() as u32;
        out[..4].copy_from_slice(&size.to_be_bytes());
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample<'a>(topic: &'a str, born_host: &str, store_host: &str) -> NewRecord<'a> {
        NewRecord {
            topic,
            queue_id: 3,
            queue_offset: 41,
            commit_log_offset: 0x1234,
            flag: 5,
            sys_flag: 0,
            born_ms: 1000,
            born_host: born_host.parse().unwrap(),
            store_ms: 2000,
            store_host: store_host.parse().unwrap(),
            reconsume_times: 2,
            body: b"123456789",
            properties: b"TAGS\x01a",
        }
    }

    #[test]
    fn every_mix_of_hosts_and_magic_numbers_is_read() {
        let hosts = ["127.0.0.1:1", "[::1]:1"];
        for topic in ["T".to_string(), "T".repeat(200)] {
            for (born, store) in hosts.iter().flat_map(|born| hosts.map(|store| (born, store))) {
                let bytes = sample(&topic, born, store).encode();
                let Record { head, body, topic: stored_topic, properties } = Record::parse(&bytes).unwrap();
                assert_eq!((head.queue_offset, head.store_ms, head.reconsume_times), (41, 2000, 2));
                assert_eq!(
                    (body, stored_topic, properties),
                    (&b"123456789"[..], topic.as_bytes(), &b"TAGS\x01a"[..])
                );
                assert_eq!((Glance(&bytes).body(), Glance(&bytes).queue_offset()), (body, 41));
                assert_eq!(head.offset_message_id().len(), if store == hosts[0] { 32 } else { 56 });
                assert_eq!(Head::parse(&bytes[..HEAD_MAX_BYTES.min(bytes.len())]).unwrap().size, bytes.len());
            }
        }
    }

    #[test]
    fn the_checksum_is_masked_and_notices_a_changed_body() {
        assert_eq!(body_crc(b"123456789"), 1274296614);
        let mut bytes = sample("T", "127.0.0.1:1", "127.0.0.1:1").encode();
        assert!(Record::parse(&bytes).unwrap().crc_matches() && Glance(&bytes).crc_matches());
        bytes[90] ^= 1;
        assert!(!Record::parse(&bytes).unwrap().crc_matches() && !Glance(&bytes).crc_matches());
    }

    #[test]
    fn a_record_cut_anywhere_is_refused() {
        let bytes = sample("T", "[::1]:1", "127.0.0.1:1").encode();
        assert!((0..bytes.len()).all(|len| Record::parse(&bytes[..len]).is_none()));
    }
}
