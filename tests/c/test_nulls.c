// Every export, given NULL in place of its handle and of each other pointer.

#include "support.h"

#define REFUSED(call) FAILS(call, INVALID_ARGUMENT, "is NULL")

static void accessors_answer_with_nothing(void) {
    ullage_view_t (*const batch_views[])(const ullage_batch_t *, size_t) = {
        ullage_batch_body, ullage_batch_topic,       ullage_batch_tags,  ullage_batch_keys,
        ullage_batch_id,   ullage_batch_queue_topic, ullage_batch_broker, ullage_batch_sharding_key,
        ullage_batch_offset_id, ullage_batch_born_host, ullage_batch_store_host};
    ullage_view_t (*const results_views[])(const ullage_results_t *, size_t) = {
        ullage_results_id, ullage_results_offset_id, ullage_results_topic, ullage_results_broker,
        ullage_results_recall_handle};
    ullage_view_t (*const sending_views[])(const ullage_sending_t *) = {
        ullage_sending_topic, ullage_sending_body, ullage_sending_tags, ullage_sending_keys};

    ullage_producer_t *producer = new_producer("");
    ullage_consumer_t *consumer = new_consumer("");
    ullage_message_t message = order("a");
    ullage_results_t *real_results;
    ullage_queues_t *real_queues;
    OK(ullage_producer_send(producer, &message, 1, &real_results, &error));
    OK(ullage_producer_queues(producer, "orders", &real_queues, &error));
    ullage_batch_t *real_batch = next_batch(consumer, 1);
    ullage_event_t *real_event = next_event(consumer, ULLAGE_EVENT_ASSIGNED);

    // No object, and then real ones with indexes out of range.
    const size_t indexes[] = {0, 1, SIZE_MAX};
    for (size_t round = 0; round < COUNT(indexes); round++) {
        size_t at = indexes[round];
        ullage_batch_t *batch = at ? real_batch : NULL;
        ullage_results_t *results = at ? real_results : NULL;
        ullage_queues_t *queues = at ? real_queues : NULL;
        for (size_t i = 0; i < COUNT(batch_views); i++) {
            CHECK(same(batch_views[i](batch, at), ""));
        }
        for (size_t i = 0; i < COUNT(results_views); i++) {
            CHECK(same(results_views[i](results, at), ""));
        }
        CHECK(!ullage_batch_token(batch, at) && !ullage_batch_queue_id(batch, at));
        CHECK(!ullage_batch_offset(batch, at) && !ullage_batch_attempt(batch, at));
        CHECK(!ullage_batch_flag(batch, at) && !ullage_batch_born_ms(batch, at));
        CHECK(!ullage_batch_stored_ms(batch, at) && same(ullage_batch_property(batch, at, "UNIQ_KEY"), ""));
        CHECK(!ullage_batch_property_at(batch, at, 0, NULL, NULL));
        CHECK(!ullage_results_tag(results, at) && !ullage_results_error(results, at));
        CHECK(!ullage_results_queue_id(results, at) && !ullage_results_offset(results, at));
        CHECK(!ullage_results_attempts(results, at) && !ullage_results_reply(results, at));
        CHECK(!ullage_batch_stored_size(batch, at));
        CHECK(ullage_results_status(results, at) == ULLAGE_SEND_NOT_STORED);
        CHECK(!*ullage_queues_topic(queues, at) && !*ullage_queues_broker(queues, at));
        CHECK(!ullage_queues_id(queues, at) && !*ullage_event_member(at ? real_event : NULL, at));
    }
    for (size_t i = 0; i < COUNT(sending_views); i++) {
        CHECK(same(sending_views[i](NULL), ""));
    }
    CHECK(same(ullage_batch_property(real_batch, 0, NULL), "") && !ullage_property_is_users(NULL, 1));
    CHECK(ullage_batch_property_at(real_batch, 0, 0, NULL, NULL));
    CHECK(!ullage_batch_count(NULL) && !ullage_results_count(NULL) && !ullage_queues_count(NULL));
    CHECK(!ullage_error_code(NULL) && !*ullage_error_message(NULL));
    CHECK(!ullage_error_is_retriable(NULL) && !ullage_error_possibly_stored(NULL));
    CHECK(!ullage_event_kind(NULL) && !*ullage_event_text(NULL) && !ullage_event_error(NULL));
    CHECK(!ullage_event_queues(NULL) && !ullage_event_member_count(NULL));
    CHECK(!ullage_event_own_position(NULL) && !ullage_event_needs_answer(NULL));
    CHECK(!*ullage_mock_name_servers(NULL) && strcmp(ullage_version(), ULLAGE_VERSION) == 0);

    char table[1024];
    size_t size = 1;
    REFUSED(ullage_batch_pack(NULL, 8, 0, table, sizeof table, &size, &error));
    CHECK(size == 0);
    REFUSED(ullage_batch_pack(real_batch, 8, 0, NULL, sizeof table, &size, &error));
    REFUSED(ullage_batch_pack(real_batch, 8, 0, table, sizeof table, NULL, &error));
    REFUSED(ullage_results_pack(NULL, 8, table, sizeof table, &size, &error));
    REFUSED(ullage_results_pack(real_results, 8, NULL, sizeof table, &size, &error));
    REFUSED(ullage_results_pack(real_results, 8, table, sizeof table, NULL, &error));
    REFUSED(ullage_batch_copy_to(NULL, 0, &message, &error));
    REFUSED(ullage_batch_copy_to(real_batch, 0, NULL, &error));
    REFUSED(ullage_sending_set_property(NULL, "name", "value", &error));
    REFUSED(ullage_producer_reply(NULL, real_batch, 0, &message, NULL, &error));
    REFUSED(ullage_producer_reply(producer, NULL, 0, &message, NULL, &error));
    REFUSED(ullage_producer_reply(producer, real_batch, 0, NULL, NULL, &error));
    REFUSED(ullage_batch_set_outcome(NULL, 0, ULLAGE_ACK, 0, &error));
    REFUSED(ullage_batch_report_failure(NULL, "why", &error));
    REFUSED(ullage_batch_report_failure(real_batch, NULL, &error));
    REFUSED(ullage_event_report_failure(NULL, "why", &error));
    REFUSED(ullage_event_report_failure(real_event, NULL, &error));
    REFUSED(ullage_results_report_failure(NULL, "why", &error));
    REFUSED(ullage_results_report_failure(real_results, NULL, &error));
    REFUSED(ullage_event_choose(NULL, &size, 1, &error));
    REFUSED(ullage_event_choose(real_event, NULL, 1, &error));
    REFUSED(ullage_consumer_settle_batch(NULL, real_batch, ULLAGE_ACK, 0, NULL, &error));
    REFUSED(ullage_consumer_answer(NULL, real_event, &error));

    acknowledge(consumer, real_batch);
    ullage_event_free(real_event);
    ullage_results_free(real_results);
    ullage_queues_free(real_queues);
    end_consumer(consumer);
    end_producer(producer);
}

