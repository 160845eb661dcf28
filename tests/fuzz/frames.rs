//! Streams of frames, and the replies and requests that are read from a frame's header.

use std::time::Duration;

use super::records::record;
use super::{Parser, Target};
use crate::consumer::{Bookmark, Mark, Probe, Stamp};
use crate::queue::Queue;
use crate::wire::pop::{self, PopReply, Receipt};
use crate::wire::record::Record;
use crate::wire::reply::Pushed;
use crate::wire::transaction::Check;
use crate::wire::{FRAME_MAX_BYTES, Frame, FrameReader, HeaderFormat, offsets};

const ADDRESS: &str = "broker:1";
const FORMATS: [HeaderFormat; 2] = [HeaderFormat::Json, HeaderFormat::Binary];

pub(super) const TARGET: Target = Target {
    name: "frames",
    parsers: &[
        // A frame's stated length is reserved, and touched only as its bytes arrive.
        Parser {
            fixed_bytes: FRAME_MAX_BYTES + super::FIXED_BYTES,
            ..Parser::new("stream", streams, stream)
        },
        // An acknowledgement has a bit for each offset of a span, and so up to 128 KiB for each of 32 receipts.
        Parser { fixed_bytes: 32 << 20, ..Parser::new("pop", pop_replies, pop_reply) },
        Parser::new("pull", pull_replies, pull_reply),
        Parser::new("offset", offset_replies, offset_reply),
        Parser::new("check", checks, check),
        Parser::new("pushed", pushed_replies, pushed_reply),
    ],
};

fn encode(frame: &Frame, format: HeaderFormat) -> Vec<u8> {
    [frame.encode_head(format), frame.body.clone()].concat()
}

/// The frames, and whether the stream was sound.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, bool) {
    let (mut reader, mut frames) = (FrameReader::default(), Vec::new());
    let is_sound = pieces.into_iter().all(|piece| {
        let mut inbound = reader.skim(piece, |_, body_len| body_len);
        inbound.copy(piece);
        reader.finish(inbound, |frame| frames.push(frame)).is_ok()
    });
    (frames, is_sound)
}

fn streams() -> Vec<Vec<u8>> {
    let frame =
        Frame::response(19, 7).text("标签", "a\"b").number("offset", 42).remark("é").body(vec![0; 20]);
    FORMATS.map(|format| encode(&frame, format).repeat(2)).into()
}

/// How the bytes arrive makes no difference, and a frame says the same after it is written and read.
fn stream(input: &[u8]) -> bool {
    let (frames, is_sound) = read([input]);
    assert_eq!(read(input.chunks(7)), (frames.clone(), is_sound));
    for frame in &frames {
        drop(frame.refusal(ADDRESS));
        let (again, _) = read([&encode(frame, HeaderFormat::Json)[..]]);
        // An empty field means the same as none.
        let fields = frame.header.fields.iter().filter(|(_, value)| !value.is_empty());
        assert!(again[0].header.fields.iter().eq(fields));
        assert_eq!((again[0].header.remark(), &again[0].body), (frame.header.remark(), &frame.body));
    }
    is_sound
}

/// Makes a frame of the line `code|name=value|...`, with the rest as its body. Unlike the wire's
/// form it states no lengths, so a field can grow and still be read.
fn frame_of(input: &[u8]) -> Frame {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let line = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let mut words = line.split('|');
    let frame = Frame::response(words.next().and_then(|code| code.parse().ok()).unwrap_or(0), 1);
    let fields = words.filter_map(|word| word.split_once('='));
    let frame = fields.fold(frame, |frame, (name, value)| match name {
        "remark" => frame.remark(value),
        _ => frame.text(name, value),
    });
    frame.body(parts.next().unwrap_or_default().to_vec())
}

fn with_record(lines: &[&str]) -> Vec<Vec<u8>> {
    lines.iter().map(|line| [line.as_bytes(), b"\n", &record(0, b"body").encode()].concat()).collect()
}

fn pop_replies() -> Vec<Vec<u8>> {
    super::texts(&[
        "0|popTime=1700000000000|invisibleTime=30000|reviveQid=3|restNum=9|startOffsetInfo=0 1 40;1 0 7;2 0 0\
         |msgOffsetInfo=0 1 40,41,900000;1 0 7;2 0 3",
        "0|popTime=1|invisibleTime=1|reviveQid=999|startOffsetInfo=0 0 5|msgOffsetInfo=0 0 4",
        "210|restNum=0",
    ])
}

/// Whatever receipts a reply gives, each can be renewed and acknowledged.
fn pop_reply(input: &[u8]) -> bool {
    let (frame, asked, time) = (frame_of(input), Queue::new("T", "a", -1), Duration::from_secs(30));
    let Ok(PopReply { receipts, .. }) = PopReply::parse(&frame, &asked.topic, ADDRESS) else { return false };
    assert!(receipts.len() <= pop::MESSAGES_MAX as usize);
    for receipt in &receipts {
        receipt.change("g", &asked, receipt.safe_time(time, time), true);
        receipt.renewed(&frame).expect("the reply has these fields").acknowledge("g", &asked);
    }
    pop::acknowledge_all("g", &asked, receipts.into_iter().filter(Receipt::fits_batch));
    true
}

fn pull_replies() -> Vec<Vec<u8>> {
    with_record(&[
        "0|nextBeginOffset=42|minOffset=0|maxOffset=99",
        "21|nextBeginOffset=0|minOffset=-1|maxOffset=0",
    ])
}

fn pull_reply(input: &[u8]) -> bool {
    Probe::parse(&frame_of(input), 41, ADDRESS).is_ok()
}

fn offset_replies() -> Vec<Vec<u8>> {
    let bookmark = Bookmark { offset: 41, fingerprint: 7 }.encode("T", Stamp::PLAIN);
    super::texts(&[&format!("0|offset={bookmark}"), "0|offset=4000000000000000001", "22|remark=none"])
}

/// Marks and bookmarks are kept as offsets, and what is read of them can be written again.
fn offset_reply(input: &[u8]) -> bool {
    let Ok(stored) = offsets::stored(frame_of(input), ADDRESS) else { return false };
    if let Some(mark) = stored.and_then(Mark::decode) {
        assert_eq!(Mark::decode(mark.encode()), Some(mark));
    }
    let decode = |value| Bookmark::decode(value, "T", Stamp::PLAIN);
    if let Some(bookmark) = stored.and_then(decode) {
        assert_eq!(decode(bookmark.encode("T", Stamp::PLAIN)), Some(bookmark));
    }
    true
}

fn checks() -> Vec<Vec<u8>> {
    with_record(&["39|msgId=AB|offsetMsgId=CD|commitLogOffset=4660|tranStateTableOffset=3"])
}

fn check(input: &[u8]) -> bool {
    Check::parse(&frame_of(input)).is_ok()
}

fn pushed_replies() -> Vec<Vec<u8>> {
    super::texts(&["326|topic=T|flag=1|sysFlag=769|bornTimestamp=1|bornHost=::1:80|storeTimestamp=2\
                    |storeHost=10.0.0.1:1|properties=CORRELATION_ID\u{1}7\u{2}\nbody"])
}

/// The record that is made of a reply is later read without a check.
fn pushed_reply(input: &[u8]) -> bool {
    let pushed = Pushed(frame_of(input));
    assert_eq!(Record::parse(&pushed.record()).expect("a whole record").body, pushed.0.body);
    !pushed.correlation_id().is_empty()
}
