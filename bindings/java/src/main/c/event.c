// Events. Each is polled, read and freed by the one thread of EventPump.java.
#include "glue.h"

METHOD(jlong, consumerPollEvent, jlong consumer, jlong timeout_ms) {
    ullage_event_t *event = NULL;
    CALL(ullage_consumer_poll_event, OBJECT(consumer), timeout_ms, &event);
    return ADDRESS(event);
}

METHOD(jlong, producerPollEvent, jlong producer, jlong timeout_ms) {
    ullage_event_t *event = NULL;
    CALL(ullage_producer_poll_event, OBJECT(producer), timeout_ms, &event);
    return ADDRESS(event);
}

METHOD(jlong, readerPollEvent, jlong reader, jlong timeout_ms) {
    ullage_event_t *event = NULL;
    CALL(ullage_reader_poll_event, OBJECT(reader), timeout_ms, &event);
    return ADDRESS(event);
}

METHOD(void, consumerAnswer, jlong consumer, jlong event) {
    CALL(ullage_consumer_answer, OBJECT(consumer), OBJECT(event));
}

METHOD(jint, eventKind, jlong event) {
    return ullage_event_kind(OBJECT(event));
}

METHOD(jbyteArray, eventText, jlong event) {
    return java_text(env, ullage_event_text(OBJECT(event)));
}

METHOD(jthrowable, eventError, jlong event) {
    const ullage_error_t *error = ullage_event_error(OBJECT(event));
    return error ? java_exception(env, error) : NULL;
}

METHOD(jbyteArray, eventQueues, jlong event) {
    return java_queues(env, ullage_event_queues(OBJECT(event)));
}

static void write_members(list_t *list, const void *event) {
    for (size_t at = 0; at < ullage_event_member_count(event); at++) {
        list_add(list, ullage_event_member(event, at));
    }
}

METHOD(jbyteArray, eventMembers, jlong event) {
    return java_list(env, OBJECT(event), write_members);
}

METHOD(jint, eventOwnPosition, jlong event) {
    return (jint)ullage_event_own_position(OBJECT(event));
}

METHOD(jboolean, eventNeedsAnswer, jlong event) {
    return ullage_event_needs_answer(OBJECT(event));
}

METHOD(void, eventChoose, jlong event, jintArray index_array) {
    jsize count = (*env)->GetArrayLength(env, index_array);
    SCOPED jint *given = copy_ints(env, index_array, count);
    SCOPED size_t *indexes = allocate(env, count, sizeof *indexes);
    if (!indexes) return;
    for (jsize at = 0; at < count; at++) indexes[at] = given[at];
    CALL(ullage_event_choose, OBJECT(event), indexes, count);
}

METHOD(void, eventFree, jlong event) {
    ullage_event_free(OBJECT(event));
}
