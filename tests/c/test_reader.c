// Reading without a group.

#include "support.h"

static bool is_at_end(ullage_reader_t *reader) {
    bool answer;
    OK(ullage_reader_is_at_end(reader, &answer, &error));
    return answer;
}

// Polls to the end, and expects a message for each letter.
static void expect_only(ullage_reader_t *reader, const char *letters) {
    do {
        ullage_batch_t *batch;
        OK(ullage_reader_poll(reader, PATIENCE_MS, &batch, &error));
        CHECK(batch || is_at_end(reader));
        for (size_t i = 0; i < ullage_batch_count(batch); i++) {
            CHECK(*letters && same_bytes(ullage_batch_body(batch, i), letters++, 1));
        }
        ullage_batch_free(batch);
    } while (!is_at_end(reader));
    CHECK(!*letters);
}

static void a_reader_reads_a_stretch_and_commits_nothing(void) {
    send_letters("abcde");
    ullage_reader_t *reader = new_reader("");
    ullage_queues_t *queues;
    int64_t end;
    char *json;
    OK(ullage_reader_queues(reader, "orders", &queues, &error));
    CHECK(ullage_queues_count(queues) == 1 && strcmp(ullage_queues_broker(queues, 0), "broker-a") == 0);
    ullage_queues_free(queues);
    OK(ullage_reader_offset(reader, "orders", "broker-a", 0, ULLAGE_SEEK_LAST, 0, &end, &error));
    CHECK(end == 5);
    OK(ullage_reader_read(reader, "orders", NULL, 0, "*", ULLAGE_SEEK_FIRST, 0, ULLAGE_SEEK_LAST, 0, &error));
    expect_only(reader, "abcde");
    OK(ullage_reader_read(reader, "orders", "broker-a", 0, "*", ULLAGE_SEEK_OFFSET, 1, ULLAGE_SEEK_OFFSET, 3, &error));
    expect_only(reader, "bc");
    OK(ullage_reader_read_sql(reader, "orders", NULL, 0, "a = 1", ULLAGE_SEEK_FIRST, 0, ULLAGE_SEEK_LAST, 0, &error));
    expect_only(reader, "");
    OK(ullage_reader_stats(reader, &json, &error));
    CHECK(contains(json, "orders"));
    OK(ullage_reader_close(reader, PATIENCE_MS, &error));
    ullage_reader_free(reader);
    CHECK(committed() == -1);
}

static void without_an_end_it_follows_and_its_batch_outlives_it(void) {
    ullage_reader_t *reader = new_reader("");
    ullage_batch_t *batch, *none;
    int descriptor;
    OK(ullage_reader_set(reader, "batch_size", "1", &error));
    OK(ullage_reader_readiness_descriptor(reader, &descriptor, &error));
    OK(ullage_reader_read(reader, "orders", NULL, 0, "*", ULLAGE_SEEK_FIRST, 0, 0, 0, &error));
    OK(ullage_reader_poll(reader, 0, &none, &error));
    CHECK(!none && !is_at_end(reader));
    send_letters("ab");
    CHECK(is_readable(descriptor, PATIENCE_MS));
    OK(ullage_reader_poll(reader, PATIENCE_MS, &batch, &error));

    OK(ullage_mock_stop_node(mock, "broker-a", &error));
    for (bool has_failed = false; !has_failed;) {
        ullage_event_t *event;
        OK(ullage_reader_poll_event(reader, PATIENCE_MS, &event, &error));
        CHECK(event != NULL);
        has_failed = ullage_event_kind(event) == ULLAGE_EVENT_ERROR;
        ullage_event_free(event);
    }
    OK(ullage_reader_close(reader, PATIENCE_MS, &error));
    FAILS(ullage_reader_poll(reader, 0, &none, &error), CLOSED, "closed");
    ullage_reader_free(reader);
    CHECK(ullage_batch_count(batch) == 1 && same(ullage_batch_body(batch, 0), "a"));
    ullage_batch_free(batch);
}

static void a_readers_mistakes_are_named(void) {
    ullage_reader_t *reader = new_reader("");
    const int32_t first = ULLAGE_SEEK_FIRST;
    FAILS(ullage_reader_read(reader, "missing", NULL, 0, "*", first, 0, 0, 0, &error), TOPIC_NOT_FOUND, "missing");
    FAILS(ullage_reader_read(reader, "orders", "broker-a", 9, "*", first, 0, 0, 0, &error), INVALID_ARGUMENT, "9");
    FAILS(ullage_reader_read(reader, "orders", NULL, 0, "*", 0, 0, 0, 0, &error), INVALID_ARGUMENT, "position 0");
    FAILS(ullage_reader_read(reader, "orders", NULL, 0, "*", first, 0, 77, 0, &error), INVALID_ARGUMENT, "position 77");
    ullage_reader_free(reader);
}

int main(int argc, char **argv) {
    RUN(a_reader_reads_a_stretch_and_commits_nothing);
    RUN(without_an_end_it_follows_and_its_batch_outlives_it);
    RUN(a_readers_mistakes_are_named);
}
