package shop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.springframework.test.util.ReflectionTestUtils.invokeMethod;
import static shop.OnMock.next;
import static shop.OnMock.waitUntil;

import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.ApplicationContext;
import org.springframework.test.annotation.DirtiesContext;
import org.ullage.MockCluster;
import org.ullage.spring.UllageListener;
import org.ullage.spring.UllageListeners;
import org.ullage.spring.UllageTemplate;
import org.ullage.spring.test.WithMockCluster;

/** A whole application with Boot's actuator. Reflection stands in where Boot's releases name classes differently. */
@SpringBootTest(classes = ApplicationTest.Shop.class, properties = {
    "rocketmq.name-server=127.0.0.1:1", "ullage.groups.billing.name-servers=127.0.0.1:1", "ullage.tls=true",
    "ullage.tls-ca-file=/missing.pem", "ullage.namespace=production", "ullage.client-ip=127.0.0.1",
    "spring.jackson.property-naming-strategy=SNAKE_CASE", "management.endpoints.web.exposure.include=health",
    "spring.jmx.enabled=true", "management.metrics.export.prometheus.enabled=true",
    "management.prometheus.metrics.export.enabled=true"})
@WithMockCluster(topics = "${topic:orders}", queues = 2)
@DirtiesContext
class ApplicationTest {
    @SpringBootConfiguration
    @EnableAutoConfiguration
    static class Shop {
        final BlockingQueue<String> billed = new LinkedBlockingQueue<>();
        final BlockingQueue<Order> cached = new LinkedBlockingQueue<>();

        @UllageListener(topic = "orders", group = "billing")
        void bill(String order) {
            billed.add(order);
        }

        @UllageListener(topic = "orders", group = "cache", options = {"model=broadcast", "instance_name=one"})
        void cache(Order order) {
            cached.add(order);
        }
    }

    @Autowired ApplicationContext context;
    @Autowired UllageTemplate template;
    @Autowired UllageListeners listeners;
    @Autowired MockCluster cluster;
    @Autowired MeterRegistry meters;
    @Autowired Shop shop;

    private String health() {
        Object health =
                invokeMethod(context.getBean("healthEndpoint"), "healthForPath", (Object) new String[] {"ullage"});
        return invokeMethod(health, "getStatus").toString();
    }

    private String scrape() {
        return invokeMethod(context.getBean("prometheusMeterRegistry"), "scrape");
    }

    @Test
    void itRunsOnTheMockWithMetersAndHealth() throws Exception {
        template.sendOrderly("orders", Order.of(1), "key");
        assertThat(next(shop.billed)).contains("\"orderId\":1");
        assertThat(next(shop.cached).orderId).isEqualTo(1);

        for (String group : new String[] {"billing", "cache"}) {
            waitUntil(() -> scrape().matches(
                    "(?s).*\nullage_consumer_acknowledged_messages_total\\{[^}]*group=\"" + group
                            + "\"[^}]*} 1\\.0\n.*"));
        }
        assertThat(scrape()).contains("\nullage_consumer_queue_lag_messages{",
                "\nullage_producer_stored_messages_total{")
                .containsPattern("\nullage_consumer_consume_latency_seconds_count\\{[^}]*} 1");

        waitUntil(() -> health().equals("UP"));
        cluster.stopNode("broker-a");
        waitUntil(() -> health().equals("OUT_OF_SERVICE"));
        cluster.startNode("broker-a");
        waitUntil(() -> health().equals("UP"));
        listeners.consumers().get("billing").beginClose(Duration.ZERO);
        waitUntil(() -> health().equals("DOWN"));
        listeners.stop();
        waitUntil(() -> meters.find("ullage.consumer.queue.lag.messages").tag("group", "billing").gauges().isEmpty());
    }
}
