/// ullage for C++17: a RocketMQ cluster in memory, for tests. ullage_mock.h describes the methods.

#ifndef ULLAGE_MOCK_HPP
#define ULLAGE_MOCK_HPP

#include "ullage.hpp"
#include "ullage_mock.h"

namespace ullage {

class MockCluster : public detail::Handle<ullage_mock_t, ullage_mock_free> {
public:
    /// It sets `struct_size` itself.
    explicit MockCluster(ullage_mock_options_t options = {}) : Handle(nullptr) {
        options.struct_size = sizeof options;
        raw_.reset(detail::output<ullage_mock_t *>(ullage_mock_new, &options));
    }

    std::string name_servers() const { return ullage_mock_name_servers(raw_.get()); }
    void create_topic(const std::string &topic, uint32_t queues) {
        detail::call(ullage_mock_create_topic, raw_, topic, queues);
    }
    void delete_topic(const std::string &topic) { detail::call(ullage_mock_delete_topic, raw_, topic); }

    void stop_node(const std::string &node) { detail::call(ullage_mock_stop_node, raw_, node); }
    void freeze_node(const std::string &node) { detail::call(ullage_mock_freeze_node, raw_, node); }
    void start_node(const std::string &node) { detail::call(ullage_mock_start_node, raw_, node); }
    void cut_connections(const std::string &node) { detail::call(ullage_mock_cut_connections, raw_, node); }
    void fail_next(const std::string &node, int32_t request, uint32_t count, int32_t response,
                   const std::string &remark) {
        detail::call(ullage_mock_fail_next, raw_, node, request, count, response, remark);
    }
    void delay_next(const std::string &node, int32_t request, uint32_t count, Duration delay) {
        detail::call(ullage_mock_delay_next, raw_, node, request, count, delay);
    }
    void clear_faults() { detail::call(ullage_mock_clear_faults, raw_); }
    void check_transactions() { detail::call(ullage_mock_check_transactions, raw_); }

    uint64_t message_count(const std::string &topic) const {
        return detail::output<uint64_t>(ullage_mock_message_count, raw_, topic);
    }
    Batch sent(const std::string &topic) const {
        return Batch(detail::output<ullage_batch_t *>(ullage_mock_sent, raw_, topic));
    }
    std::optional<int64_t> committed_offset(const std::string &group, const Queue &queue) const {
        auto offset =
            detail::output<int64_t>(ullage_mock_committed_offset, raw_, group, queue.topic, queue.broker, queue.id);
        return offset < 0 ? std::nullopt : std::optional(offset);
    }
};

}  // namespace ullage

#endif
