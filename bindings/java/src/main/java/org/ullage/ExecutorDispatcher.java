package org.ullage;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Executor;
import org.ullage.Log.Level;

/**
 * Runs the listener on the application's executor. A thread of ours waits for a batch and submits it,
 * and takes the next only once that task has begun. So at most one batch lies in the executor's queue,
 * and no thread of the executor is held while there is nothing to do.
 */
final class ExecutorDispatcher extends Dispatcher {
    /** After this long a task gives its thread back, so that the executor's other work gets a turn. */
    private static final long TURN_NANOS = 10_000_000;
    private static final long PAUSE_AFTER_REFUSAL_MS = 10;
    private static final long REPORT_INTERVAL_MS = 10_000;
    /** A task that has not begun by then may have been discarded, so its batch is taken back. */
    private static final Duration PATIENCE_MIN = Duration.ofSeconds(1);
    private static final Duration PATIENCE_MAX = Duration.ofSeconds(64);

    private final Executor executor;
    private Deadline nextReport = new Deadline(Duration.ZERO);
    private Batch waiting;
    private boolean stopped;

    ExecutorDispatcher(Consumer consumer, Handler handler, Executor executor) {
        super(consumer, handler);
        this.executor = Objects.requireNonNull(executor, "executor");
    }

    @Override
    void start() {
        Threads.daemon("ullage-dispatch", this::dispatch).start();
    }

    @Override
    synchronized void stop() {
        stopped = true;
        notifyAll();
    }

    private void dispatch() {
        long address = consumer.handle.tryEnter();
        if (address == 0) {
            return;
        }
        try {
            Duration patience = PATIENCE_MIN;
            for (Batch batch = next(address); batch != null; batch = next(address)) {
                boolean accepted = submit(batch);
                if (accepted) {
                    new Deadline(patience).awaitUninterruptibly(this, () -> waiting == null || stopped);
                }
                if (take() == null) {
                    patience = PATIENCE_MIN;
                    continue;
                }
                batch.settle(address, Outcome.RELEASE);
                if (!accepted) {
                    Threads.pause(PAUSE_AFTER_REFUSAL_MS);
                } else if (patience.compareTo(PATIENCE_MAX) < 0) {
                    patience = patience.multipliedBy(2);
                }
            }
        } finally {
            consumer.leaveHandle();
        }
    }

    private boolean submit(Batch batch) {
        synchronized (this) {
            waiting = batch;
        }
        try {
            executor.execute(this::handleWaiting);
            return true;
        } catch (RuntimeException | OutOfMemoryError e) {
            if (nextReport.leftMs() == 0) {
                nextReport = new Deadline(Duration.ofMillis(REPORT_INTERVAL_MS));
                Log.write(Level.WARNING, "the executor refused a batch, which will be offered again", e);
            }
            return false;
        }
    }

    private synchronized Batch take() {
        Batch batch = waiting;
        waiting = null;
        notifyAll();
        return batch;
    }

    private void handleWaiting() {
        long address = consumer.handle.tryEnter();
        if (address != 0) {
            try {
                handleFrom(address, take(), TURN_NANOS);
            } finally {
                consumer.leaveHandle();
            }
        }
    }
}
