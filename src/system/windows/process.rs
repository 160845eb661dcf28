//! Being a guest in someone else's process, on a system without forks and signals.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::thread::JoinHandle;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};

/// The process that made a handle, which is the only one that can have it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process;

impl Process {
    pub fn current() -> Process {
        Process
    }

    pub fn is_current(self) -> bool {
        true
    }
}

/// Starts a thread. It can outlive its handle, so `FreeLibrary` must not unmap the code from now on.
pub(crate) fn spawn_quiet(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    static PINNED: Once = Once::new();
    PINNED.call_once(|| {
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        // SAFETY: with these flags the name is any address in the module, and is not read.
        unsafe { GetModuleHandleExW(flags, (&raw const PINNED).cast(), &mut std::ptr::null_mut()) };
    });
    std::thread::Builder::new().name(name.into()).spawn(work)
}

/// A handle that no child holds. Those of mio and of the standard library are not inherited in the first place.
pub(crate) struct Private<T>(T);

impl<T> Private<T> {
    pub fn new(owner: T) -> Private<T> {
        Private(owner)
    }
}

impl<T> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
