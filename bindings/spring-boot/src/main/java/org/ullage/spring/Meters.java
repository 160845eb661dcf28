package org.ullage.spring;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Lazy;
import org.ullage.Metrics;
import org.ullage.Producer;

/**
 * Mirrors the clients' metrics as meters, which reach Prometheus under the names in docs/metrics.md. Series come and
 * go with queues, and Micrometer asks only about meters that it has, so a thread keeps them up to date.
 */
@ConditionalOnClass(name = "io.micrometer.core.instrument.MeterRegistry")
@Lazy(false)
final class Meters implements SmartInitializingSingleton, DisposableBean {
    private static final Log LOG = LogFactory.getLog(Meters.class);
    private static final long REFRESH_SECONDS = 2;

    private final ObjectProvider<MeterRegistry> registries;
    private final Producer producer;
    private final UllageListeners listeners;
    private final ScheduledExecutorService refresher = Executors.newSingleThreadScheduledExecutor(task -> {
        Thread thread = new Thread(task, "ullage-meters");
        thread.setDaemon(true);
        return thread;
    });
    /** Only the refresher uses it. */
    private final Map<String, Meter> meters = new HashMap<>();
    private volatile Map<String, Series> latest = Collections.emptyMap();

    Meters(ObjectProvider<MeterRegistry> registries, Producer producer, UllageListeners listeners) {
        this.registries = registries;
        this.producer = producer;
        this.listeners = listeners;
    }

    @Override
    public void afterSingletonsInstantiated() {
        registries.ifUnique(registry ->
                refresher.scheduleWithFixedDelay(() -> refresh(registry), 0, REFRESH_SECONDS, TimeUnit.SECONDS));
    }

    @Override
    public void destroy() {
        refresher.shutdown();
    }

    private void refresh(MeterRegistry registry) {
        try {
            latest = Series.parse(Metrics.of(listeners.consumers().values(), Collections.singleton(producer)));
            meters.entrySet().removeIf(meter -> {
                boolean hasEnded = !latest.containsKey(meter.getKey());
                if (hasEnded) {
                    registry.remove(meter.getValue());
                }
                return hasEnded;
            });
            latest.forEach((key, series) -> meters.computeIfAbsent(key, unknown -> register(registry, key, series)));
        } catch (RuntimeException e) {
            LOG.warn("could not refresh ullage's meters", e);
        }
    }

    private Meter register(MeterRegistry registry, String key, Series first) {
        // Prometheus's registry wants the same tags on all meters of a name, and only some clients have this one.
        Tags tags = Tags.of("client", "");
        for (Map.Entry<String, String> label : first.labels.entrySet()) {
            tags = tags.and(label.getKey(), label.getValue());
        }
        // Each registry adds the ending that it uses for counters and for timers.
        switch (first.type) {
            case "counter":
                return FunctionCounter.builder(nameOf(first, "_total"), this, self -> now(key, first).value)
                        .tags(tags).register(registry);
            case "histogram":
                return FunctionTimer.builder(nameOf(first, "_seconds"), this,
                                self -> now(key, first).count, self -> now(key, first).value, TimeUnit.SECONDS)
                        .tags(tags).register(registry);
            default:
                return Gauge.builder(nameOf(first, ""), this, self -> now(key, first).value)
                        .tags(tags).register(registry);
        }
    }

    private Series now(String key, Series first) {
        return latest.getOrDefault(key, first);
    }

    private static String nameOf(Series series, String ending) {
        return series.name.replaceFirst(ending + "$", "").replace('_', '.');
    }
}
