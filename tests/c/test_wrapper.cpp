// What ullage.hpp adds to the C ABI: ownership, lambdas and exceptions.

#include <atomic>
#include <iostream>

#include <poll.h>
#include <ullage_mock.hpp>

#include "support.hpp"

using namespace ullage;

static_assert(!std::is_copy_constructible_v<Consumer> && std::is_nothrow_move_assignable_v<Consumer>);
static_assert(!std::is_copy_constructible_v<Batch> && std::is_nothrow_move_constructible_v<Batch>);

static const Queue queue{"orders", "broker-a", 0};
static const int32_t send_request = 310, no_permission = 16;

static Config config(const MockCluster &mock, const char *more = "") {
    Config options{{"name_servers", mock.name_servers()}, {"group", "billing"}, {"from", "first"}};
    options.load("request_timeout_ms=30s\nsend_timeout_ms=60s\ncommit_interval_ms=10").load(more);
    return options;
}

static Consumer subscriber(const MockCluster &mock, const char *more = "") {
    Consumer consumer(config(mock, more));
    consumer.subscribe("orders");
    return consumer;
}

static void an_exception_retries_what_has_no_outcome_of_its_own(MockCluster &mock) {
    Producer(config(mock)).send_batch({{"orders", "a"}, {"orders", "b"}});
    Consumer consumer = subscriber(mock, "batch_size=2\nbatch_wait_ms=60s");
    std::atomic<int> retried = 0;
    consumer.start([&](const Batch &batch) {
        if (batch[0].attempt() == 1) {
            consumer.set("batch_size", "1");
            batch[0].set_outcome(Outcome::ack);
            throw "not even a std::exception";
        }
        retried += batch[0].body() == "b" ? 1 : 100;
        return Outcome::dead_letter;
    });
    AWAIT(mock.message_count("%DLQ%billing") == 1);
    consumer.close(patience);
    CHECK(retried == 1 && mock.message_count("%RETRY%billing") == 1 && mock.committed_offset("billing", queue) == 2);

    Admin admin(config(mock));
    CHECK(contains(admin.dead_letters("billing", 10), "\"body\":\"b\"") && admin.replay_dead_letters("billing") == 1);
    CHECK(contains(admin.reset_offsets("billing", "orders", Position::first), "\"offset\":0"));
    CHECK(contains(admin.group_status("billing"), "orders"));
    CHECK(contains(admin.resize_topic("orders", 2), "\"finished\":true"));
    admin.set("request_timeout_ms", "40s");
    admin.delete_topic("orders");
    FAILS(admin.route("orders"), TOPIC_NOT_FOUND, "orders");
}

static void the_text_of_a_handlers_exception_is_an_error_event(MockCluster &mock) {
    Producer(config(mock)).send({"orders", "a"});
    Consumer consumer = subscriber(mock);
    consumer.start([](const Batch &batch) {
        if (batch[0].attempt() == 1) throw std::runtime_error("the till\nis shut \xff");
        if (batch[0].attempt() == 2) throw "plain text";
        if (batch[0].attempt() == 3) throw std::string("a string");
        if (batch[0].attempt() == 4) throw 4;
    });
    for (const char *words : {"the till\\nis shut \xef\xbf\xbd", "plain text", "a string", "not a std::exception"}) {
        std::optional<Event> event;
        AWAIT((event = consumer.poll_event(0ms)) && event->error() &&
              event->error()->code() == ULLAGE_ERROR_HANDLER_FAILED);
        CHECK(event->kind() == EventKind::error && contains(event->text(), words));
    }
    consumer.close(patience);
}

static void an_event_handler_hears_of_its_exception_but_not_of_the_next_that_this_causes(MockCluster &mock) {
    std::vector<std::string> reports;
    size_t others = 0;
    Consumer consumer = subscriber(mock);
    consumer.on_event([&](const Event &event) {
        if (event.error() && event.error()->code() == ULLAGE_ERROR_HANDLER_FAILED) {
            reports.push_back(event.text());
        } else {
            others++;
        }
        throw std::runtime_error("planted");
    });
    AWAIT(!consumer.assignment().empty());
    consumer.close(patience);
    CHECK(others > 0 && reports.size() == others && contains(reports[0], "planted"));
}

