package org.ullage;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.function.LongFunction;

/**
 * Manages topics and groups; docs/admin.md describes the JSON that it returns. Each request has
 * {@code request_timeout_ms}. A call whose thread is interrupted throws {@link InterruptedException},
 * and may still take effect.
 */
public final class Admin extends Resource implements AutoCloseable {
    private Admin(long address) {
        super(new Handle("admin", address, Native::adminFree),
                admin -> Native.adminClose(admin, CLOSE_TIMEOUT.toMillis()));
    }

    /** Begins an admin, which needs name servers. */
    public static Builder builder() {
        return new Builder();
    }

    /** The options of an admin. */
    public static final class Builder extends ClientBuilder<Builder> {
        private Builder() {}

        @Override
        Builder self() {
            return this;
        }

        /** Makes the admin, which contacts nothing yet. */
        public Admin build() {
            return new Admin(withConfig(Native::adminNew));
        }
    }

    /**
     * Creates or enlarges a topic, with {@code queues} queues on every master, and waits for its route.
     * Only {@link #resizeTopic} removes queues.
     */
    public void createTopic(String topic, int queues) throws InterruptedException {
        UllageException.checkNotNegative(queues, "queues");
        runInterruptibly(admin -> Native.adminCreateTopic(admin, Text.topic(topic), queues));
    }

    /** The same, and gives the topic the one kind of message that a proxy lets through. It needs RocketMQ 5. */
    public void createTopic(String topic, int queues, TopicType type) throws InterruptedException {
        UllageException.checkNotNegative(queues, "queues");
        byte[] name = type.name().getBytes(StandardCharsets.UTF_8);
        runInterruptibly(admin -> Native.adminCreateTypedTopic(admin, Text.topic(topic), queues, name));
    }

    /** Deletes a topic from every master and name server. One that does not exist is no failure. */
    public void deleteTopic(String topic) throws InterruptedException {
        runInterruptibly(admin -> Native.adminDeleteTopic(admin, Text.topic(topic)));
    }

    /**
     * The brokers that have the topic, as a JSON array sorted by name. Each has name, cluster, zone,
     * master (an address, or null), slaves (addresses), read_queues and write_queues.
     */
    public String route(String topic) throws InterruptedException {
        return callForJson(admin -> Native.adminRoute(admin, Text.topic(topic)));
    }

    /**
     * Gives a topic {@code queues} queues on each broker that has it. Shrinking takes two calls: the
     * first stops sends to the queues that are to go, and a later one, which may take 33 s, removes
     * them once every group has read them and no delayed message is bound for them.
     * With {@code force} they go at once, whatever they hold.
     *
     * @return a JSON object with finished (false: call again) and unread
     */
    public String resizeTopic(String topic, int queues, boolean force) throws InterruptedException {
        UllageException.checkNotNegative(queues, "queues");
        return callForJson(admin -> Native.adminResizeTopic(admin, Text.topic(topic), queues, force));
    }

    /**
     * The users' topics in this admin's namespace, as a sorted JSON array of names. With {@code all}, every topic under
     * the name that brokers know: also their own, those of retries and dead letters, and those of other namespaces.
     */
    public String topics(boolean all) throws InterruptedException {
        return callForJson(admin -> Native.adminTopics(admin, all));
    }

    /** Every match in a topic, oldest first, as a JSON array. It fails if a broker of the topic does not answer. */
    public String findMessages(String topic, Lookup lookup) throws InterruptedException {
        return callForJson(admin -> lookup.find(admin, topic));
    }

    /** Like {@link #topics}, for the consumer groups that any master has. */
    public String groups(boolean all) throws InterruptedException {
        return callForJson(admin -> Native.adminGroups(admin, all));
    }

    /** Creates a group on every master that lacks it. Only brokers that do not create groups themselves need this. */
    public void createGroup(String group) throws InterruptedException {
        runInterruptibly(admin -> Native.adminCreateGroup(admin, Text.group(group)));
    }

    /**
     * A group's members, topics and settings on each master, as a JSON object. It never creates the group.
     *
     * @throws UllageException with {@link ErrorCode#GROUP_NOT_FOUND} if no master knows it
     */
    public String describeGroup(String group) throws InterruptedException {
        return callForJson(admin -> Native.adminDescribeGroup(admin, Text.group(group)));
    }

    /** Deletes a stopped group with its offsets, retries and dead letters. One that does not exist is no failure. */
    public void deleteGroup(String group) throws InterruptedException {
        runInterruptibly(admin -> Native.adminDeleteGroup(admin, Text.group(group)));
    }

    /** Any group's lag, queues, members and brokers, as a JSON object. The group may be offline. */
    public String groupStatus(String group) throws InterruptedException {
        return callForJson(admin -> Native.adminGroupStatus(admin, Text.group(group)));
    }

