package org.ullage;

import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;

/** A native object that counts its users, so that it is freed once, and after the last call on it. */
final class Handle {
    private final String kind;
    private final long address;
    private final LongConsumer free;
    /** The owner counts as one until it releases the handle. */
    private final AtomicInteger users = new AtomicInteger(1);
    private final AtomicBoolean released = new AtomicBoolean();

    Handle(String kind, long address, LongConsumer free) {
        this.kind = kind;
        this.address = address;
        this.free = free;
    }

    /** The address, to use until {@link #leave}; or 0, and nothing to leave, after {@link #release}. */
    long tryEnter() {
        while (!released.get()) {
            int count = users.get();
            if (count > 0 && users.compareAndSet(count, count + 1)) {
                return address;
            }
        }
        return 0;
    }

    long enter() {
        long entered = tryEnter();
        if (entered == 0) {
            throw new UllageException(ErrorCode.CLOSED, "the " + kind + " is closed");
        }
        return entered;
    }

    void leave() {
        if (users.decrementAndGet() == 0) {
            free.accept(address);
        }
    }

    void release() {
        if (released.compareAndSet(false, true)) {
            leave();
        }
    }

    /** Runs a last call and releases the handle, unless it is released already. */
    void closeWith(LongConsumer close) {
        if (tryEnter() != 0) {
            try {
                close.accept(address);
            } finally {
                release();
                leave();
            }
        }
    }

    boolean isReleased() {
        return released.get();
    }

    @Override
    public String toString() {
        return kind;
    }
}
