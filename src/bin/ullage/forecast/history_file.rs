//! The file in which an exporter keeps its histories.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ullage::for_command_line::LockedFile;

use super::history::{self, FILE_MAX_BYTES, Histories};
use crate::failure::{Failure, Result};

/// Takes no lock, so an exporter may be using the file.
pub fn read(path: &Path) -> Result<Histories> {
    let load = || history::parse(&io::read_to_string(File::open(path)?.take(FILE_MAX_BYTES + 1))?);
    load().map_err(|cause| failure("read", path, cause))
}

/// The one writer of a file.
pub struct HistoryFile(LockedFile);

impl HistoryFile {
    /// A file that cannot be read is left as it is. One that cannot be written is refused now, and not in a minute.
    pub fn open(path: &Path) -> Result<(HistoryFile, Histories)> {
        let failed = |cause| failure("open", path, cause);
        let exists = path.try_exists().map_err(failed)?;
        if exists && !path.is_file() {
            return Err(failed(io::Error::other("it is not a plain file")));
        }
        let file = HistoryFile(LockedFile::lock(path, "another exporter is using it").map_err(failed)?);
        let histories = if exists { read(file.0.path())? } else { Histories::new() };
        file.save(&histories)?;
        Ok((file, histories))
    }

    pub fn save(&self, histories: &Histories) -> Result<()> {
        let saved = history::encode(histories).and_then(|text| self.0.replace(&text));
        saved.map_err(|cause| failure("write", self.0.path(), cause))
    }
}

fn failure(action: &str, path: &Path, cause: io::Error) -> Failure {
    Failure::new(format_args!("cannot {action} the history file {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_documented() {
        let text = r#"{"format":"ullage-history","version":1,"groups":{"billing":{"member_capacity":250.0,"last_minute":30000000,"arrivals":[10.5,null,12.0]}}}"#;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.json");
        fs::write(&path, text).unwrap();
        let (_file, histories) = HistoryFile::open(&path).unwrap();
        assert_eq!(histories["billing"].arrivals, [Some(10.5), None, Some(12.0)]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }

    #[test]
    fn a_file_has_one_writer_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.json");
        let first = HistoryFile::open(&path).unwrap();
        let refusal = HistoryFile::open(&path).err().unwrap();
        assert!(refusal.to_string().contains("another exporter is using it"), "{refusal}");
        drop(first);
        assert!(HistoryFile::open(&path).is_ok());
    }
}
