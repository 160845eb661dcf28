package shop;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.ullage.MessageQueue;
import org.ullage.MockCluster;
import org.ullage.spring.UllageAutoConfiguration;
import org.ullage.spring.UllageTemplate;

/** Gives each test a broker with a topic of one queue, and runs contexts that have only the starter. */
abstract class OnMock {
    static final Duration LONG = Duration.ofSeconds(60);

    final MockCluster cluster = MockCluster.builder().delayLevels(Duration.ofMillis(10)).start();
    final ApplicationContextRunner runner = starterAlone().withPropertyValues(properties());

    static ApplicationContextRunner starterAlone() {
        return new ApplicationContextRunner().withConfiguration(AutoConfigurations.of(UllageAutoConfiguration.class));
    }

    final String[] properties() {
        return new String[] {"ullage.name-servers=" + cluster.nameServers(), "ullage.client-ip=127.0.0.1",
            "ullage.from=first", "ullage.retry-pause-ms=10", "ullage.send-timeout-ms=60s"};
    }

    @BeforeEach
    final void createTopic() {
        cluster.createTopic("orders", 1);
    }

    @AfterEach
    final void stopCluster() {
        cluster.close();
    }

    final long committed() {
        return cluster.committedOffset("billing", new MessageQueue("orders", "broker-a", 0)).orElse(-1);
    }

    static UllageTemplate template(ApplicationContext context) {
        return context.getBean(UllageTemplate.class);
    }

    static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
        T next = queue.poll(LONG.getSeconds(), TimeUnit.SECONDS);
        assertThat(next).as("the next call of the listener").isNotNull();
        return next;
    }

    static void waitUntil(Callable<Boolean> condition) throws Exception {
        long end = System.nanoTime() + LONG.toNanos();
        while (!condition.call()) {
            assertThat(System.nanoTime() - end).as("gave up waiting").isNegative();
            Thread.sleep(10);
        }
    }
}
