#include "client.hpp"

#include <unistd.h>

#include "files.hpp"
#include "log.hpp"

namespace dropin {
namespace {

constexpr size_t instance_max_bytes = 64;

// As in the official library, processes that give one name still have different ids.
std::string instance_option(const std::string &name) {
    std::string option = (std::to_string(getpid()) + "#" + name).substr(0, instance_max_bytes);
    const auto is_refused = [](unsigned char next) { return next > 127 || !(isalnum(next) || strchr("._#-", next)); };
    std::replace_if(option.begin(), option.end(), is_refused, '_');
    return option;
}

// The file may be a server's too, whose lines are not for us.
std::string client_lines(const std::string &properties) {
    constexpr std::string_view prefix = "tls.client.", padding = " \t\xef\xbb\xbf";
    std::string kept;
    for (std::string_view rest = properties; !rest.empty();) {
        std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
        rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        line.remove_prefix(std::min(line.find_first_not_of(padding), line.size()));
        if (line.substr(0, prefix.size()) == prefix) kept.append(line).append("\n");
    }
    return kept;
}

void load_tls_files(Config &config, const std::string &given_file) {
    const std::string folder = "/etc/rocketmq/";
    const std::string file = given_file.empty() ? folder + "tls.properties" : given_file;
    if (!given_file.empty() || files::exists(file)) config.load(client_lines(files::read(file)));
    const Options usual = {
        {"tls_ca_file", folder + "ca.pem"},
        {"tls_certificate_file", folder + "client.pem"},
        {"tls_key_file", folder + "client.key"},
    };
    if (!config.get("tls_pinned_file").empty()) return;
    for (const auto &[option, path] : usual) {
        if (config.get(option).empty() && files::exists(path)) config.set(option, path);
    }
}

}  // namespace

int Client::set(Client *client, Options options) {
    if (!client) return null_argument();
    return guarded(NOT_SUPPORT_NOW, [&] {
        const std::lock_guard lock(client->mutex_);
        for (const auto &[option, value] : options) {
            client->options_[option] = value;
            try {
                client->set_live(option, value);
            } catch (const Error &refusal) {
                // The official setters never fail, so programs call them at any time.
                log::write(E_LOG_LEVEL_WARN, "a setting waits for the next start", refusal.what());
            }
        }
    });
}

int Client::set_number(Client *client, const char *option, long long value) {
    return set(client, {{option, std::to_string(value)}});
}

int Client::set_flag(Client *client, const char *option, bool is_on) {
    return set(client, {{option, is_on ? "true" : "false"}});
}

int Client::set_text(Client *client, const char *option, const char *value) {
    return value ? set(client, {{option, value}}) : null_argument();
}

int Client::set_field(Client *client, std::string Client::*field, const char *value) {
    if (!client || !value) return null_argument();
    const std::lock_guard lock(client->mutex_);
    return guarded(MALLOC_FAILED, [&] { client->*field = value; });
}

int Client::set_group(Client *client, const char *group) { return set_field(client, &Client::group_, group); }

int Client::set_instance(Client *client, const char *name) { return set_field(client, &Client::instance_, name); }

int Client::set_tls_file(Client *client, const char *path) { return set_field(client, &Client::tls_file_, path); }

int Client::set_credentials(Client *client, const char *access_key, const char *secret_key) {
    if (!client || !access_key || !secret_key) return null_argument();
    return guarded(NOT_SUPPORT_NOW, [&] {
        const std::lock_guard lock(client->mutex_);
        client->options_["access_key"] = access_key;
        client->options_["secret_key"] = secret_key;
        // Both in one step, unless a space would be taken for the end of one.
        if (*access_key && *secret_key && !strchr(access_key, ' ') && !strchr(secret_key, ' ')) {
            client->set_live("credentials", std::string(access_key) + " " + secret_key);
        } else {
            client->set_live("access_key", access_key);
            client->set_live("secret_key", secret_key);
        }
    });
}

const char *Client::group_of(Client *client) { return client ? client->group_.c_str() : nullptr; }

Config Client::configure(const Options &defaults) const {
    Config config;
    for (const auto &[option, value] : defaults) config.set(option, value);
    config.load_environment();
    if (!group_.empty()) config.set("group", group_);
    if (!instance_.empty()) config.set("instance_name", instance_option(instance_));
    for (const auto &[option, value] : options_) {
        if (!value.empty() && option != "name_servers_url") config.set(option, value);
    }
    // The official library asks an address server only for want of addresses.
    const auto url = options_.find("name_servers_url");
    if (url != options_.end() && config.get("name_servers").empty()) config.set(url->first, url->second);
    if (config.get("tls") == "true") load_tls_files(config, tls_file_);
    return config;
}

}  // namespace dropin
