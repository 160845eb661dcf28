package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class MessageBuilderTest extends OnMock {
    @Test
    void aMessageHasWhatItWasGiven() {
        MessageQueue queue = new MessageQueue(TOPIC, "broker-b", 3);
        Instant born = Instant.ofEpochMilli(1000);
        Message message = Message.builder(TOPIC, "a\0\u00e9").tags("paid").keys("k1", "k2").shardingKey("customer")
                .property("shop", "\ud83c\udfea").property("till", "4").id("ID").queue(queue).offset(42).attempt(5)
                .flag(-7).bornAt(born).build();
        assertEquals(List.of(TOPIC, "a\0\u00e9", "ID"), List.of(message.topic(), message.bodyText(), message.id()));
        assertEquals(Optional.of("paid"), message.tags());
        assertEquals(List.of("k1", "k2"), message.keys());
        assertEquals(Optional.of("customer"), message.shardingKey());
        assertEquals(Map.of("shop", "\ud83c\udfea", "till", "4"), message.userProperties());
        assertEquals(List.of(queue, 42L, 5, -7, born),
                List.of(message.queue(), message.offset(), message.attempt(), message.flag(), message.bornAt()));
    }

    @Test
    void byDefaultEachIsAnotherFirstDeliveryWhichSettlesNothing() throws Exception {
        MessageBuilder builder = Message.builder(TOPIC, new byte[0]);
        Message message = builder.build();
        assertEquals(List.of(QUEUE, 0L, 1), List.of(message.queue(), message.offset(), message.attempt()));
        assertNotEquals(message, builder.build());
        assertNotEquals(message.id(), builder.build().id());
        fill(1);
        try (Consumer consumer = subscribed(consumer())) {
            Message real = consumer.poll(LONG).get(0);
            assertFalse(consumer.settle(message, Outcome.DEAD_LETTER));
            assertTrue(consumer.settle(real, Outcome.ACK));
        }
    }

    @Test
    void whatNoBrokerCouldDeliverIsRefused() {
        assertFails(ErrorCode.INVALID_TOPIC, () -> Message.builder("no topic", "a").build());
        assertFails(ErrorCode.INVALID_MESSAGE, () -> Message.builder(TOPIC, "a").offset(-1).build());
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> Message.builder(TOPIC, "a").tags("cut\0off").build());
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> Message.builder(TOPIC, "a").attempt(0));
    }
}
