package org.ullage;

/**
 * The glue in src/main/c. Text crosses as UTF-8 bytes, since JNI's own encoding is not UTF-8. An
 * address is valid only between {@link Handle#enter} and {@link Handle#leave}.
 */
final class Native {
    static {
        Library.load();
    }

    private Native() {}

    /** The glue throws what this returns. */
    static Throwable failure(int code, byte[] message, boolean retriable, boolean possiblyStored) {
        return new UllageException(ErrorCode.of(code), Text.decode(message), retriable, possiblyStored);
    }

    /** Binds another of these methods, and returns whether the glue has it. */
    static native boolean bind(byte[] name, byte[] signature);

    static native byte[] version();
    static native boolean propertyIsUsers(byte[] name);

    static native long configNew();
    static native void configSet(long config, byte[] name, byte[] value);
    static native void configLoad(long config, byte[] properties);
    static native void configLoadEnvironment(long config);
    static native byte[] configGet(long config, byte[] name);
    static native void configFree(long config);

    static native long consumerNew(long config);
    static native void consumerSubscribe(long consumer, byte[] topic, byte[] tags);
    static native void consumerSubscribeSql(long consumer, byte[] topic, byte[] expression);
    static native void consumerUnsubscribe(long consumer, byte[] topic);
    /** A {@link Table}, or null. */
    static native byte[] consumerPoll(long consumer, long timeoutMs);
    static native int consumerSettleOne(long consumer, long token, int outcome, long delayMs);
    static native int consumerSettle(long consumer, long[] tokens, int outcome, long delayMs);
    static native void consumerSettleEach(long consumer, long[] tokens, int[] outcomes, long[] delaysMs);
    static native void consumerBeginClose(long consumer, long timeoutMs);
    static native void consumerClose(long consumer, long timeoutMs);
    static native void consumerFree(long consumer);

    static native void consumerSet(long consumer, byte[] name, byte[] value);
    static native byte[] consumerGet(long consumer, byte[] name);
    static native void consumerSetQueueMaxMessages(long consumer, long messages);
    static native void consumerSetQueueMaxBytes(long consumer, long bytes);
    static native void consumerSetQueueMaxSpan(long consumer, long span);
    static native void consumerSetMemoryBudgetBytes(long consumer, long bytes);
    static native void consumerSetRateLimitMessages(long consumer, double perSecond);
    static native void consumerSetConcurrency(long consumer, long batches);
    static native void consumerPause(long consumer, byte[] topic, byte[] broker, int queueId);
    static native void consumerResume(long consumer, byte[] topic, byte[] broker, int queueId);
    static native void consumerSeek(
            long consumer, byte[] topic, byte[] broker, int queueId, int position, long value);
    static native byte[] consumerAssignment(long consumer);
    static native byte[] consumerClientId(long consumer);
    static native byte[] consumerStats(long consumer);
    static native byte[] consumerHealth(long consumer);
    static native byte[] consumerMetrics(long consumer);
    static native void consumerLeave(long consumer, long timeoutMs);
    static native void consumerRejoin(long consumer);

    /** An event to free, or 0. */
    static native long consumerPollEvent(long consumer, long timeoutMs);
    static native void consumerAnswer(long consumer, long event);
    static native int eventKind(long event);
    static native byte[] eventText(long event);
    static native UllageException eventError(long event);
    static native byte[] eventQueues(long event);
    static native byte[] eventMembers(long event);
    static native int eventOwnPosition(long event);
    static native boolean eventNeedsAnswer(long event);
    static native void eventChoose(long event, int[] indexes);
    static native void eventFree(long event);

    static native long producerNew(long config);
    /** Takes the records of {@link OutgoingMessage}, end to end, and returns a {@link Table}. */
    static native byte[] producerSend(long producer, byte[] records, int count);
    static native void producerSendAsync(long producer, byte[] records, int count, long firstTag, long waitMs);
    static native void producerSendOneWay(long producer, byte[] record, long waitMs);
    static native byte[] producerBeginTransaction(long producer, byte[] record, long[] token);
    static native void producerEndTransaction(long producer, long token, int state);
    /** A {@link Table} of one message, or null. */
    static native byte[] producerPollCheck(long producer, long timeoutMs);
    static native void producerAnswerCheck(long producer, long token, int state);
    static native byte[] producerRequest(long producer, byte[] record, long timeoutMs);
    static native void producerRequestAsync(long producer, byte[] record, long tag, long timeoutMs, long waitMs);
    static native boolean producerReply(long producer, byte[] topic, byte[] broker, byte[] properties, byte[] record);
    static native void producerRecall(long producer, byte[] handle);
    /** A {@link Table}, or null. */
    static native byte[] producerPoll(long producer, int max, long timeoutMs);
    static native byte[] producerQueues(long producer, byte[] topic);
    static native void producerSet(long producer, byte[] name, byte[] value);
    /** An event to free, or 0. */
    static native long producerPollEvent(long producer, long timeoutMs);
    static native byte[] producerHealth(long producer);
    static native byte[] producerStats(long producer);
    static native byte[] producerMetrics(long producer);
    static native void producerFlush(long producer, long timeoutMs);
    static native void producerClose(long producer, long timeoutMs);
    static native void producerFree(long producer);

