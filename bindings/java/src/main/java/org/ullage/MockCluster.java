package org.ullage;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalLong;

/**
 * Name servers and brokers in memory, served on 127.0.0.1, for tests. In JUnit:
 *
 * <pre>
 * &#64;AutoClose final MockCluster cluster = MockCluster.builder().brokers(2).start();
 * </pre>
 *
 * <p>Nodes are named {@code name-server-1}, {@code broker-a}, {@code broker-a-slave}, {@code broker-b}
 * and so on. A request is named by its RocketMQ code: 310 a send, 11 a pull, 15 a commit, 34 a
 * heartbeat, 105 a route.
 */
public final class MockCluster extends Resource implements AutoCloseable {
    private MockCluster(long address) {
        super(new Handle("mock cluster", address, Native::mockFree), mock -> {});
    }

    /** Begins a cluster. By default it has one name server and one master, and behaves as RocketMQ 5. */
    public static Builder builder() {
        return new Builder();
    }

    /** The shape of a cluster. */
    public static final class Builder {
        private long[] delayLevelsMs = {};
        private long retentionBytes;
        private int port;
        private int nameServers;
        private int brokers;
        private int slaves;
        private int version;
        private boolean proxy;

        private Builder() {}

        /**
         * Sets the delay of each level, for retries and delayed messages. Higher levels take the last, so
         * one short delay makes every retry quick. The default is a broker's, from 1 s to 2 h.
         */
        public Builder delayLevels(Duration... delays) {
            delayLevelsMs = Arrays.stream(delays).mapToLong(delay -> Deadline.millis(delay, "a delay")).toArray();
            return this;
        }

        /** Sets what each broker keeps before it expires its oldest messages. The default is 256 MiB. */
        public Builder retentionBytes(long bytes) {
            UllageException.checkNotNegative(bytes, "retentionBytes");
            retentionBytes = bytes;
            return this;
        }

        /** Sets the port of the first name server. The default is any free one. */
        public Builder port(int port) {
            this.port = count(port, "port");
            return this;
        }

        /** Sets the number of name servers, up to 8. */
        public Builder nameServers(int count) {
            nameServers = count(count, "nameServers");
            return this;
        }

        /** Sets the number of masters, up to 26. */
        public Builder brokers(int count) {
            brokers = count(count, "brokers");
            return this;
        }

        /** Sets the number of each master's slaves, up to 4. */
        public Builder slaves(int count) {
            slaves = count(count, "slaves");
            return this;
        }

        /** Adds a node {@code proxy}, whose address clients are then given in place of the name servers'. */
        public Builder proxy(boolean wanted) {
            proxy = wanted;
            return this;
        }

        /** Sets the release to behave as: 4 or 5. */
        public Builder version(int version) {
            this.version = count(version, "version");
            return this;
        }

        /** Starts the cluster, which accepts connections once this returns. */
        public MockCluster start() {
            return new MockCluster(
                    Native.mockNew(delayLevelsMs, retentionBytes, port, nameServers, brokers, slaves, version, proxy));
        }
    }

    private static int count(int number, String name) {
        UllageException.checkNotNegative(number, name);
        return number;
    }

    private static byte[] node(String node) {
        return Text.encode(node, "node");
    }

    /** The value for {@link ClientBuilder#nameServers}. */
    public String nameServers() {
        return Text.decode(call(Native::mockNameServers));
    }

    /** Creates or resizes a topic, with 1 to 1024 queues on every broker. */
    public void createTopic(String topic, int queues) {
        run(mock -> Native.mockCreateTopic(mock, Text.topic(topic), count(queues, "queues")));
    }

    /** Deletes a topic with its messages and offsets. */
    public void deleteTopic(String topic) {
        run(mock -> Native.mockDeleteTopic(mock, Text.topic(topic)));
    }

    /** Ends a node as a crash would. A broker forgets its members and locks, but keeps messages and offsets. */
    public void stopNode(String node) {
        run(mock -> Native.mockStopNode(mock, node(node)));
    }

    /** Makes a node answer nothing, while its connections stay open. */
    public void freezeNode(String node) {
        run(mock -> Native.mockFreezeNode(mock, node(node)));
    }

    /** Brings back a stopped or frozen node, at the same address. */
    public void startNode(String node) {
        run(mock -> Native.mockStartNode(mock, node(node)));
    }

    /** Closes every connection to a node, which goes on running. */
    public void cutConnections(String node) {
        run(mock -> Native.mockCutConnections(mock, node(node)));
    }

    /**
     * Answers the node's next {@code count} requests of a code with the code {@code response} and a
     * remark, without running them. But a send that is answered with 10, 11 or 12 is stored.
     */
    public void failNext(String node, int request, int count, int response, String remark) {
        byte[] text = Text.encode(remark, "remark");
        run(mock -> Native.mockFailNext(mock, node(node), request, count(count, "count"), response, text));
    }

    /** Runs the node's next {@code count} requests of a code, and holds back each reply. */
    public void delayNext(String node, int request, int count, Duration delay) {
        long delayMs = Deadline.millis(delay, "the delay");
        run(mock -> Native.mockDelayNext(mock, node(node), request, count(count, "count"), delayMs));
    }

    /** Cancels the failures and delays that still wait for a request, on every node. */
    public void clearFaults() {
        run(Native::mockClearFaults);
    }

    /** Has brokers check their open transactions now. By themselves they do so every 30 seconds. */
    public void checkTransactions() {
        run(Native::mockCheckTransactions);
    }

    /** How many messages the brokers hold for a topic, which may be a group's %DLQ% or %RETRY% topic. */
    public long messageCount(String topic) {
        return call(mock -> Native.mockMessageCount(mock, Text.topic(topic)));
    }

    /** Those messages, in the order in which they were stored. They belong to no consumer. */
    public List<Message> sent(String topic) {
        return new Batch(new Table(call(mock -> Native.mockSent(mock, Text.topic(topic)))));
    }

    /** The offset that a group has committed on a queue's master. */
    public OptionalLong committedOffset(String group, MessageQueue queue) {
        long offset = call(mock -> Native.mockCommittedOffset(
                mock, Text.group(group), Text.topic(queue.topic()), queue.encodedBroker(), queue.id()));
        return offset < 0 ? OptionalLong.empty() : OptionalLong.of(offset);
    }

    /** Stops the cluster. A second call does nothing. */
    @Override
    public void close() {
        closeHandle(mock -> {});
    }
}