static void a_lambda_is_destroyed_once_whether_or_not_it_was_taken(MockCluster &mock) {
    auto witness = std::make_shared<int>();
    {
        Consumer consumer(config(mock));
        Producer producer(config(mock));
        auto only_movable = [own = std::make_unique<int>(), witness](const Batch &) {};
        consumer.start(std::move(only_movable));
        consumer.on_event([witness](const Event &) {});
        producer.on_results([witness](const SendResult &) {});
        FAILS(consumer.start([witness](const Batch &) {}), INVALID_STATE, "already");
        FAILS(consumer.on_event([witness](const Event &) {}), INVALID_STATE, "already");
        FAILS(producer.on_results([witness](const SendResult &) {}), INVALID_STATE, "already");
        Consumer heir = std::move(consumer);
        FAILS(consumer.subscribe("orders"), INVALID_ARGUMENT, "consumer is NULL");
        CHECK(witness.use_count() == 4);
    }
    AWAIT(witness.use_count() == 1);
}

static void a_batch_outlives_its_consumer_and_settles_nothing(MockCluster &mock) {
    OutgoingMessage flagged("orders", "b");
    flagged.flag = -7;
    Producer producer({{"name_servers", mock.name_servers()}, {"send_timeout_ms", "60s"}});
    producer.send_batch({{"orders", "a"}, flagged});
    Batch batch;
    {
        Consumer consumer = subscriber(mock, "batch_size=2\nbatch_wait_ms=60s");
        batch = consumer.poll(patience);
        CHECK(consumer.settle({{batch[0].token(), Outcome::ack}, {batch[0].token(), Outcome::retry, 1s}}) == 1);
        AWAIT(mock.committed_offset("billing", queue) == 1);
    }
    std::vector<Message> messages(batch.begin(), batch.end());
    CHECK(messages.size() == 2 && messages[1].body() == "b" && messages[1].flag() == -7);
    CHECK(mock.committed_offset("billing", queue) == 1 && !mock.committed_offset("nobody", queue));
}

static void events_go_on_after_an_exception_and_choose_queues(MockCluster &mock) {
    mock.create_topic("orders", 3);
    Consumer consumer(config(mock, "allocation=custom"));
    std::atomic<bool> is_missing = false;
    consumer.on_event([&](const Event &event) {
        if (event.kind() == EventKind::allocate && event.members().at(event.own_position()) == consumer.client_id()) {
            event.choose(event.queues()[0].topic == "orders" ? std::vector<size_t>{2} : std::vector<size_t>{});
        } else if (event.error() && event.error()->code() == ULLAGE_ERROR_TOPIC_NOT_FOUND) {
            is_missing = is_missing || contains(event.text(), "missing");
        }
        throw std::runtime_error("planted");
    });
    consumer.subscribe_sql("missing", "amount > 1");
    AWAIT(is_missing.load());
    consumer.subscribe("orders");
    AWAIT(consumer.assignment() == std::vector<Queue>{{"orders", "broker-a", 2}});
    consumer.close(patience);
}

static void a_consumer_is_steered_and_driven_by_its_descriptor(MockCluster &mock) {
    Consumer consumer = subscriber(mock, "confirm_revoke=true");
    consumer.set_queue_max_bytes(1001);
    consumer.set_queue_max_span(1002);
    consumer.set_memory_budget_bytes(1000003);
    consumer.set_rate_limit_messages(1004.5);
    consumer.set_concurrency(5);
    CHECK(consumer.get("queue_max_bytes") == "1001" && consumer.get("queue_max_span") == "1002");
    CHECK(consumer.get("rate_limit_messages") == "1004.5" && consumer.get("concurrency") == "5");
    CHECK(contains(consumer.health(), "\"live\":true"));
    CHECK(contains(consumer.metrics(), " 1000003\n"));
    AWAIT(consumer.assignment().size() == 1);
    consumer.pause(queue);
    FAILS(consumer.pause(""), INVALID_STATE, "");
    Producer(config(mock)).send({"orders", "a"});
    CHECK(consumer.poll(100ms).empty());
    consumer.resume(queue);
    CHECK(consumer.settle(consumer.poll(patience), Outcome::ack) == 1);

    consumer.leave(0ms);
    for (bool is_answered = false; !is_answered;) {
        pollfd ready{consumer.readiness_descriptor(), POLLIN, 0};
        CHECK(poll(&ready, 1, int(patience.count())) == 1);
        std::optional<Event> event = consumer.poll_event(0ms);
        if ((is_answered = event && event->needs_answer())) consumer.answer(*event);
    }
    consumer.leave(patience);
    consumer.rejoin();
    consumer.set("confirm_revoke", "false");
    consumer.begin_close(patience);
    FAILS(consumer.poll(Duration::max()), CLOSED, "closed");
}

