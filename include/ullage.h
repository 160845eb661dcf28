/// ullage: a client for Apache RocketMQ. Generated from src/ffi; do not edit.
///
/// This interface only grows: no signature, number, option name or field changes.
///
/// Failure. A function that takes `error` returns ULLAGE_OK or one of ULLAGE_ERROR_*. On failure it stores a
/// new error there, which the caller frees; on success it leaves `*error` alone. `error` may be NULL.
/// On failure other outputs are NULL or 0, unless the function says otherwise. A function that takes no
/// `error` answers a NULL handle, or an index out of range, with 0, NULL or an empty text.
///
/// Ownership. Arguments stay the caller's, and are not used after the call returns; only `user_data` is kept.
/// What comes through a `**` output, or from ullage_config_new, is the caller's to free. A pointer or view
/// that is returned belongs to the object that it came from, and lasts as long. What a callback is given is
/// lent until it returns. Every `_free` takes NULL; nothing may use an object during or after its `_free`.
///
/// Text. A `const char *` is UTF-8 and ends with a zero byte. A ullage_view_t does not end with one.
/// Times are in milliseconds, and a negative timeout is refused. INT64_MAX waits for ever.
///
/// Threads. "Any thread" includes several at once, and callbacks. "One thread at a time" means that nothing
/// else may use the object meanwhile. Callbacks run with no lock held, on threads that take no signals.
/// They must return: no longjmp, exception or pthread_exit.
///
/// Fork. In the child, inherited handles fail with ULLAGE_ERROR_FORKED and can be freed. New ones work.
///
/// Windows. A readiness descriptor is a socket: cast it to SOCKET, for select, WSAPoll or libuv.

#ifndef ULLAGE_H
#define ULLAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ULLAGE_VERSION "0.1.0"
#define ULLAGE_VERSION_MAJOR 0
#define ULLAGE_VERSION_MINOR 1
#define ULLAGE_VERSION_PATCH 0

/// The call succeeded.
#define ULLAGE_OK 0

/// An argument is null, out of range or of the wrong form.
#define ULLAGE_ERROR_INVALID_ARGUMENT 1

/// An option is unknown, missing, out of range, or cannot change while running.
#define ULLAGE_ERROR_INVALID_OPTION 2

/// A group's name is not one that brokers accept.
#define ULLAGE_ERROR_INVALID_GROUP 3

/// A topic's name is not one that brokers accept.
#define ULLAGE_ERROR_INVALID_TOPIC 4

/// A filter is malformed, or the broker does not serve its kind.
#define ULLAGE_ERROR_INVALID_FILTER 5

/// A message is too large, empty, or has a property that cannot be sent.
#define ULLAGE_ERROR_INVALID_MESSAGE 6

/// The call does not fit what the handle is doing.
#define ULLAGE_ERROR_INVALID_STATE 7

/// The handle is closed.
#define ULLAGE_ERROR_CLOSED 8

/// The handle belongs to the process that this one was forked from.
#define ULLAGE_ERROR_FORKED 9

/// The deadline passed.
#define ULLAGE_ERROR_TIMED_OUT 10

/// No name server answered.
#define ULLAGE_ERROR_NAME_SERVER_UNREACHABLE 11

/// A broker did not answer, or is missing from the route.
#define ULLAGE_ERROR_BROKER_UNREACHABLE 12

/// The topic does not exist.
#define ULLAGE_ERROR_TOPIC_NOT_FOUND 13

/// The group does not exist, and the broker does not create groups.
#define ULLAGE_ERROR_GROUP_NOT_FOUND 14

/// The broker refused the credentials or the operation.
#define ULLAGE_ERROR_PERMISSION_DENIED 15

/// The broker is overloaded or shutting down.
#define ULLAGE_ERROR_BROKER_BUSY 16

/// The broker reported another failure.
#define ULLAGE_ERROR_BROKER_ERROR 17

/// A server sent something that is not the protocol.
#define ULLAGE_ERROR_PROTOCOL 18

/// A record failed its checksum or could not be inflated, and goes to the dead-letter topic.
#define ULLAGE_ERROR_CORRUPT_MESSAGE 19

/// A stored offset lay outside its queue and was corrected.
#define ULLAGE_ERROR_OFFSET_OUT_OF_RANGE 20

/// A message was not settled within `consume_timeout_ms`, and is retried.
#define ULLAGE_ERROR_CONSUME_TIMEOUT 21

/// A queue was taken without its lock, so some messages may repeat.
#define ULLAGE_ERROR_UNFENCED 22

/// A queue was given up with work unfinished, so some messages may repeat.
#define ULLAGE_ERROR_DRAIN_TIMEOUT 23

/// Members of the group disagree, or there are more of them than queues.
#define ULLAGE_ERROR_GROUP_MISCONFIGURED 24

/// The member made no progress and left its group.
#define ULLAGE_ERROR_STALLED 25

/// A file, thread or descriptor could not be used.
#define ULLAGE_ERROR_IO 26

/// A fault in this library.
#define ULLAGE_ERROR_INTERNAL 27

/// The send buffer had no room in time, and nothing was sent; or a table does not fit the caller's buffer.
#define ULLAGE_ERROR_BUFFER_FULL 28

/// The broker's release or settings, or this release of the library, lack the feature.
#define ULLAGE_ERROR_UNSUPPORTED 29

/// A certificate is not trusted, or the two sides do not agree on TLS.
#define ULLAGE_ERROR_TLS 30

/// A handler threw or panicked. If it had messages, they are retried.
#define ULLAGE_ERROR_HANDLER_FAILED 31

/// A message was given up on, and is in the dead-letter topic.
#define ULLAGE_ERROR_DEAD_LETTERED 32

/// A message cannot be finished or stored for retry, and holds up its queue or key.
#define ULLAGE_ERROR_MESSAGE_HELD 33

/// A topic's queues have changed under a producer, so its sharding keys now go to other queues.
#define ULLAGE_ERROR_KEYS_MOVED 34

/// Outcome: the message was handled.
#define ULLAGE_ACK 0

/// Outcome: deliver it again later. After `max_retries` it goes to the dead-letter topic.
/// With a `delay_ms` of 0 the delays grow as Java's do. A broker rounds another up to one of its levels.
#define ULLAGE_RETRY 1

/// Outcome: send it to the dead-letter topic.
#define ULLAGE_DEAD_LETTER 1000

/// Outcome: it was not looked at. Deliver it again, here or on the queue's next owner, as the same attempt.
#define ULLAGE_RELEASE 1001

/// Event: the member now reads these queues.
#define ULLAGE_EVENT_ASSIGNED 1

/// Event: these queues are drained and about to be committed and handed over.
#define ULLAGE_EVENT_REVOKED 2

/// Event: these queues are gone without a last commit, and results for their messages are ignored.
#define ULLAGE_EVENT_LOST 3

/// Event: a limit holds a queue back.
#define ULLAGE_EVENT_THROTTLED 4

/// Event: something failed. The consumer goes on, and retries what can be retried.
/// Only with ULLAGE_ERROR_INTERNAL has it stopped for good; that event is its last.
#define ULLAGE_EVENT_ERROR 5

/// Event: a line for the log.
#define ULLAGE_EVENT_LOG 6

/// Event: under `allocation=custom`: choose this member's share of a topic's queues.
#define ULLAGE_EVENT_ALLOCATE 7

/// Position: the oldest message that the broker still has.
#define ULLAGE_SEEK_FIRST 1

/// Position: the end of the queue.
#define ULLAGE_SEEK_LAST 2

/// Position: the offset `value`.
#define ULLAGE_SEEK_OFFSET 3

/// Position: the first message stored at or after the Unix milliseconds `value`.
#define ULLAGE_SEEK_TIME 4

/// Status: stored, flushed and replicated as the broker's settings require. Any status from 0 up is stored.
#define ULLAGE_SEND_OK 0

/// Status: stored, but the synchronous flush to disk did not finish in time.
#define ULLAGE_SEND_FLUSH_DISK_TIMEOUT 1

/// Status: stored, but the synchronous copy to a slave did not finish in time.
#define ULLAGE_SEND_FLUSH_SLAVE_TIMEOUT 2

/// Status: stored, but no slave was there to take the synchronous copy.
#define ULLAGE_SEND_SLAVE_NOT_AVAILABLE 3

/// Status: the send failed, and no broker has the message.
#define ULLAGE_SEND_NOT_STORED -1

/// Status: the send failed, but a broker may have the message.
#define ULLAGE_SEND_POSSIBLY_STORED -2

/// Transaction: it is not known yet how its local work ends. The broker asks again.
#define ULLAGE_TRANSACTION_UNKNOWN 0

/// Transaction: the local work was committed, so the message is delivered.
#define ULLAGE_TRANSACTION_COMMIT 2001

/// Transaction: the local work was not committed and never will be, so the message is dropped.
#define ULLAGE_TRANSACTION_ROLLBACK 2002

/// Manages topics and groups.
typedef struct ullage_admin_t ullage_admin_t;

