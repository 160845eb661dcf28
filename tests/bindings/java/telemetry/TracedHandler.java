import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.ContextPropagators;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.trace.ReadableSpan;
import java.io.PrintStream;
import java.util.concurrent.CountDownLatch;
import org.ullage.Consumer;
import org.ullage.Outcome;
import org.ullage.Producer;
import org.ullage.opentelemetry.Spans;

/** Prints the span that it handles one message in, and sends a copy on: NAME_SERVERS GROUP TOPIC NEXT_TOPIC */
public final class TracedHandler {
    private TracedHandler() {}

    public static void main(String[] arguments) throws InterruptedException {
        // The jars that bring OpenTelemetry bring a provider of SLF4J too, which logs to standard output.
        PrintStream output = System.out;
        System.setOut(System.err);
        ContextPropagators propagators = ContextPropagators.create(W3CTraceContextPropagator.getInstance());
        OpenTelemetry telemetry = OpenTelemetrySdk.builder().setPropagators(propagators).build();
        CountDownLatch handled = new CountDownLatch(1);
        try (Producer producer = Producer.builder().nameServers(arguments[0]).set("send_timeout_ms", "30s")
                        .aroundSend(Spans.ofSends(telemetry)).build();
                Consumer consumer = Consumer.builder().nameServers(arguments[0]).group(arguments[1])
                        .set("from", "first").aroundListener(Spans.ofListeners(telemetry)).build()) {
            consumer.subscribe(arguments[2]);
            consumer.start(message -> {
                ReadableSpan span = (ReadableSpan) Span.current();
                producer.send(message.copyTo(arguments[3]).build());
                output.println(String.join(",", span.getName(), span.getSpanContext().getTraceId(),
                        span.getParentSpanContext().getSpanId()));
                handled.countDown();
                return Outcome.ACK;
            });
            handled.await();
        }
    }
}
