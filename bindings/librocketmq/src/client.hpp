// What producers and both kinds of consumer share: their settings, and how those become ullage's options.

#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "boundary.hpp"

namespace dropin {

using Options = std::vector<std::pair<const char *, std::string>>;

class Client {
public:
    explicit Client(const char *group) : group_(group) {}
    virtual ~Client() = default;

    // These serve the C setters, and return their status. A value is judged at the start, or at once after that.
    static int set(Client *client, Options options);
    static int set_number(Client *client, const char *option, long long value);
    static int set_flag(Client *client, const char *option, bool is_on);
    static int set_text(Client *client, const char *option, const char *value);
    static int set_group(Client *client, const char *group);
    static int set_instance(Client *client, const char *name);
    static int set_credentials(Client *client, const char *access_key, const char *secret_key);
    static int set_tls_file(Client *client, const char *path);
    static const char *group_of(Client *client);

protected:
    // The callers of these hold `mutex_`.

    // `defaults` give way to the environment, and that to what the program has set.
    Config configure(const Options &defaults) const;
    // Passes an option on if the client is running.
    virtual void set_live(const char *option, const std::string &value) = 0;

    std::mutex mutex_;
    std::string group_, instance_;

private:
    static int set_field(Client *client, std::string Client::*field, const char *value);

    std::map<std::string, std::string> options_;
    std::string tls_file_;
};

}  // namespace dropin
