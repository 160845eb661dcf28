// What an application's own tests use: batches made by hand, and what the mock was sent.

#include "support.h"

static void a_batch_made_by_hand_has_its_fields_or_their_defaults(void) {
    ullage_message_fields_t fields[] = {
        {.struct_size = sizeof *fields, .topic = "orders"},
        {.struct_size = sizeof *fields, .topic = "returns", .body = "b\0c", .body_size = 3, .tags = "paid",
         .keys = "k1 k2", .sharding_key = "customer", .properties = (const char *[]){"shop", "north"},
         .property_count = 1, .id = "ID", .broker = "broker-b", .offset = 42, .born_ms = 1000, .queue_id = 3,
         .attempt = 5, .flag = -7},
    };
    ullage_batch_t *batch;
    OK(ullage_batch_new(fields, COUNT(fields), &batch, &error));
    CHECK(ullage_batch_count(batch) == 2 && same(ullage_batch_body(batch, 0), ""));
    CHECK(same(ullage_batch_broker(batch, 0), "broker-a") && ullage_batch_attempt(batch, 0) == 1);
    CHECK(ullage_batch_id(batch, 0).size == 32 && ullage_batch_born_ms(batch, 0) > 1000);
    CHECK(ullage_batch_token(batch, 0) != ullage_batch_token(batch, 1));
    CHECK(same(ullage_batch_topic(batch, 1), "returns") && same_bytes(ullage_batch_body(batch, 1), "b\0c", 3));
    CHECK(same(ullage_batch_tags(batch, 1), "paid") && same(ullage_batch_keys(batch, 1), "k1 k2"));
    CHECK(same(ullage_batch_sharding_key(batch, 1), "customer") && same(ullage_batch_id(batch, 1), "ID"));
    CHECK(same(ullage_batch_property(batch, 1, "shop"), "north") && same(ullage_batch_broker(batch, 1), "broker-b"));
    CHECK(ullage_batch_queue_id(batch, 1) == 3 && ullage_batch_offset(batch, 1) == 42);
    CHECK(ullage_batch_attempt(batch, 1) == 5 && ullage_batch_flag(batch, 1) == -7);
    CHECK(ullage_batch_born_ms(batch, 1) == 1000 && ullage_batch_stored_ms(batch, 1) == 1000);
    ullage_batch_free(batch);
}

static void its_outcomes_are_read_back_and_reach_no_consumer(void) {
    send_letters("a");
    ullage_consumer_t *consumer = new_consumer("");
    ullage_batch_t *real = next_batch(consumer, 1), *batch;
    ullage_message_fields_t fields = {.struct_size = sizeof fields, .topic = "orders"};
    int32_t outcome = -1;
    int64_t delay_ms = -1;
    size_t settled;
    OK(ullage_batch_new(&fields, 1, &batch, &error));
    CHECK(!ullage_batch_outcome(batch, 0, &outcome, &delay_ms) && outcome == -1 && delay_ms == -1);
    OK(ullage_batch_set_outcome(batch, 0, ULLAGE_RETRY, 5000, &error));
    CHECK(ullage_batch_outcome(batch, 0, &outcome, &delay_ms) && outcome == ULLAGE_RETRY && delay_ms == 5000);
    OK(ullage_batch_report_failure(batch, "the till is shut", &error));
    OK(ullage_consumer_settle_batch(consumer, batch, ULLAGE_ACK, 0, &settled, &error));
    CHECK(settled == 0);
    ullage_batch_free(batch);
    acknowledge(consumer, real);
    end_consumer(consumer);
}

static void a_message_that_no_broker_could_deliver_is_refused(void) {
    static char long_tag[40000];
    memset(long_tag, 'a', sizeof long_tag - 1);
    const struct {
        ullage_message_fields_t fields;
        const char *words;
    } cases[] = {
        {{.offset = -1}, "negative"},
        {{.attempt = UINT32_MAX}, "attempt"},
        {{.keys = "a\2b"}, "separator"},
        {{.tags = long_tag}, "limit"},
        {{.properties = (const char *[]){"TAGS", "a"}, .property_count = 1}, "reserved"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        ullage_message_fields_t fields = cases[i].fields;
        fields.struct_size = sizeof fields;
        fields.topic = "orders";
        ullage_batch_t *batch;
        FAILS(ullage_batch_new(&fields, 1, &batch, &error), INVALID_MESSAGE, cases[i].words);
    }
}

static void the_mock_gives_what_was_sent_in_order_and_inflated(void) {
    OK(ullage_mock_create_topic(mock, "orders", 3, &error));
    static char large[8192];
    memset(large, 'z', sizeof large - 1);
    const char *bodies[] = {"a", large, "c"};
    ullage_producer_t *producer = new_producer("compression=zlib");
    for (size_t i = 0; i < COUNT(bodies); i++) {
        ullage_message_t message = order(bodies[i]);
        message.broker = "broker-a";
        message.queue_id = 2 - (int32_t)i;
        OK(ullage_producer_send(producer, &message, 1, NULL, &error));
    }
    end_producer(producer);
    OK(ullage_mock_stop_node(mock, "broker-a", &error));

    ullage_batch_t *sent;
    OK(ullage_mock_sent(mock, "orders", &sent, &error));
    CHECK(ullage_batch_count(sent) == COUNT(bodies) && ullage_batch_stored_size(sent, 1) < 1000);
    for (size_t i = 0; i < COUNT(bodies); i++) {
        CHECK(same(ullage_batch_body(sent, i), bodies[i]) && ullage_batch_queue_id(sent, i) == 2 - (int32_t)i);
    }
    ullage_batch_free(sent);
    OK(ullage_mock_sent(mock, "missing", &sent, &error));
    CHECK(sent && ullage_batch_count(sent) == 0);
    ullage_batch_free(sent);
}

int main(int argc, char **argv) {
    RUN(a_batch_made_by_hand_has_its_fields_or_their_defaults);
    RUN(its_outcomes_are_read_back_and_reach_no_consumer);
    RUN(a_message_that_no_broker_could_deliver_is_refused);
    RUN(the_mock_gives_what_was_sent_in_order_and_inflated);
}
