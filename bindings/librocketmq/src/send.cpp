// Each kind of send.

#include <deque>

#include "host.hpp"
#include "outgoing.hpp"
#include "producer.hpp"

using namespace dropin;

namespace {

using Results = Owned<ullage_results_t, ullage_results_free>;

// How long an asynchronous or one-way send waits for room in a full buffer.
constexpr int64_t room_wait_ms = 30000;
constexpr int64_t one_way_wait_ms = 3000;

// An asynchronous send. It has one of the two pairs of callbacks, and its address is the send's tag.
struct Pending {
    CSendSuccessCallback on_success = nullptr;
    CSendExceptionCallback on_failure = nullptr;
    COnSendSuccessCallback on_success_with_data = nullptr;
    COnSendExceptionCallback on_failure_with_data = nullptr;
    CMessage *message = nullptr;
    void *user_data = nullptr;

    void succeed(const CSendResult &result) const {
        on_success ? host::invoke(on_success, result) : host::invoke(on_success_with_data, result, message, user_data);
    }

    void fail(int32_t code, const char *cause) const {
        CMQException failure{};
        failure.error = code;
        copy_text(failure.msg, cause);
        copy_text(failure.type, "MQClientException");
        on_failure ? host::invoke(on_failure, failure)
                   : host::invoke(on_failure_with_data, failure, message, user_data);
    }
};

CSendResult result_at(const ullage_results_t *results, size_t index) {
    CSendResult result{};
    // The two libraries number the statuses of a stored message alike.
    result.sendStatus = static_cast<CSendStatus>(ullage_results_status(results, index));
    copy_text(result.msgId, view(ullage_results_id(results, index)));
    result.offset = ullage_results_offset(results, index);
    return result;
}

void send_and_wait(CProducer &producer, const ullage_message_t *messages, size_t count, CSendResult &result) {
    const Results results(output<ullage_results_t *>(ullage_producer_send, producer.core().get(), messages, count));
    result = result_at(results.get(), 0);
    std::string ids = result.msgId;
    for (size_t i = 1; i < count && ids.size() < sizeof result.msgId; i++) {
        ids.append(",").append(view(ullage_results_id(results.get(), i)));
    }
    copy_text(result.msgId, ids);
    // The official library fails here too, so programs need not look at the status.
    if (result.sendStatus != E_SEND_OK) {
        throw Error(ULLAGE_ERROR_BROKER_BUSY, "the message is on a master, but was not flushed or replicated in time");
    }
}

void send_later(CProducer &producer, const Outgoing &message, const Pending &pending) {
    auto owned = std::make_unique<Pending>(pending);
    const auto tag = reinterpret_cast<uintptr_t>(owned.get());
    call(ullage_producer_send_async, producer.core().get(), message.get(), 1, tag, room_wait_ms);
    // It is the result's now.
    static_cast<void>(owned.release());
}

// As in the official library, a send that fails at once also calls back, unless the message itself is at fault.
int send_later_or_call_back(CProducer &producer, CMessage &message, const Pending &pending) {
    return guarded(PRODUCER_SEND_ASYNC_FAILED, [&] {
        try {
            send_later(producer, Outgoing(message), pending);
        } catch (const Error &failure) {
            const int32_t code = failure.code();
            const bool is_invalid = code == ULLAGE_ERROR_INVALID_MESSAGE || code == ULLAGE_ERROR_INVALID_TOPIC ||
                                    code == ULLAGE_ERROR_INVALID_ARGUMENT;
            if (!is_invalid) pending.fail(code, failure.what());
            throw;
        }
    });
}

int send_one_way(CProducer &producer, CMessage &message, QueueSelectorCallback select, void *user_data) {
    return guarded(PRODUCER_SEND_ONEWAY_FAILED, [&] {
        const CProducer::Core core = producer.core();
        // The official library fails for a topic that has no route, and no later result could tell of that.
        ullage_queues_free(output<ullage_queues_t *>(ullage_producer_queues, core.get(), message.topic));
        Outgoing outgoing(message);
        call(ullage_producer_send_one_way, core.get(), outgoing.select_with(select, user_data).get(), room_wait_ms);
        // The official call returns with the message written, so a program may end with `_exit` next.
        ullage_producer_flush(core.get(), one_way_wait_ms, nullptr);
    });
}

}  // namespace

