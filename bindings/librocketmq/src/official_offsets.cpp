#include "official_offsets.hpp"

#include <arpa/inet.h>
#include <dirent.h>
#include <ifaddrs.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <sstream>
#include <system_error>

#include "files.hpp"

namespace dropin::official_offsets {
namespace {

constexpr size_t key_max_bytes = 4096;

struct Close {
    void operator()(DIR *folder) const { closedir(folder); }
};

bool is_own_address(const std::string &address) {
    bool is_own = address.rfind("127.", 0) == 0;
    ifaddrs *interfaces = nullptr;
    if (is_own || getifaddrs(&interfaces) != 0) return is_own;
    for (const ifaddrs *next = interfaces; next && !is_own; next = next->ifa_next) {
        const sockaddr *own = next->ifa_addr;
        char text[INET6_ADDRSTRLEN] = "";
        if (own && own->sa_family == AF_INET) {
            inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in *>(own)->sin_addr, text, sizeof text);
        } else if (own && own->sa_family == AF_INET6) {
            inet_ntop(AF_INET6, &reinterpret_cast<const sockaddr_in6 *>(own)->sin6_addr, text, sizeof text);
        }
        is_own = *text && address.substr(0, address.find('%')) == text;
    }
    freeifaddrs(interfaces);
    return is_own;
}

// To take a file that cannot be reached for one that is missing would skip messages.
void expect_missing(const std::string &path) {
    const int cause = errno;
    if (cause == ENOENT || cause == ENOTDIR) return;
    throw std::system_error(cause, std::generic_category(), "cannot read " + path);
}

// A key is a JSON object on several lines, and becomes a JSON string.
std::string json_string(const std::string &key) {
    std::string string = "\"";
    for (const char next : key) {
        if (next == '"' || next == '\\') string += '\\';
        string += static_cast<unsigned char>(next) < ' ' ? ' ' : next;
    }
    return string + '"';
}

}  // namespace

// Its folder is named ADDRESS@INSTANCE. Of several, one of this host's is preferred, and then the newest.
std::optional<std::string> find(const std::string &group, const std::string &instance) {
    const std::string root = files::home() + "/.rocketmq_offsets/";
    const std::unique_ptr<DIR, Close> folder(opendir(root.c_str()));
    if (!folder) {
        expect_missing(root);
        return std::nullopt;
    }
    std::optional<std::string> best;
    std::pair<bool, time_t> best_rank;
    while (const dirent *entry = readdir(folder.get())) {
        const std::string name = entry->d_name, path = root + name + "/" + group + "/offsets.Json";
        const size_t at = name.find('@');
        struct stat status {};
        if (at == std::string::npos || name.substr(at + 1) != instance) continue;
        if (stat(path.c_str(), &status) != 0) {
            expect_missing(path);
            continue;
        }
        const std::pair rank(is_own_address(name.substr(0, at)), status.st_mtime);
        if (!best || rank > best_rank) {
            best = path;
            best_rank = rank;
        }
    }
    return best;
}

// Despite its name, the file is Boost's text archive of a map from queues to offsets.
std::string read_as_json(const std::string &path) {
    std::istringstream archive(files::read(path));
    archive.imbue(std::locale::classic());
    std::string signature, rows;
    size_t ignored = 0, count = 0;
    // The signature's size and text, the archive's version, two flags of the map, its size, and its items' version.
    archive >> ignored >> signature >> ignored >> ignored >> ignored >> count >> ignored;
    // Two flags come before the first item.
    if (count > 0) archive >> ignored >> ignored;
    for (size_t key_size = 0; count > 0 && archive >> key_size && key_size <= key_max_bytes; count--) {
        std::string key(key_size, '\0');
        long long offset = 0;
        archive.ignore().read(key.data(), static_cast<std::streamsize>(key_size)) >> offset;
        // An offset that it never learned is no reason to pass over anything.
        rows += (rows.empty() ? "" : ",") + json_string(key) + ":" + std::to_string(std::max(offset, 0LL));
    }
    if (!archive || count > 0 || signature != "serialization::archive") {
        throw std::runtime_error(path + " is damaged; restore it, or remove it to begin at the end of each queue");
    }
    return "{\"offsetTable\":{" + rows + "}}";
}

}  // namespace dropin::official_offsets
