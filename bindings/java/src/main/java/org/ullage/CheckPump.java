package org.ullage;

import java.util.Objects;
import org.ullage.Log.Level;

/** Passes a producer's checks to its checker, and the answers back. */
final class CheckPump extends Pump {
    private final TransactionChecker checker;

    CheckPump(TransactionChecker checker) {
        this.checker = checker;
    }

    @Override
    void pump(long producer) {
        byte[] table = Native.producerPollCheck(producer, Threads.LONG_WAIT_MS);
        if (table != null) {
            Message half = new Message(new Table(table), 0);
            Native.producerAnswerCheck(producer, half.token(), ask(half).number);
        }
    }

    private TransactionState ask(Message half) {
        try {
            return Objects.requireNonNull(checker.check(half), "the checker returned null");
        } catch (Throwable e) {
            Log.write(Level.WARNING, "the checker failed, so the broker will ask again: " + half, e);
            return TransactionState.UNKNOWN;
        }
    }
}
