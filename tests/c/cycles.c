// cycles COUNT: creates, uses and frees each kind of handle so many times.
// Prints what the process holds before and after, as two lines of JSON.

#include "support.h"

#include <malloc.h>
#include <sys/wait.h>

// Enough for whatever is made once and kept.
enum { WARM_UP = 10 };

static void cycle(int number) {
    context_t context = {.consumer = new_idle_consumer(""), .producer = new_producer("")}, others = {0};
    ullage_admin_t *admin = new_admin();
    ullage_message_t message = order("a");
    char *route;
    int descriptor;
    OK(ullage_consumer_readiness_descriptor(context.consumer, &descriptor, &error));
    OK(ullage_producer_readiness_descriptor(context.producer, &descriptor, &error));
    OK(ullage_producer_on_results(context.producer, count_results, &others, count_release, &error));
    OK(ullage_consumer_on_event(context.consumer, count_event, &others, count_release, &error));
    OK(ullage_consumer_start(context.consumer, count_batch, &context, count_release, &error));
    OK(ullage_producer_send_async(context.producer, &message, 1, 0, 0, &error));
    OK(ullage_consumer_subscribe(context.consumer, "orders", "*", &error));
    OK(ullage_admin_route(admin, "orders", &route, &error));
    ullage_string_free(route);
    AWAIT(context.calls > 0);
    // Every other cycle frees without closing.
    if (number % 2) {
        OK(ullage_consumer_close(context.consumer, PATIENCE_MS, &error));
        OK(ullage_producer_close(context.producer, PATIENCE_MS, &error));
        OK(ullage_admin_close(admin, PATIENCE_MS, &error));
    }
    ullage_consumer_free(context.consumer);
    ullage_producer_free(context.producer);
    ullage_admin_free(admin);
    AWAIT(context.releases == 1 && others.releases == 2);
}

static void report(int threads) {
    // The kernel lists a thread for a moment after it is joined.
    AWAIT(entries("/proc/self/task") == threads);
    FILE *file = fopen("/proc/self/statm", "r");
    long pages;
    CHECK(fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    struct mallinfo2 heap = mallinfo2();
    printf("{\"descriptors\":%d,\"heap_bytes\":%zu,\"mapped_bytes\":%ld}\n", entries("/proc/self/fd"),
           heap.uordblks + heap.hblkhd, pages * getpagesize() - (long)heap.arena);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    OK(ullage_mock_new(NULL, &mock, &error));
    OK(ullage_mock_create_topic(mock, "orders", 1, &error));
    // The mock keeps every message, so it stays in the parent.
    pid_t child = fork();
    if (child > 0) {
        int status;
        return waitpid(child, &status, 0) != child || status != 0;
    }
    setvbuf(stdout, NULL, _IONBF, 0);
    int threads = entries("/proc/self/task");
    for (int number = -WARM_UP; number < atoi(argv[1]); number++) {
        if (number == 0) {
            report(threads);
        }
        cycle(number);
    }
    report(threads);
}
