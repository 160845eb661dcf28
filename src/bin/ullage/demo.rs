//! `ullage demo`: a backlog is worked off under limits, while a second member comes and goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use ullage::mock::MockCluster;
use ullage::{Config, Consumer, Outcome, OutgoingMessage, Producer};

use crate::failure::{Failure, Result};
use crate::signals::TICK;
use crate::terminal::{counted, say, warn};

const TOPIC: &str = "orders";
const BROKERS: u32 = 2;
const QUEUES_EACH: u32 = 4;
const MESSAGES: usize = 10_000;
const QUEUE_MAX_MESSAGES: &str = "50";
const SLOW_RATE: &str = "1000";
const FAST_RATE: &str = "2000";
const ROW_INTERVAL: Duration = Duration::from_millis(400);
const BAR_WIDTH: usize = 20;
/// After this long without progress, what is missing counts as lost.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn run() -> Result<()> {
    let cluster = MockCluster::builder().brokers(BROKERS).start()?;
    cluster.create_topic(TOPIC, QUEUES_EACH)?;
    let mut config = Config::new();
    config.set("name_servers", cluster.name_servers())?.set("group", "billing")?.set("from", "first")?;
    config.set("queue_max_messages", QUEUE_MAX_MESSAGES)?.set("rate_limit_messages", SLOW_RATE)?;
    config.set("send_timeout_ms", "30s")?;
    let (address, queues) = (cluster.name_servers(), BROKERS * QUEUES_EACH);
    say(format_args!("A RocketMQ cluster runs in memory at {address}: {BROKERS} brokers, {queues} queues."))?;
    produce(&config)?;
    say(format_args!("{MESSAGES} messages are stored. Handling one takes from 1 to 9 ms."))?;
    say(format_args!(
        "A member holds at most {QUEUE_MAX_MESSAGES} of each queue; the rest wait on the brokers."
    ))?;
    say("")?;
    say("   time  handled                        per second   held   queues   repeats")?;

    let mut stage = Stage::new();
    say(format_args!("Member A joins, limited to {SLOW_RATE} messages a second."))?;
    let first = stage.join(&config)?;
    stage.play(&[&first], MESSAGES * 12 / 100)?;
    say(format_args!("The limit is raised to {FAST_RATE} while A runs."))?;
    first.set("rate_limit_messages", FAST_RATE)?;
    stage.play(&[&first], MESSAGES * 30 / 100)?;
    say("Member B joins. A finishes and commits its work on half the queues, and hands them over.")?;
    let second = stage.join(config.set("rate_limit_messages", FAST_RATE)?)?;
    stage.show_hand_over(&[&first, &second])?;
    stage.play(&[&first, &second], MESSAGES * 75 / 100)?;
    say("B leaves in mid-flow, and A takes the queues back.")?;
    leave(&second);
    stage.show_hand_over(&[&first])?;
    stage.play(&[&first], MESSAGES)?;
    stage.show_row(&[&first])?;
    leave(&first);

    let (handled, repeats) = stage.tally.totals();
    say("")?;
    say(format_args!("{MESSAGES} sent, {handled} handled, {} lost, {repeats} repeats", MESSAGES - handled))?;
    stage.tally.check()
}

/// Each body is its message's number.
fn produce(config: &Config) -> Result<()> {
    let producer = Producer::new(config)?;
    let bodies: Vec<String> = (0..MESSAGES).map(|number| number.to_string()).collect();
    for bodies in bodies.chunks(50) {
        producer
            .send_batch(&bodies.iter().map(|body| OutgoingMessage::new(TOPIC, body)).collect::<Vec<_>>())?;
    }
    Ok(producer.close(PATIENCE)?)
}

fn leave(member: &Consumer) {
    member.close(PATIENCE).unwrap_or_else(warn);
}

/// How often each message has reached a handler.
struct Tally(Vec<AtomicU32>);

impl Tally {
    fn new(messages: usize) -> Tally {
        Tally((0..messages).map(|_| AtomicU32::new(0)).collect())
    }