static void a_choosers_exception_leaves_the_send_and_a_zero_byte_is_refused(MockCluster &mock) {
    mock.create_topic("orders", 3);
    Producer producer(config(mock));
    OutgoingMessage message("orders", "a");
    message.choose_queue = [](const std::vector<Queue> &queues) { return queues.size() - 1; };
    CHECK(producer.send(message).queue == producer.queues("orders").back());
    message.choose_queue = [](const std::vector<Queue> &) -> size_t { throw Error(77, "planted"); };
    CHECK(fails([&] { producer.send_async(message, 0, 0ms); }, 77, "planted"));
    message = {"orders", "a"};
    message.properties["name"] = std::string("cut\0off", 7);
    FAILS(producer.send(message), INVALID_ARGUMENT, "zero byte");
    message.properties.clear();
    message.delay = 1s;
    message.delay_level = 1;
    FAILS(producer.send_one_way(message, 0ms), INVALID_ARGUMENT, "only one");
    FAILS(producer.send_batch({}), INVALID_ARGUMENT, "");
    producer.close(patience);
    CHECK(mock.message_count("orders") == 1 && version() == ULLAGE_VERSION);
}

static void each_result_reaches_a_handler_that_throws(MockCluster &mock) {
    std::vector<SendResult> results;
    Producer producer(config(mock));
    producer.set("send_retries", "0");
    producer.on_results([&](const SendResult &result) {
        results.push_back(result);
        throw std::runtime_error("planted");
    });
    mock.fail_next("broker-a", send_request, 1, no_permission, "not for you");
    producer.send_async({"orders", "a"}, 7, 0ms);
    producer.flush(patience);
    producer.send_batch_async({{"orders", "b"}, {"orders", "c"}}, 10, 0ms);
    producer.close(patience);
    CHECK(results.size() == 3 && results[0].tag == 7 && results[0].status == ULLAGE_SEND_NOT_STORED);
    CHECK(contains(results[0].error->what(), "not for you") && !results[0].error->possibly_stored());
    CHECK(results[2].tag == 11 && results[2].queue == queue && results[2].offset == 1 && !results[2].error);
    CHECK(results[2].attempts == 1 && results[2].offset_id.size() == 32 && results[2].id != results[1].id);
    CHECK(contains(producer.stats(), "\"stored\":2") && contains(producer.metrics(), "ullage_"));
    const auto next_text = [&] { return producer.poll_event(patience)->text(); };
    AWAIT(contains(next_text(), "the results' handler failed: planted"));
}

static void a_producer_tells_of_a_missing_topic_and_shares_a_page_of_metrics(MockCluster &mock) {
    std::atomic<int32_t> code{0};
    Producer producer(config(mock));
    producer.on_event([&](const Event &event) { code = event.error().value().code(); });
    FAILS(producer.send({"missing", "a"}), TOPIC_NOT_FOUND, "missing");
    AWAIT(code == ULLAGE_ERROR_TOPIC_NOT_FOUND);
    CHECK(contains(producer.health(), "\"ready\":false"));
    const Consumer first(config(mock)), second(config(mock));
    const std::string page = metrics({first, second}, {producer});
    CHECK(contains(page, "{group=\"billing\",client=\"#2\"}") && contains(page, "cause=\"TopicNotFound\"} 1"));
}

static void a_transaction_that_an_exception_leaves_goes_to_the_checker(MockCluster &mock) {
    Producer producer(config(mock, "transaction_topics=orders"));
    FAILS(producer.transaction({"orders", "early"}), INVALID_STATE, "checker");
    std::atomic<int> asked = 0;
    producer.on_check([&](const Message &half) {
        CHECK(half.body() == "left");
        if (++asked == 1) throw std::runtime_error("the database is away");
        return TransactionState::commit;
    });
    producer.transaction({"orders", "committed"}).commit();
    Transaction dropped = producer.transaction({"orders", "dropped"});
    dropped.rollback();
    FAILS(dropped.commit(), INVALID_STATE, "ended");
    const auto throw_amid_the_work = [&] {
        const Transaction left = producer.transaction({"orders", "left"});
        producer.recall("wrong");
    };
    FAILS(throw_amid_the_work(), INVALID_ARGUMENT, "handle");
    producer.flush(patience);
    CHECK(mock.message_count("orders") == 1);
    mock.check_transactions();
    AWAIT(contains(producer.stats(), "\"transactions_left_to_check\":2"));
    mock.check_transactions();
    AWAIT(mock.message_count("orders") == 2);
}

