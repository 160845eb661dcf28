// Binds the methods of Native.java to their functions, in whichever package shading has put that class.
#include "glue.h"

#include <string.h>

jweak native_class;
jmethodID failure_method;

static method_t *methods;

void list_method(method_t *method) {
    method->next = methods;
    methods = method;
}

static bool register_method(JNIEnv *env, jclass native, char *name, char *signature, void *function) {
    JNINativeMethod method = {name, signature, function};
    return (*env)->RegisterNatives(env, native, &method, 1) == JNI_OK;
}

METHOD(jboolean, bind, jbyteArray name_bytes, jbyteArray signature_bytes) {
    TEXT(name);
    TEXT(signature);
    for (const method_t *method = methods; method && signature; method = method->next) {
        if (strcmp(method->name, name) == 0) return register_method(env, native, name, signature, method->function);
    }
    return false;
}

// Library.java names the class in a system property while it loads this library.
static jclass find_native_class(JNIEnv *env) {
    jclass system = (*env)->FindClass(env, "java/lang/System");
    if (!system) return NULL;
    jmethodID get = (*env)->GetStaticMethodID(env, system, "getProperty", "(Ljava/lang/String;)Ljava/lang/String;");
    jstring property = get ? (*env)->NewStringUTF(env, "ullage.loading") : NULL;
    if (!property) return NULL;
    jstring value = (*env)->CallStaticObjectMethod(env, system, get, property);
    if ((*env)->ExceptionCheck(env) || !value) return NULL;
    const char *name = (*env)->GetStringUTFChars(env, value, NULL);
    if (!name) return NULL;
    jclass found = (*env)->FindClass(env, name);
    (*env)->ReleaseStringUTFChars(env, value, name);
    return found;
}

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM *vm, void *reserved __attribute__((unused))) {
    JNIEnv *env;
    if ((*vm)->GetEnv(vm, (void **)&env, JNI_VERSION_1_8) != JNI_OK) return JNI_ERR;
    jclass found = find_native_class(env);
    if (!found) return JNI_ERR;
    failure_method = (*env)->GetStaticMethodID(env, found, "failure", "(I[BZZ)Ljava/lang/Throwable;");
    if (!failure_method || !register_method(env, found, "bind", "([B[B)Z", Java_org_ullage_Native_bind)) return JNI_ERR;
    native_class = (*env)->NewWeakGlobalRef(env, found);
    return native_class ? JNI_VERSION_1_8 : JNI_ERR;
}
