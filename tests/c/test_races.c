// Calls that race with each other, or come too late.

#include "support.h"

enum { THREADS = 6, ROUNDS = 4, MESSAGES_MAX = 1000 };

static void start_threads(pthread_t *threads, void *(*work)(void *)) {
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    }
}

static void join_threads(pthread_t *threads) {
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
}

// What all threads of a test share.
static ullage_config_t *config;
static ullage_consumer_t *consumer;
static ullage_producer_t *producer;
static ullage_admin_t *admin;
static ullage_reader_t *reader;
static ullage_batch_t *shared_batch;
static ullage_event_t *shared_event;
static ullage_results_t *shared_results;
static atomic_int settled_sum, numbers, is_closing;
static atomic_bool was_handled[MESSAGES_MAX];
static context_t callbacks;

static size_t settle(ullage_consumer_t *owner, uint64_t token, int32_t outcome) {
    size_t settled;
    OK(ullage_consumer_settle(owner, &token, 1, outcome, 0, &settled, &error));
    return settled;
}

static uint64_t next_token(ullage_consumer_t *owner) {
    ullage_batch_t *batch = next_batch(owner, 1);
    uint64_t token = ullage_batch_token(batch, 0);
    ullage_batch_free(batch);
    return token;
}

static void a_token_is_void_after_a_release_a_seek_a_hand_over_or_a_timeout(void) {
    send_letters("a");
    consumer = new_consumer("drain_timeout_ms=0");
    uint64_t old[4] = {next_token(consumer)};
    CHECK(settle(consumer, old[0], ULLAGE_RELEASE) == 1);
    old[1] = next_token(consumer);
    OK(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_OFFSET, 0, &error));
    old[2] = next_token(consumer);
    OK(ullage_consumer_leave(consumer, PATIENCE_MS, &error));
    OK(ullage_consumer_rejoin(consumer, &error));
    OK(ullage_consumer_set(consumer, "consume_timeout_ms", "10", &error));
    old[3] = next_token(consumer);
    AWAIT(stats_have(consumer, "\"timed_out\":1"));
    OK(ullage_consumer_set(consumer, "consume_timeout_ms", "1h", &error));

    uint64_t valid = next_token(consumer);
    ullage_consumer_t *other = new_consumer("group=other");
    uint64_t foreign = next_token(other);
    for (size_t i = 0; i < COUNT(old); i++) {
        CHECK(settle(consumer, old[i], ULLAGE_ACK) == 0);
    }
    CHECK(settle(consumer, foreign, ULLAGE_ACK) == 0 && settle(other, valid, ULLAGE_ACK) == 0);
    CHECK(settle(consumer, valid, ULLAGE_ACK) == 1 && settle(other, foreign, ULLAGE_ACK) == 1);
    AWAIT(committed() == 1);
    end_consumer(other);
    ullage_consumer_free(consumer);
}

static void *settle_all(void *thread) {
    size_t count = ullage_batch_count(shared_batch);
    for (size_t i = 0; i < count; i++) {
        uint64_t token = ullage_batch_token(shared_batch, (i + (size_t)thread * 5) % count);
        settled_sum += (int)settle(consumer, token, ULLAGE_ACK);
        sched_yield();
    }
    return NULL;
}

static void of_racing_results_for_a_token_one_counts(void) {
    send_letters("abcdefghijklmnopqrstuvwxyz");
    consumer = new_consumer("batch_size=26\nbatch_wait_ms=60s");
    shared_batch = next_batch(consumer, 26);
    pthread_t threads[THREADS];
    start_threads(threads, settle_all);
    join_threads(threads);
    ullage_batch_free(shared_batch);
    end_consumer(consumer);
    CHECK(settled_sum == 26 && committed() == 26);
}

// A call may lose a race with another thread's leave, unsubscribe or close. Nothing else may go wrong.
static bool won(int32_t code, int line) {
    bool is_lost = code == ULLAGE_ERROR_INVALID_STATE || (code == ULLAGE_ERROR_CLOSED && is_closing);
    if (code != ullage_error_code(error) || (code != ULLAGE_OK && !is_lost)) {
        fail(__FILE__, line, "a racing call");
    }
    ullage_error_free(error);
    error = NULL;
    // Valgrind runs one thread at a time, and would seldom switch by itself.
    sched_yield();
    return code == ULLAGE_OK;
}

