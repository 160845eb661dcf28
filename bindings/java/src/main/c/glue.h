// What the files of the glue share. It uses the public C ABI alone, and runs only on Java's threads.
#ifndef ULLAGE_GLUE_H
#define ULLAGE_GLUE_H

#include <jni.h>
#include <stdio.h>
#include <stdlib.h>

#include "org_ullage_Native.h"
#include "ullage.h"

// Weak, so that the class's loader can be collected. It is alive whenever one of its methods runs.
extern jweak native_class;
extern jmethodID failure_method;

typedef struct method {
    const char *name;
    void *function;
    struct method *next;
} method_t;

void list_method(method_t *method);

// Defines a method of Native.java, and lists it for binding.c. javac's header holds the declaration
// that it must match.
#define METHOD(type, name, ...)                                                        \
    __attribute__((constructor)) static void list_method_##name(void) {                \
        static method_t method = {#name, Java_org_ullage_Native_##name, NULL};         \
        list_method(&method);                                                          \
    }                                                                                  \
    JNIEXPORT type JNICALL Java_org_ullage_Native_##name(                              \
        JNIEnv *env __attribute__((unused)), jclass native __attribute__((unused)), ##__VA_ARGS__)

#define OBJECT(address) ((void *)(intptr_t)(address))
#define ADDRESS(object) ((jlong)(intptr_t)(object))

// Makes a call whose last argument is an error, and throws that. It is false if an exception is
// pending afterwards, and makes no call if one is pending already.
#define CALL(function, ...)                                                            \
    ({                                                                                 \
        ullage_error_t *error = NULL;                                                  \
        !(*env)->ExceptionCheck(env) &&                                                \
            (function(__VA_ARGS__, &error) == ULLAGE_OK || throw_error(env, error));   \
    })

// Makes a call whose output is text to free, and gives that as a byte[].
#define CALL_FOR_TEXT(function, ...)                                                   \
    ({                                                                                 \
        char *output = NULL;                                                           \
        jbyteArray bytes = CALL(function, __VA_ARGS__, &output) ? java_text(env, output) : NULL; \
        ullage_string_free(output);                                                    \
        bytes;                                                                         \
    })

// Memory that is freed when its variable goes out of scope.
#define SCOPED __attribute__((cleanup(free_scoped)))

// Declares `name` as a C string with the bytes of the argument `name_bytes`, or NULL.
#define TEXT(name) SCOPED char *name = copy_bytes(env, name##_bytes)

static inline void free_scoped(void *variable) {
    free(*(void **)variable);
}

// Those that return a pointer give NULL, and do nothing more, once an exception is pending.
void *allocate(JNIEnv *env, size_t count, size_t size);
// With a zero byte after them.
char *copy_bytes(JNIEnv *env, jbyteArray array);
jlong *copy_longs(JNIEnv *env, jlongArray array, jsize count);
jint *copy_ints(JNIEnv *env, jintArray array, jsize count);
// Takes the first of several texts that each end with a zero byte.
const char *next_text(const char **next);

jbyteArray java_bytes(JNIEnv *env, const void *bytes, size_t size);
jbyteArray java_text(JNIEnv *env, const char *text);
jthrowable java_exception(JNIEnv *env, const ullage_error_t *error);
// Frees the error, and returns false.
bool throw_error(JNIEnv *env, ullage_error_t *error);

typedef struct list list_t;
void list_add(list_t *list, const char *text);
// The texts that `write` adds, each followed by a zero byte. It is called twice, and must add the same.
jbyteArray java_list(JNIEnv *env, const void *source, void (*write)(list_t *, const void *source));
jbyteArray java_queues(JNIEnv *env, const ullage_queues_t *queues);

// What Table.java reads.
typedef int32_t (*pack_t)(const void *source, void *buffer, size_t capacity, size_t *size, ullage_error_t **);
jbyteArray java_table(JNIEnv *env, const void *source, size_t rows, pack_t pack);
// NULL for no batch.
jbyteArray java_batch(JNIEnv *env, const ullage_batch_t *batch);

#endif
