#include "files.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

namespace dropin::files {
namespace {

constexpr size_t file_max_bytes = 64 << 20;

struct Close {
    void operator()(FILE *file) const { fclose(file); }
};
using File = std::unique_ptr<FILE, Close>;

[[noreturn]] void give_up(int cause, const char *action, const std::string &path) {
    throw std::system_error(cause, std::generic_category(), std::string("cannot ") + action + " " + path);
}

}  // namespace

std::string home() {
    if (const char *given = getenv("HOME")) return given;
    passwd entry{}, *found = nullptr;
    char strings[4096];
    getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
    return found ? found->pw_dir : "";
}

bool exists(const std::string &path) { return access(path.c_str(), F_OK) == 0; }

void make_parents(const std::string &path) {
    for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
        mkdir(path.substr(0, end).c_str(), 0777);
    }
}

std::string read(const std::string &path) {
    const File file(fopen(path.c_str(), "re"));
    if (!file) give_up(errno, "open", path);
    std::string text;
    char block[4096];
    while (const size_t size = fread(block, 1, sizeof block, file.get())) {
        if (text.append(block, size).size() > file_max_bytes) give_up(EFBIG, "read", path);
    }
    if (ferror(file.get())) give_up(errno, "read", path);
    return text;
}

void append(const std::string &path, const std::string &text) {
    const File file(fopen(path.c_str(), "ae"));
    if (!file || fwrite(text.data(), 1, text.size(), file.get()) != text.size() || fflush(file.get()) != 0) {
        give_up(errno, "write", path);
    }
}

void replace(const std::string &path, const std::string &text) {
    const std::string draft = path + ".new";
    const File file(fopen(draft.c_str(), "we"));
    if (!file || fwrite(text.data(), 1, text.size(), file.get()) != text.size() || fflush(file.get()) != 0 ||
        fsync(fileno(file.get())) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
        give_up(errno, "write", path);
    }
}

time_t age_s(const std::string &path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 ? time(nullptr) - status.st_mtime : 0;
}

Lock::Lock(std::string path) : path_(std::move(path)) {
    make_parents(path_);
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) give_up(errno, "open", path_);
}

// A forked child may hold a copy of the descriptor, so closing ours might not free the lock.
Lock::~Lock() {
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
}

bool Lock::try_take() const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) give_up(errno, "lock", path_);
    return false;
}

void Lock::take() const {
    using namespace std::chrono;
    const auto deadline = steady_clock::now() + minutes(1);
    while (!try_take()) {
        if (steady_clock::now() > deadline) give_up(ETIMEDOUT, "lock", path_);
        std::this_thread::sleep_for(milliseconds(5));
    }
}

}  // namespace dropin::files
