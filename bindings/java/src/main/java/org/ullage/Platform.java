package org.ullage;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Locale;

/** Which of the jar's native libraries this JVM can load. */
final class Platform {
    private Platform() {}

    /** Its folder in the jar, such as {@code linux-x86_64}. */
    static String name() {
        return name(System.getProperty("os.name"), System.getProperty("os.arch"), mappedFiles());
    }

    static String name(String osName, String osArch, String mappedFiles) {
        String system = osName.toLowerCase(Locale.ROOT);
        if (system.startsWith("windows")) {
            system = "windows";
        } else if (system.startsWith("mac") || system.equals("darwin")) {
            system = "macos";
        } else if (mappedFiles.contains("/ld-musl-")) {
            system += "-musl";
        }
        return system + "-" + osArch.replace("amd64", "x86_64").replace("arm64", "aarch64");
    }

    static String libraryFile() {
        return System.mapLibraryName("ullage_jni");
    }

    /** A machine can have both C libraries, so only what this process has loaded tells. */
    private static String mappedFiles() {
        if (!System.getProperty("os.name").equals("Linux")) {
            return "";
        }
        try {
            return new String(Files.readAllBytes(Paths.get("/proc/self/maps")), ISO_8859_1);
        } catch (IOException | SecurityException unreadable) {
            return "";
        }
    }
}
