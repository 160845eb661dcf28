package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Fails any test during which -Xcheck:jni warned. The JVM itself only writes a line, and goes on. */
public final class JniCheck implements AfterEachCallback, AfterAllCallback {
    static final Path DIRECTORY = Path.of(System.getProperty("ullage.test.directory"));
    private static int seen;

    /** For JUnit's service loader. */
    public JniCheck() {}

    static synchronized void assertNoNewWarnings() throws IOException {
        List<String> warnings =
                Files.readAllLines(DIRECTORY.resolve("test-vm.log"), StandardCharsets.ISO_8859_1).stream()
                .filter(line -> line.toLowerCase(Locale.ROOT).startsWith("warning"))
                .collect(Collectors.toList());
        List<String> fresh = warnings.subList(seen, warnings.size());
        seen = warnings.size();
        assertEquals(List.of(), fresh);
    }

    @Override
    public void afterEach(ExtensionContext context) throws IOException {
        assertNoNewWarnings();
    }

    @Override
    public void afterAll(ExtensionContext context) throws IOException {
        assertNoNewWarnings();
    }
}
