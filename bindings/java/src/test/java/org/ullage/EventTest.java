package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.logging.Level;
import org.junit.jupiter.api.Test;

class EventTest extends OnMock {
    @Test
    void anErrorReachesTheListenerAndTheLog() throws Exception {
        CompletableFuture<UllageException> error = new CompletableFuture<>();
        try (Consumer consumer = consumer().onEvent(event -> event.error().ifPresent(error::complete)).build()) {
            consumer.subscribe("missing");
            assertEquals(ErrorCode.TOPIC_NOT_FOUND, error.get().code());
        }
        assertTrue(log.stream().anyMatch(
                line -> line.getLevel() == Level.WARNING && line.getMessage().contains("missing")));
    }

    @Test
    void aRevokedQueueIsCommittedAfterTheListenerEvenIfThatThrows() throws Exception {
        fill(1);
        List<Long> seen = new CopyOnWriteArrayList<>();
        Consumer.Builder builder = consumer().set("commit_interval_ms", "10min").onEvent(event -> {
            if (event.kind() == Event.Kind.REVOKED && event.queues().contains(QUEUE)) {
                // Time for a commit that did not wait.
                Threads.pause(200);
                seen.add(committed());
            }
            throw new AssertionError("a careless listener");
        });
        try (Consumer consumer = subscribed(builder)) {
            acknowledge(consumer, 1);
        }
        assertEquals(List.of(0L), seen);
        assertEquals(1, committed());
        assertTrue(logged("the event listener failed"));
    }

    @Test
    void anAssignedQueueWaitsForAListenerThatDoesNotThrowAndStartsWhereThatSays() throws Exception {
        fill(2);
        AtomicInteger asked = new AtomicInteger();
        CompletableFuture<Consumer> own = new CompletableFuture<>();
        Consumer.Builder builder = consumer().set("confirm_assign", true).onEvent(event -> {
            if (event.kind() == Event.Kind.ASSIGNED && event.queues().contains(QUEUE)) {
                if (asked.incrementAndGet() == 1) {
                    throw new IllegalStateException("the database is away");
                }
                own.join().seek(QUEUE, Position.offset(1));
            }
        });
        try (Consumer consumer = subscribed(builder)) {
            own.complete(consumer);
            assertEquals(List.of("1"), bodies(acknowledge(consumer, 1)));
        }
        assertEquals(2, asked.get());
    }

    @Test
    void anAllocatorChoosesTheShare() throws Exception {
        cluster.createTopic(TOPIC, 3);
        CompletableFuture<String> own = new CompletableFuture<>();
        Allocator last = (queues, members, position) -> {
            own.complete(members.get(position));
            return queues.subList(queues.size() - 1, queues.size());
        };
        try (Consumer consumer = subscribed(consumer().allocator(last))) {
            waitUntil(() -> consumer.assignment().contains(new MessageQueue(TOPIC, BROKER, 2)));
            assertFalse(consumer.assignment().contains(QUEUE));
            assertEquals(consumer.clientId(), own.get());
        }
    }

    @Test
    void anAllocatorThatIsMissingOrWrongIsReported() throws Exception {
        assertFails(ErrorCode.INVALID_OPTION, () -> consumer().set("allocation", "Custom").build());
        Allocator wrong = (queues, members, position) -> List.of(new MessageQueue("other", BROKER, 0));
        try (Consumer consumer = subscribed(consumer().allocator(wrong))) {
            waitUntil(() -> logged("the allocator failed"));
            assertFalse(consumer.assignment().contains(QUEUE));
        }
    }
}
