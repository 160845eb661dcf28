// The few things that the library does with files.

#pragma once

#include <ctime>
#include <string>

namespace dropin::files {

std::string home();
bool exists(const std::string &path);
// Makes the folders that lead to a file. A failure shows when the file is opened.
void make_parents(const std::string &path);
std::string read(const std::string &path);
void append(const std::string &path, const std::string &text);
// Whenever this stops, the file is whole: either the old one or the new.
void replace(const std::string &path, const std::string &text);
// Since the last write, or 0 if there is no such file.
time_t age_s(const std::string &path);

// A lock of the kind that the core takes beside an offset file. It ends with this object.
class Lock {
public:
    explicit Lock(std::string path);
    Lock(const Lock &) = delete;
    ~Lock();

    bool try_take() const;
    // It throws if another process has kept the lock for a minute.
    void take() const;

private:
    std::string path_;
    int descriptor_;
};

}  // namespace dropin::files
