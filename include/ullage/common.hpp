/// Errors, options, and the way into C. Include <ullage.hpp>.

#ifndef ULLAGE_COMMON_HPP
#define ULLAGE_COMMON_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../ullage.h"

namespace ullage {

using Duration = std::chrono::milliseconds;
using Token = uint64_t;

enum class Outcome : int32_t {
    ack = ULLAGE_ACK,
    retry = ULLAGE_RETRY,
    dead_letter = ULLAGE_DEAD_LETTER,
    release = ULLAGE_RELEASE,
};

enum class Position : int32_t {
    first = ULLAGE_SEEK_FIRST,
    last = ULLAGE_SEEK_LAST,
    offset = ULLAGE_SEEK_OFFSET,
    time = ULLAGE_SEEK_TIME,
};

enum class TransactionState : int32_t {
    unknown = ULLAGE_TRANSACTION_UNKNOWN,
    commit = ULLAGE_TRANSACTION_COMMIT,
    rollback = ULLAGE_TRANSACTION_ROLLBACK,
};

/// Later releases add more, which can be ignored.
enum class EventKind : int32_t {
    assigned = ULLAGE_EVENT_ASSIGNED,
    revoked = ULLAGE_EVENT_REVOKED,
    lost = ULLAGE_EVENT_LOST,
    throttled = ULLAGE_EVENT_THROTTLED,
    error = ULLAGE_EVENT_ERROR,
    log = ULLAGE_EVENT_LOG,
    allocate = ULLAGE_EVENT_ALLOCATE,
};

inline std::string_view version() noexcept { return ullage_version(); }

class Error : public std::runtime_error {
public:
    Error(int32_t code, const std::string &cause) : runtime_error(cause), code_(code) {}
    explicit Error(const ullage_error_t *error)
        : runtime_error(ullage_error_message(error)), code_(ullage_error_code(error)),
          is_retriable_(ullage_error_is_retriable(error)), possibly_stored_(ullage_error_possibly_stored(error)) {}

    /// One of ULLAGE_ERROR_*.
    int32_t code() const noexcept { return code_; }
    bool is_retriable() const noexcept { return is_retriable_; }
    bool possibly_stored() const noexcept { return possibly_stored_; }

private:
    int32_t code_;
    bool is_retriable_ = false, possibly_stored_ = false;
};

struct Queue {
    std::string topic, broker;
    int32_t id = 0;

