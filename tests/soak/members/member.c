// A member of the fault run: member TOPIC OPTION=VALUE... tests/soak/programs.py says what it does.
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ullage.h>

#define VIEW(view) (int)(view).size, (view).data

static ullage_error_t *error;

static void check(int32_t code) {
    if (code == ULLAGE_OK) return;
    fprintf(stderr, "%s\n", ullage_error_message(error));
    exit(1);
}

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int32_t handle(void *unused, ullage_batch_t *batch) {
    (void)unused;
    int64_t start_us = now_us();
    ullage_view_t keys = ullage_batch_keys(batch, 0), broker = ullage_batch_broker(batch, 0);
    ullage_view_t topic = ullage_batch_queue_topic(batch, 0);
    bool fails = ullage_batch_attempt(batch, 0) == 1 && keys.size >= 2 && !memcmp(keys.data + keys.size - 2, "00", 2);
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    printf("{\"event\":\"message\",\"start_us\":%" PRId64 ",\"end_us\":%" PRId64 ",\"topic\":\"%.*s\","
           "\"broker\":\"%.*s\",\"queue\":%" PRId32 ",\"offset\":%" PRId64 ",\"keys\":\"%.*s\",\"outcome\":\"%s\"}\n",
           start_us, now_us(), VIEW(topic), VIEW(broker), ullage_batch_queue_id(batch, 0),
           ullage_batch_offset(batch, 0), VIEW(keys), fails ? "Retry" : "Ack");
    return fails ? ULLAGE_RETRY : ULLAGE_ACK;
}

static void note(void *unused, ullage_event_t *event) {
    (void)unused;
    fprintf(stderr, "%" PRId64 " %s\n", now_us(), ullage_event_text(event));
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    ullage_config_t *config = ullage_config_new();
    for (int at = 2; at < argc; at++) check(ullage_config_load(config, argv[at], strlen(argv[at]), &error));
    ullage_consumer_t *consumer;
    check(ullage_consumer_new(config, &consumer, &error));
    check(ullage_consumer_on_event(consumer, note, NULL, NULL, &error));
    check(ullage_consumer_start(consumer, handle, NULL, NULL, &error));
    check(ullage_consumer_subscribe(consumer, argv[1], "*", &error));
    puts("{\"event\":\"started\"}");
    while (getchar() != EOF) continue;
    check(ullage_consumer_close(consumer, 60000, &error));
    ullage_consumer_free(consumer);
    ullage_config_free(config);
    return 0;
}
