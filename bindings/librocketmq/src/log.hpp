// The process's one log file, in the official library's place.

#pragma once

#include "boundary.hpp"

namespace dropin::log {

void write(CLogLevel level, const char *subject, const char *text) noexcept;
void write_event(const char *subject, const ullage_event_t *event) noexcept;

// These serve the C setters of every kind of client, and return their status.
int set_folder(const void *client, const char *folder);
int set_level(const void *client, CLogLevel level);
int set_rotation(const void *client, int files, long mebibytes);

}  // namespace dropin::log