    static native byte[] metrics(long[] consumers, long[] producers);

    static native long readerNew(long config);
    static native byte[] readerQueues(long reader, byte[] topic);
    static native long readerOffset(long reader, byte[] topic, byte[] broker, int queueId, int position, long value);
    static native void readerRead(long reader, byte[] topic, byte[] broker, int queueId, byte[] filter, boolean isSql,
            int from, long fromValue, int until, long untilValue);
    /** A {@link Table}, or null. */
    static native byte[] readerPoll(long reader, long timeoutMs);
    static native boolean readerIsAtEnd(long reader);
    /** An event to free, or 0. */
    static native long readerPollEvent(long reader, long timeoutMs);
    static native void readerSet(long reader, byte[] name, byte[] value);
    static native byte[] readerStats(long reader);
    static native void readerClose(long reader, long timeoutMs);
    static native void readerFree(long reader);

    /** The texts are the topic, tags, keys, sharding key, id, broker and properties. It returns a {@link Table}. */
    static native byte[] messageNew(
            byte[] texts, int propertyCount, byte[] body, int queueId, long offset, int attempt, int flag, long bornMs);

    static native long adminNew(long config);
    static native void adminCreateTopic(long admin, byte[] topic, int queues);
    static native void adminCreateTypedTopic(long admin, byte[] topic, int queues, byte[] type);
    static native void adminDeleteTopic(long admin, byte[] topic);
    static native byte[] adminRoute(long admin, byte[] topic);
    static native byte[] adminResizeTopic(long admin, byte[] topic, int queues, boolean force);
    static native byte[] adminTopics(long admin, boolean all);
    static native byte[] adminFindMessages(long admin, byte[] topic, byte[] key, byte[] id, byte[] offsetId,
            byte[] group, long sinceMs, long untilMs, int limit);
    static native byte[] adminGroups(long admin, boolean all);
    static native void adminCreateGroup(long admin, byte[] group);
    static native byte[] adminDescribeGroup(long admin, byte[] group);
    static native void adminDeleteGroup(long admin, byte[] group);
    static native byte[] adminGroupStatus(long admin, byte[] group);
    static native byte[] adminResetOffsets(long admin, byte[] group, byte[] topic, int position, long value);
    /** The names are each queue's topic and broker. */
    static native byte[] adminResetQueues(
            long admin, byte[] group, byte[] names, int[] queueIds, int[] positions, long[] values);
    static native byte[] adminPreviewReset(
            long admin, byte[] group, byte[] topic, byte[] broker, int queueId, int position, long value);
    static native boolean adminSkipMessage(
            long admin, byte[] group, byte[] topic, byte[] broker, int queueId, long offset);
    static native byte[] adminDeadLetters(long admin, byte[] group, int limit);
    static native long adminReplayDeadLetters(long admin, byte[] group, long limit);
    static native long adminReplayDeadLetter(long admin, byte[] group, byte[] id);
    static native byte[] adminAbandonedTransactions(long admin, byte[] group, int limit);
    static native long adminResumeTransactions(long admin, byte[] group);
    static native void adminSet(long admin, byte[] name, byte[] value);
    static native void adminClose(long admin, long timeoutMs);
    static native void adminFree(long admin);

    static native long mockNew(
            long[] delayLevelsMs, long retentionBytes, int port, int nameServers, int brokers, int slaves, int version,
            boolean proxy);
    static native byte[] mockNameServers(long mock);
    static native void mockCreateTopic(long mock, byte[] topic, int queues);
    static native void mockDeleteTopic(long mock, byte[] topic);
    static native void mockStopNode(long mock, byte[] node);
    static native void mockFreezeNode(long mock, byte[] node);
    static native void mockStartNode(long mock, byte[] node);
    static native void mockCutConnections(long mock, byte[] node);
    static native void mockFailNext(long mock, byte[] node, int request, int count, int response, byte[] remark);
    static native void mockDelayNext(long mock, byte[] node, int request, int count, long delayMs);
    static native void mockClearFaults(long mock);
    static native void mockCheckTransactions(long mock);
    static native long mockMessageCount(long mock, byte[] topic);
    /** A {@link Table}. */
    static native byte[] mockSent(long mock, byte[] topic);
    static native long mockCommittedOffset(long mock, byte[] group, byte[] topic, byte[] broker, int queueId);
    static native void mockFree(long mock);
}
