// Checks and fixtures of the C tests.

#ifndef SUPPORT_H
#define SUPPORT_H

#define _GNU_SOURCE

#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include <ullage_mock.h>

// Long enough for Valgrind on a busy machine. No passing test waits it out.
#define PATIENCE_MS 60000
#define COUNT(array) (sizeof(array) / sizeof *(array))

// Where each call under OK or FAILS puts its error.
static _Thread_local ullage_error_t *error;

static inline void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\n  last error: %d %s\n", file, line, what, ullage_error_code(error),
            ullage_error_message(error));
    VALGRIND_CLO_CHANGE("--leak-check=no");
    _exit(1);
}

static inline bool failed_with(int32_t returned, int32_t code, const char *words) {
    if (returned != code || ullage_error_code(error) != code || !strstr(ullage_error_message(error), words)) {
        return false;
    }
    ullage_error_free(error);
    error = NULL;
    return true;
}

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == ULLAGE_OK && error == NULL)
#define FAILS(call, code, words) CHECK(failed_with(call, ULLAGE_ERROR_##code, words))
#define AWAIT(condition)                                                             \
    for (time_t limit = time(NULL) + PATIENCE_MS / 1000; !(condition); usleep(2000)) \
    time(NULL) < limit ? (void)0 : fail(__FILE__, __LINE__, "waiting for " #condition)
// Runs a test on a mock cluster of its own, unless the arguments name another test.
#define RUN(test) run(#test, test, argc > 1 ? argv[1] : "")

// One broker, with the topic "orders" of one queue.
static ullage_mock_t *mock;

static inline void run(const char *name, void (*test)(void), const char *wanted) {
    if (!strstr(name, wanted)) {
        return;
    }
    printf("%s\n", name);
    fflush(stdout);
    int64_t delay_ms = 10;
    ullage_mock_options_t options = {
        .struct_size = sizeof options, .delay_levels_ms = &delay_ms, .delay_level_count = 1};
    OK(ullage_mock_new(&options, &mock, &error));
    OK(ullage_mock_create_topic(mock, "orders", 1, &error));
    test();
    ullage_mock_free(mock);
    mock = NULL;
}

static inline bool same_bytes(ullage_view_t view, const void *bytes, size_t size) {
    return view.data != NULL && view.size == size && memcmp(view.data, bytes, size) == 0;
}

static inline bool same(ullage_view_t view, const char *text) {
    return same_bytes(view, text, strlen(text));
}

static inline bool same_span(const char *table, ullage_span_t span, ullage_view_t view) {
    return same_bytes(view, table + span.start, span.size);
}

// Frees the string.
static inline bool contains(char *string, const char *words) {
    bool found = strstr(string, words) != NULL;
    ullage_string_free(string);
    return found;
}

static inline bool is_readable(int descriptor, int timeout_ms) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static inline int entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory)) {
        count++;
    }
    closedir(directory);
    return count;
}

static inline ullage_config_t *new_config(const char *properties) {
    const char *usual = "group=billing\nfrom=first\nclient_ip=127.0.0.1\nrequest_timeout_ms=30s\n"
                        "send_timeout_ms=60s\ndrain_timeout_ms=60s\ncommit_interval_ms=10\n";
    ullage_config_t *config = ullage_config_new();
    OK(ullage_config_set(config, "name_servers", ullage_mock_name_servers(mock), &error));
    OK(ullage_config_load(config, usual, strlen(usual), &error));
    OK(ullage_config_load(config, properties, strlen(properties), &error));
    return config;
}

static inline ullage_consumer_t *new_idle_consumer(const char *properties) {
    ullage_config_t *config = new_config(properties);
    ullage_consumer_t *consumer;
    OK(ullage_consumer_new(config, &consumer, &error));
    ullage_config_free(config);
    return consumer;
}

static inline ullage_consumer_t *new_consumer(const char *properties) {
    ullage_consumer_t *consumer = new_idle_consumer(properties);
    OK(ullage_consumer_subscribe(consumer, "orders", "*", &error));
    return consumer;
}

static inline void end_consumer(ullage_consumer_t *consumer) {
    OK(ullage_consumer_close(consumer, PATIENCE_MS, &error));
    ullage_consumer_free(consumer);
}

static inline ullage_producer_t *new_producer(const char *properties) {
    ullage_config_t *config = new_config(properties);
    ullage_producer_t *producer;
    OK(ullage_producer_new(config, &producer, &error));
    ullage_config_free(config);
    return producer;
}

static inline ullage_admin_t *new_admin(void) {
    ullage_config_t *config = new_config("");
    ullage_admin_t *admin;
    OK(ullage_admin_new(config, &admin, &error));
    ullage_config_free(config);
    return admin;
}

static inline ullage_reader_t *new_reader(const char *properties) {
    ullage_config_t *config = new_config(properties);
    ullage_reader_t *reader;
    OK(ullage_reader_new(config, &reader, &error));
    ullage_config_free(config);
    return reader;
}

