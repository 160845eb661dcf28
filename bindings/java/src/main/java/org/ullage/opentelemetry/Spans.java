package org.ullage.opentelemetry;

import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.common.AttributeKey;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanBuilder;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.Scope;
import io.opentelemetry.context.propagation.TextMapGetter;
import io.opentelemetry.context.propagation.TextMapPropagator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.ullage.ListenerHook;
import org.ullage.Message;
import org.ullage.Outcome;
import org.ullage.SendHook;
import org.ullage.Sending;

/**
 * Hooks that make spans by OpenTelemetry's messaging conventions. The context travels in ordinary properties, as
 * with OpenTelemetry's instrumentation of the official client.
 */
public final class Spans {
    private static final String MESSAGE_ID = "messaging.message.id";

    private static final TextMapGetter<Map<String, String>> PROPERTIES = new TextMapGetter<Map<String, String>>() {
        @Override
        public Iterable<String> keys(Map<String, String> properties) {
            return properties.keySet();
        }

        @Override
        public String get(Map<String, String> properties, String name) {
            return properties.get(name);
        }
    };

    private Spans() {}

    /** Makes a span of each send, and puts its context into the message. */
    public static SendHook ofSends(OpenTelemetry telemetry) {
        Tracer tracer = telemetry.getTracer("ullage");
        TextMapPropagator propagator = telemetry.getPropagators().getTextMapPropagator();
        return sending -> {
            SpanBuilder builder = operation(tracer, "send", sending.topic()).setSpanKind(SpanKind.PRODUCER);
            Span span = describe(builder, sending.tags(), sending.keys(), sending.bodySize()).startSpan();
            propagator.inject(Context.current().with(span), sending, Spans::setUnlessEmpty);
            return (result, failure) -> {
                if (result != null) {
                    span.setAttribute(MESSAGE_ID, result.id());
                }
                end(span, failure, null);
            };
        };
    }

    /**
     * Makes the current span of each call of a listener. That of one message is a child of its send's span. That of
     * a batch has a link to each.
     */
    public static ListenerHook ofListeners(OpenTelemetry telemetry) {
        Tracer tracer = telemetry.getTracer("ullage");
        TextMapPropagator propagator = telemetry.getPropagators().getTextMapPropagator();
        return (group, messages) -> {
            Message first = messages.get(0);
            SpanBuilder builder = operation(tracer, "process", first.topic())
                    .setSpanKind(SpanKind.CONSUMER)
                    .setAttribute("messaging.consumer.group.name", group);
            Context parent = Context.current();
            for (Message message : messages) {
                Context sender = propagator.extract(Context.root(), message.properties(), PROPERTIES);
                builder.addLink(Span.fromContext(sender).getSpanContext());
                parent = messages.size() == 1 ? sender : parent;
            }
            if (messages.size() == 1) {
                describe(builder, first.tags(), first.keys(), first.bodyBuffer().remaining())
                        .setAttribute(MESSAGE_ID, first.id());
            } else {
                builder.setAttribute("messaging.batch.message_count", messages.size());
            }
            Span span = builder.setParent(parent).startSpan();
            Scope scope = parent.with(span).makeCurrent();
            return (outcome, failure) -> {
                scope.close();
                boolean hasFailed = !Outcome.ACK.equals(outcome) && !Outcome.RELEASE.equals(outcome);
                end(span, failure, !hasFailed ? null : Outcome.DEAD_LETTER.equals(outcome) ? "DEAD_LETTER" : "RETRY");
            };
        };
    }

    private static void setUnlessEmpty(Sending sending, String name, String value) {
        if (!value.isEmpty()) {
            sending.setProperty(name, value);
        }
    }

    private static SpanBuilder operation(Tracer tracer, String operation, String topic) {
        return tracer.spanBuilder(operation + " " + topic)
                .setAttribute("messaging.system", "rocketmq")
                .setAttribute("messaging.operation.name", operation)
                .setAttribute("messaging.operation.type", operation)
                .setAttribute("messaging.destination.name", topic);
    }

    private static SpanBuilder describe(SpanBuilder builder, Optional<String> tags, List<String> keys, int bodySize) {
        tags.ifPresent(tag -> builder.setAttribute("messaging.rocketmq.message.tag", tag));
        if (!keys.isEmpty()) {
            builder.setAttribute(AttributeKey.stringArrayKey("messaging.rocketmq.message.keys"), keys);
        }
        return builder.setAttribute("messaging.message.body.size", bodySize);
    }

    private static void end(Span span, Throwable failure, String failedOutcome) {
        if (failure != null) {
            span.recordException(failure);
        }
        String errorType = failure != null ? failure.getClass().getName() : failedOutcome;
        if (errorType != null) {
            span.setAttribute("error.type", errorType).setStatus(StatusCode.ERROR);
        }
        span.end();
    }
}
