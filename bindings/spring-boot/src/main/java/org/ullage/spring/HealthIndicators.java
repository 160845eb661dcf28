package org.ullage.spring;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.BiFunction;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.json.JsonParser;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.context.annotation.Bean;
import org.ullage.Producer;

/** The clients' own {@code health()} as the indicator {@code ullage}. Boot 4 moved the classes for that. */
final class HealthIndicators {
    private static final String SWITCH = "management.health.ullage.enabled";
    private static final String BEAN = "ullageHealthIndicator";
    private static final JsonParser JSON = JsonParserFactory.getJsonParser();

    private HealthIndicators() {}

    /** Makes a health of a status and details. */
    private static <T> T ask(
            Producer producer, UllageListeners listeners, BiFunction<String, Map<String, ?>, T> health) {
        Map<String, Map<String, Object>> clients = new LinkedHashMap<>();
        clients.put("producer", JSON.parseMap(producer.health()));
        listeners.consumers().forEach((group, consumer) ->
                clients.put("listener:" + group, JSON.parseMap(consumer.health())));
        String status = !allAre(clients, "live") ? "DOWN" : allAre(clients, "ready") ? "UP" : "OUT_OF_SERVICE";
        return health.apply(status, clients);
    }

    private static boolean allAre(Map<String, Map<String, Object>> clients, String field) {
        return clients.values().stream().allMatch(client -> Boolean.TRUE.equals(client.get(field)));
    }

    @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
    @ConditionalOnProperty(name = SWITCH, matchIfMissing = true)
    static class OfBoot2And3 {
        @Bean(BEAN)
        @ConditionalOnMissingBean(name = BEAN)
        org.springframework.boot.actuate.health.HealthIndicator indicator(
                Producer producer, UllageListeners listeners) {
            return () -> ask(producer, listeners, (status, details) ->
                    org.springframework.boot.actuate.health.Health.status(status).withDetails(details).build());
        }
    }

    @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
    @ConditionalOnProperty(name = SWITCH, matchIfMissing = true)
    static class OfBoot4 {
        @Bean(BEAN)
        @ConditionalOnMissingBean(name = BEAN)
        HealthIndicator indicator(Producer producer, UllageListeners listeners) {
            return () -> ask(producer, listeners, (status, details) ->
                    Health.status(status).withDetails(details).build());
        }
    }
}
