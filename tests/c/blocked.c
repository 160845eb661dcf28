// blocked OPTIONS TOPIC all|first: a consumer whose handler blocks, on all messages or on each queue's first.
//
// A line of input "NAME NUMBER" calls that threshold's setter. Each line is answered with a line of JSON.
// At the end of the input the handlers return.

#include "support.h"

#include <linux/tcp.h>
#include <netinet/in.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int handled;

static int32_t block(void *user_data, ullage_batch_t *batch) {
    handled++;
    if (strcmp(user_data, "all") == 0 || ullage_batch_offset(batch, 0) == 0) {
        pthread_rwlock_rdlock(&gate);
        pthread_rwlock_unlock(&gate);
    }
    return ULLAGE_ACK;
}

// The kernel's count, so that the library is not its own witness.
static unsigned long long received_bytes(void) {
    unsigned long long sum = 0;
    for (int descriptor = 0; descriptor < 64; descriptor++) {
        struct tcp_info info;
        socklen_t size = sizeof info;
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
            sum += info.tcpi_bytes_received;
        }
    }
    return sum;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    ullage_consumer_t *consumer;
    ullage_config_t *config = ullage_config_new();
    OK(ullage_config_load(config, argv[1], strlen(argv[1]), &error));
    OK(ullage_consumer_new(config, &consumer, &error));
    ullage_config_free(config);
    pthread_rwlock_wrlock(&gate);
    OK(ullage_consumer_start(consumer, block, argv[3], NULL, &error));
    OK(ullage_consumer_subscribe(consumer, argv[2], "*", &error));

    char line[100], *stats;
    long long value;
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "queue_max_messages %lld", &value) == 1) {
            OK(ullage_consumer_set_queue_max_messages(consumer, value, &error));
        } else if (sscanf(line, "queue_max_bytes %lld", &value) == 1) {
            OK(ullage_consumer_set_queue_max_bytes(consumer, value, &error));
        } else if (sscanf(line, "queue_max_span %lld", &value) == 1) {
            OK(ullage_consumer_set_queue_max_span(consumer, value, &error));
        }
        OK(ullage_consumer_stats(consumer, &stats, &error));
        printf("{\"handled\":%d,\"received_bytes\":%llu,\"stats\":%s}\n", handled, received_bytes(), stats);
        fflush(stdout);
        ullage_string_free(stats);
    }
    pthread_rwlock_unlock(&gate);
    end_consumer(consumer);
}