    bool operator==(const Queue &other) const {
        return topic == other.topic && broker == other.broker && id == other.id;
    }
    bool operator!=(const Queue &other) const { return !(*this == other); }
};

/// Everything, a topic, or a queue.
class Scope {
public:
    Scope() = default;
    Scope(const char *topic) : topic_(topic) {}
    Scope(std::string topic) : topic_(std::move(topic)) {}
    Scope(const Queue &queue) : topic_(queue.topic), broker_(queue.broker), id_(queue.id) {}

private:
    friend class Admin;
    friend class Consumer;
    friend class Reader;
    std::optional<std::string> topic_, broker_;
    int32_t id_ = 0;
};

/// Not part of the interface.
namespace detail {

template <auto Release> struct Free {
    template <class T> void operator()(T *object) const noexcept { Release(object); }
};

template <class T, auto Release> using Owned = std::unique_ptr<T, Free<Release>>;

template <class T, auto Release> class Handle {
public:
    /// For the C functions. It stays this object's.
    T *native_handle() const noexcept { return raw_.get(); }

protected:
    explicit Handle(T *raw) noexcept : raw_(raw) {}
    Owned<T, Release> raw_;
};

template <class T> T pass(T value) { return value; }
template <class T, class Deleter> T *pass(const std::unique_ptr<T, Deleter> &handle) { return handle.get(); }
inline int64_t pass(Duration time) { return time.count(); }
inline int32_t pass(Outcome outcome) { return static_cast<int32_t>(outcome); }
inline int32_t pass(TransactionState state) { return static_cast<int32_t>(state); }
inline int32_t pass(Position position) { return static_cast<int32_t>(position); }

inline const char *pass(const std::string &text) {
    if (text.find('\0') != std::string::npos) {
        throw Error(ULLAGE_ERROR_INVALID_ARGUMENT, "a name or other text holds a zero byte; only a body may");
    }
    return text.c_str();
}

inline const char *pass(const std::optional<std::string> &text) { return text ? pass(*text) : nullptr; }

template <class Function, class... Arguments> void call(Function function, const Arguments &...arguments) {
    ullage_error_t *error = nullptr;
    if (function(detail::pass(arguments)..., &error) != ULLAGE_OK) {
        throw Error(Owned<ullage_error_t, ullage_error_free>(error).get());
    }
}

/// Calls a function whose last argument before the error is an output.
template <class T, class... Arguments> T output(const Arguments &...arguments) {
    T value{};
    detail::call(arguments..., &value);
    return value;
}

template <class... Arguments> std::string text(const Arguments &...arguments) {
    return Owned<char, ullage_string_free>(detail::output<char *>(arguments...)).get();
}

inline std::string_view view(ullage_view_t bytes) noexcept { return {bytes.data, bytes.size}; }

inline std::optional<Error> failure(const ullage_error_t *error) {
    return error ? std::optional(Error(error)) : std::nullopt;
}

inline std::vector<Queue> copy(const ullage_queues_t *list) {
    std::vector<Queue> queues;
    for (size_t i = 0; i < ullage_queues_count(list); i++) {
        queues.push_back({ullage_queues_topic(list, i), ullage_queues_broker(list, i), ullage_queues_id(list, i)});
    }
    return queues;
}

template <class... Arguments> std::vector<Queue> queues(const Arguments &...arguments) {
    return copy(Owned<ullage_queues_t, ullage_queues_free>(detail::output<ullage_queues_t *>(arguments...)).get());
}

/// The text of the exception that is being handled. It lasts until the caller's `catch` block ends.
inline const char *caught_text() noexcept {
    try {
        throw;
    } catch (const std::exception &exception) {
        return exception.what();
    } catch (const std::string &text) {
        return text.c_str();
    } catch (const char *text) {
        if (text) return text;
    } catch (...) {
    }
    return "it threw something that is not a std::exception";
}

template <class Handler> void destroy(void *handler) noexcept { delete static_cast<Handler *>(handler); }

/// The first half of a hook. It returns the second, or null if `before` throws.
template <class Before> void *begin_hook(Before before) noexcept {
    try {
        return new auto(before());
    } catch (...) {
        return nullptr;
    }
}

/// Calls and frees what `begin_hook` returned.
template <class After, class Call> void end_hook(void *state, Call call) noexcept {
    try {
        if (const std::unique_ptr<After> after{static_cast<After *>(state)}) call(*after);
    } catch (...) {
        // A hook must not fail the work that it watches.
    }
}

}  // namespace detail

/// Options by name, such as `Config{{"name_servers", "127.0.0.1:9876"}, {"group", "billing"}}`.
class Config : public detail::Handle<ullage_config_t, ullage_config_free> {
public:
    Config() : Handle(ullage_config_new()) {}
    Config(std::initializer_list<std::pair<std::string, std::string>> options) : Config() {
        for (const auto &[name, value] : options) set(name, value);
    }

    Config &set(const std::string &name, const std::string &value) {
        detail::call(ullage_config_set, raw_, name, value);
        return *this;
    }
    Config &load(std::string_view properties) {
        detail::call(ullage_config_load, raw_, properties.data(), properties.size());
        return *this;
    }
    Config &load_environment() {
        detail::call(ullage_config_load_environment, raw_);
        return *this;
    }
    std::string get(const std::string &name) const { return detail::text(ullage_config_get, raw_, name); }
};

}  // namespace ullage

#endif
