// Finds and reads the file in which the official library keeps a broadcast consumer's offsets.

#pragma once

#include <optional>
#include <string>

namespace dropin::official_offsets {

// `group` has its namespace.
std::optional<std::string> find(const std::string &group, const std::string &instance);

// The offsets in the form of Java's offsets.json. It throws if the file is damaged.
std::string read_as_json(const std::string &path);

}  // namespace dropin::official_offsets
