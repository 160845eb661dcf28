package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import org.junit.jupiter.api.Test;

class JniCheckTest {
    private static native void skipExceptionCheck();

    static void nothing() {}

    @Test
    void aWarningFailsATest() throws Exception {
        String library = JniCheck.DIRECTORY.resolve("libcareless.so").toString();
        String include = "-I" + System.getProperty("java.home") + "/include";
        Process compiler = new ProcessBuilder("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC",
                include, include + "/linux", "src/test/c/careless.c", "-o", library).redirectErrorStream(true).start();
        assertEquals("", new String(compiler.getInputStream().readAllBytes()));
        assertEquals(0, compiler.waitFor());
        Runtime.getRuntime().load(library);
        skipExceptionCheck();
        assertThrows(AssertionError.class, JniCheck::assertNoNewWarnings);
    }
}
