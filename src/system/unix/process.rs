//! Being a guest in someone else's process.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use once_cell::race::OnceBool;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells the process that made a handle from a forked copy, without a system call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process(u64);

impl Process {
    pub fn current() -> Process {
        // Unlike a `Once`, this has no lock that a fork in mid-call could leave held. Threads that race may each
        // register the handler, and counting a fork twice does no harm.
        static IS_WATCHING: OnceBool = OnceBool::new();
        // SAFETY: the handler only touches atomics and closes descriptors, which is allowed in a forked child.
        IS_WATCHING.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(enter_child)) } == 0);
        Process(FORKS.load(Ordering::Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Starts a thread that takes none of the host's signals, and whose writes cannot end it by SIGPIPE.
pub(crate) fn spawn_quiet(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises the first set, and `pthread_sigmask` the second.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: `before` was written above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// One bit for each descriptor that a forked child must not keep open.
static PRIVATE: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// A descriptor that is closed in a forked child. Otherwise the child's copy would keep a killed parent in its
/// group, and its offset file locked. The child never closes it again, since it leaks inherited handles.
pub(crate) struct Private<T: AsRawFd>(T);

impl<T: AsRawFd> Private<T> {
    pub fn new(owner: T) -> Private<T> {
        Process::current();
        let descriptor = owner.as_raw_fd() as usize;
        PRIVATE.get(descriptor / 64).map(|word| word.fetch_or(1 << (descriptor % 64), Ordering::SeqCst));
        Private(owner)
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        let descriptor = self.0.as_raw_fd() as usize;
        PRIVATE.get(descriptor / 64).map(|word| word.fetch_and(!(1 << (descriptor % 64)), Ordering::SeqCst));
    }
}

impl<T: AsRawFd> std::ops::Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> std::ops::DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

extern "C" fn enter_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for (at, word) in PRIVATE.iter().enumerate().filter(|(_, word)| word.load(Ordering::SeqCst) != 0) {
        let bits = word.swap(0, Ordering::SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor's owner is never used or dropped in this process.
            unsafe { libc::close((at * 64 + bit) as i32) };
        }
    }
}
