package org.ullage;

import java.lang.System.Logger.Level;

/** The log. Its logger is found at the first line, since that slows the start. */
final class Log {
    private static volatile System.Logger logger;

    private Log() {}

    static void write(Level level, String text, Throwable cause) {
        try {
            if (logger == null) {
                logger = System.getLogger("org.ullage");
            }
            logger.log(level, text, cause);
        } catch (Throwable e) {
            // A broken logger or a full heap must not end the thread that settles messages or answers events.
        }
    }
}
