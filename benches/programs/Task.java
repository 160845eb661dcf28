import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/** One task of those that README.md describes, for either Java client. */
abstract class Task {
    interface Sender {
        void send(byte[] body) throws Exception;

        /** Ends in {@link Task#stored} or {@link Task#fail}. */
        void sendAsync(byte[] body) throws Exception;
    }

    /** One send, one transaction with no local work, or one request and its reply. */
    interface Call {
        void make(byte[] body) throws Exception;
    }

    static final int CALL_TIMEOUT_MS = 30_000;
    private static final OperatingSystemMXBean SYSTEM =
            ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    /** Those that the task has not taken for itself. */
    final Map<String, String> settings = new HashMap<>();
    final Deque<AutoCloseable> clients = new ArrayDeque<>();
    String topic;

    private final AtomicLong seen = new AtomicLong();
    private final AtomicLong checksum = new AtomicLong();
    private final AtomicLong bytes = new AtomicLong();
    private final CountDownLatch finished = new CountDownLatch(1);
    private int messages;
    private long[] delaysNs = new long[0];
    private volatile boolean began;
    private long firstUs;
    private long beganNs;
    private long beganCpuNs;

    /** Starts a consumer whose handler calls {@link #handled}. */
    abstract void consume() throws Exception;

    abstract Sender produce() throws Exception;

    abstract Call transactions() throws Exception;

    /** Also starts a consumer that answers each request with its own body. */
    abstract Call requests() throws Exception;

    static void serve(Supplier<Task> tasks) {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        PrintStream answers = System.out;
        System.setOut(System.err);
        try {
            for (String line; (line = input.readLine()) != null; ) {
                Task task = tasks.get();
                answers.println(task.run(line.split(" ")));
                input.readLine();
                for (AutoCloseable client : task.clients) {
                    client.close();
                }
                answers.println("{}");
            }
        } catch (Exception failure) {
            fail(failure);
        }
        System.exit(0);
    }

    static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    final boolean isTimed() {
        return delaysNs.length > 0;
    }

    final void arrived(byte[] body) {
        ByteBuffer stamp = ByteBuffer.wrap(body);
        delaysNs[stamp.getInt()] = System.nanoTime() - stamp.getLong();
    }

    final void handled(int count, long sum, long bodyBytes) {
        if (!began) {
            begin();
        }
        checksum.addAndGet(sum);
        bytes.addAndGet(bodyBytes);
        count(count);
    }

    final void stored() {
        count(1);
    }

    private void count(int more) {
        if (seen.addAndGet(more) >= messages) {
            finished.countDown();
        }
    }

    private synchronized void begin() {
        if (!began) {
            firstUs = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            beganCpuNs = SYSTEM.getProcessCpuTime();
            beganNs = System.nanoTime();
            began = true;
        }
    }

    private int take(String name) {
        return Integer.parseInt(settings.remove(name));
    }

    private String run(String[] words) throws Exception {
        for (int index = 1; index < words.length; index++) {
            String[] pair = words[index].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        topic = settings.remove("topics");
        messages = take("messages");
        if (words[0].equals("drain")) {
            consume();
        } else if (words[0].equals("send")) {
            send(new byte[take("size")]);
        } else if (words[0].equals("send_sync")) {
            call(new byte[take("size")], take("callers"), produce()::send);
        } else if (words[0].equals("transact")) {
            call(new byte[take("size")], take("callers"), transactions());
        } else if (words[0].equals("request")) {
            call(new byte[take("size")], take("callers"), requests());
        } else {
            time(take("size"), take("rate"));
        }
        finished.await();
        double seconds = (System.nanoTime() - beganNs) / 1e9;
        double cpuSeconds = (SYSTEM.getProcessCpuTime() - beganCpuNs) / 1e9;
        return String.format(
                "{\"messages\":%s,\"bytes\":%s,\"checksum\":%s,\"first_us\":%s,\"seconds\":%s,"
                        + "\"cpu_seconds\":%s,\"delays_ns\":%s}",
                seen, bytes, checksum, firstUs, seconds, cpuSeconds, Arrays.toString(delaysNs));
    }

    private void send(byte[] body) throws Exception {
        Sender sender = produce();
        sender.send(body);
        begin();
        for (int index = 0; index < messages; index++) {
            sender.sendAsync(body);
        }
    }

    private void call(byte[] body, int callers, Call call) throws Exception {
        call.make(body);
        begin();
        AtomicLong begun = new AtomicLong();
        for (int caller = 0; caller < callers; caller++) {
            new Thread(() -> {
                try {
                    while (begun.getAndIncrement() < messages) {
                        call.make(body);
                        count(1);
                    }
                } catch (Exception failure) {
                    fail(failure);
                }
            }).start();
        }
    }

    private void time(int size, int rate) throws Exception {
        delaysNs = new long[messages];
        consume();
        Sender sender = produce();
        long startNs = System.nanoTime();
        for (int index = 0; index < messages; index++) {
            LockSupport.parkNanos(startNs + index * 1_000_000_000L / rate - System.nanoTime());
            sender.send(ByteBuffer.allocate(size).putInt(index).putLong(System.nanoTime()).array());
        }
    }
}
