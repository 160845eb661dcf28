//! What a consumer's threads do, other than the one for I/O: run callbacks, and write broadcast offsets.

use super::host::{Awaited, Host};
use super::message::Batch;
use super::receive::{Receiver, next_event};
use crate::client::callback::{Handled, pass_event, run_callback};
use crate::consumer::Outcome;
use crate::error::{Error, ErrorCode, Result};
use crate::events::{Event, EventKind};
use crate::runtime::{OffsetFile, Shared};
use crate::time::Time;

pub(super) type Handler<'a> = dyn Fn(&mut Batch) -> Handled<Outcome> + Send + Sync + 'a;

pub(super) fn handle_batches(shared: &Shared<Host>, handler: &Handler<'_>) -> Result<()> {
    shared.catch_fault(|| feed_handler(shared, handler))
}

/// Settling one batch and taking the next share one turn at the lock, and nothing is allocated for either.
fn feed_handler(shared: &Shared<Host>, handler: &Handler<'_>) -> Result<()> {
    let budget = shared.lock()?.core.budget().clone();
    let (mut receiver, mut outcomes) = (Receiver::new(shared, &budget), Vec::new());
    let mut host = shared.lock()?;
    let tracer = host.tracer.clone();
    host.is_waking = false;
    let mut now = shared.now();
    loop {
        receiver.receive(host, now, Time::NEVER)?;
        let batch = &mut receiver.batch;
        tracer.iter().for_each(|tracer| tracer.begin_attempts(batch));
        let result = run_callback(|| handler(batch));
        outcomes.extend(batch.outcomes(*result.as_ref().unwrap_or(&Outcome::Retry)));
        tracer.iter().for_each(|tracer| tracer.end_attempts(outcomes.iter().copied()));
        batch.messages.clear();
        host = shared.lock()?;
        now = shared.now();
        if let Err(why) = result {
            let text = format!("the handler failed, so its messages are retried: {why}");
            host.core.events_mut().error(Error::new(ErrorCode::HandlerFailed, text), None);
        }
        for (token, outcome) in outcomes.drain(..) {
            host.core.settle(token, outcome, now);
        }
    }
}

pub(super) fn handle_events(
    shared: &Shared<Host>,
    mut handler: impl FnMut(&mut Event) -> Handled<()>,
) -> Result<()> {
    while let Some(mut event) = next_event(shared, Time::NEVER)? {
        if let Some(failure) = pass_event(&mut event, &mut handler) {
            let _ = shared.call(|core, _| core.events_mut().error(failure, None));
            // The application has not said where the queues start, so it is asked again.
            if event.kind() == EventKind::Assigned {
                continue;
            }
        }
        // An allocation that the callback left open is asked for again, and reported, at its deadline.
        // A fault makes these calls fail too, and the loop must go on to deliver its event.
        let _ = shared.call(|core, _| core.answer(&event));
    }
    Ok(())
}

pub(super) fn save_offsets(shared: &Shared<Host>, file: OffsetFile) -> Result<()> {
    shared.catch_fault(|| save_until_stopped(shared, &file))
}

fn save_until_stopped(shared: &Shared<Host>, file: &OffsetFile) -> Result<()> {
    let mut host = shared.lock()?;
    loop {
        host = match host.core.poll_save() {
            Some(save) => {
                drop(host);
                let result = file.save(&save.table);
                shared.call(|core, _| core.handle_saved(save, result))?;
                shared.lock()?
            }
            None if host.is_stopped => return Ok(()),
            None => shared.wait_for(Awaited::UnsavedOffsets, host, Time::NEVER)?,
        };
    }
}
