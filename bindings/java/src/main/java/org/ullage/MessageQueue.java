package org.ullage;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** One queue of a topic, on one broker. */
public final class MessageQueue {
    private final String topic;
    private final String broker;
    private final int id;

    /** Names a queue, which need not exist. */
    public MessageQueue(String topic, String broker, int id) {
        this.topic = Objects.requireNonNull(topic, "topic");
        this.broker = Objects.requireNonNull(broker, "broker");
        this.id = id;
    }

    /** The glue lists a topic, a broker and a number for each. */
    static List<MessageQueue> decodeList(byte[] bytes) {
        List<String> parts = Text.decodeList(bytes);
        List<MessageQueue> queues = new ArrayList<>();
        for (int at = 0; at < parts.size(); at += 3) {
            queues.add(new MessageQueue(parts.get(at), parts.get(at + 1), Integer.parseInt(parts.get(at + 2))));
        }
        return Collections.unmodifiableList(queues);
    }

    /** The topic's name. */
    public String topic() {
        return topic;
    }

    /** The broker's name. */
    public String broker() {
        return broker;
    }

    /** Its number, from 0 on each broker. */
    public int id() {
        return id;
    }

    byte[] encodedBroker() {
        return Text.encode(broker, "broker");
    }

    @Override
    public boolean equals(Object other) {
        if (!(other instanceof MessageQueue)) {
            return false;
        }
        MessageQueue queue = (MessageQueue) other;
        return id == queue.id && broker.equals(queue.broker) && topic.equals(queue.topic);
    }

    @Override
    public int hashCode() {
        return (topic.hashCode() * 31 + broker.hashCode()) * 31 + id;
    }

    @Override
    public String toString() {
        return topic + "/" + broker + "/" + id;
    }
}
