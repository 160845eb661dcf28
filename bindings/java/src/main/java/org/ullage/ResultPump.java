package org.ullage;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** Completes the futures of a producer's asynchronous sends. The send buffer bounds their number. */
final class ResultPump extends Pump {
    /** Few enough for the glue's first buffer; and a result that is kept keeps its whole table. */
    private static final int RESULTS_MAX = 128;

    private final Map<Long, CompletableFuture<SendResult>> pending = new ConcurrentHashMap<>();
    private final AtomicLong nextTag = new AtomicLong();
    private final Object progress = new Object();

    /** Returns the first of {@code count} new tags. */
    long reserve(int count) {
        return nextTag.getAndAdd(count);
    }

    CompletableFuture<SendResult> expect(long tag) {
        CompletableFuture<SendResult> future = new CompletableFuture<>();
        pending.put(tag, future);
        return future;
    }

    /** For a send that the core did not take. */
    void refuse(long firstTag, int count, Throwable cause) {
        for (int index = 0; index < count; index++) {
            finish(firstTag + index, null, cause);
        }
        announce();
    }

    @Override
    void pump(long producer) {
        byte[] packed = Native.producerPoll(producer, RESULTS_MAX, Threads.LONG_WAIT_MS);
        if (packed != null) {
            Table table = new Table(packed);
            for (int index = 0, rows = table.rows(); index < rows; index++) {
                SendResult result = new SendResult(table, index);
                finish(result.tag(), result, result.failure());
            }
            announce();
        }
    }

    /** Nobody knows whose results were lost, and no future may wait for ever. */
    @Override
    void failed(Throwable cause) {
        super.failed(cause);
        Throwable lost = new UllageException(ErrorCode.INTERNAL, "the result was lost: " + cause, false, true);
        pending.keySet().forEach(tag -> finish(tag, null, lost));
        announce();
    }

    /** The entry stays until the future's dependents have run, so that a flush waits for them. */
    private void finish(Long tag, SendResult result, Throwable failure) {
        CompletableFuture<SendResult> future = pending.get(tag);
        if (future == null) {
            return;
        }
        if (failure == null) {
            future.complete(result);
        } else {
            future.completeExceptionally(failure);
        }
        pending.remove(tag);
    }

    private void announce() {
        synchronized (progress) {
            progress.notifyAll();
        }
    }

    /** Waits for the futures of the tags below {@code end}, and returns whether all are complete. */
    boolean awaitBelow(long end, Deadline deadline) throws InterruptedException {
        return deadline.await(progress, () -> pending.keySet().stream().allMatch(tag -> tag >= end));
    }
}