/// Messages that were delivered together, numbered from 0. They count against the memory budget until the
/// batch is freed. Their text is as the sender wrote it, so it may not be UTF-8.
///
/// A reply to a request, and the half message of a check, each come as a batch of one that belongs to no consumer.
typedef struct ullage_batch_t ullage_batch_t;

/// The options of a consumer, producer or admin, which copy them. docs/options.md lists them.
typedef struct ullage_config_t ullage_config_t;

/// A member of a consumer group. It joins at its first subscription.
///
/// Delivery is at least once: no offset is committed past a message that was neither acknowledged nor stored
/// again by the broker.
typedef struct ullage_consumer_t ullage_consumer_t;

/// A failure, with its cause in words.
typedef struct ullage_error_t ullage_error_t;

/// Something that happened to a consumer or a producer. A producer's are errors and log lines.
typedef struct ullage_event_t ullage_event_t;

/// Sends messages. A send that fails at once has no later result.
typedef struct ullage_producer_t ullage_producer_t;

/// A list of queues, numbered from 0.
typedef struct ullage_queues_t ullage_queues_t;

/// Reads queues without a group. It registers nowhere, commits nothing and leaves nothing on the brokers.
typedef struct ullage_reader_t ullage_reader_t;

/// The ends of sends, numbered from 0. One that failed has only a tag, a status and an error.
typedef struct ullage_results_t ullage_results_t;

/// A message that is about to be sent. It is valid only inside the hook that it is given to.
typedef struct ullage_sending_t ullage_sending_t;

/// Handles a batch, on up to `concurrency` threads at once. It returns the outcome of each message that it
/// has not given one with ullage_batch_set_outcome. A number that is no outcome means ULLAGE_RETRY.
typedef int32_t (*ullage_batch_callback_t)(void *user_data, struct ullage_batch_t *batch);

/// Frees a callback's `user_data`; it may be NULL. It is called exactly once: by the call that it was given
/// to if that fails, or else on any thread after the last callback has returned. That is before the handle's
/// `_free` returns, unless a callback outlasts the close or makes that call itself.
typedef void (*ullage_release_t)(void *user_data);

/// Handles an event, on one thread and in order. Returning answers the event, but for ULLAGE_EVENT_ASSIGNED after
/// ullage_event_report_failure: with `confirm_assign`, that one comes again.
typedef void (*ullage_event_callback_t)(void *user_data, struct ullage_event_t *event);

/// Bytes that belong to another object. They may hold zero bytes, and none follows them.
/// Print text with `"%.*s", (int)view.size, view.data`.
typedef struct ullage_view_t {
    /// Never NULL.
    const char *data;
    /// In bytes.
    size_t size;
} ullage_view_t;

/// Returns the index of the queue for a message. It runs inside the send, on the caller's thread.
typedef size_t (*ullage_choose_queue_t)(void *user_data, const struct ullage_queues_t *queues);

/// A message to send. Start from zeros, which mean "none", and set `struct_size`, `topic` and the body.
/// Unless a key, a broker or a function says otherwise, it goes to the topic's next queue in turn.
typedef struct ullage_message_t {
    /// `sizeof(ullage_message_t)`.
    size_t struct_size;
    /// Required.
    const char *topic;
    /// Any bytes.
    const void *body;
    /// At least 1.
    size_t body_size;
    /// The one tag that subscriptions filter by.
    const char *tags;
    /// Keys to look it up by, separated by spaces.
    const char *keys;
    /// Messages of one sharding key are stored in order, in the queue that Java's hash selector picks.
    const char *sharding_key;
    /// A name, its value, the next name, and so on. None may be empty or hold the bytes 1 or 2.
    const char *const *properties;
    /// The number of pairs.
    size_t property_count;
    /// Sends to the queue `queue_id` of this broker and no other.
    const char *broker;
    /// Or to the queue that this picks from those of ullage_producer_queues.
    ullage_choose_queue_t choose_queue;
    /// For `choose_queue`.
    void *user_data;
    /// Delays delivery by this long. It needs RocketMQ 5.
    int64_t delay_ms;
    /// Or until this time, in Unix milliseconds. It needs RocketMQ 5.
    int64_t deliver_at_ms;
    /// Or by one of the broker's levels, from 1 to 18.
    uint32_t delay_level;
    /// See `broker`.
    int32_t queue_id;
    /// A number that brokers store and do not read.
    int32_t flag;
    /// Must be 0.
    int32_t reserved;
    /// For a copy: the properties of a received message, as ullage_batch_copy_to or a packed table gives them. It gets
    /// their tag, keys, sharding key and user properties, but for those that the fields above set.
    const char *copy_of;
    /// In bytes.
    size_t copy_of_size;
} ullage_message_t;

/// Handles the results of asynchronous sends, on one thread.
typedef void (*ullage_results_callback_t)(void *user_data, const struct ullage_results_t *results);

/// Says how the local work of the batch's one half message ended, as one of ULLAGE_TRANSACTION_*. It runs on one
/// thread. Any other number, or ullage_batch_report_failure, is an error event and means unknown.
typedef int32_t (*ullage_check_callback_t)(void *user_data, struct ullage_batch_t *check);

/// Runs before a message is sent, on the thread that sends. What it returns is the `state` of the call after.
typedef void *(*ullage_before_send_t)(void *user_data, const struct ullage_sending_t *sending);

/// Runs on that thread when the call that sends ends. `error` is NULL unless it failed. `id` is the message's, or nothing
/// for a failure, a reply, or an asynchronous send, which has only been buffered.
typedef void (*ullage_after_send_t)(void *user_data,
                                    void *state,
                                    struct ullage_view_t id,
                                    const struct ullage_error_t *error);

/// Runs before the callback of ullage_consumer_start, on its thread. What it returns is the `state` of the call after.
typedef void *(*ullage_before_handler_t)(void *user_data, const struct ullage_batch_t *batch);

/// Runs on that thread after the callback, with its outcome.
typedef void (*ullage_after_handler_t)(void *user_data, void *state, int32_t outcome);

/// What ullage_admin_find_messages looks for. Start from zeros, and set `struct_size` and one of the next three.
typedef struct ullage_lookup_t {
    /// `sizeof(ullage_lookup_t)`.
    size_t struct_size;
    /// One of a message's keys.
    const char *key;
    /// Or the id that its sender gave it.
    const char *id;
    /// Or the id that its broker gave it.
    const char *offset_id;
    /// Also tells what has become of each message in this group, and its trace.
    const char *group;
    /// Only messages stored at or after this time, in Unix milliseconds.
    int64_t since_ms;
    /// Only messages stored at or before this time; 0 is no limit.
    int64_t until_ms;
    /// Only the newest this many, up to 10,000; 0 is the default of 1,000.
    uint32_t limit;
    /// Must be 0.
    uint32_t reserved;
} ullage_lookup_t;

/// Where ullage_admin_reset_queues moves a group in one queue.
typedef struct ullage_queue_move_t {
    /// `sizeof(ullage_queue_move_t)`.
    size_t struct_size;
    /// These three name the queue.
    const char *topic;
    const char *broker;
    int32_t queue_id;
    /// One of ULLAGE_SEEK_*.
    int32_t position;
    /// The position's offset or time.
    int64_t value;
} ullage_queue_move_t;

/// A received message, as a test describes it. Start from zeros, which mean "none" or the default, and set
/// `struct_size` and `topic`.
typedef struct ullage_message_fields_t {
    /// `sizeof(ullage_message_fields_t)`.
    size_t struct_size;
    /// These eight are as in ullage_message_t, but that the body may be empty.
    const char *topic;
    const void *body;
    size_t body_size;
    const char *tags;
    const char *keys;
    const char *sharding_key;
    const char *const *properties;
    size_t property_count;
    /// By default each message gets another.
    const char *id;
    /// Its queue's broker. The default is "broker-a".
    const char *broker;
    /// Its place in that queue.
    int64_t offset;
    /// When it was sent and stored, in Unix milliseconds. The default is now.
    int64_t born_ms;
    /// Its queue's number.
    int32_t queue_id;
    /// The default is 1.
    uint32_t attempt;
    /// The number that its sender gave it.
    int32_t flag;
    /// Must be 0.
    int32_t reserved;
} ullage_message_fields_t;

/// Bytes in a table's buffer. Where a name repeats from the row before, so does its span.
typedef struct ullage_span_t {
    /// From the start of the buffer.
    uint32_t start;
    /// In bytes.
    uint32_t size;
} ullage_span_t;

/// One message of ullage_batch_pack. The fields mean what the functions of those names return.
/// It has no padding, and later releases add fields only at its end.
typedef struct ullage_batch_row_t {
    uint64_t token;
    int64_t offset;
    int64_t born_ms;
    int64_t stored_ms;
    /// Where the body lies in the batch, until that is freed.
    uint64_t body_address;
    /// Its start is 0 if the body was not copied.
    struct ullage_span_t body;
    struct ullage_span_t topic;
    struct ullage_span_t queue_topic;
    struct ullage_span_t broker;
    struct ullage_span_t id;
    struct ullage_span_t tags;
    struct ullage_span_t keys;
    /// As stored: pairs that are split by the byte 2, each a name, the byte 1 and a value.
    /// Skip a pair that lacks either part. Of two equal names the later counts.
    struct ullage_span_t properties;
    int32_t queue_id;
    uint32_t attempt;
    int32_t flag;
    /// 0.
    uint32_t reserved;
    struct ullage_span_t sharding_key;
    /// These two are an address of 4 or 16 bytes and a port of 4, in network order.
    struct ullage_span_t born_host;
    struct ullage_span_t store_host;
    /// The offset id is `store_host` and then these 8 bytes in network order, all in upper-case hexadecimal.
    int64_t commit_log_offset;
    uint64_t stored_size;
} ullage_batch_row_t;

