#include "pull.hpp"

#include "log.hpp"

namespace dropin {
namespace {

using Batch = Owned<ullage_batch_t, ullage_batch_free>;
using Clock = std::chrono::steady_clock;

// As many as a stock broker gives in one pull.
constexpr int messages_max = 32;
constexpr auto pull_timeout = std::chrono::seconds(10);
constexpr int64_t poll_ms = 100;

// What the reader's events say about one stretch.
struct Troubles {
    std::optional<Error> gap, latest;

    void collect(const Reader &reader) {
        using Event = Owned<ullage_event_t, ullage_event_free>;
        while (const Event event{output<ullage_event_t *>(ullage_reader_poll_event, reader, 0)}) {
            const ullage_error_t *failure = ullage_event_error(event.get());
            if (!failure) continue;
            log::write_event("pull", event.get());
            latest.emplace(failure);
            const int32_t code = latest->code();
            if (code == ULLAGE_ERROR_CORRUPT_MESSAGE || code == ULLAGE_ERROR_OFFSET_OUT_OF_RANGE) gap = latest;
        }
    }
};

// Reads the offsets from `from` up to `until`. Returns the cause if the reader left any out.
std::optional<Error> read(const Reader &reader, const ullage::Queue &queue, const char *tags, long long from,
                          long long until, std::vector<CMessageExt> &messages) {
    const auto deadline = Clock::now() + pull_timeout;
    Troubles troubles;
    messages.clear();
    call(ullage_reader_read, reader, queue.topic, queue.broker, queue.id, tags, ULLAGE_SEEK_OFFSET, from,
         ULLAGE_SEEK_OFFSET, until);
    for (bool is_at_end = false; !is_at_end;) {
        if (Clock::now() > deadline) {
            throw troubles.latest.value_or(Error(ULLAGE_ERROR_TIMED_OUT, "the pull timed out"));
        }
        const Batch batch(output<ullage_batch_t *>(ullage_reader_poll, reader, poll_ms));
        for (size_t i = 0; i < ullage_batch_count(batch.get()); i++) messages.emplace_back(batch.get(), i);
        is_at_end = output<bool>(ullage_reader_is_at_end, reader);
        // After that question, since the event of a gap comes before the end.
        troubles.collect(reader);
    }
    return troubles.gap;
}

}  // namespace

Pulled pull(const Reader &reader, const ullage::Queue &queue, const char *tags, long long offset, int max) {
    const auto offset_at = [&](int32_t position) -> long long {
        return output<int64_t>(ullage_reader_offset, reader, queue.topic, queue.broker, queue.id, position, 0);
    };
    const long long first = offset_at(ULLAGE_SEEK_FIRST), end = offset_at(ULLAGE_SEEK_LAST);
    // An offset past the end belongs to an earlier queue of that name, so all of this one is unread.
    if (offset < first || offset > end) return {E_OFFSET_ILLEGAL, first, first, end, {}};
    if (offset == end) return {E_NO_NEW_MSG, offset, first, end, {}};

    std::vector<CMessageExt> messages;
    long long count = std::min<long long>({max, messages_max, end - offset});
    while (const auto gap = read(reader, queue, tags, offset, offset + count, messages)) {
        if (count == 1) throw Error(gap->code(), "cannot pull offset " + std::to_string(offset) + ": " + gap->what());
        count /= 2;
    }
    return {messages.empty() ? E_NO_MATCHED_MSG : E_FOUND, offset + count, first, end, std::move(messages)};
}

}  // namespace dropin
