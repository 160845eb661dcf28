//! zlib, with one state kept on each thread.
//!
//! A state is a large aligned block. With a new one for each body, glibc's arenas fragment by megabytes a thread.

use std::cell::RefCell;
use std::io;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

thread_local! {
    static DEFLATER: RefCell<Compress> = RefCell::new(Compress::new(Compression::new(5), true));
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(true));
}

pub(super) fn compress(body: &[u8]) -> io::Result<Vec<u8>> {
    DEFLATER.with_borrow_mut(|state| {
        state.reset();
        let mut out = Vec::new();
        loop {
            out.reserve(body.len() / 4 + 64);
            let unread = &body[state.total_in() as usize..];
            if state.compress_vec(unread, &mut out, FlushCompress::Finish)? == Status::StreamEnd {
                return Ok(out);
            }
        }
    })
}

/// Fills `out`, and counts the rest of the body until that passes `max_bytes`.
pub(super) fn inflate(stored: &[u8], out: &mut [u8], max_bytes: usize) -> io::Result<usize> {
    INFLATER.with_borrow_mut(|state| {
        state.reset(true);
        let (mut excess, most) = ([0; 8 << 10], max_bytes.max(out.len()));
        loop {
            let (read, written) = (state.total_in() as usize, state.total_out() as usize);
            let room = out.get_mut(written..).filter(|room| !room.is_empty()).unwrap_or(&mut excess);
            let status = state.decompress(&stored[read..], room, FlushDecompress::None)?;
            let len = state.total_out() as usize;
            if status == Status::StreamEnd || len > most {
                return Ok(len);
            } else if (state.total_in() as usize, len) == (read, written) {
                return Err(io::Error::other("the zlib stream is cut short"));
            }
        }
    })
}

#[cfg(test)]
#[test]
fn a_state_that_was_left_in_mid_stream_serves_the_next_body() {
    let mut random = fastrand::Rng::with_seed(1);
    for len in [50_000, 0, 1, 50_000] {
        let body: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(len).collect();
        let (stored, mut out) = (compress(&body).unwrap(), vec![0; len]);
        assert!(inflate(&stored[..stored.len() / 2], &mut out, len).is_err());
        assert_eq!(inflate(&stored, &mut out, len).unwrap(), len);
        assert_eq!(out, body);
    }
}