/// One result of ullage_results_pack. The fields mean what the functions of those names return.
/// It has no padding, and later releases add fields only at its end.
typedef struct ullage_results_row_t {
    uint64_t tag;
    int64_t offset;
    struct ullage_span_t id;
    struct ullage_span_t offset_id;
    struct ullage_span_t topic;
    struct ullage_span_t broker;
    struct ullage_span_t error_message;
    int32_t queue_id;
    uint32_t attempts;
    int32_t status;
    /// ULLAGE_OK if the message is stored.
    int32_t error_code;
    /// 1 or 0.
    uint32_t error_is_retriable;
    /// 0.
    uint32_t reserved;
    struct ullage_span_t recall_handle;
    /// For a request's reply, a ullage_batch_row_t whose spans lie in this same table. Its body is always copied.
    struct ullage_span_t reply;
} ullage_results_row_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/// The release of the library that is loaded, such as "1.2.3".
/// Any thread; does not block; the text is static.
const char *ullage_version(void);

/// Frees text that came through a `char **` output.
/// One thread at a time; does not block.
void ullage_string_free(char *string);

/// One of ULLAGE_ERROR_*. Later releases add more.
/// Any thread; does not block.
int32_t ullage_error_code(const struct ullage_error_t *error);

/// The cause, on one line and free of control characters.
/// Any thread; does not block; the text is the error's.
const char *ullage_error_message(const struct ullage_error_t *error);

/// Whether the same call may succeed later without a change on the caller's side.
/// Any thread; does not block.
bool ullage_error_is_retriable(const struct ullage_error_t *error);

/// Whether a broker may have stored the message although the send failed.
/// Any thread; does not block.
bool ullage_error_possibly_stored(const struct ullage_error_t *error);

/// Frees an error that came through an `error` output.
/// One thread at a time; does not block.
void ullage_error_free(struct ullage_error_t *error);

/// Every option at its default.
/// Any thread; does not block; the caller frees it with ullage_config_free.
struct ullage_config_t *ullage_config_new(void);

/// Sets an option. A value that is refused leaves the old one.
/// One thread at a time; does not block.
int32_t ullage_config_set(struct ullage_config_t *config,
                          const char *name,
                          const char *value,
                          struct ullage_error_t **error);

/// Sets options from the `size` bytes of a properties file, as docs/configuring.md describes: all or none.
/// One thread at a time; does not block.
int32_t ullage_config_load(struct ullage_config_t *config,
                           const char *properties,
                           size_t size,
                           struct ullage_error_t **error);

/// Sets the options that the environment names, in NAMESRV_ADDR or as in ULLAGE_GROUP: all or none.
/// One thread at a time; does not block.
int32_t ullage_config_load_environment(struct ullage_config_t *config, struct ullage_error_t **error);

/// An option's value as it was set, or its default. A secret reads as "***".
/// Any thread; does not block; the caller frees `*value` with ullage_string_free.
int32_t ullage_config_get(const struct ullage_config_t *config,
                          const char *name,
                          char **value,
                          struct ullage_error_t **error);

/// Frees a configuration. Handles that were made from it go on.
/// One thread at a time; does not block.
void ullage_config_free(struct ullage_config_t *config);

/// Makes a consumer. It needs the options `name_servers` and `group`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*consumer` with ullage_consumer_free.
int32_t ullage_consumer_new(const struct ullage_config_t *config,
                            struct ullage_consumer_t **consumer,
                            struct ullage_error_t **error);

/// Subscribes to a topic, or changes its filter. `tags` is "*" for every message, or tags joined by "||".
/// A topic that does not exist is an event, and is awaited.
/// Any thread; does not block.
int32_t ullage_consumer_subscribe(const struct ullage_consumer_t *consumer,
                                  const char *topic,
                                  const char *tags,
                                  struct ullage_error_t **error);

/// Subscribes with an SQL92 filter on properties. If the broker refuses it, that is an event, and the topic
/// is not read.
/// Any thread; does not block.
int32_t ullage_consumer_subscribe_sql(const struct ullage_consumer_t *consumer,
                                      const char *topic,
                                      const char *expression,
                                      struct ullage_error_t **error);

/// Starts to drain and hand over the topic's queues.
/// Any thread; does not block.
int32_t ullage_consumer_unsubscribe(const struct ullage_consumer_t *consumer,
                                    const char *topic,
                                    struct ullage_error_t **error);

/// Has every batch passed to `callback`, in place of ullage_consumer_poll. It succeeds once.
/// Any thread; does not block; the consumer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_consumer_start(const struct ullage_consumer_t *consumer,
                              ullage_batch_callback_t callback,
                              void *user_data,
                              ullage_release_t release_user_data,
                              struct ullage_error_t **error);

/// Takes up to `batch_size` messages, each of which must be settled. `*batch` is NULL if the time is up, or
/// as soon as ullage_consumer_poll_event has an event that needs an answer. Once a close has ended, it fails
/// with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*batch` with ullage_batch_free.
int32_t ullage_consumer_poll(const struct ullage_consumer_t *consumer,
                             int64_t timeout_ms,
                             struct ullage_batch_t **batch,
                             struct ullage_error_t **error);

/// Polls again and again without waiting, for bindings in which each call is costly. It stops when nothing is
/// ready, or once it has `max` messages or more. `*batch` holds them all, or is NULL. For limits and for order they
/// remain `*count` batches, whose sizes are written to `sizes`, which needs room for `max`.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
int32_t ullage_consumer_poll_several(const struct ullage_consumer_t *consumer,
                                     size_t max,
                                     size_t *sizes,
                                     size_t *count,
                                     struct ullage_batch_t **batch,
                                     struct ullage_error_t **error);

/// Gives `count` messages one outcome, in any order, also after their batches are freed.
/// A token counts once, and not after its message has timed out or its queue was given up or sought.
/// One that does not count is no failure: `settled`, which may be NULL, gets the number that did.
/// Any thread; does not block.
int32_t ullage_consumer_settle(const struct ullage_consumer_t *consumer,
                               const uint64_t *tokens,
                               size_t count,
                               int32_t outcome,
                               int64_t delay_ms,
                               size_t *settled,
                               struct ullage_error_t **error);

/// Like ullage_consumer_settle, with an outcome and a delay for each token. `delays_ms` may be NULL.
/// If any is refused, nothing is settled.
/// Any thread; does not block.
int32_t ullage_consumer_settle_each(const struct ullage_consumer_t *consumer,
                                    const uint64_t *tokens,
                                    size_t count,
                                    const int32_t *outcomes,
                                    const int64_t *delays_ms,
                                    size_t *settled,
                                    struct ullage_error_t **error);

/// Like ullage_consumer_settle, for a batch from this consumer's poll. A message that was given an outcome
/// with ullage_batch_set_outcome keeps that one.
/// Any thread; does not block; the caller still frees the batch.
int32_t ullage_consumer_settle_batch(const struct ullage_consumer_t *consumer,
                                     const struct ullage_batch_t *batch,
                                     int32_t outcome,
                                     int64_t delay_ms,
                                     size_t *settled,
                                     struct ullage_error_t **error);

/// Has every event passed to `callback`, in place of ullage_consumer_poll_event. It succeeds once.
/// A revoked queue is committed after the callback returns.
/// Any thread; does not block; the consumer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_consumer_on_event(const struct ullage_consumer_t *consumer,
                                 ullage_event_callback_t callback,
                                 void *user_data,
                                 ullage_release_t release_user_data,
                                 struct ullage_error_t **error);

/// Takes the next event; `*event` is NULL if the time is up. After a close it gives those that are left, and
/// then fails with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
int32_t ullage_consumer_poll_event(const struct ullage_consumer_t *consumer,
                                   int64_t timeout_ms,
                                   struct ullage_event_t **event,
                                   struct ullage_error_t **error);

/// Answers a polled event. An answer that is late, repeated or not needed changes nothing.
/// Any thread; does not block; the caller still frees the event.
int32_t ullage_consumer_answer(const struct ullage_consumer_t *consumer,
                               const struct ullage_event_t *event,
                               struct ullage_error_t **error);

/// A descriptor for the host's event loop. It is readable while either poll may have something, and after a
/// close. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the consumer's: do not read or close it.
int32_t ullage_consumer_readiness_descriptor(const struct ullage_consumer_t *consumer,
                                             int *descriptor,
                                             struct ullage_error_t **error);

