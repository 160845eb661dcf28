// One pull of the official interface, made of the calls of the core's reader.

#pragma once

#include "message.hpp"

namespace dropin {

using Reader = Owned<ullage_reader_t, ullage_reader_free>;

struct Pulled {
    CPullStatus status;
    long long next_offset, min_offset, max_offset;
    std::vector<CMessageExt> messages;
};

// It never passes over a message that the filter wants: it stops before one that cannot be read, and throws if that is
// the first. After an exception the reader must not be used again.
Pulled pull(const Reader &reader, const ullage::Queue &queue, const char *tags, long long offset, int max);

}  // namespace dropin
