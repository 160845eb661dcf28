package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;

/** Gives each test a broker with a topic of one queue, a producer, and the log. */
abstract class OnMock {
    static final String TOPIC = "orders";
    static final String GROUP = "billing";
    static final String BROKER = "broker-a";
    static final MessageQueue QUEUE = new MessageQueue(TOPIC, BROKER, 0);
    static final OutgoingMessage ORDER = OutgoingMessage.of(TOPIC, "order");
    static final int SEND = 310;
    /** Only a failing test waits this long. */
    static final Duration LONG = Duration.ofSeconds(60);
    static final Duration MOMENT = Duration.ofMillis(100);
    private static final Logger LOGGER = Logger.getLogger("org.ullage");

    @AutoClose final MockCluster cluster = MockCluster.builder().delayLevels(Duration.ofMillis(10)).start();
    @AutoClose final Producer producer = producer().build();
    final List<LogRecord> log = new CopyOnWriteArrayList<>();

    @BeforeEach
    final void createTopicAndWatchLog() {
        cluster.createTopic(TOPIC, 1);
        LOGGER.setUseParentHandlers(false);
        LOGGER.setFilter(log::add);
    }

    final Producer.Builder producer() {
        return Producer.builder().nameServers(cluster.nameServers()).set("send_timeout_ms", LONG)
                .set("request_timeout_ms", LONG);
    }

    final Consumer.Builder consumer() {
        return Consumer.builder().nameServers(cluster.nameServers()).group(GROUP)
                .set("from", "first").set("client_ip", "127.0.0.1").set("retry_pause_ms", 10)
                .set("drain_timeout_ms", LONG).set("request_timeout_ms", LONG);
    }

    static Consumer subscribed(Consumer.Builder builder) {
        Consumer consumer = builder.build();
        consumer.subscribe(TOPIC);
        return consumer;
    }

    /** Their bodies are their numbers. */
    final void fill(int count) throws InterruptedException {
        producer.sendBatch(numbers(count).stream().map(body ->
                OutgoingMessage.of(TOPIC, body)).collect(Collectors.toList()));
    }

    static List<String> numbers(int count) {
        return IntStream.range(0, count).mapToObj(Integer::toString).collect(Collectors.toList());
    }

    static List<String> bodies(List<Message> messages) {
        return messages.stream().map(Message::bodyText).collect(Collectors.toList());
    }

    static List<Message> acknowledge(Consumer consumer, int count) throws InterruptedException {
        List<Message> taken = new ArrayList<>();
        while (taken.size() < count) {
            List<Message> batch = consumer.poll(LONG);
            assertTrue(consumer.settle(batch, Outcome.ACK) > 0, "nothing came");
            taken.addAll(batch);
        }
        return taken;
    }

    final long committed() {
        return cluster.committedOffset(GROUP, QUEUE).orElse(-1);
    }

    final boolean logged(String text) {
        return log.stream().anyMatch(record -> record.getMessage().contains(text));
    }

    static void waitUntil(Callable<Boolean> condition) throws Exception {
        Deadline deadline = new Deadline(LONG);
        while (!condition.call()) {
            assertTrue(deadline.leftMs() > 0, "gave up waiting");
            Thread.sleep(5);
        }
    }

    static UllageException assertFails(ErrorCode code, Executable call) {
        UllageException failure = assertThrows(UllageException.class, call);
        assertEquals(code, failure.code(), failure.getMessage());
        return failure;
    }

    static UllageException assertFails(ErrorCode code, Future<?> future) {
        return assertFails(code, () -> {
            throw assertThrows(ExecutionException.class, future::get).getCause();
        });
    }

    /** Interrupts a call once its thread is inside {@code method}, and expects it to throw. */
    static void assertInterruptibleIn(String method, Callable<?> call) throws Exception {
        FutureTask<?> task = new FutureTask<>(call);
        Thread thread = new Thread(task);
        thread.start();
        waitUntil(() -> task.isDone()
                || List.of(thread.getStackTrace()).stream().anyMatch(frame -> frame.getMethodName().equals(method)));
        thread.interrupt();
        assertInstanceOf(InterruptedException.class, assertThrows(ExecutionException.class, task::get).getCause());
    }
}
