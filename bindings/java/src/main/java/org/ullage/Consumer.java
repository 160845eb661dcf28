package org.ullage;

import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.function.LongConsumer;

/**
 * A member of a consumer group. It joins at its first subscription. Messages come either to a
 * listener or from {@link #poll}.
 *
 * <p>Delivery is at least once: no offset is committed past a message that was neither acknowledged
 * nor stored again by the broker.
 *
 * <p>Its threads are daemons, so a {@code main} that has nothing else to do calls {@link #awaitClosed}.
 */
public final class Consumer extends Resource implements AutoCloseable {
    private final EventPump events;
    private final ListenerHook hook;
    private final Object starting = new Object();
    private volatile Dispatcher dispatcher;

    private Consumer(long address, EventPump events, ListenerHook hook) {
        super(new Handle("consumer", address, Native::consumerFree),
                consumer -> Native.consumerClose(consumer, CLOSE_TIMEOUT.toMillis()));
        this.events = events;
        this.hook = hook;
        events.start("ullage-events", handle);
    }

    /** Begins a consumer, which needs name servers and a group. */
    public static Builder builder() {
        return new Builder();
    }

    /** The options of a consumer. */
    public static final class Builder extends ClientBuilder<Builder> {
        private java.util.function.Consumer<Event> eventListener;
        private Allocator allocator;
        private ListenerHook hook;

        private Builder() {}

        @Override
        Builder self() {
            return this;
        }

        /** Sets the group. It is required. */
        public Builder group(String group) {
            return set("group", group);
        }

        /**
         * Has every event passed to a listener, in order and on one thread, besides being logged. A
         * revoked queue is committed after the listener returns.
         */
        public Builder onEvent(java.util.function.Consumer<Event> listener) {
            eventListener = Objects.requireNonNull(listener, "listener");
            return set("confirm_revoke", true);
        }

        /** Divides queues by a function of your own, which runs on the thread of events. */
        public Builder allocator(Allocator allocator) {
            this.allocator = Objects.requireNonNull(allocator, "allocator");
            return set("allocation", "custom");
        }

        /** Has a hook run around each call of the listener. */
        public Builder aroundListener(ListenerHook hook) {
            this.hook = Objects.requireNonNull(hook, "hook");
            return this;
        }

        /** Makes the consumer, which contacts nothing yet. */
        public Consumer build() {
            if (allocator == null && get("allocation").equalsIgnoreCase("custom")) {
                throw new UllageException(ErrorCode.INVALID_OPTION, "allocation=custom needs an allocator");
            }
            EventPump events = EventPump.ofConsumer(eventListener, allocator);
            return new Consumer(withConfig(Native::consumerNew), events, hook);
        }
    }

    /** Subscribes to every message of a topic. One that does not exist is an event, and is awaited. */
    public void subscribe(String topic) {
        subscribe(topic, "*");
    }

    /** Subscribes to the messages with one of some tags, joined by {@code ||}, or changes the filter. */
    public void subscribe(String topic, String tags) {
        run(consumer -> Native.consumerSubscribe(consumer, Text.topic(topic), Text.encode(tags, "tags")));
    }

    /** Subscribes with an SQL92 filter on properties. If the broker refuses it, that is an event. */
    public void subscribeSql(String topic, String expression) {
        byte[] filter = Text.encode(expression, "expression");
        run(consumer -> Native.consumerSubscribeSql(consumer, Text.topic(topic), filter));
    }

    /** Starts to drain and hand over the topic's queues. */
    public void unsubscribe(String topic) {
        run(consumer -> Native.consumerUnsubscribe(consumer, Text.topic(topic)));
    }

    /** Has every message passed to a listener, on the consumer's own threads. A consumer takes one listener. */
    public void start(MessageListener listener) {
        dispatch(new PoolDispatcher(this, Handler.of(hooked(listener), isOrdered())));
    }

    /** The same on an executor, which may be shared. Close the consumer before you shut that down. */
    public void start(MessageListener listener, Executor executor) {
        dispatch(new ExecutorDispatcher(this, Handler.of(hooked(listener), isOrdered()), executor));
    }

    /** Like {@link #start(MessageListener)}, for whole batches. */
    public void startBatches(BatchListener listener) {
        dispatch(new PoolDispatcher(this, Handler.of(hookedBatches(listener))));
    }

    /** Like {@link #start(MessageListener, Executor)}, for whole batches. */
    public void startBatches(BatchListener listener, Executor executor) {
        dispatch(new ExecutorDispatcher(this, Handler.of(hookedBatches(listener)), executor));
    }

    private MessageListener hooked(MessageListener listener) {
        if (hook == null || listener == null) {
            return listener;
        }
        String group = get("group");
        return message -> Hooks.aroundListener(
                hook, group, Collections.singletonList(message), () -> listener.onMessage(message));
    }

