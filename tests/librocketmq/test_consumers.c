// The drop-in's push and pull consumers, on the mock.

#include "fixtures.h"

#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

// The first letter of each delivery's body, and then its count of retries.
static char seen[256];
static pthread_mutex_t seen_mutex = PTHREAD_MUTEX_INITIALIZER;

// It fails "F" until its second retry.
static int note(CPushConsumer *consumer, CMessageExt *message) {
    const char letter = *GetMessageBody(message);
    const int retries = GetMessageReconsumeTimes(message);
    CHECK(EQUAL(GetPushConsumerGroupID(consumer), "billing") && EQUAL(GetMessageTopic(message), "orders"));
    pthread_mutex_lock(&seen_mutex);
    const size_t used = strlen(seen);
    snprintf(seen + used, sizeof seen - used, "%c%d", letter, retries);
    pthread_mutex_unlock(&seen_mutex);
    return letter != 'F' || retries == 2 ? E_CONSUME_SUCCESS : retries == 0 ? E_RECONSUME_LATER : 42;
}

static bool has_seen(const char *deliveries) {
    pthread_mutex_lock(&seen_mutex);
    const bool is_same = EQUAL(seen, deliveries);
    pthread_mutex_unlock(&seen_mutex);
    return is_same;
}

static CPushConsumer *new_push_consumer(CMessageModel model) {
    CPushConsumer *consumer = CreatePushConsumer("billing");
    *seen = '\0';
    DONE(SetPushConsumerNameServerAddress(consumer, ullage_mock_name_servers(mock)));
    DONE(SetPushConsumerMessageModel(consumer, model));
    DONE(SetPushConsumerThreadCount(consumer, 1));
    DONE(Subscribe(consumer, "orders", "*"));
    DONE(RegisterMessageCallback(consumer, note));
    return consumer;
}

static void expect_deliveries(CPushConsumer *consumer, const char *deliveries) {
    DONE(StartPushConsumer(consumer));
    AWAIT(has_seen(deliveries));
    DONE(DestroyPushConsumer(consumer));
    CHECK(has_seen(deliveries));
}

static void a_new_group_reads_a_young_topic_from_its_start_and_commits_at_the_shutdown(void) {
    send_letters("ab");
    expect_deliveries(new_push_consumer(CLUSTERING), "a0b0");
    CHECK(committed() == 2);
    send_letters("c");
    expect_deliveries(new_push_consumer(CLUSTERING), "c0");
}

// Replaces the mock with one whose queue has lost its first messages.
static void age_the_topic(void) {
    ullage_mock_options_t options = {.struct_size = sizeof options, .retention_bytes = 4096};
    ullage_mock_free(mock);
    OK(ullage_mock_new(&options, &mock, &error));
    OK(ullage_mock_create_topic(mock, "orders", 1, &error));
    for (int round = 0; round < 5; round++) send_letters("oooooooooo");
}

static void a_new_group_begins_at_the_end_of_an_old_topic(void) {
    age_the_topic();
    CPushConsumer *consumer = new_push_consumer(CLUSTERING);
    // What was stored within a second of the subscription may be delivered too.
    const time_t sent = time(NULL);
    AWAIT(time(NULL) > sent + 1);
    DONE(StartPushConsumer(consumer));
    AWAIT(committed() == 50);
    send_letters("n");
    expect_deliveries(consumer, "n0");
}

static void any_answer_but_success_is_retried_through_the_broker(void) {
    send_letters("F");
    expect_deliveries(new_push_consumer(CLUSTERING), "F0F1F2");
    CHECK(stored("%RETRY%billing") == 2);
}

static void an_orderly_callback_is_retried_in_place(void) {
    send_letters("aFb");
    CPushConsumer *consumer = new_push_consumer(CLUSTERING);
    DONE(SetPushConsumerThreadCount(consumer, 4));
    DONE(RegisterMessageCallbackOrderly(consumer, note));
    expect_deliveries(consumer, "a0F0F1F2b0");
}

