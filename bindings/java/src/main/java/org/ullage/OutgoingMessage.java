package org.ullage;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/**
 * A message to send. It does not change, and may be sent many times. Unless a sharding key or a queue
 * says otherwise, it goes to the topic's next queue in turn.
 */
public final class OutgoingMessage {
    private static final int BODY_SIZE_AT = 16;
    private static final int COPY_OF_SIZE_AT = 24;
    private static final int PROPERTY_COUNT_AT = 44;
    private static final int HEAD_BYTES = 48;

    /**
     * The numbers of {@code record_head} in producer.c, texts that end with a zero byte, the properties of the
     * message that it is a copy of, and the body.
     */
    final byte[] record;

    private OutgoingMessage(byte[] record) {
        this.record = record;
    }

    /** A message with only a body, which may not be empty. */
    public static OutgoingMessage of(String topic, byte[] body) {
        return builder(topic, body).build();
    }

    /** A message whose body is text, as UTF-8. */
    public static OutgoingMessage of(String topic, String body) {
        return builder(topic, body).build();
    }

    /** Begins a message. The body is copied by {@link Builder#build}. */
    public static Builder builder(String topic, byte[] body) {
        return new Builder(topic, body);
    }

    /** Begins a message whose body is text, as UTF-8. */
    public static Builder builder(String topic, String body) {
        return new Builder(topic, body.getBytes(StandardCharsets.UTF_8));
    }

    /** The record's texts are its topic, tags and keys, in that order. */
    String textAt(int index) {
        int start = HEAD_BYTES;
        for (int end = start, left = index; ; end++) {
            if (record[end] == 0) {
                if (left-- == 0) {
                    return new String(record, start, end - start, StandardCharsets.UTF_8);
                }
                start = end + 1;
            }
        }
    }

    int bodySize() {
        return (int) head().getLong(BODY_SIZE_AT);
    }

    /** Of two properties with one name, the later counts. */
    OutgoingMessage withProperty(String name, String value) {
        byte[] encodedName = Text.encode(name, "a property's name");
        byte[] encodedValue = Text.encode(value, "a property's value");
        int textsEnd = record.length - bodySize() - (int) head().getLong(COPY_OF_SIZE_AT);
        ByteBuffer longer = allocate((long) record.length + encodedName.length + encodedValue.length + 2);
        longer.put(record, 0, textsEnd).put(encodedName).put((byte) 0).put(encodedValue).put((byte) 0);
        longer.put(record, textsEnd, record.length - textsEnd);
        return new OutgoingMessage(longer.putInt(PROPERTY_COUNT_AT, head().getInt(PROPERTY_COUNT_AT) + 1).array());
    }

    private ByteBuffer head() {
        return ByteBuffer.wrap(record).order(ByteOrder.nativeOrder());
    }

    /** The records of a batch, end to end. */
    static byte[] join(List<OutgoingMessage> messages) {
        if (messages.size() == 1) {
            return messages.get(0).record;
        }
        ByteBuffer records = allocate(messages.stream().mapToLong(message -> message.record.length).sum());
        messages.forEach(message -> records.put(message.record));
        return records.array();
    }

    private static ByteBuffer allocate(long size) {
        if (size > Integer.MAX_VALUE - 8) {
            throw new UllageException(ErrorCode.INVALID_MESSAGE, "a send cannot take " + size + " bytes");
        }
        return ByteBuffer.allocate((int) size).order(ByteOrder.nativeOrder());
    }

    /** The parts of a message. It takes only one of the three kinds of delay. */
    public static final class Builder {
        private static final byte[] NONE = {};

        private final String topic;
        private final byte[] body;
        private final List<byte[]> properties = new ArrayList<>();
        private byte[] tags = NONE;
        private byte[] keys = NONE;
        private byte[] shardingKey = NONE;
        private byte[] broker = NONE;
        private byte[] copyOf = NONE;
        private int queueId;
        private long delayMs;
        private long deliverAtMs;
        private int delayLevel;
        private int flag;

        private Builder(String topic, byte[] body) {
            this.topic = Objects.requireNonNull(topic, "topic");
            this.body = Objects.requireNonNull(body, "body");
        }

        /** Sets the one tag that subscriptions filter by. */
        public Builder tags(String tags) {
            this.tags = Text.encode(tags, "tags");
            return this;
        }

        /** Sets the keys to look it up by. RocketMQ splits them at spaces. */
        public Builder keys(String... keys) {
            for (String key : keys) {
                Objects.requireNonNull(key, "a key");
            }
            this.keys = Text.encode(String.join(" ", keys), "keys");
            return this;
        }

        /** Messages of one sharding key are stored in order, in the queue that the official hash selector picks. */
        public Builder shardingKey(String key) {
            shardingKey = Text.encode(key, "the sharding key");
            return this;
        }

        /** Adds a property. Neither part may be empty, or hold U+0000 to U+0002. */
        public Builder property(String name, String value) {
            byte[] encodedName = Text.encode(name, "a property's name");
            Collections.addAll(properties, encodedName, Text.encode(value, "a property's value"));
            return this;
        }

        /** Sends to this queue of the topic and no other. {@link Producer#queues} lists those to choose from. */
        public Builder queue(MessageQueue queue) {
            if (!queue.topic().equals(topic) || queue.broker().isEmpty()) {
                throw UllageException.invalid(queue + " is not a queue of the topic " + topic);
            }
            broker = queue.encodedBroker();
            queueId = queue.id();
            return this;
        }

        /** Delays delivery by this long. It needs RocketMQ 5. */
        public Builder delay(Duration delay) {
            delayMs = Deadline.millis(delay, "the delay");
            return this;
        }

        /** Delays delivery until this time. It needs RocketMQ 5. */
        public Builder deliverAt(Instant time) {
            deliverAtMs = time.toEpochMilli();
            return this;
        }

        /** Delays delivery by one of the broker's levels, from 1 to 18. */
        public Builder delayLevel(int level) {
            UllageException.checkNotNegative(level, "the delay level");
            delayLevel = level;
            return this;
        }

        /** Sets a number that brokers store and do not read. */
        public Builder flag(int flag) {
            this.flag = flag;
            return this;
        }

        Builder copyOf(byte[] storedProperties) {
            copyOf = storedProperties;
            return this;
        }

        /** Makes the message. A send checks it. */
        public OutgoingMessage build() {
            byte[][] texts = {Text.topic(topic), tags, keys, shardingKey, broker};
            long size = (long) HEAD_BYTES + copyOf.length + body.length;
            for (byte[] text : texts) {
                size += text.length + 1;
            }
            for (byte[] text : properties) {
                size += text.length + 1;
            }
            ByteBuffer record = allocate(size).putLong(delayMs).putLong(deliverAtMs).putLong(body.length);
            record.putLong(copyOf.length);
            record.putInt(delayLevel).putInt(queueId).putInt(flag).putInt(properties.size() / 2);
            for (byte[] text : texts) {
                record.put(text).put((byte) 0);
            }
            for (byte[] text : properties) {
                record.put(text).put((byte) 0);
            }
            return new OutgoingMessage(record.put(copyOf).put(body).array());
        }
    }
}
