package org.ullage;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/**
 * Reads queues without a group. It registers nowhere, commits nothing and leaves nothing on the brokers. Each
 * queue's messages come in order, and need no settling. Any thread may call it.
 */
public final class Reader extends Resource implements AutoCloseable {
    private final EventPump events;

    private Reader(long address, EventPump events) {
        super(new Handle("reader", address, Native::readerFree),
                reader -> Native.readerClose(reader, CLOSE_TIMEOUT.toMillis()));
        this.events = events;
        events.start("ullage-events", handle);
    }

    /** Begins a reader, which needs name servers and takes no notice of a group. */
    public static Builder builder() {
        return new Builder();
    }

    /** The options of a reader. */
    public static final class Builder extends ClientBuilder<Builder> {
        private java.util.function.Consumer<Event> eventListener;

        private Builder() {}

        @Override
        Builder self() {
            return this;
        }

        /**
         * Has every event passed to a listener, in order and on one thread, besides being logged. Failures that the
         * reader keeps retrying, such as a broker that is down, come this way.
         */
        public Builder onEvent(java.util.function.Consumer<Event> listener) {
            eventListener = Objects.requireNonNull(listener, "listener");
            return this;
        }

        /** Makes the reader, which contacts nothing yet. */
        public Reader build() {
            return new Reader(withConfig(Native::readerNew), EventPump.ofReader(eventListener));
        }
    }

    /** A topic's queues that can be read, sorted. */
    public List<MessageQueue> queues(String topic) throws InterruptedException {
        return MessageQueue.decodeList(callInterruptibly(reader -> Native.readerQueues(reader, Text.topic(topic))));
    }

    /** A queue's offset at a position. For {@link Position#LAST}, that of the next message that it will get. */
    public long offset(MessageQueue queue, Position position) throws InterruptedException {
        return callInterruptibly(reader -> Native.readerOffset(
                reader, Text.topic(queue.topic()), queue.encodedBroker(), queue.id(), position.kind, position.value));
    }

    /**
     * Begins to read all queues of a topic, in place of any earlier reading there.
     *
     * @param tags {@code *}, or tags joined by {@code ||}
     * @param until the first place that is not read, or null to follow what comes
     */
    public void read(String topic, String tags, Position from, Position until) throws InterruptedException {
        begin(topic, null, 0, tags, false, from, until);
    }

    /** The same for one queue. The tags hold for its whole topic. */
    public void read(MessageQueue queue, String tags, Position from, Position until) throws InterruptedException {
        begin(queue.topic(), queue.encodedBroker(), queue.id(), tags, false, from, until);
    }

    /** Reads a topic with an SQL92 filter on properties. If the broker refuses it, that is an event. */
    public void readSql(String topic, String expression, Position from, Position until) throws InterruptedException {
        begin(topic, null, 0, expression, true, from, until);
    }

    /** The same for one queue. The filter holds for its whole topic. */
    public void readSql(MessageQueue queue, String expression, Position from, Position until)
            throws InterruptedException {
        begin(queue.topic(), queue.encodedBroker(), queue.id(), expression, true, from, until);
    }

    private void begin(
            String topic, byte[] broker, int queueId, String filter, boolean isSql, Position from, Position until)
            throws InterruptedException {
        Objects.requireNonNull(from, "from");
        byte[] encodedFilter = Text.encode(filter, "the filter");
        int untilKind = until == null ? 0 : until.kind;
        long untilValue = until == null ? 0 : until.value;
        runInterruptibly(reader -> Native.readerRead(reader, Text.topic(topic), broker, queueId, encodedFilter, isSql,
                from.kind, from.value, untilKind, untilValue));
    }

    /**
     * Takes up to {@code batch_size} messages, 32 by default.
     *
     * @return no messages if the time is up, and at once if the reader {@link #isAtEnd is at its end}
     * @throws InterruptedException if the thread is interrupted; no message is taken then
     */
    public List<Message> poll(Duration timeout) throws InterruptedException {
        Deadline deadline = new Deadline(timeout);
        do {
            Threads.checkInterrupt();
            byte[] table = call(reader -> Native.readerPoll(reader, deadline.sliceMs()));
            if (table != null) {
                return new Batch(new Table(table));
            }
        } while (deadline.leftMs() > 0 && !isAtEnd());
        return Collections.emptyList();
    }

    /** Whether every reading has an end, and all before it has been polled. */
    public boolean isAtEnd() {
        return call(Native::readerIsAtEnd);
    }

    /** Sets a live option. A value that is refused leaves the old one. */
    public void set(String name, Object value) {
        run(reader -> Native.readerSet(reader, Text.optionName(name), Text.optionValue(value)));
    }

    /** The same JSON as {@link Consumer#stats}. */
    public String stats() {
        return Text.decode(call(Native::readerStats));
    }

    /** Closes within 10 seconds. */
    @Override
    public void close() {
        close(CLOSE_TIMEOUT);
    }

    /** Ends all reading and disconnects. Polls fail with {@link ErrorCode#CLOSED}. A second call does nothing. */
    public void close(Duration timeout) {
        Deadline deadline = new Deadline(timeout);
        closeHandle(reader -> {
            try {
                Native.readerClose(reader, deadline.leftMs());
            } finally {
                events.windDown(deadline);
            }
        });
    }
}
