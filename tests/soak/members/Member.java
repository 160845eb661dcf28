import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.logging.LogManager;
import org.ullage.Consumer;
import org.ullage.Message;
import org.ullage.MessageQueue;
import org.ullage.Outcome;

/** A member of the fault run: Member TOPIC OPTION=VALUE... tests/soak/programs.py says what it does. */
public final class Member {
    private static final OutputStream LOG = new FileOutputStream(FileDescriptor.out);

    private Member() {}

    public static void main(String[] arguments) throws IOException {
        // Events are written below, and the binding's own log would repeat them.
        LogManager.getLogManager().reset();
        Consumer.Builder builder = Consumer.builder().onEvent(event -> System.err.println(nowUs() + " " + event.text()));
        Arrays.stream(arguments).skip(1).map(it -> it.split("=", 2)).forEach(pair -> builder.set(pair[0], pair[1]));
        Consumer consumer = builder.build();
        consumer.start(Member::handle);
        consumer.subscribe(arguments[0]);
        log("{\"event\":\"started\"}");
        System.in.transferTo(OutputStream.nullOutputStream());
        consumer.close(Duration.ofSeconds(60));
    }

    private static Outcome handle(Message message) throws IOException, InterruptedException {
        long startUs = nowUs();
        String keys = message.keys().get(0);
        MessageQueue queue = message.queue();
        boolean fails = message.attempt() == 1 && keys.endsWith("00");
        Thread.sleep(5);
        log("{\"event\":\"message\",\"start_us\":" + startUs + ",\"end_us\":" + nowUs()
                + ",\"topic\":\"" + queue.topic() + "\",\"broker\":\"" + queue.broker() + "\",\"queue\":" + queue.id()
                + ",\"offset\":" + message.offset() + ",\"keys\":\"" + keys
                + "\",\"outcome\":\"" + (fails ? "Retry" : "Ack") + "\"}");
        return fails ? Outcome.RETRY : Outcome.ACK;
    }

    private static synchronized void log(String line) throws IOException {
        LOG.write((line + "\n").getBytes(StandardCharsets.UTF_8));
    }

    private static long nowUs() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
