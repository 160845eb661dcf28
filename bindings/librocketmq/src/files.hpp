// The few things that the library does with files.

#pragma once

#include <string>

namespace dropin::files {

std::string home();
bool exists(const std::string &path);
// Makes the folders that lead to a file. A failure shows when the file is opened.
void make_parents(const std::string &path);
std::string read(const std::string &path);
void append(const std::string &path, const std::string &text);

}  // namespace dropin::files
