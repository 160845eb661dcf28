// Closing from awkward places, and living in someone else's process.

#include "support.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define CLOSED(call) FAILS(call, CLOSED, "closed")
#define FORKED(call) FAILS(call, FORKED, "")

static void closed_handles_refuse_work_and_close_again(void) {
    context_t context = {0};
    ullage_consumer_t *consumer = new_consumer("");
    ullage_producer_t *producer = new_producer("");
    ullage_message_t message = order("a");
    ullage_batch_t *batch;
    ullage_event_t *event;
    ullage_results_t *results;
    ullage_queues_t *queues;
    AWAIT(assigned(consumer) == 1);
    OK(ullage_producer_send_async(producer, &message, 1, 7, 0, &error));
    for (int i = 0; i < 2; i++) {
        OK(ullage_consumer_close(consumer, PATIENCE_MS, &error));
        OK(ullage_producer_close(producer, PATIENCE_MS, &error));
    }
    CLOSED(ullage_consumer_subscribe(consumer, "orders", "*", &error));
    CLOSED(ullage_consumer_subscribe_sql(consumer, "orders", "a = 1", &error));
    CLOSED(ullage_consumer_unsubscribe(consumer, "orders", &error));
    CLOSED(ullage_consumer_poll(consumer, PATIENCE_MS, &batch, &error));
    CLOSED(ullage_consumer_start(consumer, count_batch, &context, count_release, &error));
    CLOSED(ullage_consumer_on_event(consumer, count_event, &context, count_release, &error));
    CLOSED(ullage_consumer_set_concurrency(consumer, 2, &error));
    CLOSED(ullage_consumer_pause(consumer, NULL, NULL, 0, &error));
    CLOSED(ullage_consumer_resume(consumer, NULL, NULL, 0, &error));
    CLOSED(ullage_consumer_seek(consumer, NULL, NULL, 0, ULLAGE_SEEK_FIRST, 0, &error));
    CLOSED(ullage_consumer_leave(consumer, 0, &error));
    CLOSED(ullage_consumer_rejoin(consumer, &error));
    CHECK(assigned(consumer) == 0 && stats_have(consumer, "\"state\":\"closed\""));
    ullage_event_free(next_event(consumer, ULLAGE_EVENT_REVOKED));
    while (ullage_consumer_poll_event(consumer, PATIENCE_MS, &event, NULL) == ULLAGE_OK) {
        ullage_event_free(event);
    }
    CLOSED(ullage_consumer_poll_event(consumer, PATIENCE_MS, &event, &error));

    CLOSED(ullage_producer_send(producer, &message, 1, NULL, &error));
    CLOSED(ullage_producer_send_async(producer, &message, 1, 0, 0, &error));
    CLOSED(ullage_producer_send_one_way(producer, &message, 0, &error));
    CLOSED(ullage_producer_queues(producer, "orders", &queues, &error));
    CLOSED(ullage_producer_on_results(producer, count_results, &context, count_release, &error));
    OK(ullage_producer_poll(producer, 10, 0, &results, &error));
    CHECK(ullage_results_tag(results, 0) == 7 && context.releases == 3);
    ullage_results_free(results);
    CLOSED(ullage_producer_poll(producer, 10, PATIENCE_MS, &results, &error));
    ullage_consumer_free(consumer);
    ullage_producer_free(producer);
}

static int32_t close_consumer(void *user_data, ullage_batch_t *batch) {
    OK(ullage_consumer_close(((context_t *)user_data)->consumer, PATIENCE_MS, &error));
    return count_batch(user_data, batch);
}

static void close_producer(void *user_data, const ullage_results_t *results) {
    OK(ullage_producer_close(((context_t *)user_data)->producer, PATIENCE_MS, &error));
    count_results(user_data, results);
}

static void a_callback_can_close_its_handle(void) {
    context_t sending = {.producer = new_producer("")}, receiving = {.consumer = new_consumer("")};
    ullage_message_t message = order("a");
    OK(ullage_producer_on_results(sending.producer, close_producer, &sending, count_release, &error));
    OK(ullage_consumer_start(receiving.consumer, close_consumer, &receiving, count_release, &error));
    OK(ullage_producer_send_async(sending.producer, &message, 1, 0, 0, &error));
    AWAIT(sending.releases == 1 && receiving.releases == 1);
    CHECK(sending.calls == 1 && receiving.calls == 1 && committed() == 1);
    end_consumer(receiving.consumer);
    end_producer(sending.producer);
}

static void *wait_in_a_poll(void *user_data) {
    context_t *context = user_data;
    ullage_batch_t *batch;
    ullage_event_t *event;
    ullage_results_t *results;
    switch (context->calls++) {
    case 0:
        CLOSED(ullage_consumer_poll(context->consumer, INT64_MAX, &batch, &error));
        break;
    case 1:
        while (ullage_consumer_poll_event(context->consumer, INT64_MAX, &event, NULL) == ULLAGE_OK) {
            ullage_event_free(event);
        }
        break;
    default:
        CLOSED(ullage_producer_poll(context->producer, 1, INT64_MAX, &results, &error));
    }
    return NULL;
}

