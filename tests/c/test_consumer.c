// Receiving, settling and steering.

#include "support.h"

#include <math.h>

static void the_usual_calls_work_in_the_usual_order(void) {
    ullage_consumer_t *consumer;
    context_t context = {0};
    ullage_batch_callback_t on_batch = count_batch;
    void *user_data = &context;
    ullage_release_t release_user_data = count_release;
    ullage_producer_t *producer = new_producer("");
    ullage_message_t messages[] = {order("a"), order("b"), order("c")};
    messages[0].tags = "paid";
    messages[1].tags = "shipped";
    messages[2].tags = "refunded";
    OK(ullage_producer_send(producer, messages, 3, NULL, &error));
    end_producer(producer);

    ullage_config_t *config = new_config("");
    ullage_config_set(config, "group", "billing", &error);
    ullage_consumer_new(config, &consumer, &error);
    ullage_consumer_subscribe(consumer, "orders", "paid || refunded", &error);
    ullage_consumer_start(consumer, on_batch, user_data, release_user_data, &error);
    ullage_consumer_set_queue_max_messages(consumer, 500, &error);
    AWAIT(committed() == 3);
    ullage_consumer_close(consumer, 10000, &error);
    ullage_consumer_free(consumer);
    ullage_config_free(config);
    CHECK(error == NULL && context.calls == 2 && context.releases == 1);
}

static void check_table(ullage_batch_t *batch, size_t row_size, size_t body_max_bytes) {
    size_t needed, size;
    FAILS(ullage_batch_pack(batch, row_size, body_max_bytes, NULL, 0, &needed, &error), BUFFER_FULL, "takes");
    // Exact sizes, so that Valgrind sees a byte too many.
    char *small = malloc(needed - 1), *table = malloc(needed);
    CHECK(ullage_batch_pack(batch, row_size, body_max_bytes, small, needed - 1, &size, NULL) ==
          ULLAGE_ERROR_BUFFER_FULL);
    CHECK(size == needed);
    OK(ullage_batch_pack(batch, row_size, body_max_bytes, table, needed, &size, &error));
    CHECK(size == needed);
    for (size_t i = 0; i < ullage_batch_count(batch); i++) {
        ullage_batch_row_t row;
        memcpy(&row, table + i * row_size, row_size < sizeof row ? row_size : sizeof row);
        CHECK(row.token == ullage_batch_token(batch, i) && row.offset == ullage_batch_offset(batch, i));
        if (row_size < sizeof row) {
            continue;
        }
        ullage_view_t body = ullage_batch_body(batch, i);
        CHECK(row.body_address == (uintptr_t)body.data && row.body.size == body.size);
        CHECK(body.size > body_max_bytes ? row.body.start == 0 : same_span(table, row.body, body));
        CHECK(same_span(table, row.topic, ullage_batch_topic(batch, i)));
        CHECK(same_span(table, row.queue_topic, ullage_batch_queue_topic(batch, i)));
        CHECK(same_span(table, row.broker, ullage_batch_broker(batch, i)));
        CHECK(same_span(table, row.id, ullage_batch_id(batch, i)));
        CHECK(same_span(table, row.tags, ullage_batch_tags(batch, i)));
        CHECK(same_span(table, row.keys, ullage_batch_keys(batch, i)));
        CHECK(memmem(table + row.properties.start, row.properties.size, "UNIQ_KEY\1", 9));
        CHECK(row.born_ms == ullage_batch_born_ms(batch, i) && row.flag == ullage_batch_flag(batch, i));
        CHECK(row.stored_ms == ullage_batch_stored_ms(batch, i));
        CHECK(row.queue_id == ullage_batch_queue_id(batch, i) && row.attempt == ullage_batch_attempt(batch, i));
        for (size_t at = sizeof row; at < row_size; at++) {
            CHECK(table[i * row_size + at] == 0);
        }
    }
    free(small);
    free(table);
}

