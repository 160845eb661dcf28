package org.ullage;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/** The wrapper's threads. They are daemons, so that none keeps the process alive. */
final class Threads {
    /** A native wait that a close ends needs no slices. */
    static final long LONG_WAIT_MS = 3_600_000;
    static final long PAUSE_AFTER_FAILURE_MS = 1000;

    /** A thread for each call under way, and every such call has a deadline. */
    private static final Executor ASIDE = Executors.newCachedThreadPool(task -> daemon("ullage-call", task));

    private Threads() {}

    static Thread daemon(String name, Runnable task) {
        Thread thread = withoutThreadLocals(name, task);
        thread.setDaemon(true);
        return thread;
    }

    /** A thread of ours outlives the request that happened to start it. Java 8 cannot keep it from inheriting. */
    private static Thread withoutThreadLocals(String name, Runnable task) {
        try {
            return Thread.class
                    .getConstructor(ThreadGroup.class, Runnable.class, String.class, long.class, boolean.class)
                    .newInstance(null, task, name, 0L, false);
        } catch (ReflectiveOperationException onJava8) {
            return new Thread(task, name);
        }
    }

    static void runAside(Runnable task) {
        ASIDE.execute(task);
    }

    static <T> T awaitAside(Supplier<T> call) throws InterruptedException {
        checkInterrupt();
        try {
            return CompletableFuture.supplyAsync(call, ASIDE).get();
        } catch (ExecutionException e) {
            // The caller's stack says more than that of the thread aside.
            Throwable cause = e.getCause().fillInStackTrace();
            if (cause instanceof Error) {
                throw (Error) cause;
            }
            throw (RuntimeException) cause;
        }
    }

    static void pause(long millis) {
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(millis));
    }

    static void checkInterrupt() throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
    }
}
