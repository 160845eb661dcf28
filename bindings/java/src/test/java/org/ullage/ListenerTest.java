package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ListenerTest extends OnMock {
    @AutoClose("shutdownNow") final ExecutorService pool =
            Executors.newCachedThreadPool(task -> new Thread(task, "theirs"));

    private void start(Consumer consumer, boolean onExecutor, MessageListener listener) {
        if (onExecutor) {
            consumer.start(listener, pool);
        } else {
            consumer.start(listener);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void asManyRunAtOnceAsConcurrencySaysAlsoAfterAChange(boolean onExecutor) throws Exception {
        fill(30);
        List<String> threads = new CopyOnWriteArrayList<>();
        CountDownLatch finish = new CountDownLatch(1);
        try (Consumer consumer = subscribed(consumer())) {
            start(consumer, onExecutor, message -> {
                threads.add(Thread.currentThread().getName());
                finish.await();
                return Outcome.ACK;
            });
            waitUntil(() -> threads.size() >= 20 && consumer.stats().contains("\"limit\":\"concurrency\""));
            assertEquals(20, threads.size());
            consumer.setConcurrency(23);
            waitUntil(() -> threads.size() == 23);
            finish.countDown();
            waitUntil(() -> threads.size() == 30);
        }
        assertEquals(30, committed());
        assertTrue(threads.stream().allMatch(name -> name.startsWith(onExecutor ? "theirs" : "ullage-worker")));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void whateverGoesWrongInAListenerMeansRetry(boolean onExecutor) throws Exception {
        fill(1);
        CountDownLatch handled = new CountDownLatch(1);
        try (Consumer consumer = subscribed(consumer().set("concurrency", 1))) {
            start(consumer, onExecutor, message -> {
                switch (message.attempt()) {
                    case 1: throw new IOException("checked");
                    case 2: throw new StackOverflowError();
                    case 3: throw new InterruptedException();
                    case 4: return null;
                    default:
                        Thread.sleep(1);
                        handled.countDown();
                        return Outcome.ACK;
                }
            });
            handled.await();
        }
        assertEquals(4, cluster.messageCount("%RETRY%" + GROUP));
        assertEquals(4, log.stream().filter(line -> line.getThrown() != null).count());
    }

    @Test
    void inOrderNothingOvertakesARetryInItsBatch() throws Exception {
        fill(4);
        List<String> seen = new CopyOnWriteArrayList<>();
        try (Consumer consumer = subscribed(consumer().set("ordering", "queue").set("batch_size", 4))) {
            consumer.start(message -> {
                seen.add(message.bodyText() + "/" + message.attempt());
                return message.offset() == 1 && message.attempt() == 1 ? Outcome.RETRY : Outcome.ACK;
            });
            waitUntil(() -> seen.size() >= 5);
        }
        assertEquals(List.of("0/1", "1/1", "1/2", "2/1", "3/1"), seen);
    }

    @Test
    void aBatchListenerCanSettleSomeMessagesItself() throws Exception {
        fill(4);
        try (Consumer consumer = subscribed(consumer().set("batch_size", 4).set("commit_interval_ms", 1))) {
            consumer.startBatches(messages -> {
                assertEquals(numbers(4), bodies(messages));
                consumer.settle(messages.get(2), Outcome.DEAD_LETTER);
                return Outcome.ACK;
            }, Runnable::run);
            waitUntil(() -> committed() == 4);
        }
        assertEquals(1, cluster.messageCount("%DLQ%" + GROUP));
        assertEquals(0, cluster.messageCount("%RETRY%" + GROUP));
    }

    @Test
    void anExecutorThatRefusesOrDiscardsCostsNoMessageAndNoAttempt() throws Exception {
        fill(1);
        AtomicInteger offers = new AtomicInteger();
        CompletableFuture<Integer> attempt = new CompletableFuture<>();
        try (Consumer consumer = subscribed(consumer())) {
            consumer.start(message -> {
                attempt.complete(message.attempt());
                return Outcome.ACK;
            }, task -> {
                if (offers.incrementAndGet() == 1) {
                    throw new RejectedExecutionException();
                } else if (offers.get() > 2) {
                    pool.execute(task);
                }
            });
            assertEquals(1, attempt.get());
        }
        assertTrue(logged("the executor refused"));
    }

    @Test
    void anEndlessBacklogLeavesTheExecutorTimeForOtherWork() throws Exception {
        fill(10);
        ExecutorService single = Executors.newSingleThreadExecutor();
        CompletableFuture<Void> other = new CompletableFuture<>();
        try (Consumer consumer = subscribed(consumer())) {
            AtomicBoolean submitted = new AtomicBoolean();
            consumer.start(message -> {
                if (!submitted.getAndSet(true)) {
                    single.execute(() -> other.complete(null));
                }
                return other.isDone() ? Outcome.ACK : Outcome.RELEASE;
            }, single);
            waitUntil(() -> committed() == 10);
        } finally {
            single.shutdown();
        }
    }

    @Test
    void aCloseWaitsForAListenerThatHasSettledAlready() throws Exception {
        fill(1);
        CountDownLatch settled = new CountDownLatch(1);
        AtomicBoolean returned = new AtomicBoolean();
        try (Consumer consumer = subscribed(consumer())) {
            consumer.start(message -> {
                consumer.settle(message, Outcome.ACK);
                settled.countDown();
                Thread.sleep(300);
                returned.set(true);
                return Outcome.ACK;
            });
            settled.await();
        }
        assertTrue(returned.get());
    }

    @Test
    void aListenerExcludesPollsAndOtherListeners() {
        try (Consumer consumer = consumer().set("concurrency", "AUTO").build()) {
            consumer.start(message -> Outcome.ACK);
            assertFails(ErrorCode.INVALID_STATE, () -> consumer.poll(MOMENT));
            assertFails(ErrorCode.INVALID_STATE, () -> consumer.startBatches(messages -> Outcome.ACK, pool));
        }
    }
}