/// Begins to close, with `timeout_ms` to finish in. Polls go on serving the drain and events until they fail
/// with ULLAGE_ERROR_CLOSED; ullage_consumer_close then tells how it went.
/// Any thread; does not block.
int32_t ullage_consumer_begin_close(const struct ullage_consumer_t *consumer,
                                    int64_t timeout_ms,
                                    struct ullage_error_t **error);

/// Drains, commits, leaves the group and waits for callbacks to return. It may be called again.
/// ULLAGE_ERROR_DRAIN_TIMEOUT says how many messages may be delivered again; it is closed all the same.
/// Any thread; blocks up to `timeout_ms` and a moment more, but from a callback it only begins.
int32_t ullage_consumer_close(const struct ullage_consumer_t *consumer,
                              int64_t timeout_ms,
                              struct ullage_error_t **error);

/// Frees a consumer. Its batches and events stay valid, and are freed on their own.
/// One thread at a time; blocks for about a second at most, to close a consumer that is still open.
void ullage_consumer_free(struct ullage_consumer_t *consumer);

/// Sets any live option. A value that is refused leaves the old one, here and in the setters below.
/// Any thread; does not block.
int32_t ullage_consumer_set(const struct ullage_consumer_t *consumer,
                            const char *name,
                            const char *value,
                            struct ullage_error_t **error);

/// An option's present value.
/// Any thread; does not block; the caller frees `*value` with ullage_string_free.
int32_t ullage_consumer_get(const struct ullage_consumer_t *consumer,
                            const char *name,
                            char **value,
                            struct ullage_error_t **error);

/// Sets how many unfinished messages are held for one queue.
/// Any thread; does not block.
int32_t ullage_consumer_set_queue_max_messages(const struct ullage_consumer_t *consumer,
                                               int64_t messages,
                                               struct ullage_error_t **error);

/// Sets how many stored bytes of unfinished messages are held for one queue.
/// Any thread; does not block.
int32_t ullage_consumer_set_queue_max_bytes(const struct ullage_consumer_t *consumer,
                                            int64_t bytes,
                                            struct ullage_error_t **error);

/// Sets how far delivery may run ahead of a queue's committed offset.
/// Any thread; does not block.
int32_t ullage_consumer_set_queue_max_span(const struct ullage_consumer_t *consumer,
                                           int64_t span,
                                           struct ullage_error_t **error);

/// Sets the bound on all memory for messages.
/// Any thread; does not block.
int32_t ullage_consumer_set_memory_budget_bytes(const struct ullage_consumer_t *consumer,
                                                int64_t bytes,
                                                struct ullage_error_t **error);

/// Sets how many messages are delivered a second; 0 is no limit.
/// Any thread; does not block.
int32_t ullage_consumer_set_rate_limit_messages(const struct ullage_consumer_t *consumer,
                                                double per_second,
                                                struct ullage_error_t **error);

/// Sets how many batches are handled at once. For "auto", use ullage_consumer_set.
/// Any thread; does not block.
int32_t ullage_consumer_set_concurrency(const struct ullage_consumer_t *consumer,
                                        int64_t batches,
                                        struct ullage_error_t **error);

/// Stops delivering and pulling; the member keeps its queues. The scope is everything if `topic` is NULL, a
/// whole topic if `broker` is NULL, and otherwise one queue.
/// Any thread; does not block.
int32_t ullage_consumer_pause(const struct ullage_consumer_t *consumer,
                              const char *topic,
                              const char *broker,
                              int32_t queue_id,
                              struct ullage_error_t **error);

/// Undoes a pause of the same scope.
/// Any thread; does not block.
int32_t ullage_consumer_resume(const struct ullage_consumer_t *consumer,
                               const char *topic,
                               const char *broker,
                               int32_t queue_id,
                               struct ullage_error_t **error);

/// Moves this member's queues to a position, one of ULLAGE_SEEK_*, and voids their unsettled tokens.
/// With `ordering`, settle those all the same: the queue waits for them, up to `drain_timeout_ms`.
/// The scope is as for ullage_consumer_pause.
/// Any thread; does not block.
int32_t ullage_consumer_seek(const struct ullage_consumer_t *consumer,
                             const char *topic,
                             const char *broker,
                             int32_t queue_id,
                             int32_t position,
                             int64_t value,
                             struct ullage_error_t **error);

/// The queues that the member reads now, sorted.
/// Any thread; does not block; the caller frees `*queues` with ullage_queues_free.
int32_t ullage_consumer_assignment(const struct ullage_consumer_t *consumer,
                                   struct ullage_queues_t **queues,
                                   struct ullage_error_t **error);

/// The id that brokers know the member by. It gets a new one when it rejoins.
/// Any thread; does not block; the caller frees `*client_id` with ullage_string_free.
int32_t ullage_consumer_client_id(const struct ullage_consumer_t *consumer,
                                  char **client_id,
                                  struct ullage_error_t **error);

/// Counters, gauges and each queue's state, as the JSON that docs/stats.md describes.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
int32_t ullage_consumer_stats(const struct ullage_consumer_t *consumer,
                              char **json,
                              struct ullage_error_t **error);

/// Whether the consumer works, as the JSON that docs/stats.md describes. It answers after a close or a fault too.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
int32_t ullage_consumer_health(const struct ullage_consumer_t *consumer,
                               char **json,
                               struct ullage_error_t **error);

/// The statistics as Prometheus text; docs/metrics.md lists them.
/// Any thread; does not block; the caller frees `*text` with ullage_string_free.
int32_t ullage_consumer_metrics(const struct ullage_consumer_t *consumer,
                                char **text,
                                struct ullage_error_t **error);

/// Hands over all queues and leaves the group, keeping the subscriptions. After ULLAGE_ERROR_TIMED_OUT the
/// member goes on leaving.
/// Any thread; blocks up to `timeout_ms`, but with 0 or from a callback it only begins.
int32_t ullage_consumer_leave(const struct ullage_consumer_t *consumer,
                              int64_t timeout_ms,
                              struct ullage_error_t **error);

/// Returns to the group after ullage_consumer_leave.
/// Any thread; does not block.
int32_t ullage_consumer_rejoin(const struct ullage_consumer_t *consumer, struct ullage_error_t **error);

/// How many messages it has.
/// Any thread; does not block.
size_t ullage_batch_count(const struct ullage_batch_t *batch);

/// What settles this delivery. It is never 0.
/// Any thread; does not block.
uint64_t ullage_batch_token(const struct ullage_batch_t *batch, size_t index);

/// The body, inflated if it was compressed.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_body(const struct ullage_batch_t *batch, size_t index);

/// The topic that it was sent to, also when it comes as a retry.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_topic(const struct ullage_batch_t *batch, size_t index);

/// Its tag, or nothing.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_tags(const struct ullage_batch_t *batch, size_t index);

/// Its keys, joined by spaces, or nothing.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_keys(const struct ullage_batch_t *batch, size_t index);

/// The id that its sender gave it, or else one that says where it was first stored. Retries keep it.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_id(const struct ullage_batch_t *batch, size_t index);

/// The broker's id, which says where this record lies. Each retry through the broker has another.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_offset_id(const struct ullage_batch_t *batch, size_t index);

/// Where the broker saw it come from, as `address:port`.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_born_host(const struct ullage_batch_t *batch, size_t index);

/// The broker that stored it, as `address:port`.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_store_host(const struct ullage_batch_t *batch, size_t index);

/// The bytes of its record, in which the body may be compressed.
/// Any thread; does not block.
size_t ullage_batch_stored_size(const struct ullage_batch_t *batch, size_t index);

/// The key that its order was kept by, or nothing.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_sharding_key(const struct ullage_batch_t *batch, size_t index);

/// The topic of the queue that it was read from: for a retry through the broker, the group's retry topic.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_queue_topic(const struct ullage_batch_t *batch, size_t index);

/// The broker of that queue.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_broker(const struct ullage_batch_t *batch, size_t index);

/// The number of that queue.
/// Any thread; does not block.
int32_t ullage_batch_queue_id(const struct ullage_batch_t *batch, size_t index);

/// Its place in that queue.
/// Any thread; does not block.
int64_t ullage_batch_offset(const struct ullage_batch_t *batch, size_t index);

/// 1 at the first delivery, and one more with each retry.
/// Any thread; does not block.
uint32_t ullage_batch_attempt(const struct ullage_batch_t *batch, size_t index);

/// The number that its sender gave it.
/// Any thread; does not block.
int32_t ullage_batch_flag(const struct ullage_batch_t *batch, size_t index);

/// When it was sent, in Unix milliseconds by the sender's clock.
/// Any thread; does not block.
int64_t ullage_batch_born_ms(const struct ullage_batch_t *batch, size_t index);

/// When it was stored, in Unix milliseconds by the broker's clock.
/// Any thread; does not block.
int64_t ullage_batch_stored_ms(const struct ullage_batch_t *batch, size_t index);

/// The value of one property, or nothing.
/// Any thread; does not block; the view is the batch's.
struct ullage_view_t ullage_batch_property(const struct ullage_batch_t *batch,
                                           size_t index,
                                           const char *name);