static void every_field_arrives_by_accessor_and_by_table(void) {
    static char large[20000] = "\0compressed";
    OK(ullage_mock_create_topic(mock, "orders", 2, &error));
    ullage_message_t messages[] = {order(""), order("")};
    messages[0].body = "\0a\0\377\0";
    messages[0].body_size = 5;
    messages[0].tags = "已支付";
    messages[0].keys = "订单-1 k2";
    messages[0].flag = -7;
    messages[0].properties = (const char *[]){"城市", "杭州", "b", "2"};
    messages[0].property_count = 2;
    messages[1].body = large;
    messages[1].body_size = sizeof large;
    ullage_producer_t *producer = new_producer("");
    ullage_results_t *results[2];
    int64_t before_ms = time(NULL) * 1000;
    for (size_t i = 0; i < 2; i++) {
        messages[i].broker = "broker-a";
        messages[i].queue_id = 1;
        OK(ullage_producer_send(producer, &messages[i], 1, &results[i], &error));
    }
    end_producer(producer);

    ullage_consumer_t *consumer = new_consumer("batch_size=2\nbatch_wait_ms=60s");
    ullage_batch_t *batch = next_batch(consumer, 2);
    OK(ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, NULL, &error));
    // The batch outlives its consumer.
    end_consumer(consumer);
    for (size_t i = 0; i < 2; i++) {
        ullage_view_t id = ullage_results_id(results[i], 0);
        CHECK(same_bytes(ullage_batch_body(batch, i), messages[i].body, messages[i].body_size));
        CHECK(id.size > 0 && same_bytes(ullage_batch_id(batch, i), id.data, id.size));
        CHECK(same(ullage_batch_topic(batch, i), "orders") && same(ullage_batch_queue_topic(batch, i), "orders"));
        CHECK(same(ullage_batch_broker(batch, i), "broker-a") && ullage_batch_queue_id(batch, i) == 1);
        CHECK(ullage_batch_offset(batch, i) == (int64_t)i && ullage_batch_attempt(batch, i) == 1);
        CHECK(llabs(ullage_batch_born_ms(batch, i) - before_ms) < PATIENCE_MS);
        CHECK(llabs(ullage_batch_stored_ms(batch, i) - before_ms) < PATIENCE_MS);
        ullage_results_free(results[i]);
    }
    CHECK(same(ullage_batch_tags(batch, 0), "已支付") && same(ullage_batch_tags(batch, 1), ""));
    CHECK(same(ullage_batch_keys(batch, 0), "订单-1 k2") && ullage_batch_flag(batch, 0) == -7);
    CHECK(same(ullage_batch_property(batch, 0, "城市"), "杭州") && same(ullage_batch_property(batch, 0, "c"), ""));
    ullage_view_t name, value;
    int found = 0;
    for (size_t position = 0; ullage_batch_property_at(batch, 0, position, &name, &value); position++) {
        found += (same(name, "城市") && same(value, "杭州")) || (same(name, "b") && same(value, "2"));
    }
    CHECK(found == 2);

    check_table(batch, sizeof(ullage_batch_row_t), SIZE_MAX);
    check_table(batch, sizeof(ullage_batch_row_t), 5);
    check_table(batch, sizeof(ullage_batch_row_t) + 24, 0);
    check_table(batch, 16, SIZE_MAX);
    size_t size;
    FAILS(ullage_batch_pack(batch, 0, 0, NULL, 0, &size, &error), INVALID_ARGUMENT, "row_size is 0");
    FAILS(ullage_batch_pack(batch, SIZE_MAX, 0, NULL, 0, &size, &error), INVALID_ARGUMENT, "row_size");
    ullage_batch_free(batch);
}

