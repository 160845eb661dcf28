package org.ullage;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;

/** The native library in the jar. */
public final class Library {
    /** The system property that tells binding.c what {@link Native} is called, since shading may have moved it. */
    private static final String NATIVE_CLASS = "ullage.loading";
    private static final String COPY_PREFIX = "ullage-";
    /** A copy of this age is not about to be loaded. */
    private static final long STALE_MS = 10 * 60_000;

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
            loadFile(Paths.get(installed).toAbsolutePath());
        } else {
            loadPacked();
        }
        bindMethods();
    }

    private static void loadPacked() {
        String platform = Platform.name();
        String resource = "native/" + platform + "/" + Platform.libraryFile();
        InputStream found = Library.class.getResourceAsStream(resource);
        if (found == null) {
            throw new UnsatisfiedLinkError("this jar of ullage has no native library for " + platform
                    + "; if it was shaded, keep " + resource + " beside " + Library.class.getName());
        }
        Path directory = Paths.get(System.getProperty("ullage.tmpdir", System.getProperty("java.io.tmpdir")));
        try (InputStream packed = found) {
            loadCopy(packed, directory.toAbsolutePath());
        } catch (IOException | UnsatisfiedLinkError cause) {
            Error error = new UnsatisfiedLinkError("could not load ullage's native library through " + directory
                    + " (" + cause + "); set the system property ullage.tmpdir to a directory where files can be"
                    + " written and run, or ullage.library to a copy of " + Platform.libraryFile());
            error.initCause(cause);
            throw error;
        }
    }

    /** Each class loader needs a file of its own, and only its owner may write it. */
    private static void loadCopy(InputStream packed, Path directory) throws IOException {
        Path copy = Files.createTempFile(directory, COPY_PREFIX, "-" + Platform.libraryFile());
        try {
            try (OutputStream out = Files.newOutputStream(copy)) {
                byte[] buffer = new byte[64 * 1024];
                for (int size = packed.read(buffer); size >= 0; size = packed.read(buffer)) {
                    out.write(buffer, 0, size);
                }
            }
            loadFile(copy);
        } finally {
            if (!copy.toFile().delete()) {
                deleteStaleCopies(directory);
            }
        }
    }

    /** Windows deletes no library while it is loaded, so each process clears up after those that have ended. */
    private static void deleteStaleCopies(Path directory) {
        String suffix = "-" + Platform.libraryFile();
        File[] copies =
                directory.toFile().listFiles((parent, name) -> name.startsWith(COPY_PREFIX) && name.endsWith(suffix));
        for (File copy : copies == null ? new File[0] : copies) {
            if (System.currentTimeMillis() - copy.lastModified() > STALE_MS) {
                copy.delete();
            }
        }
    }

    private static void loadFile(Path file) {
        // A string constant is one object in the whole JVM, so this keeps other copies of ullage out too.
        synchronized (NATIVE_CLASS) {
            System.setProperty(NATIVE_CLASS, Native.class.getName().replace('.', '/'));
            try {
                System.load(file.toString());
            } finally {
                System.clearProperty(NATIVE_CLASS);
            }
        }
    }

    /** The JVM would look for functions by the package's name, which shading changes. */
    private static void bindMethods() {
        for (Method method : Native.class.getDeclaredMethods()) {
            if (!Modifier.isNative(method.getModifiers())) {
                continue;
            }
            MethodType type = MethodType.methodType(method.getReturnType(), method.getParameterTypes());
            if (!Native.bind(method.getName().getBytes(UTF_8), type.toMethodDescriptorString().getBytes(UTF_8))) {
                throw new UnsatisfiedLinkError("ullage's native library has no function for " + method
                        + "; take it from this release's jar, and exclude that class from obfuscation");
            }
        }
    }
}
