// Breaks a rule of JNI, harmlessly, to show that the tests notice.
#include <jni.h>

JNIEXPORT void JNICALL Java_org_ullage_JniCheckTest_skipExceptionCheck(JNIEnv *env, jclass test) {
    (*env)->CallStaticVoidMethod(env, test, (*env)->GetStaticMethodID(env, test, "nothing", "()V"));
    (*env)->NewByteArray(env, 1);
}
