// Bytes on the wire, for the programs that speak the protocol themselves. Include it first.
#pragma once
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <endian.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PULL = 11 };
// Where a record has its fields, with hosts of IPv4. Its size comes first.
enum { RECORD_QUEUE = 12, RECORD_OFFSET = 20, RECORD_BODY_SIZE = 84 };

static inline uint32_t get32(const char *from) {
    uint32_t value;
    memcpy(&value, from, 4);
    return be32toh(value);
}

static inline uint64_t get64(const char *from) {
    return (uint64_t)get32(from) << 32 | get32(from + 4);
}

// Each `put` returns the end of what it wrote.
static inline char *put(char *to, uint64_t value, size_t size) {
    value = htobe64(value);
    return mempcpy(to, (char *)&value + 8 - size, size);
}

// A field of a binary header.
static inline char *put_text(char *to, const char *name, const char *value) {
    to = stpcpy(put(to, strlen(name), 2), name);
    return stpcpy(put(to, strlen(value), 4), value);
}

static inline char *put_number(char *to, const char *name, long value) {
    char text[24];
    sprintf(text, "%ld", value);
    return put_text(to, name, text);
}

static inline void write_all(int socket, const char *data, size_t size) {
    for (ssize_t written; size && (written = write(socket, data, size)) > 0; size -= written) data += written;
}

static inline struct sockaddr_in loopback(long port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}
