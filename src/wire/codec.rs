//! Compressed bodies.

use std::io::{self, Write};

use super::{lz4, zlib};

const COMPRESSED: i32 = 0x1;
const TYPE_MASK: i32 = 0x700;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Zlib,
    Lz4,
    Zstd,
}

pub(crate) fn is_compressed(sys_flag: i32) -> bool {
    sys_flag & COMPRESSED != 0
}

impl Codec {
    /// The codec of a compressed record.
    pub fn of(sys_flag: i32) -> io::Result<Codec> {
        match sys_flag & TYPE_MASK {
            0x000 | 0x300 => Ok(Codec::Zlib),
            0x100 => Ok(Codec::Lz4),
            0x200 => Ok(Codec::Zstd),
            other => Err(io::Error::other(format!("unknown compression type {other:#x}"))),
        }
    }

    pub fn sys_flag(self) -> i32 {
        COMPRESSED
            | match self {
                Codec::Zlib => 0x300,
                Codec::Lz4 => 0x100,
                Codec::Zstd => 0x200,
            }
    }

    pub fn compress(self, body: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Codec::Zlib => zlib::compress(body),
            Codec::Lz4 => {
                // Java's reader refuses linked blocks.
                let frame =
                    lz4_flex::frame::FrameInfo::new().block_mode(lz4_flex::frame::BlockMode::Independent);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(body)?;
                Ok(encoder.finish()?)
            }
            Codec::Zstd => zstd::bulk::compress(body, 3),
        }
    }

    /// Inflates into `out` and returns the size. If the body does not fit, it returns a larger size to try, which
    /// is above `max_bytes` only if the body is. No codec keeps a large buffer of its own, outside the budget.
    pub fn inflate(self, stored: &[u8], out: &mut [u8], max_bytes: usize) -> io::Result<usize> {
        match self {
            Codec::Zlib => zlib::inflate(stored, out, max_bytes),
            Codec::Lz4 => lz4::inflate(stored, out),
            Codec::Zstd => zstd::bulk::decompress_to_buffer(stored, out).or_else(|cause| {
                match zstd::bulk::Decompressor::upper_bound(stored).filter(|bound| *bound > out.len()) {
                    Some(bound) => Ok(bound.min(max_bytes).max(out.len() + 1)),
                    None => Err(cause),
                }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Codec; 3] = [Codec::Zlib, Codec::Lz4, Codec::Zstd];

    #[test]
    fn a_body_that_does_not_fit_is_counted_up_to_the_limit() {
        let body: Vec<u8> = (0..200_000u32).map(|at| (at % 251) as u8).collect();
        for codec in ALL {
            let stored = codec.compress(&body).unwrap();
            assert_eq!(Codec::of(codec.sys_flag()).unwrap(), codec);
            assert_eq!(codec.inflate(&stored, &mut [0; 10], 1 << 20).unwrap(), body.len());
            assert!(codec.inflate(&stored, &mut [0; 1000], 1000).unwrap() > 1000);
            let mut out = vec![0; body.len()];
            assert_eq!(codec.inflate(&stored, &mut out, body.len()).unwrap(), body.len());
            assert_eq!(out, body);
        }
    }

    /// Java's producer writes these.
    #[test]
    fn a_zstd_stream_that_does_not_state_its_size_gets_enough_room_at_the_second_try() {
        let body = vec![7; 300_000];
        let stored = zstd::stream::encode_all(&body[..], 5).unwrap();
        for max_bytes in [body.len(), usize::MAX] {
            let mut out = vec![0; Codec::Zstd.inflate(&stored, &mut [0; 10], max_bytes).unwrap()];
            assert!(out.len() <= max_bytes.min(body.len() + (128 << 10)));
            assert_eq!(Codec::Zstd.inflate(&stored, &mut out, max_bytes).unwrap(), body.len());
        }
    }

    #[test]
    fn a_truncated_body_is_an_error_and_not_a_short_message() {
        let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..8)).take(5000).collect();
        for codec in ALL {
            let stored = codec.compress(&body).unwrap();
            let result = codec.inflate(&stored[..stored.len() / 2], &mut [0; 8000], 8000);
            assert!(result.is_err(), "{codec:?} gave {result:?}");
        }
    }
}