/// Gives a message's property number `position`, from 0, or returns false and writes nothing if there is
/// none. RocketMQ's own properties are included.
/// Any thread; does not block; the views are the batch's.
bool ullage_batch_property_at(const struct ullage_batch_t *batch,
                              size_t index,
                              size_t position,
                              struct ullage_view_t *name,
                              struct ullage_view_t *value);

/// Whether a property's name, of `size` bytes, is one that senders choose. The others are set by clients and brokers.
/// Any thread; does not block.
bool ullage_property_is_users(const char *name,
                              size_t size);

/// Makes `*message` a copy of a received message: its body, flag, tag, keys, sharding key and user properties. Its id,
/// its delay, and all that belongs to a retry, a transaction or a request are left behind.
/// Set `struct_size` and `topic` yourself. The other fields stay as they are, and replace what is copied.
/// Any thread; does not block; the copy points into the batch.
int32_t ullage_batch_copy_to(const struct ullage_batch_t *batch,
                             size_t index,
                             struct ullage_message_t *message,
                             struct ullage_error_t **error);

/// Gives one message an outcome of its own, in place of the one that the callback returns or that
/// ullage_consumer_settle_batch is given.
/// One thread at a time; does not block.
int32_t ullage_batch_set_outcome(struct ullage_batch_t *batch,
                                 size_t index,
                                 int32_t outcome,
                                 int64_t delay_ms,
                                 struct ullage_error_t **error);

/// Says why the callback that was given this batch failed. Once that returns, `reason` becomes an error event
/// with ULLAGE_ERROR_HANDLER_FAILED, and its result counts as ULLAGE_RETRY. `reason` need not be UTF-8.
/// One thread at a time; does not block.
int32_t ullage_batch_report_failure(struct ullage_batch_t *batch,
                                    const char *reason,
                                    struct ullage_error_t **error);

/// Frees a batch that came through a `batch` output. That settles nothing. A callback's batch is left alone.
/// One thread at a time; does not block.
void ullage_batch_free(struct ullage_batch_t *batch);

/// One of ULLAGE_EVENT_*. Later releases add more, which can be ignored.
/// Any thread; does not block.
int32_t ullage_event_kind(const struct ullage_event_t *event);

/// The event in words, on one line and free of control characters.
/// Any thread; does not block; the text is the event's.
const char *ullage_event_text(const struct ullage_event_t *event);

/// The failure for ULLAGE_EVENT_ERROR, and otherwise NULL.
/// Any thread; does not block; the error is the event's.
const struct ullage_error_t *ullage_event_error(const struct ullage_event_t *event);

/// The queues concerned, if any. For ULLAGE_EVENT_ALLOCATE, all of the topic's, sorted.
/// Any thread; does not block; the list is the event's.
const struct ullage_queues_t *ullage_event_queues(const struct ullage_event_t *event);

/// For ULLAGE_EVENT_ALLOCATE, how many members the group has.
/// Any thread; does not block.
size_t ullage_event_member_count(const struct ullage_event_t *event);

/// A member's client id. They are sorted.
/// Any thread; does not block; the text is the event's.
const char *ullage_event_member(const struct ullage_event_t *event, size_t index);

/// The index of this member among them.
/// Any thread; does not block.
size_t ullage_event_own_position(const struct ullage_event_t *event);

/// Whether the consumer waits, until a deadline, for this event to be answered.
/// Any thread; does not block.
bool ullage_event_needs_answer(const struct ullage_event_t *event);

/// For ULLAGE_EVENT_ALLOCATE, chooses this member's share, as `count` indexes into the event's queues.
/// It takes effect when the event is answered.
/// One thread at a time; does not block.
int32_t ullage_event_choose(struct ullage_event_t *event,
                            const size_t *indexes,
                            size_t count,
                            struct ullage_error_t **error);

/// Says why the callback that was given this event failed. Once that returns, `reason` becomes an error event
/// with ULLAGE_ERROR_HANDLER_FAILED, unless this event is one of those. `reason` need not be UTF-8.
/// One thread at a time; does not block.
int32_t ullage_event_report_failure(struct ullage_event_t *event,
                                    const char *reason,
                                    struct ullage_error_t **error);

/// Frees a polled event. That does not answer it. A callback's event is left alone.
/// One thread at a time; does not block.
void ullage_event_free(struct ullage_event_t *event);

/// How many queues it has.
/// Any thread; does not block.
size_t ullage_queues_count(const struct ullage_queues_t *queues);

/// A queue's topic.
/// Any thread; does not block; the text is the list's.
const char *ullage_queues_topic(const struct ullage_queues_t *queues, size_t index);

/// A queue's broker.
/// Any thread; does not block; the text is the list's.
const char *ullage_queues_broker(const struct ullage_queues_t *queues, size_t index);

/// A queue's number, from 0 on each broker.
/// Any thread; does not block.
int32_t ullage_queues_id(const struct ullage_queues_t *queues, size_t index);

/// Frees a list that came through a `queues` output.
/// One thread at a time; does not block.
void ullage_queues_free(struct ullage_queues_t *queues);

/// Makes a producer. It needs the option `name_servers`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*producer` with ullage_producer_free.
int32_t ullage_producer_new(const struct ullage_config_t *config,
                            struct ullage_producer_t **producer,
                            struct ullage_error_t **error);

/// Sends `count` messages and waits until they are stored. `results` may be NULL.
/// More than one make a batch, stored in one queue or not at all: they share a topic and any sharding key
/// or queue, and are neither compressed nor delayed.
/// Any thread; blocks up to `send_timeout_ms`; the caller frees `*results` with ullage_results_free.
int32_t ullage_producer_send(const struct ullage_producer_t *producer,
                             const struct ullage_message_t *messages,
                             size_t count,
                             struct ullage_results_t **results,
                             struct ullage_error_t **error);

/// Copies a message, or a batch, into the send buffer. Exactly one result follows for each message, by poll
/// or callback, tagged `first_tag`, `first_tag + 1` and so on. A result takes room until it is collected.
/// Any thread; blocks up to `wait_ms` for room, and then fails with ULLAGE_ERROR_BUFFER_FULL. A topic's first
/// message with `choose_queue` also waits for a name server.
int32_t ullage_producer_send_async(const struct ullage_producer_t *producer,
                                   const struct ullage_message_t *messages,
                                   size_t count,
                                   uint64_t first_tag,
                                   int64_t wait_ms,
                                   struct ullage_error_t **error);

/// Sends a message that the broker does not answer. It can be lost or reordered without notice.
/// Any thread; blocks as ullage_producer_send_async does.
int32_t ullage_producer_send_one_way(const struct ullage_producer_t *producer,
                                     const struct ullage_message_t *message,
                                     int64_t wait_ms,
                                     struct ullage_error_t **error);

/// Cancels a timed message by the handle of ullage_results_recall_handle, with every copy that a retry has left.
/// It may be called again, and by any producer. Once the message is due, it fails with ULLAGE_ERROR_INVALID_STATE.
/// Any thread; blocks up to `send_timeout_ms` for each request, of which a retried message takes several.
int32_t ullage_producer_recall(const struct ullage_producer_t *producer,
                               const char *recall_handle,
                               struct ullage_error_t **error);

/// Takes up to `max` results of asynchronous sends; `*results` is NULL if the time is up. Once the producer
/// is closed and all are taken, it fails with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*results` with ullage_results_free.
int32_t ullage_producer_poll(const struct ullage_producer_t *producer,
                             size_t max,
                             int64_t timeout_ms,
                             struct ullage_results_t **results,
                             struct ullage_error_t **error);

/// Has all asynchronous results passed to `callback`, in place of ullage_producer_poll. It succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_producer_on_results(const struct ullage_producer_t *producer,
                                   ullage_results_callback_t callback,
                                   void *user_data,
                                   ullage_release_t release_user_data,
                                   struct ullage_error_t **error);

/// Takes the next event, an error or a line for the log; `*event` is NULL if the time is up. After a close it
/// gives those that are left, and then fails with ULLAGE_ERROR_CLOSED. Events that are never taken do no harm.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
int32_t ullage_producer_poll_event(const struct ullage_producer_t *producer,
                                   int64_t timeout_ms,
                                   struct ullage_event_t **event,
                                   struct ullage_error_t **error);

/// Has every event passed to `callback`, in place of ullage_producer_poll_event. It succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_producer_on_event(const struct ullage_producer_t *producer,
                                 ullage_event_callback_t callback,
                                 void *user_data,
                                 ullage_release_t release_user_data,
                                 struct ullage_error_t **error);

/// A descriptor that is readable while ullage_producer_poll would not wait. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the producer's: do not read or close it.
int32_t ullage_producer_readiness_descriptor(const struct ullage_producer_t *producer,
                                             int *descriptor,
                                             struct ullage_error_t **error);

/// The topic's writable queues in Java's order. Those of a master that has gone missing keep their places.
/// Any thread; blocks for a name server at a topic's first call; the caller frees `*queues` with
/// ullage_queues_free.
int32_t ullage_producer_queues(const struct ullage_producer_t *producer,
                               const char *topic,
                               struct ullage_queues_t **queues,
                               struct ullage_error_t **error);

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
int32_t ullage_producer_set(const struct ullage_producer_t *producer,
                            const char *name,
                            const char *value,
                            struct ullage_error_t **error);

