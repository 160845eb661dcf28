// Managing topics and groups.
#include "glue.h"

METHOD(jlong, adminNew, jlong config) {
    ullage_admin_t *admin = NULL;
    CALL(ullage_admin_new, OBJECT(config), &admin);
    return ADDRESS(admin);
}

METHOD(void, adminCreateTopic, jlong admin, jbyteArray topic_bytes, jint queues) {
    TEXT(topic);
    CALL(ullage_admin_create_topic, OBJECT(admin), topic, queues);
}

METHOD(void, adminCreateTypedTopic, jlong admin, jbyteArray topic_bytes, jint queues, jbyteArray type_bytes) {
    TEXT(topic);
    TEXT(type);
    CALL(ullage_admin_create_typed_topic, OBJECT(admin), topic, queues, type);
}

METHOD(void, adminDeleteTopic, jlong admin, jbyteArray topic_bytes) {
    TEXT(topic);
    CALL(ullage_admin_delete_topic, OBJECT(admin), topic);
}

METHOD(jbyteArray, adminRoute, jlong admin, jbyteArray topic_bytes) {
    TEXT(topic);
    return CALL_FOR_TEXT(ullage_admin_route, OBJECT(admin), topic);
}

METHOD(jbyteArray, adminResizeTopic, jlong admin, jbyteArray topic_bytes, jint queues, jboolean force) {
    TEXT(topic);
    return CALL_FOR_TEXT(ullage_admin_resize_topic, OBJECT(admin), topic, queues, force);
}

METHOD(jbyteArray, adminTopics, jlong admin, jboolean all) {
    return CALL_FOR_TEXT(ullage_admin_topics, OBJECT(admin), all);
}

METHOD(jbyteArray, adminFindMessages, jlong admin, jbyteArray topic_bytes, jbyteArray key_bytes, jbyteArray id_bytes,
       jbyteArray offset_id_bytes, jbyteArray group_bytes, jlong since_ms, jlong until_ms, jint limit) {
    TEXT(topic);
    TEXT(key);
    TEXT(id);
    TEXT(offset_id);
    TEXT(group);
    ullage_lookup_t lookup = {
        .struct_size = sizeof lookup,
        .key = key,
        .id = id,
        .offset_id = offset_id,
        .group = group,
        .since_ms = since_ms,
        .until_ms = until_ms,
        .limit = limit,
    };
    return CALL_FOR_TEXT(ullage_admin_find_messages, OBJECT(admin), topic, &lookup);
}

METHOD(jbyteArray, adminGroups, jlong admin, jboolean all) {
    return CALL_FOR_TEXT(ullage_admin_groups, OBJECT(admin), all);
}

METHOD(void, adminCreateGroup, jlong admin, jbyteArray group_bytes) {
    TEXT(group);
    CALL(ullage_admin_create_group, OBJECT(admin), group);
}

METHOD(jbyteArray, adminDescribeGroup, jlong admin, jbyteArray group_bytes) {
    TEXT(group);
    return CALL_FOR_TEXT(ullage_admin_describe_group, OBJECT(admin), group);
}

METHOD(void, adminDeleteGroup, jlong admin, jbyteArray group_bytes) {
    TEXT(group);
    CALL(ullage_admin_delete_group, OBJECT(admin), group);
}

METHOD(jbyteArray, adminGroupStatus, jlong admin, jbyteArray group_bytes) {
    TEXT(group);
    return CALL_FOR_TEXT(ullage_admin_group_status, OBJECT(admin), group);
}

METHOD(jbyteArray, adminResetOffsets, jlong admin, jbyteArray group_bytes, jbyteArray topic_bytes, jint position,
       jlong value) {
    TEXT(group);
    TEXT(topic);
    return CALL_FOR_TEXT(ullage_admin_reset_offsets, OBJECT(admin), group, topic, position, value);
}

METHOD(jbyteArray, adminResetQueues, jlong admin, jbyteArray group_bytes, jbyteArray names_bytes, jintArray id_array,
       jintArray position_array, jlongArray value_array) {
    jsize count = (*env)->GetArrayLength(env, id_array);
    TEXT(group);
    TEXT(names);
    SCOPED jint *ids = copy_ints(env, id_array, count);
    SCOPED jint *positions = copy_ints(env, position_array, count);
    SCOPED jlong *values = copy_longs(env, value_array, count);
    SCOPED ullage_queue_move_t *moves = allocate(env, count, sizeof *moves);
    if (!moves) return NULL;
    const char *next = names;
    for (jsize at = 0; at < count; at++) {
        const char *topic = next_text(&next), *broker = next_text(&next);
        moves[at] = (ullage_queue_move_t){sizeof *moves, topic, broker, ids[at], positions[at], values[at]};
    }
    return CALL_FOR_TEXT(ullage_admin_reset_queues, OBJECT(admin), group, moves, count);
}

METHOD(jbyteArray, adminPreviewReset, jlong admin, jbyteArray group_bytes, jbyteArray topic_bytes,
       jbyteArray broker_bytes, jint queue_id, jint position, jlong value) {
    TEXT(group);
    TEXT(topic);
    TEXT(broker);
    return CALL_FOR_TEXT(ullage_admin_preview_reset, OBJECT(admin), group, topic, broker, queue_id, position, value);
}

METHOD(jboolean, adminSkipMessage, jlong admin, jbyteArray group_bytes, jbyteArray topic_bytes,
       jbyteArray broker_bytes, jint queue_id, jlong offset) {
    TEXT(group);
    TEXT(topic);
    TEXT(broker);
    bool skipped = false;
    CALL(ullage_admin_skip_message, OBJECT(admin), group, topic, broker, queue_id, offset, &skipped);
    return skipped;
}

METHOD(jbyteArray, adminDeadLetters, jlong admin, jbyteArray group_bytes, jint limit) {
    TEXT(group);
    return CALL_FOR_TEXT(ullage_admin_dead_letters, OBJECT(admin), group, limit);
}

METHOD(jlong, adminReplayDeadLetters, jlong admin, jbyteArray group_bytes, jlong limit) {
    TEXT(group);
    uint64_t replayed = 0;
    CALL(ullage_admin_replay_dead_letters, OBJECT(admin), group, limit, &replayed);
    return (jlong)replayed;
}

METHOD(jlong, adminReplayDeadLetter, jlong admin, jbyteArray group_bytes, jbyteArray id_bytes) {
    TEXT(group);
    TEXT(id);
    uint64_t replayed = 0;
    CALL(ullage_admin_replay_dead_letter, OBJECT(admin), group, id, &replayed);
    return (jlong)replayed;
}

METHOD(jbyteArray, adminAbandonedTransactions, jlong admin, jbyteArray group_bytes, jint limit) {
    TEXT(group);
    return CALL_FOR_TEXT(ullage_admin_abandoned_transactions, OBJECT(admin), group, limit);
}

METHOD(jlong, adminResumeTransactions, jlong admin, jbyteArray group_bytes) {
    TEXT(group);
    uint64_t resumed = 0;
    CALL(ullage_admin_resume_transactions, OBJECT(admin), group, &resumed);
    return (jlong)resumed;
}

METHOD(void, adminSet, jlong admin, jbyteArray name_bytes, jbyteArray value_bytes) {
    TEXT(name);
    TEXT(value);
    CALL(ullage_admin_set, OBJECT(admin), name, value);
}

METHOD(void, adminClose, jlong admin, jlong timeout_ms) {
    CALL(ullage_admin_close, OBJECT(admin), timeout_ms);
}

METHOD(void, adminFree, jlong admin) {
    ullage_admin_free(OBJECT(admin));
}
