//! Feeds damaged input to each parser. None may panic, or take memory out of proportion to its input.
//!
//! `ULLAGE_ROUNDS=1000000` runs longer, and `ULLAGE_SEED=n` repeats a run.

mod meter;
pub(crate) mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::allocate::{self, Offered, Settings, Share, Strategy};
use crate::cluster::Route;
use crate::config::{Config, option_names};
use crate::queue::Queue;
use crate::runtime::OffsetFile;
use crate::simulation::number_from;
use crate::wire::bodies::offset_table;
use crate::wire::codec::Codec;
use crate::wire::filter::Filter;
use crate::wire::record::{Head, NewRecord, Record};
use crate::wire::{FRAME_MAX_BYTES, Frame, FrameReader, HeaderFormat, fastjson, properties};

const FIXED_BYTES: usize = 256 << 10;
const BYTES_PER_BYTE: usize = 128;
const ROUTE: &str = r#"{"brokerDatas":[{"brokerAddrs":{0:"127.0.0.1:10911",1:"[::1]:10921"},"brokerName":"a",
    "cluster":"c","zoneName":"east"}],"queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":4,"writeQueueNums":4}]}"#;
const JAVA_OFFSETS: &str = r#"{"offsetTable":{{"brokerName":"a","queueId":1,"topic":"T"}:42}}"#;

/// `parse` says whether it accepted the input. Some damage must get through, or only the first check was tried.
fn fuzz(samples: &[impl AsRef<[u8]>], allowance: usize, mut parse: impl FnMut(&[u8]) -> bool) {
    let seed = number_from("ULLAGE_SEED").unwrap_or_else(crate::simulation::first_seed);
    println!("ULLAGE_SEED={seed}");
    let (mut random, mut verdicts) = (fastrand::Rng::with_seed(seed), [0; 2]);
    for _ in 0..number_from("ULLAGE_ROUNDS").unwrap_or(5000) {
        let mut input = samples[random.usize(..samples.len())].as_ref().to_vec();
        mutate::mutate(&mut input, &mut random);
        let (verdict, peak) = meter::with_peak(|| catch_unwind(AssertUnwindSafe(|| parse(&input))));
        let shown = input.escape_ascii();
        verdicts[usize::from(verdict.unwrap_or_else(|_| panic!("on {shown}")))] += 1;
        assert!(peak <= allowance + BYTES_PER_BYTE * input.len(), "{peak} bytes for {shown}");
    }
    assert!(verdicts.iter().all(|count| *count > 0), "refused and accepted: {verdicts:?}");
}

fn fuzz_text(samples: &[impl AsRef<[u8]>], mut parse: impl FnMut(&str) -> bool) {
    fuzz(samples, FIXED_BYTES, |input| parse(&String::from_utf8_lossy(input)));
}

#[test]
fn frames_and_headers() {
    let frame =
        Frame::response(19, 7).text("标签", "a\"b").number("offset", 42).remark("é").body(vec![0; 20]);
    let samples = [HeaderFormat::Json, HeaderFormat::Binary]
        .map(|format| [frame.encode_head(format), frame.body.clone()].concat().repeat(2));
    // A frame's stated length is reserved, and touched only as its bytes arrive.
    fuzz(&samples, FRAME_MAX_BYTES, |input| {
        let mut reader = FrameReader::default();
        let mut inbound = reader.skim(input, |_, body_len| body_len);
        inbound.copy(input);
        let read = |frame: Frame| drop((frame.header.fields.parse::<i64>("offset"), frame.refusal("a")));
        reader.finish(inbound, read).is_ok()
    });
}

#[test]
fn json_bodies() {
    fuzz(&[ROUTE, JAVA_OFFSETS], FIXED_BYTES, |input| {
        let is_json = fastjson::from_slice::<serde_json::Value>(input).is_ok();
        (Route::parse(input).is_ok() | offset_table(input).is_ok()) & is_json
    });
}

#[test]
fn records_and_properties() {
    let samples = [("T".to_string(), "127.0.0.1:1"), ("T".repeat(130), "[::1]:1")].map(|(topic, host)| {
        let host = host.parse().unwrap();
        let record = NewRecord {
            topic: &topic,
            queue_id: 3,
            queue_offset: 41,
            commit_log_offset: 4660,
            flag: 0,
            sys_flag: 0,
            born_ms: 1000,
            born_host: host,
            store_ms: 2000,
            store_host: host,
            reconsume_times: 2,
            body: b"body",
            properties: b"TAGS\x01paid\x02KEYS\x01a b\x02RETRY_TOPIC\x01T\x02",
        };
        record.encode()
    });
    fuzz(&samples, FIXED_BYTES, |input| {
        assert!(properties::iter(input).all(|(name, value)| !name.is_empty() && !value.contains(&2)));
        let Some(record) = Record::parse(input) else { return false };
        assert_eq!(Head::parse(input).unwrap().size, record.head.size);
        assert!(record.head.size <= input.len() && !record.head.offset_message_id().is_empty());
        record.crc_matches()
    });
}