static void hooks_surround_a_request_and_its_handler(MockCluster &mock) {
    std::atomic<int> sent = 0, handled = 0;
    Producer producer(config(mock));
    producer.around_send([&](const Sending &sending) {
        sending.set_property("size", std::to_string(sending.body().size()));
        return [&](std::string_view, const std::optional<Error> &error) { sent += !error; };
    });
    Consumer consumer = subscriber(mock);
    consumer.around_handler([&](const Batch &) { return [&](Outcome outcome) { handled += outcome == Outcome::ack; }; });
    consumer.start([&](const Batch &batch) { CHECK(producer.reply_with(batch[0], batch[0].copy_to(""))); });
    OutgoingMessage request{"orders", "ping"};
    request.tags = "urgent";
    const Reply reply = producer.request(request, patience);
    CHECK(reply.body == "ping" && reply.tags == "urgent" && reply.user_properties.at("size") == "4");
    producer.request_async({"orders", "again"}, 7, patience, patience);
    const SendResult result = producer.poll(1, patience).at(0);
    CHECK(result.tag == 7 && result.reply.value().body == "again");
    consumer.close(patience);
    CHECK(sent == 4 && handled == 2);
}

static std::string bodies(const Batch &batch) {
    std::string joined;
    for (const Message message : batch) joined += message.body();
    return joined;
}

static std::string read_to_end(Reader &reader) {
    std::string joined;
    AWAIT(joined += bodies(reader.poll(100ms)), reader.is_at_end());
    return joined;
}

static void a_reader_reads_stretches_and_follows_what_comes(MockCluster &mock) {
    Producer producer(config(mock));
    OutgoingMessage paid("orders", "c");
    paid.tags = "paid";
    paid.properties["shop"] = "north";
    producer.send_batch({{"orders", "a"}, {"orders", "b"}, paid, {"orders", "d"}});
    Reader reader(config(mock));
    CHECK(reader.queues("orders") == std::vector<Queue>{queue} && reader.offset(queue, Position::last) == 4);
    reader.read(queue, "*", {Position::offset, 1}, {Position::offset, 3});
    CHECK(read_to_end(reader) == "bc");
    reader.read("orders", "paid", Position::first, Position::last);
    CHECK(read_to_end(reader) == "c");
    reader.read_sql("orders", "shop IS NULL", Position::first, Position::last);
    CHECK(read_to_end(reader) == "abd" && contains(reader.stats(), "orders"));
    FAILS(reader.read({}, "*", Position::first), INVALID_ARGUMENT, "topic");

    reader.set("batch_size", "1");
    reader.read("orders", "*", {Position::offset, 4});
    producer.send_batch({{"orders", "e"}, {"orders", "f"}});
    pollfd ready{reader.readiness_descriptor(), POLLIN, 0};
    CHECK(poll(&ready, 1, int(patience.count())) == 1);
    CHECK(bodies(reader.poll(patience)) == "e" && !reader.is_at_end());
    mock.stop_node("broker-a");
    AWAIT(reader.poll_event(patience).value().error().has_value());
    reader.close(patience);
    FAILS(reader.poll(0ms), CLOSED, "closed");
}

static void a_message_is_found_skipped_and_replayed(MockCluster &mock) {
    OutgoingMessage poison("orders", "poison");
    poison.keys = "order-1";
    const SendResult sent = Producer(config(mock)).send(poison);
    std::atomic<bool> has_failed = false, is_mended = false, is_handled = false;
    Consumer consumer = subscriber(mock, "ordering=queue\nretry_pause_ms=100");
    consumer.start([&](const Batch &) {
        (is_mended ? is_handled : has_failed) = true;
        return is_handled ? Outcome::ack : Outcome::retry;
    });
    AWAIT(has_failed.load());
    Admin admin(config(mock));
    Lookup lookup = Lookup::by_key("order-1");
    lookup.group = "billing";
    CHECK(contains(admin.find_messages("orders", lookup), "\"state\":\"waiting\""));
    CHECK(contains(admin.find_messages("orders", Lookup::by_id(sent.id)), "poison"));
    CHECK(contains(admin.find_messages("orders", Lookup::by_offset_id(sent.offset_id)), "poison"));
    CHECK(admin.skip_message("billing", queue, 0));
    is_mended = true;
    CHECK(admin.replay_dead_letter("billing", sent.id) == 1);
    AWAIT(is_handled.load());
    consumer.close(patience);
}

