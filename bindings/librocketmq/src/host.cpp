#include "host.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "log.hpp"

namespace dropin::host {
namespace {

constexpr int64_t exit_flush_ms = 10000;

using PythonQuery = int (*)();

PythonQuery find_running_python() {
    const auto is_running = reinterpret_cast<PythonQuery>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
    return is_running && is_running() ? is_running : nullptr;
}

// Set if Python loaded the library. It frees its callbacks before exit handlers run, and closes no client first.
const PythonQuery python_is_running = find_running_python();
std::mutex mutex;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
// Never freed, since threads run on during the exit.
auto &producers = *new std::vector<std::weak_ptr<ullage_producer_t>>;

// The official library has written a one-way message or a commit by the time that the call returns, so programs exit
// straight after it.
void flush_producers() {
    std::unique_lock lock(mutex);
    const auto left = std::exchange(producers, {});
    lock.unlock();
    for (const auto &producer : left) {
        if (const auto running = producer.lock()) ullage_producer_flush(running.get(), exit_flush_ms, nullptr);
    }
}

}  // namespace

bool is_exiting() noexcept { return python_is_running && !python_is_running(); }

void flush_at_exit(const std::shared_ptr<ullage_producer_t> &producer) {
    const std::lock_guard lock(mutex);
    [[maybe_unused]] static const int handler = atexit(flush_producers);
    const auto is_gone = [](const auto &earlier) { return earlier.expired(); };
    producers.erase(std::remove_if(producers.begin(), producers.end(), is_gone), producers.end());
    producers.push_back(producer);
}

std::mutex &process_mutex() { return mutex; }

// When a Python callback raises, ctypes returns whatever lies in its stack frame, and a zero there would acknowledge
// the message or commit the transaction. This fills the place of that frame with `no_answer`.
[[gnu::noinline]] void preset_return_value() noexcept {
    char frame[512];
    memset(frame, no_answer, sizeof frame);
    asm volatile("" : : "r"(frame) : "memory");
}

void report_exception() noexcept { log::write(E_LOG_LEVEL_ERROR, "a callback threw", ullage::detail::caught_text()); }

void sleep_for_ever() noexcept {
    for (;;) pause();
}

}  // namespace dropin::host