static void a_token_counts_once_and_freeing_settles_nothing(void) {
    send_letters("ab");
    ullage_consumer_t *consumer = new_consumer("batch_size=2\nbatch_wait_ms=60s");
    ullage_batch_t *batch = next_batch(consumer, 2);
    uint64_t first = ullage_batch_token(batch, 0), second = ullage_batch_token(batch, 1);
    FAILS(ullage_batch_set_outcome(batch, 2, ULLAGE_ACK, 0, &error), INVALID_ARGUMENT, "index 2");
    FAILS(ullage_batch_set_outcome(batch, 0, 2, 0, &error), INVALID_ARGUMENT, "2 is not an outcome");
    ullage_batch_free(batch);
    CHECK(stats_have(consumer, "\"acknowledged\":0"));

    size_t settled;
    uint64_t tokens[] = {second, second, 0, UINT64_MAX};
    FAILS(ullage_consumer_settle(consumer, tokens, 1, -1, 0, &settled, &error), INVALID_ARGUMENT, "outcome");
    FAILS(ullage_consumer_settle(consumer, tokens, 1, ULLAGE_RETRY, -1, NULL, &error), INVALID_ARGUMENT, "-1");
    FAILS(ullage_consumer_settle(consumer, tokens, SIZE_MAX, 0, 0, NULL, &error), INVALID_ARGUMENT, "length");
    FAILS(ullage_consumer_settle_each(consumer, tokens, 2, (int32_t[]){ULLAGE_ACK, 7}, NULL, NULL, &error),
          INVALID_ARGUMENT, "7 is not an outcome");
    OK(ullage_consumer_settle(consumer, tokens, COUNT(tokens), ULLAGE_ACK, 0, &settled, &error));
    CHECK(settled == 1);
    OK(ullage_consumer_settle(consumer, &second, 1, ULLAGE_DEAD_LETTER, 0, &settled, &error));
    CHECK(settled == 0);

    OK(ullage_consumer_set(consumer, "drain_timeout_ms", "100", &error));
    FAILS(ullage_consumer_close(consumer, PATIENCE_MS, &error), DRAIN_TIMEOUT, "1 ");
    OK(ullage_consumer_settle(consumer, &first, 1, ULLAGE_ACK, 0, &settled, &error));
    CHECK(settled == 0 && committed() == 0 && stored("%DLQ%billing") == 0);
    ullage_consumer_free(consumer);
}

// What follows when "a" is acknowledged, "b" and "c" retried, "d" dead-lettered and "e" released.
static void check_mixed_outcomes(ullage_consumer_t *consumer) {
    OK(ullage_consumer_set(consumer, "batch_size", "1", &error));
    uint32_t attempts[5] = {0};
    for (int i = 0; i < 3; i++) {
        ullage_batch_t *batch = next_batch(consumer, 1);
        uint32_t attempt = attempts[ullage_batch_body(batch, 0).data[0] - 'a'] = ullage_batch_attempt(batch, 0);
        CHECK(same(ullage_batch_topic(batch, 0), "orders"));
        CHECK(same(ullage_batch_queue_topic(batch, 0), attempt == 2 ? "%RETRY%billing" : "orders"));
        check_table(batch, sizeof(ullage_batch_row_t), SIZE_MAX);
        acknowledge(consumer, batch);
    }
    CHECK(memcmp(attempts, (uint32_t[]){0, 2, 2, 0, 1}, sizeof attempts) == 0);
    end_consumer(consumer);
    CHECK(committed() == 5 && stored("%DLQ%billing") == 1);
}

static const int32_t mixed[] = {ULLAGE_ACK, ULLAGE_RETRY, ULLAGE_RETRY, ULLAGE_DEAD_LETTER, ULLAGE_RELEASE};
static const int64_t delays_ms[] = {0, 0, INT64_MAX, 0, 0};

static void one_call_settles_tokens_with_mixed_outcomes(void) {
    send_letters("abcde");
    ullage_consumer_t *consumer = new_consumer("batch_size=5\nbatch_wait_ms=60s");
    ullage_batch_t *batch = next_batch(consumer, 5);
    uint64_t tokens[5];
    size_t settled;
    for (size_t i = 0; i < 5; i++) {
        tokens[i] = ullage_batch_token(batch, i);
    }
    ullage_batch_free(batch);
    OK(ullage_consumer_settle_each(consumer, tokens, 5, mixed, delays_ms, &settled, &error));
    CHECK(settled == 5);
    check_mixed_outcomes(consumer);
}

