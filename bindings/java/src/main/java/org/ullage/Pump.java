package org.ullage;

import java.time.Duration;
import org.ullage.Log.Level;

/**
 * A thread that polls a handle until that has closed and has nothing more to give. It does not refer
 * to the handle's owner, which can therefore be collected.
 */
abstract class Pump {
    /** What the thread gets, past a close's deadline, to pass on what the close left. */
    private static final Duration WIND_DOWN = Duration.ofSeconds(1);

    private Thread thread;
    private boolean ended;
    private volatile UllageException fault;

    /** Waits once, and passes on what came. */
    abstract void pump(long address);

    /** The native object failed, or what it gave could not be copied. */
    void failed(Throwable cause) {
        Log.write(Level.ERROR, Thread.currentThread().getName() + " failed", cause);
    }

    final void start(String name, Handle handle) {
        long address = handle.enter();
        try {
            thread = Threads.daemon(name, () -> run(handle, address));
            thread.start();
        } catch (RuntimeException | Error e) {
            handle.leave();
            handle.release();
            throw e;
        }
    }

    private void run(Handle handle, long address) {
        try {
            for (OutOfMemoryError unreported = null; ; ) {
                try {
                    // The report needs memory too, so it is tried until it succeeds.
                    if (unreported != null) {
                        failed(unreported);
                        unreported = null;
                    }
                    pump(address);
                } catch (OutOfMemoryError e) {
                    unreported = e;
                    Threads.pause(Threads.PAUSE_AFTER_FAILURE_MS);
                }
            }
        } catch (UllageException e) {
            if (e.code() != ErrorCode.CLOSED) {
                fault = e;
                failed(e);
            }
        } finally {
            handle.leave();
            synchronized (this) {
                ended = true;
                notifyAll();
            }
        }
    }

    /** Throws what ended the thread, unless that was a close. */
    final void throwIfFailed() {
        if (fault != null) {
            throw new UllageException(fault.code(), fault.getMessage());
        }
    }

    final boolean isCurrentThread() {
        return thread == Thread.currentThread();
    }

    final boolean awaitEnd(Deadline deadline) throws InterruptedException {
        return deadline.await(this, () -> ended);
    }

    final void windDown(Deadline deadline) {
        if (!isCurrentThread()) {
            new Deadline(WIND_DOWN.plusMillis(deadline.leftMs())).awaitUninterruptibly(this, () -> ended);
        }
    }
}
