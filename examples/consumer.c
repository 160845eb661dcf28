// Joins a consumer group and prints a line of JSON for each message.
//
//   cc examples/consumer.c $(pkg-config --cflags --libs ullage) -o consumer
//   ./consumer 127.0.0.1:9876 billing orders from=first concurrency=8
//
// While it runs, type a live option, such as queue_max_messages=500, or "stats". Ctrl-C closes it.

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ullage.h>

#include "terminal.h"

// Reports a failure and frees its error. Returns whether the call succeeded.
static bool succeeded(int32_t code, ullage_error_t **error) {
    if (code != ULLAGE_OK) {
        fprintf(stderr, "error: %s\n", ullage_error_message(*error));
        ullage_error_free(*error);
        *error = NULL;
    }
    return code == ULLAGE_OK;
}

// A body is any bytes, so it is shown by its length and zlib's CRC-32.
static uint32_t checksum(ullage_view_t bytes) {
    uint32_t crc = UINT32_MAX;
    for (size_t at = 0; at < bytes.size; at++) {
        crc ^= (unsigned char)bytes.data[at];
        for (int bit = 0; bit < 8; bit++) {
            crc = crc & 1 ? crc >> 1 ^ 0xEDB88320 : crc >> 1;
        }
    }
    return ~crc;
}

static void print_text(const char *name, ullage_view_t text) {
    printf("\"%s\":\"", name);
    for (size_t at = 0; at < text.size; at++) {
        unsigned char byte = (unsigned char)text.data[at];
        if (byte < ' ' || byte == 0x7F || byte == '"' || byte == '\\') {
            printf("\\u%04x", byte);
        } else {
            putchar(byte);
        }
    }
    printf("\",");
}

// Runs on several threads at once.
static int32_t on_batch(void *user_data, ullage_batch_t *batch) {
    (void)user_data;
    for (size_t i = 0; i < ullage_batch_count(batch); i++) {
        ullage_view_t body = ullage_batch_body(batch, i);
        uint32_t crc = checksum(body);
        flockfile(stdout);
        putchar('{');
        print_text("tags", ullage_batch_tags(batch, i));
        print_text("keys", ullage_batch_keys(batch, i));
        print_text("broker", ullage_batch_broker(batch, i));
        printf("\"queue\":%" PRId32 ",\"offset\":%" PRId64 ",\"length\":%zu,\"crc32\":%" PRIu32 "}\n",
               ullage_batch_queue_id(batch, i), ullage_batch_offset(batch, i), body.size, crc);
        funlockfile(stdout);
    }
    // Acknowledge only what has been written. Otherwise give the messages back, and stop.
    if (fflush(stdout) != 0 || ferror(stdout)) {
        ask_to_stop();
        return ULLAGE_RELEASE;
    }
    return ULLAGE_ACK;
}

static void on_event(void *user_data, ullage_event_t *event) {
    (void)user_data;
    fprintf(stderr, "%s\n", ullage_event_text(event));
}

// Ends "name=value" after its name, and returns its value.
static const char *split(char *option) {
    char *equals = strchr(option, '=');
    if (equals == NULL) {
        return "";
    }
    *equals = '\0';
    return equals + 1;
}

static void obey(ullage_consumer_t *consumer, char *line) {
    ullage_error_t *error = NULL;
    char *stats;
    if (strcmp(line, "stats") != 0) {
        // The main thresholds have typed setters too, such as ullage_consumer_set_queue_max_messages.
        const char *value = split(line);
        if (succeeded(ullage_consumer_set(consumer, line, value, &error), &error)) {
            fprintf(stderr, "%s is set\n", line);
        }
    } else if (succeeded(ullage_consumer_stats(consumer, &stats, &error), &error)) {
        fprintf(stderr, "%s\n", stats);
        ullage_string_free(stats);
    }
}

// Obeys lines of input until a signal comes.
static void serve(ullage_consumer_t *consumer) {
    char line[1024];
    size_t size = 0;
    for (int next = next_input(); next != EOF; next = next_input()) {
        if (next != '\n' && next != '\r') {
            if (size < sizeof line) {
                line[size++] = (char)next;
            }
        } else if (size == sizeof line) {
            fprintf(stderr, "error: the line is too long\n");
            size = 0;
        } else if (size > 0) {
            line[size] = '\0';
            obey(consumer, line);
            size = 0;
        }
    }
}

static ullage_consumer_t *new_consumer(int argc, char **argv) {
    ullage_error_t *error = NULL;
    ullage_consumer_t *consumer = NULL;
    ullage_config_t *config = ullage_config_new();
    bool ok = succeeded(ullage_config_set(config, "name_servers", argv[1], &error), &error) &&
              succeeded(ullage_config_set(config, "group", argv[2], &error), &error);
    for (int i = 4; ok && i < argc; i++) {
        const char *value = split(argv[i]);
        ok = succeeded(ullage_config_set(config, argv[i], value, &error), &error);
    }
    if (ok) {
        succeeded(ullage_consumer_new(config, &consumer, &error), &error);
    }
    ullage_config_free(config);
    return consumer;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: %s NAME_SERVERS GROUP TOPIC [name=value]...\n", argv[0]);
        return 2;
    }
    if (!catch_stop()) {
        fprintf(stderr, "error: signals cannot be caught\n");
        return EXIT_FAILURE;
    }

    ullage_error_t *error = NULL;
    ullage_consumer_t *consumer = new_consumer(argc, argv);
    bool ok = consumer != NULL &&
              succeeded(ullage_consumer_on_event(consumer, on_event, NULL, NULL, &error), &error) &&
              succeeded(ullage_consumer_start(consumer, on_batch, NULL, NULL, &error), &error) &&
              succeeded(ullage_consumer_subscribe(consumer, argv[3], "*", &error), &error);
    if (ok) {
        serve(consumer);
        // Finishes the messages in hand, commits, and hands the queues to the other members.
        ok = succeeded(ullage_consumer_close(consumer, 10000, &error), &error);
    }
    ullage_consumer_free(consumer);
    if (ferror(stdout)) {
        fprintf(stderr, "error: the output could not be written\n");
        return EXIT_FAILURE;
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
