// The floor for a drain: one thread that pulls from a broker on loopback, and counts. It joins no group, keeps
// no message, checks no CRC and commits nothing. README.md describes its task.
#include "wire.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

// Each queue is cut into this many lanes, and each lane has one pull in flight.
enum { LANES = 4, QUEUES_MAX = 64, REQUEST_BYTES = 1024, NAME_BYTES = 256, BUFFER_BYTES = 512 << 10 };
// After a short read it lets replies gather, since a wake-up costs more than a reply.
enum { SHORT_READ_BYTES = 128 << 10, GATHERING_US = 300 };

static char line[1 << 12], topic[NAME_BYTES], group[NAME_BYTES];
static uint64_t depth, lane_length, seen, bytes, checksum;
static char requests[QUEUES_MAX * LANES * REQUEST_BYTES], *requests_end = requests;

static void fail(const char *cause) {
    fprintf(stderr, "%s\n", cause);
    exit(1);
}

static const char *setting(const char *key) {
    const char *at = strstr(line, key);
    if (!at) fail("the task is incomplete");
    return at + strlen(key);
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void ask(uint32_t queue, uint64_t offset) {
    static uint32_t opaque;
    uint64_t in_lane = lane_length - offset % lane_length;
    // The code; the language and the version of Java's 4.9.5; the opaque; no flag; no remark.
    char *start = requests_end, *to = put(put(put(start + 8, PULL, 2), 403, 3), ++opaque, 4);
    char *fields = put(to, 0, 8) + 4;
    to = put_text(put_text(fields, "consumerGroup", group), "topic", topic);
    to = put_number(put_number(to, "queueId", queue), "queueOffset", offset);
    to = put_number(to, "maxMsgNums", in_lane < 32 ? in_lane : 32);
    // This flag says that the pull carries its subscription.
    to = put_text(put_text(put_text(to, "sysFlag", "4"), "subscription", "*"), "expressionType", "TAG");
    to = put_text(put_text(put_text(to, "subVersion", "0"), "commitOffset", "0"), "suspendTimeoutMillis", "0");
    put(fields - 4, to - fields, 4);
    put(put(put(start, to - start - 4, 4), 1, 1), to - start - 8, 3);
    requests_end = to;
}

static void count(const char *frame, size_t size) {
    const char *record = frame + 8 + (get32(frame + 4) & 0xFFFFFF), *end = frame + size;
    if (record == end) {
        fwrite(frame + 8, 1, size - 8, stderr);
        fail("\nthis reply has no message");
    }
    uint32_t queue = get32(record + RECORD_QUEUE);
    uint64_t next = 0;
    for (; record < end; record += get32(record), seen++) {
        next = get64(record + RECORD_OFFSET) + 1;
        checksum += (queue + 1) * next;
        bytes += get32(record + RECORD_BODY_SIZE);
    }
    if (next < depth && next % lane_length) ask(queue, next);
}

// Sends the pulls that are due, and counts what one read brings.
static void take_turn(int broker) {
    static char buffer[BUFFER_BYTES];
    static size_t filled;
    write_all(broker, requests, requests_end - requests);
    requests_end = requests;
    ssize_t got = read(broker, buffer + filled, sizeof buffer - filled);
    if (got <= 0) fail("the connection has ended");
    size_t at = 0, size;
    for (filled += got; filled - at >= 4 && filled - at >= (size = 4 + get32(buffer + at)); at += size)
        count(buffer + at, size);
    memmove(buffer, buffer + at, filled -= at);
    if (got < SHORT_READ_BYTES) usleep(GATHERING_US);
}

int main(void) {
    if (!fgets(line, sizeof line, stdin)) return 0;
    sscanf(setting(" topics="), "%255s", topic);
    sscanf(setting(" group="), "%255s", group);
    uint64_t messages = atol(setting(" messages=")), queues = atol(setting(" queues="));
    if (!queues || queues > QUEUES_MAX || messages < queues) fail("it takes 1 to 64 queues, none of them empty");
    depth = messages / queues;
    lane_length = (depth + LANES - 1) / LANES;

    int broker = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct sockaddr_in address = loopback(atol(setting(" port=")));
    if (connect(broker, (struct sockaddr *)&address, sizeof address)) fail("the broker takes no connection");
    setsockopt(broker, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    for (uint32_t queue = 0; queue < queues; queue++)
        for (uint64_t offset = 0; offset < depth; offset += lane_length) ask(queue, offset);

    while (!seen) take_turn(broker);
    double began = seconds(CLOCK_MONOTONIC), began_cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
    while (seen < messages) take_turn(broker);
    printf("{\"messages\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"checksum\":%" PRIu64
           ",\"seconds\":%.9f,\"cpu_seconds\":%.9f}\n",
           seen, bytes, checksum, seconds(CLOCK_MONOTONIC) - began, seconds(CLOCK_PROCESS_CPUTIME_ID) - began_cpu);
    fflush(stdout);
    getchar();
    return 0;
}