    private BatchListener hookedBatches(BatchListener listener) {
        if (hook == null || listener == null) {
            return listener;
        }
        String group = get("group");
        return batch -> Hooks.aroundListener(hook, group, batch, () -> listener.onBatch(batch));
    }

    private boolean isOrdered() {
        return !get("ordering").equalsIgnoreCase("none");
    }

    private void dispatch(Dispatcher started) {
        synchronized (starting) {
            if (dispatcher != null) {
                throw new UllageException(ErrorCode.INVALID_STATE, "the consumer has a listener already");
            }
            // The option limits polls only once it is set.
            set("concurrency", get("concurrency"));
            dispatcher = started;
            try {
                started.start();
            } catch (RuntimeException | Error e) {
                dispatcher = null;
                throw e;
            }
        }
    }

    /**
     * Takes up to {@code batch_size} messages, each of which must be settled.
     *
     * @return no messages if the time is up
     * @throws InterruptedException if the thread is interrupted; no message is taken then
     * @throws UllageException with {@link ErrorCode#CLOSED} once a close has ended
     */
    public List<Message> poll(Duration timeout) throws InterruptedException {
        Deadline deadline = new Deadline(timeout);
        long consumer = handle.enter();
        try {
            do {
                if (dispatcher != null) {
                    throw new UllageException(ErrorCode.INVALID_STATE, "a listener receives this consumer's messages");
                }
                Threads.checkInterrupt();
                Batch batch = Batch.await(consumer, deadline.sliceMs());
                if (batch != null) {
                    return batch;
                }
            } while (deadline.leftMs() > 0);
            return Collections.emptyList();
        } finally {
            leaveHandle();
        }
    }

    /**
     * Gives a message its outcome, from any thread and in any order.
     *
     * @return false if it was settled before, has timed out, or its queue was given up or sought
     */
    public boolean settle(Message message, Outcome outcome) {
        long token = message.token();
        return call(consumer -> Native.consumerSettleOne(consumer, token, outcome.number, outcome.delayMs)) > 0;
    }

    /**
     * Gives several messages one outcome, in one step.
     *
     * @return for how many of them it counted
     */
    public int settle(Collection<Message> messages, Outcome outcome) {
        long[] tokens = messages instanceof Batch
                ? ((Batch) messages).tokens()
                : messages.stream().mapToLong(Message::token).toArray();
        return call(consumer -> Native.consumerSettle(consumer, tokens, outcome.number, outcome.delayMs));
    }

    /** Sets a live option. A value that is refused leaves the old one, here and in the other setters. */
    public void set(String name, Object value) {
        reconfigure(consumer -> Native.consumerSet(consumer, Text.optionName(name), Text.optionValue(value)));
    }

    /** An option's present value. */
    public String get(String name) {
        return Text.decode(call(consumer -> Native.consumerGet(consumer, Text.optionName(name))));
    }

    /** Sets how many unfinished messages are held for one queue. */
    public void setQueueMaxMessages(long messages) {
        run(consumer -> Native.consumerSetQueueMaxMessages(consumer, messages));
    }

    /** Sets how many stored bytes of unfinished messages are held for one queue. */
    public void setQueueMaxBytes(long bytes) {
        run(consumer -> Native.consumerSetQueueMaxBytes(consumer, bytes));
    }

    /** Sets how far delivery may run ahead of a queue's committed offset. */
    public void setQueueMaxSpan(long span) {
        run(consumer -> Native.consumerSetQueueMaxSpan(consumer, span));
    }

    /** Sets the bound on all native memory for messages. */
    public void setMemoryBudgetBytes(long bytes) {
        run(consumer -> Native.consumerSetMemoryBudgetBytes(consumer, bytes));
    }

    /** Sets how many messages are delivered a second; 0 is no limit. */
    public void setRateLimitMessages(double perSecond) {
        run(consumer -> Native.consumerSetRateLimitMessages(consumer, perSecond));
    }

    /** Sets how many batches are handled at once. For {@code auto}, use {@link #set}. */
    public void setConcurrency(int batches) {
        reconfigure(consumer -> Native.consumerSetConcurrency(consumer, batches));
    }

    private void reconfigure(LongConsumer change) {
        run(change);
        Dispatcher running = dispatcher;
        if (running != null) {
            running.reconfigure();
        }
    }

    /** Stops delivering and pulling. The member keeps its queues. */
    public void pause() {
        run(consumer -> Native.consumerPause(consumer, null, null, 0));
    }

    /** Pauses one topic. */
    public void pause(String topic) {
        run(consumer -> Native.consumerPause(consumer, Text.topic(topic), null, 0));
    }

    /** Pauses one queue. */
    public void pause(MessageQueue queue) {
        run(consumer -> Native.consumerPause(consumer, Text.topic(queue.topic()), queue.encodedBroker(), queue.id()));
    }

    /** Undoes {@link #pause()}. */
    public void resume() {
        run(consumer -> Native.consumerResume(consumer, null, null, 0));
    }

