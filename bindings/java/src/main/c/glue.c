// Copies between the Java heap and C, and errors as exceptions. No array is pinned, since calls block.
#include "glue.h"

#include <string.h>

// Most tables fit, and it stays within the room that the JVM keeps on a stack for native code.
#define STACK_TABLE_BYTES (32 * 1024)

static void *out_of_memory(JNIEnv *env, const char *why) {
    jclass error = (*env)->FindClass(env, "java/lang/OutOfMemoryError");
    if (error) (*env)->ThrowNew(env, error, why);
    return NULL;
}

void *allocate(JNIEnv *env, size_t count, size_t size) {
    if ((*env)->ExceptionCheck(env)) return NULL;
    // C takes NULL for a missing argument, so an empty array gets an address too.
    void *memory = malloc(count * size + 1);
    return memory ? memory : out_of_memory(env, "no native memory is left");
}

char *copy_bytes(JNIEnv *env, jbyteArray array) {
    if (!array || (*env)->ExceptionCheck(env)) return NULL;
    jsize size = (*env)->GetArrayLength(env, array);
    char *copy = allocate(env, (size_t)size + 1, 1);
    if (copy) {
        (*env)->GetByteArrayRegion(env, array, 0, size, (jbyte *)copy);
        copy[size] = 0;
    }
    return copy;
}

jlong *copy_longs(JNIEnv *env, jlongArray array, jsize count) {
    jlong *copy = allocate(env, count, sizeof *copy);
    if (copy) (*env)->GetLongArrayRegion(env, array, 0, count, copy);
    return copy;
}

jint *copy_ints(JNIEnv *env, jintArray array, jsize count) {
    jint *copy = allocate(env, count, sizeof *copy);
    if (copy) (*env)->GetIntArrayRegion(env, array, 0, count, copy);
    return copy;
}

const char *next_text(const char **next) {
    const char *text = *next;
    *next += strlen(text) + 1;
    return text;
}

jbyteArray java_bytes(JNIEnv *env, const void *bytes, size_t size) {
    if (size > INT32_MAX) return out_of_memory(env, "a Java array cannot pass 2 GiB; set batch_max_bytes");
    jbyteArray array = (*env)->NewByteArray(env, (jsize)size);
    if (array) (*env)->SetByteArrayRegion(env, array, 0, (jsize)size, bytes);
    return array;
}

jbyteArray java_text(JNIEnv *env, const char *text) {
    return java_bytes(env, text, strlen(text));
}

jthrowable java_exception(JNIEnv *env, const ullage_error_t *error) {
    jbyteArray message = java_text(env, ullage_error_message(error));
    if (!message) return NULL;
    jthrowable exception =
        (*env)->CallStaticObjectMethod(env, native_class, failure_method, ullage_error_code(error), message,
                                       ullage_error_is_retriable(error), ullage_error_possibly_stored(error));
    return (*env)->ExceptionCheck(env) ? NULL : exception;
}

bool throw_error(JNIEnv *env, ullage_error_t *error) {
    jthrowable exception = java_exception(env, error);
    ullage_error_free(error);
    if (exception) (*env)->Throw(env, exception);
    return false;
}

struct list {
    char *bytes;  // NULL while the size is being measured.
    size_t size;
};

void list_add(list_t *list, const char *text) {
    size_t size = strlen(text) + 1;
    if (list->bytes) memcpy(list->bytes + list->size, text, size);
    list->size += size;
}

jbyteArray java_list(JNIEnv *env, const void *source, void (*write)(list_t *, const void *)) {
    list_t measured = {NULL, 0};
    write(&measured, source);
    SCOPED char *bytes = allocate(env, measured.size, 1);
    if (!bytes) return NULL;
    write(&(list_t){bytes, 0}, source);
    return java_bytes(env, bytes, measured.size);
}

static void write_queues(list_t *list, const void *queues) {
    for (size_t at = 0; at < ullage_queues_count(queues); at++) {
        char id[sizeof "-2147483648"];
        snprintf(id, sizeof id, "%d", ullage_queues_id(queues, at));
        list_add(list, ullage_queues_topic(queues, at));
        list_add(list, ullage_queues_broker(queues, at));
        list_add(list, id);
    }
}

jbyteArray java_queues(JNIEnv *env, const ullage_queues_t *queues) {
    return java_list(env, queues, write_queues);
}

jbyteArray java_table(JNIEnv *env, const void *source, size_t rows, pack_t pack) {
    jint count = (jint)rows;
    char on_stack[STACK_TABLE_BYTES + sizeof count], *table = on_stack;
    SCOPED char *on_heap = NULL;
    size_t size = 0;
    if (pack(source, table, STACK_TABLE_BYTES, &size, NULL) != ULLAGE_OK) {
        table = on_heap = allocate(env, size + sizeof count, 1);
        if (!CALL(pack, source, table, size, &size)) return NULL;
    }
    memcpy(table + size, &count, sizeof count);
    return java_bytes(env, table, size + sizeof count);
}

static int32_t pack_batch(const void *batch, void *buffer, size_t capacity, size_t *size, ullage_error_t **error) {
    return ullage_batch_pack(batch, sizeof(ullage_batch_row_t), SIZE_MAX, buffer, capacity, size, error);
}

jbyteArray java_batch(JNIEnv *env, const ullage_batch_t *batch) {
    return batch ? java_table(env, batch, ullage_batch_count(batch), pack_batch) : NULL;
}

METHOD(jboolean, propertyIsUsers, jbyteArray name_bytes) {
    size_t size = (*env)->GetArrayLength(env, name_bytes);
    TEXT(name);
    return ullage_property_is_users(name, size);
}

METHOD(jbyteArray, version) {
    return java_text(env, ullage_version());
}

METHOD(jlong, configNew) {
    return ADDRESS(ullage_config_new());
}

METHOD(void, configSet, jlong config, jbyteArray name_bytes, jbyteArray value_bytes) {
    TEXT(name);
    TEXT(value);
    CALL(ullage_config_set, OBJECT(config), name, value);
}

METHOD(void, configLoad, jlong config, jbyteArray properties_bytes) {
    size_t size = (*env)->GetArrayLength(env, properties_bytes);
    TEXT(properties);
    CALL(ullage_config_load, OBJECT(config), properties, size);
}

METHOD(void, configLoadEnvironment, jlong config) {
    CALL(ullage_config_load_environment, OBJECT(config));
}

METHOD(jbyteArray, configGet, jlong config, jbyteArray name_bytes) {
    TEXT(name);
    return CALL_FOR_TEXT(ullage_config_get, OBJECT(config), name);
}

METHOD(void, configFree, jlong config) {
    ullage_config_free(OBJECT(config));
}
