// Finds out for how much of a consumer's CPU time its lock is held, on a library that was not built for that. It is
// linked into client.c. Linux only.
//
// At each tick of the process's CPU time, the running thread looks at the lock's word. All threads share one core and
// do not push each other off it when they wake, so a lock that is taken is nearly always the running thread's. Where it
// is another's, the sample counts too, which can only be too much.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ullage.h>

// Rust's mutex is one word: 0 when it is free, and this when a thread waits for it.
#define CONTENDED 2
#define SEARCH_SECONDS 20

static long (*real_syscall)(long, ...);
static int (*real_sigmask)(int, const sigset_t *, sigset_t *);
static _Thread_local bool is_searching;
static _Atomic(atomic_uint *) lock_word;
static atomic_uint samples, io_samples, held_samples, io_held_samples;

static void fail(const char *cause) {
    fprintf(stderr, "%s\n", cause);
    exit(1);
}

// Threads inherit both the core and the policy.
__attribute__((constructor)) static void prepare(void) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    real_sigmask = dlsym(RTLD_NEXT, "pthread_sigmask");
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    if (sched_setaffinity(0, sizeof one_core, &one_core) || sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}))
        fail("cannot keep the process on one core");
}

// The library starts its threads with signals blocked. This takes the C library's place, and leaves the sampler's open.
int pthread_sigmask(int how, const sigset_t *set, sigset_t *before) {
    if (how != SIG_BLOCK || !set) return real_sigmask(how, set, before);
    sigset_t others = *set;
    sigdelset(&others, SIGPROF);
    return real_sigmask(how, &others, before);
}

// Rust waits for a mutex through this function, and so gives its address away.
long syscall(long number, ...) {
    long given[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) given[i] = va_arg(list, long);
    va_end(list);
    bool is_wait = number == SYS_futex && ((int)given[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
    if (is_searching && is_wait && (int)given[2] == CONTENDED) lock_word = (atomic_uint *)given[0];
    return real_syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

// This call takes no other lock than the consumer's. Two threads make it until one has to wait.
static void *search(void *consumer) {
    is_searching = true;
    for (time_t end = time(NULL) + SEARCH_SECONDS; !lock_word && time(NULL) < end;) {
        char *value;
        if (ullage_consumer_get(consumer, "group", &value, NULL) == ULLAGE_OK) ullage_string_free(value);
    }
    is_searching = false;
    return NULL;
}

static void take_sample(int unused) {
    (void)unused;
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    bool is_held = *lock_word != 0, is_io = !strcmp(thread, "ullage-io");
    samples++;
    io_samples += is_io;
    held_samples += is_held;
    io_held_samples += is_held && is_io;
}

void begin_sampling(ullage_consumer_t *consumer) {
    pthread_t rival;
    if (pthread_create(&rival, NULL, search, consumer)) fail("cannot start a thread");
    search(consumer);
    pthread_join(rival, NULL);
    if (!lock_word) fail("cannot find the consumer's lock; is it still a mutex of Rust's standard library?");
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = take_sample, .sa_flags = SA_RESTART}, NULL);
    struct timeval spacing = {.tv_usec = 1000};
    setitimer(ITIMER_PROF, &(struct itimerval){spacing, spacing}, NULL);
}

// Prints the counts as a field of the answer.
void end_sampling(void) {
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    printf(",\"samples\":{\"all\":%u,\"io\":%u,\"held\":%u,\"io_held\":%u}", samples, io_samples, held_samples,
           io_held_samples);
}
