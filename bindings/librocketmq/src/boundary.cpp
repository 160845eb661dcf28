#include "boundary.hpp"

namespace dropin {
namespace {

// It has no destructor, since a program may call the library while it exits.
thread_local char last_error[2048];

}  // namespace

int fail(int status, const char *cause) noexcept {
    size_t size = strnlen(cause, sizeof last_error - 1);
    // Python decodes the text, so a cut must not split a character.
    while (size > 0 && (cause[size] & 0xc0) == 0x80) size--;
    copy_text(last_error, {cause, size});
    return status;
}

const char *version() noexcept { return "ullage " ULLAGE_VERSION; }

}  // namespace dropin

const char *GetLatestErrorMessage() { return dropin::last_error; }
