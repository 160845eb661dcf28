package org.ullage;

/** Handles messages one by one, on up to {@code concurrency} threads at once. */
@FunctionalInterface
public interface MessageListener {
    /**
     * Handles a message.
     *
     * @return what becomes of it
     * @throws Exception to have it logged and the message retried
     */
    Outcome onMessage(Message message) throws Exception;
}
