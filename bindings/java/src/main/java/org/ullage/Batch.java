package org.ullage;

import java.util.AbstractList;
import java.util.RandomAccess;

/** Messages that were delivered together. */
final class Batch extends AbstractList<Message> implements RandomAccess {
    private final Table table;
    private final int size;

    Batch(Table table) {
        this.table = table;
        size = table.rows();
    }

    /** Null if nothing came. */
    static Batch poll(long consumer, long timeoutMs) {
        byte[] table = Native.consumerPoll(consumer, timeoutMs);
        return table == null ? null : new Batch(new Table(table));
    }

    /**
     * The same, for a loop. While an event waits for its answer, a native poll returns at once; this
     * pauses then, so that the loop does not spin beside a slow event listener.
     */
    static Batch await(long consumer, long timeoutMs) throws InterruptedException {
        long start = System.nanoTime();
        Batch batch = poll(consumer, timeoutMs);
        if (batch == null && timeoutMs > 0 && System.nanoTime() - start < 500_000) {
            Thread.sleep(1);
        }
        return batch;
    }

    @Override
    public Message get(int index) {
        if (index < 0 || index >= size) {
            throw new IndexOutOfBoundsException("a batch of " + size + " has no index " + index);
        }
        return new Message(table, index * Abi.MESSAGE_ROW_SIZE);
    }

    @Override
    public int size() {
        return size;
    }

    long[] tokens() {
        long[] tokens = new long[size];
        for (int index = 0; index < size; index++) {
            tokens[index] = get(index).token();
        }
        return tokens;
    }

    void settle(long consumer, Outcome outcome) {
        if (size == 1) {
            Native.consumerSettleOne(consumer, get(0).token(), outcome.number, outcome.delayMs);
        } else {
            Native.consumerSettle(consumer, tokens(), outcome.number, outcome.delayMs);
        }
    }
}
