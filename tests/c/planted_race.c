// Two threads set one configuration, which is for one thread at a time. The thread sanitizer must object.

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <ullage.h>

// Relaxed, so the calls take turns and harm nothing, yet nothing orders them for the sanitizer.
static atomic_bool is_set;

static void *set_first(void *config) {
    ullage_config_set(config, "group", "first", NULL);
    atomic_store_explicit(&is_set, 1, memory_order_relaxed);
    return NULL;
}

int main(void) {
    ullage_config_t *config = ullage_config_new();
    pthread_t thread;
    if (pthread_create(&thread, NULL, set_first, config) != 0) {
        return 1;
    }
    while (!atomic_load_explicit(&is_set, memory_order_relaxed)) {
        sched_yield();
    }
    ullage_config_set(config, "group", "second", NULL);
    pthread_join(thread, NULL);
    ullage_config_free(config);
    return 0;
}