#define RACE(call) won(call, __LINE__)
#define RACE_FOR_TEXT(call) (RACE(call), ullage_string_free(text))

static void note_numbers(const ullage_batch_t *batch) {
    for (size_t i = 0; i < ullage_batch_count(batch); i++) {
        was_handled[ullage_batch_flag(batch, i)] = true;
    }
}

static void send_in_every_way(void) {
    ullage_message_t messages[] = {order("a"), order("b"), order("c")};
    for (size_t i = 0; i < COUNT(messages); i++) {
        CHECK((messages[i].flag = ++numbers) < MESSAGES_MAX);
    }
    ullage_results_t *results;
    ullage_queues_t *queues;
    char *text;
    int descriptor;
    RACE(ullage_producer_send(producer, &messages[0], 1, NULL, &error));
    RACE(ullage_producer_send_async(producer, &messages[1], 1, 0, PATIENCE_MS, &error));
    RACE(ullage_producer_send_one_way(producer, &messages[2], PATIENCE_MS, &error));
    RACE(ullage_producer_flush(producer, PATIENCE_MS, &error));
    if (RACE(ullage_producer_poll(producer, 2, 1, &results, &error)) && results) {
        FAILS(ullage_results_report_failure(results, "why", &error), INVALID_ARGUMENT, "callback");
    }
    ullage_results_free(results);
    RACE(ullage_producer_queues(producer, "orders", &queues, &error));
    ullage_queues_free(queues);
    RACE(ullage_producer_readiness_descriptor(producer, &descriptor, &error));
    RACE(ullage_producer_set(producer, "send_retries", "3", &error));
    ullage_event_t *event;
    RACE(ullage_producer_poll_event(producer, 0, &event, &error));
    ullage_event_free(event);
    RACE_FOR_TEXT(ullage_producer_health(producer, &text, &error));
    RACE_FOR_TEXT(ullage_metrics(&consumer, 1, &producer, 1, &text, &error));
    RACE_FOR_TEXT(ullage_producer_stats(producer, &text, &error));
    RACE_FOR_TEXT(ullage_producer_metrics(producer, &text, &error));
}

// On a topic of their own, which nobody reads.
static void transact_and_request(void) {
    ullage_message_t message = {.struct_size = sizeof message, .topic = "aside"};
    OK(ullage_batch_copy_to(shared_batch, 0, &message, &error));
    ullage_batch_t *batch;
    uint64_t token;
    if (RACE(ullage_producer_poll_check(producer, 0, &batch, &error)) && batch) {
        RACE(ullage_producer_answer_check(producer, ullage_batch_token(batch, 0), ULLAGE_TRANSACTION_COMMIT, &error));
        ullage_batch_free(batch);
    }
    if (RACE(ullage_producer_begin_transaction(producer, &message, &token, NULL, &error))) {
        OK(ullage_mock_check_transactions(mock, &error));
        int32_t state = token % 2 ? ULLAGE_TRANSACTION_COMMIT : ULLAGE_TRANSACTION_UNKNOWN;
        OK(ullage_producer_end_transaction(producer, token, state, &error));
    }
    int32_t code = ullage_producer_request(producer, &message, 5, &batch, NULL);
    CHECK(code != ULLAGE_OK && code != ULLAGE_ERROR_INTERNAL && !batch);
    RACE(ullage_producer_request_async(producer, &message, 0, 5, PATIENCE_MS, &error));
    const char request[] = "CORRELATION_ID\1a\2REPLY_TO_CLIENT\1gone\2";
    RACE(ullage_producer_reply_to(producer, "aside", "broker-a", request, strlen(request), &message, NULL, &error));
    FAILS(ullage_producer_reply(producer, shared_batch, 0, &message, NULL, &error), INVALID_ARGUMENT, "not a request");
    FAILS(ullage_producer_recall(producer, "wrong", &error), INVALID_ARGUMENT, "handle");
}