static void one_call_settles_a_batch_with_mixed_outcomes(void) {
    send_letters("abcde");
    ullage_consumer_t *consumer = new_consumer("batch_size=5\nbatch_wait_ms=60s");
    ullage_batch_t *batch = next_batch(consumer, 5);
    for (size_t i = 1; i < 5; i++) {
        OK(ullage_batch_set_outcome(batch, i, mixed[i], delays_ms[i], &error));
    }
    acknowledge(consumer, batch);
    check_mixed_outcomes(consumer);
}

static void one_poll_takes_several_batches_within_the_limits(void) {
    send_letters("abcdefgh");
    ullage_consumer_t *consumer = new_consumer("batch_size=2\nbatch_wait_ms=60s\nconcurrency=3");
    AWAIT(stats_have(consumer, "\"held_messages\":8"));
    acknowledge(consumer, next_batch(consumer, 2));
    OK(ullage_consumer_set(consumer, "batch_size", "1", &error));
    size_t sizes[8], count;
    ullage_batch_t *first, *second, *none;
    OK(ullage_consumer_poll_several(consumer, 1, sizes, &count, &first, &error));
    CHECK(count == 1 && sizes[0] == 1 && same(ullage_batch_body(first, 0), "c"));
    OK(ullage_consumer_set(consumer, "batch_size", "2", &error));
    OK(ullage_consumer_poll_several(consumer, 8, sizes, &count, &second, &error));
    CHECK(count == 2 && sizes[0] == 2 && sizes[1] == 2 && ullage_batch_count(second) == 4);
    CHECK(same(ullage_batch_body(second, 0), "d") && same(ullage_batch_body(second, 3), "g"));
    OK(ullage_consumer_set(consumer, "batch_size", "1", &error));
    OK(ullage_consumer_poll_several(consumer, 8, sizes, &count, &none, &error));
    CHECK(count == 0 && none == NULL);
    acknowledge(consumer, first);
    acknowledge(consumer, second);
    expect_letters(consumer, "h");
    OK(ullage_consumer_close(consumer, PATIENCE_MS, &error));
    FAILS(ullage_consumer_poll_several(consumer, 8, sizes, &count, &none, &error), CLOSED, "closed");
    ullage_consumer_free(consumer);
}

static void a_chosen_delay_replaces_the_usual_one(void) {
    send_letters("a");
    ullage_consumer_t *consumer = new_consumer("ordering=queue\nretry_pause_ms=1h");
    ullage_batch_t *batch = next_batch(consumer, 1);
    OK(ullage_consumer_settle_batch(consumer, batch, ULLAGE_RETRY, 1, NULL, &error));
    ullage_batch_free(batch);
    expect_letters(consumer, "a");
    end_consumer(consumer);
}

static int32_t judge(void *user_data, ullage_batch_t *batch) {
    atomic_int *seen = user_data;
    ullage_batch_free(batch);
    char letter = ullage_batch_body(batch, 0).data[0];
    CHECK(++seen[letter - 'a'] == (int)ullage_batch_attempt(batch, 0));
    if (letter == 'a') {
        OK(ullage_batch_set_outcome(batch, 0, ULLAGE_DEAD_LETTER, 0, &error));
    }
    return letter == 'b' && seen[1] == 1 ? ULLAGE_ERROR_INVALID_OPTION : ULLAGE_ACK;
}

static void a_callback_decides_each_message_and_an_error_code_means_retry(void) {
    atomic_int seen[3] = {0};
    context_t second = {0};
    send_letters("abc");
    ullage_consumer_t *consumer = new_consumer("");
    OK(ullage_consumer_start(consumer, judge, seen, NULL, &error));
    FAILS(ullage_consumer_start(consumer, count_batch, &second, count_release, &error), INVALID_STATE, "already");
    CHECK(second.releases == 1);
    ullage_batch_t *batch;
    FAILS(ullage_consumer_poll(consumer, 0, &batch, &error), INVALID_STATE, "callback");
    AWAIT(seen[1] == 2 && committed() == 3);
    end_consumer(consumer);
    CHECK(seen[0] == 1 && seen[1] == 2 && seen[2] == 1 && stored("%DLQ%billing") == 1);
}

