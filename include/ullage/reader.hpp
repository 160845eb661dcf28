/// Reading without a group. Include <ullage.hpp>.

#ifndef ULLAGE_READER_HPP
#define ULLAGE_READER_HPP

#include "event.hpp"
#include "message.hpp"

namespace ullage {

/// Where a reading starts or ends, such as `Position::first` or `{Position::offset, 42}`.
struct Place {
    /// None, for a reading without an end.
    Place() = default;
    Place(Position kind, int64_t offset_or_time = 0) noexcept : position(kind), value(offset_or_time) {}

    Position position{};
    int64_t value = 0;
};

/// Its batches need no settling.
class Reader : public detail::Handle<ullage_reader_t, ullage_reader_free> {
public:
    explicit Reader(const Config &config)
        : Handle(detail::output<ullage_reader_t *>(ullage_reader_new, config.native_handle())) {}

    std::vector<Queue> queues(const std::string &topic) { return detail::queues(ullage_reader_queues, raw_, topic); }
    int64_t offset(const Queue &queue, Position position, int64_t value = 0) {
        return detail::output<int64_t>(ullage_reader_offset, raw_, queue.topic, queue.broker, queue.id, position, value);
    }

    /// The scope is a topic or a queue. Without `until` it follows what comes.
    void read(const Scope &scope, const std::string &tags, Place from, Place until = {}) {
        begin(ullage_reader_read, scope, tags, from, until);
    }
    void read_sql(const Scope &scope, const std::string &expression, Place from, Place until = {}) {
        begin(ullage_reader_read_sql, scope, expression, from, until);
    }

    /// The batch is empty if the time is up, or the reader is at its end.
    [[nodiscard]] Batch poll(Duration timeout) {
        return Batch(detail::output<ullage_batch_t *>(ullage_reader_poll, raw_, timeout));
    }
    bool is_at_end() const { return detail::output<bool>(ullage_reader_is_at_end, raw_); }
    [[nodiscard]] std::optional<Event> poll_event(Duration timeout) {
        return detail::poll_event(ullage_reader_poll_event, raw_, timeout);
    }
    int readiness_descriptor() { return detail::output<int>(ullage_reader_readiness_descriptor, raw_); }

    void set(const std::string &name, const std::string &value) { detail::call(ullage_reader_set, raw_, name, value); }
    std::string stats() const { return detail::text(ullage_reader_stats, raw_); }
    void close(Duration timeout) { detail::call(ullage_reader_close, raw_, timeout); }

private:
    void begin(decltype(&ullage_reader_read) function, const Scope &scope, const std::string &filter, Place from,
               Place until) {
        detail::call(function, raw_, scope.topic_, scope.broker_, scope.id_, filter, from.position, from.value,
                     until.position, until.value);
    }
};

}  // namespace ullage

#endif
