package org.ullage;

import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.util.HashSet;
import java.util.Set;
import org.ullage.Log.Level;

/** An action that runs once: when asked to, or after its owner was collected. Java 8 has no {@code Cleaner}. */
final class Cleanup extends PhantomReference<Object> {
    /** How soon the thread sees that nothing is left to watch. It ends then, so that its class loader can go. */
    private static final long IDLE_CHECK_MS = 10_000;

    private static final ReferenceQueue<Object> COLLECTED = new ReferenceQueue<>();
    private static final Set<Cleanup> PENDING = new HashSet<>();
    /** Guarded by {@link #PENDING}. */
    private static boolean isWatching;

    private final Runnable action;

    private Cleanup(Object owner, Runnable action) {
        super(owner, COLLECTED);
        this.action = action;
    }

    /** The action must not block, nor refer to the owner, or that is never collected. */
    static Cleanup register(Object owner, Runnable action) {
        Cleanup cleanup = new Cleanup(owner, action);
        synchronized (PENDING) {
            if (!isWatching) {
                Threads.daemon("ullage-cleanup", Cleanup::watch).start();
                isWatching = true;
            }
            PENDING.add(cleanup);
        }
        return cleanup;
    }

    /** Runs the action, unless it has run. */
    void run() {
        synchronized (PENDING) {
            if (!PENDING.remove(this)) {
                return;
            }
        }
        clear();
        action.run();
    }

    private static void watch() {
        while (isAnyPending()) {
            try {
                Cleanup collected = (Cleanup) COLLECTED.remove(IDLE_CHECK_MS);
                if (collected != null) {
                    collected.run();
                }
            } catch (InterruptedException | RuntimeException | Error e) {
                Log.write(Level.WARNING, "could not clean up after a collected object", e);
            }
        }
    }

    private static boolean isAnyPending() {
        synchronized (PENDING) {
            isWatching = !PENDING.isEmpty();
            return isWatching;
        }
    }
}