static bool has_option(ullage_consumer_t *consumer, const char *name, const char *expected) {
    char *value;
    OK(ullage_consumer_get(consumer, name, &value, &error));
    bool is_equal = strcmp(value, expected) == 0;
    ullage_string_free(value);
    return is_equal;
}

static void a_setter_refuses_a_value_out_of_range_and_keeps_the_old(void) {
    const struct {
        const char *name;
        int32_t (*set)(const ullage_consumer_t *, int64_t, ullage_error_t **);
        const char *value;
    } setters[] = {{"queue_max_messages", ullage_consumer_set_queue_max_messages, "11"},
                   {"queue_max_bytes", ullage_consumer_set_queue_max_bytes, "5000000000"},
                   {"queue_max_span", ullage_consumer_set_queue_max_span, "13"},
                   {"memory_budget_bytes", ullage_consumer_set_memory_budget_bytes, "1000000"},
                   {"concurrency", ullage_consumer_set_concurrency, "3"}};
    const int64_t bad[] = {0, -1, INT64_MIN, INT64_MAX};
    const double bad_rates[] = {-1, NAN, INFINITY, 1e-9, 1e300};
    ullage_consumer_t *consumer = new_idle_consumer("");
    for (size_t i = 0; i < COUNT(setters); i++) {
        OK(setters[i].set(consumer, atoll(setters[i].value), &error));
        for (size_t k = 0; k < COUNT(bad); k++) {
            FAILS(setters[i].set(consumer, bad[k], &error), INVALID_OPTION, setters[i].name);
        }
        CHECK(has_option(consumer, setters[i].name, setters[i].value));
    }
    OK(ullage_consumer_set_rate_limit_messages(consumer, 2.5, &error));
    for (size_t k = 0; k < COUNT(bad_rates); k++) {
        FAILS(ullage_consumer_set_rate_limit_messages(consumer, bad_rates[k], &error), INVALID_OPTION, "rate");
    }
    CHECK(has_option(consumer, "rate_limit_messages", "2.5"));
    char *metrics;
    OK(ullage_consumer_metrics(consumer, &metrics, &error));
    CHECK(contains(metrics, "} 1000000\n") && stats_have(consumer, "\"memory_budget_bytes\":1000000"));
    FAILS(ullage_consumer_set(consumer, "group", "other", &error), INVALID_OPTION, "while running");
    FAILS(ullage_consumer_subscribe(consumer, "a b", "*", &error), INVALID_TOPIC, "a b");
    FAILS(ullage_consumer_subscribe(consumer, "orders", "\xd2\xd1", &error), INVALID_ARGUMENT, "not UTF-8");
    FAILS(ullage_consumer_close(consumer, -1, &error), INVALID_ARGUMENT, "timeout_ms is -1");
    OK(ullage_consumer_close(consumer, INT64_MAX, &error));
    ullage_consumer_free(consumer);
}

static void options_load_from_a_file_and_mistakes_are_named(void) {
    ullage_config_t *config = ullage_config_new();
    ullage_consumer_t *consumer;
    char *value;
    const char file[] = "\xef\xbb\xbf# ours\r\nGroup = billing\r\nsecret_key=hush\r\n", wide[] = "\xff\xfeg\0=\0";
    OK(ullage_config_load(config, file, sizeof file - 1, &error));
    OK(ullage_config_get(config, "group", &value, &error));
    CHECK(contains(value, "billing"));
    OK(ullage_config_get(config, "secret_key", &value, &error));
    CHECK(contains(value, "***"));
    FAILS(ullage_config_load(config, wide, sizeof wide - 1, &error), INVALID_ARGUMENT, "not UTF-8");
    FAILS(ullage_config_set(config, "concurency", "1", &error), INVALID_OPTION, "did you mean concurrency");
    FAILS(ullage_config_set(config, "group", "a/b", &error), INVALID_GROUP, "a/b");
    FAILS(ullage_consumer_new(config, &consumer, &error), INVALID_OPTION, "name_servers is required");
    ullage_config_free(config);
}

