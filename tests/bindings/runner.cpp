// Plays the scenarios of README.md through ullage.hpp.

#include <algorithm>
#include <future>
#include <iostream>
#include <mutex>
#include <set>

#include "../c/support.hpp"

using namespace ullage;
using std::string;

namespace {

const string sample_body("\x00\x01\x02\xff\x00", 5), sample_city = "Z\u00fcrich \U0001d11e";

// One scenario's topic and group.
struct Site {
    string name_servers, name;

    Config config(const char *more = "") const {
        Config options{{"name_servers", name_servers}, {"group", name}};
        options.load("from=first\nclient_ip=127.0.0.1\nrequest_timeout_ms=30s\nsend_timeout_ms=60s").load(more);
        return options;
    }
    Consumer subscriber(const char *more = "", const char *tags = "*") const {
        Consumer consumer(config(more));
        consumer.subscribe(name, tags);
        return consumer;
    }
    std::vector<Queue> queues() const {
        return {{name, "broker-a", 0}, {name, "broker-a", 1}, {name, "broker-b", 0}, {name, "broker-b", 1}};
    }
};

using Numbers = std::multiset<int>;

int number(const Message &message) { return std::stoi(string(message.body().substr(sizeof "message"))); }

Numbers numbers(int first = 0, int step = 1) {
    Numbers all;
    for (int n = first; n < 20; n += step) all.insert(n);
    return all;
}

// Polls so many messages, and acknowledges those that `inspect` gives no other outcome.
Numbers take(Consumer &consumer, size_t count, std::function<void(const Batch &)> inspect = nullptr) {
    Numbers seen;
    while (seen.size() < count) {
        Batch batch = consumer.poll(patience);
        CHECK(!batch.empty());
        if (inspect) inspect(batch);
        for (Message message : batch) seen.insert(number(message));
        CHECK(consumer.settle(batch, Outcome::ack) == batch.size());
    }
    return seen;
}

struct Call {
    int number;
    uint32_t attempt;
    string topic;
};

// Runs a handler until it has had so many calls. It throws at the first attempt of the message `failing`.
std::vector<Call> handle(Consumer consumer, size_t count, int failing = -1) {
    struct Log {
        std::mutex mutex;
        std::vector<Call> calls;
    };
    auto log = std::make_shared<Log>();
    consumer.start([log, failing](const Batch &batch) {
        std::lock_guard lock(log->mutex);
        const Call call{number(batch[0]), batch[0].attempt(), string(batch[0].topic())};
        log->calls.push_back(call);
        if (call.number == failing && call.attempt == 1) throw std::runtime_error("planted");
    });
    AWAIT(std::lock_guard(log->mutex), log->calls.size() >= count);
    consumer.close(patience);
    return log->calls;
}

void send(const Site &site) {
    Producer producer(site.config());
    OutgoingMessage sample(site.name, sample_body);
    sample.tags = "paid";
    sample.keys = "order-1 order-2";
    sample.properties["city"] = sample_city;
    sample.broker = "broker-b";
    sample.queue_id = 1;
    SendResult result = producer.send(sample);
    CHECK(result.status == ULLAGE_SEND_OK && !result.error && !result.id.empty());
    CHECK(result.queue == site.queues()[3] && result.offset == 0);
    CHECK(producer.send_batch({{site.name, "batch-0"}, {site.name, "batch-1"}, {site.name, "batch-2"}}).size() == 3);
    producer.close(patience);
}

void send_async(const Site &site) {
    Producer producer(site.config());
    for (uint64_t n = 0; n < 200; n++) {
        OutgoingMessage message(site.name, "async-" + std::to_string(n));
        message.sharding_key = "key-" + std::to_string(n % 5);
        producer.send_async(message, n, patience);
    }
    for (std::set<uint64_t> tags; tags.size() < 200;) {
        std::vector<SendResult> results = producer.poll(64, patience);
        CHECK(!results.empty());
        for (const SendResult &result : results) {
            CHECK(result.status == ULLAGE_SEND_OK && result.tag < 200 && tags.insert(result.tag).second);
        }
    }
    producer.close(patience);
}

void fields(const Site &site) {
    Consumer consumer = site.subscriber();
    Batch batch = consumer.poll(patience);
    CHECK(batch.size() == 1);
    Message message = batch[0];
    CHECK(message.body() == sample_body && message.tags() == "paid" && message.keys() == "order-1 order-2");
    CHECK(message.property("city") == sample_city && message.properties().at("city") == sample_city);
    CHECK(message.topic() == site.name && message.queue() == site.queues()[3] && message.offset() == 0);
    CHECK(message.attempt() == 1 && message.id() == "SAMPLE" && message.born_ms() > 0 && message.stored_ms() > 0);
    CHECK(consumer.settle(message.token(), Outcome::ack) == 1);
    consumer.close(patience);
}

void poll(const Site &site) {
    Consumer consumer = site.subscriber("batch_size=8");
    CHECK(take(consumer, 20, [](const Batch &batch) { CHECK(batch.size() <= 8); }) == numbers());
    consumer.close(patience);
}

void ordered_handler(const Site &site) {
    int next[] = {0, 1, 2, 3};
    for (const Call &call : handle(site.subscriber("ordering=queue\nconcurrency=4"), 20)) {
        CHECK(call.number == next[call.number % 4]);
        next[call.number % 4] += 4;
    }
}

void retry(const Site &site) {
    Numbers by_attempt[2];
    for (const Call &call : handle(site.subscriber(), 21, 7)) {
        CHECK(call.topic == site.name && (call.attempt == 1 || call.attempt == 2));
        by_attempt[call.attempt - 1].insert(call.number);
    }
    CHECK(by_attempt[0] == numbers() && by_attempt[1] == Numbers{7});
}

void dead_letter(const Site &site) {
    Consumer consumer = site.subscriber();
    auto judge = [](const Batch &batch) {
        if (number(batch[0]) == 3) batch[0].set_outcome(Outcome::dead_letter);
    };
    CHECK(take(consumer, 20, judge) == numbers());
    consumer.close(patience);
}

void filter(const Site &site) {
    Consumer consumer = site.subscriber("", "odd");
    CHECK(take(consumer, 10) == numbers(1, 2) && consumer.poll(200ms).empty());
    consumer.close(patience);
}

// Leaves out the retry topic.
void add_own(const Site &site, const std::vector<Queue> &queues, std::vector<Queue> &own) {
    std::copy_if(queues.begin(), queues.end(), back_inserter(own), [&](auto &q) { return q.topic == site.name; });
}

void control(const Site &site) {
    Consumer consumer(site.config());
    consumer.pause();
    consumer.subscribe(site.name);
    std::vector<Queue> own;
    AWAIT(own.clear(), add_own(site, consumer.assignment(), own), own == site.queues());
    CHECK(consumer.poll(200ms).empty());
    consumer.set_queue_max_messages(5);
    FAILS(consumer.set_queue_max_messages(0), INVALID_OPTION, "queue_max_messages");
    CHECK(consumer.get("queue_max_messages") == "5");
    consumer.resume();
    CHECK(take(consumer, 20) == numbers());
    consumer.seek(site.name, Position::first);
    CHECK(take(consumer, 20) == numbers() && contains(consumer.stats(), site.name));
    consumer.close(patience);
}

void events(const Site &site) {
    Consumer consumer = site.subscriber();
    for (EventKind kind : {EventKind::assigned, EventKind::revoked}) {
        std::vector<Queue> named, all = site.queues();
        auto has_all = [&] {
            consumer.settle(consumer.poll(0ms), Outcome::ack);
            std::optional<Event> event = consumer.poll_event(0ms);
            if (event && event->kind() == kind) add_own(site, event->queues(), named);
            return named.size() >= all.size();
        };
        AWAIT(has_all());
        CHECK(std::is_permutation(named.begin(), named.end(), all.begin(), all.end()));
        if (kind == EventKind::assigned) consumer.unsubscribe(site.name);
    }
    consumer.close(patience);
}

void errors(const Site &site) {
    FAILS(Config().set("queue_max_mesages", "1"), INVALID_OPTION, "queue_max_messages");
    Producer producer(site.config());
    FAILS(producer.send({site.name, "body"}), TOPIC_NOT_FOUND, site.name);
    producer.close(patience);
    FAILS(producer.send({site.name, "body"}), CLOSED, "closed");
}

void admin(const Site &site) {
    Admin client(site.config());
    client.create_topic(site.name, 3);
    const string route = client.route(site.name);
    CHECK(contains(route, "\"broker-a\"") && contains(route, "\"broker-b\""));
    client.close(patience);
}

const std::map<string, void (*)(const Site &)> scenarios = {
    {"send", send},     {"send_async", send_async},           {"fields", fields},
    {"poll", poll},     {"ordered_handler", ordered_handler}, {"retry", retry},
    {"filter", filter}, {"dead_letter", dead_letter},         {"control", control},
    {"events", events}, {"errors", errors},                   {"admin", admin},
};

}  // namespace

int main(int argc, char **argv) {
    std::vector<std::future<void>> runs;
    for (int i = 3; i < argc; i++) {
        auto play = [=] { scenarios.at(argv[i])({argv[1], string(argv[2]) + "-" + argv[i]}); };
        runs.push_back(std::async(std::launch::async, play));
    }
    int status = 0;
    for (int i = 3; i < argc; i++) {
        try {
            runs[i - 3].get();
            std::cout << "ok " << argv[i] << '\n';
        } catch (const std::exception &failure) {
            std::cout << "FAIL " << argv[i] << ": " << failure.what() << '\n';
            status = 1;
        }
    }
    return status;
}
