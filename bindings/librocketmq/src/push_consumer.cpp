// A push consumer's life, and the way from the core's handler to the program's callback.

#include <atomic>
#include <thread>

#include "beginning.hpp"
#include "broadcast.hpp"
#include "client.hpp"
#include "host.hpp"
#include "log.hpp"
#include "message.hpp"

using namespace dropin;

namespace {

// The ends of the options' ranges.
constexpr unsigned threads_max = 1000;
constexpr int queue_messages_max = 100000000, budget_mebibytes_max = 1 << 20;

// The consumer whose callback this thread is in.
thread_local const CPushConsumer *handling = nullptr;

void log_event(void *group, ullage_event_t *event) {
    log::write_event(static_cast<std::string *>(group)->c_str(), event);
}

bool is_in_environment(const char *variable) {
    const char *value = getenv(variable);
    return value && *value;
}

}  // namespace

struct CPushConsumer final : Client {
    using Client::Client;

    void subscribe(const char *topic, const char *tags);
    void set_callback(MessageCallBack callback, bool is_orderly);
    void clear_callback(bool is_orderly);
    void start();
    void shut_down();
    void forget_closing();

    // The program's reference. A running handler holds another.
    std::shared_ptr<CPushConsumer> self;

private:
    using Core = Owned<ullage_consumer_t, ullage_consumer_free>;

    void set_live(const char *option, const std::string &value) override;
    Core open();
    int32_t handle(const ullage_batch_t *batch);

    std::map<std::string, std::string> tags_by_topic_;
    std::atomic<MessageCallBack> callback_{nullptr};
    bool is_orderly_ = false;
    Core core_;
    // A shutdown from a callback only begins the close, and a later one waits for it.
    std::shared_ptr<ullage_consumer_t> closing_;
};

void CPushConsumer::subscribe(const char *topic, const char *tags) {
    const std::lock_guard lock(mutex_);
    const char *filter = tags && *tags ? tags : "*";
    if (core_) call(ullage_consumer_subscribe, core_, topic, filter);
    tags_by_topic_[topic] = filter;
}

void CPushConsumer::set_callback(MessageCallBack callback, bool is_orderly) {
    const std::lock_guard lock(mutex_);
    if (core_ && is_orderly != is_orderly_) {
        throw Error(ULLAGE_ERROR_INVALID_STATE, "a running consumer cannot change between orderly and concurrent");
    }
    is_orderly_ = is_orderly;
    callback_ = callback;
    if (core_) call(ullage_consumer_resume, core_, nullptr, nullptr, 0);
}

void CPushConsumer::clear_callback(bool is_orderly) {
    const std::lock_guard lock(mutex_);
    if (is_orderly != is_orderly_) return;
    if (core_) call(ullage_consumer_pause, core_, nullptr, nullptr, 0);
    callback_ = nullptr;
}

CPushConsumer::Core CPushConsumer::open() {
    const Config given = configure({});
    const bool is_broadcast = given.get("model") == "broadcast";
    const bool is_ordered = is_orderly_ || given.get("ordering") != "none";
    Options defaults{{"concurrency", std::to_string(std::clamp(std::thread::hardware_concurrency(), 1u, threads_max))}};
    // The official library waits for a callback however long it takes.
    if (!is_ordered) defaults.emplace_back("consume_timeout_ms", "720h");
    // Nor does it retry in broadcast, unless it keeps order.
    if (!is_ordered && is_broadcast) defaults.emplace_back("max_retries", "0");
    Config config = configure(defaults);
    // The callback takes one message.
    config.set("batch_size", "1");
    if (is_orderly_) config.set("ordering", "queue");
    if (is_broadcast) return Core(new_broadcast_consumer(config, instance_));
    if (!is_in_environment("ULLAGE_FROM")) {
        std::vector<std::string> topics;
        for (const auto &[topic, tags] : tags_by_topic_) topics.push_back(topic);
        // Nothing is known of a topic that is subscribed to later.
        config.set("from", topics.empty() ? "first" : official_beginning(config, topics));
    }
    return Core(output<ullage_consumer_t *>(ullage_consumer_new, config.native_handle()));
}

