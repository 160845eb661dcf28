package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class ReaderTest extends OnMock {
    final CompletableFuture<UllageException> error = new CompletableFuture<>();
    @AutoClose final Reader reader = Reader.builder().nameServers(cluster.nameServers())
            .set("request_timeout_ms", LONG).onEvent(event -> event.error().ifPresent(error::complete)).build();

    private List<String> readToEnd() throws InterruptedException {
        List<String> read = new ArrayList<>();
        while (!reader.isAtEnd()) {
            read.addAll(bodies(reader.poll(LONG)));
        }
        return read;
    }

    @Test
    void aStretchIsReadAndAPollAtItsEndDoesNotWait() throws Exception {
        fill(40);
        assertEquals(List.of(QUEUE), reader.queues(TOPIC));
        assertEquals(40, reader.offset(QUEUE, Position.LAST));
        reader.read(TOPIC, "*", Position.FIRST, Position.LAST);
        assertEquals(numbers(40), readToEnd());
        reader.read(QUEUE, "*", Position.offset(1), Position.offset(3));
        assertEquals(List.of("1", "2"), readToEnd());
        assertEquals(List.of(), reader.poll(Duration.ofDays(1)));
        assertTrue(reader.stats().contains(TOPIC));
    }

    @Test
    void filtersApplyAndMistakesAreNamed() throws Exception {
        producer.send(OutgoingMessage.builder(TOPIC, "paid").tags("paid").build());
        producer.send(OutgoingMessage.builder(TOPIC, "north").property("shop", "north").build());
        reader.read(TOPIC, "paid", Position.FIRST, Position.LAST);
        assertEquals(List.of("paid"), readToEnd());
        reader.readSql(TOPIC, "shop = 'north'", Position.FIRST, Position.LAST);
        assertEquals(List.of("north"), readToEnd());
        reader.readSql(QUEUE, "shop IS NULL", Position.FIRST, Position.LAST);
        assertEquals(List.of("paid"), readToEnd());
        assertFails(ErrorCode.TOPIC_NOT_FOUND, () -> reader.read("missing", "*", Position.FIRST, null));
    }

    @Test
    void withoutAnEndItFollowsAndTellsOfABrokerThatIsDown() throws Exception {
        reader.set("batch_size", 1);
        reader.read(TOPIC, "*", Position.FIRST, null);
        assertEquals(List.of(), reader.poll(MOMENT));
        fill(2);
        assertEquals(List.of("0"), bodies(reader.poll(LONG)));
        assertFalse(reader.isAtEnd());
        cluster.stopNode(BROKER);
        assertEquals(ErrorCode.BROKER_UNREACHABLE, error.get().code());
    }

    @Test
    void aPollEndsAtAnInterruptOrAClose() throws Exception {
        reader.read(TOPIC, "*", Position.FIRST, null);
        FutureTask<?> polling = new FutureTask<>(() -> reader.poll(LONG));
        new Thread(polling).start();
        assertInterruptibleIn("readerPoll", () -> reader.poll(LONG));
        reader.close();
        assertFails(ErrorCode.CLOSED, polling);
    }
}