static void configuration_refuses_null(void) {
    ullage_config_t *config = new_config("");
    char *value = "stale";
    REFUSED(ullage_config_set(NULL, "group", "g", &error));
    FAILS(ullage_config_set(config, NULL, "g", &error), INVALID_ARGUMENT, "name is NULL");
    FAILS(ullage_config_set(config, "group", NULL, &error), INVALID_ARGUMENT, "value is NULL");
    CHECK(ullage_config_set(config, NULL, NULL, NULL) == ULLAGE_ERROR_INVALID_ARGUMENT);
    REFUSED(ullage_config_load(NULL, "", 0, &error));
    REFUSED(ullage_config_load(config, NULL, 1, &error));
    OK(ullage_config_load(config, NULL, 0, &error));
    REFUSED(ullage_config_load_environment(NULL, &error));
    REFUSED(ullage_config_get(NULL, "group", &value, &error));
    CHECK(value == NULL);
    REFUSED(ullage_config_get(config, NULL, &value, &error));
    REFUSED(ullage_config_get(config, "group", NULL, &error));

    ullage_consumer_t *consumer;
    ullage_producer_t *producer;
    ullage_admin_t *admin;
    REFUSED(ullage_consumer_new(config, NULL, &error));
    REFUSED(ullage_producer_new(config, NULL, &error));
    REFUSED(ullage_admin_new(config, NULL, &error));
    REFUSED(ullage_consumer_new(NULL, &consumer, &error));
    REFUSED(ullage_producer_new(NULL, &producer, &error));
    REFUSED(ullage_admin_new(NULL, &admin, &error));
    CHECK(!consumer && !producer && !admin);
    ullage_config_free(config);

    ullage_admin_free(NULL);
    ullage_batch_free(NULL);
    ullage_config_free(NULL);
    ullage_consumer_free(NULL);
    ullage_error_free(NULL);
    ullage_event_free(NULL);
    ullage_mock_free(NULL);
    ullage_producer_free(NULL);
    ullage_queues_free(NULL);
    ullage_results_free(NULL);
    ullage_string_free(NULL);
}

