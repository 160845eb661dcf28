//! The command's signals and standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, iterator};

/// The first SIGINT or SIGTERM is stored in `received`, and then `announce` runs. The second ends the process.
pub fn catch_signals(received: Arc<AtomicUsize>, announce: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let had_one = Arc::new(AtomicBool::new(false));
    let mut caught = iterator::Signals::new::<_, i32>([])?;
    for signal in [SIGINT, SIGTERM] {
        // These run in the order of their registration.
        flag::register_conditional_shutdown(signal, 128 + signal, had_one.clone())?;
        flag::register(signal, had_one.clone())?;
        flag::register_usize(signal, received.clone(), signal as usize)?;
        caught.add_signal(signal)?;
    }
    // A signal handler may do next to nothing, so a thread announces it.
    std::thread::Builder::new().name("ullage-signals".into()).spawn(move || {
        caught.forever().next();
        announce();
    })?;
    Ok(())
}

/// Has the terminal obey escape sequences, and returns whether it does.
pub fn enable_escapes() -> bool {
    true
}

/// Standard output without its buffer, so that what was written has left the process.
pub struct Output(File);

impl Output {
    /// Leaves standard output open when it is dropped.
    pub fn open() -> io::Result<Output> {
        Ok(Output(io::stdout().as_fd().try_clone_to_owned()?.into()))
    }

    /// Waits for room, and returns how many bytes it wrote.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Some parents leave their pipes non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = poll_output(libc::POLLOUT, 1000)
                }
                written => return written,
            }
        }
    }
}

/// Whether standard output is a pipe that nobody reads any more. Without messages, no write would tell.
pub fn has_lost_its_reader() -> bool {
    poll_output(0, 0).is_some_and(|events| events & (libc::POLLERR | libc::POLLHUP) != 0)
}

fn poll_output(events: libc::c_short, timeout_ms: libc::c_int) -> Option<libc::c_short> {
    let mut output = libc::pollfd { fd: libc::STDOUT_FILENO, events, revents: 0 };
    // SAFETY: the pointer is to one valid `pollfd`.
    (unsafe { libc::poll(&mut output, 1, timeout_ms) } == 1).then_some(output.revents)
}
