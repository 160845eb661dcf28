// A producer's life, and the core's producers that stand behind it.

#pragma once

#include "client.hpp"

struct CProducer final : dropin::Client {
    using Core = std::shared_ptr<ullage_producer_t>;

    struct Checker {
        CLocalTransactionCheckerCallback callback;
        void *user_data;
    };

    CProducer(const char *group, std::optional<Checker> checker) : Client(group), checker_(checker) {}

    void start();
    void shut_down();

    // These fail unless it is running.
    Core core();
    Core core_for_transactions(const std::string &topic);

    // The program's reference. A running checker holds another.
    std::shared_ptr<CProducer> self;

private:
    void set_live(const char *option, const std::string &value) override;
    Core open(const std::string &transaction_topics);
    int32_t check(const ullage_batch_t *half);

    const std::optional<Checker> checker_;
    Core core_;
    // The core must know a transaction's topic from its start, and this interface names it only in the send.
    std::map<std::string, Core> cores_by_topic_;
};

namespace dropin {

// Passes the results of asynchronous sends to their callbacks.
void deliver_results(void *, const ullage_results_t *results);

// From a program's CTransactionStatus to one of ULLAGE_TRANSACTION_*.
int32_t transaction_state(int status);

}  // namespace dropin