void CPushConsumer::start() {
    using ullage::detail::destroy;
    using Reference = std::shared_ptr<CPushConsumer>;
    const ullage_batch_callback_t handler = [](void *consumer, ullage_batch_t *batch) {
        return (*static_cast<Reference *>(consumer))->handle(batch);
    };
    forget_closing();
    const std::lock_guard lock(mutex_);
    if (core_) return;
    if (!callback_) throw Error(ULLAGE_ERROR_INVALID_STATE, "the consumer has no message callback");
    Core core = open();
    call(ullage_consumer_on_event, core, &log_event, new std::string(group_), &destroy<std::string>);
    for (const auto &[topic, tags] : tags_by_topic_) call(ullage_consumer_subscribe, core, topic, tags);
    call(ullage_consumer_start, core, handler, new Reference(self), &destroy<Reference>);
    core_ = std::move(core);
}

int32_t CPushConsumer::handle(const ullage_batch_t *batch) {
    if (host::is_exiting()) host::sleep_for_ever();
    const MessageCallBack callback = callback_;
    if (!callback) return ULLAGE_RELEASE;
    handling = this;
    int status = E_RECONSUME_LATER;
    guarded(MALLOC_FAILED, [&] {
        CMessageExt message(batch, 0);
        status = host::invoke(callback, this, &message);
    });
    return status == E_CONSUME_SUCCESS ? ULLAGE_ACK : ULLAGE_RETRY;
}

void CPushConsumer::shut_down() {
    std::unique_lock lock(mutex_);
    if (core_) closing_ = std::move(core_);
    const auto core = closing_;
    lock.unlock();
    if (!core) return;
    try {
        call(ullage_consumer_close, core.get(), host::shutdown_ms());
    } catch (const Error &failure) {
        // It is closed all the same, and the official shutdown never fails.
        log::write(E_LOG_LEVEL_ERROR, "consumer", failure.what());
    }
    if (handling != this) forget_closing();
}

void CPushConsumer::forget_closing() {
    std::unique_lock lock(mutex_);
    const auto core = std::move(closing_);
    // Freeing it waits for callbacks, which may want the lock.
    lock.unlock();
}

void CPushConsumer::set_live(const char *option, const std::string &value) {
    if (core_) call(ullage_consumer_set, core_, option, value);
}

CPushConsumer *CreatePushConsumer(const char *group) {
    if (!group) return nullptr;
    std::shared_ptr<CPushConsumer> consumer;
    guarded(MALLOC_FAILED, [&] {
        consumer = std::make_shared<CPushConsumer>(group);
        consumer->self = consumer;
    });
    return consumer.get();
}

int Subscribe(CPushConsumer *consumer, const char *topic, const char *tags) {
    if (!consumer || !topic) return null_argument();
    return guarded(PUSHCONSUMER_START_FAILED, [&] { consumer->subscribe(topic, tags); });
}

int RegisterMessageCallback(CPushConsumer *consumer, MessageCallBack callback) {
    if (!consumer || !callback) return null_argument();
    return guarded(NOT_SUPPORT_NOW, [&] { consumer->set_callback(callback, false); });
}

int RegisterMessageCallbackOrderly(CPushConsumer *consumer, MessageCallBack callback) {
    if (!consumer || !callback) return null_argument();
    return guarded(NOT_SUPPORT_NOW, [&] { consumer->set_callback(callback, true); });
}

int UnregisterMessageCallback(CPushConsumer *consumer) {
    return consumer ? guarded(NOT_SUPPORT_NOW, [&] { consumer->clear_callback(false); }) : null_argument();
}

int UnregisterMessageCallbackOrderly(CPushConsumer *consumer) {
    return consumer ? guarded(NOT_SUPPORT_NOW, [&] { consumer->clear_callback(true); }) : null_argument();
}