void dropin::deliver_results(void *, const ullage_results_t *results) {
    for (size_t i = 0; i < ullage_results_count(results); i++) {
        const auto tag = static_cast<uintptr_t>(ullage_results_tag(results, i));
        const std::unique_ptr<Pending> pending(reinterpret_cast<Pending *>(tag));
        if (host::is_exiting()) continue;
        if (const ullage_error_t *failure = ullage_results_error(results, i)) {
            pending->fail(ullage_error_code(failure), ullage_error_message(failure));
        } else {
            pending->succeed(result_at(results, i));
        }
    }
}

int SendMessageSync(CProducer *producer, CMessage *message, CSendResult *result) {
    if (!producer || !message || !result) return null_argument();
    return guarded(PRODUCER_SEND_SYNC_FAILED, [&] { send_and_wait(*producer, Outgoing(*message).get(), 1, *result); });
}

int SendBatchMessage(CProducer *producer, CBatchMessage *batch, CSendResult *result) {
    if (!producer || !batch || !result) return null_argument();
    if (batch->messages.empty()) return fail(PRODUCER_SEND_SYNC_FAILED, "the batch is empty");
    return guarded(PRODUCER_SEND_SYNC_FAILED, [&] {
        std::deque<Outgoing> outgoing;
        std::vector<ullage_message_t> messages;
        for (CMessage &message : batch->messages) messages.push_back(*outgoing.emplace_back(message).get());
        send_and_wait(*producer, messages.data(), messages.size(), *result);
    });
}

int SendMessageOrderlyByShardingKey(CProducer *producer, CMessage *message, const char *key, CSendResult *result) {
    if (!producer || !message || !key || !result) return null_argument();
    return guarded(PRODUCER_SEND_ORDERLY_FAILED,
                   [&] { send_and_wait(*producer, Outgoing(*message).shard_by(key).get(), 1, *result); });
}

// The official retries go to other queues, which breaks the order. Here `send_retries` stay on the one that was chosen.
int SendMessageOrderly(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data, int,
                       CSendResult *result) {
    if (!producer || !message || !select || !result) return null_argument();
    return guarded(PRODUCER_SEND_ORDERLY_FAILED, [&] {
        send_and_wait(*producer, Outgoing(*message).select_with(select, user_data).get(), 1, *result);
    });
}

int SendMessageTransaction(CProducer *producer, CMessage *message, CLocalTransactionExecutorCallback execute,
                           void *user_data, CSendResult *result) {
    if (!producer || !message || !execute || !result) return null_argument();
    return guarded(PRODUCER_SEND_TRANSACTION_FAILED, [&] {
        const CProducer::Core core = producer->core_for_transactions(message->topic);
        uint64_t transaction = 0;
        const Results results(output<ullage_results_t *>(ullage_producer_begin_transaction, core.get(),
                                                         Outgoing(*message).get(), &transaction));
        *result = result_at(results.get(), 0);
        // The local work stores the id that the checker will be asked about.
        message->id = message->properties["UNIQ_KEY"] = message->properties["__transactionId__"] = result->msgId;
        const int status = host::invoke(execute, producer, message, user_data);
        // The local work is done, so the call must not fail now. An end that is refused is left to the checker.
        ullage_producer_end_transaction(core.get(), transaction, transaction_state(status), nullptr);
    });
}

int SendMessageOneway(CProducer *producer, CMessage *message) {
    return producer && message ? send_one_way(*producer, *message, nullptr, nullptr) : null_argument();
}

int SendMessageOnewayOrderly(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data) {
    return producer && message && select ? send_one_way(*producer, *message, select, user_data) : null_argument();
}

int SendAsync(CProducer *producer, CMessage *message, COnSendSuccessCallback on_success,
              COnSendExceptionCallback on_failure, void *user_data) {
    if (!producer || !message || !on_success || !on_failure) return null_argument();
    return send_later_or_call_back(*producer, *message, {nullptr, nullptr, on_success, on_failure, message, user_data});
}

int SendMessageAsync(CProducer *producer, CMessage *message, CSendSuccessCallback on_success,
                     CSendExceptionCallback on_failure) {
    if (!producer || !message || !on_success || !on_failure) return null_argument();
    return send_later_or_call_back(*producer, *message, {on_success, on_failure});
}

int SendMessageOrderlyAsync(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data,
                            CSendSuccessCallback on_success, CSendExceptionCallback on_failure) {
    if (!producer || !message || !select || !on_success || !on_failure) return null_argument();
    return guarded(PRODUCER_SEND_ORDERLYASYNC_FAILED, [&] {
        send_later(*producer, Outgoing(*message).select_with(select, user_data), {on_success, on_failure});
    });
}
