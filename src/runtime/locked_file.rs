//! A file that has one writer, and is only ever replaced whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::system::Private;

/// The right to write one file, for as long as this lives. The file need not exist yet.
pub struct LockedFile {
    path: PathBuf,
    /// The file itself is replaced at each write, so the lock is on another beside it.
    lock: Private<File>,
}

impl LockedFile {
    /// It does not wait. If another writer has the file, the error says `when_taken`.
    pub fn lock(path: &Path, when_taken: &str) -> io::Result<LockedFile> {
        // Two links to one file must meet at one lock.
        let path = fs::canonicalize(path).unwrap_or(path.into());
        // Windows may refuse to truncate a file that another has locked.
        let lock = File::options().write(true).create(true).truncate(false).open(with_suffix(&path, ".lock"));
        let lock = Private::new(lock?);
        match lock.try_lock() {
            Ok(()) => Ok(LockedFile { path, lock }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(when_taken)),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    /// With links followed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whenever this stops, the file is whole: either the old one or the new.
    pub fn replace(&self, contents: &[u8]) -> io::Result<()> {
        let draft_path = with_suffix(&self.path, ".new");
        let mut draft = File::create(&draft_path)?;
        draft.write_all(contents)?;
        draft.sync_all()?;
        fs::rename(draft_path, &self.path)
    }
}

/// A child that has not reached `exec` yet holds a copy of the descriptor, so closing ours might not free the lock.
impl Drop for LockedFile {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
