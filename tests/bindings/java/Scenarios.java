import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.ullage.Admin;
import org.ullage.Consumer;
import org.ullage.ErrorCode;
import org.ullage.Event;
import org.ullage.Message;
import org.ullage.MessageQueue;
import org.ullage.Outcome;
import org.ullage.OutgoingMessage;
import org.ullage.Position;
import org.ullage.Producer;
import org.ullage.SendResult;

/** The scenarios of ../README.md. */
final class Scenarios {
    private static final byte[] SAMPLE_BODY = {0, 1, 2, (byte) 0xff, 0};
    private static final String CITY = "Zürich 𝄞";
    private static final Duration POLL = Duration.ofMillis(200);

    private final String nameServers;
    /** Of the topic and of the group. */
    private final String name;

    Scenarios(String nameServers, String name) {
        this.nameServers = nameServers;
        this.name = name;
    }

    void play(String scenario) throws Exception {
        switch (scenario) {
            case "send": send(); break;
            case "send_async": sendAsync(); break;
            case "fields": fields(); break;
            case "poll": poll(); break;
            case "ordered_handler": orderedHandler(); break;
            case "retry": retry(); break;
            case "dead_letter": deadLetter(); break;
            case "filter": filter(); break;
            case "control": control(); break;
            case "events": events(); break;
            case "errors": errors(); break;
            case "admin": admin(); break;
            default: throw new AssertionError("no such scenario");
        }
    }

    private Producer producer() {
        return Producer.builder().nameServers(nameServers).set("send_timeout_ms", Duration.ofSeconds(30)).build();
    }

    private Consumer.Builder consumer() {
        return Consumer.builder().nameServers(nameServers).group(name).set("from", "first")
                .set("client_ip", "127.0.0.1");
    }

    private MessageQueue sampleQueue() {
        return new MessageQueue(name, "broker-b", 1);
    }

    private static int number(Message message) {
        return Integer.parseInt(message.bodyText().substring("message-".length()));
    }

    private static List<Integer> numbers(IntPredicate filter) {
        return IntStream.range(0, 20).filter(filter).boxed().collect(Collectors.toList());
    }

    private static void expect(IntPredicate filter, List<Message> messages) {
        Checks.equal(numbers(filter), messages.stream().map(Scenarios::number).sorted().collect(Collectors.toList()));
    }

    private static List<Message> take(Consumer consumer, int count, Function<Message, Outcome> judge) throws Exception {
        List<Message> taken = new ArrayList<>();
        Checks.waitUntil(() -> {
            for (Message message : consumer.poll(POLL)) {
                Checks.check(consumer.settle(message, judge.apply(message)), "the outcome did not count");
                taken.add(message);
            }
            return taken.size() >= count;
        }, count + " messages");
        return taken;
    }

    private static List<Message> acknowledge(Consumer consumer, int count) throws Exception {
        return take(consumer, count, message -> Outcome.ACK);
    }

    private void send() throws Exception {
        try (Producer producer = producer()) {
            SendResult result = producer.send(OutgoingMessage.builder(name, SAMPLE_BODY)
                    .tags("paid").keys("order-1", "order-2").property("city", CITY).queue(sampleQueue()).build());
            Checks.equal(SendResult.Status.OK, result.status());
            Checks.equal(sampleQueue(), result.queue());
            Checks.equal(0L, result.offset());
            Checks.check(!result.id().isEmpty(), "the result has no id");
            List<OutgoingMessage> batch =
                    IntStream.range(0, 3).mapToObj(n ->
                            OutgoingMessage.of(name, "batch-" + n)).collect(Collectors.toList());
            Checks.equal(3, producer.sendBatch(batch).size());
        }
    }

    private void sendAsync() throws Exception {
        try (Producer producer = producer()) {
            List<CompletableFuture<SendResult>> futures = new ArrayList<>();
            for (int n = 0; n < 200; n++) {
                futures.add(producer.sendAsync(OutgoingMessage.builder(name, "async-" + n).shardingKey("key-" + n % 5)
                        .build()));
            }
            for (CompletableFuture<SendResult> future : futures) {
                Checks.equal(SendResult.Status.OK, future.get(60, TimeUnit.SECONDS).status());
            }
        }
    }

    private void fields() throws Exception {
        try (Consumer consumer = consumer().build()) {
            consumer.subscribe(name);
            Message message = acknowledge(consumer, 1).get(0);
            Checks.equal(Arrays.toString(SAMPLE_BODY), Arrays.toString(message.body()));
            Checks.equal(Optional.of("paid"), message.tags());
            Checks.equal(Arrays.asList("order-1", "order-2"), message.keys());
            Checks.equal(Optional.of(CITY), message.property("city"));
            Checks.equal(name, message.topic());
            Checks.equal(sampleQueue(), message.queue());
            Checks.equal(0L, message.offset());
            Checks.equal(1, message.attempt());
            Checks.equal("SAMPLE", message.id());
            Checks.check(message.bornAt().isAfter(Instant.EPOCH), "it has no time of birth");
            Checks.check(message.storedAt().isAfter(Instant.EPOCH), "it has no time of storing");
        }
    }