static inline void end_producer(ullage_producer_t *producer) {
    OK(ullage_producer_close(producer, PATIENCE_MS, &error));
    ullage_producer_free(producer);
}

static inline ullage_message_t order(const char *body) {
    return (ullage_message_t){
        .struct_size = sizeof(ullage_message_t), .topic = "orders", .body = body, .body_size = strlen(body)};
}

// Sends one batch with a message for each letter.
static inline void send_letters(const char *letters) {
    size_t count = strlen(letters);
    ullage_message_t *messages = calloc(count, sizeof *messages);
    for (size_t i = 0; i < count; i++) {
        messages[i] = order(letters + i);
        messages[i].body_size = 1;
    }
    ullage_producer_t *producer = new_producer("");
    OK(ullage_producer_send(producer, messages, count, NULL, &error));
    end_producer(producer);
    free(messages);
}

static inline ullage_batch_t *next_batch(ullage_consumer_t *consumer, size_t count) {
    ullage_batch_t *batch;
    OK(ullage_consumer_poll(consumer, PATIENCE_MS, &batch, &error));
    CHECK(ullage_batch_count(batch) == count);
    return batch;
}

static inline void acknowledge(ullage_consumer_t *consumer, ullage_batch_t *batch) {
    size_t settled;
    OK(ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, &settled, &error));
    CHECK(settled == ullage_batch_count(batch));
    ullage_batch_free(batch);
}

// Receives and acknowledges these messages, in this order.
static inline void expect_letters(ullage_consumer_t *consumer, const char *letters) {
    for (; *letters; letters++) {
        ullage_batch_t *batch = next_batch(consumer, 1);
        CHECK(same_bytes(ullage_batch_body(batch, 0), letters, 1));
        acknowledge(consumer, batch);
    }
}

static inline ullage_event_t *next_event(ullage_consumer_t *consumer, int32_t kind) {
    for (;;) {
        ullage_event_t *event;
        OK(ullage_consumer_poll_event(consumer, PATIENCE_MS, &event, &error));
        CHECK(event != NULL);
        if (ullage_event_kind(event) == kind) {
            return event;
        }
        ullage_event_free(event);
    }
}

static inline size_t assigned(ullage_consumer_t *consumer) {
    ullage_queues_t *queues;
    OK(ullage_consumer_assignment(consumer, &queues, &error));
    size_t count = ullage_queues_count(queues);
    ullage_queues_free(queues);
    return count;
}

static inline bool stats_have(ullage_consumer_t *consumer, const char *words) {
    char *json;
    OK(ullage_consumer_stats(consumer, &json, &error));
    return contains(json, words);
}

static inline int64_t committed(void) {
    int64_t offset;
    OK(ullage_mock_committed_offset(mock, "billing", "orders", "broker-a", 0, &offset, &error));
    return offset;
}

static inline uint64_t stored(const char *topic) {
    uint64_t count;
    OK(ullage_mock_message_count(mock, topic, &count, &error));
    return count;
}

// The user data of most callbacks.
typedef struct {
    ullage_consumer_t *consumer;
    ullage_producer_t *producer;
    atomic_int calls, releases, may_return;
} context_t;

static inline void count_release(void *user_data) {
    ((context_t *)user_data)->releases++;
}

static inline int32_t count_batch(void *user_data, ullage_batch_t *batch) {
    context_t *context = user_data;
    CHECK(context->releases == 0);
    context->calls += (int)ullage_batch_count(batch);
    return ULLAGE_ACK;
}

static inline void count_event(void *user_data, ullage_event_t *event) {
    CHECK(event != NULL);
    ((context_t *)user_data)->calls++;
}

static inline void count_results(void *user_data, const ullage_results_t *results) {
    ((context_t *)user_data)->calls += (int)ullage_results_count(results);
}

static inline int32_t commit_check(void *user_data, ullage_batch_t *check) {
    ((context_t *)user_data)->calls += (int)ullage_batch_count(check);
    return ULLAGE_TRANSACTION_COMMIT;
}

// Each pair of hooks passes the user data on as its state.
static inline void *mark_sending(void *user_data, const ullage_sending_t *sending) {
    CHECK(ullage_sending_topic(sending).size && ullage_sending_body(sending).size);
    CHECK(same(ullage_sending_tags(sending), "") && same(ullage_sending_keys(sending), ""));
    OK(ullage_sending_set_property(sending, "hooked", "yes", &error));
    return user_data;
}

static inline void count_sent(void *user_data, void *state, ullage_view_t id, const ullage_error_t *failure) {
    CHECK(state == user_data && !(failure && id.size));
    ((context_t *)user_data)->calls++;
}

static inline void *see_batch(void *user_data, const ullage_batch_t *batch) {
    CHECK(ullage_batch_count(batch) > 0);
    return user_data;
}

static inline void count_handled(void *user_data, void *state, int32_t outcome) {
    CHECK(state == user_data && outcome == ULLAGE_ACK);
    ((context_t *)user_data)->calls++;
}

#endif
