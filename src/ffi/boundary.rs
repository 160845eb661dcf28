//! The panic barrier, and the checks on what callers pass.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{ptr, slice};

use super::common::{ullage_error_t, ullage_release_t};
use super::constants::ULLAGE_OK;
use crate::error::panic_text;
use crate::{Error, ErrorCode, Result};

/// A century: as good as for ever, and safe to add to any clock.
const LONGEST_MS: u64 = 100 * 365 * 86_400_000;
/// Anything larger is a field that was never set.
pub(super) const STRUCT_MAX_BYTES: usize = 4096;

#[inline]
fn barrier<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(Error::new(ErrorCode::Internal, format!("a fault in the library: {}", panic_text(&*panic))))
    })
}

/// Runs an export that can fail.
#[inline]
pub(super) unsafe fn call(error: *mut *mut ullage_error_t, work: impl FnOnce() -> Result<()>) -> i32 {
    let Err(cause) = barrier(work) else { return ULLAGE_OK };
    let code = cause.code() as i32;
    if !error.is_null() {
        error.write(boxed(ullage_error_t::new(cause)));
    }
    code
}

/// Runs an export that can fail, and has one output.
#[inline]
pub(super) unsafe fn produce<T: Default>(
    output: *mut T,
    error: *mut *mut ullage_error_t,
    work: impl FnOnce() -> Result<T>,
) -> i32 {
    call(error, || {
        if output.is_null() {
            return Err(null("the output"));
        }
        output.write(T::default());
        output.write(work()?);
        Ok(())
    })
}

/// The same where the caller may decline the output, which is then never made.
#[inline]
pub(super) unsafe fn offer<T, U: Default>(
    output: *mut U,
    error: *mut *mut ullage_error_t,
    work: impl FnOnce() -> Result<T>,
    convert: impl FnOnce(T) -> U,
) -> i32 {
    match output.is_null() {
        true => call(error, || work().map(drop)),
        false => produce(output, error, || work().map(convert)),
    }
}

/// Runs an export that cannot report failure.
#[inline]
pub(super) fn read<T: Default>(work: impl FnOnce() -> Option<T>) -> T {
    barrier(|| Ok(work())).ok().flatten().unwrap_or_default()
}

pub(super) fn boxed<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub(super) unsafe fn free<T>(object: *mut T) {
    read(|| (!object.is_null()).then(|| drop(Box::from_raw(object))))
}

/// Standard error is the host's. A panic still ends as an error, and `RUST_BACKTRACE` shows it in full.
pub(super) fn silence_panics() {
    static DONE: AtomicBool = AtomicBool::new(cfg!(test));
    if !DONE.swap(true, Ordering::Relaxed) && std::env::var_os("RUST_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|_| {}));
    }
}

pub(super) fn invalid(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::InvalidArgument, why)
}

pub(super) fn null(name: &str) -> Error {
    invalid(format!("{name} is NULL"))
}

#[inline]
pub(super) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

pub(super) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|at| invalid(format!("{name} is not UTF-8 at byte {}", at.valid_up_to())))
}

pub(super) unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    (!text.is_null()).then(|| utf8(CStr::from_ptr(text).to_bytes(), name)).transpose()
}

pub(super) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    required(optional_text(text, name)?, name)
}

/// For text that is only shown, and is better shown with a bad byte replaced than refused.
pub(super) unsafe fn lossy_text(text: *const c_char, name: &str) -> Result<String> {
    required((!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned()), name)
}

pub(super) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format!("{name} cannot have a length of {count}")))
        }
        _ => Ok(slice::from_raw_parts(first, count)),
    }
}

/// Reads a struct that begins with its size, as the caller's header declares it. The fields that an older header
/// lacks read as zero, so all zeros must be a valid `T`. The fields that a newer header adds must be zero.
pub(super) unsafe fn sized<T>(given: *const T, name: &str) -> Result<T> {
    let size = given.cast::<usize>().read_unaligned();
    // No header's struct is its size alone, or ends inside a pointer.
    let is_older = size > size_of::<usize>() && size < size_of::<T>() && size.is_multiple_of(align_of::<T>());
    if !is_older && !(size_of::<T>()..=STRUCT_MAX_BYTES).contains(&size) {
        return Err(invalid(format!("the struct_size of {name} is {size}; set it with sizeof")));
    }
    let (known, added) = slice::from_raw_parts(given.cast::<u8>(), size).split_at(size.min(size_of::<T>()));
    if added.iter().any(|byte| *byte != 0) {
        let why = format!("{name} sets a field that ullage {} does not have", env!("CARGO_PKG_VERSION"));
        return Err(Error::new(ErrorCode::Unsupported, why));
    }
    let mut whole = MaybeUninit::<T>::zeroed();
    ptr::copy_nonoverlapping(known.as_ptr(), whole.as_mut_ptr().cast::<u8>(), known.len());
    Ok(whole.assume_init())
}

/// Reads an array of such structs. They lie `struct_size` apart, which need not be the size of a `T`.
pub(super) unsafe fn sized_array<T>(first: *const T, count: usize, name: &str) -> Result<Vec<T>> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("an array cannot have a length of {count}")));
    }
    let (mut structs, mut next) = (Vec::new(), first);
    for _ in 0..count {
        structs.push(sized(next, name)?);
        next = next.byte_add(next.cast::<usize>().read_unaligned());
    }
    Ok(structs)
}

#[inline]
pub(super) fn duration(milliseconds: i64, name: &str) -> Result<Duration> {
    let positive = u64::try_from(milliseconds);
    let positive =
        positive.map_err(|_| invalid(format!("{name} is {milliseconds}; it cannot be negative")))?;
    Ok(Duration::from_millis(positive.min(LONGEST_MS)))
}

pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// For `ullage_string_free`.
pub(super) fn owned_text(text: impl AsRef<str>) -> *mut c_char {
    c_text(text.as_ref()).into_raw()
}

/// A pointer to text that is empty, and not null, by default.
pub(super) struct Borrowed(pub *const c_char);

impl Default for Borrowed {
    fn default() -> Borrowed {
        Borrowed(c"".as_ptr())
    }
}

pub(super) fn read_text<'a>(work: impl FnOnce() -> Option<&'a CString>) -> *const c_char {
    read(|| Some(Borrowed(work()?.as_ptr()))).0
}

pub(super) fn read_object<'a, T: 'a>(work: impl FnOnce() -> Option<&'a T>) -> *const T {
    read(|| work().map(ptr::from_ref))
}

/// A callback's context, which is released when the last thread that could call it is done.
pub(super) struct UserData {
    pointer: *mut c_void,
    release: ullage_release_t,
}

// SAFETY: the header says that callbacks, and the release, run on the library's threads.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub fn new(pointer: *mut c_void, release: ullage_release_t) -> UserData {
        UserData { pointer, release }
    }

    pub fn pointer(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the two were given together, for this one call.
            unsafe { release(self.pointer) }
        }
    }
}

/// An output that is -1 on failure, since 0 is a descriptor.
#[repr(transparent)]
pub(super) struct Descriptor(std::ffi::c_int);

impl Descriptor {
    /// Windows keeps the values of its handles within 32 bits, so that programs of both widths can share them.
    pub fn new(descriptor: crate::Descriptor) -> Descriptor {
        Descriptor(descriptor as _)
    }
}

impl Default for Descriptor {
    fn default() -> Descriptor {
        Descriptor(-1)
    }
}
