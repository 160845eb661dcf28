// One kind of message serves both ways, since Python reads an outgoing one with the getters of a received one.

#pragma once

#include <map>

#include "boundary.hpp"

struct CMessage {
    std::string topic, body;
    // With the tag, the keys and any delay. A map keeps the texts that getters have lent in place.
    std::map<std::string, std::string, std::less<>> properties;

    std::string id, born_host, store_host;
    int queue_id = 0, reconsume_times = 0, stored_size = 0;
    long long born_ms = 0, stored_ms = 0, offset = 0, commit_log_offset = 0;

    // Gives "" for one that is missing.
    const char *property(std::string_view name) const noexcept;
};

struct CMessageExt : CMessage {
    CMessageExt(const ullage_batch_t *batch, size_t index);
};

struct CBatchMessage {
    std::vector<CMessage> messages;
};
