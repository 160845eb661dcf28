// A pull consumer's life, and the results that it lends to the program.

#include "client.hpp"
#include "log.hpp"
#include "pull.hpp"

using namespace dropin;

namespace {

// What a CPullResult points into.
struct Lent {
    std::vector<CMessageExt> messages;
    std::vector<CMessageExt *> pointers;
};

CPullResult lend(Pulled pulled) {
    CPullResult result{pulled.status, pulled.next_offset, pulled.min_offset, pulled.max_offset, nullptr, 0, nullptr};
    if (pulled.messages.empty()) return result;
    auto lent = std::make_unique<Lent>(Lent{std::move(pulled.messages), {}});
    for (CMessageExt &message : lent->messages) lent->pointers.push_back(&message);
    result.msgFoundList = lent->pointers.data();
    result.size = static_cast<int>(lent->pointers.size());
    result.pData = lent.release();
    return result;
}

template <size_t Size> std::string text_of(const char (&field)[Size]) { return {field, strnlen(field, Size)}; }

}  // namespace

struct CPullConsumer final : Client {
    using Client::Client;

    void start() {
        const std::lock_guard lock(mutex_);
        if (!is_running_) idle_readers_.push_back(open());
        is_running_ = true;
    }

    void shut_down() {
        const std::lock_guard lock(mutex_);
        is_running_ = false;
        idle_readers_.clear();
    }

    // Each call that is under way has a reader to itself. One whose call fails is not used again.
    template <class Work> auto with_reader(Work work) {
        std::unique_lock lock(mutex_);
        if (!is_running_) throw Error(ULLAGE_ERROR_INVALID_STATE, "the consumer is not started");
        if (idle_readers_.empty()) idle_readers_.push_back(open());
        Reader reader = std::move(idle_readers_.back());
        idle_readers_.pop_back();
        const unsigned changes_before = changes_;
        lock.unlock();
        auto result = work(reader);
        lock.lock();
        if (is_running_ && changes_ == changes_before) idle_readers_.push_back(std::move(reader));
        return result;
    }

private:
    // An ACL grants the program's own group.
    Reader open() const {
        const Config config = configure({{"reader_group", group_}});
        return Reader(output<ullage_reader_t *>(ullage_reader_new, config.native_handle()));
    }

    // The next call opens a reader with the new settings.
    void set_live(const char *, const std::string &) override {
        changes_++;
        idle_readers_.clear();
    }

    bool is_running_ = false;
    unsigned changes_ = 0;
    std::vector<Reader> idle_readers_;
};

CPullConsumer *CreatePullConsumer(const char *group) {
    CPullConsumer *consumer = nullptr;
    if (group) guarded(MALLOC_FAILED, [&] { consumer = new CPullConsumer(group); });
    return consumer;
}

int StartPullConsumer(CPullConsumer *consumer) {
    return consumer ? guarded(PULLCONSUMER_START_FAILED, [&] { consumer->start(); }) : null_argument();
}

int ShutdownPullConsumer(CPullConsumer *consumer) {
    return consumer ? guarded(PULLCONSUMER_START_FAILED, [&] { consumer->shut_down(); }) : null_argument();
}

int DestroyPullConsumer(CPullConsumer *consumer) {
    if (!consumer) return null_argument();
    delete consumer;
    return OK;
}

int FetchSubscriptionMessageQueues(CPullConsumer *consumer, const char *topic, CMessageQueue **queues, int *count) {
    if (!consumer || !topic || !queues || !count) return null_argument();
    *queues = nullptr;
    *count = 0;
    return guarded(PULLCONSUMER_FETCH_MQ_FAILED, [&] {
        const auto found = consumer->with_reader(
            [&](const Reader &reader) { return ullage::detail::queues(ullage_reader_queues, reader, topic); });
        *queues = new CMessageQueue[found.size()]{};
        for (const ullage::Queue &queue : found) {
            CMessageQueue &listed = (*queues)[(*count)++];
            copy_text(listed.topic, queue.topic);
            copy_text(listed.brokerName, queue.broker);
            listed.queueId = queue.id;
        }
    });
}

int ReleaseSubscriptionMessageQueue(CMessageQueue *queues) {
    if (!queues) return null_argument();
    delete[] queues;
    return OK;
}

CPullResult Pull(CPullConsumer *consumer, const CMessageQueue *queue, const char *tags, long long offset, int max) {
    CPullResult result{E_BROKER_TIMEOUT, offset, 0, 0, nullptr, 0, nullptr};
    if (!consumer || !queue || !tags || offset < 0 || max <= 0) {
        null_argument();
        return result;
    }
    guarded(PULLCONSUMER_FETCH_MESSAGE_FAILED, [&] {
        const ullage::Queue wanted{text_of(queue->topic), text_of(queue->brokerName), queue->queueId};
        result = lend(consumer->with_reader(
            [&](const Reader &reader) { return pull(reader, wanted, *tags ? tags : "*", offset, max); }));
    });
    return result;
}

int ReleasePullResult(CPullResult result) {
    // Programs release every result, so this must not replace the cause of a failed pull.
    if (!result.pData) return NULL_POINTER;
    delete static_cast<Lent *>(result.pData);
    return OK;
}

const char *ShowPullConsumerVersion(CPullConsumer *consumer) { return consumer ? version() : nullptr; }
const char *GetPullConsumerGroupID(CPullConsumer *consumer) { return Client::group_of(consumer); }
int SetPullConsumerGroupID(CPullConsumer *consumer, const char *group) { return Client::set_group(consumer, group); }

int SetPullConsumerNameServerAddress(CPullConsumer *consumer, const char *addresses) {
    return Client::set_text(consumer, "name_servers", addresses);
}

int SetPullConsumerNameServerDomain(CPullConsumer *consumer, const char *url) {
    return Client::set_text(consumer, "name_servers_url", url);
}

int SetPullConsumerSessionCredentials(CPullConsumer *consumer, const char *access_key, const char *secret_key,
                                      const char *) {
    return Client::set_credentials(consumer, access_key, secret_key);
}

int SetPullConsumerSsl(CPullConsumer *consumer, int is_on) { return Client::set_flag(consumer, "tls", is_on); }

int SetPullConsumerSslPropertyFile(CPullConsumer *consumer, const char *path) {
    return Client::set_tls_file(consumer, path);
}

int SetPullConsumerLogPath(CPullConsumer *consumer, const char *folder) { return log::set_folder(consumer, folder); }
int SetPullConsumerLogLevel(CPullConsumer *consumer, CLogLevel level) { return log::set_level(consumer, level); }

int SetPullConsumerLogFileNumAndSize(CPullConsumer *consumer, int files, long mebibytes) {
    return log::set_rotation(consumer, files, mebibytes);
}
