//! The command's signals and standard output.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode,
    SetConsoleCtrlHandler, SetConsoleMode,
};
use windows_sys::core::BOOL;

// Unix's numbers, so that exit statuses are the same everywhere.
const SIGINT: usize = 2;
const SIGTERM: usize = 15;

type Reaction = Box<dyn FnOnce(usize) + Send>;

static AT_FIRST_SIGNAL: Mutex<Option<Reaction>> = Mutex::new(None);

/// The first signal is stored in `received`, and then `announce` runs. The second ends the process. Ctrl-C counts
/// as SIGINT; Ctrl-Break, a closing console and a shutdown count as SIGTERM.
pub fn catch_signals(received: Arc<AtomicUsize>, announce: impl FnOnce() + Send + 'static) -> io::Result<()> {
    *AT_FIRST_SIGNAL.lock() = Some(Box::new(move |signal| {
        received.store(signal, Ordering::SeqCst);
        announce();
    }));
    // SAFETY: the handler has the right signature, and lasts as long as the process.
    match unsafe { SetConsoleCtrlHandler(Some(handle_event), 1) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Runs on a new thread for each event.
extern "system" fn handle_event(event: u32) -> BOOL {
    let signal = if event == CTRL_C_EVENT { SIGINT } else { SIGTERM };
    let Some(react) = AT_FIRST_SIGNAL.lock().take() else { std::process::exit(128 + signal as i32) };
    react(signal);
    if matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT) {
        return 1;
    }
    // After the other events Windows ends the process when this returns, or else in a few seconds.
    loop {
        std::thread::park();
    }
}

/// Has the terminal obey escape sequences, and returns whether it does.
pub fn enable_escapes() -> bool {
    let (output, mut mode) = (io::stdout().as_raw_handle(), 0);
    // SAFETY: both calls refuse a handle that is no console. That is a terminal such as MSYS2's, which obeys them.
    unsafe {
        GetConsoleMode(output, &mut mode) == 0
            || SetConsoleMode(output, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0
    }
}

/// Standard output without its buffer, so that what was written has left the process.
pub struct Output(Box<dyn Write + Send>);

impl Output {
    /// Leaves standard output open when it is dropped.
    pub fn open() -> io::Result<Output> {
        let output = io::stdout();
        Ok(Output(match output.is_terminal() {
            // A console would read plain bytes in its code page. The standard library gives it UTF-16.
            true => Box::new(output),
            false => Box::new(File::from(output.as_handle().try_clone_to_owned()?)),
        }))
    }

    /// Waits for room, and returns how many bytes it wrote.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.0.flush().map(|()| written)
    }
}

/// Only the next write tells: a question about a pipe would wait behind a write that is blocked on it.
pub fn has_lost_its_reader() -> bool {
    false
}
