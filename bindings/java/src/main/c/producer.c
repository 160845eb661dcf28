// Sending.
#include <string.h>

#include "glue.h"

// The start of a record of OutgoingMessage.java.
typedef struct {
    int64_t delay_ms, deliver_at_ms, body_size, copy_of_size;
    int32_t delay_level, queue_id, flag, property_count;
} record_head;

// Messages that point into a copy of their records.
typedef struct {
    char *records;
    ullage_message_t *messages;
    const char **properties;
} outgoing_t;

static void free_outgoing(outgoing_t *outgoing) {
    free(outgoing->records);
    free(outgoing->messages);
    free(outgoing->properties);
}

// Returns where the record ends. Its properties are listed at `properties`, unless that is NULL.
static const char *read_record(const char *next, ullage_message_t *message, const char **properties) {
    record_head head;
    memcpy(&head, next, sizeof head);
    next += sizeof head;
    *message = (ullage_message_t){
        .struct_size = sizeof *message,
        .body_size = head.body_size,
        .properties = properties,
        .property_count = head.property_count,
        .delay_ms = head.delay_ms,
        .deliver_at_ms = head.deliver_at_ms,
        .delay_level = head.delay_level,
        .queue_id = head.queue_id,
        .flag = head.flag,
        .copy_of_size = head.copy_of_size,
    };
    message->topic = next_text(&next);
    message->tags = next_text(&next);
    message->keys = next_text(&next);
    message->sharding_key = next_text(&next);
    const char *broker = next_text(&next);
    message->broker = *broker ? broker : NULL;
    for (size_t at = 0; at < 2 * message->property_count; at++) {
        const char *text = next_text(&next);
        if (properties) properties[at] = text;
    }
    message->copy_of = next;
    message->body = next + head.copy_of_size;
    return next + head.copy_of_size + head.body_size;
}

// Returns how many names and values of properties the records have.
static size_t read_records(const outgoing_t *outgoing, jint count) {
    const char *next = outgoing->records;
    size_t texts = 0;
    for (jint at = 0; at < count; at++) {
        next = read_record(next, &outgoing->messages[at], outgoing->properties ? outgoing->properties + texts : NULL);
        texts += 2 * outgoing->messages[at].property_count;
    }
    return texts;
}

static outgoing_t read_outgoing(JNIEnv *env, jbyteArray records, jint count) {
    outgoing_t outgoing = {.records = copy_bytes(env, records)};
    outgoing.messages = allocate(env, count, sizeof *outgoing.messages);
    size_t texts = outgoing.messages ? read_records(&outgoing, count) : 0;
    if (texts > 0 && (outgoing.properties = allocate(env, texts, sizeof *outgoing.properties))) {
        read_records(&outgoing, count);
    }
    return outgoing;
}

#define OUTGOING __attribute__((cleanup(free_outgoing))) outgoing_t

static int32_t pack_results(const void *results, void *buffer, size_t capacity, size_t *size, ullage_error_t **error) {
    return ullage_results_pack(results, sizeof(ullage_results_row_t), buffer, capacity, size, error);
}

// Frees the results.
static jbyteArray java_results(JNIEnv *env, ullage_results_t *results) {
    jbyteArray table = results ? java_table(env, results, ullage_results_count(results), pack_results) : NULL;
    ullage_results_free(results);
    return table;
}

METHOD(jlong, producerNew, jlong config) {
    ullage_producer_t *producer = NULL;
    CALL(ullage_producer_new, OBJECT(config), &producer);
    return ADDRESS(producer);
}

METHOD(jbyteArray, producerSend, jlong producer, jbyteArray records, jint count) {
    OUTGOING outgoing = read_outgoing(env, records, count);
    ullage_results_t *results = NULL;
    CALL(ullage_producer_send, OBJECT(producer), outgoing.messages, count, &results);
    return java_results(env, results);
}

METHOD(void, producerSendAsync, jlong producer, jbyteArray records, jint count, jlong first_tag, jlong wait_ms) {
    OUTGOING outgoing = read_outgoing(env, records, count);
    CALL(ullage_producer_send_async, OBJECT(producer), outgoing.messages, count, first_tag, wait_ms);
}

METHOD(void, producerSendOneWay, jlong producer, jbyteArray record, jlong wait_ms) {
    OUTGOING outgoing = read_outgoing(env, record, 1);
    CALL(ullage_producer_send_one_way, OBJECT(producer), outgoing.messages, wait_ms);
}

