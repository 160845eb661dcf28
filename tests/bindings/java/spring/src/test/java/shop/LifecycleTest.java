package shop;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.springframework.boot.LazyInitializationBeanFactoryPostProcessor;
import org.ullage.Consumer;
import org.ullage.spring.UllageListener;
import org.ullage.spring.UllageListeners;
import org.ullage.spring.UllageTemplate;

class LifecycleTest extends OnMock {
    static class Slow {
        final BlockingQueue<String> begun = new LinkedBlockingQueue<>();
        final CountDownLatch mayEnd = new CountDownLatch(1);
        final UllageTemplate template;

        Slow(UllageTemplate template) {
            this.template = template;
        }

        @UllageListener(topic = "orders", group = "billing")
        void bill(String order) throws InterruptedException {
            begun.add(order);
            mayEnd.await();
            template.send("bills", order);
        }
    }

    private static boolean isKeptAlive() {
        return Thread.getAllStackTraces().keySet().stream()
                .anyMatch(thread -> !thread.isDaemon() && thread.getName().equals("ullage-listener-billing"));
    }

    @Test
    void aCloseWaitsForAListenerThatStillSendsAndThenLetsTheProcessGo() throws Exception {
        cluster.createTopic("bills", 1);
        runner.withBean(Slow.class).run(context -> {
            Slow slow = context.getBean(Slow.class);
            Consumer consumer = context.getBean(UllageListeners.class).consumers().get("billing");
            template(context).send("orders", "order");
            next(slow.begun);
            assertThat(isKeptAlive()).isTrue();
            CompletableFuture<Void> closed = CompletableFuture.runAsync(context::close);
            waitUntil(() -> consumer.stats().contains("\"closing\""));
            slow.mayEnd.countDown();
            closed.get();
        });
        assertThat(committed()).isEqualTo(1);
        assertThat(cluster.messageCount("bills")).isEqualTo(1);
        waitUntil(() -> !isKeptAlive());
    }

    @Test
    void aListenerThatHangsIsLeftAfterTheTimeoutAndItsMessageComesAgain() {
        cluster.createTopic("bills", 1);
        runner.withBean(Slow.class).withPropertyValues("ullage.shutdown-timeout=300ms").run(context -> {
            Slow slow = context.getBean(Slow.class);
            template(context).send("orders", "order");
            next(slow.begun);
            context.stop();
            assertThat(committed()).isLessThan(1);
            context.start();
            assertThat(next(slow.begun)).isEqualTo("order");
            slow.mayEnd.countDown();
        });
    }

    @Test
    void lazyBeansListenToo() {
        cluster.createTopic("bills", 1);
        runner.withBean(Slow.class).withBean(LazyInitializationBeanFactoryPostProcessor.class).run(context -> {
            assertThat(context.getBean(UllageListeners.class).consumers()).containsOnlyKeys("billing");
        });
    }
}