    /// A body that was never sent counts for nothing, so its original goes missing.
    fn mark(&self, body: &[u8]) {
        if let Some(times) =
            str::from_utf8(body).ok().and_then(|text| self.0.get(text.parse::<usize>().ok()?))
        {
            times.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The messages handled, and the repeats among their deliveries.
    fn totals(&self) -> (usize, u32) {
        let seen = self.0.iter().map(|times| times.load(Ordering::Relaxed)).filter(|times| *times > 0);
        seen.fold((0, 0), |(handled, repeats), times| (handled + 1, repeats + times - 1))
    }

    fn check(&self) -> Result<()> {
        match self.0.len() - self.totals().0 {
            0 => Ok(()),
            lost => Err(Failure::new(format_args!("{} never arrived", counted(lost as u64, "message")))),
        }
    }
}

struct Stage {
    tally: Arc<Tally>,
    started: Instant,
    /// The time of the last row, and what was handled by then.
    last_row: (Instant, usize),
    /// The same for the last progress.
    last_progress: (Instant, usize),
}

impl Stage {
    fn new() -> Stage {
        let now = Instant::now();
        Stage {
            tally: Arc::new(Tally::new(MESSAGES)),
            started: now,
            last_row: (now, 0),
            last_progress: (now, 0),
        }
    }

    fn join(&self, config: &Config) -> Result<Consumer> {
        let (member, tally) = (Consumer::new(config)?, self.tally.clone());
        member.on_event(|event| event.error().into_iter().for_each(warn))?;
        member.start(move |batch| {
            sleep(Duration::from_millis(fastrand::u64(1..=9)));
            batch.iter().for_each(|message| tally.mark(message.body()));
            Outcome::Ack
        })?;
        member.subscribe(TOPIC, "*")?;
        Ok(member)
    }

    /// Shows rows until `goal` messages are handled.
    fn play(&mut self, members: &[&Consumer], goal: usize) -> Result<()> {
        while self.last_progress.1 < goal && self.last_progress.0.elapsed() < PATIENCE {
            if self.last_row.0.elapsed() >= ROW_INTERVAL {
                self.show_row(members)?;
            }
            sleep(TICK);
            let (handled, _) = self.tally.totals();
            if handled > self.last_progress.1 {
                self.last_progress = (Instant::now(), handled);
            }
        }
        Ok(())
    }

    /// Shows a row once the members have even shares.
    fn show_hand_over(&mut self, members: &[&Consumer]) -> Result<()> {
        let (began, share) = (Instant::now(), (BROKERS * QUEUES_EACH) as usize / members.len());
        for member in members {
            while member.assignment()?.len() != share && began.elapsed() < PATIENCE {
                sleep(TICK);
            }
        }
        self.show_row(members)
    }

    fn show_row(&mut self, members: &[&Consumer]) -> Result<()> {
        let (handled, repeats) = self.tally.totals();
        let (then, before) = std::mem::replace(&mut self.last_row, (Instant::now(), handled));
        let rate = (handled - before) as f64 / then.elapsed().as_secs_f64();
        let (mut held, mut shares) = (0, Vec::new());
        for (name, member) in ('A'..).zip(members) {
            let stats: Value = serde_json::from_str(&member.stats()?).map_err(Failure::new)?;
            let topics = stats["topics"].as_array().into_iter().flatten();
            held += topics.filter_map(|topic| topic["held_messages"].as_u64()).sum::<u64>();
            shares.push(format!("{name}:{}", member.assignment()?.len()));
        }
        let (bar, shares) = ("#".repeat(handled * BAR_WIDTH / MESSAGES), shares.join(" "));
        let time = self.started.elapsed().as_secs_f64();
        say(format_args!(
            "{time:5.1} s  {handled:7} [{bar:.<BAR_WIDTH$}] {rate:10.0} {held:6}   {shares:8} {repeats:7}"
        ))
    }
}

#[cfg(test)]
#[test]
fn a_repeat_does_not_make_up_for_a_loss() {
    let tally = Tally::new(3);
    ["0", "2", "2", "3", "damaged"].iter().for_each(|body| tally.mark(body.as_bytes()));
    assert_eq!(tally.totals(), (2, 1));
    assert!(tally.check().is_err());
    tally.mark(b"1");
    assert!(tally.check().is_ok());
}
