/// Batches made by hand, for testing a handler. Include <ullage.hpp>.

#ifndef ULLAGE_TESTING_HPP
#define ULLAGE_TESTING_HPP

#include "message.hpp"

namespace ullage {

/// A received message, as a test describes it. ullage_message_fields_t describes the fields and their defaults.
struct MessageFields {
    MessageFields(std::string of_topic, std::string bytes) : topic(std::move(of_topic)), body(std::move(bytes)) {}

    std::string topic, body, tags, keys, sharding_key, id, broker;
    std::map<std::string, std::string> properties;
    int64_t offset = 0, born_ms = 0;
    int32_t queue_id = 0, flag = 0;
    uint32_t attempt = 1;
};

/// The batch owns its bytes, and belongs to no consumer.
inline Batch make_batch(const std::vector<MessageFields> &messages) {
    std::vector<ullage_message_fields_t> described;
    std::vector<std::vector<const char *>> properties;
    properties.reserve(messages.size());
    for (const MessageFields &given : messages) {
        auto &pairs = properties.emplace_back();
        for (const auto &[name, value] : given.properties) {
            pairs.insert(pairs.end(), {detail::pass(name), detail::pass(value)});
        }
        auto &raw = described.emplace_back();
        raw.struct_size = sizeof raw;
        raw.topic = detail::pass(given.topic);
        raw.body = given.body.data();
        raw.body_size = given.body.size();
        raw.tags = detail::pass(given.tags);
        raw.keys = detail::pass(given.keys);
        raw.sharding_key = detail::pass(given.sharding_key);
        raw.properties = pairs.data();
        raw.property_count = given.properties.size();
        raw.id = detail::pass(given.id);
        raw.broker = detail::pass(given.broker);
        raw.offset = given.offset;
        raw.born_ms = given.born_ms;
        raw.queue_id = given.queue_id;
        raw.attempt = given.attempt;
        raw.flag = given.flag;
    }
    return Batch(detail::output<ullage_batch_t *>(ullage_batch_new, described.data(), described.size()));
}

}  // namespace ullage

#endif
