//! A member of a consumer group, for the system tests and benchmarks.
//!
//! Each argument is `name=value`: `topics` (joined by commas, each `TOPIC`, `TOPIC:TAGS` or `TOPIC?SQL`),
//! `close_timeout_ms`, a setting of the [`Handler`], or else an option of the library. Each line of input is `topics`,
//! such a setting or a live option, or `stats`, `metrics`, `pause` or `resume`. The end of
//! the input closes the consumer. The output is JSON lines like those of the Java peer.
//!
//! It is also built against the last release, so it may use only what that had.

mod downstream;
mod handler;

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use handler::Handler;
use serde_json::{Value, json};
use ullage::{Config, Consumer, Event, EventKind, Queue, Result, Scope};

const PATIENCE: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(600);
const TALLY_INTERVAL: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    log("error", json!({"code": format!("{:?}", error.code()), "text": error.message()}));
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let (handler, mut config, mut topics) = (Arc::new(Handler::default()), Config::new(), String::new());
    let mut close_timeout = PATIENCE;
    for argument in std::env::args().skip(1) {
        match argument.split_once('=').expect("name=value") {
            ("topics", names) => topics = names.into(),
            ("close_timeout_ms", ms) => close_timeout = Duration::from_millis(ms.parse().expect("a number")),
            (name, value) if handler.set(name, value) => {}
            (name, value) => drop(config.set(name, value)?),
        }
    }
    let (consumer, own, mut owned) = (Consumer::new(&config)?, handler.clone(), BTreeSet::new());
    consumer.on_event(move |event| log_event(event, &mut owned))?;
    consumer.start(move |batch| own.handle(batch))?;
    subscribe(&consumer, &topics)?;
    log("started", json!({"client_id": consumer.client_id()?}));

    let (commands, began) = (read_input(), Instant::now());
    while began.elapsed() < LIFETIME {
        match commands.recv_timeout(TALLY_INTERVAL) {
            Ok(command) => obey(&command, &consumer, &handler)?,
            Err(RecvTimeoutError::Timeout) => handler.log_tallies(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    log("stopping", json!({}));
    consumer.close(close_timeout)?;
    handler.log_tallies();
    log("stopped", json!({}));
    Ok(())
}

fn subscribe(consumer: &Consumer, topics: &str) -> Result<()> {
    topics.split(',').try_for_each(|entry| {
        if let Some((topic, expression)) = entry.split_once('?') {
            return consumer.subscribe_sql(topic, expression);
        }
        let (topic, tags) = entry.split_once(':').unwrap_or((entry, "*"));
        consumer.subscribe(topic, tags)
    })
}

fn read_input() -> Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(16);
    thread::spawn(move || {
        io::stdin().lock().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
    });
    receiver
}

fn obey(command: &str, consumer: &Consumer, handler: &Handler) -> Result<()> {
    let mut line = json!({"command": command, "start_us": now_us()});
    match command {
        "stats" => line["stats"] = serde_json::from_str(&consumer.stats()?).expect("JSON"),
        "metrics" => line["metrics"] = consumer.metrics()?.into(),
        "pause" => consumer.pause(Scope::All)?,
        "resume" => consumer.resume(Scope::All)?,
        _ => match command.split_once('=').expect("a command, or name=value") {
            ("topics", topics) => subscribe(consumer, topics)?,
            (name, value) if handler.set(name, value) => {}
            (name, value) => consumer.set(name, value)?,
        },
    }
    log("done", line);
    Ok(())
}

fn log_event(event: &Event, owned: &mut BTreeSet<Queue>) {
    match event.kind() {
        EventKind::Assigned => owned.extend(event.queues().iter().cloned()),
        EventKind::Revoked | EventKind::Lost => owned.retain(|queue| !event.queues().contains(queue)),
        kind => {
            let code = event.error().map(|error| format!("{:?}", error.code()));
            return log(&format!("{kind:?}").to_lowercase(), json!({"code": code, "text": event.text()}));
        }
    }
    let queues: Vec<_> = owned.iter().map(|queue| (&queue.broker, queue.id)).collect();
    log("owned", json!({"queues": queues, "change": format!("{:?}", event.kind())}));
}

/// Unbuffered, so that what was logged survives SIGKILL.
fn log(event: &str, mut line: Value) {
    line["event"] = event.into();
    line["time_us"] = now_us().into();
    println!("{line}");
}

fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}
