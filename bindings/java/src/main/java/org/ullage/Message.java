package org.ullage;

import java.math.BigInteger;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * One delivery of a message. It can be read for ever, also after its consumer has closed, and keeps
 * its whole batch in the heap. Each field is decoded when it is asked for; bytes that are not UTF-8
 * read as U+FFFD.
 *
 * <p>A reply to a request, and the half message of a check, have this form too, and are not settled.
 */
public final class Message {
    private final Table table;
    private final int row;

    Message(Table table, int row) {
        this.table = table;
        this.row = row;
    }

    /** Begins a message that belongs to no consumer, for a test. */
    public static MessageBuilder builder(String topic, byte[] body) {
        return new MessageBuilder(topic, body);
    }

    /** The same with a body that is text, as UTF-8. */
    public static MessageBuilder builder(String topic, String body) {
        return new MessageBuilder(topic, body.getBytes(StandardCharsets.UTF_8));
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
        List<String> keys = new ArrayList<>(Arrays.asList(table.textOf(row + Abi.MESSAGE_KEYS).split(" ")));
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

    /** Those that its sender chose, which can be given to another message. */
    public Map<String, String> userProperties() {
        Map<String, String> chosen = new LinkedHashMap<>(properties());
        chosen.keySet().removeIf(name -> !Native.propertyIsUsers(name.getBytes(StandardCharsets.UTF_8)));
        return Collections.unmodifiableMap(chosen);
    }

    /** The key that its order was kept by. */
    public Optional<String> shardingKey() {
        return Optional.of(table.textOf(row + Abi.MESSAGE_SHARDING_KEY)).filter(key -> !key.isEmpty());
    }

    /**
     * Begins a new message with this one's body, tag, keys, sharding key, flag and user properties. Its id, its
     * delay, and all that makes it a retry, a transaction or a request are left behind. What is set on the
     * builder replaces what is copied.
     */
    public OutgoingMessage.Builder copyTo(String topic) {
        return OutgoingMessage.builder(topic, body()).flag(flag()).copyOf(storedProperties());
    }

    /** Where the broker saw it come from. */
    public InetSocketAddress bornHost() {
        return hostAt(Abi.MESSAGE_BORN_HOST);
    }

    /** The broker that stored it. */
    public InetSocketAddress storeHost() {
        return hostAt(Abi.MESSAGE_STORE_HOST);
    }

    private InetSocketAddress hostAt(int field) {
        byte[] host = table.copyOf(row + field);
        int portAt = host.length - Integer.BYTES;
        try {
            InetAddress address = InetAddress.getByAddress(Arrays.copyOf(host, portAt));
            return new InetSocketAddress(address, ByteBuffer.wrap(host).getInt(portAt) & 0xFFFF);
        } catch (UnknownHostException e) {
            throw new AssertionError("an address has 4 or 16 bytes", e);
        }
    }

    /** The broker's id, which says where this record lies. */
    public String offsetId() {
        byte[] host = table.copyOf(row + Abi.MESSAGE_STORE_HOST);
        long place = table.longAt(row + Abi.MESSAGE_COMMIT_LOG_OFFSET);
        return String.format("%0" + 2 * host.length + "X%016X", new BigInteger(1, host), place);
    }

    /** The bytes of its record, in which the body may be compressed. */
    public int storedSize() {
        return (int) table.longAt(row + Abi.MESSAGE_STORED_SIZE);
    }

    byte[] storedProperties() {
        return table.copyOf(row + Abi.MESSAGE_PROPERTIES);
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