static void each_scope_pauses_resumes_and_seeks(void) {
    const char *scopes[][2] = {{NULL, NULL}, {"orders", NULL}, {"orders", "broker-a"}};
    ullage_consumer_t *consumer = new_consumer("");
    AWAIT(assigned(consumer) == 1);
    for (size_t i = 0; i < COUNT(scopes); i++) {
        const char *topic = scopes[i][0], *broker = scopes[i][1], letter[] = {(char)('a' + i), 0};
        ullage_batch_t *batch;
        OK(ullage_consumer_pause(consumer, topic, broker, 0, &error));
        send_letters(letter);
        OK(ullage_consumer_poll(consumer, 100, &batch, &error));
        CHECK(batch == NULL && stats_have(consumer, "\"state\":\"paused\""));
        OK(ullage_consumer_resume(consumer, topic, broker, 0, &error));
        expect_letters(consumer, letter);
        OK(ullage_consumer_seek(consumer, topic, broker, 0, ULLAGE_SEEK_OFFSET, (int64_t)i, &error));
        expect_letters(consumer, letter);
    }
    OK(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_FIRST, 0, &error));
    expect_letters(consumer, "abc");
    OK(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_TIME, 1000, &error));
    expect_letters(consumer, "a");
    AWAIT(committed() == 1);
    OK(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_LAST, 0, &error));
    AWAIT(committed() == 3);
    FAILS(ullage_consumer_seek(consumer, NULL, NULL, 0, 0, 0, &error), INVALID_ARGUMENT, "position 0");
    FAILS(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_OFFSET, -1, &error), INVALID_ARGUMENT, "-1");
    FAILS(ullage_consumer_pause(consumer, "orders", "broker-a", -9, &error), INVALID_STATE, "not assigned");
    end_consumer(consumer);
}

static void an_sql_filter_applies_until_the_topic_is_dropped(void) {
    ullage_message_t messages[] = {order("a"), order("b")};
    messages[1].properties = (const char *[]){"amount", "20"};
    messages[1].property_count = 1;
    ullage_producer_t *producer = new_producer("");
    OK(ullage_producer_send(producer, messages, 2, NULL, &error));
    end_producer(producer);
    ullage_consumer_t *consumer = new_idle_consumer("");
    OK(ullage_consumer_subscribe_sql(consumer, "orders", "amount > 10", &error));
    expect_letters(consumer, "b");
    OK(ullage_consumer_unsubscribe(consumer, "orders", &error));
    AWAIT(assigned(consumer) == 0 && committed() == 2);
    FAILS(ullage_consumer_unsubscribe(consumer, "orders", &error), INVALID_STATE, "does not subscribe");
    end_consumer(consumer);
}

int main(int argc, char **argv) {
    RUN(the_usual_calls_work_in_the_usual_order);
    RUN(every_field_arrives_by_accessor_and_by_table);
    RUN(a_token_counts_once_and_freeing_settles_nothing);
    RUN(one_call_settles_tokens_with_mixed_outcomes);
    RUN(one_call_settles_a_batch_with_mixed_outcomes);
    RUN(one_poll_takes_several_batches_within_the_limits);
    RUN(a_chosen_delay_replaces_the_usual_one);
    RUN(a_callback_decides_each_message_and_an_error_code_means_retry);
    RUN(a_setter_refuses_a_value_out_of_range_and_keeps_the_old);
    RUN(options_load_from_a_file_and_mistakes_are_named);
    RUN(each_scope_pauses_resumes_and_seeks);
    RUN(an_sql_filter_applies_until_the_topic_is_dropped);
}