static void a_consumer_refuses_null(void) {
    context_t context = {0};
    ullage_batch_t *batch;
    ullage_event_t *event;
    ullage_queues_t *queues;
    char *text;
    int descriptor;
    uint64_t token = 1;
    int32_t outcome = ULLAGE_ACK;
    REFUSED(ullage_consumer_subscribe(NULL, "orders", "*", &error));
    REFUSED(ullage_consumer_subscribe_sql(NULL, "orders", "a = 1", &error));
    REFUSED(ullage_consumer_unsubscribe(NULL, "orders", &error));
    REFUSED(ullage_consumer_start(NULL, count_batch, &context, count_release, &error));
    REFUSED(ullage_consumer_on_event(NULL, count_event, &context, count_release, &error));
    REFUSED(ullage_consumer_poll(NULL, 0, &batch, &error));
    REFUSED(ullage_consumer_poll_several(NULL, 1, &(size_t){0}, &(size_t){0}, &batch, &error));
    REFUSED(ullage_consumer_poll_event(NULL, 0, &event, &error));
    REFUSED(ullage_consumer_settle(NULL, &token, 1, outcome, 0, NULL, &error));
    REFUSED(ullage_consumer_settle_each(NULL, &token, 1, &outcome, NULL, NULL, &error));
    REFUSED(ullage_consumer_readiness_descriptor(NULL, &descriptor, &error));
    REFUSED(ullage_consumer_set(NULL, "batch_size", "2", &error));
    REFUSED(ullage_consumer_get(NULL, "batch_size", &text, &error));
    REFUSED(ullage_consumer_set_queue_max_messages(NULL, 1, &error));
    REFUSED(ullage_consumer_set_queue_max_bytes(NULL, 1, &error));
    REFUSED(ullage_consumer_set_queue_max_span(NULL, 1, &error));
    REFUSED(ullage_consumer_set_memory_budget_bytes(NULL, 1 << 20, &error));
    REFUSED(ullage_consumer_set_rate_limit_messages(NULL, 1, &error));
    REFUSED(ullage_consumer_set_concurrency(NULL, 1, &error));
    REFUSED(ullage_consumer_pause(NULL, NULL, NULL, 0, &error));
    REFUSED(ullage_consumer_resume(NULL, NULL, NULL, 0, &error));
    REFUSED(ullage_consumer_seek(NULL, NULL, NULL, 0, ULLAGE_SEEK_FIRST, 0, &error));
    REFUSED(ullage_consumer_assignment(NULL, &queues, &error));
    REFUSED(ullage_consumer_client_id(NULL, &text, &error));
    REFUSED(ullage_consumer_stats(NULL, &text, &error));
    REFUSED(ullage_consumer_health(NULL, &text, &error));
    REFUSED(ullage_consumer_metrics(NULL, &text, &error));
    REFUSED(ullage_consumer_leave(NULL, 0, &error));
    REFUSED(ullage_consumer_rejoin(NULL, &error));
    REFUSED(ullage_consumer_begin_close(NULL, 0, &error));
    REFUSED(ullage_consumer_close(NULL, 0, &error));
    CHECK(!batch && !event && !queues && !text && descriptor == -1);

    ullage_consumer_t *consumer = new_idle_consumer("");
    REFUSED(ullage_consumer_subscribe(consumer, NULL, "*", &error));
    REFUSED(ullage_consumer_subscribe(consumer, "orders", NULL, &error));
    REFUSED(ullage_consumer_subscribe_sql(consumer, NULL, "a = 1", &error));
    REFUSED(ullage_consumer_subscribe_sql(consumer, "orders", NULL, &error));
    REFUSED(ullage_consumer_unsubscribe(consumer, NULL, &error));
    REFUSED(ullage_consumer_start(consumer, NULL, &context, count_release, &error));
    REFUSED(ullage_consumer_on_event(consumer, NULL, &context, count_release, &error));
    REFUSED(ullage_consumer_poll(consumer, 0, NULL, &error));
    REFUSED(ullage_consumer_poll_several(consumer, 1, NULL, &(size_t){0}, &batch, &error));
    REFUSED(ullage_consumer_poll_several(consumer, 1, &(size_t){0}, NULL, &batch, &error));
    REFUSED(ullage_consumer_poll_several(consumer, 1, &(size_t){0}, &(size_t){0}, NULL, &error));
    REFUSED(ullage_consumer_poll_event(consumer, 0, NULL, &error));
    REFUSED(ullage_consumer_answer(consumer, NULL, &error));
    REFUSED(ullage_consumer_settle(consumer, NULL, 1, outcome, 0, NULL, &error));
    OK(ullage_consumer_settle(consumer, NULL, 0, outcome, 0, NULL, &error));
    REFUSED(ullage_consumer_settle_each(consumer, NULL, 1, &outcome, NULL, NULL, &error));
    REFUSED(ullage_consumer_settle_each(consumer, &token, 1, NULL, NULL, NULL, &error));
    REFUSED(ullage_consumer_settle_batch(consumer, NULL, outcome, 0, NULL, &error));
    REFUSED(ullage_consumer_readiness_descriptor(consumer, NULL, &error));
    REFUSED(ullage_consumer_set(consumer, NULL, "2", &error));
    REFUSED(ullage_consumer_set(consumer, "batch_size", NULL, &error));
    REFUSED(ullage_consumer_get(consumer, NULL, &text, &error));
    REFUSED(ullage_consumer_get(consumer, "batch_size", NULL, &error));
    REFUSED(ullage_consumer_pause(consumer, NULL, "broker-a", 0, &error));
    REFUSED(ullage_consumer_assignment(consumer, NULL, &error));
    REFUSED(ullage_consumer_client_id(consumer, NULL, &error));
    REFUSED(ullage_consumer_stats(consumer, NULL, &error));
    REFUSED(ullage_consumer_health(consumer, NULL, &error));
    REFUSED(ullage_consumer_metrics(consumer, NULL, &error));
    CHECK(context.releases == 4);
    end_consumer(consumer);
}

