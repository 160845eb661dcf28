// ullage from C. It carries out one task of those that README.md describes.
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ullage.h>

#define MEMBERS_MAX 64
#define NUMBER_DIGITS 12

static ullage_config_t *config;
static ullage_error_t *error;
static char *topics, *sql, *tags = "*";
static uint64_t messages, members = 1, queues, size, rate, callers, failing_every;

static sem_t finished;
static atomic_uint_fast64_t seen, checksum, bytes;
static pthread_once_t began = PTHREAD_ONCE_INIT;
static int64_t first_us, began_ns, began_cpu_ns, *delays_ns;

// These are there only where lock_sampler.c is linked in.
__attribute__((weak)) void begin_sampling(ullage_consumer_t *consumer);
__attribute__((weak)) void end_sampling(void);

static void fail(const char *cause) {
    fprintf(stderr, "%s\n", cause);
    exit(1);
}

static void check(int32_t code) {
    if (code != ULLAGE_OK) fail(ullage_error_message(error));
}

static int64_t now_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void sleep_until(int64_t time_ns) {
    struct timespec time = {time_ns / 1000000000, time_ns % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static void begin(void) {
    first_us = now_ns(CLOCK_REALTIME) / 1000;
    began_ns = now_ns(CLOCK_MONOTONIC);
    began_cpu_ns = now_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static void count(uint64_t more) {
    uint64_t before = atomic_fetch_add(&seen, more);
    if (before < messages && before + more >= messages) sem_post(&finished);
}

static void report(void) {
    sem_wait(&finished);
    double seconds = (now_ns(CLOCK_MONOTONIC) - began_ns) / 1e9;
    double cpu_seconds = (now_ns(CLOCK_PROCESS_CPUTIME_ID) - began_cpu_ns) / 1e9;
    printf("{\"messages\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"checksum\":%" PRIu64 ",\"first_us\":%" PRId64
           ",\"seconds\":%f,\"cpu_seconds\":%f,\"delays_ns\":[",
           (uint64_t)seen, (uint64_t)bytes, (uint64_t)checksum, first_us, seconds, cpu_seconds);
    for (uint64_t i = 0; delays_ns && i < messages; i++) printf("%s%" PRId64, i ? "," : "", delays_ns[i]);
    putchar(']');
    if (end_sampling) end_sampling();
    puts("}");
    fflush(stdout);
    getchar();
}

static int32_t on_batch(void *unused, ullage_batch_t *batch) {
    (void)unused;
    pthread_once(&began, begin);
    size_t length = ullage_batch_count(batch);
    uint64_t sum = 0, body_bytes = 0;
    for (size_t i = 0; i < length; i++) {
        ullage_view_t body = ullage_batch_body(batch, i);
        sum += (uint64_t)(ullage_batch_queue_id(batch, i) + 1) * (uint64_t)(ullage_batch_offset(batch, i) + 1);
        body_bytes += body.size;
        if (delays_ns) {
            char *rest;
            uint64_t index = strtoull(body.data, &rest, 10);
            if (index < messages) delays_ns[index] = now_ns(CLOCK_MONOTONIC) - strtoll(rest, NULL, 10);
        }
    }
    checksum += sum;
    bytes += body_bytes;
    count(length);
    return ULLAGE_ACK;
}

// A retry has another queue and offset, so the checksum comes from the body.
static int32_t on_message_that_may_fail(void *unused, ullage_batch_t *batch) {
    (void)unused;
    pthread_once(&began, begin);
    if (ullage_batch_attempt(batch, 0) == 1 && ullage_batch_offset(batch, 0) % failing_every == 0) return ULLAGE_RETRY;
    ullage_view_t body = ullage_batch_body(batch, 0);
    char number[NUMBER_DIGITS + 1] = {0};
    checksum += strtoull(memcpy(number, body.data, NUMBER_DIGITS), NULL, 10);
    bytes += body.size;
    count(1);
    return ULLAGE_ACK;
}

static void on_results(void *unused, const ullage_results_t *results) {
    (void)unused;
    size_t length = ullage_results_count(results);
    for (size_t i = 0; i < length; i++) {
        const ullage_error_t *failure = ullage_results_error(results, i);
        if (failure) fail(ullage_error_message(failure));
    }
    count(length);
}

static ullage_consumer_t *join(ullage_batch_callback_t handler) {
    ullage_consumer_t *consumer;
    check(ullage_consumer_new(config, &consumer, &error));
    if (begin_sampling) begin_sampling(consumer);
    if (members > 1) check(ullage_consumer_pause(consumer, NULL, NULL, 0, &error));
    check(ullage_consumer_start(consumer, handler, NULL, NULL, &error));
    char *list = strdup(topics), *rest = list;
    while (rest) {
        const char *topic = strsep(&rest, ",");
        check(sql ? ullage_consumer_subscribe_sql(consumer, topic, sql, &error)
                  : ullage_consumer_subscribe(consumer, topic, tags, &error));
    }
    free(list);
    return consumer;
}

static size_t share(const ullage_consumer_t *consumer) {
    ullage_queues_t *owned;
    check(ullage_consumer_assignment(consumer, &owned, &error));
    size_t length = ullage_queues_count(owned);
    ullage_queues_free(owned);
    return length;
}

static void drain(void) {
    ullage_consumer_t *group[MEMBERS_MAX];
    for (uint64_t i = 0; i < members; i++) group[i] = join(failing_every ? on_message_that_may_fail : on_batch);
    if (members > 1) {
        for (uint64_t i = 0; i < members; i++)
            while (share(group[i]) != queues / members) sleep_until(now_ns(CLOCK_MONOTONIC) + 10000000);
        for (uint64_t i = 0; i < members; i++) check(ullage_consumer_resume(group[i], NULL, NULL, 0, &error));
    }
    report();
    for (uint64_t i = 0; i < members; i++) ullage_consumer_free(group[i]);
}

static void send_all(bool timed) {
    ullage_producer_t *producer;
    char *body = calloc(size, 1);
    ullage_message_t message = {.struct_size = sizeof message, .topic = topics, .body = body, .body_size = size};
    check(ullage_producer_new(config, &producer, &error));
    if (timed) {
        int64_t start_ns = now_ns(CLOCK_MONOTONIC);
        for (uint64_t i = 0; i < messages; i++) {
            sleep_until(start_ns + (int64_t)(i * 1000000000 / rate));
            snprintf(body, size, "%" PRIu64 " %" PRId64 " ", i, now_ns(CLOCK_MONOTONIC));
            check(ullage_producer_send(producer, &message, 1, NULL, &error));
        }
    } else {
        check(ullage_producer_on_results(producer, on_results, NULL, NULL, &error));
        check(ullage_producer_send(producer, &message, 1, NULL, &error));
        begin();
        for (uint64_t i = 0; i < messages; i++)
            check(ullage_producer_send_async(producer, &message, 1, i, 30000, &error));
    }
    report();
    ullage_producer_free(producer);
    free(body);
}

static void latency(void) {
    delays_ns = calloc(messages, sizeof *delays_ns);
    ullage_consumer_t *consumer = join(on_batch);
    send_all(true);
    ullage_consumer_free(consumer);
}

// It is also built on the headers of earlier commits, to compare drains.
#ifdef ULLAGE_TRANSACTION_COMMIT
static ullage_producer_t *shared_producer;
static void (*make_call)(const ullage_message_t *);
static atomic_uint_fast64_t calls_begun;

static int32_t on_check(void *unused, ullage_batch_t *half) {
    (void)unused, (void)half;
    return ULLAGE_TRANSACTION_COMMIT;
}

static void transact(const ullage_message_t *message) {
    uint64_t transaction;
    check(ullage_producer_begin_transaction(shared_producer, message, &transaction, NULL, &error));
    check(ullage_producer_end_transaction(shared_producer, transaction, ULLAGE_TRANSACTION_COMMIT, &error));
}

static int32_t on_request(void *unused, ullage_batch_t *batch) {
    (void)unused;
    ullage_view_t body = ullage_batch_body(batch, 0);
    ullage_message_t reply = {.struct_size = sizeof reply, .body = body.data, .body_size = body.size};
    check(ullage_producer_reply(shared_producer, batch, 0, &reply, NULL, &error));
    return ULLAGE_ACK;
}

static void request(const ullage_message_t *message) {
    ullage_batch_t *reply;
    check(ullage_producer_request(shared_producer, message, 30000, &reply, &error));
    ullage_batch_free(reply);
}

static void send_and_wait(const ullage_message_t *message) {
    check(ullage_producer_send(shared_producer, message, 1, NULL, &error));
}

static void *keep_calling(void *message) {
    for (; calls_begun++ < messages; count(1)) make_call(message);
    return NULL;
}

static void call_on_threads(const char *task) {
    bool is_transaction = !strcmp(task, "transact"), is_request = !strcmp(task, "request");
    char *body = calloc(size, 1);
    ullage_message_t message = {.struct_size = sizeof message, .topic = topics, .body = body, .body_size = size};
    if (is_transaction) check(ullage_config_set(config, "transaction_topics", topics, &error));
    check(ullage_producer_new(config, &shared_producer, &error));
    if (is_transaction) check(ullage_producer_on_check(shared_producer, on_check, NULL, NULL, &error));
    ullage_consumer_t *responder = is_request ? join(on_request) : NULL;
    make_call = is_transaction ? transact : is_request ? request : send_and_wait;
    make_call(&message);
    begin();
    pthread_t *threads = calloc(callers, sizeof *threads);
    for (uint64_t i = 0; i < callers; i++) pthread_create(&threads[i], NULL, keep_calling, &message);
    report();
    for (uint64_t i = 0; i < callers; i++) pthread_join(threads[i], NULL);
    ullage_consumer_free(responder);
    ullage_producer_free(shared_producer);
    free(threads);
    free(body);
}
#else
static void call_on_threads(const char *task) {
    (void)task;
    fail("this library is too old for the task");
}
#endif

static void set(const char *name, char *value) {
    if (!value) fail("a setting is written as name=value");
    uint64_t number = strtoull(value, NULL, 10);
    if (!strcmp(name, "topics")) topics = value;
    else if (!strcmp(name, "messages")) messages = number;
    else if (!strcmp(name, "tags")) tags = value;
    else if (!strcmp(name, "sql")) sql = value;
    else if (!strcmp(name, "members")) members = number;
    else if (!strcmp(name, "queues")) queues = number;
    else if (!strcmp(name, "size")) size = number;
    else if (!strcmp(name, "rate")) rate = number;
    else if (!strcmp(name, "callers")) callers = number;
    else if (!strcmp(name, "failing_every")) failing_every = number;
    else check(ullage_config_set(config, name, value, &error));
}

int main(void) {
    static char line[1 << 16];
    if (!fgets(line, sizeof line, stdin)) return 0;
    sem_init(&finished, 0, 0);
    config = ullage_config_new();
    check(ullage_config_set(config, "client_ip", "127.0.0.1", &error));
    check(ullage_config_set(config, "from", "first", &error));
    const char *task = strtok(line, " \n");
    for (char *value; (value = strtok(NULL, " \n"));) {
        const char *name = strsep(&value, "=");
        set(name, value);
    }
    if (!task || !topics || !messages || !members || members > MEMBERS_MAX) fail("the task is incomplete");
    if (!strcmp(task, "drain")) drain();
    else if (!strcmp(task, "send")) send_all(false);
    else if (!strcmp(task, "latency") && rate) latency();
    else if (!strcmp(task, "transact") && callers) call_on_threads(task);
    else if (!strcmp(task, "request") && callers) call_on_threads(task);
    else if (!strcmp(task, "send_sync") && callers) call_on_threads(task);
    else fail("the tasks are drain, send, send_sync, latency, transact and request");
    ullage_config_free(config);
    return 0;
}