static void *close_both(void *user_data) {
    context_t *context = user_data;
    OK(ullage_consumer_close(context->consumer, PATIENCE_MS, &error));
    OK(ullage_producer_close(context->producer, PATIENCE_MS, &error));
    return NULL;
}

static void racing_closes_end_blocked_polls(void) {
    context_t context = {.consumer = new_idle_consumer(""), .producer = new_producer("")};
    pthread_t threads[5];
    for (size_t i = 0; i < 3; i++) {
        CHECK(pthread_create(&threads[i], NULL, wait_in_a_poll, &context) == 0);
    }
    AWAIT(context.calls == 3);
    OK(ullage_consumer_subscribe(context.consumer, "orders", "*", &error));
    AWAIT(assigned(context.consumer) == 1);
    for (size_t i = 3; i < 5; i++) {
        CHECK(pthread_create(&threads[i], NULL, close_both, &context) == 0);
    }
    for (size_t i = 0; i < 5; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }
    ullage_consumer_free(context.consumer);
    ullage_producer_free(context.producer);
}

static int32_t linger(void *user_data, ullage_batch_t *batch) {
    context_t *context = user_data;
    context->calls++;
    AWAIT(context->may_return);
    CHECK(same(ullage_batch_body(batch, 0), "a"));
    return ULLAGE_ACK;
}

static void a_callback_that_outlasts_its_consumer_keeps_its_batch_and_data(void) {
    int threads = entries("/proc/self/task");
    send_letters("a");
    context_t context = {.consumer = new_consumer("")};
    OK(ullage_consumer_start(context.consumer, linger, &context, count_release, &error));
    AWAIT(context.calls == 1);
    ullage_consumer_free(context.consumer);
    CHECK(context.releases == 0);
    context.may_return = 1;
    AWAIT(context.releases == 1 && entries("/proc/self/task") <= threads);
    CHECK(committed() == 0);
}

static int32_t free_consumer(void *user_data, ullage_batch_t *batch) {
    context_t *context = user_data;
    AWAIT(context->may_return);
    ullage_consumer_free(context->consumer);
    return count_batch(user_data, batch);
}

static void a_callback_can_free_its_consumer(void) {
    int threads = entries("/proc/self/task");
    send_letters("a");
    context_t context = {.consumer = new_consumer("")};
    OK(ullage_consumer_start(context.consumer, free_consumer, &context, count_release, &error));
    context.may_return = 1;
    AWAIT(context.releases == 1 && entries("/proc/self/task") <= threads);
    CHECK(context.calls == 1);
}

static pid_t fork_child(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        // What the parent's threads held cannot be freed here.
        VALGRIND_CLO_CHANGE("--leak-check=no");
        alarm(PATIENCE_MS / 1000);
    }
    return child;
}

static void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void after_a_fork_inherited_handles_fail_and_new_ones_work(void) {
    context_t context = {.consumer = new_consumer(""), .producer = new_producer("")};
    ullage_message_t message = order("a");
    OK(ullage_consumer_start(context.consumer, count_batch, &context, count_release, &error));
    OK(ullage_producer_send(context.producer, &message, 1, NULL, &error));
    AWAIT(committed() == 1);
    pid_t child = fork_child();
    if (child == 0) {
        FORKED(ullage_consumer_subscribe(context.consumer, "orders", "*", &error));
        FORKED(ullage_consumer_close(context.consumer, PATIENCE_MS, &error));
        FORKED(ullage_producer_send(context.producer, &message, 1, NULL, &error));
        FORKED(ullage_mock_create_topic(mock, "other", 1, &error));
        ullage_consumer_free(context.consumer);
        ullage_producer_free(context.producer);
        send_letters("b");
        ullage_consumer_t *own = new_consumer("group=child");
        expect_letters(own, "ab");
        end_consumer(own);
        ullage_mock_free(mock);
        exit(0);
    }
    await_success(child);
    OK(ullage_producer_send(context.producer, &message, 1, NULL, &error));
    AWAIT(committed() == 3);
    end_consumer(context.consumer);
    end_producer(context.producer);
    CHECK(context.calls == 3 && context.releases == 1);
}

static int network_sockets(void) {
    int count = 0, domain;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        socklen_t size = sizeof domain;
        count += getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_INET;
    }
    return count;
}

