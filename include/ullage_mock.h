/// ullage: a RocketMQ cluster in memory, for tests. Generated from src/ffi; do not edit.
///
/// The conventions are those of ullage.h. Nodes are named name-server-1, broker-a, broker-a-slave, broker-b
/// and so on. A request is named by its RocketMQ code: 310 a send, 11 a pull, 15 a commit, 34 a heartbeat,
/// 105 a route.

#ifndef ULLAGE_MOCK_H
#define ULLAGE_MOCK_H

#include "ullage.h"

/// Name servers and brokers in memory, served on 127.0.0.1 by one thread.
typedef struct ullage_mock_t ullage_mock_t;

/// The shape of a mock cluster. Start from zeros, which mean the defaults, and set `struct_size`.
typedef struct ullage_mock_options_t {
    /// `sizeof(ullage_mock_options_t)`.
    size_t struct_size;
    /// The delay of each level, for retries and delayed messages. Higher levels take the last, so one short
    /// delay makes every retry quick. The default is a broker's, from 1 s to 2 h.
    const int64_t *delay_levels_ms;
    /// Up to 64.
    size_t delay_level_count;
    /// What each broker keeps before it expires its oldest messages. The default is 256 MiB.
    size_t retention_bytes;
    /// The port of the first name server. The default is any free one.
    uint32_t port;
    /// 1 (the default) to 8.
    uint32_t name_servers;
    /// Masters: 1 (the default) to 26.
    uint32_t brokers;
    /// For each master: 0 to 4.
    uint32_t slaves;
    /// The release to behave as: 4, or 5 (the default).
    uint32_t version;
    /// Must be 0.
    uint32_t reserved;
    /// 1 adds a node "proxy", whose address clients are then given in place of the name servers'.
    size_t proxies;
} ullage_mock_options_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/// Starts a cluster, which accepts connections once this returns. `options` may be NULL.
/// Any thread; does not block; the caller frees `*mock` with ullage_mock_free.
int32_t ullage_mock_new(const struct ullage_mock_options_t *options,
                        struct ullage_mock_t **mock,
                        ullage_error_t **error);

/// The value for a client's `name_servers` option.
/// Any thread; does not block; the text is the mock's.
const char *ullage_mock_name_servers(const struct ullage_mock_t *mock);

/// Creates or resizes a topic, with 1 to 1024 queues on every broker.
/// Any thread; does not block.
int32_t ullage_mock_create_topic(const struct ullage_mock_t *mock,
                                 const char *topic,
                                 uint32_t queues,
                                 ullage_error_t **error);

/// Deletes a topic with its messages and offsets.
/// Any thread; does not block.
int32_t ullage_mock_delete_topic(const struct ullage_mock_t *mock, const char *topic, ullage_error_t **error);

/// Ends a node as a crash would. A broker forgets its members and locks, but keeps messages and offsets.
/// Any thread; does not block.
int32_t ullage_mock_stop_node(const struct ullage_mock_t *mock, const char *node, ullage_error_t **error);

/// Makes a node answer nothing, while its connections stay open.
/// Any thread; does not block.
int32_t ullage_mock_freeze_node(const struct ullage_mock_t *mock, const char *node, ullage_error_t **error);

/// Brings back a stopped or frozen node, at the same address.
/// Any thread; does not block.
int32_t ullage_mock_start_node(const struct ullage_mock_t *mock, const char *node, ullage_error_t **error);

/// Closes every connection to a node, which goes on running.
/// Any thread; does not block.
int32_t ullage_mock_cut_connections(const struct ullage_mock_t *mock,
                                    const char *node,
                                    ullage_error_t **error);

/// Answers the node's next `count` requests of a code with the code `response` and a remark, without running
/// them. But a send that is answered with 10, 11 or 12 is stored, as on a real broker.
/// Any thread; does not block.
int32_t ullage_mock_fail_next(const struct ullage_mock_t *mock,
                              const char *node,
                              int32_t request,
                              uint32_t count,
                              int32_t response,
                              const char *remark,
                              ullage_error_t **error);

/// Runs the node's next `count` requests of a code, and holds back each reply.
/// Any thread; does not block.
int32_t ullage_mock_delay_next(const struct ullage_mock_t *mock,
                               const char *node,
                               int32_t request,
                               uint32_t count,
                               int64_t delay_ms,
                               ullage_error_t **error);

/// Cancels the failures and delays that still wait for a request, on every node.
/// Any thread; does not block.
int32_t ullage_mock_clear_faults(const struct ullage_mock_t *mock, ullage_error_t **error);

/// Has every running master check its open transactions now, however young. By itself it does so every 30 s, for those
/// older than 6 s. It gives up on one after 15 checks.
/// Any thread; does not block.
int32_t ullage_mock_check_transactions(const struct ullage_mock_t *mock,
                                       ullage_error_t **error);

/// How many messages the brokers hold for a topic, which may be a group's %DLQ% or %RETRY% topic.
/// Any thread; does not block.
int32_t ullage_mock_message_count(const struct ullage_mock_t *mock,
                                  const char *topic,
                                  uint64_t *count,
                                  ullage_error_t **error);

/// Those messages, in the order in which they were stored, as a batch like that of ullage_batch_new. It may be empty.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
int32_t ullage_mock_sent(const struct ullage_mock_t *mock,
                         const char *topic,
                         ullage_batch_t **batch,
                         ullage_error_t **error);

/// The offset that a group has committed on a queue's master, or -1 if it has none.
/// Any thread; does not block.
int32_t ullage_mock_committed_offset(const struct ullage_mock_t *mock,
                                     const char *group,
                                     const char *topic,
                                     const char *broker,
                                     int32_t queue_id,
                                     int64_t *offset,
                                     ullage_error_t **error);

/// Stops and frees a cluster.
/// One thread at a time; does not block.
void ullage_mock_free(struct ullage_mock_t *mock);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ULLAGE_MOCK_H */
