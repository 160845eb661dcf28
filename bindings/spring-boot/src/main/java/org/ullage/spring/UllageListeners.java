package org.ullage.spring;

import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.context.SmartLifecycle;
import org.ullage.Consumer;
import org.ullage.Producer;
import org.ullage.UllageException;

/** The consumers of all {@link UllageListener}s. They start after all beans, and drain before any is closed. */
public final class UllageListeners implements SmartLifecycle, DisposableBean {
    private static final Log LOG = LogFactory.getLog(UllageListeners.class);

    private final Supplier<Map<String, Endpoint>> endpoints;
    private final Function<Endpoint, Consumer> newConsumer;
    private final Producer producer;
    private final boolean isAutoStartup;
    private final Duration shutdownTimeout;
    private volatile Map<String, Consumer> consumers = Collections.emptyMap();
    private volatile boolean isRunning;

    UllageListeners(Supplier<Map<String, Endpoint>> endpoints, Function<Endpoint, Consumer> newConsumer,
            Producer producer, boolean isAutoStartup, Duration shutdownTimeout) {
        this.endpoints = endpoints;
        this.newConsumer = newConsumer;
        this.producer = producer;
        this.isAutoStartup = isAutoStartup;
        this.shutdownTimeout = shutdownTimeout;
    }

    /** The running consumers by their groups, to pause them or change their limits. Each start makes new ones. */
    public Map<String, Consumer> consumers() {
        return consumers;
    }

    /** Joins every group. If one listener is wrong, none is left running. */
    @Override
    public synchronized void start() {
        if (isRunning) {
            return;
        }
        Collection<Endpoint> all = endpoints.get().values();
        Map<String, Consumer> made = new LinkedHashMap<>();
        try {
            // All options are checked before any listener gets a message.
            all.forEach(endpoint -> naming(endpoint, () -> made.put(endpoint.group, newConsumer.apply(endpoint))));
            all.forEach(endpoint -> naming(endpoint, () -> endpoint.start(made.get(endpoint.group), producer)));
        } catch (RuntimeException e) {
            drain(made);
            throw e;
        }
        consumers = Collections.unmodifiableMap(made);
        isRunning = true;
        made.forEach(UllageListeners::keepProcessAlive);
    }

    private static void naming(Endpoint endpoint, Runnable step) {
        try {
            step.run();
        } catch (UllageException | IllegalArgumentException e) {
            throw new IllegalStateException(endpoint.name + ": " + e.getMessage(), e);
        }
    }

    /** The library's threads are daemons, and a worker has no web server whose threads would stay. */
    private static void keepProcessAlive(String group, Consumer consumer) {
        Thread thread = new Thread(() -> {
            try {
                consumer.awaitClosed();
            } catch (InterruptedException | UllageException e) {
                LOG.error("the listener of " + group + " no longer keeps the process alive", e);
            }
        }, "ullage-listener-" + group);
        thread.setDaemon(false);
        thread.start();
    }

    /** Lets the calls under way end, commits, and leaves every group. */
    @Override
    public synchronized void stop() {
        drain(consumers);
        consumers = Collections.emptyMap();
        isRunning = false;
    }

    private void drain(Map<String, Consumer> running) {
        long end = System.nanoTime() + shutdownTimeout.toNanos();
        for (Consumer consumer : running.values()) {
            try {
                consumer.beginClose(shutdownTimeout);
            } catch (UllageException e) {
                // Its close fails in the same way, and is logged.
            }
        }
        running.forEach((group, consumer) -> {
            try {
                consumer.close(Duration.ofNanos(Math.max(0, end - System.nanoTime())));
            } catch (UllageException e) {
                LOG.warn("the listener of " + group + " did not close cleanly: " + e.getMessage());
            }
        });
    }

    /** If the context fails after the listeners have started, older Springs call only this. */
    @Override
    public void destroy() {
        stop();
    }

    @Override
    public boolean isRunning() {
        return isRunning;
    }

    @Override
    public boolean isAutoStartup() {
        return isAutoStartup;
    }
}