static void a_producer_refuses_null(void) {
    context_t context = {0};
    ullage_message_t message = order("a");
    ullage_results_t *results;
    ullage_queues_t *queues;
    ullage_event_t *event;
    char *text;
    int descriptor;
    REFUSED(ullage_producer_send(NULL, &message, 1, &results, &error));
    REFUSED(ullage_producer_send_async(NULL, &message, 1, 0, 0, &error));
    REFUSED(ullage_producer_send_one_way(NULL, &message, 0, &error));
    REFUSED(ullage_producer_poll(NULL, 1, 0, &results, &error));
    REFUSED(ullage_producer_on_results(NULL, count_results, &context, count_release, &error));
    REFUSED(ullage_producer_readiness_descriptor(NULL, &descriptor, &error));
    REFUSED(ullage_producer_queues(NULL, "orders", &queues, &error));
    REFUSED(ullage_producer_set(NULL, "send_retries", "1", &error));
    REFUSED(ullage_producer_poll_event(NULL, 0, &event, &error));
    REFUSED(ullage_producer_on_event(NULL, count_event, &context, count_release, &error));
    REFUSED(ullage_producer_health(NULL, &text, &error));
    REFUSED(ullage_metrics(NULL, 1, NULL, 0, &text, &error));
    REFUSED(ullage_metrics(NULL, 0, (ullage_producer_t *[]){NULL}, 1, &text, &error));
    REFUSED(ullage_metrics(NULL, 0, NULL, 0, NULL, &error));
    REFUSED(ullage_producer_stats(NULL, &text, &error));
    REFUSED(ullage_producer_metrics(NULL, &text, &error));
    REFUSED(ullage_producer_flush(NULL, 0, &error));
    REFUSED(ullage_producer_close(NULL, 0, &error));

    ullage_producer_t *producer = new_producer("");
    REFUSED(ullage_producer_send(producer, NULL, 1, &results, &error));
    REFUSED(ullage_producer_send_async(producer, NULL, 1, 0, 0, &error));
    REFUSED(ullage_producer_send_one_way(producer, NULL, 0, &error));
    REFUSED(ullage_producer_poll(producer, 1, 0, NULL, &error));
    REFUSED(ullage_producer_on_results(producer, NULL, &context, count_release, &error));
    REFUSED(ullage_producer_readiness_descriptor(producer, NULL, &error));
    REFUSED(ullage_producer_queues(producer, NULL, &queues, &error));
    REFUSED(ullage_producer_queues(producer, "orders", NULL, &error));
    REFUSED(ullage_producer_set(producer, NULL, "1", &error));
    REFUSED(ullage_producer_set(producer, "send_retries", NULL, &error));
    REFUSED(ullage_producer_poll_event(producer, 0, NULL, &error));
    REFUSED(ullage_producer_on_event(producer, NULL, &context, count_release, &error));
    REFUSED(ullage_producer_health(producer, NULL, &error));
    REFUSED(ullage_producer_stats(producer, NULL, &error));
    REFUSED(ullage_producer_metrics(producer, NULL, &error));
    ullage_message_t broken[] = {message, message, message, message};
    broken[0].topic = NULL;
    broken[1].body = NULL;
    broken[2].property_count = broken[3].property_count = 1;
    broken[3].properties = (const char *[]){"name", NULL};
    for (size_t i = 0; i < COUNT(broken); i++) {
        REFUSED(ullage_producer_send(producer, &broken[i], 1, NULL, &error));
    }
    end_producer(producer);
    CHECK(context.releases == 4 && stored("orders") == 0);
}

