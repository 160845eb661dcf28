// Consumes inside the program's own epoll loop, with no callback. Ctrl-C closes it.
//
//   cc examples/epoll_consumer.c $(pkg-config --cflags --libs ullage) -o epoll_consumer
//   ./epoll_consumer 127.0.0.1:9876 billing orders

#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <ullage.h>

static void expect(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

static void watch(int epoll, int descriptor, uint32_t mode) {
    struct epoll_event wanted = {.events = EPOLLIN | mode, .data.fd = descriptor};
    expect(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &wanted) == 0, "epoll_ctl");
}

// Takes the events and one batch, without waiting. While there is more, the descriptor stays readable.
static int32_t serve(ullage_consumer_t *consumer, ullage_error_t **error) {
    ullage_event_t *event;
    while (ullage_consumer_poll_event(consumer, 0, &event, NULL) == ULLAGE_OK && event) {
        fprintf(stderr, "%s\n", ullage_event_text(event));
        ullage_consumer_answer(consumer, event, NULL);
        ullage_event_free(event);
    }
    ullage_batch_t *batch;
    int32_t code = ullage_consumer_poll(consumer, 0, &batch, error);
    if (batch) {
        for (size_t i = 0; i < ullage_batch_count(batch); i++) {
            printf("%zu bytes at offset %" PRId64 "\n", ullage_batch_body(batch, i).size,
                   ullage_batch_offset(batch, i));
        }
        // What was not written is not acknowledged, so it will come again.
        expect(fflush(stdout) == 0 && !ferror(stdout), "output");
        code = ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, NULL, error);
        ullage_batch_free(batch);
    }
    return code;
}

static int32_t run(ullage_consumer_t *consumer, int ready, int signals, ullage_error_t **error) {
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    expect(epoll >= 0, "epoll_create1");
    watch(epoll, ready, 0);
    watch(epoll, signals, EPOLLONESHOT);
    int32_t code = ULLAGE_OK;
    while (code == ULLAGE_OK) {
        struct epoll_event woken;
        if (epoll_wait(epoll, &woken, 1, -1) < 0) {
            expect(errno == EINTR, "epoll_wait");
        } else if (woken.data.fd == signals) {
            // The loop goes on through the drain, until a poll says that the consumer is closed.
            code = ullage_consumer_begin_close(consumer, 10000, error);
        } else {
            code = serve(consumer, error);
        }
    }
    if (code != ULLAGE_ERROR_CLOSED) {
        return code;
    }
    ullage_error_free(*error);
    *error = NULL;
    return ullage_consumer_close(consumer, 0, error);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s NAME_SERVERS GROUP TOPIC\n", argv[0]);
        return 2;
    }
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    int signals = signalfd(-1, &stop, 0), ready;
    expect(signals >= 0, "signalfd");

    ullage_config_t *config = ullage_config_new();
    ullage_consumer_t *consumer = NULL;
    ullage_error_t *error = NULL;
    bool failed = ullage_config_set(config, "name_servers", argv[1], &error) ||
                  ullage_config_set(config, "group", argv[2], &error) ||
                  ullage_config_set(config, "from", "first", &error) ||
                  ullage_config_set(config, "batch_size", "32", &error) ||
                  ullage_consumer_new(config, &consumer, &error) ||
                  ullage_consumer_readiness_descriptor(consumer, &ready, &error) ||
                  ullage_consumer_subscribe(consumer, argv[3], "*", &error) ||
                  run(consumer, ready, signals, &error);
    if (failed) {
        fprintf(stderr, "error: %s\n", ullage_error_message(error));
    }
    ullage_error_free(error);
    ullage_consumer_free(consumer);
    ullage_config_free(config);
    return failed;
}
