#include "offset_file.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "files.hpp"

namespace dropin::offset_file {
namespace {

struct Contents {
    // The text before the first row, with the version and the group.
    std::string head;
    // Each row's text up to its number names the queue.
    std::map<std::string, long long> rows;
};

// It relies on the core's order of fields, and on names having no quotes.
Contents read(const std::string &path) {
    std::string text;
    bool is_quoted = false;
    for (const char next : files::read(path)) {
        is_quoted ^= next == '"';
        if (is_quoted || !std::isspace(static_cast<unsigned char>(next))) text += next;
    }
    const std::string list = "\"offsets\":[", row = "{\"topic\":", number = "\"offset\":", end = "]}";
    const std::runtime_error damage(path + " is damaged; restore it, or remove it");
    size_t at = text.find(list);
    if (text.find("{\"version\":1,") == std::string::npos || at == std::string::npos) throw damage;
    at += list.size();
    Contents contents{text.substr(0, at), {}};
    while (text.compare(at, row.size(), row) == 0) {
        const size_t name_end = text.find(number, at), row_end = text.find('}', name_end);
        if (row_end == std::string::npos) throw damage;
        const size_t start = name_end + number.size();
        if (start == row_end || text.find_first_not_of("0123456789", start) != row_end) throw damage;
        contents.rows[text.substr(at, start - at)] = std::strtoll(&text[start], nullptr, 10);
        at = row_end + (text[row_end + 1] == ',' ? 2 : 1);
    }
    if (text.substr(at) != end) throw damage;
    return contents;
}

// A mark says when the consumer began to read a topic. docs/starting.md gives the queue ids of marks.
bool is_mark(const std::string &name) {
    const size_t id = name.rfind(':', name.rfind(',')) + 1;
    return name.find("\"topic\":\"%RETRY%") != std::string::npos && std::strtoll(&name[id], nullptr, 10) >= 3LL << 29;
}

}  // namespace

std::string earliest_of(const std::vector<std::string> &paths) {
    struct Least {
        long long value;
        size_t files;
    };
    std::map<std::string, Least> rows;
    std::string head, joined;
    for (const std::string &path : paths) {
        const Contents contents = read(path);
        head = contents.head;
        for (const auto &[name, value] : contents.rows) {
            Least &least = rows.try_emplace(name, Least{value, 0}).first->second;
            least = {std::min(least.value, value), least.files + 1};
        }
    }
    for (const auto &[name, least] : rows) {
        // Offsets, bookmarks and marks all grow with time. A queue that one file lacks is read from the mark.
        if (least.files < paths.size() && !is_mark(name)) continue;
        joined += (joined.empty() ? "" : ",") + name + std::to_string(least.value) + "}";
    }
    return head + joined + "]}";
}

}  // namespace dropin::offset_file
