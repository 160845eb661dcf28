package org.ullage.spring;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.util.Assert;
import org.ullage.Message;
import org.ullage.OutgoingMessage;
import org.ullage.Producer;
import org.ullage.SendResult;
import org.ullage.Transaction;

/**
 * Sends payloads. A destination is {@code topic} or {@code topic:tag}. Text and bytes are sent as they are, and other
 * payloads as JSON. Where a method takes {@code details}, that sets the message's keys, properties, delay and so on.
 *
 * <p>Failures are {@link org.ullage.UllageException}s. An interrupt is an {@link IllegalStateException} and stays set;
 * the message may still be stored then.
 */
public class UllageTemplate {
    private static final Consumer<OutgoingMessage.Builder> PLAIN = message -> {};
    private static final Duration ROOM_TIMEOUT = Duration.ofSeconds(10);

    private final Producer producer;
    private final Payloads payloads;

    /** For a second cluster. The starter makes the one that its properties describe. */
    public UllageTemplate(Producer producer, PayloadConverter converter) {
        this.producer = producer;
        payloads = new Payloads(converter);
    }

    /** The producer underneath, for all else. */
    public Producer producer() {
        return producer;
    }

    /** Waits until the message is stored. It is sent at once, whatever becomes of a transaction around the call. */
    public SendResult send(String destination, Object payload) {
        return send(destination, payload, PLAIN);
    }

    /** The same with details. */
    public SendResult send(String destination, Object payload, Consumer<OutgoingMessage.Builder> details) {
        return await(() -> producer.send(message(destination, payload, details)));
    }

    /** Sends to the key's queue, which is the one that the official starter picks. */
    public SendResult sendOrderly(String destination, Object payload, String shardingKey) {
        Assert.hasLength(shardingKey, "an orderly send needs a sharding key");
        return send(destination, payload, message -> message.shardingKey(shardingKey));
    }

    /** Stores all in one queue, or none. */
    public List<SendResult> sendBatch(String destination, Collection<?> batch) {
        return await(() -> producer.sendBatch(
                batch.stream().map(payload -> message(destination, payload, PLAIN)).collect(Collectors.toList())));
    }

    /** Returns at once, unless the send buffer is full; see {@link Producer#sendAsync(OutgoingMessage)}. */
    public CompletableFuture<SendResult> sendAsync(String destination, Object payload) {
        return sendAsync(destination, payload, PLAIN);
    }

    /** The same with details. */
    public CompletableFuture<SendResult> sendAsync(
            String destination, Object payload, Consumer<OutgoingMessage.Builder> details) {
        return producer.sendAsync(message(destination, payload, details));
    }

    /** Sends a message that the broker does not answer. It can be lost without notice. */
    public void sendOneWay(String destination, Object payload) {
        await(() -> {
            producer.sendOneWay(message(destination, payload, PLAIN), ROOM_TIMEOUT);
            return null;
        });
    }

    /**
     * Sends a message that is delivered only if the Spring transaction around this call commits. The application needs
     * a {@link org.ullage.TransactionChecker} bean, which brokers ask when they do not hear how it ended.
     *
     * @return that of the half message, whose id the checker sees
     * @throws org.springframework.transaction.IllegalTransactionStateException outside a transaction
     */
    public SendResult sendInTransaction(String destination, Object payload) {
        return sendInTransaction(destination, payload, PLAIN);
    }

    /** The same with details. */
    public SendResult sendInTransaction(String destination, Object payload, Consumer<OutgoingMessage.Builder> details) {
        TransactionFollower.checkActive();
        Transaction transaction = await(() -> producer.transaction(message(destination, payload, details)));
        TransactionFollower.follow(transaction);
        return transaction.result();
    }

    /** Sends a request, and waits for the payload of its reply. */
    public <T> T request(String destination, Object payload, Class<T> replyType, Duration timeout) {
        return payloadOf(await(() -> producer.request(message(destination, payload, PLAIN), timeout)), replyType);
    }

    /** The message that a send would send, for the calls of {@link #producer}. */
    public OutgoingMessage message(String destination, Object payload, Consumer<OutgoingMessage.Builder> details) {
        String[] topicAndTag = destination.split(":", 2);
        OutgoingMessage.Builder builder = OutgoingMessage.builder(topicAndTag[0].trim(), payloads.write(payload));
        if (topicAndTag.length == 2) {
            builder.tags(topicAndTag[1].trim());
        }
        details.accept(builder);
        return builder.build();
    }

    /** Reads a message as a listener's parameter is read, as in a checker. */
    public <T> T payloadOf(Message message, Class<T> type) {
        return payloadOf(message, ParameterizedTypeReference.<T>forType(type));
    }

    /** The same for a generic type. */
    @SuppressWarnings("unchecked")
    public <T> T payloadOf(Message message, ParameterizedTypeReference<T> type) {
        return (T) payloads.read(message, type.getType());
    }

    private interface Wait<T> {
        T get() throws InterruptedException;
    }

    /** Only an unchecked exception rolls a {@code @Transactional} method back. */
    private static <T> T await(Wait<T> wait) {
        try {
            return wait.get();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new IllegalStateException("the thread was interrupted during a send", e);
        }
    }
}
