//! The file that keeps a broadcast member's offsets. `docs/rebalancing.md` gives its format.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{LockedFile, io_error};
use crate::config::Options;
use crate::consumer::OffsetTable;
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::system::{file_name, sync_folder};
use crate::wire::bodies::offset_table;
use crate::wire::offsets::is_offset;

const VERSION: u32 = 1;
/// About half a million queues.
const FILE_MAX_BYTES: u64 = 64 << 20;

/// `bindings/librocketmq/src/offset_file.cpp` reads this too, and relies on the order of these fields and of a row's.
#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    group: String,
    offsets: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    topic: String,
    broker: String,
    queue: i32,
    offset: i64,
}

pub(crate) struct OffsetFile {
    file: LockedFile,
    group: String,
}

impl OffsetFile {
    /// Locks the file, reads it, and writes it back, so that a file that cannot be kept is refused at the start.
    pub fn open(options: &Options) -> Result<(OffsetFile, OffsetTable)> {
        let path = path_of(options)?;
        let failed = |cause| io_error(format_args!("open the offset file {}", path.display()), cause);
        fs::create_dir_all(folder_of(&path)).map_err(failed)?;
        let when_taken = "another consumer is using it; give each its own offset_file or instance_name";
        let file = LockedFile::lock(&path, when_taken).map_err(failed)?;
        let offsets = OffsetFile { file, group: options.group.clone() };
        let table = match offsets.file.path().try_exists().map_err(failed)? {
            true => load(offsets.file.path(), |text| offsets.parse(text))?,
            false if options.offset_import_file.is_empty() => OffsetTable::new(),
            false => load(Path::new(&options.offset_import_file), |text| {
                offset_table(text).map_err(io::Error::other)
            })?,
        };
        offsets.save(&table)?;
        Ok((offsets, table))
    }

    fn parse(&self, text: &[u8]) -> io::Result<Vec<(Queue, i64)>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_slice(text)?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it has format {version}, and this release reads {VERSION}"
            )));
        }
        let Contents { group, offsets, .. } = serde_json::from_slice(text)?;
        if group != self.group {
            return Err(io::Error::other(format!("it belongs to the group {group:?}")));
        }
        Ok(offsets
            .into_iter()
            .map(|row| (Queue::new(row.topic, row.broker, row.queue), row.offset))
            .collect())
    }

    /// Whenever this stops, the file is whole: either the old one or the new.
    pub fn save(&self, table: &OffsetTable) -> Result<()> {
        let row = |(queue, &offset): (&Queue, &i64)| Row {
            topic: queue.topic.clone(),
            broker: queue.broker.clone(),
            queue: queue.id,
            offset,
        };
        let contents = Contents {
            version: VERSION,
            group: self.group.clone(),
            offsets: table.iter().map(row).collect(),
        };
        let path = self.file.path();
        let write = || {
            self.file.replace(&serde_json::to_vec_pretty(&contents)?)?;
            // Otherwise a power cut could bring the old file back.
            sync_folder(folder_of(path))
        };
        write().map_err(|cause| io_error(format_args!("write the offset file {}", path.display()), cause))
    }
}

fn load(path: &Path, parse: impl FnOnce(&[u8]) -> io::Result<Vec<(Queue, i64)>>) -> Result<OffsetTable> {
    let read = || {
        let mut text = String::new();
        if File::open(path)?.take(FILE_MAX_BYTES + 1).read_to_string(&mut text)? as u64 > FILE_MAX_BYTES {
            return Err(io::Error::other(format!("it is larger than {FILE_MAX_BYTES} bytes")));
        }
        let rows = parse(text.trim_start_matches('\u{feff}').as_bytes())?;
        match rows.iter().find(|row| !is_offset(row.1)) {
            Some((queue, offset)) => {
                Err(io::Error::other(format!("{offset}, for {queue}, is not an offset")))
            }
            None => Ok(rows.into_iter().collect()),
        }
    };
    read().map_err(|cause| io_error(format_args!("read the offsets in {}", path.display()), cause))
}

fn path_of(options: &Options) -> Result<PathBuf> {
    if !options.offset_file.is_empty() {
        return Ok(PathBuf::from(&options.offset_file));
    }
    let home = std::env::home_dir().ok_or_else(|| {
        Error::new(
            ErrorCode::InvalidOption,
            "model=broadcast needs offset_file, since there is no home directory",
        )
    })?;
    let at = if options.instance_name.is_empty() { "" } else { "@" };
    Ok(home
        .join(".ullage")
        .join(file_name(format!("{}{at}{}.offsets", options.group, options.instance_name))))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}
