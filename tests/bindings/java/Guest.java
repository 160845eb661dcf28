import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.ullage.Admin;
import org.ullage.Consumer;
import org.ullage.ErrorCode;
import org.ullage.Library;
import org.ullage.Message;
import org.ullage.MessageQueue;
import org.ullage.MockCluster;
import org.ullage.Outcome;
import org.ullage.OutgoingMessage;
import org.ullage.Producer;
import org.ullage.SendResult;
import org.ullage.UllageException;

/** Treats the library as a careless host would, on a mock. It runs the method that its argument names. */
public final class Guest {
    private static final Duration LONG = Duration.ofSeconds(60);
    private static final OutgoingMessage ORDER = OutgoingMessage.of("orders", "order");
    /** What must not be collected while a case runs. */
    private static final List<Object> KEPT = new ArrayList<>();

    private final MockCluster cluster = MockCluster.builder().start();
    private final Producer producer = newProducer();

    private Guest() {
        cluster.createTopic("orders", 1);
        KEPT.add(this);
    }

    public static void main(String[] args) throws Exception {
        Guest.class.getDeclaredMethod(args[0]).invoke(new Guest());
        System.out.println("done");
    }

    private Producer newProducer() {
        return Producer.builder().nameServers(cluster.nameServers()).set("send_timeout_ms", LONG).build();
    }

    private Consumer.Builder builder() {
        return Consumer.builder().nameServers(cluster.nameServers()).group("billing")
                .set("from", "first").set("client_ip", "127.0.0.1").set("commit_interval_ms", "10min");
    }

    private Consumer subscribed() {
        Consumer consumer = builder().build();
        consumer.subscribe("orders");
        return consumer;
    }

    private long committed() {
        return cluster.committedOffset("billing", new MessageQueue("orders", "broker-a", 0)).orElse(-1);
    }

    private Message sendAndAcknowledge(Consumer consumer) throws InterruptedException {
        String id = producer.send(ORDER).id();
        Message message = consumer.poll(LONG).get(0);
        Checks.equal(id, message.id());
        consumer.settle(message, Outcome.ACK);
        return message;
    }

    private static long entries(String directory) throws Exception {
        try (Stream<Path> entries = Files.list(Paths.get(directory))) {
            return entries.count();
        }
    }

    private static <T> WeakReference<T> forget(T object, java.util.function.Consumer<T> lastUse) {
        lastUse.accept(object);
        return new WeakReference<>(object);
    }

    private static void collectUntil(Callable<Boolean> condition, String what) throws Exception {
        Checks.waitUntil(() -> {
            System.gc();
            Thread.sleep(50);
            return condition.call();
        }, what);
    }

    void roundTrip() throws Exception {
        try (Consumer consumer = subscribed()) {
            sendAndAcknowledge(consumer);
        }
        Checks.equal(1L, committed());
    }

    void forkWithLiveHandles() throws Exception {
        try (Consumer consumer = subscribed()) {
            sendAndAcknowledge(consumer);
            Process child = new ProcessBuilder("ls", "-l", "/proc/self/fd").start();
            BufferedReader output = new BufferedReader(new InputStreamReader(child.getInputStream()));
            String descriptors = output.lines().collect(Collectors.joining());
            Checks.equal(0, child.waitFor());
            Checks.check(descriptors.contains("pipe:") && !descriptors.contains("socket:"), descriptors);
            sendAndAcknowledge(consumer);
        }
        Checks.equal(2L, committed());
    }

    /** Leaves a listener that never returns, one that never rests, and sends in flight. */
    void returnWithoutClose() throws Exception {
        CountDownLatch busy = new CountDownLatch(100);
        subscribed().start(message -> {
            if (message.offset() == 0) {
                Thread.sleep(Long.MAX_VALUE);
            }
            producer.sendAsync(ORDER);
            busy.countDown();
            return Outcome.ACK;
        });
        producer.sendBatch(Arrays.asList(ORDER, ORDER, ORDER));
        busy.await();
    }

