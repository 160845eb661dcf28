#include "producer.hpp"

#include <chrono>

#include "host.hpp"
#include "log.hpp"
#include "message.hpp"

using namespace dropin;

namespace {

// The official library makes five attempts, each with the whole timeout.
constexpr long long attempts = 5, default_attempt_ms = 3000;
constexpr long long timeout_min_ms = 10, timeout_max_ms = 3600000;

// Every broker has this topic. Following it brings a restarted producer its group's checks before it has sent anything.
constexpr char topic_of_all_brokers[] = "OFFSET_MOVED_EVENT";

void log_event(void *, ullage_event_t *event) {
    // Proxies and managed clouds may hide that topic.
    if (!strstr(ullage_event_text(event), topic_of_all_brokers)) log::write_event("producer", event);
}

// A free waits for callbacks, and one that a closing interpreter has stopped never returns.
void free_core(ullage_producer_t *core) {
    if (!host::is_exiting()) ullage_producer_free(core);
}

CProducer *create(const char *group, std::optional<CProducer::Checker> checker) {
    if (!group) return nullptr;
    std::shared_ptr<CProducer> producer;
    guarded(MALLOC_FAILED, [&] {
        producer = std::make_shared<CProducer>(group, checker);
        producer->self = producer;
    });
    return producer.get();
}

}  // namespace

int32_t dropin::transaction_state(int status) {
    switch (status) {
    case E_COMMIT_TRANSACTION: return ULLAGE_TRANSACTION_COMMIT;
    case E_ROLLBACK_TRANSACTION: return ULLAGE_TRANSACTION_ROLLBACK;
    default: return ULLAGE_TRANSACTION_UNKNOWN;
    }
}

// With no topics, those of the environment serve.
CProducer::Core CProducer::open(const std::string &transaction_topics) {
    Config config = configure({
        {"group", "DEFAULT_PRODUCER"},
        {"auto_create_topics", "true"},
        {"send_retries", std::to_string(attempts - 1)},
        {"send_retry_on_status", "true"},
        {"send_attempt_timeout_ms", std::to_string(default_attempt_ms)},
        {"send_timeout_ms", std::to_string(attempts * default_attempt_ms)},
        {"transaction_topics", topic_of_all_brokers},
    });
    if (!transaction_topics.empty()) config.set("transaction_topics", transaction_topics);
    const Core core(output<ullage_producer_t *>(ullage_producer_new, config.native_handle()), free_core);
    call(ullage_producer_on_event, core.get(), &log_event, nullptr, nullptr);
    if (transaction_topics.empty()) call(ullage_producer_on_results, core.get(), &deliver_results, nullptr, nullptr);
    if (checker_) {
        using Reference = std::shared_ptr<CProducer>;
        const ullage_check_callback_t check = [](void *producer, ullage_batch_t *half) {
            return (*static_cast<Reference *>(producer))->check(half);
        };
        call(ullage_producer_on_check, core.get(), check, new Reference(self), &ullage::detail::destroy<Reference>);
    }
    host::flush_at_exit(core);
    return core;
}

int32_t CProducer::check(const ullage_batch_t *half) {
    int status = E_UNKNOWN_TRANSACTION;
    if (checker_->callback && !host::is_exiting()) {
        guarded(MALLOC_FAILED, [&] {
            CMessageExt message(half, 0);
            status = host::invoke(checker_->callback, this, &message, checker_->user_data);
        });
    }
    return transaction_state(status);
}

void CProducer::start() {
    const std::lock_guard lock(mutex_);
    if (!core_) core_ = open("");
}

void CProducer::shut_down() {
    std::unique_lock lock(mutex_);
    auto cores = std::exchange(cores_by_topic_, {});
    if (core_) cores[""] = std::move(core_);
    lock.unlock();
    using namespace std::chrono;
    const auto deadline = steady_clock::now() + milliseconds(host::shutdown_ms());
    for (const auto &[topic, core] : cores) {
        try {
            const int64_t left_ms = duration_cast<milliseconds>(deadline - steady_clock::now()).count();
            call(ullage_producer_close, core.get(), std::max<int64_t>(left_ms, 0));
        } catch (const Error &failure) {
            // It is closed all the same, and the official shutdown never fails.
            log::write(E_LOG_LEVEL_ERROR, "producer", failure.what());
        }
    }
}

