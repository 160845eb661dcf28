// The drop-in's producer, on the mock.

#include "fixtures.h"

#include <stddef.h>

#if defined(__x86_64__) || defined(__aarch64__)
_Static_assert(sizeof(CSendResult) == 272 && offsetof(CSendResult, offset) == 264, "the official layout");
_Static_assert(sizeof(CMQException) == 904 && offsetof(CMQException, msg) == 264, "the official layout");
_Static_assert(sizeof(CMessageQueue) == 772 && offsetof(CMessageQueue, queueId) == 768, "the official layout");
_Static_assert(sizeof(CPullResult) == 56 && offsetof(CPullResult, size) == 40, "the official layout");
#endif

static atomic_int successes, failures;

static void count_success(CSendResult result) { successes += result.sendStatus == E_SEND_OK && *result.msgId; }
static void count_failure(CMQException failure) { failures += *failure.msg != '\0'; }

static void free_after_success(CSendResult result, CMessage *message, void *expected) {
    CHECK(message == expected && DestroyMessage(message) == OK);
    count_success(result);
}

static void free_after_failure(CMQException failure, CMessage *message, void *expected) {
    CHECK(message == expected && DestroyMessage(message) == OK);
    count_failure(failure);
}

static int select_given(int count, CMessage *message, void *index) {
    CHECK(count == 4 && EQUAL(GetOriginMessageTopic(message), "orders"));
    return *(int *)index;
}

