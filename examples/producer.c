// Sends each line of input as a message, without waiting for the one before, and reports each that fails.
//
//   cc examples/producer.c $(pkg-config --cflags --libs ullage) -o producer
//   seq 1000 | ./producer 127.0.0.1:9876 orders

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include <ullage.h>

static atomic_ulong stored, unsent;

static void on_results(void *user_data, const ullage_results_t *results) {
    (void)user_data;
    for (size_t i = 0; i < ullage_results_count(results); i++) {
        const ullage_error_t *error = ullage_results_error(results, i);
        if (error) {
            fprintf(stderr, "line %" PRIu64 " %s stored: %s\n", ullage_results_tag(results, i),
                    ullage_error_possibly_stored(error) ? "may not be" : "is not", ullage_error_message(error));
        }
        ++*(error ? &unsent : &stored);
    }
}

// Reads a line with its end, and returns its size, which is more than `capacity` if it did not fit.
static size_t read_line(char *line, size_t capacity) {
    size_t size = 0;
    for (int next = 0; next != '\n' && (next = getchar()) != EOF; size++) {
        if (size < capacity) {
            line[size] = (char)next;
        }
    }
    return size;
}

static int32_t send_lines(ullage_producer_t *producer, const char *topic, ullage_error_t **error) {
    static char line[4 << 20];
    size_t size;
    int32_t code = ULLAGE_OK;
    for (uint64_t number = 1; code == ULLAGE_OK && (size = read_line(line, sizeof line)) > 0; number++) {
        if (size > sizeof line) {
            fprintf(stderr, "line %" PRIu64 " is not stored: it is too long\n", number);
            unsent++;
            continue;
        }
        size -= line[size - 1] == '\n';
        size -= size > 0 && line[size - 1] == '\r';
        ullage_message_t message = {
            .struct_size = sizeof message, .topic = topic, .body = line, .body_size = size};
        // Brokers take no empty body. When the send buffer is full, the call waits for room.
        code = size ? ullage_producer_send_async(producer, &message, 1, number, 60000, error) : ULLAGE_OK;
    }
    return code;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s NAME_SERVERS TOPIC <LINES\n", argv[0]);
        return 2;
    }
    ullage_config_t *config = ullage_config_new();
    ullage_producer_t *producer = NULL;
    ullage_error_t *error = NULL;
    bool failed = ullage_config_set(config, "name_servers", argv[1], &error) ||
                  ullage_producer_new(config, &producer, &error) ||
                  ullage_producer_on_results(producer, on_results, NULL, NULL, &error) ||
                  send_lines(producer, argv[2], &error) || ullage_producer_close(producer, 60000, &error);
    if (failed) {
        fprintf(stderr, "error: %s\n", ullage_error_message(error));
    }
    ullage_error_free(error);
    // Once this returns, the callback has had a result for every send.
    ullage_producer_free(producer);
    ullage_config_free(config);
    printf("%lu stored, %lu failed\n", stored, unsent);
    return failed || unsent > 0 || ferror(stdin);
}