static void transactions_requests_and_hooks_refuse_null(void) {
    context_t context = {0};
    ullage_message_t message = order("a");
    ullage_producer_t *producer = new_producer("transaction_topics=orders");
    ullage_consumer_t *consumer = new_idle_consumer("");
    ullage_batch_t *batch;
    uint64_t token;
    REFUSED(ullage_producer_on_check(NULL, commit_check, &context, count_release, &error));
    REFUSED(ullage_producer_on_check(producer, NULL, &context, count_release, &error));
    REFUSED(ullage_producer_poll_check(NULL, 0, &batch, &error));
    REFUSED(ullage_producer_poll_check(producer, 0, NULL, &error));
    REFUSED(ullage_producer_answer_check(NULL, 1, ULLAGE_TRANSACTION_COMMIT, &error));
    REFUSED(ullage_producer_begin_transaction(NULL, &message, &token, NULL, &error));
    REFUSED(ullage_producer_begin_transaction(producer, NULL, &token, NULL, &error));
    REFUSED(ullage_producer_begin_transaction(producer, &message, NULL, NULL, &error));
    REFUSED(ullage_producer_end_transaction(NULL, 1, ULLAGE_TRANSACTION_COMMIT, &error));
    REFUSED(ullage_producer_request(NULL, &message, 0, &batch, &error));
    REFUSED(ullage_producer_request(producer, NULL, 0, &batch, &error));
    REFUSED(ullage_producer_request(producer, &message, 0, NULL, &error));
    REFUSED(ullage_producer_request_async(NULL, &message, 0, 0, 0, &error));
    REFUSED(ullage_producer_request_async(producer, NULL, 0, 0, 0, &error));
    REFUSED(ullage_producer_reply_to(NULL, "orders", "broker-a", "", 0, &message, NULL, &error));
    REFUSED(ullage_producer_reply_to(producer, NULL, "broker-a", "", 0, &message, NULL, &error));
    REFUSED(ullage_producer_reply_to(producer, "orders", NULL, "", 0, &message, NULL, &error));
    REFUSED(ullage_producer_reply_to(producer, "orders", "broker-a", NULL, 1, &message, NULL, &error));
    REFUSED(ullage_producer_recall(NULL, "handle", &error));
    REFUSED(ullage_producer_recall(producer, NULL, &error));
    REFUSED(ullage_producer_around_send(NULL, mark_sending, count_sent, &context, count_release, &error));
    REFUSED(ullage_producer_around_send(producer, NULL, count_sent, &context, count_release, &error));
    REFUSED(ullage_producer_around_send(producer, mark_sending, NULL, &context, count_release, &error));
    REFUSED(ullage_consumer_around_handler(NULL, see_batch, count_handled, &context, count_release, &error));
    REFUSED(ullage_consumer_around_handler(consumer, NULL, count_handled, &context, count_release, &error));
    REFUSED(ullage_consumer_around_handler(consumer, see_batch, NULL, &context, count_release, &error));
    end_consumer(consumer);
    end_producer(producer);
    CHECK(context.releases == 8 && stored("orders") == 0);
}

