package org.ullage;

import java.time.Instant;

/** A place in a queue. */
public final class Position {
    /** The oldest message that the broker still has. */
    public static final Position FIRST = new Position(Abi.SEEK_FIRST, 0);
    /** The end of the queue. */
    public static final Position LAST = new Position(Abi.SEEK_LAST, 0);

    final int kind;
    final long value;

    private Position(int kind, long value) {
        this.kind = kind;
        this.value = value;
    }

    /** The message at this offset. */
    public static Position offset(long offset) {
        return new Position(Abi.SEEK_OFFSET, offset);
    }

    /** The first message stored at or after this time. */
    public static Position time(Instant time) {
        return new Position(Abi.SEEK_TIME, time.toEpochMilli());
    }
}
