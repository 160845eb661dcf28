package org.ullage;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/**
 * Sends messages.
 *
 * <p>Futures complete on one thread of the producer's, so give slow dependents an executor. Cancelling
 * a future does not take its message back.
 */
public final class Producer extends Resource implements AutoCloseable {
    private static final Duration ROOM_TIMEOUT = Duration.ofSeconds(10);

    private final ResultPump results = new ResultPump();
    private final EventPump events;
    /** Each may be null. */
    private final CheckPump checks;
    private final SendHook hook;

    private Producer(long address, Builder builder) {
        super(new Handle("producer", address, Native::producerFree),
                producer -> Native.producerClose(producer, CLOSE_TIMEOUT.toMillis()));
        events = EventPump.ofProducer(builder.eventListener);
        checks = builder.checker == null ? null : new CheckPump(builder.checker);
        hook = builder.hook;
        results.start("ullage-results", handle);
        try {
            events.start("ullage-events", handle);
            if (checks != null) {
                // From here on it has a checker, and may send transactions.
                Native.producerPollCheck(address, 0);
                checks.start("ullage-checks", handle);
            }
        } catch (RuntimeException | Error e) {
            // The first thread keeps the native producer alive until that has closed.
            Native.producerClose(address, 0);
            handle.release();
            throw e;
        }
    }

    /** Begins a producer, which needs name servers. */
    public static Builder builder() {
        return new Builder();
    }

    /** The options of a producer. */
    public static final class Builder extends ClientBuilder<Builder> {
        private java.util.function.Consumer<Event> eventListener;
        private TransactionChecker checker;
        private SendHook hook;

        private Builder() {}

        @Override
        Builder self() {
            return this;
        }

        /** Has every event passed to a listener, in order and on one thread, besides being logged. */
        public Builder onEvent(java.util.function.Consumer<Event> listener) {
            eventListener = Objects.requireNonNull(listener, "listener");
            return this;
        }

        /**
         * Lets the producer send transactions to these topics. It answers their brokers' checks from its start,
         * for every producer of the group.
         */
        public Builder transactions(String group, List<String> topics, TransactionChecker checker) {
            this.checker = Objects.requireNonNull(checker, "checker");
            return set("group", group).set("transaction_topics", String.join(",", topics));
        }

        /** Has a hook run around the sending of each message. */
        public Builder aroundSend(SendHook hook) {
            this.hook = Objects.requireNonNull(hook, "hook");
            return this;
        }

        /** Makes the producer, which contacts nothing yet unless it has a checker. */
        public Producer build() {
            return new Producer(withConfig(Native::producerNew), this);
        }
    }

    /**
     * Sends a message and waits, for {@code send_timeout_ms} at most, until it is stored.
     *
     * @throws InterruptedException if the thread is interrupted; the message may still be stored
     */
    public SendResult send(OutgoingMessage message) throws InterruptedException {
        return sendBatch(listOf(message)).get(0);
    }

    /**
     * Like {@link #send}, for messages that are stored in one queue or not at all. They share a topic
     * and any sharding key or queue, and are neither compressed nor delayed.
     *
     * @throws InterruptedException if the thread is interrupted; the messages may still be stored
     */
    public List<SendResult> sendBatch(List<OutgoingMessage> messages) throws InterruptedException {
        return Hooks.aroundSend(hook, copyOf(messages), batch -> {
            byte[] records = OutgoingMessage.join(batch);
            Table table = new Table(callInterruptibly(producer -> Native.producerSend(producer, records, batch.size())));
            List<SendResult> stored = new ArrayList<>();
            for (int index = 0; index < table.rows(); index++) {
                stored.add(new SendResult(table, index));
            }
            return stored;
        });
    }

    /** Like {@link #sendAsync(OutgoingMessage, Duration)}, waiting up to 10 seconds for room. */
    public CompletableFuture<SendResult> sendAsync(OutgoingMessage message) {
        return sendAsync(message, ROOM_TIMEOUT);
    }

    /**
     * Copies a message into the send buffer. Every failure comes through the future.
     *
     * @param wait how long to block while the buffer is full, before failing with {@link
     *     ErrorCode#BUFFER_FULL}. An interrupt ends that, fails the future, and stays set. A dependent
     *     of one of this producer's futures never waits, since its thread is the one that makes room.
     */
    public CompletableFuture<SendResult> sendAsync(OutgoingMessage message, Duration wait) {
        Deadline deadline = new Deadline(wait);
        return Hooks.aroundSend(hook, listOf(message), one -> {
            long tag = results.reserve(1);
            CompletableFuture<SendResult> future = results.expect(tag);
            enqueueOrRefuse(tag, 1, deadline, (producer, waitMs) ->
                    Native.producerSendAsync(producer, one.get(0).record, 1, tag, waitMs));
            return future;
        });
    }

    /** Like {@link #sendBatchAsync(List, Duration)}, waiting up to 10 seconds for room. */
    public CompletableFuture<List<SendResult>> sendBatchAsync(List<OutgoingMessage> messages) {
        return sendBatchAsync(messages, ROOM_TIMEOUT);
    }

