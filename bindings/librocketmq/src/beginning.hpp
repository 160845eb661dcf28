// Where a group begins that has no offsets.

#pragma once

#include "boundary.hpp"

namespace dropin {

// The value for `from` that begins where the official library would, or earlier. It asks the cluster.
const char *official_beginning(const Config &config, const std::vector<std::string> &topics);

}  // namespace dropin
