// Reading without a group.
#include "glue.h"

METHOD(jlong, readerNew, jlong config) {
    ullage_reader_t *reader = NULL;
    CALL(ullage_reader_new, OBJECT(config), &reader);
    return ADDRESS(reader);
}

METHOD(jbyteArray, readerQueues, jlong reader, jbyteArray topic_bytes) {
    TEXT(topic);
    ullage_queues_t *queues = NULL;
    if (!CALL(ullage_reader_queues, OBJECT(reader), topic, &queues)) return NULL;
    jbyteArray list = java_queues(env, queues);
    ullage_queues_free(queues);
    return list;
}

METHOD(jlong, readerOffset, jlong reader, jbyteArray topic_bytes, jbyteArray broker_bytes, jint queue_id,
       jint position, jlong value) {
    TEXT(topic);
    TEXT(broker);
    int64_t offset = 0;
    CALL(ullage_reader_offset, OBJECT(reader), topic, broker, queue_id, position, value, &offset);
    return offset;
}

METHOD(void, readerRead, jlong reader, jbyteArray topic_bytes, jbyteArray broker_bytes, jint queue_id,
       jbyteArray filter_bytes, jboolean is_sql, jint from, jlong from_value, jint until, jlong until_value) {
    TEXT(topic);
    TEXT(broker);
    TEXT(filter);
    if (is_sql) {
        CALL(ullage_reader_read_sql, OBJECT(reader), topic, broker, queue_id, filter, from, from_value, until,
             until_value);
    } else {
        CALL(ullage_reader_read, OBJECT(reader), topic, broker, queue_id, filter, from, from_value, until, until_value);
    }
}

METHOD(jbyteArray, readerPoll, jlong reader, jlong timeout_ms) {
    ullage_batch_t *batch = NULL;
    CALL(ullage_reader_poll, OBJECT(reader), timeout_ms, &batch);
    jbyteArray table = java_batch(env, batch);
    ullage_batch_free(batch);
    return table;
}

METHOD(jboolean, readerIsAtEnd, jlong reader) {
    bool is_at_end = false;
    CALL(ullage_reader_is_at_end, OBJECT(reader), &is_at_end);
    return is_at_end;
}

METHOD(void, readerSet, jlong reader, jbyteArray name_bytes, jbyteArray value_bytes) {
    TEXT(name);
    TEXT(value);
    CALL(ullage_reader_set, OBJECT(reader), name, value);
}

METHOD(jbyteArray, readerStats, jlong reader) {
    return CALL_FOR_TEXT(ullage_reader_stats, OBJECT(reader));
}

METHOD(void, readerClose, jlong reader, jlong timeout_ms) {
    CALL(ullage_reader_close, OBJECT(reader), timeout_ms);
}

METHOD(void, readerFree, jlong reader) {
    ullage_reader_free(OBJECT(reader));
}
