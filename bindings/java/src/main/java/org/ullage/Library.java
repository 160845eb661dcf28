package org.ullage;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** The native library in the jar. */
public final class Library {
    private Library() {}

    /**
     * Loads the library, if that has not happened yet.
     *
     * @return its release, such as {@code 1.2.3}
     */
    public static String version() {
        return Text.decode(Native.version());
    }

    static void load() {
        String installed = System.getProperty("ullage.library");
        if (installed != null) {
            System.load(Path.of(installed).toAbsolutePath().toString());
            return;
        }
        String platform = System.getProperty("os.name").toLowerCase(Locale.ROOT) + "-"
                + System.getProperty("os.arch").replace("amd64", "x86_64");
        InputStream packed = Library.class.getResourceAsStream("native/" + platform + "/libullage_jni.so");
        if (packed == null) {
            throw new UnsatisfiedLinkError("this jar of ullage has no native library for " + platform);
        }
        Path directory = Path.of(System.getProperty("ullage.tmpdir", System.getProperty("java.io.tmpdir")));
        try (packed) {
            loadCopy(packed, directory.toAbsolutePath());
        } catch (IOException | UnsatisfiedLinkError cause) {
            Error error = new UnsatisfiedLinkError("could not load ullage's native library through " + directory
                    + " (" + cause + "); set the system property ullage.tmpdir to a directory where files can be"
                    + " written and run, or ullage.library to a copy of libullage_jni.so");
            error.initCause(cause);
            throw error;
        }
    }

    /** Each class loader needs a file of its own, and only its owner may write it. */
    private static void loadCopy(InputStream packed, Path directory) throws IOException {
        Path copy = Files.createTempFile(directory, "libullage_jni", ".so");
        try {
            try (OutputStream out = Files.newOutputStream(copy)) {
                packed.transferTo(out);
            }
            System.load(copy.toString());
        } finally {
            Files.deleteIfExists(copy);
        }
    }
}
