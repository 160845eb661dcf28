// Prints how many messages a callback had, and how often its thread allocated meanwhile.
// It replaces glibc's allocator, so it cannot run under Valgrind.

#include "support.h"

enum { ROUNDS = 10, LETTERS = 1000 };

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static _Thread_local bool is_worker;
static atomic_int allocations;

void *malloc(size_t size) {
    allocations += is_worker;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations += is_worker;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    allocations += is_worker;
    return __libc_realloc(old, size);
}

static int32_t read_all(void *user_data, ullage_batch_t *batch) {
    if (!is_worker) {
        // Shows that the library's allocations are counted.
        is_worker = true;
        ullage_config_free(ullage_config_new());
        CHECK(allocations > 0);
    }
    CHECK(same(ullage_batch_body(batch, 0), "a") && same(ullage_batch_topic(batch, 0), "orders"));
    CHECK(ullage_batch_id(batch, 0).size > 0 && same(ullage_batch_tags(batch, 0), ""));
    return count_batch(user_data, batch);
}

int main(void) {
    static char letters[LETTERS + 1];
    memset(letters, 'a', LETTERS);
    OK(ullage_mock_new(NULL, &mock, &error));
    OK(ullage_mock_create_topic(mock, "orders", 1, &error));
    for (int round = 0; round < ROUNDS; round++) {
        send_letters(letters);
    }
    context_t context = {.consumer = new_consumer("concurrency=1")};
    OK(ullage_consumer_start(context.consumer, read_all, &context, NULL, &error));
    AWAIT(context.calls == ROUNDS * LETTERS);
    printf("{\"messages\":%d,\"allocations\":%d}\n", context.calls, allocations);
    end_consumer(context.consumer);
    ullage_mock_free(mock);
}
