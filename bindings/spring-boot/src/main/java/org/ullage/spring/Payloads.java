package org.ullage.spring;

import java.io.IOException;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Objects;
import org.ullage.Message;
import org.ullage.OutgoingMessage;

/** Text and bytes are their own bodies, and all else goes through the converter. */
final class Payloads {
    private final PayloadConverter converter;

    Payloads(PayloadConverter converter) {
        this.converter = converter;
    }

    /** Whether a class holds a payload and its headers. As JSON it would be sent without a complaint, and misread. */
    static boolean isEnvelope(Class<?> type) {
        return type == OutgoingMessage.class || type == OutgoingMessage.Builder.class || type == Message.class
                || type.getName().startsWith("org.springframework.messaging.")
                || type.getName().startsWith("org.apache.rocketmq.common.message.");
    }

    byte[] write(Object payload) {
        if (Objects.requireNonNull(payload, "payload") instanceof byte[]) {
            return (byte[]) payload;
        }
        if (payload instanceof String) {
            return ((String) payload).getBytes(StandardCharsets.UTF_8);
        }
        refuseEnvelope(payload);
        if (payload instanceof Collection) {
            // To the official template that is a batch. Here it would be one message.
            ((Collection<?>) payload).forEach(Payloads::refuseEnvelope);
        }
        try {
            return converter.write(payload);
        } catch (IOException | RuntimeException e) {
            throw new IllegalArgumentException("could not write a " + payload.getClass().getName() + " as a body", e);
        }
    }

    private static void refuseEnvelope(Object payload) {
        if (payload != null && isEnvelope(payload.getClass())) {
            throw new IllegalArgumentException("a " + payload.getClass().getName() + " is no payload; pass what it"
                    + " holds, and set keys and properties in the last argument of the send");
        }
    }

    Object read(Message message, Type type) {
        if (type == Message.class) {
            return message;
        }
        if (type == byte[].class) {
            return message.body();
        }
        if (type == String.class) {
            return message.bodyText();
        }
        try {
            return Objects.requireNonNull(converter.read(message.body(), type), "the payload is null");
        } catch (IOException | RuntimeException e) {
            throw new IllegalArgumentException("could not read " + message + " as " + type.getTypeName(), e);
        }
    }
}
