// Look-ups, groups, and moves of single queues and messages.

#include "support.h"

static bool finds(ullage_admin_t *admin, ullage_lookup_t lookup, const char *words) {
    char *json;
    lookup.struct_size = sizeof lookup;
    OK(ullage_admin_find_messages(admin, "orders", &lookup, &json, &error));
    return contains(json, words);
}

static char *copy_of(ullage_view_t view) {
    return strndup(view.data, view.size);
}

static void a_message_is_found_in_each_way(void) {
    ullage_producer_t *producer = new_producer("");
    ullage_message_t older = order("older"), newer = order("newer");
    older.keys = newer.keys = "order-1";
    ullage_results_t *results;
    OK(ullage_producer_send(producer, &older, 1, &results, &error));
    OK(ullage_producer_send(producer, &newer, 1, NULL, &error));
    char *id = copy_of(ullage_results_id(results, 0)), *offset_id = copy_of(ullage_results_offset_id(results, 0));
    ullage_results_free(results);
    end_producer(producer);

    ullage_admin_t *admin = new_admin();
    CHECK(finds(admin, (ullage_lookup_t){.key = "order-1"}, "older"));
    CHECK(finds(admin, (ullage_lookup_t){.id = id}, "older"));
    CHECK(finds(admin, (ullage_lookup_t){.offset_id = offset_id}, "older"));
    CHECK(!finds(admin, (ullage_lookup_t){.key = "order-1", .limit = 1}, "older"));
    CHECK(!finds(admin, (ullage_lookup_t){.key = "order-1", .until_ms = 1000}, "order-1"));
    CHECK(!finds(admin, (ullage_lookup_t){.key = "order-1", .since_ms = (time(NULL) + 3600) * 1000}, "order-1"));
    char *json;
    ullage_lookup_t two = {.struct_size = sizeof two, .key = "order-1", .id = id}, unsized = {.key = "order-1"};
    FAILS(ullage_admin_find_messages(admin, "orders", &two, &json, &error), INVALID_ARGUMENT, "exactly one");
    FAILS(ullage_admin_find_messages(admin, "orders", &unsized, &json, &error), INVALID_ARGUMENT, "sizeof");
    ullage_admin_free(admin);
    free(id);
    free(offset_id);
}

static int32_t fail_until_mended(void *user_data, ullage_batch_t *batch) {
    context_t *context = user_data;
    context->calls++;
    return same(ullage_batch_body(batch, 0), "p") && !context->may_return ? ULLAGE_RETRY : ULLAGE_ACK;
}

static void a_poison_message_is_skipped_and_then_replayed(void) {
    send_letters("pa");
    ullage_batch_t *sent;
    OK(ullage_mock_sent(mock, "orders", &sent, &error));
    char *id = copy_of(ullage_batch_id(sent, 0));
    ullage_batch_free(sent);
    context_t context = {0};
    ullage_consumer_t *consumer = new_consumer("ordering=queue\nretry_pause_ms=100");
    OK(ullage_consumer_start(consumer, fail_until_mended, &context, NULL, &error));
    AWAIT(context.calls > 0);

    ullage_admin_t *admin = new_admin();
    const ullage_lookup_t lookup = {.id = id, .group = "billing"};
    bool skipped;
    uint64_t replayed;
    CHECK(finds(admin, lookup, "\"state\":\"waiting\""));
    OK(ullage_admin_skip_message(admin, "billing", "orders", "broker-a", 0, 0, &skipped, &error));
    AWAIT(committed() == 2);
    CHECK(skipped && stored("%DLQ%billing") == 1 && finds(admin, lookup, "\"state\":\"dead\""));
    OK(ullage_admin_skip_message(admin, "billing", "orders", "broker-a", 0, 1, &skipped, &error));
    CHECK(!skipped);

    context.may_return = true;
    int calls = context.calls;
    OK(ullage_admin_replay_dead_letter(admin, "billing", id, &replayed, &error));
    CHECK(replayed == 1);
    AWAIT(context.calls > calls);
    OK(ullage_admin_replay_dead_letter(admin, "billing", id, &replayed, &error));
    CHECK(replayed == 0);
    end_consumer(consumer);
    ullage_admin_free(admin);
    free(id);
}

static void a_group_is_created_moved_and_deleted(void) {
    OK(ullage_mock_create_topic(mock, "returns", 1, &error));
    send_letters("abc");
    ullage_admin_t *admin = new_admin();
    char *json;
    OK(ullage_admin_topics(admin, false, &json, &error));
    CHECK(contains(json, "[\"orders\",\"returns\"]"));
    OK(ullage_admin_create_group(admin, "billing", &error));
    OK(ullage_admin_groups(admin, false, &json, &error));
    CHECK(contains(json, "[\"billing\"]"));
    OK(ullage_admin_groups(admin, true, &json, &error));
    CHECK(contains(json, "TOOLS_CONSUMER"));

    ullage_queue_move_t moves[] = {{sizeof *moves, "returns", "broker-a", 0, ULLAGE_SEEK_FIRST, 0},
                                   {sizeof *moves, "orders", "broker-a", 0, ULLAGE_SEEK_OFFSET, 2}};
    OK(ullage_admin_reset_queues(admin, "billing", moves, COUNT(moves), &json, &error));
    CHECK(contains(json, "returns") && committed() == 2);
    OK(ullage_admin_preview_reset(admin, "billing", "orders", NULL, 0, ULLAGE_SEEK_LAST, 0, &json, &error));
    CHECK(contains(json, "\"offset\":3,\"previous\":2"));
    OK(ullage_admin_preview_reset(admin, "billing", "orders", "broker-a", 0, ULLAGE_SEEK_OFFSET, 1, &json, &error));
    CHECK(contains(json, "\"offset\":1,") && committed() == 2);
    OK(ullage_admin_describe_group(admin, "billing", &json, &error));
    CHECK(contains(json, "\"may_consume\":true"));

    OK(ullage_admin_delete_group(admin, "billing", &error));
    FAILS(ullage_admin_describe_group(admin, "billing", &json, &error), GROUP_NOT_FOUND, "billing");
    ullage_admin_free(admin);
}

int main(int argc, char **argv) {
    RUN(a_message_is_found_in_each_way);
    RUN(a_poison_message_is_skipped_and_then_replayed);
    RUN(a_group_is_created_moved_and_deleted);
}