METHOD(jbyteArray, producerBeginTransaction, jlong producer, jbyteArray record, jlongArray token_output) {
    OUTGOING outgoing = read_outgoing(env, record, 1);
    ullage_results_t *results = NULL;
    uint64_t token = 0;
    if (!CALL(ullage_producer_begin_transaction, OBJECT(producer), outgoing.messages, &token, &results)) return NULL;
    (*env)->SetLongArrayRegion(env, token_output, 0, 1, (const jlong *)&token);
    jbyteArray table = java_results(env, results);
    // Java never saw it, so no local work will follow.
    if (!table) ullage_producer_end_transaction(OBJECT(producer), token, ULLAGE_TRANSACTION_ROLLBACK, NULL);
    return table;
}

METHOD(void, producerEndTransaction, jlong producer, jlong token, jint state) {
    CALL(ullage_producer_end_transaction, OBJECT(producer), token, state);
}

METHOD(jbyteArray, producerPollCheck, jlong producer, jlong timeout_ms) {
    ullage_batch_t *check = NULL;
    CALL(ullage_producer_poll_check, OBJECT(producer), timeout_ms, &check);
    jbyteArray table = java_batch(env, check);
    ullage_batch_free(check);
    return table;
}

METHOD(void, producerAnswerCheck, jlong producer, jlong token, jint state) {
    CALL(ullage_producer_answer_check, OBJECT(producer), token, state);
}

METHOD(jbyteArray, producerRequest, jlong producer, jbyteArray record, jlong timeout_ms) {
    OUTGOING outgoing = read_outgoing(env, record, 1);
    ullage_batch_t *reply = NULL;
    CALL(ullage_producer_request, OBJECT(producer), outgoing.messages, timeout_ms, &reply);
    jbyteArray table = java_batch(env, reply);
    ullage_batch_free(reply);
    return table;
}

METHOD(void, producerRequestAsync, jlong producer, jbyteArray record, jlong tag, jlong timeout_ms, jlong wait_ms) {
    OUTGOING outgoing = read_outgoing(env, record, 1);
    CALL(ullage_producer_request_async, OBJECT(producer), outgoing.messages, tag, timeout_ms, wait_ms);
}

METHOD(jboolean, producerReply, jlong producer, jbyteArray topic_bytes, jbyteArray broker_bytes,
       jbyteArray properties_bytes, jbyteArray record) {
    size_t size = (*env)->GetArrayLength(env, properties_bytes);
    TEXT(topic);
    TEXT(broker);
    TEXT(properties);
    OUTGOING outgoing = read_outgoing(env, record, 1);
    bool delivered = false;
    CALL(ullage_producer_reply_to, OBJECT(producer), topic, broker, properties, size, outgoing.messages, &delivered);
    return delivered;
}

METHOD(void, producerRecall, jlong producer, jbyteArray handle_bytes) {
    TEXT(handle);
    CALL(ullage_producer_recall, OBJECT(producer), handle);
}

METHOD(jbyteArray, producerPoll, jlong producer, jint max, jlong timeout_ms) {
    ullage_results_t *results = NULL;
    CALL(ullage_producer_poll, OBJECT(producer), max, timeout_ms, &results);
    return java_results(env, results);
}

METHOD(jbyteArray, producerQueues, jlong producer, jbyteArray topic_bytes) {
    TEXT(topic);
    ullage_queues_t *queues = NULL;
    if (!CALL(ullage_producer_queues, OBJECT(producer), topic, &queues)) return NULL;
    jbyteArray list = java_queues(env, queues);
    ullage_queues_free(queues);
    return list;
}

METHOD(void, producerSet, jlong producer, jbyteArray name_bytes, jbyteArray value_bytes) {
    TEXT(name);
    TEXT(value);
    CALL(ullage_producer_set, OBJECT(producer), name, value);
}

METHOD(jbyteArray, producerHealth, jlong producer) {
    return CALL_FOR_TEXT(ullage_producer_health, OBJECT(producer));
}

METHOD(jbyteArray, producerStats, jlong producer) {
    return CALL_FOR_TEXT(ullage_producer_stats, OBJECT(producer));
}

METHOD(jbyteArray, producerMetrics, jlong producer) {
    return CALL_FOR_TEXT(ullage_producer_metrics, OBJECT(producer));
}

METHOD(void, producerFlush, jlong producer, jlong timeout_ms) {
    CALL(ullage_producer_flush, OBJECT(producer), timeout_ms);
}

METHOD(void, producerClose, jlong producer, jlong timeout_ms) {
    CALL(ullage_producer_close, OBJECT(producer), timeout_ms);
}

METHOD(void, producerFree, jlong producer) {
    ullage_producer_free(OBJECT(producer));
}
