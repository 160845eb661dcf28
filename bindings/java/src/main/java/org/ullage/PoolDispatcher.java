package org.ullage;

import java.util.concurrent.atomic.AtomicInteger;
import org.ullage.Log.Level;

/** Runs the listener on threads that wait in the core themselves. One starts when none is idle. */
final class PoolDispatcher extends Dispatcher {
    private final AtomicInteger idle = new AtomicInteger();
    private volatile int workers;
    private volatile int workersMax;

    PoolDispatcher(Consumer consumer, Handler handler) {
        super(consumer, handler);
    }

    @Override
    void start() {
        reconfigure();
    }

    @Override
    synchronized void reconfigure() {
        String concurrency = consumer.get("concurrency");
        boolean adapts = concurrency.equalsIgnoreCase("auto");
        workersMax = Integer.parseInt(adapts ? consumer.get("concurrency_max") : concurrency);
        addWorker();
    }

    private synchronized void addWorker() {
        if (idle.get() > 0 || workers >= workersMax) {
            return;
        }
        idle.incrementAndGet();
        try {
            Threads.daemon("ullage-worker-" + (workers + 1), this::work).start();
            workers++;
        } catch (OutOfMemoryError e) {
            idle.decrementAndGet();
            if (workers == 0) {
                throw e;
            }
            workersMax = workers;
            Log.write(Level.WARNING, "could not start a thread; the listener stays on " + workers, e);
        }
    }

    private void work() {
        long address = consumer.handle.tryEnter();
        if (address == 0) {
            return;
        }
        try {
            for (Batch batch = next(address); batch != null; batch = next(address)) {
                if (idle.decrementAndGet() == 0 && workers < workersMax) {
                    addWorker();
                }
                handleFrom(address, batch, 0);
                idle.incrementAndGet();
            }
        } finally {
            consumer.leaveHandle();
        }
    }
}
