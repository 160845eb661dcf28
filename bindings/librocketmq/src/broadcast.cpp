#include "broadcast.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "files.hpp"
#include "log.hpp"
#include "namesakes.hpp"
#include "official_offsets.hpp"

namespace dropin {
namespace {

// The name of the group on the brokers.
std::string full_group(const Config &config) {
    const std::string group = config.get("group"), addresses = config.get("name_servers");
    std::string space = config.get("namespace");
    if (const size_t start = addresses.find("MQ_INST_"); space.empty() && start != std::string::npos) {
        space = addresses.substr(start, addresses.find('.', start) - start);
    }
    return space.empty() || group.rfind(space + "%", 0) == 0 ? group : space + "%" + group;
}

// A file that is removed with this object.
class Draft {
public:
    Draft(const std::string &beside, const std::string &json)
        : path(beside + ".draft-" + std::to_string(getpid()) + "-" + std::to_string(count++)) {
        files::make_parents(path);
        remove(path.c_str());
        files::append(path, json);
    }
    ~Draft() { remove(path.c_str()); }

    const std::string path;

private:
    static inline std::atomic<unsigned> count{0};
};

ullage_consumer_t *open(Config &config, const std::string &file, const std::string &instance, bool may_import) {
    std::optional<Draft> import;
    config.set("offset_file", file);
    if (may_import && !files::exists(file)) {
        if (const auto official = official_offsets::find(full_group(config), instance)) {
            config.set("offset_import_file", import.emplace(file, official_offsets::read_as_json(*official)).path);
            log::write(E_LOG_LEVEL_INFO, "going on from the offsets in", official->c_str());
        }
    }
    return output<ullage_consumer_t *>(ullage_consumer_new, config.native_handle());
}

}  // namespace

ullage_consumer_t *new_broadcast_consumer(Config &config, const std::string &given_instance) {
    const std::string instance = given_instance.empty() ? "DEFAULT" : given_instance;
    const bool may_import = config.get("offset_import_file").empty();
    const std::string given_file = config.get("offset_file");
    if (!given_file.empty()) return open(config, given_file, instance, may_import);

    const Namesakes namesakes(files::home() + "/.ullage/librocketmq/" + full_group(config) + "@" + instance + "/");
    // A process that has just switched may be far behind one that switched earlier.
    const bool has_official_file = may_import && official_offsets::find(full_group(config), instance);
    return open(config, namesakes.claim(!has_official_file), instance, may_import);
}

}  // namespace dropin
