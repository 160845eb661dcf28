package org.ullage;

import java.util.Arrays;
import java.util.Objects;
import org.ullage.Log.Level;

/** Passes a batch to a listener, and settles all of it whatever the listener does. */
interface Handler {
    void handle(long consumer, Batch batch);

    static Handler of(BatchListener listener) {
        Objects.requireNonNull(listener, "listener");
        return (consumer, batch) -> batch.settle(consumer, ask(listener, batch));
    }

    /** In order, a message that will come back takes those after it along, unseen. So does an interrupt. */
    static Handler of(MessageListener listener, boolean ordered) {
        Objects.requireNonNull(listener, "listener");
        return (consumer, batch) -> {
            int size = batch.size();
            if (size == 1) {
                batch.settle(consumer, ask(listener, batch.get(0)));
                return;
            }
            int[] outcomes = new int[size];
            long[] delaysMs = new long[size];
            Arrays.fill(outcomes, Abi.RELEASE);
            for (int index = 0; index < size; index++) {
                Outcome outcome = ask(listener, batch.get(index));
                outcomes[index] = outcome.number;
                delaysMs[index] = outcome.delayMs;
                if ((ordered && outcome.comesBack()) || Thread.currentThread().isInterrupted()) {
                    break;
                }
            }
            Native.consumerSettleEach(consumer, batch.tokens(), outcomes, delaysMs);
        };
    }

    static Outcome ask(MessageListener listener, Message message) {
        try {
            return Objects.requireNonNull(listener.onMessage(message), "the listener returned null");
        } catch (Throwable e) {
            return retry(message.toString(), e);
        }
    }

    static Outcome ask(BatchListener listener, Batch batch) {
        try {
            return Objects.requireNonNull(listener.onBatch(batch), "the listener returned null");
        } catch (Throwable e) {
            return retry("a batch of " + batch.size() + " from " + batch.get(0), e);
        }
    }

    static Outcome retry(String what, Throwable cause) {
        Log.write(Level.WARNING, "the listener failed, so this is retried: " + what, cause);
        if (cause instanceof InterruptedException) {
            Thread.currentThread().interrupt();
        }
        return Outcome.RETRY;
    }
}
