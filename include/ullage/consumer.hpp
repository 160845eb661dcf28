/// Receiving. Include <ullage.hpp>.

#ifndef ULLAGE_CONSUMER_HPP
#define ULLAGE_CONSUMER_HPP

#include <type_traits>

#include "event.hpp"
#include "message.hpp"

namespace ullage {

struct Settlement {
    Token token = 0;
    Outcome outcome = Outcome::retry;
    Duration delay{};
};

/// Call `close` before what a handler refers to is destroyed: the destructor waits only about a second.
class Consumer : public detail::Handle<ullage_consumer_t, ullage_consumer_free> {
public:
    explicit Consumer(const Config &config)
        : Handle(detail::output<ullage_consumer_t *>(ullage_consumer_new, config.native_handle())) {}

    void subscribe(const std::string &topic, const std::string &tags = "*") {
        detail::call(ullage_consumer_subscribe, raw_, topic, tags);
    }
    void subscribe_sql(const std::string &topic, const std::string &expression) {
        detail::call(ullage_consumer_subscribe_sql, raw_, topic, expression);
    }
    void unsubscribe(const std::string &topic) { detail::call(ullage_consumer_unsubscribe, raw_, topic); }

    /// `handler(const Batch &)` runs on several threads at once. It returns an Outcome, or nothing to acknowledge.
    /// An exception means retry, and its text is an error event with ULLAGE_ERROR_HANDLER_FAILED.
    template <class Handler> void start(Handler handler) {
        ullage_batch_callback_t callback = [](void *data, ullage_batch_t *lent) noexcept -> int32_t {
            const Handler &handle = *static_cast<Handler *>(data);
            const Batch batch(lent);
            try {
                if constexpr (std::is_void_v<decltype(handle(batch))>) {
                    return handle(batch), ULLAGE_ACK;
                } else {
                    const Outcome outcome = handle(batch);
                    return detail::pass(outcome);
                }
            } catch (...) {
                ullage_batch_report_failure(lent, detail::caught_text(), nullptr);
                return ULLAGE_RETRY;
            }
        };
        detail::call(ullage_consumer_start, raw_, callback, new Handler(std::move(handler)),
                     &detail::destroy<Handler>);
    }

    /// `hook(const Batch &)` runs before the handler and returns a function, which gets the Outcome after it.
    /// Call this before `start`. An exception from either is dropped.
    template <class Hook> void around_handler(Hook hook) {
        using After = std::invoke_result_t<const Hook &, const Batch &>;
        ullage_before_handler_t before = [](void *data, const ullage_batch_t *lent) noexcept {
            const Batch batch(const_cast<ullage_batch_t *>(lent));
            return detail::begin_hook([&] { return (*static_cast<const Hook *>(data))(batch); });
        };
        ullage_after_handler_t after = [](void *, void *state, int32_t outcome) noexcept {
            detail::end_hook<After>(state, [&](After &end) { end(static_cast<Outcome>(outcome)); });
        };
        detail::call(ullage_consumer_around_handler, raw_, before, after, new Hook(std::move(hook)),
                     &detail::destroy<Hook>);
    }

    /// `handler(const Event &)` runs on one thread. An exception counts as returning, but with `confirm_assign` an
    /// assigned event then comes again. Its text is an error event with ULLAGE_ERROR_HANDLER_FAILED, unless it came at
    /// such an event.
    template <class Handler> void on_event(Handler handler) {
        detail::on_event(ullage_consumer_on_event, raw_.get(), std::move(handler));
    }

    /// The batch is empty if the time is up.
    [[nodiscard]] Batch poll(Duration timeout) {
        return Batch(detail::output<ullage_batch_t *>(ullage_consumer_poll, raw_, timeout));
    }
    [[nodiscard]] std::optional<Event> poll_event(Duration timeout) {
        return detail::poll_event(ullage_consumer_poll_event, raw_, timeout);
    }
    void answer(const Event &event) { detail::call(ullage_consumer_answer, raw_, event.native_handle()); }
    int readiness_descriptor() { return detail::output<int>(ullage_consumer_readiness_descriptor, raw_); }

    /// Each form returns how many results counted.
    size_t settle(const Batch &batch, Outcome outcome, Duration delay = {}) {
        if (batch.empty()) return 0;
        return detail::output<size_t>(ullage_consumer_settle_batch, raw_, batch.native_handle(), outcome, delay);
    }
    size_t settle(Token token, Outcome outcome, Duration delay = {}) {
        return detail::output<size_t>(ullage_consumer_settle, raw_, &token, size_t{1}, outcome, delay);
    }
    size_t settle(const std::vector<Settlement> &settlements) {
        std::vector<Token> tokens;
        std::vector<int32_t> outcomes;
        std::vector<int64_t> delays;
        for (const Settlement &each : settlements) {
            tokens.push_back(each.token);
            outcomes.push_back(detail::pass(each.outcome));
            delays.push_back(each.delay.count());
        }
        return detail::output<size_t>(ullage_consumer_settle_each, raw_, tokens.data(), tokens.size(),
                                      outcomes.data(), delays.data());
    }

    void set(const std::string &name, const std::string &value) {
        detail::call(ullage_consumer_set, raw_, name, value);
    }
    std::string get(const std::string &name) const { return detail::text(ullage_consumer_get, raw_, name); }
    void set_queue_max_messages(int64_t count) { detail::call(ullage_consumer_set_queue_max_messages, raw_, count); }
    void set_queue_max_bytes(int64_t bytes) { detail::call(ullage_consumer_set_queue_max_bytes, raw_, bytes); }
    void set_queue_max_span(int64_t span) { detail::call(ullage_consumer_set_queue_max_span, raw_, span); }
    void set_memory_budget_bytes(int64_t bytes) { detail::call(ullage_consumer_set_memory_budget_bytes, raw_, bytes); }
    void set_rate_limit_messages(double rate) { detail::call(ullage_consumer_set_rate_limit_messages, raw_, rate); }
    void set_concurrency(int64_t batches) { detail::call(ullage_consumer_set_concurrency, raw_, batches); }

    void pause(const Scope &scope = {}) {
        detail::call(ullage_consumer_pause, raw_, scope.topic_, scope.broker_, scope.id_);
    }
    void resume(const Scope &scope = {}) {
        detail::call(ullage_consumer_resume, raw_, scope.topic_, scope.broker_, scope.id_);
    }
    void seek(const Scope &scope, Position position, int64_t value = 0) {
        detail::call(ullage_consumer_seek, raw_, scope.topic_, scope.broker_, scope.id_, position, value);
    }

    std::vector<Queue> assignment() const { return detail::queues(ullage_consumer_assignment, raw_); }
    std::string client_id() const { return detail::text(ullage_consumer_client_id, raw_); }
    std::string health() const { return detail::text(ullage_consumer_health, raw_); }
    std::string stats() const { return detail::text(ullage_consumer_stats, raw_); }
    std::string metrics() const { return detail::text(ullage_consumer_metrics, raw_); }

    void leave(Duration timeout) { detail::call(ullage_consumer_leave, raw_, timeout); }
    void rejoin() { detail::call(ullage_consumer_rejoin, raw_); }
    void begin_close(Duration timeout) { detail::call(ullage_consumer_begin_close, raw_, timeout); }
    void close(Duration timeout) { detail::call(ullage_consumer_close, raw_, timeout); }
};

}  // namespace ullage

#endif