static void an_admin_and_a_mock_refuse_null(void) {
    ullage_admin_t *real = new_admin();
    char *text;
    uint64_t count;
    int64_t offset;
    ullage_batch_t *batch;
    ullage_lookup_t lookup = {.struct_size = sizeof lookup, .key = "order-1"};
    // No handle, and then no name.
    for (int has_handle = 0; has_handle < 2; has_handle++) {
        const char *name = has_handle ? NULL : "orders";
        ullage_admin_t *admin = has_handle ? real : NULL;
        ullage_mock_t *cluster = has_handle ? mock : NULL;
        REFUSED(ullage_admin_create_topic(admin, name, 1, &error));
        REFUSED(ullage_admin_create_typed_topic(admin, name, 1, "fifo", &error));
        REFUSED(ullage_admin_create_typed_topic(admin, "orders", 1, has_handle ? NULL : "fifo", &error));
        REFUSED(ullage_admin_delete_topic(admin, name, &error));
        REFUSED(ullage_admin_route(admin, name, &text, &error));
        REFUSED(ullage_admin_resize_topic(admin, name, 1, false, NULL, &error));
        REFUSED(ullage_admin_group_status(admin, name, &text, &error));
        REFUSED(ullage_admin_reset_offsets(admin, name, "orders", ULLAGE_SEEK_LAST, 0, NULL, &error));
        REFUSED(ullage_admin_reset_offsets(admin, "billing", name, ULLAGE_SEEK_LAST, 0, NULL, &error));
        REFUSED(ullage_admin_dead_letters(admin, name, 1, &text, &error));
        REFUSED(ullage_admin_replay_dead_letters(admin, name, 1, NULL, &error));
        REFUSED(ullage_admin_abandoned_transactions(admin, name, 1, &text, &error));
        REFUSED(ullage_admin_resume_transactions(admin, name, NULL, &error));
        REFUSED(ullage_admin_find_messages(admin, name, &lookup, &text, &error));
        REFUSED(ullage_admin_topics(admin, false, has_handle ? NULL : &text, &error));
        REFUSED(ullage_admin_groups(admin, false, has_handle ? NULL : &text, &error));
        REFUSED(ullage_admin_create_group(admin, name, &error));
        REFUSED(ullage_admin_describe_group(admin, name, &text, &error));
        REFUSED(ullage_admin_delete_group(admin, name, &error));
        ullage_queue_move_t move = {sizeof move, name, "broker-a", 0, ULLAGE_SEEK_LAST, 0};
        REFUSED(ullage_admin_reset_queues(admin, "billing", &move, 1, NULL, &error));
        REFUSED(ullage_admin_reset_queues(admin, name, NULL, 0, NULL, &error));
        REFUSED(ullage_admin_preview_reset(admin, name, "orders", NULL, 0, ULLAGE_SEEK_LAST, 0, &text, &error));
        REFUSED(ullage_admin_preview_reset(admin, "billing", name, NULL, 0, ULLAGE_SEEK_LAST, 0, &text, &error));
        REFUSED(ullage_admin_skip_message(admin, name, "orders", "broker-a", 0, 0, NULL, &error));
        REFUSED(ullage_admin_skip_message(admin, "billing", name, name, 0, 0, NULL, &error));
        REFUSED(ullage_admin_replay_dead_letter(admin, name, "id", NULL, &error));
        REFUSED(ullage_admin_replay_dead_letter(admin, "billing", name, NULL, &error));
        REFUSED(ullage_admin_set(admin, name, "1", &error));
        REFUSED(ullage_mock_create_topic(cluster, name, 1, &error));
        REFUSED(ullage_mock_delete_topic(cluster, name, &error));
        REFUSED(ullage_mock_stop_node(cluster, name, &error));
        REFUSED(ullage_mock_freeze_node(cluster, name, &error));
        REFUSED(ullage_mock_start_node(cluster, name, &error));
        REFUSED(ullage_mock_cut_connections(cluster, name, &error));
        REFUSED(ullage_mock_fail_next(cluster, name, 310, 1, 1, "", &error));
        REFUSED(ullage_mock_fail_next(cluster, "broker-a", 310, 1, 1, name, &error));
        REFUSED(ullage_mock_delay_next(cluster, name, 310, 1, 1, &error));
        REFUSED(ullage_mock_message_count(cluster, name, &count, &error));
        REFUSED(ullage_mock_sent(cluster, name, &batch, &error));
        REFUSED(ullage_mock_committed_offset(cluster, name, name, name, 0, &offset, &error));
    }
    REFUSED(ullage_admin_route(real, "orders", NULL, &error));
    REFUSED(ullage_admin_group_status(real, "billing", NULL, &error));
    REFUSED(ullage_admin_dead_letters(real, "billing", 1, NULL, &error));
    REFUSED(ullage_admin_find_messages(real, "orders", NULL, &text, &error));
    REFUSED(ullage_admin_find_messages(real, "orders", &lookup, NULL, &error));
    REFUSED(ullage_admin_describe_group(real, "billing", NULL, &error));
    REFUSED(ullage_admin_reset_queues(real, "billing", NULL, 1, NULL, &error));
    REFUSED(ullage_admin_preview_reset(real, "billing", "orders", NULL, 0, ULLAGE_SEEK_LAST, 0, NULL, &error));
    REFUSED(ullage_mock_sent(mock, "orders", NULL, &error));
    REFUSED(ullage_admin_close(NULL, 0, &error));
    REFUSED(ullage_mock_new(NULL, NULL, &error));
    REFUSED(ullage_mock_check_transactions(NULL, &error));
    REFUSED(ullage_mock_clear_faults(NULL, &error));
    REFUSED(ullage_mock_message_count(mock, "orders", NULL, &error));
    REFUSED(ullage_mock_committed_offset(mock, "billing", "orders", "broker-a", 0, NULL, &error));
    ullage_admin_free(real);
}

