//! Members that each get every message, and keep their offsets in a file.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use ullage::Consumer;

use crate::support::*;

fn new_file() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state/member.offsets");
    (folder, file)
}

fn using(file: &Path, options: &str) -> String {
    format!("model=broadcast offset_file={} {options}", file.display())
}

#[test]
fn every_member_gets_every_message_and_retries_its_own() {
    everywhere(|site| {
        let topic = site.topic(2);
        let files = [new_file(), new_file()];
        let calm = site.reader(&topic, &using(&files[0].1, ""));
        let failing = site.subscriber(&topic, &using(&files[1].1, "retry_pause_ms=20"));
        failing.handle(|batch| if batch[0].attempt() == 1 { Outcome::Retry } else { Outcome::Ack });
        let end = site.send_to_each(&site.queues(&topic, 2), 0, 5);
        failing.expect((0..end).chain(0..end));
        calm.expect(0..end);
        assert!(calm.events(EventKind::Error).is_empty());
    });
}

#[test]
fn a_member_goes_on_from_its_file_at_another_address() {
    everywhere(|site| {
        let (queue, (_folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..10);
        let first = site.subscriber(&queue.topic, &using(&file, ""));
        first.consume(4);
        first.finish();
        let second = site.subscriber(&queue.topic, &using(&file, "client_ip=127.0.0.2 from=last"));
        assert_eq!(second.consume(6), list(4..10));
        second.finish();
        assert!(matches!(site.committed(&queue), None | Some(0)), "the broker was given an offset");
    });
}

#[test]
fn from_last_skips_history_but_not_what_came_while_the_member_was_stopped() {
    everywhere(|site| {
        let (queue, (_folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..5);
        time_between_messages();
        let first = site.reader(&queue.topic, &using(&file, "from=last"));
        first.wait_for_queues(2);
        first.finish();
        first.expect([]);
        site.send(&queue, 5..8);
        site.reader(&queue.topic, &using(&file, "from=last")).expect(5..8);
    });
}

#[cfg(unix)]
fn another_name(folder: &Path, file: &Path) -> PathBuf {
    let link = folder.join("link");
    std::os::unix::fs::symlink(file, &link).unwrap();
    link
}

/// Making a link takes a privilege here.
#[cfg(windows)]
fn another_name(_folder: &Path, file: &Path) -> PathBuf {
    file.with_extension("OFFSETS")
}

#[test]
fn a_file_in_use_is_refused_under_any_name_until_its_user_closes() {
    everywhere(|site| {
        let (folder, file) = new_file();
        let first = site.member(&using(&file, ""));
        let link = another_name(folder.path(), &file);
        for path in [&file, &link] {
            assert_fails(
                Consumer::new(&site.config(&using(path, ""))),
                ErrorCode::Io,
                "another consumer is using it",
            );
        }
        first.finish();
        site.member(&using(&link, ""));
    });
}

#[test]
fn a_file_of_format_1_is_read_and_written_the_same() {
    everywhere(|site| {
        let (queue, (folder, _)) = (site.queue(), new_file());
        site.send(&queue, 0..5);
        let (file, text) = (folder.path().join("old"), include_str!("fixtures/format-1.offsets"));
        let text = text.replace("TOPIC", &queue.topic).replace("scenarios-format-1", &site.group);
        // As an editor on Windows would leave it.
        fs::write(&file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        let member = site.member(&using(&file, "from=last"));
        assert_eq!(fs::read_to_string(&file).unwrap(), text.trim_end());
        member.subscribe(&queue.topic, "*").unwrap();
        assert_eq!(member.consume(2), [3, 4]);
    });
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused_and_left_as_it_is() {
    everywhere(|site| {
        let folder = tempfile::tempdir().unwrap();
        let (file, good) = (folder.path().join("bad"), include_str!("fixtures/format-1.offsets"));
        let own = good.replace("scenarios-format-1", &site.group);
        for (text, words) in [
            ("", "EOF"),
            (&own[..own.len() / 2], "EOF"),
            (r#"{"version": 2, "rows": 1}"#, "format 2"),
            (good, "belongs to the group \"scenarios-format-1\""),
            (&own.replace("\"offset\": 3", "\"offset\": -3"), "-3"),
        ] {
            fs::write(&file, text).unwrap();
            let result = || Consumer::new(&site.config(&using(&file, "")));
            assert_fails(result(), ErrorCode::Io, words);
            assert_fails(result(), ErrorCode::Io, file.to_str().unwrap());
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    });
}

/// Makes permissions bind the calling thread even if it is root's.
#[cfg(target_os = "linux")]
fn drop_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: both arrays have the layout that this version of the call reads.
    assert_eq!(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), none.as_ptr()) }, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_folder_is_refused_at_the_start() {
    use std::os::unix::fs::PermissionsExt;

    everywhere(|site| {
        let (_folder, file) = new_file();
        site.member(&using(&file, "")).finish();
        let set_mode =
            |mode| fs::set_permissions(file.parent().unwrap(), fs::Permissions::from_mode(mode)).unwrap();
        set_mode(0o555);
        let config = site.config(&using(&file, ""));
        let unprivileged = std::thread::spawn(move || {
            drop_capabilities();
            Consumer::new(&config)
        });
        assert_fails(unprivileged.join().unwrap(), ErrorCode::Io, "Permission denied");
        set_mode(0o755);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named_and_leaves_the_last_good_file() {
    everywhere(|site| {
        let (queue, (_folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, &using(&file, ""));
        member.consume(2);
        member.wait_for_queue(&queue, json!({"committed_offset": 2}));
        let draft = PathBuf::from(format!("{}.new", file.display()));
        wait_until("no write to be under way", || std::os::unix::fs::symlink("/dev/full", &draft).is_ok());
        member.consume(2);
        member.wait_for_error(ErrorCode::Io, "No space left on device");
        member.begin_close(ms(500)).unwrap();
        assert_fails(member.close(PATIENCE), ErrorCode::DrainTimeout, "2 finished but not committed");
        wait_until("the file to be free", || {
            Consumer::new(&site.config(&using(&file, "")))
                .is_err_and(|error| error.message().contains("No space"))
        });
        fs::remove_file(draft).unwrap();
        assert_eq!(site.subscriber(&queue.topic, &using(&file, "")).consume(3), [2, 3, 4]);
    });
}

#[test]
#[cfg_attr(windows, ignore = "a folder with an open file cannot be renamed")]
fn a_failed_write_is_reported_and_tried_again() {
    everywhere(|site| {
        let (queue, (folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..5);
        let member = site.subscriber(&queue.topic, &using(&file, ""));
        let (here, away) = (file.parent().unwrap(), folder.path().join("away"));
        fs::rename(here, &away).unwrap();
        member.consume(3);
        member.wait_for_error(ErrorCode::Io, "write the offset file");
        fs::rename(&away, here).unwrap();
        member.finish();
        assert_eq!(site.subscriber(&queue.topic, &using(&file, "")).consume(2), [3, 4]);
    });
}

#[test]
fn javas_offsets_are_imported_once() {
    everywhere(|site| {
        let (queue, (folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..10);
        let java = folder.path().join("offsets.json");
        let options = using(&file, &format!("offset_import_file={}", java.display()));
        assert_fails(Consumer::new(&site.config(&options)), ErrorCode::Io, "offsets.json");

        // The keys are objects, which JSON does not allow.
        let key = format!(
            "{{\n\t\t\t\"brokerName\":\"broker-a\",\n\t\t\t\"queueId\":0,\n\t\t\t\"topic\":\"{}\"\n\t\t}}",
            queue.topic
        );
        fs::write(&java, format!("{{\n\t\"offsetTable\":{{{key}:6\n\t}}\n}}")).unwrap();
        for wanted in [[6, 7], [8, 9]] {
            let member = site.subscriber(&queue.topic, &options);
            assert_eq!(member.consume(2), wanted);
            member.finish();
        }
    });
}

#[test]
#[ignore = "needs a Java client's file: tests/system/test_scenarios.py runs it"]
fn a_member_takes_over_from_a_real_java_member() {
    everywhere(|site| {
        let [java, topic] =
            ["ULLAGE_TEST_JAVA_OFFSETS", "ULLAGE_TEST_TOPIC"].map(|name| std::env::var(name).unwrap());
        let (_folder, file) = new_file();
        let end = site.send_to_each(&site.queues(&topic, 2), 0, 3);
        let member = site.subscriber(&topic, &using(&file, &format!("offset_import_file={java}")));
        assert_eq!(sorted(member.consume(end as usize)), list(0..end));
    });
}

#[test]
fn an_ordered_broadcast_member_dead_letters_after_max_retries_and_goes_on() {
    everywhere(|site| {
        let (queue, (_folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..3);
        let member =
            site.subscriber(&queue.topic, &using(&file, "ordering=queue max_retries=1 retry_pause_ms=20"));
        member.handle(|batch| if number(&batch[0]) == 1 { Outcome::Retry } else { Outcome::Ack });
        assert_eq!(list(member.wait_for_seen(4).iter().map(|seen| seen.number)), [0, 1, 1, 2]);
        assert_eq!(site.dead_letters(1), [1]);
    });
}

#[test]
fn the_file_is_whole_and_current_while_the_member_runs() {
    everywhere(|site| {
        let (queue, (folder, file)) = (site.queue(), new_file());
        site.send(&queue, 0..20);
        let member = site.subscriber(&queue.topic, &using(&file, "commit_interval_ms=1"));
        for _ in 0..15 {
            member.consume(1);
            serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
        }
        member.wait_for_queue(&queue, json!({"committed_offset": 15}));
        // The copy is what a crash would leave.
        let copy = folder.path().join("copy");
        fs::copy(&file, &copy).unwrap();
        assert_eq!(site.subscriber(&queue.topic, &using(&copy, "")).consume(5), list(15..20));
    });
}
