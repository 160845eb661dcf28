#include "log.hpp"

#include <sys/stat.h>

#include <cstdio>
#include <ctime>

#include "files.hpp"
#include "host.hpp"

namespace dropin::log {
namespace {

constexpr int files_max = 1000;

// Guarded by the process's mutex.
struct Settings {
    std::string folder;
    CLogLevel level = E_LOG_LEVEL_INFO;
    int files = 3;
    long file_mebibytes = 100;
};
// Never freed, since threads run on during the exit.
Settings &settings = *new Settings;

// The official library takes even an absolute folder to lie in the home directory.
std::string file_path() {
    const char *variable = getenv("ROCKETMQ_CLIENT_LOG_DIR");
    const std::string fallback = variable && *variable ? variable : "logs/rocketmq-client";
    return files::home() + "/" + (settings.folder.empty() ? fallback : settings.folder) + "/rocketmq_client.log";
}

void rotate_if_full(const std::string &path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || status.st_size >> 20 < settings.file_mebibytes) return;
    const auto aged = [&](int age) { return age == 0 ? path : path + "." + std::to_string(age); };
    remove(aged(settings.files - 1).c_str());
    for (int age = settings.files - 1; age > 0; age--) rename(aged(age - 1).c_str(), aged(age).c_str());
}

std::string line_of(CLogLevel level, const char *subject, const char *text) {
    constexpr const char *names[] = {"", "fatal", "error", "warning", "info", "debug", "trace"};
    const time_t now = time(nullptr);
    tm local{};
    char stamp[32];
    strftime(stamp, sizeof stamp, "[%F %T](", localtime_r(&now, &local));
    return std::string(stamp) + names[level] + "):" + subject + ": " + text + "\n";
}

template <class Change> int change(bool is_valid, Change apply) {
    if (!is_valid) return null_argument();
    const std::lock_guard lock(host::process_mutex());
    return guarded(MALLOC_FAILED, apply);
}

}  // namespace

// Lines are few, so each opens the file, and several processes can share it.
void write(CLogLevel level, const char *subject, const char *text) noexcept {
    try {
        const std::lock_guard lock(host::process_mutex());
        if (level > settings.level) return;
        const std::string path = file_path();
        rotate_if_full(path);
        if (!files::exists(path)) files::make_parents(path);
        files::append(path, line_of(level, subject, text));
    } catch (const std::exception &) {
        if (level <= E_LOG_LEVEL_ERROR) fprintf(stderr, "librocketmq: %s: %s\n", subject, text);
    }
}

void write_event(const char *subject, const ullage_event_t *event) noexcept {
    const int32_t kind = ullage_event_kind(event);
    const CLogLevel level = kind == ULLAGE_EVENT_ERROR       ? E_LOG_LEVEL_ERROR
                            : kind == ULLAGE_EVENT_LOST      ? E_LOG_LEVEL_WARN
                            : kind == ULLAGE_EVENT_THROTTLED ? E_LOG_LEVEL_DEBUG
                                                             : E_LOG_LEVEL_INFO;
    write(level, subject, ullage_event_text(event));
}

int set_folder(const void *client, const char *folder) {
    return change(client && folder, [&] { settings.folder = folder; });
}

int set_level(const void *client, CLogLevel level) {
    return change(client, [&] { settings.level = level; });
}

int set_rotation(const void *client, int files, long mebibytes) {
    return change(client && files > 0 && mebibytes > 0, [&] {
        settings.files = std::min(files, files_max);
        settings.file_mebibytes = mebibytes;
    });
}

}  // namespace dropin::log