static void a_reader_refuses_null(void) {
    ullage_config_t *config = new_config("");
    ullage_reader_t *real;
    REFUSED(ullage_reader_new(config, NULL, &error));
    REFUSED(ullage_reader_new(NULL, &real, &error));
    ullage_config_free(config);
    ullage_reader_free(real);
    real = new_reader("");
    ullage_batch_t *batch;
    ullage_event_t *event;
    ullage_queues_t *queues;
    char *text;
    int64_t offset;
    int descriptor;
    bool is_at_end;
    // No handle, and then no name or no output.
    for (int has_handle = 0; has_handle < 2; has_handle++) {
        const char *name = has_handle ? NULL : "orders";
        ullage_reader_t *reader = has_handle ? real : NULL;
        REFUSED(ullage_reader_queues(reader, name, &queues, &error));
        REFUSED(ullage_reader_offset(reader, name, "broker-a", 0, ULLAGE_SEEK_LAST, 0, &offset, &error));
        REFUSED(ullage_reader_offset(reader, "orders", name, 0, ULLAGE_SEEK_LAST, 0, &offset, &error));
        REFUSED(ullage_reader_read(reader, name, NULL, 0, "*", ULLAGE_SEEK_FIRST, 0, 0, 0, &error));
        REFUSED(ullage_reader_read(reader, "orders", NULL, 0, name, ULLAGE_SEEK_FIRST, 0, 0, 0, &error));
        REFUSED(ullage_reader_read_sql(reader, name, NULL, 0, "a = 1", ULLAGE_SEEK_FIRST, 0, 0, 0, &error));
        REFUSED(ullage_reader_read_sql(reader, "orders", NULL, 0, name, ULLAGE_SEEK_FIRST, 0, 0, 0, &error));
        REFUSED(ullage_reader_set(reader, name, "1", &error));
        REFUSED(ullage_reader_set(reader, "batch_size", name, &error));
        REFUSED(ullage_reader_poll(reader, 0, has_handle ? NULL : &batch, &error));
        REFUSED(ullage_reader_poll_event(reader, 0, has_handle ? NULL : &event, &error));
        REFUSED(ullage_reader_is_at_end(reader, has_handle ? NULL : &is_at_end, &error));
        REFUSED(ullage_reader_readiness_descriptor(reader, has_handle ? NULL : &descriptor, &error));
        REFUSED(ullage_reader_stats(reader, has_handle ? NULL : &text, &error));
    }
    CHECK(!batch && !event && !queues && !text && !offset && !is_at_end && descriptor == -1);
    REFUSED(ullage_reader_queues(real, "orders", NULL, &error));
    REFUSED(ullage_reader_offset(real, "orders", "broker-a", 0, ULLAGE_SEEK_LAST, 0, NULL, &error));
    REFUSED(ullage_reader_close(NULL, 0, &error));
    ullage_reader_free(real);
}

