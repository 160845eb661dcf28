//! The version, errors and text.

use std::ffi::{CString, c_char, c_void};

use super::boundary::{c_text, free, read, read_text};
use crate::Error;

/// A failure, with its cause in words.
pub struct ullage_error_t {
    error: Error,
    message: CString,
}

impl ullage_error_t {
    pub(super) fn new(error: Error) -> ullage_error_t {
        ullage_error_t { message: c_text(error.message()), error }
    }

    pub(super) fn cause(&self) -> &Error {
        &self.error
    }
}

/// Bytes that belong to another object. They may hold zero bytes, and none follows them.
/// Print text with `"%.*s", (int)view.size, view.data`.
#[repr(C)]
pub struct ullage_view_t {
    /// Never NULL.
    pub data: *const c_char,
    /// In bytes.
    pub size: usize,
}

impl ullage_view_t {
    #[inline]
    pub(super) fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> ullage_view_t {
        match bytes.as_ref() {
            [] => ullage_view_t::default(),
            bytes => ullage_view_t { data: bytes.as_ptr().cast(), size: bytes.len() },
        }
    }
}

impl Default for ullage_view_t {
    fn default() -> ullage_view_t {
        ullage_view_t { data: c"".as_ptr(), size: 0 }
    }
}

/// Frees a callback's `user_data`; it may be NULL. It is called exactly once: by the call that it was given
/// to if that fails, or else on any thread after the last callback has returned. That is before the handle's
/// `_free` returns, unless a callback outlasts the close or makes that call itself.
pub type ullage_release_t = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// The release of the library that is loaded, such as "1.2.3".
/// Any thread; does not block; the text is static.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Frees text that came through a `char **` output.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_string_free(string: *mut c_char) {
    read(|| (!string.is_null()).then(|| drop(CString::from_raw(string))))
}

/// One of ULLAGE_ERROR_*. Later releases add more.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_error_code(error: Option<&ullage_error_t>) -> i32 {
    read(|| Some(error?.error.code() as i32))
}

/// The cause, on one line and free of control characters.
/// Any thread; does not block; the text is the error's.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_error_message(error: Option<&ullage_error_t>) -> *const c_char {
    read_text(|| Some(&error?.message))
}

/// Whether the same call may succeed later without a change on the caller's side.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_error_is_retriable(error: Option<&ullage_error_t>) -> bool {
    read(|| Some(error?.error.is_retriable()))
}

/// Whether a broker may have stored the message although the send failed.
/// Any thread; does not block.
#[unsafe(no_mangle)]
pub extern "C" fn ullage_error_possibly_stored(error: Option<&ullage_error_t>) -> bool {
    read(|| Some(error?.error.possibly_stored()))
}

/// Frees an error that came through an `error` output.
/// One thread at a time; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ullage_error_free(error: *mut ullage_error_t) {
    free(error)
}