static void a_group_is_created_moved_and_deleted(MockCluster &mock) {
    Producer(config(mock)).send_batch({{"orders", "a"}, {"orders", "b"}});
    Admin admin(config(mock));
    admin.create_group("billing");
    CHECK(admin.groups() == "[\"billing\"]" && admin.topics() == "[\"orders\"]");
    CHECK(contains(admin.preview_reset("billing", "orders", Position::last), "\"offset\":2"));
    admin.reset_queues("billing", {{queue, Position::offset, 1}});
    CHECK(contains(admin.preview_reset("billing", queue, Position::first), "\"previous\":1"));
    CHECK(contains(admin.describe_group("billing"), "orders") && mock.committed_offset("billing", queue) == 1);
    admin.delete_group("billing");
    FAILS(admin.describe_group("billing"), GROUP_NOT_FOUND, "billing");
}

static void a_handler_is_tested_on_a_batch_made_by_hand(MockCluster &mock) {
    MessageFields late("orders", std::string("b\0", 2));
    late.tags = "paid";
    late.keys = "k1 k2";
    late.sharding_key = "customer";
    late.properties["shop"] = "north";
    late.id = "ID";
    late.broker = "broker-b";
    late.queue_id = 3;
    late.offset = 42;
    late.attempt = 5;
    late.flag = -7;
    late.born_ms = 1000;
    const Batch batch = make_batch({{"orders", "a"}, late});
    const Message first = batch[0], second = batch[1];
    CHECK(first.queue() == queue && first.attempt() == 1 && second.body() == late.body && second.id() == "ID");
    CHECK(second.queue() == Queue{"orders", "broker-b", 3} && second.offset() == 42 && second.attempt() == 5);
    CHECK(second.flag() == -7 && second.born_ms() == 1000 && second.sharding_key() == "customer");
    second.set_outcome(Outcome::retry, 5s);
    CHECK(!first.outcome() && second.outcome() == Outcome::retry && second.outcome_delay() == 5s);
    FAILS(make_batch({{"no topic", "a"}}), INVALID_TOPIC, "no topic");

    Producer(config(mock)).send(second.copy_to("orders"));
    const Batch sent = mock.sent("orders");
    CHECK(sent.size() == 1 && sent[0].tags() == "paid" && sent[0].keys() == "k1 k2");
    CHECK(sent[0].user_properties() == late.properties && mock.sent("missing").empty());
}

static void an_assigned_event_whose_handler_throws_comes_again(MockCluster &mock) {
    Producer(config(mock)).send_batch({{"orders", "a"}, {"orders", "b"}});
    Consumer consumer(config(mock, "confirm_assign=true"));
    std::atomic<int> asked = 0;
    consumer.on_event([&](const Event &event) {
        if (event.kind() != EventKind::assigned || event.queues().at(0).topic != "orders") return;
        if (++asked == 1) throw std::runtime_error("the database is away");
        consumer.seek(queue, Position::offset, 1);
    });
    consumer.subscribe("orders");
    Batch batch;
    AWAIT(!(batch = consumer.poll(100ms)).empty());
    CHECK(bodies(batch) == "b" && asked == 2);
    consumer.settle(batch, Outcome::ack);
    consumer.close(patience);
}

#define RUN(test) run(#test, test)

static void run(const char *name, void (*test)(MockCluster &)) {
    std::cout << name << std::endl;
    const int64_t delay_ms = 10;
    ullage_mock_options_t options{};
    options.delay_levels_ms = &delay_ms;
    options.delay_level_count = 1;
    MockCluster mock(options);
    mock.create_topic("orders", 1);
    test(mock);
}

int main() try {
    RUN(an_exception_retries_what_has_no_outcome_of_its_own);
    RUN(the_text_of_a_handlers_exception_is_an_error_event);
    RUN(an_event_handler_hears_of_its_exception_but_not_of_the_next_that_this_causes);
    RUN(a_lambda_is_destroyed_once_whether_or_not_it_was_taken);
    RUN(a_batch_outlives_its_consumer_and_settles_nothing);
    RUN(events_go_on_after_an_exception_and_choose_queues);
    RUN(a_consumer_is_steered_and_driven_by_its_descriptor);
    RUN(a_choosers_exception_leaves_the_send_and_a_zero_byte_is_refused);
    RUN(each_result_reaches_a_handler_that_throws);
    RUN(a_producer_tells_of_a_missing_topic_and_shares_a_page_of_metrics);
    RUN(a_transaction_that_an_exception_leaves_goes_to_the_checker);
    RUN(hooks_surround_a_request_and_its_handler);
    RUN(a_reader_reads_stretches_and_follows_what_comes);
    RUN(a_message_is_found_skipped_and_replayed);
    RUN(a_group_is_created_moved_and_deleted);
    RUN(a_handler_is_tested_on_a_batch_made_by_hand);
    RUN(an_assigned_event_whose_handler_throws_comes_again);
} catch (const std::exception &failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