/// Whether the producer works, as the JSON that docs/producer.md describes. It answers after a close or a fault too.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
int32_t ullage_producer_health(const struct ullage_producer_t *producer,
                               char **json,
                               struct ullage_error_t **error);

/// Gauges and counters, as the JSON that docs/producer.md describes.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
int32_t ullage_producer_stats(const struct ullage_producer_t *producer,
                              char **json,
                              struct ullage_error_t **error);

/// The same figures as Prometheus text; docs/metrics.md lists them.
/// Any thread; does not block; the caller frees `*text` with ullage_string_free.
int32_t ullage_producer_metrics(const struct ullage_producer_t *producer,
                                char **text,
                                struct ullage_error_t **error);

/// Waits until every earlier send or request has its result, and the callback, if any, has returned from it.
/// It also waits for brokers to take the ends of transactions. After ULLAGE_ERROR_TIMED_OUT the sends go on.
/// Any thread; blocks up to `timeout_ms`.
int32_t ullage_producer_flush(const struct ullage_producer_t *producer,
                              int64_t timeout_ms,
                              struct ullage_error_t **error);

/// Refuses new sends, lets open transactions end, flushes and disconnects. It may be called again, and results can
/// still be polled. Sends that are left end with ULLAGE_ERROR_CLOSED, and this call with ULLAGE_ERROR_TIMED_OUT.
/// Any thread; blocks up to `timeout_ms`.
int32_t ullage_producer_close(const struct ullage_producer_t *producer,
                              int64_t timeout_ms,
                              struct ullage_error_t **error);

/// Frees a producer. Unfinished sends fail, so close it first. Results stay valid, and are freed on their own.
/// One thread at a time; blocks until its callbacks have had the last result and event.
void ullage_producer_free(struct ullage_producer_t *producer);

/// How many results there are.
/// Any thread; does not block.
size_t ullage_results_count(const struct ullage_results_t *results);

/// The number that was given with an asynchronous send. For a synchronous one, the message's index.
/// Any thread; does not block.
uint64_t ullage_results_tag(const struct ullage_results_t *results, size_t index);

/// One of ULLAGE_SEND_*. Where there is no such result, ULLAGE_SEND_NOT_STORED.
/// Any thread; does not block.
int32_t ullage_results_status(const struct ullage_results_t *results, size_t index);

/// Why the send failed, or NULL if the message is stored.
/// Any thread; does not block; the error belongs to the results.
const struct ullage_error_t *ullage_results_error(const struct ullage_results_t *results, size_t index);

/// The id that consumers see.
/// Any thread; does not block; the view belongs to the results.
struct ullage_view_t ullage_results_id(const struct ullage_results_t *results, size_t index);

/// The broker's id, which says where the record lies.
/// Any thread; does not block; the view belongs to the results.
struct ullage_view_t ullage_results_offset_id(const struct ullage_results_t *results, size_t index);

/// The topic of the queue that took the message.
/// Any thread; does not block; the view belongs to the results.
struct ullage_view_t ullage_results_topic(const struct ullage_results_t *results, size_t index);

/// The broker of that queue.
/// Any thread; does not block; the view belongs to the results.
struct ullage_view_t ullage_results_broker(const struct ullage_results_t *results, size_t index);

/// The number of that queue.
/// Any thread; does not block.
int32_t ullage_results_queue_id(const struct ullage_results_t *results, size_t index);

/// The message's place in that queue. For a delayed message, that of the copy in a system topic.
/// Any thread; does not block.
int64_t ullage_results_offset(const struct ullage_results_t *results, size_t index);

/// How often the message was sent, from 1. An earlier attempt may have stored it as well.
/// Any thread; does not block.
uint32_t ullage_results_attempts(const struct ullage_results_t *results, size_t index);

/// What ullage_producer_recall takes, or nothing. Only a message that waits for its `delay_ms` or `deliver_at_ms` has one.
/// Any thread; does not block; the view belongs to the results.
struct ullage_view_t ullage_results_recall_handle(const struct ullage_results_t *results,
                                                  size_t index);

/// The reply to a request, as a batch of one message. It is NULL for a failure, and for any other send.
/// Any thread; does not block; the batch belongs to the results.
const struct ullage_batch_t *ullage_results_reply(const struct ullage_results_t *results, size_t index);

/// Says why the callback that was given these results failed. Once that returns, the first `reason` becomes an
/// error event with ULLAGE_ERROR_HANDLER_FAILED. `reason` need not be UTF-8.
/// Any thread; does not block.
int32_t ullage_results_report_failure(const struct ullage_results_t *results,
                                      const char *reason,
                                      struct ullage_error_t **error);

/// Frees results that came through a `results` output. A callback's are left alone.
/// One thread at a time; does not block.
void ullage_results_free(struct ullage_results_t *results);

/// Sends a half message, which the broker holds back, and waits until it is stored. Then do the local work, and give
/// `*transaction` to ullage_producer_end_transaction on every path. After a failure, do not begin the local work.
/// The producer must have a checker, and the topic among its `transaction_topics`. `results` may be NULL.
/// Any thread; blocks up to `send_timeout_ms`; the caller frees `*results` with ullage_results_free.
int32_t ullage_producer_begin_transaction(const struct ullage_producer_t *producer,
                                          const struct ullage_message_t *message,
                                          uint64_t *transaction,
                                          struct ullage_results_t **results,
                                          struct ullage_error_t **error);

/// Ends a transaction, once, as one of ULLAGE_TRANSACTION_*. With unknown it is left to the checker, as it is if the
/// broker does not get the end. ullage_producer_flush waits for the broker.
/// Any thread; does not block.
int32_t ullage_producer_end_transaction(const struct ullage_producer_t *producer,
                                        uint64_t transaction,
                                        int32_t state,
                                        struct ullage_error_t **error);

/// Makes `callback` the producer's checker, in place of ullage_producer_poll_check. It must be able to answer for every
/// producer of the group. It needs the options `group` and `transaction_topics`, and succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_producer_on_check(const struct ullage_producer_t *producer,
                                 ullage_check_callback_t callback,
                                 void *user_data,
                                 ullage_release_t release_user_data,
                                 struct ullage_error_t **error);

/// Takes a half message to answer for, as a batch of one; `*check` is NULL if the time is up. From the first call on the
/// producer has a checker, so go on calling it until it fails with ULLAGE_ERROR_CLOSED.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*check` with ullage_batch_free.
int32_t ullage_producer_poll_check(const struct ullage_producer_t *producer,
                                   int64_t timeout_ms,
                                   struct ullage_batch_t **check,
                                   struct ullage_error_t **error);

/// Answers a polled check by its ullage_batch_token. An answer that is late or repeated changes nothing.
/// Any thread; does not block.
int32_t ullage_producer_answer_check(const struct ullage_producer_t *producer,
                                     uint64_t token,
                                     int32_t state,
                                     struct ullage_error_t **error);

/// Sends a message and waits for a consumer's reply, which comes as a batch of one. A request that times out may still
/// be handled. A reply that comes late or twice is dropped and counted.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*reply` with ullage_batch_free.
int32_t ullage_producer_request(const struct ullage_producer_t *producer,
                                const struct ullage_message_t *message,
                                int64_t timeout_ms,
                                struct ullage_batch_t **reply,
                                struct ullage_error_t **error);

/// Like ullage_producer_send_async, for a request. Its one result has a ullage_results_reply, or is a failure, within
/// `timeout_ms` of its acceptance.
/// Any thread; blocks up to `wait_ms` for room, and for a place among the `requests_max_outstanding`.
int32_t ullage_producer_request_async(const struct ullage_producer_t *producer,
                                      const struct ullage_message_t *message,
                                      uint64_t tag,
                                      int64_t timeout_ms,
                                      int64_t wait_ms,
                                      struct ullage_error_t **error);

/// Answers a request that a consumer has received. The reply's topic and queue are ignored, and may be NULL.
/// `delivered`, which may be NULL, gets whether the requester was there to take it. One that has gone is no failure.
/// Any thread; blocks up to `send_timeout_ms`.
int32_t ullage_producer_reply(const struct ullage_producer_t *producer,
                              const struct ullage_batch_t *batch,
                              size_t index,
                              const struct ullage_message_t *reply,
                              bool *delivered,
                              struct ullage_error_t **error);

/// Like ullage_producer_reply, for a request that is known by its topic, broker and properties in a packed table.
/// Any thread; blocks up to `send_timeout_ms`.
int32_t ullage_producer_reply_to(const struct ullage_producer_t *producer,
                                 const char *topic,
                                 const char *broker,
                                 const char *properties,
                                 size_t properties_size,
                                 const struct ullage_message_t *reply,
                                 bool *delivered,
                                 struct ullage_error_t **error);

/// Has `before` and `after` called around the sending of each message. It succeeds once.
/// Any thread; does not block; the producer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_producer_around_send(const struct ullage_producer_t *producer,
                                    ullage_before_send_t before,
                                    ullage_after_send_t after,
                                    void *user_data,
                                    ullage_release_t release_user_data,
                                    struct ullage_error_t **error);

