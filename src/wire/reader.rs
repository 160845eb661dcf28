//! Cuts a stream of bytes into frames.

use super::{Frame, Header, HeaderFormat, malformed};
use crate::error::Result;

/// Four times what a stock server accepts or sends.
pub(crate) const FRAME_MAX_BYTES: usize = 64 << 20;
/// The reply to a batch lists an id for each of its messages.
pub(crate) const HEADER_MAX_BYTES: usize = 8 << 20;
const PREFIX_BYTES: usize = 8;

#[derive(Debug)]
pub(crate) enum Step<'a> {
    /// The input is used up.
    NeedMore,
    /// A header is complete. Its body is buffered unless [`FrameReader::keep`] is called next.
    Header { header: &'a Header, body_len: usize },
    /// A frame is complete; its body is short by what was discarded.
    Frame(Frame),
}

#[derive(Default)]
pub(crate) struct FrameReader {
    /// The prefix and header so far.
    head: Vec<u8>,
    body: Option<Body>,
}

struct Body {
    header: Header,
    kept: Vec<u8>,
    keep: usize,
    unread: usize,
}

impl FrameReader {
    /// Consumes from the front of `input`. After an error the stream is beyond repair.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Step<'_>> {
        if let Some(body) = &mut self.body {
            let (arrived, rest) = input.split_at(body.unread.min(input.len()));
            *input = rest;
            let wanted = body.keep - body.kept.len();
            body.kept.reserve_exact(wanted);
            body.kept.extend_from_slice(&arrived[..wanted.min(arrived.len())]);
            body.unread -= arrived.len();
            return Ok(match self.body.take_if(|body| body.unread == 0) {
                Some(body) => Step::Frame(Frame { header: body.header, body: body.kept.into() }),
                None => Step::NeedMore,
            });
        }
        if !self.fill_head(PREFIX_BYTES, input) {
            return Ok(Step::NeedMore);
        }
        let (format, header_len, body_len) = parse_prefix(&self.head)?;
        if !self.fill_head(PREFIX_BYTES + header_len, input) {
            return Ok(Step::NeedMore);
        }
        let header = Header::decode(format, &self.head[PREFIX_BYTES..])?;
        self.head.clear();
        self.head.shrink_to(4096);
        let body = self.body.insert(Body { header, kept: Vec::new(), keep: body_len, unread: body_len });
        Ok(Step::Header { header: &body.header, body_len })
    }

    /// Keeps only the first `bytes` of the body being read, and discards the rest as it arrives.
    pub fn keep(&mut self, bytes: usize) {
        if let Some(body) = self.body.as_mut().filter(|body| bytes < body.keep) {
            body.keep = bytes;
            body.kept.truncate(bytes);
            body.kept.shrink_to(bytes);
        }
    }

    /// The header whose body is being read.
    pub fn current(&self) -> Option<&Header> {
        self.body.as_ref().map(|body| &body.header)
    }

    fn fill_head(&mut self, len: usize, input: &mut &[u8]) -> bool {
        let (arrived, rest) = input.split_at(len.saturating_sub(self.head.len()).min(input.len()));
        self.head.extend_from_slice(arrived);
        *input = rest;
        self.head.len() >= len
    }
}

fn parse_prefix(head: &[u8]) -> Result<(HeaderFormat, usize, usize)> {
    let frame_len = u32::from_be_bytes([head[0], head[1], head[2], head[3]]) as usize;
    let header_len = u32::from_be_bytes([0, head[5], head[6], head[7]]) as usize;
    if frame_len > FRAME_MAX_BYTES {
        return Err(malformed(format!(
            "a frame of {frame_len} bytes exceeds the limit of {FRAME_MAX_BYTES}"
        )));
    }
    if header_len > HEADER_MAX_BYTES {
        return Err(malformed(format!(
            "a header of {header_len} bytes exceeds the limit of {HEADER_MAX_BYTES}"
        )));
    }
    let format = match head[4] {
        0 => HeaderFormat::Json,
        1 => HeaderFormat::Binary,
        other => return Err(malformed(format!("unknown header format {other}"))),
    };
    let body_len = frame_len
        .checked_sub(4 + header_len)
        .ok_or_else(|| malformed(format!("a header of {header_len} bytes in a frame of {frame_len}")))?;
    Ok((format, header_len, body_len))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(frame: &Frame, format: HeaderFormat) -> Vec<u8> {
        [frame.encode_head(format), frame.body.clone()].concat()
    }

    fn read_all(reader: &mut FrameReader, mut input: &[u8], frames: &mut Vec<Frame>) -> Result<()> {
        loop {
            match reader.read(&mut input)? {
                Step::NeedMore => return Ok(()),
                Step::Header { .. } => {}
                Step::Frame(frame) => frames.push(frame),
            }
        }
    }

    fn sample() -> Frame {
        Frame::response(19, -7)
            .text("标签", "a\"\u{1}b")
            .number("offset", i64::MAX)
            .remark("é")
            .body(vec![0; 300])
    }

    #[test]
    fn frames_of_both_formats_survive_any_split() {
        let sent = [sample(), Frame::request(34), sample(), Frame::request(35)];
        let formats = [HeaderFormat::Json, HeaderFormat::Json, HeaderFormat::Binary, HeaderFormat::Binary];
        let stream: Vec<u8> =
            sent.iter().zip(formats).flat_map(|(frame, format)| encoded(frame, format)).collect();
        for piece in 1..stream.len() {
            let (mut reader, mut frames) = (FrameReader::default(), Vec::new());
            stream.chunks(piece).for_each(|bytes| read_all(&mut reader, bytes, &mut frames).unwrap());
            assert_eq!(frames, sent, "pieces of {piece}");
        }
    }

    #[test]
    fn a_discarded_body_is_never_buffered() {
        let stream = [
            encoded(&sample().body(vec![7; 1 << 20]), HeaderFormat::Binary),
            encoded(&sample(), HeaderFormat::Json),
        ]
        .concat();
        let (mut reader, mut input, mut frames) = (FrameReader::default(), &stream[..], Vec::new());
        assert!(matches!(reader.read(&mut input), Ok(Step::Header { body_len: 1048576, .. })));
        reader.keep(4);
        for bytes in input.chunks(1000) {
            read_all(&mut reader, bytes, &mut frames).unwrap();
            assert!(reader.body.as_ref().is_none_or(|body| body.kept.capacity() <= 300));
        }
        assert_eq!(frames, [sample().body(vec![7; 4]), sample()]);
    }

    #[test]
    fn another_protocol_is_refused_at_its_first_bytes() {
        let error = read_all(&mut FrameReader::default(), b"HTTP/1.1", &mut Vec::new()).unwrap_err();
        assert!(error.message().contains("exceeds the limit"), "{error}");
    }
}
