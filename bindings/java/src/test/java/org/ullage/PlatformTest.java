package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Test;

class PlatformTest {
    @Test
    void eachSystemHasItsFolder() {
        assertEquals("linux-x86_64", Platform.name("Linux", "amd64", "r-xp /usr/lib64/ld-linux-x86-64.so.2"));
        assertEquals("linux-musl-aarch64", Platform.name("Linux", "aarch64", "r-xp /lib/ld-musl-aarch64.so.1"));
        assertEquals("macos-aarch64", Platform.name("Mac OS X", "aarch64", ""));
        assertEquals("macos-x86_64", Platform.name("Mac OS X", "x86_64", ""));
        assertEquals("windows-x86_64", Platform.name("Windows Server 2022", "amd64", ""));
    }
}