CProducer::Core CProducer::core() {
    const std::lock_guard lock(mutex_);
    if (!core_) throw Error(ULLAGE_ERROR_INVALID_STATE, "the producer is not started");
    return core_;
}

CProducer::Core CProducer::core_for_transactions(const std::string &topic) {
    if (!checker_) throw Error(ULLAGE_ERROR_INVALID_STATE, "a transaction needs CreateTransactionProducer");
    // A topic that is misspelt must not leave threads behind.
    ullage::detail::queues(ullage_producer_queues, core().get(), topic);
    const std::lock_guard lock(mutex_);
    if (!core_) throw Error(ULLAGE_ERROR_INVALID_STATE, "the producer is not started");
    auto found = cores_by_topic_.find(topic);
    if (found == cores_by_topic_.end()) found = cores_by_topic_.emplace(topic, open(topic)).first;
    return found->second;
}

void CProducer::set_live(const char *option, const std::string &value) {
    if (core_) call(ullage_producer_set, core_.get(), option, value);
    for (const auto &[topic, core] : cores_by_topic_) call(ullage_producer_set, core.get(), option, value);
}

CProducer *CreateProducer(const char *group) { return create(group, std::nullopt); }
CProducer *CreateOrderlyProducer(const char *group) { return create(group, std::nullopt); }

CProducer *CreateTransactionProducer(const char *group, CLocalTransactionCheckerCallback checker, void *user_data) {
    return create(group, CProducer::Checker{checker, user_data});
}

int StartProducer(CProducer *producer) {
    return producer ? guarded(PRODUCER_START_FAILED, [&] { producer->start(); }) : null_argument();
}

int ShutdownProducer(CProducer *producer) {
    return producer ? guarded(PRODUCER_START_FAILED, [&] { producer->shut_down(); }) : null_argument();
}

int DestroyProducer(CProducer *producer) {
    const int status = ShutdownProducer(producer);
    if (producer) std::exchange(producer->self, nullptr);
    return status;
}

const char *ShowProducerVersion(CProducer *producer) { return producer ? version() : DEFAULT_SDK_VERSION; }

int SetProducerGroupName(CProducer *producer, const char *group) { return Client::set_group(producer, group); }
int SetProducerInstanceName(CProducer *producer, const char *name) { return Client::set_instance(producer, name); }

int SetProducerNameServerAddress(CProducer *producer, const char *addresses) {
    return Client::set_text(producer, "name_servers", addresses);
}

int SetProducerNameServerDomain(CProducer *producer, const char *url) {
    return Client::set_text(producer, "name_servers_url", url);
}

int SetProducerSessionCredentials(CProducer *producer, const char *access_key, const char *secret_key, const char *) {
    return Client::set_credentials(producer, access_key, secret_key);
}

int SetProducerSsl(CProducer *producer, int is_on) { return Client::set_flag(producer, "tls", is_on); }
int SetProducerSslPropertyFile(CProducer *producer, const char *path) { return Client::set_tls_file(producer, path); }

int SetProducerMessageTrace(CProducer *producer, CTraceModel trace) {
    return Client::set_flag(producer, "trace", trace == OPEN);
}

int SetProducerSendMsgTimeout(CProducer *producer, int attempt_ms) {
    const auto bounded = [](long long ms) { return std::to_string(std::clamp(ms, timeout_min_ms, timeout_max_ms)); };
    return Client::set(producer, {{"send_attempt_timeout_ms", bounded(attempt_ms)},
                                  {"send_timeout_ms", bounded(attempts * attempt_ms)}});
}

int SetProducerMaxMessageSize(CProducer *producer, int bytes) {
    return Client::set_number(producer, "message_max_bytes", bytes);
}

int SetProducerCompressLevel(CProducer *producer, int level) {
    return Client::set_text(producer, "compression", level == 0 ? "none" : "");
}

int SetProducerCompressMsgBodyOverHowmuch(CProducer *producer, int bytes) {
    return Client::set_number(producer, "compression_min_bytes", std::max(bytes, 0));
}

int SetProducerLogPath(CProducer *producer, const char *folder) { return log::set_folder(producer, folder); }
int SetProducerLogLevel(CProducer *producer, CLogLevel level) { return log::set_level(producer, level); }

int SetProducerLogFileNumAndSize(CProducer *producer, int files, long mebibytes) {
    return log::set_rotation(producer, files, mebibytes);
}