static void a_batch_made_by_hand_refuses_null(void) {
    ullage_message_fields_t fields = {.struct_size = sizeof fields, .topic = "orders"};
    ullage_message_fields_t broken[] = {fields, fields, fields, fields};
    broken[0].topic = NULL;
    broken[1].body_size = 1;
    broken[2].property_count = broken[3].property_count = 1;
    broken[3].properties = (const char *[]){"name", NULL};
    ullage_batch_t *batch;
    for (size_t i = 0; i < COUNT(broken); i++) {
        REFUSED(ullage_batch_new(&broken[i], 1, &batch, &error));
    }
    REFUSED(ullage_batch_new(NULL, 1, &batch, &error));
    REFUSED(ullage_batch_new(&fields, 1, NULL, &error));
    OK(ullage_batch_new(&fields, 1, &batch, &error));
    OK(ullage_batch_set_outcome(batch, 0, ULLAGE_RETRY, 0, &error));
    CHECK(ullage_batch_outcome(batch, 0, NULL, NULL) && !ullage_batch_outcome(batch, 1, NULL, NULL));
    CHECK(!ullage_batch_outcome(NULL, 0, NULL, NULL));
    ullage_batch_free(batch);
}

int main(int argc, char **argv) {
    RUN(accessors_answer_with_nothing);
    RUN(configuration_refuses_null);
    RUN(a_consumer_refuses_null);
    RUN(a_producer_refuses_null);
    RUN(transactions_requests_and_hooks_refuse_null);
    RUN(an_admin_and_a_mock_refuse_null);
    RUN(a_reader_refuses_null);
    RUN(a_batch_made_by_hand_refuses_null);
}