    /** Like {@link #sendAsync(OutgoingMessage, Duration)}, for a batch as in {@link #sendBatch}. */
    public CompletableFuture<List<SendResult>> sendBatchAsync(List<OutgoingMessage> messages, Duration wait) {
        Deadline deadline = new Deadline(wait);
        return Hooks.aroundSend(hook, copyOf(messages), batch -> enqueueBatch(batch, deadline));
    }

    private CompletableFuture<List<SendResult>> enqueueBatch(List<OutgoingMessage> batch, Deadline deadline) {
        if (batch.isEmpty()) {
            CompletableFuture<List<SendResult>> refused = new CompletableFuture<>();
            refused.completeExceptionally(
                    new UllageException(ErrorCode.INVALID_MESSAGE, "a batch needs at least one message"));
            return refused;
        }
        byte[] records = OutgoingMessage.join(batch);
        long firstTag = results.reserve(batch.size());
        List<CompletableFuture<SendResult>> each = new ArrayList<>();
        for (int index = 0; index < batch.size(); index++) {
            each.add(results.expect(firstTag + index));
        }
        CompletableFuture<List<SendResult>> all = CompletableFuture.allOf(each.toArray(new CompletableFuture<?>[0]))
                .thenApply(done -> each.stream().map(CompletableFuture::join).collect(Collectors.toList()));
        enqueueOrRefuse(firstTag, batch.size(), deadline, (producer, waitMs) ->
                Native.producerSendAsync(producer, records, batch.size(), firstTag, waitMs));
        return all;
    }

    /**
     * Sends a message that the broker does not answer. It can be lost or reordered without notice.
     *
     * @param wait how long to block while the send buffer is full
     * @throws InterruptedException if the thread is interrupted meanwhile; nothing is sent then
     */
    public void sendOneWay(OutgoingMessage message, Duration wait) throws InterruptedException {
        Deadline deadline = new Deadline(wait);
        Hooks.aroundSend(hook, listOf(message), one -> {
            enqueue(deadline, (producer, waitMs) -> Native.producerSendOneWay(producer, one.get(0).record, waitMs));
            return null;
        });
    }

    /**
     * Sends a half message, and waits until it is stored. If this throws, do not begin the local work. The
     * producer must have been built with {@link Builder#transactions}.
     *
     * @throws InterruptedException if the thread is interrupted; the message is then rolled back
     */
    public Transaction transaction(OutgoingMessage message) throws InterruptedException {
        CompletableFuture<Transaction> begun = new CompletableFuture<>();
        try {
            return Hooks.aroundSend(hook, listOf(message), one -> callInterruptibly(producer -> {
                long[] token = new long[1];
                Table table = new Table(Native.producerBeginTransaction(producer, one.get(0).record, token));
                begun.complete(new Transaction(this, token[0], new SendResult(table, 0)));
                return begun.join();
            }));
        } catch (InterruptedException e) {
            // The send goes on, but its local work never begins.
            begun.thenAccept(Transaction::rollback);
            throw e;
        }
    }

    /**
     * Sends a message, and waits for a consumer's {@link #reply}. After {@link ErrorCode#TIMED_OUT} it may still be
     * handled. A late or second reply is dropped.
     *
     * @throws InterruptedException if the thread is interrupted
     */
    public Message request(OutgoingMessage message, Duration timeout) throws InterruptedException {
        long timeoutMs = Deadline.millis(timeout, "the timeout");
        return Hooks.aroundSend(hook, listOf(message), one -> {
            byte[] reply = callInterruptibly(producer -> Native.producerRequest(producer, one.get(0).record, timeoutMs));
            return new Message(new Table(reply), 0);
        });
    }

    /**
     * Like {@link #request}, in the way of {@link #sendAsync(OutgoingMessage)}. It also waits, for 10 seconds at
     * most, while {@code requests_max_outstanding} are outstanding.
     */
    public CompletableFuture<Message> requestAsync(OutgoingMessage message, Duration timeout) {
        long timeoutMs = Deadline.millis(timeout, "the timeout");
        return Hooks.aroundSend(hook, listOf(message), one -> {
            long tag = results.reserve(1);
            CompletableFuture<Message> reply = results.expect(tag).thenApply(SendResult::reply);
            enqueueOrRefuse(tag, 1, new Deadline(ROOM_TIMEOUT), (producer, waitMs) ->
                    Native.producerRequestAsync(producer, one.get(0).record, tag, timeoutMs, waitMs));
            return reply;
        });
    }

    /**
     * Answers a request that a consumer has received.
     *
     * @return whether the requester was still there to take it
     * @throws InterruptedException if the thread is interrupted; the reply may still arrive
     */
    public boolean reply(Message request, byte[] body) throws InterruptedException {
        return reply(request, OutgoingMessage.of(request.topic(), body));
    }

