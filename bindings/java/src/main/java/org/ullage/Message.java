package org.ullage;

import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * One delivery of a message. It can be read for ever, also after its consumer has closed, and keeps
 * its whole batch in the heap. Each field is decoded when it is asked for; bytes that are not UTF-8
 * read as U+FFFD.
 */
public final class Message {
    private final Table table;
    private final int row;

    Message(Table table, int row) {
        this.table = table;
        this.row = row;
    }

    /** A new copy of the body, inflated if it was compressed. */
    public byte[] body() {
        return table.copyOf(row + Abi.MESSAGE_BODY);
    }

    /** The body, read-only and not copied. */
    public ByteBuffer bodyBuffer() {
        return table.viewOf(row + Abi.MESSAGE_BODY);
    }

    /** The body, read as UTF-8. */
    public String bodyText() {
        return table.textOf(row + Abi.MESSAGE_BODY);
    }

    /** The topic that it was sent to, also when it comes as a retry. */
    public String topic() {
        return table.textOf(row + Abi.MESSAGE_TOPIC);
    }

    /** The id that its sender gave it, or else one that says where it was first stored. Retries keep it. */
    public String id() {
        return table.textOf(row + Abi.MESSAGE_ID);
    }

    /** Its tag. */
    public Optional<String> tags() {
        String tags = table.textOf(row + Abi.MESSAGE_TAGS);
        return tags.isEmpty() ? Optional.empty() : Optional.of(tags);
    }

    /** The keys to look it up by. */
    public List<String> keys() {
        List<String> keys = new ArrayList<>(List.of(table.textOf(row + Abi.MESSAGE_KEYS).split(" ")));
        keys.removeIf(String::isEmpty);
        return Collections.unmodifiableList(keys);
    }

    /** The value of one property. For several, {@link #properties} is cheaper. */
    public Optional<String> property(String name) {
        return Optional.ofNullable(properties().get(name));
    }

    /** All properties, RocketMQ's own included. */
    public Map<String, String> properties() {
        Map<String, String> properties = new LinkedHashMap<>();
        for (String pair : table.textOf(row + Abi.MESSAGE_PROPERTIES).split("\2")) {
            int split = pair.indexOf('\1');
            if (split > 0 && split < pair.length() - 1) {
                properties.put(pair.substring(0, split), pair.substring(split + 1));
            }
        }
        return Collections.unmodifiableMap(properties);
    }

    /** The queue that it was read from. For a retry through the broker, that is one of the retry topic. */
    public MessageQueue queue() {
        return new MessageQueue(
                table.textOf(row + Abi.MESSAGE_QUEUE_TOPIC),
                table.textOf(row + Abi.MESSAGE_BROKER),
                table.intAt(row + Abi.MESSAGE_QUEUE_ID));
    }

    /** Its place in that queue. */
    public long offset() {
        return table.longAt(row + Abi.MESSAGE_OFFSET);
    }

    /** 1 at the first delivery, and one more with each retry. */
    public int attempt() {
        return (int) Math.min(Integer.toUnsignedLong(table.intAt(row + Abi.MESSAGE_ATTEMPT)), Integer.MAX_VALUE);
    }

    /** The number that its sender gave it. */
    public int flag() {
        return table.intAt(row + Abi.MESSAGE_FLAG);
    }

    /** When it was sent, by the sender's clock. */
    public Instant bornAt() {
        return Instant.ofEpochMilli(table.longAt(row + Abi.MESSAGE_BORN_MS));
    }

    /** When it was stored, by the broker's clock. */
    public Instant storedAt() {
        return Instant.ofEpochMilli(table.longAt(row + Abi.MESSAGE_STORED_MS));
    }

    long token() {
        return table.longAt(row + Abi.MESSAGE_TOKEN);
    }

    /** Whether both are the same delivery. */
    @Override
    public boolean equals(Object other) {
        return other instanceof Message && ((Message) other).token() == token();
    }

    @Override
    public int hashCode() {
        return Long.hashCode(token());
    }

    /** Where it lies, and nothing that its sender wrote. */
    @Override
    public String toString() {
        return "Message(" + queue() + " at " + offset() + ", attempt " + attempt() + ", "
                + table.sizeOf(row + Abi.MESSAGE_BODY) + " bytes)";
    }
}
