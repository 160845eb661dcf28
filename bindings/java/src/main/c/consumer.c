// A consumer's life, and how it receives and settles.
#include "glue.h"

METHOD(jlong, consumerNew, jlong config) {
    ullage_consumer_t *consumer = NULL;
    CALL(ullage_consumer_new, OBJECT(config), &consumer);
    return ADDRESS(consumer);
}

METHOD(void, consumerSubscribe, jlong consumer, jbyteArray topic_bytes, jbyteArray tags_bytes) {
    TEXT(topic);
    TEXT(tags);
    CALL(ullage_consumer_subscribe, OBJECT(consumer), topic, tags);
}

METHOD(void, consumerSubscribeSql, jlong consumer, jbyteArray topic_bytes, jbyteArray expression_bytes) {
    TEXT(topic);
    TEXT(expression);
    CALL(ullage_consumer_subscribe_sql, OBJECT(consumer), topic, expression);
}

METHOD(void, consumerUnsubscribe, jlong consumer, jbyteArray topic_bytes) {
    TEXT(topic);
    CALL(ullage_consumer_unsubscribe, OBJECT(consumer), topic);
}

METHOD(jbyteArray, consumerPoll, jlong consumer, jlong timeout_ms) {
    ullage_batch_t *batch = NULL;
    if (!CALL(ullage_consumer_poll, OBJECT(consumer), timeout_ms, &batch) || !batch) return NULL;
    jbyteArray table = java_batch(env, batch);
    // Java never saw these messages, so it cannot settle them.
    if (!table) ullage_consumer_settle_batch(OBJECT(consumer), batch, ULLAGE_RELEASE, 0, NULL, NULL);
    ullage_batch_free(batch);
    return table;
}

static jint settle(JNIEnv *env, jlong consumer, const jlong *tokens, jsize count, jint outcome, jlong delay_ms) {
    size_t settled = 0;
    CALL(ullage_consumer_settle, OBJECT(consumer), (const uint64_t *)tokens, count, outcome, delay_ms, &settled);
    return (jint)settled;
}

METHOD(jint, consumerSettleOne, jlong consumer, jlong token, jint outcome, jlong delay_ms) {
    return settle(env, consumer, &token, 1, outcome, delay_ms);
}

METHOD(jint, consumerSettle, jlong consumer, jlongArray token_array, jint outcome, jlong delay_ms) {
    jsize count = (*env)->GetArrayLength(env, token_array);
    SCOPED jlong *tokens = copy_longs(env, token_array, count);
    return settle(env, consumer, tokens, count, outcome, delay_ms);
}

METHOD(void, consumerSettleEach, jlong consumer, jlongArray token_array, jintArray outcome_array,
       jlongArray delay_array) {
    jsize count = (*env)->GetArrayLength(env, token_array);
    SCOPED jlong *tokens = copy_longs(env, token_array, count);
    SCOPED jint *outcomes = copy_ints(env, outcome_array, count);
    SCOPED jlong *delays_ms = copy_longs(env, delay_array, count);
    CALL(ullage_consumer_settle_each, OBJECT(consumer), (const uint64_t *)tokens, count, outcomes,
         (const int64_t *)delays_ms, NULL);
}

METHOD(void, consumerBeginClose, jlong consumer, jlong timeout_ms) {
    CALL(ullage_consumer_begin_close, OBJECT(consumer), timeout_ms);
}

METHOD(void, consumerClose, jlong consumer, jlong timeout_ms) {
    CALL(ullage_consumer_close, OBJECT(consumer), timeout_ms);
}

METHOD(void, consumerFree, jlong consumer) {
    ullage_consumer_free(OBJECT(consumer));
}
