package org.ullage;

import java.lang.reflect.Method;
import java.util.EnumMap;
import java.util.Locale;
import java.util.Map;
import java.util.logging.Logger;

/**
 * The log: SLF4J if the application has it, else {@code System.Logger}, or on Java 8 {@code java.util.logging}.
 * The first two are called by reflection, so that the jar needs neither. The choice is made at the first line,
 * since it slows the start.
 */
final class Log {
    /** Named as {@code System.Logger} names them. */
    enum Level { DEBUG, INFO, WARNING, ERROR }

    private interface Sink {
        void write(Level level, String text, Throwable cause) throws ReflectiveOperationException;
    }

    private static final String NAME = "org.ullage";
    private static Sink sink;

    private Log() {}

    static void write(Level level, String text, Throwable cause) {
        try {
            sink().write(level, text, cause);
        } catch (Throwable e) {
            // A broken logger or a full heap must not end the thread that settles messages or answers events.
        }
    }

    /** While SLF4J starts, it would give a second thread a stand-in that may never write. */
    private static synchronized Sink sink() {
        if (sink == null) {
            sink = choose();
        }
        return sink;
    }

    private static Sink choose() {
        try {
            return slf4j();
        } catch (ReflectiveOperationException | LinkageError noSlf4j) {
            try {
                return systemLogger();
            } catch (ReflectiveOperationException onJava8) {
                return new JavaUtilLogging();
            }
        }
    }

    private static Sink slf4j() throws ReflectiveOperationException {
        Class<?> factory = Class.forName("org.slf4j.LoggerFactory");
        Object logger = factory.getMethod("getLogger", String.class).invoke(null, NAME);
        if (logger.getClass().getSimpleName().equals("NOPLogger")) {
            throw new ClassNotFoundException("SLF4J has no provider");
        }
        Map<Level, Method> methods = new EnumMap<>(Level.class);
        for (Level level : Level.values()) {
            String name = level == Level.WARNING ? "warn" : level.name().toLowerCase(Locale.ROOT);
            methods.put(level, Class.forName("org.slf4j.Logger").getMethod(name, String.class, Throwable.class));
        }
        return (level, text, cause) -> methods.get(level).invoke(logger, text, cause);
    }

    private static Sink systemLogger() throws ReflectiveOperationException {
        Class<?> levels = Class.forName("java.lang.System$Logger$Level");
        Method log = Class.forName("java.lang.System$Logger").getMethod("log", levels, String.class, Throwable.class);
        Object logger = System.class.getMethod("getLogger", String.class).invoke(null, NAME);
        return (level, text, cause) -> log.invoke(logger, levels.getField(level.name()).get(null), text, cause);
    }

    /** A class of its own, since a newer Java may lack the module {@code java.logging}. */
    private static final class JavaUtilLogging implements Sink {
        private final Logger logger = Logger.getLogger(NAME);

        @Override
        public void write(Level level, String text, Throwable cause) {
            String name = level == Level.DEBUG ? "FINE" : level == Level.ERROR ? "SEVERE" : level.name();
            logger.logp(java.util.logging.Level.parse(name), NAME, null, text, cause);
        }
    }
}
