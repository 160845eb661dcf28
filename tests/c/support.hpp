// Checks of the C++ tests and of the scenarios' runner. One that fails throws.

#ifndef SUPPORT_HPP
#define SUPPORT_HPP

#include <thread>

#include <ullage.hpp>

using namespace std::chrono_literals;

// Long enough for Valgrind on a busy machine. No passing test waits it out.
constexpr ullage::Duration patience = 60s;

inline void check(bool holds, int line, const char *what) {
    if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + what);
}

inline bool contains(std::string_view text, std::string_view words) { return text.find(words) != text.npos; }

template <class Call> bool fails(Call call, int32_t code, std::string_view words) {
    try {
        call();
    } catch (const ullage::Error &error) {
        if (error.code() != code || !contains(error.what(), words)) throw;
        return true;
    }
    return false;
}

template <class Condition> bool becomes_true(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (; !condition(); std::this_thread::sleep_for(2ms)) {
        if (std::chrono::steady_clock::now() > deadline) return false;
    }
    return true;
}

#define CHECK(...) check((__VA_ARGS__), __LINE__, #__VA_ARGS__)
#define FAILS(call, code, words) CHECK(fails([&] { (void)(call); }, ULLAGE_ERROR_##code, words))
#define AWAIT(...) CHECK(becomes_true([&] { return __VA_ARGS__; }))

#endif
