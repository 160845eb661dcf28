package org.ullage;

import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** Makes a {@link Message} by hand, for a test that calls a listener. Settling such a message changes nothing. */
public final class MessageBuilder {
    private final String topic;
    private final byte[] body;
    private final List<String> properties = new ArrayList<>();
    private String tags = "";
    private String keys = "";
    private String shardingKey = "";
    private String id = "";
    private String broker = "";
    private int queueId;
    private long offset;
    private int attempt = 1;
    private int flag;
    private long bornMs;

    MessageBuilder(String topic, byte[] body) {
        this.topic = Objects.requireNonNull(topic, "topic");
        this.body = Objects.requireNonNull(body, "body");
    }

    /** Sets its tag. */
    public MessageBuilder tags(String tags) {
        this.tags = Objects.requireNonNull(tags, "tags");
        return this;
    }

    /** Sets its keys. */
    public MessageBuilder keys(String... keys) {
        for (String key : keys) {
            Objects.requireNonNull(key, "a key");
        }
        this.keys = String.join(" ", keys);
        return this;
    }

    /** Sets the key that its order was kept by. */
    public MessageBuilder shardingKey(String key) {
        shardingKey = Objects.requireNonNull(key, "the sharding key");
        return this;
    }

    /** Adds a property, under the rules of a send. */
    public MessageBuilder property(String name, String value) {
        Collections.addAll(properties, Objects.requireNonNull(name, "name"), Objects.requireNonNull(value, "value"));
        return this;
    }

    /** Sets its id. By default each message gets another. */
    public MessageBuilder id(String id) {
        this.id = Objects.requireNonNull(id, "id");
        return this;
    }

    /** Sets its queue of the topic. The default is queue 0 of {@code broker-a}. */
    public MessageBuilder queue(MessageQueue queue) {
        if (!queue.topic().equals(topic)) {
            throw UllageException.invalid(queue + " is not a queue of the topic " + topic);
        }
        broker = queue.broker();
        queueId = queue.id();
        return this;
    }

    /** Sets its place in that queue. The default is 0. */
    public MessageBuilder offset(long offset) {
        this.offset = offset;
        return this;
    }

    /** Sets which delivery this is, from 1. */
    public MessageBuilder attempt(int attempt) {
        if (attempt < 1) {
            throw UllageException.invalid("the attempt is " + attempt + "; the first is 1");
        }
        this.attempt = attempt;
        return this;
    }

    /** Sets the number that its sender gave it. */
    public MessageBuilder flag(int flag) {
        this.flag = flag;
        return this;
    }

    /** Sets when it was sent and stored. The default is now. */
    public MessageBuilder bornAt(Instant time) {
        // To C, 0 is now.
        bornMs = Math.max(1, time.toEpochMilli());
        return this;
    }

    /** Makes the message, or fails for one that no broker could deliver. */
    public Message build() {
        List<String> texts = new ArrayList<>(Arrays.asList(topic, tags, keys, shardingKey, id, broker));
        texts.addAll(properties);
        byte[] encoded = Text.encodeList(texts, "a text of the message");
        byte[] table = Native.messageNew(encoded, properties.size() / 2, body, queueId, offset, attempt, flag, bornMs);
        return new Message(new Table(table), 0);
    }
}
