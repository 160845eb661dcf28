package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import org.junit.jupiter.api.Test;

class MockClusterTest extends OnMock {
    @Test
    void itHasTheShapeThatWasAskedFor() throws Exception {
        try (MockCluster shaped = MockCluster.builder().nameServers(2).brokers(3).slaves(1).version(4).start();
                Producer sender = producer().nameServers(shaped.nameServers()).build()) {
            assertEquals(2, shaped.nameServers().split("[;,]").length);
            shaped.createTopic(TOPIC, 2);
            assertEquals(6, sender.queues(TOPIC).size());
            shaped.cutConnections("broker-c-slave");
            assertFails(ErrorCode.UNSUPPORTED, () ->
                    sender.send(OutgoingMessage.builder(TOPIC, "x").delay(LONG).build()));
        }
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> MockCluster.builder().brokers(27).start());
        assertFails(ErrorCode.INVALID_ARGUMENT, () -> cluster.stopNode("broker-z"));
    }

    @Test
    void itTellsWhatWasSent() throws Exception {
        assertEquals(List.of(), cluster.sent(TOPIC));
        fill(2);
        SendResult last = producer.send(OutgoingMessage.builder(TOPIC, "2").property("shop", "north").build());
        List<Message> sent = cluster.sent(TOPIC);
        assertEquals(numbers(3), bodies(sent));
        assertEquals(last.id(), sent.get(2).id());
        assertEquals(Map.of("shop", "north"), sent.get(2).userProperties());
    }

    @Test
    void aPortThatIsTakenIsAnError() {
        int taken = Integer.parseInt(cluster.nameServers().split(":")[1]);
        assertFails(ErrorCode.IO, () -> MockCluster.builder().port(taken).start());
    }

    @Test
    void faultsComeAndGo() throws Exception {
        producer.set("send_retries", 0);
        cluster.failNext(BROKER, SEND, 100, 2, "busy");
        cluster.clearFaults();
        producer.send(ORDER);
        cluster.stopNode(BROKER);
        assertFails(ErrorCode.BROKER_UNREACHABLE, () -> producer.send(ORDER));
        cluster.startNode(BROKER);
        assertEquals(1, cluster.messageCount(TOPIC));
        assertEquals(OptionalLong.empty(), cluster.committedOffset(GROUP, QUEUE));
        cluster.deleteTopic(TOPIC);
        cluster.createTopic(TOPIC, 1);
        assertEquals(0, cluster.messageCount(TOPIC));
    }
}