    /** Undoes {@link #pause(String)}. */
    public void resume(String topic) {
        run(consumer -> Native.consumerResume(consumer, Text.topic(topic), null, 0));
    }

    /** Undoes {@link #pause(MessageQueue)}. */
    public void resume(MessageQueue queue) {
        run(consumer -> Native.consumerResume(consumer, Text.topic(queue.topic()), queue.encodedBroker(), queue.id()));
    }

    /**
     * Moves all of this member's queues. Outcomes of their unsettled messages no longer count. With {@code
     * ordering}, settle those all the same: the queue waits for them, up to {@code drain_timeout_ms}.
     */
    public void seek(Position position) {
        seek(null, null, 0, position);
    }

    /** Moves this member's queues of one topic. */
    public void seek(String topic, Position position) {
        seek(Text.topic(topic), null, 0, position);
    }

    /** Moves one of this member's queues. */
    public void seek(MessageQueue queue, Position position) {
        seek(Text.topic(queue.topic()), queue.encodedBroker(), queue.id(), position);
    }

    private void seek(byte[] topic, byte[] broker, int queueId, Position position) {
        run(consumer -> Native.consumerSeek(consumer, topic, broker, queueId, position.kind, position.value));
    }

    /** The queues that the member reads now, sorted. */
    public List<MessageQueue> assignment() {
        return MessageQueue.decodeList(call(Native::consumerAssignment));
    }

    /** The id that brokers know the member by. It gets a new one when it rejoins. */
    public String clientId() {
        return Text.decode(call(Native::consumerClientId));
    }

    /** Whether the consumer works, for probes, as the JSON that docs/stats.md describes. */
    public String health() {
        return health(Native::consumerHealth);
    }

    /** Counters, gauges and each queue's state, as the JSON that docs/stats.md describes. */
    public String stats() {
        return Text.decode(call(Native::consumerStats));
    }

    /** The same figures as Prometheus text; docs/metrics.md lists them. */
    public String metrics() {
        return Text.decode(call(Native::consumerMetrics));
    }

    /**
     * Hands over all queues and leaves the group, keeping the subscriptions. With a timeout of zero, or
     * from a listener, it only begins. After a timeout the member goes on leaving.
     *
     * @throws InterruptedException if the thread is interrupted; a leave that has begun goes on
     */
    public void leave(Duration timeout) throws InterruptedException {
        long timeoutMs = Deadline.millis(timeout, "the timeout");
        if (timeoutMs == 0 || isInListener()) {
            run(consumer -> Native.consumerLeave(consumer, 0));
        } else {
            runInterruptibly(consumer -> Native.consumerLeave(consumer, timeoutMs));
        }
    }

    /** Returns to the group after {@link #leave}. */
    public void rejoin() {
        run(Native::consumerRejoin);
    }

    /**
     * Begins to close, and returns. Polls go on serving the drain until they fail with {@link
     * ErrorCode#CLOSED}; {@link #close} then tells how it went.
     */
    public void beginClose(Duration timeout) {
        long timeoutMs = Deadline.millis(timeout, "the timeout");
        long consumer = handle.tryEnter();
        if (consumer != 0) {
            try {
                Native.consumerBeginClose(consumer, timeoutMs);
            } finally {
                leaveHandle();
            }
        }
    }

    /**
     * Waits until a close, begun on any thread, has ended.
     *
     * @throws InterruptedException if the thread is interrupted
     * @throws UllageException with {@link ErrorCode#INTERNAL} and the cause if a fault in the library has
     *     stopped the consumer; or if called from a listener, which the close would wait for
     */
    public void awaitClosed() throws InterruptedException {
        if (isInListener()) {
            throw new UllageException(ErrorCode.INVALID_STATE, "a listener cannot wait for its consumer to close");
        }
        events.awaitEnd(new Deadline(Duration.ofSeconds(Long.MAX_VALUE)));
        events.throwIfFailed();
    }

    /** Closes within 10 seconds. */
    @Override
    public void close() {
        close(CLOSE_TIMEOUT);
    }

    /**
     * Drains, commits, leaves the group and waits for listeners to return. An interrupt does not cut it
     * short. From a listener it only begins, and a second call does nothing.
     *
     * @throws UllageException with {@link ErrorCode#DRAIN_TIMEOUT} if messages may be delivered again;
     *     the consumer is closed all the same
     */
    public void close(Duration timeout) {
        if (isInListener()) {
            beginClose(timeout);
            return;
        }
        Deadline deadline = new Deadline(timeout);
        closeHandle(consumer -> {
            Dispatcher running = dispatcher;
            try {
                Native.consumerClose(consumer, deadline.leftMs());
                if (running != null) {
                    running.awaitListeners(deadline);
                }
            } finally {
                if (running != null) {
                    running.stop();
                }
                events.windDown(deadline);
            }
        });
    }

    private boolean isInListener() {
        Dispatcher running = dispatcher;
        return events.isCurrentThread() || (running != null && running.isInListener());
    }
}