int StartPushConsumer(CPushConsumer *consumer) {
    return consumer ? guarded(PUSHCONSUMER_START_FAILED, [&] { consumer->start(); }) : null_argument();
}

int ShutdownPushConsumer(CPushConsumer *consumer) {
    return consumer ? guarded(PUSHCONSUMER_START_FAILED, [&] { consumer->shut_down(); }) : null_argument();
}

int DestroyPushConsumer(CPushConsumer *consumer) {
    const int status = ShutdownPushConsumer(consumer);
    if (consumer) {
        consumer->forget_closing();
        std::exchange(consumer->self, nullptr);
    }
    return status;
}

const char *ShowPushConsumerVersion(CPushConsumer *consumer) { return consumer ? version() : nullptr; }
const char *GetPushConsumerGroupID(CPushConsumer *consumer) { return Client::group_of(consumer); }
int SetPushConsumerGroupID(CPushConsumer *consumer, const char *group) { return Client::set_group(consumer, group); }

int SetPushConsumerInstanceName(CPushConsumer *consumer, const char *name) {
    return Client::set_instance(consumer, name);
}

int SetPushConsumerNameServerAddress(CPushConsumer *consumer, const char *addresses) {
    return Client::set_text(consumer, "name_servers", addresses);
}

int SetPushConsumerNameServerDomain(CPushConsumer *consumer, const char *url) {
    return Client::set_text(consumer, "name_servers_url", url);
}

int SetPushConsumerSessionCredentials(CPushConsumer *consumer, const char *access_key, const char *secret_key,
                                      const char *) {
    return Client::set_credentials(consumer, access_key, secret_key);
}

int SetPushConsumerSsl(CPushConsumer *consumer, int is_on) { return Client::set_flag(consumer, "tls", is_on); }

int SetPushConsumerSslPropertyFile(CPushConsumer *consumer, const char *path) {
    return Client::set_tls_file(consumer, path);
}

int SetPushConsumerMessageTrace(CPushConsumer *consumer, CTraceModel trace) {
    return Client::set_flag(consumer, "trace", trace == OPEN);
}

// Python always sets it, so clustering leaves the environment free to ask for POP.
int SetPushConsumerMessageModel(CPushConsumer *consumer, CMessageModel model) {
    return Client::set_text(consumer, "model", model == BROADCASTING ? "broadcast" : "");
}

int SetPushConsumerThreadCount(CPushConsumer *consumer, int threads) {
    if (threads <= 0) return null_argument();
    return Client::set_number(consumer, "concurrency", std::min<unsigned>(threads, threads_max));
}

// In the official library too the callback gets one message at a time. The size only makes more of them fail together.
int SetPushConsumerMessageBatchMaxSize(CPushConsumer *consumer, int messages) {
    return consumer && messages != 0 ? OK : null_argument();
}

int SetPushConsumerMaxCacheMessageSize(CPushConsumer *consumer, int messages_per_queue) {
    if (messages_per_queue <= 0) return null_argument();
    return Client::set_number(consumer, "queue_max_messages", std::min(messages_per_queue, queue_messages_max));
}

int SetPushConsumerMaxCacheMessageSizeInMb(CPushConsumer *consumer, int mebibytes) {
    if (mebibytes <= 0) return null_argument();
    return Client::set_number(consumer, "memory_budget_bytes", std::min(mebibytes, budget_mebibytes_max) * (1LL << 20));
}

int SetPushConsumerLogPath(CPushConsumer *consumer, const char *folder) { return log::set_folder(consumer, folder); }
int SetPushConsumerLogLevel(CPushConsumer *consumer, CLogLevel level) { return log::set_level(consumer, level); }

int SetPushConsumerLogFileNumAndSize(CPushConsumer *consumer, int files, long mebibytes) {
    return log::set_rotation(consumer, files, mebibytes);
}
