/// Topics and groups. Include <ullage.hpp>.

#ifndef ULLAGE_ADMIN_HPP
#define ULLAGE_ADMIN_HPP

#include "common.hpp"

namespace ullage {

/// What Admin::find_messages looks for. ullage_lookup_t describes the fields.
struct Lookup {
    static Lookup by_key(std::string key) { return by(&Lookup::key, std::move(key)); }
    static Lookup by_id(std::string id) { return by(&Lookup::id, std::move(id)); }
    static Lookup by_offset_id(std::string offset_id) { return by(&Lookup::offset_id, std::move(offset_id)); }

    std::optional<std::string> key, id, offset_id, group;
    int64_t since_ms = 0, until_ms = 0;
    uint32_t limit = 0;

private:
    static Lookup by(std::optional<std::string> Lookup::*field, std::string text) {
        Lookup lookup;
        lookup.*field = std::move(text);
        return lookup;
    }
};

/// Where Admin::reset_queues moves a group in one queue.
struct QueueMove {
    Queue queue;
    Position position{};
    int64_t value = 0;
};

/// The strings that it returns are JSON.
class Admin : public detail::Handle<ullage_admin_t, ullage_admin_free> {
public:
    explicit Admin(const Config &config)
        : Handle(detail::output<ullage_admin_t *>(ullage_admin_new, config.native_handle())) {}

    void create_topic(const std::string &topic, uint32_t queues = 0) {
        detail::call(ullage_admin_create_topic, raw_, topic, queues);
    }
    void create_topic(const std::string &topic, uint32_t queues, const std::string &type) {
        detail::call(ullage_admin_create_typed_topic, raw_, topic, queues, type);
    }
    void delete_topic(const std::string &topic) { detail::call(ullage_admin_delete_topic, raw_, topic); }
    std::string route(const std::string &topic) { return detail::text(ullage_admin_route, raw_, topic); }
    std::string resize_topic(const std::string &topic, uint32_t queues, bool force = false) {
        return detail::text(ullage_admin_resize_topic, raw_, topic, queues, force);
    }
    std::string topics(bool all = false) { return detail::text(ullage_admin_topics, raw_, all); }
    std::string find_messages(const std::string &topic, const Lookup &lookup) {
        ullage_lookup_t raw{};
        raw.struct_size = sizeof raw;
        raw.key = detail::pass(lookup.key);
        raw.id = detail::pass(lookup.id);
        raw.offset_id = detail::pass(lookup.offset_id);
        raw.group = detail::pass(lookup.group);
        raw.since_ms = lookup.since_ms;
        raw.until_ms = lookup.until_ms;
        raw.limit = lookup.limit;
        return detail::text(ullage_admin_find_messages, raw_, topic, &raw);
    }

    std::string groups(bool all = false) { return detail::text(ullage_admin_groups, raw_, all); }
    void create_group(const std::string &group) { detail::call(ullage_admin_create_group, raw_, group); }
    std::string describe_group(const std::string &group) {
        return detail::text(ullage_admin_describe_group, raw_, group);
    }
    void delete_group(const std::string &group) { detail::call(ullage_admin_delete_group, raw_, group); }
    std::string group_status(const std::string &group) { return detail::text(ullage_admin_group_status, raw_, group); }
    std::string reset_offsets(const std::string &group, const std::string &topic, Position to, int64_t value = 0) {
        return detail::text(ullage_admin_reset_offsets, raw_, group, topic, to, value);
    }
    std::string reset_queues(const std::string &group, const std::vector<QueueMove> &moves) {
        std::vector<ullage_queue_move_t> described;
        for (const auto &[queue, position, value] : moves) {
            described.push_back({sizeof(ullage_queue_move_t), detail::pass(queue.topic), detail::pass(queue.broker),
                                 queue.id, detail::pass(position), value});
        }
        return detail::text(ullage_admin_reset_queues, raw_, group, described.data(), described.size());
    }
    /// The scope is a topic or a queue.
    std::string preview_reset(const std::string &group, const Scope &scope, Position to, int64_t value = 0) {
        return detail::text(ullage_admin_preview_reset, raw_, group, scope.topic_, scope.broker_, scope.id_, to, value);
    }
    bool skip_message(const std::string &group, const Queue &queue, int64_t offset) {
        return detail::output<bool>(ullage_admin_skip_message, raw_, group, queue.topic, queue.broker, queue.id, offset);
    }

    std::string dead_letters(const std::string &group, uint32_t limit) {
        return detail::text(ullage_admin_dead_letters, raw_, group, limit);
    }
    uint64_t replay_dead_letters(const std::string &group, uint64_t limit = UINT64_MAX) {
        return detail::output<uint64_t>(ullage_admin_replay_dead_letters, raw_, group, limit);
    }
    uint64_t replay_dead_letter(const std::string &group, const std::string &id) {
        return detail::output<uint64_t>(ullage_admin_replay_dead_letter, raw_, group, id);
    }
    std::string abandoned_transactions(const std::string &group, uint32_t limit) {
        return detail::text(ullage_admin_abandoned_transactions, raw_, group, limit);
    }
    uint64_t resume_transactions(const std::string &group) {
        return detail::output<uint64_t>(ullage_admin_resume_transactions, raw_, group);
    }
    void set(const std::string &name, const std::string &value) { detail::call(ullage_admin_set, raw_, name, value); }
    void close(Duration timeout) { detail::call(ullage_admin_close, raw_, timeout); }
};

}  // namespace ullage

#endif
