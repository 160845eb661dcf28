package org.ullage;

import java.util.List;

/** Handles up to {@code batch_size} messages at a time, on up to {@code concurrency} threads at once. */
@FunctionalInterface
public interface BatchListener {
    /**
     * Handles a batch, which is never empty.
     *
     * @return what becomes of each message that was not given to {@link Consumer#settle(Message, Outcome)}
     * @throws Exception to have it logged and those messages retried
     */
    Outcome onBatch(List<Message> messages) throws Exception;
}
