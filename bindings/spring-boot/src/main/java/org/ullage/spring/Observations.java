package org.ullage.spring;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.transport.Kind;
import io.micrometer.observation.transport.ReceiverContext;
import io.micrometer.observation.transport.SenderContext;
import java.util.List;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.util.function.SingletonSupplier;
import org.ullage.Consumer;
import org.ullage.ListenerHook;
import org.ullage.Message;
import org.ullage.Outcome;
import org.ullage.Producer;
import org.ullage.SendHook;
import org.ullage.Sending;

/** Observes each send and each call of a listener. It comes first, so that the application's own hooks replace it. */
@ConditionalOnClass(name = "io.micrometer.observation.ObservationRegistry")
@Order(Ordered.HIGHEST_PRECEDENCE)
final class Observations implements UllageCustomizer {
    /** It is found at the first use, since its handlers may need beans that need the producer. */
    private final SingletonSupplier<ObservationRegistry> registry;

    Observations(ObjectProvider<ObservationRegistry> registries) {
        registry = SingletonSupplier.of(() -> registries.getIfUnique(() -> ObservationRegistry.NOOP));
    }

    @Override
    public void customize(Producer.Builder producer) {
        producer.aroundSend(this::beforeSend);
    }

    @Override
    public void customize(String group, Consumer.Builder consumer) {
        consumer.aroundListener(this::beforeListener);
    }

    private SendHook.After beforeSend(Sending sending) {
        if (registry.obtain().isNoop()) {
            return null;
        }
        SenderContext<Sending> context = new SenderContext<>((carrier, name, value) -> {
            if (value != null && !value.isEmpty()) {
                carrier.setProperty(name, value);
            }
        }, Kind.PRODUCER);
        context.setCarrier(sending);
        Observation observation = observation("send", sending.topic(), context).start();
        return (result, failure) -> {
            if (result != null) {
                observation.highCardinalityKeyValue("messaging.message.id", result.id());
            }
            stop(observation, failure);
        };
    }

    private ListenerHook.After beforeListener(String group, List<Message> messages) {
        if (registry.obtain().isNoop()) {
            return null;
        }
        Message first = messages.get(0);
        // A batch has many senders, and continues the trace of none.
        ReceiverContext<Message> context = new ReceiverContext<>(
                (carrier, name) -> messages.size() == 1 ? carrier.property(name).orElse(null) : null, Kind.CONSUMER);
        context.setCarrier(first);
        Observation observation = observation("process", first.topic(), context)
                .lowCardinalityKeyValue("messaging.consumer.group.name", group)
                .lowCardinalityKeyValue("outcome", "RETRY")
                .highCardinalityKeyValue("messaging.message.id", first.id())
                .start();
        Observation.Scope scope = observation.openScope();
        return (outcome, failure) -> {
            scope.close();
            if (outcome == Outcome.ACK || outcome == Outcome.DEAD_LETTER || outcome == Outcome.RELEASE) {
                observation.lowCardinalityKeyValue("outcome", outcome.toString());
            }
            stop(observation, failure);
        };
    }

    private Observation observation(String operation, String topic, Observation.Context context) {
        return Observation.createNotStarted("ullage." + operation, () -> context, registry.obtain())
                .contextualName(operation + " " + topic)
                .lowCardinalityKeyValue("messaging.system", "rocketmq")
                .lowCardinalityKeyValue("messaging.destination.name", topic);
    }

    private static void stop(Observation observation, Throwable failure) {
        if (failure != null) {
            observation.error(failure);
        }
        observation.stop();
    }
}
