package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** Under POP the core takes only what the waiting threads can start, so each way to receive must ask for enough. */
class PopTest extends OnMock {
    private static final int CONCURRENCY = 8;
    private static final int MESSAGES = 3 * CONCURRENCY;

    @AutoClose("shutdownNow") final ExecutorService executor = Executors.newCachedThreadPool();
    final CountDownLatch allAtOnce = new CountDownLatch(CONCURRENCY);
    final AtomicInteger running = new AtomicInteger();
    final AtomicInteger mostRunning = new AtomicInteger();
    final Set<String> handled = ConcurrentHashMap.newKeySet();

    private Consumer.Builder popping() {
        return consumer().set("model", "pop").set("concurrency", CONCURRENCY);
    }

    private Outcome handleOnceAllRun(List<Message> messages) throws InterruptedException {
        mostRunning.accumulateAndGet(running.incrementAndGet(), Math::max);
        allAtOnce.countDown();
        allAtOnce.await(LONG.toMillis(), TimeUnit.MILLISECONDS);
        handled.addAll(bodies(messages));
        running.decrementAndGet();
        return Outcome.ACK;
    }

    private void assertReachesItsConcurrency(java.util.function.Consumer<Consumer> start) throws Exception {
        fill(MESSAGES);
        try (Consumer consumer = subscribed(popping())) {
            start.accept(consumer);
            waitUntil(() -> handled.size() == MESSAGES);
        }
        assertEquals(CONCURRENCY, mostRunning.get());
    }

    @Test
    void aListenerReachesItsConcurrency() throws Exception {
        assertReachesItsConcurrency(consumer -> consumer.start(message -> handleOnceAllRun(List.of(message))));
    }

    @Test
    void aBatchListenerReachesItsConcurrency() throws Exception {
        assertReachesItsConcurrency(consumer -> {
            consumer.set("batch_size", 2);
            consumer.startBatches(this::handleOnceAllRun);
        });
    }

    @Test
    void anExecutorReachesItsConcurrency() throws Exception {
        assertReachesItsConcurrency(
                consumer -> consumer.start(message -> handleOnceAllRun(List.of(message)), executor));
    }

    @Test
    void oneThreadThatPollsKeepsOthersBusy() throws Exception {
        assertReachesItsConcurrency(consumer -> executor.submit(() -> {
            while (true) {
                List<Message> batch = consumer.poll(LONG);
                executor.submit(() -> consumer.settle(batch, handleOnceAllRun(batch)));
            }
        }));
    }

    @Test
    void aMessageThatComesBackHasItsOwnTopicAndAQueueOfARetryTopic() throws Exception {
        producer.send(ORDER);
        try (Consumer consumer = subscribed(popping())) {
            Message first = consumer.poll(LONG).get(0);
            assertEquals(QUEUE, first.queue());
            consumer.settle(first, Outcome.RETRY);
            Message retried = acknowledge(consumer, 1).get(0);
            assertEquals(List.of(TOPIC, first.id(), 2), List.of(retried.topic(), retried.id(), retried.attempt()));
            assertTrue(retried.queue().topic().startsWith("%RETRY%" + GROUP), retried.toString());
        }
    }

    @Test
    void soHasOneThatItsMemberLeftUnfinished() throws Exception {
        producer.send(ORDER);
        try (Consumer consumer = subscribed(popping())) {
            List<Message> taken = consumer.poll(LONG);
            consumer.pause();
            assertTrue(consumer.settle(taken, Outcome.RELEASE) > 0);
        }
        try (Consumer heir = subscribed(popping())) {
            Message returned = acknowledge(heir, 1).get(0);
            assertEquals(TOPIC, returned.topic());
            assertEquals("%RETRY%" + GROUP + "_" + TOPIC, returned.queue().topic());
        }
    }
}
