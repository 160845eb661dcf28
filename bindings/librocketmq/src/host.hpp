// Calls into the program, which may be an interpreter on its way out, and what must happen when it exits.

#pragma once

#include <exception>
#include <memory>
#include <mutex>

#include "boundary.hpp"

namespace dropin::host {

// Whether the interpreter is closing, so that its callbacks are no longer safe to call.
bool is_exiting() noexcept;

// How long a shutdown waits for sends and callbacks. Those that an exit has stopped will not return.
inline int64_t shutdown_ms() noexcept { return is_exiting() ? 3000 : 30000; }

// Has the producer's unfinished sends flushed at exit, if it still exists then.
void flush_at_exit(const std::shared_ptr<ullage_producer_t> &producer);

// Guards what all clients of the process share. A forked child finds it free.
std::mutex &process_mutex();

void preset_return_value() noexcept;
void report_exception() noexcept;
[[noreturn]] void sleep_for_ever() noexcept;

// What a callback counts as if it throws. It is no success, no verdict and no index.
constexpr int no_answer = -1;

// Calls a callback from inside the core, through which nothing may unwind.
template <class Result, class... Parameters, class... Arguments>
int invoke(Result (*callback)(Parameters...), Arguments... arguments) {
    try {
        if constexpr (std::is_void_v<Result>) {
            callback(arguments...);
        } else {
            // As an int, since a program's answer need not lie within the enum.
            auto *const answering = reinterpret_cast<int (*)(Parameters...)>(reinterpret_cast<void (*)()>(callback));
            preset_return_value();
            return answering(arguments...);
        }
    } catch (...) {
        // This is pthread_exit, by which a closing Python ends threads. To go on would abort the process.
        if (!std::current_exception()) sleep_for_ever();
        report_exception();
    }
    return no_answer;
}

}  // namespace dropin::host
