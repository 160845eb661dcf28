package org.ullage;

import java.util.HashSet;
import java.util.Set;
import org.ullage.Log.Level;

/**
 * Feeds a listener from polls. The core decides what may run, and how much at once; a subclass finds
 * the threads. They refer to the consumer, so one that has a listener runs until it is closed.
 */
abstract class Dispatcher {
    final Consumer consumer;
    private final Handler handler;
    private final Set<Thread> handling = new HashSet<>();

    Dispatcher(Consumer consumer, Handler handler) {
        this.consumer = consumer;
        this.handler = handler;
    }

    abstract void start();

    /** An option may have changed. */
    void reconfigure() {}

    /** The consumer has closed. */
    void stop() {}

    /** Waits for a batch on a thread of ours. Null once the consumer has closed. */
    final Batch next(long address) {
        while (true) {
            try {
                // An interrupt that a listener left behind is not meant for the next one.
                Thread.interrupted();
                Batch batch = Batch.await(address, Threads.LONG_WAIT_MS);
                if (batch != null) {
                    return batch;
                }
            } catch (InterruptedException e) {
                continue;
            } catch (UllageException | OutOfMemoryError e) {
                if (!report(e)) {
                    return null;
                }
                Threads.pause(Threads.PAUSE_AFTER_FAILURE_MS);
            }
        }
    }

    /** Handles a batch, and then those that are ready, so that a backlog costs no change of thread. */
    final void handleFrom(long address, Batch first, long turnNanos) {
        Thread thread = Thread.currentThread();
        synchronized (handling) {
            handling.add(thread);
        }
        try {
            long start = System.nanoTime();
            for (Batch batch = first; batch != null; batch = Batch.poll(address, 0)) {
                handler.handle(address, batch);
                if (thread.isInterrupted() || (turnNanos > 0 && System.nanoTime() - start >= turnNanos)) {
                    break;
                }
            }
        } catch (UllageException | OutOfMemoryError e) {
            report(e);
        } finally {
            synchronized (handling) {
                handling.remove(thread);
                handling.notifyAll();
            }
        }
    }

    /** Returns whether polling can go on. */
    private static boolean report(Throwable failure) {
        ErrorCode code = failure instanceof UllageException ? ((UllageException) failure).code() : null;
        if (code != ErrorCode.CLOSED) {
            Log.write(Level.ERROR, "could not take or settle a batch", failure);
        }
        return code == null;
    }

    final boolean isInListener() {
        synchronized (handling) {
            return handling.contains(Thread.currentThread());
        }
    }

    final void awaitListeners(Deadline deadline) {
        deadline.awaitUninterruptibly(handling, handling::isEmpty);
    }
}