static void messages_wait_while_no_callback_is_registered(void) {
    CPushConsumer *consumer = new_push_consumer(CLUSTERING);
    DONE(UnregisterMessageCallback(consumer));
    REFUSED(StartPushConsumer(consumer), PUSHCONSUMER_START_FAILED, "callback");
    DONE(RegisterMessageCallback(consumer, note));
    DONE(StartPushConsumer(consumer));
    DONE(UnregisterMessageCallback(consumer));
    send_letters("a");
    REFUSED(RegisterMessageCallbackOrderly(consumer, note), NOT_SUPPORT_NOW, "orderly");
    DONE(RegisterMessageCallback(consumer, note));
    expect_deliveries(consumer, "a0");
}

static void write_official_file(const char *instance, const char *ending) {
    const char *key = "{\n   \"brokerName\" : \"broker-a\",\n   \"queueId\" : 0,\n   \"topic\" : \"orders\"\n}\n";
    char path[256];
    snprintf(path, sizeof path, ".rocketmq_offsets/192.0.2.1@%s/billing/offsets.Json", instance);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(in_home(path), 0700);
    }
    FILE *file = fopen(in_home(path), "w");
    CHECK(file && fprintf(file, "22 serialization::archive 12 0 0 1 0 0 0 %zu %s%s", strlen(key), key, ending));
    CHECK(fclose(file) == 0);
}

static CPushConsumer *new_broadcast_consumer(const char *instance) {
    CPushConsumer *consumer = new_push_consumer(BROADCASTING);
    if (instance) DONE(SetPushConsumerInstanceName(consumer, instance));
    return consumer;
}

static void a_broadcast_consumer_goes_on_from_the_official_file_and_then_from_its_own(void) {
    send_letters("abcd");
    write_official_file("DEFAULT", " 2\n");
    write_official_file("other", " 3\n");
    expect_deliveries(new_broadcast_consumer(NULL), "c0d0");
    send_letters("e");
    expect_deliveries(new_broadcast_consumer(NULL), "e0");
}

static void broadcast_consumers_of_one_name_run_side_by_side(void) {
    send_letters("ab");
    write_official_file("twins", " 1\n");
    CPushConsumer *first = new_broadcast_consumer("twins"), *second = new_broadcast_consumer("twins");
    DONE(StartPushConsumer(first));
    expect_deliveries(second, "b0b0");
    DONE(DestroyPushConsumer(first));
}

static void a_process_that_switches_later_goes_on_from_the_official_file_too(void) {
    send_letters("ab");
    write_official_file("late", " 1\n");
    expect_deliveries(new_broadcast_consumer("late"), "b0");
    CPushConsumer *early = new_broadcast_consumer("late");
    DONE(StartPushConsumer(early));
    write_official_file("late", " 0\n");
    expect_deliveries(new_broadcast_consumer("late"), "a0b0");
    DONE(DestroyPushConsumer(early));
}

static atomic_int stage;

static int shut_down_and_linger(CPushConsumer *consumer, CMessageExt *message) {
    (void)message;
    DONE(ShutdownPushConsumer(consumer));
    stage = 1;
    // Longer than a core that is freed would wait.
    const time_t since = time(NULL);
    AWAIT(time(NULL) > since + 2);
    stage = 2;
    return E_CONSUME_SUCCESS;
}

static void a_shutdown_waits_for_one_that_a_callback_began(void) {
    send_letters("a");
    CPushConsumer *consumer = new_push_consumer(CLUSTERING);
    DONE(RegisterMessageCallback(consumer, shut_down_and_linger));
    DONE(StartPushConsumer(consumer));
    AWAIT(stage > 0);
    DONE(DestroyPushConsumer(consumer));
    CHECK(stage == 2 && committed() == 1);
}

static void a_second_process_begins_no_further_than_the_first_has_read(void) {
    send_letters("a");
    write_official_file("deploy", " 0\n");
    expect_deliveries(new_broadcast_consumer("deploy"), "a0");
    CHECK(remove(in_home(".rocketmq_offsets/192.0.2.1@deploy/billing/offsets.Json")) == 0);
    CPushConsumer *stuck = new_broadcast_consumer("deploy");
    DONE(StartPushConsumer(stuck));
    DONE(UnregisterMessageCallback(stuck));
    send_letters("b");
    // A consumer that begins at the end may still get what was stored within a second.
    const time_t sent = time(NULL);
    AWAIT(time(NULL) > sent + 1);
    expect_deliveries(new_broadcast_consumer("deploy"), "b0");
    DONE(DestroyPushConsumer(stuck));
}