    /** The same with text, as UTF-8. */
    public boolean reply(Message request, String body) throws InterruptedException {
        return reply(request, OutgoingMessage.of(request.topic(), body));
    }

    /** The same with a tag, keys or properties. The reply's own topic and queue are ignored. */
    public boolean reply(Message request, OutgoingMessage reply) throws InterruptedException {
        byte[] topic = Text.topic(request.topic());
        byte[] broker = request.queue().encodedBroker();
        return Hooks.aroundSend(hook, listOf(reply), one -> callInterruptibly(producer ->
                Native.producerReply(producer, topic, broker, request.storedProperties(), one.get(0).record)));
    }

    /**
     * Cancels a timed message by its {@link SendResult#recallHandle}, with every copy that a retry has left.
     *
     * @throws UllageException with {@link ErrorCode#INVALID_STATE} once the message is due
     * @throws InterruptedException if the thread is interrupted; the recall goes on
     */
    public void recall(String recallHandle) throws InterruptedException {
        byte[] encoded = Text.encode(recallHandle, "the handle");
        runInterruptibly(producer -> Native.producerRecall(producer, encoded));
    }

    private static List<OutgoingMessage> listOf(OutgoingMessage message) {
        return Collections.singletonList(Objects.requireNonNull(message, "message"));
    }

    private static List<OutgoingMessage> copyOf(List<OutgoingMessage> messages) {
        List<OutgoingMessage> copy = new ArrayList<>(messages);
        copy.forEach(message -> Objects.requireNonNull(message, "a message"));
        return copy;
    }

    private void enqueueOrRefuse(long firstTag, int count, Deadline deadline, Offer offer) {
        try {
            enqueue(deadline, offer);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            results.refuse(firstTag, count, e);
        } catch (UllageException | OutOfMemoryError e) {
            results.refuse(firstTag, count, e);
        }
    }

    private interface Offer {
        void offer(long producer, long waitMs);
    }

    private void enqueue(Deadline deadline, Offer offer) throws InterruptedException {
        long producer = handle.enter();
        try {
            while (true) {
                long waitMs = results.isCurrentThread() ? 0 : deadline.sliceMs();
                try {
                    offer.offer(producer, waitMs);
                    return;
                } catch (UllageException e) {
                    if (e.code() != ErrorCode.BUFFER_FULL || waitMs == 0) {
                        throw e;
                    }
                }
                Threads.checkInterrupt();
            }
        } finally {
            leaveHandle();
        }
    }

    /**
     * The topic's writable queues, in the official client's order. Those of a master that has gone missing
     * keep their places. A topic's first call waits for a name server.
     *
     * @throws InterruptedException if the thread is interrupted
     */
    public List<MessageQueue> queues(String topic) throws InterruptedException {
        byte[] name = Text.topic(topic);
        return MessageQueue.decodeList(callInterruptibly(producer -> Native.producerQueues(producer, name)));
    }

    /** Sets a live option. A value that is refused leaves the old one. */
    public void set(String name, Object value) {
        run(producer -> Native.producerSet(producer, Text.optionName(name), Text.optionValue(value)));
    }

    /** Whether the producer works, for probes, as the JSON that docs/producer.md describes. */
    public String health() {
        return health(Native::producerHealth);
    }

    /** Gauges and counters, as the JSON that docs/producer.md describes. */
    public String stats() {
        return Text.decode(call(Native::producerStats));
    }

    /** The same figures as Prometheus text; docs/metrics.md lists them. */
    public String metrics() {
        return Text.decode(call(Native::producerMetrics));
    }

    /**
     * Waits until every earlier send has ended and its future is complete. A dependent of a future
     * waits only for the sends. After {@link ErrorCode#TIMED_OUT} they go on.
     *
     * @throws InterruptedException if the thread is interrupted
     */
    public void flush(Duration timeout) throws InterruptedException {
        Deadline deadline = new Deadline(timeout);
        long end = results.reserve(0);
        runInterruptibly(producer -> Native.producerFlush(producer, deadline.leftMs()));
        if (!results.isCurrentThread() && !results.awaitBelow(end, deadline)) {
            throw new UllageException(ErrorCode.TIMED_OUT, "futures were incomplete after " + timeout, true, false);
        }
    }

    /** Closes within 10 seconds. */
    @Override
    public void close() {
        close(CLOSE_TIMEOUT);
    }

    /**
     * Refuses new sends, lets open transactions end, flushes and disconnects. An interrupt does not cut
     * it short, and a second call does nothing.
     *
     * @throws UllageException with {@link ErrorCode#TIMED_OUT} if sends were left; their futures fail
     *     with {@link ErrorCode#CLOSED}
     */
    public void close(Duration timeout) {
        Deadline deadline = new Deadline(timeout);
        closeHandle(producer -> {
            try {
                Native.producerClose(producer, deadline.leftMs());
            } finally {
                results.windDown(deadline);
                events.windDown(new Deadline(Duration.ZERO));
                if (checks != null) {
                    checks.windDown(new Deadline(Duration.ZERO));
                }
            }
        });
    }
}