    private void poll() throws Exception {
        List<Message> taken = new ArrayList<>();
        try (Consumer consumer = consumer().set("batch_size", 8).build()) {
            consumer.subscribe(name);
            Checks.waitUntil(() -> {
                List<Message> batch = consumer.poll(POLL);
                Checks.check(batch.size() <= 8, "a batch has " + batch.size());
                Checks.equal(batch.size(), consumer.settle(batch, Outcome.ACK));
                taken.addAll(batch);
                return taken.size() >= 20;
            }, "20 messages");
        }
        expect(n -> true, taken);
    }

    private void orderedHandler() throws Exception {
        List<Message> handled = new CopyOnWriteArrayList<>();
        ExecutorService executor = Executors.newFixedThreadPool(4);
        try (Consumer consumer = consumer().set("ordering", "queue").set("concurrency", 4).build()) {
            consumer.subscribe(name);
            consumer.start(message -> {
                handled.add(message);
                return Outcome.ACK;
            }, executor);
            Checks.waitUntil(() -> handled.size() >= 20, "20 messages");
        } finally {
            executor.shutdown();
        }
        for (int queue : Arrays.asList(0, 1, 2, 3)) {
            Checks.equal(
                    numbers(n -> n % 4 == queue),
                    handled.stream().map(Scenarios::number).filter(n -> n % 4 == queue).collect(Collectors.toList()));
        }
    }

    private void retry() throws Exception {
        List<Message> handled = new CopyOnWriteArrayList<>();
        try (Consumer consumer = consumer().build()) {
            consumer.subscribe(name);
            consumer.start(message -> {
                if (number(message) == 7 && message.attempt() == 1) {
                    throw new IllegalStateException("the first attempt fails");
                }
                handled.add(message);
                return Outcome.ACK;
            });
            Checks.waitUntil(() -> handled.size() >= 20, "20 messages");
        }
        expect(n -> true, handled);
        for (Message message : handled) {
            Checks.equal(number(message) == 7 ? 2 : 1, message.attempt());
            Checks.equal(name, message.topic());
        }
    }

    private void deadLetter() throws Exception {
        try (Consumer consumer = consumer().build()) {
            consumer.subscribe(name);
            expect(n -> true, take(consumer, 20, message -> number(message) == 3 ? Outcome.DEAD_LETTER : Outcome.ACK));
        }
    }

    private void filter() throws Exception {
        try (Consumer consumer = consumer().build()) {
            consumer.subscribe(name, "odd");
            expect(n -> n % 2 == 1, acknowledge(consumer, 10));
            Checks.equal(Collections.emptyList(), consumer.poll(POLL));
        }
    }

    private void control() throws Exception {
        try (Consumer consumer = consumer().build()) {
            consumer.pause();
            consumer.subscribe(name);
            Checks.waitUntil(() -> ofTopic(consumer.assignment()).size() == 4, "four queues");
            Checks.equal(Collections.emptyList(), consumer.poll(POLL));
            consumer.setQueueMaxMessages(5);
            Checks.fails(ErrorCode.INVALID_OPTION, () -> consumer.setQueueMaxMessages(0));
            Checks.equal("5", consumer.get("queue_max_messages"));
            consumer.resume();
            expect(n -> true, acknowledge(consumer, 20));
            consumer.seek(name, Position.FIRST);
            expect(n -> true, acknowledge(consumer, 20));
            Checks.check(consumer.stats().contains('"' + name + '"'), "the statistics do not name the topic");
        }
    }

    private List<MessageQueue> ofTopic(List<MessageQueue> queues) {
        return queues.stream().filter(queue -> queue.topic().equals(name)).collect(Collectors.toList());
    }

    private void events() throws Exception {
        Set<MessageQueue> assigned = ConcurrentHashMap.newKeySet();
        Set<MessageQueue> revoked = ConcurrentHashMap.newKeySet();
        Consumer.Builder builder = consumer().onEvent(event -> {
            if (event.kind() == Event.Kind.ASSIGNED) {
                assigned.addAll(ofTopic(event.queues()));
            } else if (event.kind() == Event.Kind.REVOKED) {
                revoked.addAll(ofTopic(event.queues()));
            }
        });
        try (Consumer consumer = builder.build()) {
            consumer.startBatches(messages -> Outcome.ACK);
            consumer.subscribe(name);
            Checks.waitUntil(() -> assigned.size() == 4, "four assigned queues");
            consumer.unsubscribe(name);
            Checks.waitUntil(() -> revoked.equals(assigned), "four revoked queues");
        }
    }

    private void errors() throws Exception {
        String text = Checks.fails(ErrorCode.INVALID_OPTION, () ->
                consumer().set("queue_max_mesages", 5).build()).getMessage();
        Checks.check(text.contains("queue_max_messages"), text);
        OutgoingMessage message = OutgoingMessage.of(name, "lost");
        Producer producer = producer();
        try (Producer open = producer) {
            Checks.fails(ErrorCode.TOPIC_NOT_FOUND, () -> open.send(message));
        }
        Checks.fails(ErrorCode.CLOSED, () -> producer.send(message));
    }

    private void admin() throws Exception {
        try (Admin admin = Admin.builder().nameServers(nameServers).set("request_timeout_ms", "30s").build()) {
            admin.createTopic(name, 3);
            String route = admin.route(name);
            Checks.check(route.contains("\"broker-a\"") && route.contains("\"broker-b\""), route);
        }
    }
}
