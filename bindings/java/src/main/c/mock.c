// The cluster in memory.
#include "glue.h"
#include "ullage_mock.h"

METHOD(jlong, mockNew, jlongArray level_array, jlong retention_bytes, jint port, jint name_servers, jint brokers,
       jint slaves, jint version, jboolean proxy) {
    jsize level_count = (*env)->GetArrayLength(env, level_array);
    SCOPED jlong *levels_ms = copy_longs(env, level_array, level_count);
    ullage_mock_options_t options = {
        .struct_size = sizeof options,
        .delay_levels_ms = (const int64_t *)levels_ms,
        .delay_level_count = level_count,
        .retention_bytes = retention_bytes,
        .port = port,
        .name_servers = name_servers,
        .brokers = brokers,
        .slaves = slaves,
        .version = version,
        .proxies = proxy,
    };
    ullage_mock_t *mock = NULL;
    CALL(ullage_mock_new, &options, &mock);
    return ADDRESS(mock);
}

METHOD(jbyteArray, mockNameServers, jlong mock) {
    return java_text(env, ullage_mock_name_servers(OBJECT(mock)));
}

METHOD(void, mockCreateTopic, jlong mock, jbyteArray topic_bytes, jint queues) {
    TEXT(topic);
    CALL(ullage_mock_create_topic, OBJECT(mock), topic, queues);
}

METHOD(void, mockDeleteTopic, jlong mock, jbyteArray topic_bytes) {
    TEXT(topic);
    CALL(ullage_mock_delete_topic, OBJECT(mock), topic);
}

METHOD(void, mockStopNode, jlong mock, jbyteArray node_bytes) {
    TEXT(node);
    CALL(ullage_mock_stop_node, OBJECT(mock), node);
}

METHOD(void, mockFreezeNode, jlong mock, jbyteArray node_bytes) {
    TEXT(node);
    CALL(ullage_mock_freeze_node, OBJECT(mock), node);
}

METHOD(void, mockStartNode, jlong mock, jbyteArray node_bytes) {
    TEXT(node);
    CALL(ullage_mock_start_node, OBJECT(mock), node);
}

METHOD(void, mockCutConnections, jlong mock, jbyteArray node_bytes) {
    TEXT(node);
    CALL(ullage_mock_cut_connections, OBJECT(mock), node);
}

METHOD(void, mockFailNext, jlong mock, jbyteArray node_bytes, jint request, jint count, jint response,
       jbyteArray remark_bytes) {
    TEXT(node);
    TEXT(remark);
    CALL(ullage_mock_fail_next, OBJECT(mock), node, request, count, response, remark);
}

METHOD(void, mockDelayNext, jlong mock, jbyteArray node_bytes, jint request, jint count, jlong delay_ms) {
    TEXT(node);
    CALL(ullage_mock_delay_next, OBJECT(mock), node, request, count, delay_ms);
}

METHOD(void, mockClearFaults, jlong mock) {
    CALL(ullage_mock_clear_faults, OBJECT(mock));
}

METHOD(void, mockCheckTransactions, jlong mock) {
    CALL(ullage_mock_check_transactions, OBJECT(mock));
}

METHOD(jlong, mockMessageCount, jlong mock, jbyteArray topic_bytes) {
    TEXT(topic);
    uint64_t count = 0;
    CALL(ullage_mock_message_count, OBJECT(mock), topic, &count);
    return (jlong)count;
}

METHOD(jbyteArray, mockSent, jlong mock, jbyteArray topic_bytes) {
    TEXT(topic);
    ullage_batch_t *batch = NULL;
    CALL(ullage_mock_sent, OBJECT(mock), topic, &batch);
    jbyteArray table = java_batch(env, batch);
    ullage_batch_free(batch);
    return table;
}

METHOD(jlong, mockCommittedOffset, jlong mock, jbyteArray group_bytes, jbyteArray topic_bytes,
       jbyteArray broker_bytes, jint queue_id) {
    TEXT(group);
    TEXT(topic);
    TEXT(broker);
    int64_t offset = -1;
    CALL(ullage_mock_committed_offset, OBJECT(mock), group, topic, broker, queue_id, &offset);
    return offset;
}

METHOD(void, mockFree, jlong mock) {
    ullage_mock_free(OBJECT(mock));
}