    /**
     * Moves a group, running, stopped or yet to start, in every queue of a topic. After a failure, call it again.
     *
     * @param position the first message, the end or a time, but no offset
     * @return a JSON array of topic, broker, queue, offset and previous (the offset before, or null)
     */
    public String resetOffsets(String group, String topic, Position position) throws InterruptedException {
        if (position.kind == Abi.SEEK_OFFSET) {
            throw UllageException.invalid("a group is reset to Position.FIRST, LAST or a time, and not to an offset");
        }
        return callForJson(admin ->
                Native.adminResetOffsets(admin, Text.group(group), Text.topic(topic), position.kind, position.value));
    }

    /** Like {@link #resetOffsets}, for these queues and no others, and also to offsets. */
    public String resetQueues(String group, Map<MessageQueue, Position> moves) throws InterruptedException {
        List<String> names = new ArrayList<>();
        List<MessageQueue> queues = new ArrayList<>();
        List<Position> positions = new ArrayList<>();
        moves.forEach((queue, position) -> {
            Collections.addAll(names, queue.topic(), queue.broker());
            queues.add(queue);
            positions.add(position);
        });
        byte[] encodedNames = Text.encodeList(names, "a queue's name");
        int[] ids = queues.stream().mapToInt(MessageQueue::id).toArray();
        int[] kinds = positions.stream().mapToInt(position -> position.kind).toArray();
        long[] values = positions.stream().mapToLong(position -> position.value).toArray();
        return callForJson(
                admin -> Native.adminResetQueues(admin, Text.group(group), encodedNames, ids, kinds, values));
    }

    /** What {@link #resetOffsets} would return. It changes nothing. */
    public String previewReset(String group, String topic, Position position) throws InterruptedException {
        return callForJson(admin -> Native.adminPreviewReset(
                admin, Text.group(group), Text.topic(topic), null, 0, position.kind, position.value));
    }

    /** What {@link #resetQueues} would return for one queue. It changes nothing. */
    public String previewReset(String group, MessageQueue queue, Position position) throws InterruptedException {
        return callForJson(admin -> Native.adminPreviewReset(admin, Text.group(group), Text.topic(queue.topic()),
                queue.encodedBroker(), queue.id(), position.kind, position.value));
    }

    /**
     * Moves one message to a running group's dead letters, and touches no other. The queue's owner does it, which
     * must be a pull member of this library. After a failure it is safe to call it again.
     *
     * @return false if the group had finished the message already
     */
    public boolean skipMessage(String group, MessageQueue queue, long offset) throws InterruptedException {
        return callInterruptibly(admin -> Native.adminSkipMessage(
                admin, Text.group(group), Text.topic(queue.topic()), queue.encodedBroker(), queue.id(), offset));
    }

    /** A group's first dead letters that have not been replayed, from 1 to 1000 of them, as a JSON array. */
    public String deadLetters(String group, int limit) throws InterruptedException {
        UllageException.checkNotNegative(limit, "limit");
        return callForJson(admin -> Native.adminDeadLetters(admin, Text.group(group), limit));
    }

    /**
     * Gives the first {@code limit} dead letters back to their group and to no other. Each comes as a
     * retry, and dies again if that attempt fails. After a failure, another call goes on from there.
     *
     * @return their number
     */
    public long replayDeadLetters(String group, long limit) throws InterruptedException {
        UllageException.checkNotNegative(limit, "limit");
        return callInterruptibly(admin -> Native.adminReplayDeadLetters(admin, Text.group(group), limit));
    }

    /**
     * Gives back the dead letter with this id, and no other.
     *
     * @return 0 if none waits, and more than 1 if a message that came twice has died twice
     */
    public long replayDeadLetter(String group, String id) throws InterruptedException {
        byte[] encodedId = Text.encode(id, "id");
        return callInterruptibly(admin -> Native.adminReplayDeadLetter(admin, Text.group(group), encodedId));
    }

    /**
     * A producer group's first transactions that brokers gave up on and that have not been resumed, from 1 to
     * 1000 of them, as a JSON array.
     */
    public String abandonedTransactions(String group, int limit) throws InterruptedException {
        UllageException.checkNotNegative(limit, "limit");
        return callForJson(admin -> Native.adminAbandonedTransactions(admin, Text.group(group), limit));
    }

    /**
     * Has brokers ask the group's checker about all of those again.
     *
     * @return their number
     */
    public long resumeTransactions(String group) throws InterruptedException {
        return callInterruptibly(admin -> Native.adminResumeTransactions(admin, Text.group(group)));
    }

    private String callForJson(LongFunction<byte[]> call) throws InterruptedException {
        return Text.decode(callInterruptibly(call));
    }

    /** Sets a live option. A value that is refused leaves the old one. */
    public void set(String name, Object value) {
        run(admin -> Native.adminSet(admin, Text.optionName(name), Text.optionValue(value)));
    }

    /** Closes within 10 seconds. */
    @Override
    public void close() {
        close(CLOSE_TIMEOUT);
    }

    /**
     * Refuses new calls, waits for those under way, and disconnects. A second call does nothing.
     *
     * @throws UllageException with {@link ErrorCode#TIMED_OUT} if calls were left
     */
    public void close(Duration timeout) {
        long timeoutMs = Deadline.millis(timeout, "the timeout");
        closeHandle(admin -> Native.adminClose(admin, timeoutMs));
    }
}