/// Has `before` and `after` called around each call of the callback. It succeeds once, before ullage_consumer_start.
/// Any thread; does not block; the consumer keeps `user_data` until it calls `release_user_data`.
int32_t ullage_consumer_around_handler(const struct ullage_consumer_t *consumer,
                                       ullage_before_handler_t before,
                                       ullage_after_handler_t after,
                                       void *user_data,
                                       ullage_release_t release_user_data,
                                       struct ullage_error_t **error);

/// Where it goes. For a reply, that of its request.
/// One thread at a time; does not block; the view lasts until the hook returns.
struct ullage_view_t ullage_sending_topic(const struct ullage_sending_t *sending);

/// Before any compression.
/// One thread at a time; does not block; the view lasts until the hook returns.
struct ullage_view_t ullage_sending_body(const struct ullage_sending_t *sending);

/// Its tag, or nothing.
/// One thread at a time; does not block; the view lasts until the hook returns.
struct ullage_view_t ullage_sending_tags(const struct ullage_sending_t *sending);

/// Its keys, joined by spaces, or nothing.
/// One thread at a time; does not block; the view lasts until the hook returns.
struct ullage_view_t ullage_sending_keys(const struct ullage_sending_t *sending);

/// Adds a property to what is sent, in place of any of that name. The caller's message does not change.
/// One thread at a time; does not block.
int32_t ullage_sending_set_property(const struct ullage_sending_t *sending,
                                    const char *name,
                                    const char *value,
                                    struct ullage_error_t **error);

/// Copies a whole batch into `buffer`: a ullage_batch_row_t for each message, in the host's byte order, and
/// then the bytes that their spans name. Each row is cut, or filled with zeros, to `row_size`: pass its sizeof.
/// A body of more than `body_max_bytes` is not copied. `*size` gets the bytes used; if they are more than
/// `capacity`, the call fails with ULLAGE_ERROR_BUFFER_FULL and `*size` is what it needs.
/// Any thread; does not block; the buffer is the caller's, and needs no alignment.
int32_t ullage_batch_pack(const struct ullage_batch_t *batch,
                          size_t row_size,
                          size_t body_max_bytes,
                          void *buffer,
                          size_t capacity,
                          size_t *size,
                          struct ullage_error_t **error);

/// Like ullage_batch_pack, with a ullage_results_row_t for each result.
/// Any thread; does not block; the buffer is the caller's, and needs no alignment.
int32_t ullage_results_pack(const struct ullage_results_t *results,
                            size_t row_size,
                            void *buffer,
                            size_t capacity,
                            size_t *size,
                            struct ullage_error_t **error);

/// The Prometheus text of several clients, as one valid page. An array whose count is 0 may be NULL.
/// docs/metrics.md says how the labels tell clients apart.
/// Any thread; does not block; the caller frees `*text` with ullage_string_free.
int32_t ullage_metrics(struct ullage_consumer_t *const *consumers,
                       size_t consumer_count,
                       struct ullage_producer_t *const *producers,
                       size_t producer_count,
                       char **text,
                       struct ullage_error_t **error);

/// Makes a reader. It needs the option `name_servers`, takes no notice of `group`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*reader` with ullage_reader_free.
int32_t ullage_reader_new(const struct ullage_config_t *config,
                          struct ullage_reader_t **reader,
                          struct ullage_error_t **error);

/// A topic's queues that can be read, sorted.
/// Any thread; blocks up to `request_timeout_ms` for each name server; the caller frees `*queues` with
/// ullage_queues_free.
int32_t ullage_reader_queues(const struct ullage_reader_t *reader,
                             const char *topic,
                             struct ullage_queues_t **queues,
                             struct ullage_error_t **error);

/// A queue's offset at a position, one of ULLAGE_SEEK_*. For ULLAGE_SEEK_LAST, that of the next message that it will get.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_reader_offset(const struct ullage_reader_t *reader,
                             const char *topic,
                             const char *broker,
                             int32_t queue_id,
                             int32_t position,
                             int64_t value,
                             int64_t *offset,
                             struct ullage_error_t **error);

/// Begins to read one queue, or the whole topic if `broker` is NULL, in place of any earlier reading there.
/// `tags` is "*" or tags joined by "||", and holds for the whole topic. `from` and `until` are of ULLAGE_SEEK_*. The
/// message at `until` is not read; with an `until` of 0 the reader follows what comes.
/// Any thread; blocks up to `request_timeout_ms` for each name server.
int32_t ullage_reader_read(const struct ullage_reader_t *reader,
                           const char *topic,
                           const char *broker,
                           int32_t queue_id,
                           const char *tags,
                           int32_t from,
                           int64_t from_value,
                           int32_t until,
                           int64_t until_value,
                           struct ullage_error_t **error);

/// As ullage_reader_read, with an SQL92 filter on properties. If the broker refuses the filter, that is an event.
/// Any thread; blocks as ullage_reader_read does.
int32_t ullage_reader_read_sql(const struct ullage_reader_t *reader,
                               const char *topic,
                               const char *broker,
                               int32_t queue_id,
                               const char *expression,
                               int32_t from,
                               int64_t from_value,
                               int32_t until,
                               int64_t until_value,
                               struct ullage_error_t **error);

/// Takes up to `batch_size` messages, 32 by default, which need no settling. `*batch` is NULL if the time is up, and at
/// once if the reader is at its end.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*batch` with ullage_batch_free.
int32_t ullage_reader_poll(const struct ullage_reader_t *reader,
                           int64_t timeout_ms,
                           struct ullage_batch_t **batch,
                           struct ullage_error_t **error);

/// Whether every reading has an end, and all before it has been polled.
/// Any thread; does not block.
int32_t ullage_reader_is_at_end(const struct ullage_reader_t *reader,
                                bool *is_at_end,
                                struct ullage_error_t **error);

/// Takes the next event; `*event` is NULL if the time is up. Failures that the reader keeps retrying, such as a broker
/// that is down, come this way. None needs an answer.
/// Any thread; blocks up to `timeout_ms`; the caller frees `*event` with ullage_event_free.
int32_t ullage_reader_poll_event(const struct ullage_reader_t *reader,
                                 int64_t timeout_ms,
                                 struct ullage_event_t **event,
                                 struct ullage_error_t **error);

/// A descriptor for the host's event loop. It is readable while either poll may have something, at the end, and after a
/// close. On failure `*descriptor` is -1.
/// Any thread; does not block; the descriptor is the reader's: do not read or close it.
int32_t ullage_reader_readiness_descriptor(const struct ullage_reader_t *reader,
                                           int *descriptor,
                                           struct ullage_error_t **error);

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
int32_t ullage_reader_set(const struct ullage_reader_t *reader,
                          const char *name,
                          const char *value,
                          struct ullage_error_t **error);

/// The same JSON as ullage_consumer_stats.
/// Any thread; does not block; the caller frees `*json` with ullage_string_free.
int32_t ullage_reader_stats(const struct ullage_reader_t *reader, char **json, struct ullage_error_t **error);

/// Ends all reading and disconnects. Calls that are waiting fail with ULLAGE_ERROR_CLOSED. It may be called again.
/// Any thread; blocks up to `timeout_ms` for the reading, and as long for calls under way.
int32_t ullage_reader_close(const struct ullage_reader_t *reader,
                            int64_t timeout_ms,
                            struct ullage_error_t **error);

/// Frees a reader. Its batches and events stay valid, and are freed on their own.
/// One thread at a time; blocks for about a second at most, to close a reader that is still open.
void ullage_reader_free(struct ullage_reader_t *reader);

/// Makes an admin. It needs the option `name_servers`, and contacts nothing yet.
/// Any thread; does not block; the caller frees `*admin` with ullage_admin_free.
int32_t ullage_admin_new(const struct ullage_config_t *config,
                         struct ullage_admin_t **admin,
                         struct ullage_error_t **error);

/// Creates or enlarges a topic, with `queues` queues on every master; 0 is the default of 4.
/// Only ullage_admin_resize_topic removes queues.
/// Any thread; blocks up to `request_timeout_ms` for each request, and up to 15 s until the route shows it.
int32_t ullage_admin_create_topic(const struct ullage_admin_t *admin,
                                  const char *topic,
                                  uint32_t queues,
                                  struct ullage_error_t **error);

/// As ullage_admin_create_topic, and gives the topic the one kind of message that a proxy lets through to it:
/// "normal", "fifo", "delay" or "transaction". It needs RocketMQ 5.
/// Any thread; blocks as ullage_admin_create_topic does.
int32_t ullage_admin_create_typed_topic(const struct ullage_admin_t *admin,
                                        const char *topic,
                                        uint32_t queues,
                                        const char *topic_type,
                                        struct ullage_error_t **error);

/// Deletes a topic from every master and name server. One that does not exist is no failure.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_delete_topic(const struct ullage_admin_t *admin,
                                  const char *topic,
                                  struct ullage_error_t **error);

