#include "namesakes.hpp"

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "log.hpp"
#include "offset_file.hpp"

namespace dropin {
namespace {

constexpr int files_max = 256;
// As long as a stock broker keeps messages.
constexpr time_t unclaimed_max_s = 72 * 3600;

bool is_in_use(const std::string &file) { return !files::Lock(file + ".lock").try_take(); }

// Exists from the first start that passed the file over, until one takes it.
std::string sign_of(const std::string &file) { return file + ".unclaimed"; }

// Otherwise one that has gone for good would send the others back at every start.
void forget_if_abandoned(const std::string &file) {
    if (files::age_s(sign_of(file)) < unclaimed_max_s) return;
    remove(file.c_str());
    remove(sign_of(file).c_str());
}

}  // namespace

Namesakes::Namesakes(std::string folder) : folder_(std::move(folder)), turn_(folder_ + "start.lock") { turn_.take(); }

std::string Namesakes::claim(bool fills_new) const {
    std::vector<std::string> all, idle, unused_names;
    for (int number = 1; number <= files_max; number++) {
        const std::string file = folder_ + std::to_string(number) + ".offsets";
        forget_if_abandoned(file);
        if (!files::exists(file)) {
            unused_names.push_back(file);
            continue;
        }
        all.push_back(file);
        if (!is_in_use(file)) idle.push_back(file);
    }
    if (idle.empty()) {
        if (unused_names.empty()) throw std::runtime_error("too many consumers use " + folder_ + "; give them instance names");
        if (all.empty() || !fills_new) return unused_names.front();
        idle.push_back(unused_names.front());
    }
    if (all.size() > 1 || idle != all) {
        const std::string earliest = offset_file::earliest_of(all);
        log::write(E_LOG_LEVEL_WARN, "without instance names, going on from the earliest offsets in", folder_.c_str());
        for (const std::string &file : idle) files::replace(file, earliest);
    }
    remove(sign_of(idle.front()).c_str());
    std::for_each(idle.begin() + 1, idle.end(), [](const std::string &file) { files::append(sign_of(file), ""); });
    return idle.front();
}

}  // namespace dropin