static void a_message_is_stored_whole(void) {
    CProducer *producer = started(CreateProducer("shop"));
    CMessage *message = CreateMessage(NULL);
    CSendResult result;
    DONE(SetMessageTopic(message, "orders"));
    DONE(SetByteMessageBody(message, "a\0b", 3));
    DONE(SetMessageTags(message, "paid"));
    DONE(SetMessageKeys(message, "one two"));
    DONE(SetMessageProperty(message, "colour", "red"));
    DONE(SetMessageProperty(message, "empty", ""));
    DONE(SetMessageProperty(message, "UNIQ_KEY", "forwarded"));
    CHECK(GetOriginMessageBodyLength(message) == 3 && EQUAL(GetOriginMessageProperty(message, "other"), ""));
    DONE(SendMessageSync(producer, message, &result));
    DONE(SendMessageSync(producer, message, &result));
    ullage_batch_t *sent = sent_to("orders");
    CHECK(result.offset == 1 && same(ullage_batch_id(sent, 1), result.msgId));
    CHECK(same_bytes(ullage_batch_body(sent, 1), "a\0b", 3) && same(ullage_batch_tags(sent, 1), "paid"));
    CHECK(same(ullage_batch_keys(sent, 1), "one two") && same(ullage_batch_property(sent, 1, "colour"), "red"));
    ullage_batch_free(sent);

    DONE(SetDelayTimeLevel(message, 2));
    DONE(SendMessageSync(producer, message, &result));
    AWAIT(stored("orders") == 3);
    sent = sent_to("orders");
    CHECK(same(ullage_batch_property(sent, 2, "REAL_TOPIC"), "orders"));
    ullage_batch_free(sent);
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

static void a_batch_holds_copies(void) {
    CProducer *producer = started(CreateProducer("shop"));
    CBatchMessage *batch = CreateBatchMessage();
    CMessage *message = new_order("first");
    CSendResult result;
    REFUSED(SendBatchMessage(producer, batch, &result), PRODUCER_SEND_SYNC_FAILED, "empty");
    DONE(AddMessage(batch, message));
    DONE(SetMessageBody(message, "second"));
    DONE(AddMessage(batch, message));
    DONE(DestroyMessage(message));
    DONE(SendBatchMessage(producer, batch, &result));
    ullage_batch_t *sent = sent_to("orders");
    CHECK(same(ullage_batch_body(sent, 0), "first") && same(ullage_batch_body(sent, 1), "second"));
    ullage_batch_free(sent);
    DONE(DestroyBatchMessage(batch));
    DONE(DestroyProducer(producer));
}

static void a_selector_chooses_the_queue_of_each_kind_of_send(void) {
    OK(ullage_mock_create_topic(mock, "orders", 4, &error));
    CProducer *producer = started(CreateOrderlyProducer("shop"));
    CMessage *message = new_order("chosen");
    CSendResult result;
    int index = 2, outside = -1;
    successes = 0;
    DONE(SendMessageOrderly(producer, message, select_given, &index, 3, &result));
    DONE(SendMessageOrderlyAsync(producer, message, select_given, &index, count_success, count_failure));
    DONE(SendMessageOnewayOrderly(producer, message, select_given, &index));
    REFUSED(SendMessageOrderly(producer, message, select_given, &outside, 3, &result), PRODUCER_SEND_ORDERLY_FAILED,
            "of 4 queues");
    AWAIT(stored("orders") == 3 && successes == 1);
    ullage_batch_t *sent = sent_to("orders");
    for (size_t i = 0; i < 3; i++) CHECK(ullage_batch_queue_id(sent, i) == 2);
    ullage_batch_free(sent);
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

// libstdc++'s own function, which std::hash calls for a string.
size_t hash_bytes(const void *bytes, size_t size, size_t seed) __asm__("_ZSt11_Hash_bytesPKvmm");

static void a_sharding_key_goes_by_the_hash_of_libstdcxx(void) {
    OK(ullage_mock_create_topic(mock, "orders", 61, &error));
    CProducer *producer = started(CreateOrderlyProducer("shop"));
    const char *longest = "\xe8\xae\xa2\xe5\x8d\x95-0123456789-abcdefghij";
    CMessage *message = new_order("keyed");
    CSendResult result;
    // Of every length that leaves whole characters, and so with every size of the last block.
    const size_t starts[] = {0, 3, 6, 7, 8, 9, 10, 11, 12, 13, 20, 21, 27, 28};
    for (size_t i = 0; i < COUNT(starts); i++) {
        const char *key = longest + starts[i];
        DONE(SendMessageOrderlyByShardingKey(producer, message, key, &result));
        ullage_batch_t *sent = sent_to("orders");
        CHECK(same(ullage_batch_sharding_key(sent, i), key));
        CHECK((size_t)ullage_batch_queue_id(sent, i) == hash_bytes(key, strlen(key), 0xc70f6907) % 61);
        ullage_batch_free(sent);
    }
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

static void each_asynchronous_send_calls_back_once_before_the_shutdown_ends(void) {
    CProducer *producer = started(CreateProducer("shop"));
    CMessage *kept = new_order("kept"), *given = new_order("given"), *late = new_order("late");
    successes = failures = 0;
    DONE(SendMessageAsync(producer, kept, count_success, count_failure));
    DONE(SendAsync(producer, given, free_after_success, free_after_failure, given));
    AWAIT(successes == 2);
    OK(ullage_mock_fail_next(mock, "broker-a", 310, 1, 13, "illegal", &error));
    DONE(SendMessageAsync(producer, kept, count_success, count_failure));
    DONE(ShutdownProducer(producer));
    CHECK(successes == 2 && failures == 1);
    REFUSED(SendAsync(producer, late, free_after_success, free_after_failure, late), PRODUCER_SEND_ASYNC_FAILED,
            "not started");
    CHECK(failures == 2);
    DONE(DestroyMessage(kept));
    DONE(DestroyProducer(producer));
}

static void a_send_that_is_not_replicated_fails(void) {
    CProducer *producer = started(CreateProducer("shop"));
    CMessage *message = new_order("unsafe");
    CSendResult result;
    OK(ullage_mock_fail_next(mock, "broker-a", 310, 100, 11, "no slave", &error));
    REFUSED(SendMessageSync(producer, message, &result), PRODUCER_SEND_SYNC_FAILED, "replicated");
    CHECK(result.sendStatus == E_SEND_SLAVE_NOT_AVAILABLE);
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

static char undecided_id[MAX_MESSAGE_ID_LENGTH];

static CTransactionStatus answer_given(CProducer *producer, CMessage *message, void *status) {
    CHECK(producer && EQUAL(GetMessageBody((CMessageExt *)message), "local"));
    strcpy(undecided_id, GetOriginMessageProperty(message, "UNIQ_KEY"));
    return *(CTransactionStatus *)status;
}

static CTransactionStatus commit_undecided(CProducer *producer, CMessageExt *half, void *id) {
    CHECK(producer && id == undecided_id);
    return EQUAL(GetMessageId(half), id) ? E_COMMIT_TRANSACTION : E_UNKNOWN_TRANSACTION;
}

static bool is_stored_after_a_check(uint64_t count) {
    // The mock gives up after 15 rounds, so they must not be spent before a checker has come.
    static time_t next_round;
    if (time(NULL) >= next_round) {
        next_round = time(NULL) + 2;
        OK(ullage_mock_check_transactions(mock, &error));
    }
    return stored("orders") >= count;
}

static void transactions_end_on_any_topic_and_a_restarted_producer_answers_checks(void) {
    OK(ullage_mock_create_topic(mock, "refunds", 1, &error));
    OK(ullage_mock_create_topic(mock, "OFFSET_MOVED_EVENT", 1, &error));
    CProducer *producer = started(CreateTransactionProducer("shop", NULL, NULL));
    CMessage *message = new_order("local"), *refund = new_order("local");
    CTransactionStatus commit = E_COMMIT_TRANSACTION, roll_back = E_ROLLBACK_TRANSACTION, nonsense = 7;
    CSendResult result;
    DONE(SetMessageTopic(refund, "refunds"));
    DONE(SendMessageTransaction(producer, refund, answer_given, &commit, &result));
    DONE(SendMessageTransaction(producer, message, answer_given, &roll_back, &result));
    DONE(SendMessageTransaction(producer, message, answer_given, &nonsense, &result));
    CHECK(EQUAL(undecided_id, result.msgId));
    DONE(DestroyProducer(producer));
    CHECK(stored("refunds") == 1 && stored("orders") == 0);

    producer = started(CreateTransactionProducer("shop", commit_undecided, undecided_id));
    AWAIT(is_stored_after_a_check(1));
    ullage_batch_t *sent = sent_to("orders");
    CHECK(same(ullage_batch_id(sent, 0), undecided_id));
    ullage_batch_free(sent);
    DONE(DestroyMessage(message));
    DONE(DestroyMessage(refund));
    DONE(DestroyProducer(producer));
}

static void the_environment_sets_options_and_the_program_wins(void) {
    CMessage *message = new_order("more than ten bytes");
    CSendResult result;
    setenv("ULLAGE_MESSAGE_MAX_BYTES", "10", 1);
    setenv("NAMESRV_ADDR", ullage_mock_name_servers(mock), 1);
    CProducer *producer = CreateProducer("shop");
    DONE(StartProducer(producer));
    REFUSED(SendMessageSync(producer, message, &result), PRODUCER_SEND_SYNC_FAILED, "message_max_bytes");
    DONE(ShutdownProducer(producer));
    DONE(SetProducerMaxMessageSize(producer, 100));
    DONE(SendMessageSync(started(producer), message, &result));
    DONE(ShutdownProducer(producer));
    setenv("ULLAGE_MESSAGE_MAX_BYTES", "many", 1);
    REFUSED(StartProducer(producer), PRODUCER_START_FAILED, "ULLAGE_MESSAGE_MAX_BYTES");
    unsetenv("ULLAGE_MESSAGE_MAX_BYTES");
    unsetenv("NAMESRV_ADDR");
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

static void traces_and_the_log_are_written_without_the_secret(void) {
    OK(ullage_mock_create_topic(mock, "RMQ_SYS_TRACE_TOPIC", 1, &error));
    CProducer *producer = CreateProducer("shop");
    CMessage *message = new_order("traced");
    CSendResult result;
    DONE(SetProducerLogPath(producer, "/own/logs"));
    DONE(SetProducerLogLevel(producer, E_LOG_LEVEL_TRACE));
    DONE(SetProducerMessageTrace(producer, OPEN));
    DONE(SetProducerInstanceName(producer, "a name: with spaces"));
    DONE(SetProducerSessionCredentials(producer, "user", "hush-hush", "ALIYUN"));
    DONE(SendMessageSync(started(producer), message, &result));
    AWAIT(stored("RMQ_SYS_TRACE_TOPIC") == 1);
    DONE(DestroyProducer(producer));
    char log[4096] = "";
    FILE *file = fopen(in_home("own/logs/rocketmq_client.log"), "r");
    CHECK(file && fread(log, 1, sizeof log - 1, file) && fclose(file) == 0);
    CHECK(strstr(log, "](info):producer: ") && strstr(log, "orders") && !strstr(log, "hush"));
    DONE(DestroyMessage(message));
}

static void a_full_log_is_rotated(void) {
    CProducer *producer = started(CreateProducer("shop"));
    const char *log = "rotated/rocketmq_client.log";
    DONE(SetProducerLogPath(producer, "rotated"));
    DONE(SetProducerLogFileNumAndSize(producer, 2, 1));
    // Each of these is a warning, since it cannot change while the producer runs.
    DONE(SetProducerSsl(producer, 1));
    for (int round = 0; round < 2; round++) {
        CHECK(truncate(in_home(log), 1 << 20) == 0);
        DONE(SetProducerSsl(producer, 1));
    }
    CHECK(access(in_home("rotated/rocketmq_client.log.1"), F_OK) == 0 && entries(in_home("rotated")) == 2 + 2);
    DONE(DestroyProducer(producer));
}

static void mistakes_name_their_cause(void) {
    CProducer *producer = CreateProducer("shop");
    CMessage *message = new_order("early");
    CTransactionStatus commit = E_COMMIT_TRANSACTION;
    CSendResult result;
    CHECK(CreateProducer(NULL) == NULL && GetMessageBody(NULL) == NULL);
    REFUSED(SendMessageSync(producer, NULL, &result), NULL_POINTER, "NULL");
    REFUSED(SetProducerNameServerAddress(producer, NULL), NULL_POINTER, "NULL");
    REFUSED(SetByteMessageBody(message, "", -1), NULL_POINTER, "range");
    REFUSED(SendMessageOneway(producer, message), PRODUCER_SEND_ONEWAY_FAILED, "not started");
    REFUSED(StartProducer(producer), PRODUCER_START_FAILED, "name_servers");
    REFUSED(SendMessageTransaction(started(producer), message, answer_given, &commit, &result),
            PRODUCER_SEND_TRANSACTION_FAILED, "CreateTransactionProducer");
    DONE(SetMessageProperty(message, "TIMER_DELAY_SEC", "soon"));
    REFUSED(SendMessageSync(producer, message, &result), PRODUCER_SEND_SYNC_FAILED, "TIMER_DELAY_SEC");
    DONE(ShutdownProducer(producer));
    DONE(SetProducerSsl(producer, 1));
    DONE(SetProducerSslPropertyFile(producer, in_home("missing.properties")));
    REFUSED(StartProducer(producer), PRODUCER_START_FAILED, "missing.properties");
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

int main(int argc, char **argv) {
    RUN(a_message_is_stored_whole);
    RUN(a_batch_holds_copies);
    RUN(a_selector_chooses_the_queue_of_each_kind_of_send);
    RUN(a_sharding_key_goes_by_the_hash_of_libstdcxx);
    RUN(each_asynchronous_send_calls_back_once_before_the_shutdown_ends);
    RUN(a_send_that_is_not_replicated_fails);
    RUN(transactions_end_on_any_topic_and_a_restarted_producer_answers_checks);
    RUN(the_environment_sets_options_and_the_program_wins);
    RUN(traces_and_the_log_are_written_without_the_secret);
    RUN(a_full_log_is_rotated);
    RUN(mistakes_name_their_cause);
}