static void receive(void) {
    ullage_batch_t *batch;
    ullage_event_t *event;
    while (RACE(ullage_consumer_poll(consumer, 20, &batch, &error)) && batch) {
        note_numbers(batch);
        uint64_t token = ullage_batch_token(batch, 0);
        OK(ullage_batch_set_outcome(batch, 0, ULLAGE_ACK, 0, &error));
        FAILS(ullage_batch_report_failure(batch, "why", &error), INVALID_ARGUMENT, "polled");
        RACE(ullage_consumer_settle_each(consumer, &token, 1, (int32_t[]){ULLAGE_ACK}, NULL, NULL, &error));
        RACE(ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, NULL, &error));
        CHECK(settle(consumer, token, ULLAGE_DEAD_LETTER) == 0);
        ullage_batch_free(batch);
    }
    size_t sizes[4], count;
    if (RACE(ullage_consumer_poll_several(consumer, 4, sizes, &count, &batch, &error)) && batch) {
        note_numbers(batch);
        RACE(ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, NULL, &error));
        ullage_batch_free(batch);
    }
    if (RACE(ullage_consumer_poll_event(consumer, 0, &event, &error)) && event) {
        FAILS(ullage_event_choose(event, NULL, 0, &error), INVALID_ARGUMENT, "allocate");
        FAILS(ullage_event_report_failure(event, "why", &error), INVALID_ARGUMENT, "polled");
        RACE(ullage_consumer_answer(consumer, event, &error));
        ullage_event_free(event);
    }
}

static void steer(void) {
    ullage_queues_t *queues;
    char *text;
    int descriptor;
    RACE(ullage_consumer_pause(consumer, "orders", "broker-a", 0, &error));
    RACE(ullage_consumer_set(consumer, "batch_size", "3", &error));
    RACE(ullage_consumer_set_queue_max_messages(consumer, 5, &error));
    RACE(ullage_consumer_set_queue_max_bytes(consumer, 5000, &error));
    RACE(ullage_consumer_set_queue_max_span(consumer, 20, &error));
    RACE(ullage_consumer_set_memory_budget_bytes(consumer, 1 << 20, &error));
    RACE(ullage_consumer_set_rate_limit_messages(consumer, 1e6, &error));
    RACE(ullage_consumer_set_concurrency(consumer, 4, &error));
    RACE(ullage_consumer_resume(consumer, "orders", "broker-a", 0, &error));
    RACE(ullage_consumer_readiness_descriptor(consumer, &descriptor, &error));
    RACE(ullage_consumer_assignment(consumer, &queues, &error));
    ullage_queues_free(queues);
    RACE_FOR_TEXT(ullage_consumer_get(consumer, "batch_size", &text, &error));
    RACE_FOR_TEXT(ullage_consumer_client_id(consumer, &text, &error));
    RACE_FOR_TEXT(ullage_consumer_stats(consumer, &text, &error));
    RACE_FOR_TEXT(ullage_consumer_health(consumer, &text, &error));
    RACE_FOR_TEXT(ullage_consumer_metrics(consumer, &text, &error));
}

static void upset(void) {
    RACE(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_FIRST, 0, &error));
    RACE(ullage_admin_reset_offsets(admin, "billing", "orders", ULLAGE_SEEK_FIRST, 0, NULL, &error));
    RACE(ullage_consumer_unsubscribe(consumer, "orders", &error));
    RACE(ullage_consumer_subscribe_sql(consumer, "orders", "UNIQ_KEY IS NOT NULL", &error));
    RACE(ullage_consumer_subscribe(consumer, "orders", "*", &error));
    RACE(ullage_consumer_leave(consumer, 0, &error));
    RACE(ullage_consumer_rejoin(consumer, &error));
}

static int32_t note_batch(void *user_data, ullage_batch_t *batch) {
    (void)user_data;
    note_numbers(batch);
    return ULLAGE_ACK;
}

// Of each kind one thread wins, while the others are still polling.
static void turn_to_callbacks(void) {
    RACE(ullage_consumer_around_handler(consumer, see_batch, count_handled, &callbacks, count_release, &error));
    RACE(ullage_producer_around_send(producer, mark_sending, count_sent, &callbacks, count_release, &error));
    RACE(ullage_producer_on_check(producer, commit_check, &callbacks, count_release, &error));
    RACE(ullage_consumer_start(consumer, note_batch, &callbacks, count_release, &error));
    RACE(ullage_consumer_on_event(consumer, count_event, &callbacks, count_release, &error));
    RACE(ullage_producer_on_results(producer, count_results, &callbacks, count_release, &error));
    RACE(ullage_producer_on_event(producer, count_event, &callbacks, count_release, &error));
}

