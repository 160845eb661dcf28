// Events, their answers, and the readiness descriptor.

#include "support.h"

static void choose_odd_queues(void *user_data, ullage_event_t *event) {
    context_t *context = user_data;
    if (ullage_event_kind(event) != ULLAGE_EVENT_ALLOCATE) {
        FAILS(ullage_event_choose(event, NULL, 0, &error), INVALID_ARGUMENT, "only an allocate event");
        return;
    }
    char *id;
    OK(ullage_consumer_client_id(context->consumer, &id, &error));
    CHECK(ullage_event_needs_answer(event) && ullage_event_member_count(event) == 1);
    CHECK(strcmp(ullage_event_member(event, ullage_event_own_position(event)), id) == 0);
    CHECK(contains(id, "127.0.0.1@"));
    const ullage_queues_t *queues = ullage_event_queues(event);
    size_t count = ullage_queues_count(queues);
    FAILS(ullage_event_choose(event, &count, 1, &error), INVALID_ARGUMENT, "index");
    bool is_ours = strcmp(ullage_queues_topic(queues, 0), "orders") == 0;
    OK(ullage_event_choose(event, (size_t[]){1, 3}, is_ours ? 2 : 0, &error));
    context->calls += is_ours;
}

static void check_odd_queues(ullage_consumer_t *consumer) {
    AWAIT(assigned(consumer) == 2);
    ullage_queues_t *queues;
    OK(ullage_consumer_assignment(consumer, &queues, &error));
    CHECK(ullage_queues_id(queues, 0) == 1 && ullage_queues_id(queues, 1) == 3);
    CHECK(strcmp(ullage_queues_broker(queues, 1), "broker-a") == 0);
    ullage_queues_free(queues);
}

static void free_and_choose(void *user_data, ullage_event_t *event) {
    ullage_event_free(event);
    choose_odd_queues(user_data, event);
}

static void a_callback_allocates_queues(void) {
    OK(ullage_mock_create_topic(mock, "orders", 4, &error));
    context_t context = {.consumer = new_idle_consumer("allocation=custom")}, second = {0};
    ullage_event_t *event;
    OK(ullage_consumer_on_event(context.consumer, free_and_choose, &context, count_release, &error));
    FAILS(ullage_consumer_on_event(context.consumer, count_event, &second, count_release, &error),
          INVALID_STATE, "already");
    FAILS(ullage_consumer_poll_event(context.consumer, 0, &event, &error), INVALID_STATE, "callback");
    OK(ullage_consumer_subscribe(context.consumer, "orders", "*", &error));
    check_odd_queues(context.consumer);
    end_consumer(context.consumer);
    CHECK(context.releases == 1 && second.releases == 1 && second.calls == 0);
}

static void a_polled_event_allocates_queues(void) {
    OK(ullage_mock_create_topic(mock, "orders", 4, &error));
    context_t context = {.consumer = new_consumer("allocation=custom")};
    ullage_batch_t *batch;
    // The question ends a poll that would otherwise last for ever.
    OK(ullage_consumer_poll(context.consumer, INT64_MAX, &batch, &error));
    CHECK(batch == NULL);
    while (context.calls == 0) {
        ullage_event_t *event = next_event(context.consumer, ULLAGE_EVENT_ALLOCATE);
        FAILS(ullage_consumer_answer(context.consumer, event, &error), INVALID_STATE, "no share");
        choose_odd_queues(&context, event);
        OK(ullage_consumer_answer(context.consumer, event, &error));
        OK(ullage_consumer_answer(context.consumer, event, &error));
        ullage_event_free(event);
    }
    check_odd_queues(context.consumer);
    end_consumer(context.consumer);
}

static void a_revoked_queue_is_committed_after_the_answer_and_the_member_can_return(void) {
    send_letters("ab");
    ullage_consumer_t *consumer = new_consumer("confirm_revoke=true\ncommit_interval_ms=10min");
    expect_letters(consumer, "ab");
    OK(ullage_consumer_leave(consumer, 0, &error));
    ullage_event_t *event = next_event(consumer, ULLAGE_EVENT_REVOKED);
    CHECK(ullage_event_needs_answer(event) && ullage_queues_count(ullage_event_queues(event)) == 1);
    FAILS(ullage_consumer_leave(consumer, 200, &error), TIMED_OUT, "still");
    CHECK(committed() < 2);
    OK(ullage_consumer_answer(consumer, event, &error));
    OK(ullage_consumer_leave(consumer, PATIENCE_MS, &error));
    CHECK(committed() == 2 && assigned(consumer) == 0);

    OK(ullage_consumer_set(consumer, "confirm_revoke", "false", &error));
    OK(ullage_consumer_rejoin(consumer, &error));
    send_letters("c");
    expect_letters(consumer, "c");
    end_consumer(consumer);
    // The event outlives its consumer.
    CHECK(strstr(ullage_event_text(event), "orders") && ullage_event_error(event) == NULL);
    ullage_event_free(event);
}

static void a_missing_topic_is_an_event_with_an_error(void) {
    OK(ullage_mock_delete_topic(mock, "orders", &error));
    ullage_consumer_t *consumer = new_consumer("");
    ullage_event_t *event = next_event(consumer, ULLAGE_EVENT_ERROR);
    const ullage_error_t *cause = ullage_event_error(event);
    CHECK(ullage_error_code(cause) == ULLAGE_ERROR_TOPIC_NOT_FOUND && !ullage_error_is_retriable(cause));
    CHECK(strstr(ullage_error_message(cause), "orders") && !ullage_event_needs_answer(event));
    ullage_event_free(event);
    end_consumer(consumer);
}

// Takes what there is without waiting. Returns the messages that it acknowledged, or -1 once it is closed.
static int serve(ullage_consumer_t *consumer) {
    ullage_event_t *event;
    ullage_batch_t *batch;
    while (ullage_consumer_poll_event(consumer, 0, &event, NULL) == ULLAGE_OK && event) {
        OK(ullage_consumer_answer(consumer, event, &error));
        ullage_event_free(event);
    }
    if (ullage_consumer_poll(consumer, 0, &batch, NULL) == ULLAGE_ERROR_CLOSED) {
        return -1;
    }
    int count = (int)ullage_batch_count(batch);
    if (batch) {
        acknowledge(consumer, batch);
    }
    return count;
}

static void the_descriptor_drives_a_consumer_from_start_to_close(void) {
    ullage_consumer_t *consumer = new_consumer("confirm_revoke=true");
    int descriptor;
    OK(ullage_consumer_readiness_descriptor(consumer, &descriptor, &error));
    AWAIT(serve(consumer) == 0 && assigned(consumer) == 1 && !is_readable(descriptor, 0));
    send_letters("abc");
    for (int received = 0; received < 3; received += serve(consumer)) {
        CHECK(is_readable(descriptor, PATIENCE_MS));
    }
    OK(ullage_consumer_begin_close(consumer, PATIENCE_MS, &error));
    do {
        CHECK(is_readable(descriptor, PATIENCE_MS));
    } while (serve(consumer) >= 0);
    CHECK(committed() == 3 && is_readable(descriptor, 0));
    end_consumer(consumer);
}

int main(int argc, char **argv) {
    RUN(a_callback_allocates_queues);
    RUN(a_polled_event_allocates_queues);
    RUN(a_revoked_queue_is_committed_after_the_answer_and_the_member_can_return);
    RUN(a_missing_topic_is_an_event_with_an_error);
    RUN(the_descriptor_drives_a_consumer_from_start_to_close);
}