// Leaves the first file at the end of "ab", and the second before "b".
static void stop_namesakes_apart(const char *instance) {
    send_letters("a");
    write_official_file(instance, " 0\n");
    CPushConsumer *ahead = new_broadcast_consumer(instance);
    DONE(StartPushConsumer(ahead));
    AWAIT(has_seen("a0"));
    expect_deliveries(new_broadcast_consumer(instance), "a0");
    send_letters("b");
    AWAIT(has_seen("a0b0"));
    DONE(DestroyPushConsumer(ahead));
}

static void namesakes_skip_nothing_whichever_starts_first(void) {
    stop_namesakes_apart("swapped");
    CPushConsumer *first = new_broadcast_consumer("swapped");
    DONE(StartPushConsumer(first));
    AWAIT(has_seen("b0"));
    expect_deliveries(new_broadcast_consumer("swapped"), "b0");
    DONE(DestroyPushConsumer(first));
}

static void a_namesake_that_stays_away_for_days_sends_nobody_back(void) {
    stop_namesakes_apart("left");
    expect_deliveries(new_broadcast_consumer("left"), "b0");
    const struct utimbuf long_ago = {1, 1};
    CHECK(utime(in_home(".ullage/librocketmq/billing@left/2.offsets.unclaimed"), &long_ago) == 0);
    send_letters("c");
    expect_deliveries(new_broadcast_consumer("left"), "c0");
}

static void a_damaged_file_of_a_namesake_stops_the_start(void) {
    stop_namesakes_apart("cut");
    CHECK(truncate(in_home(".ullage/librocketmq/billing@cut/2.offsets"), 90) == 0);
    CPushConsumer *consumer = new_broadcast_consumer("cut");
    REFUSED(StartPushConsumer(consumer), PUSHCONSUMER_START_FAILED, "2.offsets is damaged");
    DONE(DestroyPushConsumer(consumer));
}

static void a_damaged_official_file_stops_the_start(void) {
    write_official_file("damaged", "");
    CPushConsumer *consumer = new_broadcast_consumer("damaged");
    REFUSED(StartPushConsumer(consumer), PUSHCONSUMER_START_FAILED, "offsets.Json is damaged");
    DONE(DestroyPushConsumer(consumer));
}

static void a_broadcast_failure_is_not_retried_but_kept_as_a_dead_letter(void) {
    send_letters("Fa");
    write_official_file("failing", " 0\n");
    CPushConsumer *consumer = new_broadcast_consumer("failing");
    DONE(StartPushConsumer(consumer));
    AWAIT(stored("%DLQ%billing") == 1);
    expect_deliveries(consumer, "F0a0");
}

static CPullConsumer *puller;
static CMessageQueue queue;

static void start_pulling(void) {
    CMessageQueue *queues;
    int count;
    puller = CreatePullConsumer("export");
    DONE(SetPullConsumerNameServerAddress(puller, ullage_mock_name_servers(mock)));
    REFUSED(FetchSubscriptionMessageQueues(puller, "orders", &queues, &count), PULLCONSUMER_FETCH_MQ_FAILED, "started");
    DONE(StartPullConsumer(puller));
    DONE(FetchSubscriptionMessageQueues(puller, "orders", &queues, &count));
    CHECK(count == 1 && EQUAL(queues->brokerName, "broker-a"));
    queue = *queues;
    DONE(ReleaseSubscriptionMessageQueue(queues));
}

static bool pulls(const char *tags, long long offset, int max, CPullStatus status, const char *letters,
                  long long next) {
    const CPullResult result = Pull(puller, &queue, tags, offset, max);
    bool is_same = result.pullStatus == status && result.nextBeginOffset == next && result.size == (int)strlen(letters);
    for (int i = 0; is_same && i < result.size; i++) is_same = *GetMessageBody(result.msgFoundList[i]) == letters[i];
    ReleasePullResult(result);
    return is_same;
}

static void send_one(const char *body, const char *tag) {
    CProducer *producer = started(CreateProducer("shop"));
    CMessage *message = new_order(body);
    CSendResult result;
    DONE(SetMessageTags(message, tag));
    DONE(SendMessageSync(producer, message, &result));
    DONE(DestroyMessage(message));
    DONE(DestroyProducer(producer));
}

