package org.ullage;

import java.time.Duration;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import org.ullage.Log.Level;

/** The owner of a handle. If it is collected while open, the handle is closed for it. */
abstract class Resource {
    static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(10);

    final Handle handle;
    private final Cleanup cleanup;
    /** Written after each call, so that the resource is not collected during it. Java 8 has no reachability fence. */
    private volatile boolean wasUsed;

    /** {@code close} must not refer to the resource, or that is never collected. */
    Resource(Handle handle, LongConsumer close) {
        this.handle = handle;
        cleanup = Cleanup.register(this, () -> {
            if (!handle.isReleased()) {
                Threads.runAside(() -> closeAbandoned(handle, close));
            }
        });
    }

    private static void closeAbandoned(Handle handle, LongConsumer close) {
        Log.write(Level.WARNING, "the " + handle + " was collected without a call of close()", null);
        try {
            handle.closeWith(close);
        } catch (UllageException e) {
            Log.write(Level.WARNING, e.getMessage(), null);
        }
    }

    final void leaveHandle() {
        handle.leave();
        wasUsed = true;
    }

    final <T> T call(LongFunction<T> call) {
        long address = handle.enter();
        try {
            return call.apply(address);
        } finally {
            leaveHandle();
        }
    }

    /** A probe gets an answer after {@code close} too, when there is no native object left to ask. */
    final String health(LongFunction<byte[]> ask) {
        long address = handle.tryEnter();
        if (address == 0) {
            return "{\"live\":false,\"problems\":[{\"cause\":\"Closed\",\"text\":\"the " + handle
                    + " is closed\"}],\"ready\":false}";
        }
        try {
            return Text.decode(ask.apply(address));
        } finally {
            leaveHandle();
        }
    }

    final void run(LongConsumer call) {
        call(address -> {
            call.accept(address);
            return null;
        });
    }

    /** For a call that blocks and cannot be cut into slices. After an interrupt it goes on by itself. */
    final <T> T callInterruptibly(LongFunction<T> call) throws InterruptedException {
        return Threads.awaitAside(() -> call(call));
    }

    final void runInterruptibly(LongConsumer call) throws InterruptedException {
        Threads.awaitAside(() -> {
            run(call);
            return null;
        });
    }

    final void closeHandle(LongConsumer close) {
        handle.closeWith(close);
        wasUsed = true;
        // With the handle released this closes nothing, and only ends the watch.
        cleanup.run();
    }
}
