// Answers one topic's pulls with prepared records, and passes all else on to a real broker on loopback.
//   replay PORT BROKER_PORT TOPIC DEPTH RECORDS_FILE
// The file holds the body of one pull reply, with records of one size. It ends when its input does.
#include "wire.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20, HEAD_BYTES = 512, RECORDS_BYTES = 256 << 10 };

typedef struct {
    const char *data;
    size_t size;
    bool binary;
} header_t;

typedef struct {
    int client, broker;
    pthread_mutex_t writing;
    size_t replied;
    char replies[BUFFER_BYTES];
} link_t;

static const char *topic;
static long broker_port, depth, record_size, record_count;
static char records[RECORDS_BYTES];

static void write_to_client(link_t *link, const char *data, size_t size) {
    pthread_mutex_lock(&link->writing);
    write_all(link->client, data, size);
    pthread_mutex_unlock(&link->writing);
}

static void flush_replies(link_t *link) {
    write_to_client(link, link->replies, link->replied);
    link->replied = 0;
}

// Copies a field's value, or in JSON all that follows its start.
static const char *field(header_t header, const char *name, char value[static 128]) {
    char key[32];
    size_t length = strlen(name);
    if (header.binary) memcpy(put(key, length, 2), name, length);
    else sprintf(key, "\"%s\"", name);
    const char *at = memmem(header.data, header.size, key, length + 2);
    if (!at) return "";
    at += length + 2;
    size_t size = header.binary ? get32(at) : (size_t)(header.data + header.size - at);
    snprintf(value, 128, "%.*s", (int)size, header.binary ? at + 4 : at);
    return value + strspn(value, ":\" ");
}

static long number(header_t header, const char *name) {
    char value[128];
    return atol(field(header, name, value));
}

static char *put_header(char *to, header_t request, long next) {
    if (!request.binary)
        return to + sprintf(to,
                            "{\"code\":0,\"extFields\":{\"suggestWhichBrokerId\":\"0\",\"nextBeginOffset\":\"%ld\","
                            "\"maxOffset\":\"%ld\",\"minOffset\":\"0\"},\"flag\":1,\"language\":\"JAVA\","
                            "\"opaque\":%ld,\"serializeTypeCurrentRPC\":\"JSON\",\"version\":0}",
                            next, depth, number(request, "opaque"));
    // The code, language and version; the opaque; the flag of a reply; no remark.
    char *fields = put(put(mempcpy(put(to, 0, 5), request.data + 5, 4), 1, 4), 0, 4) + 4;
    to = put_number(put_number(fields, "suggestWhichBrokerId", 0), "nextBeginOffset", next);
    to = put_number(put_number(to, "maxOffset", depth), "minOffset", 0);
    put(fields - 4, to - fields, 4);
    return to;
}

static void answer(link_t *link, header_t request) {
    long queue = number(request, "queueId"), offset = number(request, "queueOffset");
    long count = number(request, "maxMsgNums");
    if (count > record_count) count = record_count;
    if (count > depth - offset) count = depth - offset;
    // A broker would hold this pull too.
    if (count <= 0) return;
    if (link->replied + HEAD_BYTES + count * record_size > BUFFER_BYTES) flush_replies(link);
    char *start = link->replies + link->replied, *body = put_header(start + 8, request, offset + count);
    char *end = mempcpy(body, records, count * record_size);
    put(put(put(start, end - start - 4, 4), request.binary, 1), body - start - 8, 3);
    for (long i = 0; i < count; i++) {
        put(body + i * record_size + RECORD_QUEUE, queue, 4);
        put(body + i * record_size + RECORD_OFFSET, offset + i, 8);
    }
    link->replied = end - link->replies;
}

static void from_client(link_t *link, const char *frame, size_t size) {
    header_t header = {frame + 8, get32(frame + 4) & 0xFFFFFF, frame[4]};
    long code = header.binary ? get32(header.data) >> 16 : number(header, "code");
    char value[128];
    if (code == PULL && !strncmp(field(header, "topic", value), topic, strlen(topic))) answer(link, header);
    else write_all(link->broker, frame, size);
}

static void read_frames(link_t *link, int socket, void (*take)(link_t *, const char *, size_t)) {
    char *buffer = malloc(BUFFER_BYTES);
    size_t filled = 0;
    for (ssize_t got; (got = read(socket, buffer + filled, BUFFER_BYTES - filled)) > 0;) {
        size_t at = 0, size;
        for (filled += got; filled - at >= 4 && filled - at >= (size = 4 + get32(buffer + at)); at += size)
            take(link, buffer + at, size);
        memmove(buffer, buffer + at, filled -= at);
        if (socket == link->client) flush_replies(link);
    }
    free(buffer);
    shutdown(link->client, SHUT_RDWR);
    shutdown(link->broker, SHUT_RDWR);
}

static void *serve_broker(void *link) {
    read_frames(link, ((link_t *)link)->broker, write_to_client);
    return NULL;
}

static void *serve_client(void *argument) {
    link_t *link = argument;
    struct sockaddr_in broker = loopback(broker_port);
    pthread_t thread;
    if (!connect(link->broker, (struct sockaddr *)&broker, sizeof broker) &&
        !pthread_create(&thread, NULL, serve_broker, link)) {
        read_frames(link, link->client, from_client);
        pthread_join(thread, NULL);
    }
    close(link->client);
    close(link->broker);
    free(link);
    return NULL;
}

static void *accept_clients(void *listener) {
    for (int client, on = 1; (client = accept(*(int *)listener, NULL, NULL)) >= 0;) {
        link_t *link = calloc(1, sizeof *link);
        pthread_t thread;
        link->client = client;
        link->broker = socket(AF_INET, SOCK_STREAM, 0);
        pthread_mutex_init(&link->writing, NULL);
        setsockopt(link->client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(link->broker, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (!pthread_create(&thread, NULL, serve_client, link)) pthread_detach(thread);
    }
    return NULL;
}

int main(int argc, char **argv) {
    FILE *file = argc == 6 ? fopen(argv[5], "rb") : NULL;
    size_t size = file ? fread(records, 1, sizeof records, file) : 0;
    if (!size || !(record_size = get32(records))) {
        fputs("usage: replay PORT BROKER_PORT TOPIC DEPTH RECORDS_FILE\n", stderr);
        return 2;
    }
    record_count = size / record_size;
    broker_port = atol(argv[2]);
    topic = argv[3];
    depth = atol(argv[4]);
    signal(SIGPIPE, SIG_IGN);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = loopback(atol(argv[1]));
    pthread_t thread;
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16) ||
        pthread_create(&thread, NULL, accept_clients, &listener)) {
        perror("replay");
        return 1;
    }
    puts("{}");
    fflush(stdout);
    while (getchar() != EOF) continue;
    return 0;
}
