//! Lists of queues.

use std::borrow::Cow;
use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use super::boundary::{c_text, free, read, read_text};
use crate::Queue;

/// A list of queues, numbered from 0.
pub struct ullage_queues_t<'a> {
    queues: Cow<'a, [Queue]>,
    /// Topic and broker, made when first asked for: most choosers want only the count.
    names: OnceLock<Vec<(CString, CString)>>,
}

impl<'a> ullage_queues_t<'a> {
    pub(super) fn owned(queues: Vec<Queue>) -> Self {
        ullage_queues_t { queues: queues.into(), names: OnceLock::new() }
    }

    pub(super) fn borrowed(queues: &'a [Queue]) -> Self {
        ullage_queues_t { queues: queues.into(), names: OnceLock::new() }
    }

    fn names(&self, index: usize) -> Option<&(CString, CString)> {
        let all = || self.queues.iter().map(|queue| (c_text(&queue.topic), c_text(&queue.broker))).collect();
        self.names.get_or_init(all).get(index)
    }
}

/// How many queues it has.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_queues_count(queues: Option<&ullage_queues_t>) -> usize {
    read(|| Some(queues?.queues.len()))
}

/// A queue's topic.
/// Any thread; does not block; the text is the list's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_queues_topic(queues: Option<&ullage_queues_t>, index: usize) -> *const c_char {
    read_text(|| Some(&queues?.names(index)?.0))
}

/// A queue's broker.
/// Any thread; does not block; the text is the list's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_queues_broker(queues: Option<&ullage_queues_t>, index: usize) -> *const c_char {
    read_text(|| Some(&queues?.names(index)?.1))
}

/// A queue's number, from 0 on each broker.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_queues_id(queues: Option<&ullage_queues_t>, index: usize) -> i32 {
    read(|| Some(queues?.queues.get(index)?.id))
}

/// Frees a list that came through a `queues` output.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_queues_free(queues: *mut ullage_queues_t) {
    free(queues)
}
