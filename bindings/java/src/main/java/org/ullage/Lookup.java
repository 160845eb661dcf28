package org.ullage;

import java.time.Instant;

/** What {@link Admin#findMessages} looks for. It does not change: each method returns a new one. */
public final class Lookup {
    private final byte[] key;
    private final byte[] id;
    private final byte[] offsetId;
    private final byte[] group;
    private final long sinceMs;
    private final long untilMs;
    private final int limit;

    private Lookup(byte[] key, byte[] id, byte[] offsetId, byte[] group, long sinceMs, long untilMs, int limit) {
        this.key = key;
        this.id = id;
        this.offsetId = offsetId;
        this.group = group;
        this.sinceMs = sinceMs;
        this.untilMs = untilMs;
        this.limit = limit;
    }

    /** Messages that have this among their keys. */
    public static Lookup key(String key) {
        return new Lookup(Text.encode(key, "key"), null, null, null, 0, 0, 0);
    }

    /** Messages with the id that their sender gave them. A send that was repeated leaves several. */
    public static Lookup id(String id) {
        return new Lookup(null, Text.encode(id, "id"), null, null, 0, 0, 0);
    }

    /** The message with the id that its broker gave it. */
    public static Lookup offsetId(String offsetId) {
        return new Lookup(null, null, Text.encode(offsetId, "offsetId"), null, 0, 0, 0);
    }

    /** Also tells what has become of each message in this group, and its trace. */
    public Lookup group(String name) {
        return new Lookup(key, id, offsetId, Text.group(name), sinceMs, untilMs, limit);
    }

    /** Only messages stored at or after this time. */
    public Lookup since(Instant time) {
        return new Lookup(key, id, offsetId, group, time.toEpochMilli(), untilMs, limit);
    }

    /** Only messages stored at or before this time. */
    public Lookup until(Instant time) {
        // To C, 0 is no limit.
        return new Lookup(key, id, offsetId, group, sinceMs, Math.max(1, time.toEpochMilli()), limit);
    }

    /** Only the newest this many: from 1 to 10,000, and 1,000 by default. */
    public Lookup limit(int count) {
        if (count < 1) {
            throw UllageException.invalid("the limit is " + count + "; it must be at least 1");
        }
        return new Lookup(key, id, offsetId, group, sinceMs, untilMs, count);
    }

    byte[] find(long admin, String topic) {
        return Native.adminFindMessages(admin, Text.topic(topic), key, id, offsetId, group, sinceMs, untilMs, limit);
    }
}
