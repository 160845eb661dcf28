package shop;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.context.ApplicationContext;
import org.springframework.scheduling.annotation.Async;
import org.ullage.Message;
import org.ullage.Outcome;
import org.ullage.spring.PayloadConverter;
import org.ullage.spring.UllageListener;
import org.ullage.spring.UllageListeners;

class ListenerTest extends OnMock {
    abstract static class Recorder {
        final BlockingQueue<Object> calls = new LinkedBlockingQueue<>();
    }

    private static Object nextCall(ApplicationContext context) throws InterruptedException {
        return next(context.getBean(Recorder.class).calls);
    }

    static class Tagged extends Recorder {
        @UllageListener(topic = "orders", group = "billing", tags = "paid || refunded")
        private void bill(Message message, Order order) {
            calls.add(Arrays.asList(order.orderId, message.tags().get(), message.keys(), message.bodyText()));
        }
    }

    @Test
    void jsonGoesBothWaysAndTagsFilter() {
        runner.withBean(Tagged.class).run(context -> {
            template(context).send("orders:placed", Order.of(1));
            template(context).send("orders:paid", Order.of(2), message -> message.keys("two"));
            assertThat(nextCall(context)).isEqualTo(Arrays.asList(
                    2, "paid", Arrays.asList("two"), "{\"orderId\":2,\"placedAt\":\"2026-01-31T08:00:00Z\"}"));
            template(context).sendAsync("orders:refunded", "{\"orderId\":3,\"addedLater\":true}").get();
            assertThat((List<?>) nextCall(context)).first().isEqualTo(3);
        });
        assertThat(committed()).isEqualTo(3);
    }

    /** On Boot 3 these tests have Jackson 3 too, as when a library brings it. */
    @Test
    void theJacksonIsBootsOwn() {
        String expected = System.getProperty("boot.version").matches("[23]\\..*") ? "Jackson2" : "Jackson3";
        runner.run(context ->
                assertThat(context.getBean(PayloadConverter.class).getClass().getSimpleName()).startsWith(expected));
    }

    @Test
    void aDestinationMayEndWithItsColon() {
        runner.run(context -> template(context).send("orders:", "order"));
        assertThat(cluster.sent("orders").get(0).tags()).isEmpty();
    }

    abstract static class Generic<T> extends Recorder {
        @UllageListener(topic = {"orders", "refunds"}, group = "billing", sql = "city = 'Bern'")
        void bill(List<T> array) {
            calls.add(array.get(0));
        }
    }

    static class OfOrders extends Generic<Order> {}

    @Test
    void aListWithoutABatchSizeIsOneMessagesArray() {
        cluster.createTopic("refunds", 1);
        runner.withBean(OfOrders.class).run(context -> {
            template(context).send("refunds", Arrays.asList(Order.of(1)), message -> message.property("city", "Rome"));
            template(context).send("refunds", Arrays.asList(Order.of(2)), message -> message.property("city", "Bern"));
            assertThat(((Order) nextCall(context)).orderId).isEqualTo(2);
        });
    }

    static class Failing extends Recorder {
        @UllageListener(topic = "orders", group = "billing")
        Outcome bill(Message message) throws Exception {
            calls.add(message.attempt());
            if (message.attempt() == 1) {
                throw new Exception("the first attempt fails");
            }
            return message.attempt() == 2 ? null : Outcome.DEAD_LETTER;
        }
    }

    @Test
    void aFailureIsRetriedAndAnOutcomeCounts() {
        runner.withBean(Failing.class).run(context -> {
            template(context).sendOneWay("orders", new byte[] {1});
            waitUntil(() -> cluster.messageCount("%DLQ%billing") == 1);
            assertThat(context.getBean(Failing.class).calls).containsExactly(1, 2, 3);
        });
    }

    static class Batches extends Recorder {
        @UllageListener(topic = "orders", group = "billing", batchSize = "4", ordering = "${ordering}",
                options = {"max_retries=1", "batch_wait_ms=200"})
        void bill(List<Order> orders, List<Message> messages) {
            assertThat(messages).hasSameSizeAs(orders);
            calls.add(orders.stream().map(order -> order.orderId).collect(Collectors.toList()));
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {"none | [[1, 2, 4]]", "queue | [[1, 2], [4]]"})
    void anUnreadableMessageFailsAloneAndInOrderIsNotPassed(String ordering, String batches) {
        runner.withBean(Batches.class).withPropertyValues("ordering=" + ordering, "ullage.auto-startup=false")
                .run(context -> {
                    template(context).sendBatch("orders", Arrays.asList(Order.of(1), Order.of(2), "{", Order.of(4)));
                    context.getBean(UllageListeners.class).start();
                    waitUntil(() -> committed() == 4 && cluster.messageCount("%DLQ%billing") == 1);
                    assertThat(new ArrayList<>(context.getBean(Batches.class).calls)).hasToString(batches);
                });
    }

    static class Replying {
        @UllageListener(topic = "orders", group = "billing", replies = true)
        Order next(int id) {
            return Order.of(id + 1);
        }
    }

    @Test
    void whatIsReturnedCanBeTheReply() {
        runner.withBean(Replying.class).run(context ->
                assertThat(template(context).request("orders", 6, Order.class, LONG).orderId).isEqualTo(7));
    }

    static class ReturnsAFuture {
        @UllageListener(topic = "orders", group = "billing")
        CompletableFuture<Void> bill(Order order) {
            return null;
        }
    }

    static class IsAsync {
        @Async
        @UllageListener(topic = "orders", group = "billing")
        void bill(Order order) {}
    }

    static class ReturnsABoolean {
        @UllageListener(topic = "orders", group = "billing")
        boolean bill(Order order) {
            return false;
        }
    }

    static class TakesTwoPayloads {
        @UllageListener(topic = "orders", group = "billing")
        void bill(Order order, String text) {}
    }

    static class LacksABatchSize {
        @UllageListener(topic = "orders", group = "billing")
        void bill(List<Message> batch) {}
    }

    static class LacksAList {
        @UllageListener(topic = "orders", group = "billing", batchSize = "2")
        void bill(Order order) {}
    }

    static class HasAWrongOption {
        @UllageListener(topic = "orders", group = "billing", options = "max_retrys=1")
        void bill(Order order) {}
    }

    static class HasAWrongTopic {
        @UllageListener(topic = "orders:paid", group = "billing")
        void bill(Order order) {}
    }

    static class SharesAGroup {
        @UllageListener(topic = "orders", group = "billing")
        void bill(Order order) {}

        @UllageListener(topic = "refunds", group = "billing")
        void refund(Order order) {}
    }

    @ParameterizedTest
    @CsvSource({"ReturnsAFuture, asynchronous", "IsAsync, asynchronous", "ReturnsABoolean, void or an Outcome",
        "TakesTwoPayloads, must take a payload", "LacksABatchSize, needs a batchSize", "LacksAList, List<T>",
        "HasAWrongOption, max_retries", "HasAWrongTopic, orders:paid", "SharesAGroup, subscribe alike"})
    void aWrongListenerStopsTheStartAndIsNamed(String name, String error) throws Exception {
        runner.withBean(Class.forName("shop.ListenerTest$" + name)).run(context ->
                assertThat(context).getFailure().hasStackTraceContaining(name + ".bill")
                        .hasStackTraceContaining(error));
    }
}
