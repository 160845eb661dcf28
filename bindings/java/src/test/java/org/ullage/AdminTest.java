package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class AdminTest extends OnMock {
    @AutoClose final Admin admin =
            Admin.builder().nameServers(cluster.nameServers()).set("request_timeout_ms", LONG).build();

    private static void assertHas(String part, String json) {
        assertTrue(json.contains(part), json);
    }

    @Test
    void aTopicIsCreatedResizedAndDeleted() throws Exception {
        admin.createTopic("new", 3);
        assertHas("\"read_queues\":3", admin.route("new"));
        producer.send(OutgoingMessage.builder("new", "unread").queue(new MessageQueue("new", BROKER, 2)).build());
        assertHas("\"finished\":false", admin.resizeTopic("new", 2, false));
        assertHas("\"finished\":true", admin.resizeTopic("new", 1, true));
        assertHas("\"read_queues\":1", admin.route("new"));
        admin.deleteTopic("new");
        assertFails(ErrorCode.TOPIC_NOT_FOUND, () -> admin.route("new"));
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> admin.createTopic("new", -1));
    }

    @Test
    void aTypedTopicIsCreatedButNotThroughAProxy() throws Exception {
        try (MockCluster proxied = MockCluster.builder().proxy(true).start();
                Admin through = Admin.builder().loadEnvironment().nameServers(proxied.nameServers()).build()) {
            assertFails(ErrorCode.UNSUPPORTED, () -> through.createTopic("new", 1, TopicType.FIFO));
        }
        admin.createTopic("new", 1, TopicType.FIFO);
        assertHas("\"read_queues\":1", admin.route("new"));
    }

    @Test
    void aGroupIsResetAndItsLagIsRead() throws Exception {
        fill(3);
        try (Consumer consumer = subscribed(consumer())) {
            acknowledge(consumer, 3);
        }
        assertHas("\"offset\":0", admin.resetOffsets(GROUP, TOPIC, Position.FIRST));
        assertHas("\"lag\":3", admin.groupStatus(GROUP));
        admin.resetOffsets(GROUP, TOPIC, Position.LAST);
        assertEquals(3, committed());
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> admin.resetOffsets(GROUP, TOPIC, Position.offset(1)));
    }

    @Test
    void aDeadLetterIsListedAndReplayed() throws Exception {
        producer.send(ORDER);
        try (Consumer consumer = subscribed(consumer())) {
            consumer.settle(consumer.poll(LONG), Outcome.DEAD_LETTER);
            waitUntil(() -> committed() == 1);
            assertHas("\"body\":\"order\"", admin.deadLetters(GROUP, 10));
            assertEquals(1, admin.replayDeadLetters(GROUP, Long.MAX_VALUE));
            assertEquals(List.of("order"), bodies(acknowledge(consumer, 1)));
        }
    }

    @Test
    void aMessageIsFoundInEachWay() throws Exception {
        SendResult older = producer.send(OutgoingMessage.builder(TOPIC, "older").keys("order-1").build());
        producer.send(OutgoingMessage.builder(TOPIC, "newer").keys("order-1").build());
        Lookup byKey = Lookup.key("order-1");
        for (Lookup lookup : List.of(byKey, Lookup.id(older.id()), Lookup.offsetId(older.offsetId()))) {
            assertHas("\"body\":\"older\"", admin.findMessages(TOPIC, lookup));
        }
        assertFalse(admin.findMessages(TOPIC, byKey.limit(1)).contains("older"));
        assertEquals("[]", admin.findMessages(TOPIC, byKey.until(Instant.EPOCH)));
        assertEquals("[]", admin.findMessages(TOPIC, byKey.since(Instant.now().plusSeconds(3600))));
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> byKey.limit(0));
    }

    @Test
    void aPoisonMessageIsSkippedAndThenReplayed() throws Exception {
        String id = producer.send(ORDER).id();
        CountDownLatch failed = new CountDownLatch(1);
        AtomicBoolean isMended = new AtomicBoolean();
        CompletableFuture<String> handled = new CompletableFuture<>();
        try (Consumer consumer = subscribed(consumer().set("ordering", "queue"))) {
            consumer.start(message -> {
                failed.countDown();
                return isMended.get() && handled.complete(message.id()) ? Outcome.ACK : Outcome.RETRY;
            });
            failed.await();
            assertTrue(admin.skipMessage(GROUP, QUEUE, 0));
            waitUntil(() -> committed() == 1);
            assertHas("\"state\":\"dead\"", admin.findMessages(TOPIC, Lookup.id(id).group(GROUP)));
            isMended.set(true);
            assertEquals(1, admin.replayDeadLetter(GROUP, id));
            assertEquals(id, handled.get());
        }
    }

    @Test
    void aGroupIsCreatedMovedAndDeleted() throws Exception {
        fill(3);
        cluster.createTopic("returns", 2);
        assertEquals("[\"orders\",\"returns\"]", admin.topics(false));
        admin.createGroup(GROUP);
        assertEquals("[\"billing\"]", admin.groups(false));
        MessageQueue other = new MessageQueue("returns", BROKER, 1);
        admin.resetQueues(GROUP, Map.of(QUEUE, Position.offset(2), other, Position.FIRST));
        assertHas("\"offset\":3,\"previous\":2", admin.previewReset(GROUP, TOPIC, Position.LAST));
        assertHas("\"offset\":1,", admin.previewReset(GROUP, QUEUE, Position.offset(1)));
        assertEquals(2, committed());
        assertEquals(0, cluster.committedOffset(GROUP, other).getAsLong());
        assertHas("\"may_consume\":true", admin.describeGroup(GROUP));
        admin.deleteGroup(GROUP);
        assertFails(ErrorCode.GROUP_NOT_FOUND, () -> admin.describeGroup(GROUP));
    }

    @Test
    void aCallEndsAtAnInterruptOrItsTimeout() throws Exception {
        cluster.freezeNode("name-server-1");
        admin.set("request_timeout_ms", "5s");
        assertInterruptibleIn("get", () -> admin.route(TOPIC));
        admin.set("request_timeout_ms", MOMENT);
        UllageException failure = assertFails(ErrorCode.NAME_SERVER_UNREACHABLE, () -> admin.route(TOPIC));
        assertTrue(Arrays.toString(failure.getStackTrace()).contains("org.junit"), "the stack is not the caller's");
    }
}
