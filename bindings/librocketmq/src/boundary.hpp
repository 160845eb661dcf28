// How calls from C return: a status, and the thread's last error.

#pragma once

#include <algorithm>
#include <cstring>

#include <librocketmq.h>
#include <ullage/common.hpp>

namespace dropin {

using ullage::Config;
using ullage::Error;
using ullage::detail::call;
using ullage::detail::output;
using ullage::detail::Owned;
using ullage::detail::view;

// Keeps the cause for GetLatestErrorMessage, and returns `status`.
int fail(int status, const char *cause) noexcept;

inline int null_argument() noexcept { return fail(NULL_POINTER, "an argument is NULL or out of range"); }

// Runs `work`, and turns what it throws into `status`.
template <class Work> int guarded(int status, Work work) {
    try {
        work();
        return OK;
    } catch (const std::exception &failure) {
        return fail(status, failure.what());
    }
}

const char *version() noexcept;

template <size_t Size> void copy_text(char (&into)[Size], std::string_view text) noexcept {
    into[text.copy(into, Size - 1)] = '\0';
}

}  // namespace dropin
