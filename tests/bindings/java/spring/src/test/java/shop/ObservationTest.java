package shop;

import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.transport.ReceiverContext;
import io.micrometer.observation.transport.SenderContext;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.ullage.Message;
import org.ullage.spring.UllageListener;

class ObservationTest extends OnMock {
    /** Carries a trace as Micrometer's tracing does. */
    static class Tracer implements ObservationHandler<Observation.Context> {
        final BlockingQueue<Observation.Context> sends = new LinkedBlockingQueue<>();
        final BlockingQueue<Observation.Context> calls = new LinkedBlockingQueue<>();

        @Override
        public boolean supportsContext(Observation.Context context) {
            return true;
        }

        @Override
        @SuppressWarnings("unchecked")
        public void onStart(Observation.Context context) {
            if (context instanceof SenderContext) {
                SenderContext<Object> sender = (SenderContext<Object>) context;
                sender.getSetter().set(sender.getCarrier(), "traceparent", "trace-1");
                sender.getSetter().set(sender.getCarrier(), "tracestate", "");
            } else {
                ReceiverContext<Object> receiver = (ReceiverContext<Object>) context;
                context.put("trace", receiver.getGetter().get(receiver.getCarrier(), "traceparent"));
            }
        }

        @Override
        public void onStop(Observation.Context context) {
            (context instanceof SenderContext ? sends : calls).add(context);
        }
    }

    static class Billing {
        final ObservationRegistry registry;

        Billing(ObservationRegistry registry) {
            this.registry = registry;
        }

        @UllageListener(topic = "orders", group = "billing")
        void bill(Message message) {
            registry.getCurrentObservation().highCardinalityKeyValue("seen", "inside");
            if (message.attempt() == 1) {
                throw new IllegalStateException("the first attempt fails");
            }
        }
    }

    @Test
    void aTraceGoesFromTheSendToEachAttempt() {
        Tracer tracer = new Tracer();
        ObservationRegistry registry = ObservationRegistry.create();
        registry.observationConfig().observationHandler(tracer);
        runner.withBean(ObservationRegistry.class, () -> registry).withBean(Billing.class).run(context -> {
            String id = template(context).send("orders", "order").id();
            Observation.Context send = next(tracer.sends);
            assertThat(send.getContextualName()).isEqualTo("send orders");
            assertThat(send.getHighCardinalityKeyValue("messaging.message.id").getValue()).isEqualTo(id);
            for (String outcome : new String[] {"RETRY", "ACK"}) {
                Observation.Context call = next(tracer.calls);
                assertThat(call.getName()).isEqualTo("ullage.process");
                assertThat(call.<String>get("trace")).isEqualTo("trace-1");
                assertThat(call.getHighCardinalityKeyValue("seen")).isNotNull();
                assertThat(call.getLowCardinalityKeyValue("outcome").getValue()).isEqualTo(outcome);
                assertThat(call.getError() != null).isEqualTo(outcome.equals("RETRY"));
            }
        });
    }
}