/// The brokers that have the topic, as a JSON array sorted by name. Each has name, cluster, zone, master (an
/// address, or null), slaves (addresses), read_queues and write_queues.
/// Any thread; blocks up to `request_timeout_ms` for each name server; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_route(const struct ullage_admin_t *admin,
                           const char *topic,
                           char **json,
                           struct ullage_error_t **error);

/// Gives a topic `queues` queues on each broker that has it. Growing takes one call. Shrinking takes two: the
/// first stops sends to the queues that are to go, and a later one removes them, once every group has read them.
/// That call first gives producers up to 33 s to learn of it. It keeps queues that a delayed message is bound for.
/// With `force` they go at once, whatever they hold.
/// `json` may be NULL. It gets an object with finished (false: call again) and unread, an array of group (or
/// null), broker, queue and messages.
/// Any thread; blocks as ullage_admin_create_topic does; the caller frees `*json` with ullage_string_free.
int32_t ullage_admin_resize_topic(const struct ullage_admin_t *admin,
                                  const char *topic,
                                  uint32_t queues,
                                  bool force,
                                  char **json,
                                  struct ullage_error_t **error);

/// Describes any group, running or offline, as a JSON object: its lag, and its queues, members and brokers.
/// docs/admin.md lists the members. If a broker does not answer, the call succeeds with complete set to false.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_group_status(const struct ullage_admin_t *admin,
                                  const char *group,
                                  char **json,
                                  struct ullage_error_t **error);

/// Moves a group, running, stopped or yet to start, in every queue of a topic, to ULLAGE_SEEK_FIRST, ULLAGE_SEEK_LAST, or
/// ULLAGE_SEEK_TIME with the Unix milliseconds `value`. After a failure, call it again.
/// `json` may be NULL. It gets an array of topic, broker, queue, offset and previous (the offset before, or null).
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_reset_offsets(const struct ullage_admin_t *admin,
                                   const char *group,
                                   const char *topic,
                                   int32_t position,
                                   int64_t value,
                                   char **json,
                                   struct ullage_error_t **error);

/// The first `limit` dead letters of a group that have not been replayed, as a JSON array. `limit` is from 1 to
/// 1000. Each has id, topic, broker, offset, stored_ms, attempts, properties, partial, and up to 64 KiB as body
/// if it is UTF-8, or else as body_base64.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_dead_letters(const struct ullage_admin_t *admin,
                                  const char *group,
                                  uint32_t limit,
                                  char **json,
                                  struct ullage_error_t **error);

/// Gives the first `limit` dead letters back to their group and to no other; UINT64_MAX is all of them. Each comes
/// as a retry, and dies again if that attempt fails. After a failure, another call goes on from there.
/// `replayed` may be NULL. It gets their number.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_replay_dead_letters(const struct ullage_admin_t *admin,
                                         const char *group,
                                         uint64_t limit,
                                         uint64_t *replayed,
                                         struct ullage_error_t **error);

/// The first `limit` transactions of a producer group that brokers have given up on and that have not been resumed, as a
/// JSON array. `limit` is from 1 to 1000. Each has id, topic, broker, born_ms, abandoned_ms, properties, partial, and up
/// to 64 KiB as body if it is UTF-8, or else as body_base64.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_abandoned_transactions(const struct ullage_admin_t *admin,
                                            const char *group,
                                            uint32_t limit,
                                            char **json,
                                            struct ullage_error_t **error);

/// Has brokers ask the group's checker about all of those again. After a failure, another call goes on from there.
/// `resumed` may be NULL. It gets their number.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_resume_transactions(const struct ullage_admin_t *admin,
                                         const char *group,
                                         uint64_t *resumed,
                                         struct ullage_error_t **error);

/// Sets a live option. A value that is refused leaves the old one.
/// Any thread; does not block.
int32_t ullage_admin_set(const struct ullage_admin_t *admin,
                         const char *name,
                         const char *value,
                         struct ullage_error_t **error);

/// Refuses new calls, waits for those under way, and disconnects. It may be called again.
/// Calls that are left end with ULLAGE_ERROR_CLOSED, and this one with ULLAGE_ERROR_TIMED_OUT.
/// Any thread; blocks up to `timeout_ms`.
int32_t ullage_admin_close(const struct ullage_admin_t *admin,
                           int64_t timeout_ms,
                           struct ullage_error_t **error);

/// Frees an admin.
/// One thread at a time; does not block.
void ullage_admin_free(struct ullage_admin_t *admin);

/// Every match in a topic, oldest first, as a JSON array. Each has topic, broker, queue, offset, id, offset_id, tags,
/// keys, born_ms, stored_ms, born_host, properties, partial, and up to 64 KiB as body if it is UTF-8, or else as
/// body_base64. With a group, state, group_offset and trace are filled too; docs/admin.md describes them.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_find_messages(const struct ullage_admin_t *admin,
                                   const char *topic,
                                   const struct ullage_lookup_t *lookup,
                                   char **json,
                                   struct ullage_error_t **error);

/// The users' topics in the admin's namespace, as a sorted JSON array of names. With `all`, every topic under the name
/// that brokers know: also their own, those of retries and dead letters, and those of other namespaces.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_topics(const struct ullage_admin_t *admin,
                            bool all,
                            char **json,
                            struct ullage_error_t **error);

/// As ullage_admin_topics, for the consumer groups that any master has.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_groups(const struct ullage_admin_t *admin,
                            bool all,
                            char **json,
                            struct ullage_error_t **error);

/// Creates a group with default settings on every master that lacks it. Only brokers that do not create groups by
/// themselves need this.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_create_group(const struct ullage_admin_t *admin,
                                  const char *group,
                                  struct ullage_error_t **error);

/// What brokers hold about a group, as a JSON object with group, members, topics and brokers. Each broker has name,
/// may_consume, may_broadcast, retry_queues and max_retries. A group that no master knows is
/// ULLAGE_ERROR_GROUP_NOT_FOUND, and is not created.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_describe_group(const struct ullage_admin_t *admin,
                                    const char *group,
                                    char **json,
                                    struct ullage_error_t **error);

/// Deletes a stopped group with its offsets, retries and dead letters. One that does not exist is no failure.
/// After a failure, call it again.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_delete_group(const struct ullage_admin_t *admin,
                                  const char *group,
                                  struct ullage_error_t **error);

/// As ullage_admin_reset_offsets, for `count` queues and no others, and also to ULLAGE_SEEK_OFFSET. So it can restore
/// the previous offsets that a reset gave.
/// Any thread; blocks as ullage_admin_reset_offsets does; the caller frees `*json` with ullage_string_free.
int32_t ullage_admin_reset_queues(const struct ullage_admin_t *admin,
                                  const char *group,
                                  const struct ullage_queue_move_t *moves,
                                  size_t count,
                                  char **json,
                                  struct ullage_error_t **error);

/// The JSON that a reset of one queue would give, or of the whole topic if `broker` is NULL. It changes nothing.
/// Any thread; blocks up to `request_timeout_ms` for each request; the caller frees `*json` with
/// ullage_string_free.
int32_t ullage_admin_preview_reset(const struct ullage_admin_t *admin,
                                   const char *group,
                                   const char *topic,
                                   const char *broker,
                                   int32_t queue_id,
                                   int32_t position,
                                   int64_t value,
                                   char **json,
                                   struct ullage_error_t **error);

/// Moves the message at `offset` to a running group's dead letters, and touches no other. The queue's owner does it,
/// which must be a pull member of this library. After a failure it is safe to call it again.
/// `skipped` may be NULL. It gets false if the group had finished the message already.
/// Any thread; blocks up to 30 s, and `request_timeout_ms` for each request.
int32_t ullage_admin_skip_message(const struct ullage_admin_t *admin,
                                  const char *group,
                                  const char *topic,
                                  const char *broker,
                                  int32_t queue_id,
                                  int64_t offset,
                                  bool *skipped,
                                  struct ullage_error_t **error);

/// As ullage_admin_replay_dead_letters, for the letter with this id and no other.
/// `replayed` may be NULL. It gets 0 if none waits, and more than 1 if a message that came twice has died twice.
/// Any thread; blocks up to `request_timeout_ms` for each request.
int32_t ullage_admin_replay_dead_letter(const struct ullage_admin_t *admin,
                                        const char *group,
                                        const char *id,
                                        uint64_t *replayed,
                                        struct ullage_error_t **error);

/// Makes a batch of `count` messages, with which a test calls a callback. It belongs to no consumer: it takes outcomes
/// and a report of failure, and settling its tokens changes nothing.
/// Any thread; does not block; the caller frees `*batch` with ullage_batch_free.
int32_t ullage_batch_new(const struct ullage_message_fields_t *messages,
                         size_t count,
                         struct ullage_batch_t **batch,
                         struct ullage_error_t **error);

/// Gives what ullage_batch_set_outcome gave a message, or returns false and writes nothing if it was given none.
/// Either output may be NULL.
/// Any thread; does not block.
bool ullage_batch_outcome(const struct ullage_batch_t *batch,
                          size_t index,
                          int32_t *outcome,
                          int64_t *delay_ms);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ULLAGE_H */