static void administer(const char *topic) {
    char *text;
    RACE(ullage_admin_set(admin, "request_timeout_ms", "60s", &error));
    RACE(ullage_admin_create_topic(admin, topic, 1, &error));
    RACE(ullage_admin_create_typed_topic(admin, topic, 1, "normal", &error));
    RACE_FOR_TEXT(ullage_admin_route(admin, topic, &text, &error));
    RACE(ullage_admin_resize_topic(admin, topic, 2, false, NULL, &error));
    RACE_FOR_TEXT(ullage_admin_group_status(admin, "offline", &text, &error));
    RACE_FOR_TEXT(ullage_admin_dead_letters(admin, "billing", 1, &text, &error));
    RACE(ullage_admin_replay_dead_letters(admin, "billing", 1, NULL, &error));
    RACE_FOR_TEXT(ullage_admin_abandoned_transactions(admin, "billing", 1, &text, &error));
    RACE(ullage_admin_resume_transactions(admin, "billing", NULL, &error));
    RACE(ullage_admin_delete_topic(admin, topic, &error));
    RACE_FOR_TEXT(ullage_config_get(config, "group", &text, &error));
}

// Each thread has a group of the same name as its topic.
static void look_up_and_move(const char *group) {
    char *text;
    ullage_lookup_t lookup = {.struct_size = sizeof lookup, .key = "none", .group = "offline"};
    ullage_queue_move_t move = {sizeof move, "orders", "broker-a", 0, ULLAGE_SEEK_OFFSET, 1};
    RACE_FOR_TEXT(ullage_admin_find_messages(admin, "orders", &lookup, &text, &error));
    RACE_FOR_TEXT(ullage_admin_topics(admin, false, &text, &error));
    RACE_FOR_TEXT(ullage_admin_groups(admin, true, &text, &error));
    RACE(ullage_admin_create_group(admin, group, &error));
    RACE_FOR_TEXT(ullage_admin_describe_group(admin, group, &text, &error));
    RACE_FOR_TEXT(ullage_admin_preview_reset(admin, group, "orders", NULL, 0, ULLAGE_SEEK_LAST, 0, &text, &error));
    RACE(ullage_admin_reset_queues(admin, group, &move, 1, NULL, &error));
    CHECK(!RACE(ullage_admin_skip_message(admin, "offline", "orders", "broker-a", 0, 0, NULL, &error)));
    RACE(ullage_admin_replay_dead_letter(admin, "billing", "none", NULL, &error));
    RACE(ullage_admin_delete_group(admin, group, &error));
}

static void read_without_a_group(void) {
    ullage_queues_t *queues;
    ullage_batch_t *batch;
    ullage_event_t *event;
    char *text;
    int64_t offset;
    int descriptor;
    bool is_at_end;
    RACE(ullage_reader_queues(reader, "orders", &queues, &error));
    ullage_queues_free(queues);
    RACE(ullage_reader_offset(reader, "orders", "broker-a", 0, ULLAGE_SEEK_LAST, 0, &offset, &error));
    RACE(ullage_reader_read_sql(reader, "orders", "broker-a", 0, "a IS NULL", ULLAGE_SEEK_LAST, 0, 0, 0, &error));
    RACE(ullage_reader_read(reader, "orders", NULL, 0, "*", ULLAGE_SEEK_FIRST, 0, ULLAGE_SEEK_LAST, 0, &error));
    RACE(ullage_reader_set(reader, "batch_size", "3", &error));
    RACE(ullage_reader_poll(reader, 20, &batch, &error));
    ullage_batch_free(batch);
    RACE(ullage_reader_poll_event(reader, 0, &event, &error));
    ullage_event_free(event);
    RACE(ullage_reader_is_at_end(reader, &is_at_end, &error));
    RACE(ullage_reader_readiness_descriptor(reader, &descriptor, &error));
    RACE_FOR_TEXT(ullage_reader_stats(reader, &text, &error));
}

static void settle_batches_of_no_consumer(void) {
    ullage_message_fields_t fields = {.struct_size = sizeof fields, .topic = "orders"};
    ullage_batch_t *batches[2];
    OK(ullage_batch_new(&fields, 1, &batches[0], &error));
    OK(ullage_mock_sent(mock, "orders", &batches[1], &error));
    for (size_t i = 0; i < COUNT(batches); i++) {
        CHECK(!ullage_batch_outcome(batches[i], 0, NULL, NULL));
        CHECK(settle(consumer, ullage_batch_token(batches[i], 0), ULLAGE_DEAD_LETTER) == 0);
        ullage_batch_free(batches[i]);
    }
}

