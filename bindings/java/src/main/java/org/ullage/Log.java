package org.ullage;

import java.lang.System.Logger.Level;

/** Loaded at the first line, since finding a logger slows the start. */
final class Log {
    private static final System.Logger LOGGER = System.getLogger("org.ullage");

    private Log() {}

    static void write(Level level, String text, Throwable cause) {
        try {
            LOGGER.log(level, text, cause);
        } catch (RuntimeException e) {
            // A broken logger must not end the thread that settles messages or answers events.
        }
    }
}
