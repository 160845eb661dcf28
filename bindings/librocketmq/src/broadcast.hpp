// Gives a broadcast consumer a file for its offsets, which begins as a copy of the official library's.

#pragma once

#include "boundary.hpp"

namespace dropin {

// The caller frees the consumer. `instance` is as the program gave it.
ullage_consumer_t *new_broadcast_consumer(Config &config, const std::string &instance);

}  // namespace dropin
