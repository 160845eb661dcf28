package org.ullage;

import java.time.Duration;

/** What becomes of a message. */
public final class Outcome {
    /** It was handled. */
    public static final Outcome ACK = new Outcome("ACK", Abi.ACK, 0);
    /** Deliver it again after a growing delay. After {@code max_retries} it goes to the dead-letter topic. */
    public static final Outcome RETRY = new Outcome("RETRY", Abi.RETRY, 0);
    /** Send it to the dead-letter topic. */
    public static final Outcome DEAD_LETTER = new Outcome("DEAD_LETTER", Abi.DEAD_LETTER, 0);
    /** It was not looked at. Deliver it again, here or on the queue's next owner, as the same attempt. */
    public static final Outcome RELEASE = new Outcome("RELEASE", Abi.RELEASE, 0);

    private final String name;
    final int number;
    final long delayMs;

    private Outcome(String name, int number, long delayMs) {
        this.name = name;
        this.number = number;
        this.delayMs = delayMs;
    }

    /** Like {@link #RETRY}, after this delay. A broker rounds it up to one of its levels. */
    public static Outcome retryAfter(Duration delay) {
        // To C, 0 is the growing delay, which begins at 10 s.
        return new Outcome("RETRY", Abi.RETRY, Math.max(1, Deadline.millis(delay, "the delay")));
    }

    boolean comesBack() {
        return number == Abi.RETRY || number == Abi.RELEASE;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Outcome && ((Outcome) other).number == number && ((Outcome) other).delayMs == delayMs;
    }

    @Override
    public int hashCode() {
        return number * 31 + Long.hashCode(delayMs);
    }

    @Override
    public String toString() {
        return delayMs == 0 ? name : name + " after " + delayMs + " ms";
    }
}