static void script_another_mock(ullage_mock_t *other, const char *topic) {
    OK(ullage_mock_create_topic(other, topic, 1, &error));
    RACE(ullage_mock_freeze_node(other, "broker-a", &error));
    RACE(ullage_mock_fail_next(other, "broker-a", 310, 1, 1, "", &error));
    RACE(ullage_mock_delay_next(other, "broker-a", 310, 1, 1, &error));
    RACE(ullage_mock_cut_connections(other, "broker-a", &error));
    RACE(ullage_mock_stop_node(other, "broker-a", &error));
    RACE(ullage_mock_start_node(other, "broker-a", &error));
    OK(ullage_mock_clear_faults(other, &error));
    OK(ullage_mock_delete_topic(other, topic, &error));
}

static void read_shared_objects(void) {
    const ullage_batch_t *batch = shared_batch;
    const ullage_results_t *results = shared_results;
    const ullage_queues_t *queues = ullage_event_queues(shared_event);
    ullage_view_t id = ullage_results_id(results, 0);
    char table[1024];
    size_t size;
    OK(ullage_batch_pack(batch, sizeof(ullage_batch_row_t), 1, table, sizeof table, &size, &error));
    OK(ullage_results_pack(results, sizeof(ullage_results_row_t), table, sizeof table, &size, &error));
    CHECK(same_bytes(ullage_batch_id(batch, 0), id.data, id.size) && same(ullage_batch_body(batch, 0), "a"));
    CHECK(same_bytes(ullage_batch_property(batch, 0, "UNIQ_KEY"), id.data, id.size));
    CHECK(same(ullage_batch_topic(batch, 0), "orders") && same(ullage_batch_queue_topic(batch, 0), "orders"));
    CHECK(same(ullage_batch_broker(batch, 0), "broker-a") && same(ullage_batch_tags(batch, 0), ""));
    CHECK(same(ullage_batch_keys(batch, 0), "") && ullage_batch_property_at(batch, 0, 0, NULL, NULL));
    ullage_view_t offset_id = ullage_results_offset_id(results, 0);
    CHECK(same_bytes(ullage_batch_offset_id(batch, 0), offset_id.data, offset_id.size));
    CHECK(ullage_batch_born_host(batch, 0).size && ullage_batch_store_host(batch, 0).size);
    CHECK(ullage_batch_stored_size(batch, 0) && same(ullage_batch_sharding_key(batch, 0), ""));
    CHECK(same(ullage_results_recall_handle(results, 0), "") && !ullage_results_reply(results, 0));
    CHECK(ullage_property_is_users("shop", 4) && !ullage_property_is_users("KEYS", 4));
    CHECK(ullage_batch_queue_id(batch, 0) == ullage_results_queue_id(results, 0));
    CHECK(ullage_batch_offset(batch, 0) == ullage_results_offset(results, 0));
    CHECK(ullage_batch_born_ms(batch, 0) && ullage_batch_stored_ms(batch, 0) && ullage_batch_attempt(batch, 0));
    CHECK(same(ullage_results_topic(results, 0), "orders") && same(ullage_results_broker(results, 0), "broker-a"));
    CHECK(ullage_results_offset_id(results, 0).size && ullage_results_attempts(results, 0) == 1);
    CHECK(ullage_results_status(results, 0) == ULLAGE_SEND_OK && ullage_results_tag(results, 0) == 0);
    const ullage_error_t *none = ullage_results_error(results, 0);
    CHECK(!ullage_error_is_retriable(none) && !ullage_error_possibly_stored(none));
    CHECK(*ullage_event_text(shared_event) && !ullage_event_error(shared_event) && *ullage_version());
    CHECK(!ullage_event_member_count(shared_event) && !*ullage_event_member(shared_event, 0));
    CHECK(!ullage_event_own_position(shared_event) && !ullage_event_needs_answer(shared_event));
    CHECK(ullage_queues_count(queues) > 0 && ullage_results_count(results) == 1);
    CHECK(*ullage_queues_topic(queues, 0) && *ullage_queues_broker(queues, 0) && !ullage_queues_id(queues, 0));
}

static ullage_mock_t *scripted;
static pthread_barrier_t meeting;

