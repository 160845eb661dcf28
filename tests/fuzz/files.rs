//! Files of options and of offsets.

use std::path::{Path, PathBuf};
use std::{fs, process, thread};

use super::json::JAVA_OFFSETS;
use super::{Parser, Target, texts};
use crate::config::{Config, Role};
use crate::runtime::OffsetFile;

const PROPERTIES: [&str; 3] = [
    "\u{feff}# c\r\ngroup = g\nsecret_key: hushhush\nconcurrency auto\noffset_file=D:\\new\\\nnamesrvAddr=a:1\n",
    "name_servers=a\\:1;\\\n  b\\:2\ninstance_name=\\u0061\n",
    "server.port=80\nrocketmq.name-server=a:1\nrocketmq.consumer.group=g\nrocketmq.producer.group=p\n\
     rocketmq.pull-consumer.group=g\nrocketmq.producer.send-message-timeout=3000\nullage.concurrency=4\n",
];
const OFFSETS: &str =
    r#"{"version":1,"group":"g","offsets":[{"topic":"T","broker":"a","queue":0,"offset":42}]}"#;

pub(super) const TARGET: Target = Target {
    name: "files",
    parsers: &[
        Parser::new("properties", || texts(&PROPERTIES), properties),
        Parser::new("offsets", || texts(&[OFFSETS]), |input| offsets("offset_file", input)),
        Parser::new("imported", || texts(&[JAVA_OFFSETS]), |input| offsets("offset_import_file", input)),
    ],
};

fn properties(input: &[u8]) -> bool {
    let mut config = Config::new();
    let is_accepted = config.load_bytes(input).is_ok();
    for role in [None, Some(Role::Producer), Some(Role::Consumer)] {
        drop(config.for_role(role));
    }
    is_accepted
}

/// A file that is refused is left as it was. What is accepted is written, and read back the same.
fn offsets(option: &str, input: &[u8]) -> bool {
    let folder = Folder::new();
    let (own, given) = (folder.0.join("offset_file"), folder.0.join(option));
    let mut config = Config::new();
    let text = |path: &Path| path.to_str().unwrap().to_string();
    for (name, value) in [("group", "g".into()), ("offset_file", text(&own)), (option, text(&given))] {
        config.set(name, &value).unwrap();
    }
    fs::write(&given, input).unwrap();
    let open = || OffsetFile::open(&config.options).ok().map(|(_, table)| table);
    let table = open();
    match table {
        Some(_) => assert_eq!(open(), table),
        None => assert_eq!(fs::read(&given).unwrap(), input),
    }
    table.is_some()
}

/// In memory, since every write of an offset file is synced.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Folder {
        let path = format!("/dev/shm/ullage-fuzz-{}-{:?}", process::id(), thread::current().id());
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).unwrap();
        Folder(path.into())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