// A child's copy of a connection would keep a killed parent in its group.
static void a_forked_child_holds_none_of_the_connections(void) {
    // The clients get a process of their own, so that the mock's ends are not counted.
    pid_t host = fork_child();
    if (host == 0) {
        // A copy of the mock's ports would keep a stopped node listening.
        CHECK(network_sockets() == 0);
        ullage_consumer_t *consumer = new_consumer("");
        ullage_producer_t *producer = new_producer("");
        ullage_message_t message = order("a");
        OK(ullage_admin_create_topic(new_admin(), "other", 1, &error));
        OK(ullage_producer_send(producer, &message, 1, NULL, &error));
        expect_letters(consumer, "a");
        CHECK(network_sockets() >= 6);
        pid_t child = fork_child();
        if (child == 0) {
            CHECK(network_sockets() == 0);
            // These take the numbers that were closed, which freeing the handles must leave alone.
            for (int i = 0; i < 8; i++) {
                CHECK(socket(AF_INET, SOCK_STREAM, 0) >= 0);
            }
            ullage_consumer_free(consumer);
            ullage_producer_free(producer);
            exit(network_sockets() != 8);
        }
        await_success(child);
        OK(ullage_producer_send(producer, &message, 1, NULL, &error));
        expect_letters(consumer, "a");
        exit(0);
    }
    await_success(host);
}

static void exit_without_close_ends_the_process_and_loses_nothing(void) {
    send_letters("a");
    pid_t child = fork_child();
    if (child == 0) {
        static context_t context;
        context.consumer = new_consumer("");
        context.producer = new_producer("");
        OK(ullage_producer_on_results(context.producer, count_results, &context, NULL, &error));
        OK(ullage_consumer_start(context.consumer, linger, &context, NULL, &error));
        AWAIT(context.calls == 1);
        exit(0);
    }
    await_success(child);
    ullage_consumer_t *consumer = new_consumer("");
    expect_letters(consumer, "a");
    end_consumer(consumer);
}

static void signals_and_descriptors_stay_the_hosts(void) {
    int descriptors = entries("/proc/self/fd"), descriptor;
    context_t context = {.consumer = new_consumer("")};
    OK(ullage_consumer_readiness_descriptor(context.consumer, &descriptor, &error));
    OK(ullage_consumer_start(context.consumer, count_batch, &context, NULL, &error));
    send_letters("a");
    AWAIT(context.calls == 1);

    const int numbers[] = {SIGPIPE, SIGINT, SIGTERM, SIGSEGV, SIGBUS};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct sigaction action;
        CHECK(sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    }
    // If any other thread took this signal, it would end the process.
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGUSR1) == 0);
    send_letters("b");
    AWAIT(context.calls == 2);
    CHECK(sigwaitinfo(&set, NULL) == SIGUSR1);
    end_consumer(context.consumer);
    AWAIT(entries("/proc/self/fd") == descriptors);
}

static void only_a_broadcast_member_needs_a_home(void) {
    char home[] = "/tmp/ullage-home-XXXXXX";
    CHECK(mkdtemp(home) != NULL);
    // Not even root can write in /proc.
    const char *homes[] = {home, "/proc", "/proc/missing"};
    for (size_t i = 0; i < COUNT(homes); i++) {
        CHECK(setenv("HOME", homes[i], 1) == 0);
        send_letters("a");
        ullage_consumer_t *consumer = new_consumer("");
        expect_letters(consumer, "a");
        end_consumer(consumer);
        if (i > 0) {
            ullage_config_t *config = new_config("model=broadcast");
            FAILS(ullage_consumer_new(config, &consumer, &error), IO, homes[i]);
            ullage_config_free(config);
        }
    }
    // That fails if anything was written there.
    CHECK(rmdir(home) == 0);
}

static void two_clusters_with_the_same_names_stay_apart(void) {
    ullage_mock_t *clusters[2] = {mock};
    ullage_consumer_t *consumers[2];
    const char *letters[] = {"ab", "xyz"};
    OK(ullage_mock_new(NULL, &clusters[1], &error));
    OK(ullage_mock_create_topic(clusters[1], "orders", 1, &error));
    for (int i = 0; i < 2; i++) {
        mock = clusters[i];
        consumers[i] = new_consumer("");
        send_letters(letters[i]);
    }
    for (int i = 1; i >= 0; i--) {
        mock = clusters[i];
        expect_letters(consumers[i], letters[i]);
        end_consumer(consumers[i]);
        CHECK(committed() == (int64_t)strlen(letters[i]));
    }
    ullage_mock_free(clusters[1]);
}

int main(int argc, char **argv) {
    signal(SIGINT, SIG_DFL);
    RUN(closed_handles_refuse_work_and_close_again);
    RUN(a_callback_can_close_its_handle);
    RUN(racing_closes_end_blocked_polls);
    RUN(a_callback_that_outlasts_its_consumer_keeps_its_batch_and_data);
    RUN(a_callback_can_free_its_consumer);
    RUN(after_a_fork_inherited_handles_fail_and_new_ones_work);
    RUN(a_forked_child_holds_none_of_the_connections);
    RUN(exit_without_close_ends_the_process_and_loses_nothing);
    RUN(signals_and_descriptors_stay_the_hosts);
    RUN(only_a_broadcast_member_needs_a_home);
    RUN(two_clusters_with_the_same_names_stay_apart);
}
