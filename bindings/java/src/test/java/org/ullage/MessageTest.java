package org.ullage;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class MessageTest extends OnMock {
    private static final String TEXT = "Zürich 東京 𝄞";

    @Test
    void everyFieldArrivesAndTextIsRealUtf8() throws Exception {
        byte[] body = TEXT.getBytes(StandardCharsets.UTF_8);
        OutgoingMessage full = OutgoingMessage.builder(TOPIC, body)
                .tags("𝄞").keys("東京", "𝄞").property(TEXT, TEXT).property("second", "2").flag(-7).build();
        Arrays.fill(body, (byte) 0);
        producer.sendBatch(List.of(full, full));
        try (Consumer consumer = consumer().build()) {
            consumer.subscribe(TOPIC, "𝄞");
            for (Message message : acknowledge(consumer, 2)) {
                assertEquals(TEXT, message.bodyText());
                assertEquals(StandardCharsets.UTF_8.encode(TEXT), message.bodyBuffer());
                assertTrue(message.bodyBuffer().isReadOnly());
                assertEquals(Optional.of("𝄞"), message.tags());
                assertEquals(List.of("東京", "𝄞"), message.keys());
                assertEquals(Optional.of(TEXT), message.property(TEXT));
                assertEquals("2", message.properties().get("second"));
                assertEquals(-7, message.flag());
            }
        }
    }

    @Test
    void whatWasNotSetIsEmpty() throws Exception {
        producer.send(ORDER);
        try (Consumer consumer = subscribed(consumer())) {
            Message message = acknowledge(consumer, 1).get(0);
            assertEquals(Optional.empty(), message.tags());
            assertEquals(List.of(), message.keys());
            assertEquals(Optional.empty(), message.property("missing"));
        }
    }

    /** The glue packs a table on its stack up to 32 KiB. */
    @Test
    void bodiesOfAnyBytesAndSizeArriveWhole() throws Exception {
        List<Integer> sizes = new ArrayList<>(List.of(1, 1 << 20));
        IntStream.range(32 * 1024 - 400, 32 * 1024 - 100).forEach(sizes::add);
        try (Consumer consumer = subscribed(consumer())) {
            for (int size : sizes) {
                byte[] body = new byte[size];
                Arrays.fill(body, size / 2, size, (byte) 0xff);
                producer.send(OutgoingMessage.of(TOPIC, body));
                assertArrayEquals(body, acknowledge(consumer, 1).get(0).body());
            }
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"secret\0", "secret\ud834", "secret\udd1e\ud834"})
    void textThatCannotCrossIsRefusedAndNotQuoted(String text) {
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> OutgoingMessage.builder(TOPIC, "x").property("name", text));
        String why = assertFails(ErrorCode.INVALID_ARGUMENT, () -> producer.set("secret_key", text)).getMessage();
        assertTrue(why.endsWith("at index 6") && !why.contains("secret"), why);
    }

    @Test
    void aNullTopicDoesNotMeanEveryTopic() {
        try (Consumer consumer = consumer().build()) {
            assertThrows(NullPointerException.class, () -> consumer.seek((String) null, Position.LAST));
            assertThrows(NullPointerException.class, () -> consumer.pause((String) null));
        }
    }
}