// The first round ends before the close, and the last begins after it: every call meets open and closed handles.
static void *call_everything(void *number) {
    size_t thread = (size_t)number;
    char topic[] = {'t', (char)('0' + thread), 0};
    for (size_t round = 0; round <= ROUNDS + 1; round++) {
        if (round == 1 || round == ROUNDS + 1) {
            pthread_barrier_wait(&meeting);
        }
        if (round == ROUNDS && thread < 2) {
            is_closing = true;
            OK(ullage_consumer_begin_close(consumer, PATIENCE_MS, &error));
            OK(ullage_producer_close(producer, PATIENCE_MS, &error));
            OK(ullage_admin_close(admin, PATIENCE_MS, &error));
            OK(ullage_reader_close(reader, PATIENCE_MS, &error));
            // A seek or a leave may have voided deliveries, which the close then reports.
            int32_t code = ullage_consumer_close(consumer, PATIENCE_MS, NULL);
            CHECK(code == ULLAGE_OK || code == ULLAGE_ERROR_DRAIN_TIMEOUT);
        }
        send_in_every_way();
        transact_and_request();
        receive();
        steer();
        read_shared_objects();
        administer(topic);
        look_up_and_move(topic);
        read_without_a_group();
        settle_batches_of_no_consumer();
        script_another_mock(scripted, topic);
        if ((round + thread) % 3 == 0 || round > ROUNDS) {
            upset();
        }
        if (round >= ROUNDS - 1) {
            turn_to_callbacks();
        }
    }
    return NULL;
}

static void every_export_runs_on_many_threads_through_a_close_and_nothing_is_lost(void) {
    config = new_config("");
    ullage_config_t *unshared = ullage_config_new();
    OK(ullage_config_load_environment(unshared, &error));
    ullage_config_free(unshared);
    consumer = new_consumer("rebalance_damping_ms=0");
    OK(ullage_mock_create_topic(mock, "aside", 1, &error));
    producer = new_producer("transaction_topics=aside");
    admin = new_admin();
    reader = new_reader("");
    ullage_message_t first = order("a");
    OK(ullage_mock_new(NULL, &scripted, &error));
    OK(ullage_producer_send(producer, &first, 1, &shared_results, &error));
    shared_event = next_event(consumer, ULLAGE_EVENT_ASSIGNED);
    shared_batch = next_batch(consumer, 1);
    note_numbers(shared_batch);
    OK(ullage_consumer_settle_batch(consumer, shared_batch, ULLAGE_ACK, 0, NULL, &error));
    AWAIT(committed() == 1);
    // A status of the racing group would wait out its deadline whenever the member leaves meanwhile.
    ullage_consumer_t *offline = new_consumer("group=offline");
    expect_letters(offline, "a");
    end_consumer(offline);

    pthread_t threads[THREADS];
    pthread_barrier_init(&meeting, NULL, THREADS);
    start_threads(threads, call_everything);
    join_threads(threads);
    ullage_consumer_free(consumer);
    ullage_producer_free(producer);
    CHECK(callbacks.releases == 7 * 3 * THREADS && stored("%DLQ%billing") == 0);

    // A seek may have moved the offset back, so this takes whatever is left.
    ullage_consumer_t *heir = new_consumer("");
    OK(ullage_consumer_start(heir, note_batch, NULL, NULL, &error));
    int64_t end = (int64_t)stored("orders");
    AWAIT(committed() >= end);
    end_consumer(heir);
    CHECK(end > 3 * THREADS);
    ullage_consumer_t *judge = new_consumer("group=judge");
    for (int64_t offset = 0; offset < end; offset++) {
        ullage_batch_t *batch = next_batch(judge, 1);
        CHECK(was_handled[ullage_batch_flag(batch, 0)]);
        acknowledge(judge, batch);
    }
    end_consumer(judge);
    ullage_admin_free(admin);
    ullage_reader_free(reader);
    ullage_batch_free(shared_batch);
    ullage_event_free(shared_event);
    ullage_results_free(shared_results);
    ullage_config_free(config);
    ullage_mock_free(scripted);
}

int main(int argc, char **argv) {
    RUN(a_token_is_void_after_a_release_a_seek_a_hand_over_or_a_timeout);
    RUN(of_racing_results_for_a_token_one_counts);
    RUN(every_export_runs_on_many_threads_through_a_close_and_nothing_is_lost);
}
