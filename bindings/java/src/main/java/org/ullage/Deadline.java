package org.ullage;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/** The end of a wait. */
final class Deadline {
    /** A native wait cannot be interrupted, so it is cut into pieces of this length. */
    private static final long SLICE_MS = 50;
    /** As good as for ever, and safe to count in nanoseconds. */
    private static final Duration LONGEST = Duration.ofDays(36_500);

    private final long endNanos;

    Deadline(Duration timeout) {
        endNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis(timeout, "the timeout"));
    }

    /** Rounds up, since 0 often means "none". */
    static long millis(Duration duration, String name) {
        if (Objects.requireNonNull(duration, name).isNegative()) {
            throw UllageException.invalid(name + " is " + duration + "; it cannot be negative");
        }
        return duration.compareTo(LONGEST) > 0 ? LONGEST.toMillis() : roundUp(duration.toNanos());
    }

    long leftMs() {
        return roundUp(Math.max(0, endNanos - System.nanoTime()));
    }

    long sliceMs() {
        return Math.min(leftMs(), SLICE_MS);
    }

    /** Waits on a monitor that is notified when the condition may have changed, and returns whether it holds. */
    boolean await(Object monitor, BooleanSupplier condition) throws InterruptedException {
        synchronized (monitor) {
            while (!condition.getAsBoolean()) {
                long leftMs = leftMs();
                if (leftMs == 0) {
                    return false;
                }
                monitor.wait(leftMs);
            }
            return true;
        }
    }

    /** For a close, which often runs because its thread was interrupted. The interrupt is kept. */
    boolean awaitUninterruptibly(Object monitor, BooleanSupplier condition) {
        boolean interrupted = false;
        try {
            while (true) {
                try {
                    return await(monitor, condition);
                } catch (InterruptedException e) {
                    interrupted = true;
                }
            }
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private static long roundUp(long nanos) {
        return (nanos + 999_999) / 1_000_000;
    }
}