static void a_pull_has_the_official_statuses(void) {
    start_pulling();
    CHECK(pulls("*", 0, 32, E_NO_NEW_MSG, "", 0));
    send_letters("abc");
    send_one("d", "paid");
    CHECK(pulls("*", 0, 2, E_FOUND, "ab", 2) && pulls("*", 2, 32, E_FOUND, "cd", 4));
    CHECK(pulls("", 1, 1, E_FOUND, "b", 2));
    CHECK(pulls("paid", 0, 32, E_FOUND, "d", 4) && pulls("refunded", 0, 32, E_NO_MATCHED_MSG, "", 4));
    CHECK(pulls("*", 4, 32, E_NO_NEW_MSG, "", 4) && pulls("*", 9, 32, E_OFFSET_ILLEGAL, "", 0));
    CHECK(pulls("*", 1, 0, E_BROKER_TIMEOUT, "", 1));

    const CPullResult result = Pull(puller, &queue, "*", 3, 1);
    DONE(DestroyPullConsumer(puller));
    CMessageExt *message = result.msgFoundList[0];
    CHECK(result.minOffset == 0 && result.maxOffset == 4 && GetMessageQueueOffset(message) == 3);
    CHECK(EQUAL(GetMessageTags(message), "paid") && EQUAL(GetMessageKeys(message), "") && *GetMessageId(message));
    CHECK(EQUAL(GetMessageStoreHost(message), "127.0.0.1") && EQUAL(GetMessageBornHost(message), "127.0.0.1"));
    CHECK(GetMessageCommitLogOffset(message) > 0 && GetMessageStoreSize(message) > GetMessageBodyLength(message));
    CHECK(GetMessageBornTimestamp(message) > 0 && GetMessageStoreTimestamp(message) > 0);
    DONE(ReleasePullResult(result));
}

static void a_pull_of_what_has_expired_points_to_the_oldest_message(void) {
    age_the_topic();
    start_pulling();
    const CPullResult result = Pull(puller, &queue, "*", 0, 32);
    CHECK(result.pullStatus == E_OFFSET_ILLEGAL && result.minOffset > 0 && result.nextBeginOffset == result.minOffset);
    DONE(DestroyPullConsumer(puller));
}

static void a_pull_stops_at_a_message_that_cannot_be_read(void) {
    static char bulky[10000];
    memset(bulky, 'x', sizeof bulky - 1);
    send_letters("ab");
    send_one(bulky, "");
    send_letters("cd");
    setenv("ULLAGE_INFLATED_MAX_BYTES", "1000", 1);
    start_pulling();
    CHECK(pulls("*", 0, 32, E_FOUND, "ab", 2));
    for (int again = 0; again < 2; again++) {
        CHECK(pulls("*", 2, 32, E_BROKER_TIMEOUT, "", 2) && strstr(GetLatestErrorMessage(), "cannot pull offset 2"));
    }
    CHECK(pulls("*", 3, 32, E_FOUND, "cd", 5));
    DONE(DestroyPullConsumer(puller));
    unsetenv("ULLAGE_INFLATED_MAX_BYTES");
}

int main(int argc, char **argv) {
    RUN(a_new_group_reads_a_young_topic_from_its_start_and_commits_at_the_shutdown);
    RUN(a_new_group_begins_at_the_end_of_an_old_topic);
    RUN(any_answer_but_success_is_retried_through_the_broker);
    RUN(an_orderly_callback_is_retried_in_place);
    RUN(messages_wait_while_no_callback_is_registered);
    RUN(a_broadcast_consumer_goes_on_from_the_official_file_and_then_from_its_own);
    RUN(broadcast_consumers_of_one_name_run_side_by_side);
    RUN(a_process_that_switches_later_goes_on_from_the_official_file_too);
    RUN(a_shutdown_waits_for_one_that_a_callback_began);
    RUN(a_second_process_begins_no_further_than_the_first_has_read);
    RUN(namesakes_skip_nothing_whichever_starts_first);
    RUN(a_namesake_that_stays_away_for_days_sends_nobody_back);
    RUN(a_damaged_file_of_a_namesake_stops_the_start);
    RUN(a_damaged_official_file_stops_the_start);
    RUN(a_broadcast_failure_is_not_retried_but_kept_as_a_dead_letter);
    RUN(a_pull_has_the_official_statuses);
    RUN(a_pull_of_what_has_expired_points_to_the_oldest_message);
    RUN(a_pull_stops_at_a_message_that_cannot_be_read);
}