    void exitWithoutClose() throws Exception {
        returnWithoutClose();
        System.out.println("done");
        System.exit(0);
    }

    void closeFromAShutdownHook() throws Exception {
        Consumer consumer = subscribed();
        sendAndAcknowledge(consumer);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            consumer.close();
            System.out.println(committed() == 1 ? "done" : "not committed");
        }));
        System.exit(0);
    }

    void collectAPolledConsumer() throws Exception {
        sendAndAcknowledge(subscribed());
        collectUntil(() -> committed() == 1, "the last commit");
        // Its thread of events has the same name.
        producer.close();
        Checks.waitUntil(
                () -> Thread.getAllStackTraces().keySet().stream().noneMatch(it ->
                        it.getName().equals("ullage-events")),
                "the end of its thread");
    }

    void collectAroundAListener() throws Exception {
        CountDownLatch handled = new CountDownLatch(1);
        WeakReference<Consumer> consumer = forget(subscribed(), it -> it.start(message -> {
            handled.countDown();
            return Outcome.ACK;
        }));
        System.gc();
        producer.send(ORDER);
        handled.await();
        consumer.get().close();
        collectUntil(() -> consumer.get() == null, "the closed consumer to be collected");
    }

    void collectAProducerWithASendInFlight() throws Exception {
        cluster.freezeNode("broker-a");
        List<CompletableFuture<SendResult>> futures = new ArrayList<>();
        WeakReference<Producer> dropped = forget(newProducer(), it -> futures.add(it.sendAsync(ORDER)));
        collectUntil(() -> dropped.get() == null, "the producer to be collected");
        cluster.startNode("broker-a");
        Checks.equal(SendResult.Status.OK, futures.get(0).get().status());
    }

    void closeFromListeners() throws Exception {
        producer.send(ORDER);
        Consumer consumer = subscribed();
        consumer.start(message -> {
            consumer.close(LONG);
            return Outcome.ACK;
        });
        consumer.awaitClosed();
        consumer.close();
        Checks.equal(1L, committed());

        CompletableFuture<Consumer> watched = new CompletableFuture<>();
        watched.complete(builder().onEvent(event -> watched.join().close(LONG)).build());
        watched.get().subscribe("orders");
        watched.get().awaitClosed();
        watched.get().close();
    }

    void closeDuringABlockedPoll() throws Exception {
        Consumer consumer = subscribed();
        FutureTask<?> poll =
                new FutureTask<>(() -> Checks.fails(ErrorCode.CLOSED, () -> consumer.poll(Duration.ofDays(1))));
        Thread thread = new Thread(poll);
        thread.start();
        Checks.waitUntil(() -> Arrays.asList(thread.getStackTrace()).toString().contains("consumerPoll"), "the poll");
        consumer.close();
        poll.get();
    }

    void useAMessageAfterItsConsumer() throws Exception {
        Consumer consumer = subscribed();
        Message message = sendAndAcknowledge(consumer);
        consumer.close();
        System.gc();
        Checks.equal("order", message.bodyText());
        Checks.fails(ErrorCode.CLOSED, () -> consumer.settle(message, Outcome.ACK));
        try (Consumer other = subscribed()) {
            Checks.check(!other.settle(message, Outcome.ACK), "another consumer took the outcome");
        }
    }

    /** Each kind of handle is closed by two threads while two more use it, and leaves no descriptor. */
    void closeAmidCalls() throws Exception {
        long descriptors = 0;
        for (int round = 0; round <= 15; round++) {
            MockCluster mock = MockCluster.builder().start();
            race(mock, mock::nameServers);
            Admin admin = Admin.builder().nameServers(cluster.nameServers()).build();
            race(admin, () -> admin.route("orders"));
            Producer sender = newProducer();
            race(sender, () -> sender.sendAsync(ORDER) + sender.stats() + sender.queues("orders"));
            Consumer consumer = builder().build();
            race(consumer, () -> consumer.poll(Duration.ZERO) + consumer.stats());
            descriptors = round == 0 ? entries("/proc/self/fd") : descriptors;
        }
        long atFirst = descriptors;
        Checks.waitUntil(() -> entries("/proc/self/fd") <= atFirst, "descriptors to be closed");
    }

    private static void race(AutoCloseable resource, Callable<?> use) throws Exception {
        CountDownLatch inUse = new CountDownLatch(2);
        Callable<UllageException> user = () -> Checks.fails(ErrorCode.CLOSED, () -> {
            while (use.call() != null) {
                inUse.countDown();
            }
        });
        Callable<UllageException> closer = () -> {
            inUse.await();
            resource.close();
            return null;
        };
        List<FutureTask<?>> tasks = new ArrayList<>();
        for (Callable<UllageException> work : Arrays.asList(user, user, closer, closer)) {
            FutureTask<?> task = new FutureTask<>(work);
            new Thread(task).start();
            tasks.add(task);
        }
        for (FutureTask<?> task : tasks) {
            task.get();
        }
    }

    void pollWithAFullHeap() throws Exception {
        int size = (int) (Runtime.getRuntime().maxMemory() / 3);
        try (Producer sender = Producer.builder().nameServers(cluster.nameServers())
                .set("message_max_bytes", size).set("send_timeout_ms", LONG).build()) {
            sender.send(OutgoingMessage.of("orders", new byte[size]));
        }
        try (Consumer consumer = subscribed()) {
            List<byte[]> ballast = new ArrayList<>();
            KEPT.add(ballast);
            while (ballast.size() < 22) {
                ballast.add(new byte[size / 10]);
            }
            try {
                consumer.poll(LONG);
                throw new AssertionError("the message fitted");
            } catch (OutOfMemoryError e) {
                ballast.clear();
            }
            Message message = consumer.poll(LONG).get(0);
            Checks.equal(Arrays.asList(size, 1), Arrays.asList(message.bodyBuffer().remaining(), message.attempt()));
            consumer.settle(message, Outcome.ACK);
        }
    }

    void twoClusters() throws Exception {
        Guest other = new Guest();
        try (Consumer here = subscribed(); Consumer there = other.subscribed()) {
            sendAndAcknowledge(here);
            other.sendAndAcknowledge(there);
            sendAndAcknowledge(here);
        }
        Checks.equal(Arrays.asList(2L, 1L), Arrays.asList(committed(), other.committed()));
    }

    /** As two applications in one server have it. */
    void twoClassLoaders() throws Exception {
        URL[] path = {location(Library.class), location(Guest.class)};
        try (URLClassLoader loader = new URLClassLoader(path, ClassLoader.getSystemClassLoader().getParent())) {
            Checks.check(loader.loadClass(Library.class.getName()) != Library.class, "the loaders share the library");
            loader.loadClass("Guest").getMethod("failAndRecover").invoke(null);
        }
        failAndRecover();
    }

    public static void failAndRecover() throws Exception {
        Checks.fails(ErrorCode.INVALID_OPTION, () -> Producer.builder().build());
        new Guest().roundTrip();
    }

    private static URL location(Class<?> loaded) {
        return loaded.getProtectionDomain().getCodeSource().getLocation();
    }

    /** Leaves a warning in the log. */
    void failInAListener() throws Exception {
        producer.send(ORDER);
        CountDownLatch called = new CountDownLatch(1);
        try (Consumer consumer = subscribed()) {
            consumer.start(message -> {
                called.countDown();
                throw new IllegalStateException("a careless listener");
            });
            called.await();
        }
    }

    void broadcastWithoutAHome() throws Exception {
        String why = Checks.fails(ErrorCode.IO, () -> builder().set("model", "broadcast").build()).getMessage();
        Checks.check(why.contains(System.getenv("HOME")), why);
    }
}