#[test]
fn compressed_bodies() {
    let body: Vec<u8> = (0..3000u32).map(|at| (at % 251) as u8).collect();
    for codec in [Codec::Zlib, Codec::Lz4, Codec::Zstd] {
        let mut out = vec![0; 2000];
        fuzz(&[codec.compress(&body).unwrap()], FIXED_BYTES, |input| {
            codec.inflate(input, &mut out, 1 << 16).is_ok()
        });
    }
}

/// Whatever a third member calls itself, two of ours never take the same queue.
#[test]
fn client_ids() {
    let offer =
        |id| Offered { queue: Queue::new("T", "a", id), writable: true, zone: "east".into(), traffic: 0 };
    let queues: Vec<Offered> = (0..5).map(offer).collect();
    for strategy in [Strategy::Auto, Strategy::Nearby] {
        let settings = Settings { strategy, zone: "east".into(), ..Settings::default() };
        let ids = [1, 2, 3].map(|random| allocate::client_id("10.0.0.1", "7", random, &settings));
        fuzz_text(&ids[2..], |other| {
            let members = [ids[0].clone(), ids[1].clone(), other.to_string()];
            let [Share::Queues(one), Share::Queues(two)] =
                [0, 1].map(|at| allocate::plan(&ids[at], &settings, &queues, &members).share)
            else {
                panic!("a user's function was asked")
            };
            assert!(one.iter().all(|queue| !two.contains(queue)));
            allocate::is_ours(other)
        });
    }
}

#[test]
fn option_values_and_files() {
    let values = [
        "64 MiB",
        "1.5 s",
        "100,orders=500",
        "127.0.0.1:9876;[::1]:1",
        "a:1,b:2",
        "2026-01-02T03:04:05Z",
        "20260102030405",
    ];
    let (names, mut turn): (Vec<&str>, _) = (option_names().collect(), 0);
    fuzz_text(&values, |value| {
        turn += 1;
        Config::new().set(names[turn % names.len()], value).is_ok()
    });
    fuzz_text(&["# c\r\ngroup = g\nsecret_key: hushhush\nconcurrency=auto\n"], |text| {
        Config::new().load(text).is_ok()
    });
    fuzz_text(&["paid || refunded", "*"], |expression| Filter::tags(expression).is_ok());
}

/// A file that is refused is left as it was.
#[test]
fn offset_files() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("offsets");
    let mut config = Config::new();
    config.set("group", "g").unwrap().set("offset_file", path.to_str().unwrap()).unwrap();
    let sample = r#"{"version":1,"group":"g","offsets":[{"topic":"T","broker":"a","queue":0,"offset":42}]}"#;
    fuzz(&[sample], FIXED_BYTES, |input| {
        std::fs::write(&path, input).unwrap();
        let is_accepted = OffsetFile::open(&config.options).is_ok();
        assert!(is_accepted || std::fs::read(&path).unwrap() == input);
        is_accepted
    });
}

#[test]
fn input_past_a_limit_is_refused_without_the_memory_that_it_asks_for() {
    let read = |prefix: [u32; 2]| {
        FrameReader::default().read(&mut prefix.map(u32::to_be_bytes).as_flattened()).map(drop)
    };
    let (deep, wide) = (vec![b'['; 1 << 16], ROUTE.replace("Nums\":4", "Nums\":2000000000"));
    let (errors, peak) = meter::with_peak(|| {
        [
            read([u32::MAX, 0]),
            read([60 << 20, 9 << 20]),
            fastjson::from_slice::<serde_json::Value>(&deep).map(drop),
            Route::parse(wide.as_bytes()).map(drop),
        ]
    });
    for (result, words) in
        errors.into_iter().zip(["a frame of", "a header of", "nested deeper", "queues exceed"])
    {
        assert!(result.is_err_and(|error| error.message().contains(words)), "{words}");
    }
    assert!(peak < FIXED_BYTES, "{peak}");
}
