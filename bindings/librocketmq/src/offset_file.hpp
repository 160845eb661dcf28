// Reads and joins the files in which the core keeps a broadcast consumer's offsets.

#pragma once

#include <string>
#include <vector>

namespace dropin::offset_file {

// The text of a file that passes over nothing that one of these would still deliver. It throws if one is damaged.
std::string earliest_of(const std::vector<std::string> &paths);

}  // namespace dropin::offset_file
