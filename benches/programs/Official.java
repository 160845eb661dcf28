import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.function.IntConsumer;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.RequestTimeoutException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/**
 * The official client. A consumer's settings are model, ordering, batch_size, pull_batch_size, threads, how many
 * popped messages may be unacknowledged, tls, access_key and secret_key. A producer's are batch_bytes, and the
 * window of sends in flight.
 */
final class Official extends Task {
    private static final int NUMBER_DIGITS = 12;

    public static void main(String[] arguments) {
        serve(Official::new);
    }

    private void pin(ClientConfig client) {
        client.setNamesrvAddr(settings.get("name_servers"));
        client.setClientIP("127.0.0.1");
    }

    private void apply(String name, IntConsumer setter) {
        if (settings.containsKey(name)) {
            setter.accept(Integer.parseInt(settings.get(name)));
        }
    }

    @Override
    void consume() throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(settings.get("group"), signer());
        pin(consumer);
        consumer.setUseTLS(settings.containsKey("tls"));
        if ("pop".equals(settings.get("model"))) {
            // It then asks the broker for its share, and learns there that the group uses POP.
            consumer.setClientRebalance(false);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
        apply("batch_size", consumer::setConsumeMessageBatchMaxSize);
        apply("pull_batch_size", consumer::setPullBatchSize);
        apply("threads", consumer::setConsumeThreadMin);
        apply("threads", consumer::setConsumeThreadMax);
        apply("unacknowledged", consumer::setPopThresholdForQueue);
        if (settings.containsKey("sql")) {
            consumer.subscribe(topic, MessageSelector.bySql(settings.get("sql")));
        } else {
            consumer.subscribe(topic, settings.getOrDefault("tags", "*"));
        }
        listen(consumer);
        consumer.start();
        clients.push(consumer::shutdown);
    }

    private RPCHook signer() {
        if (!settings.containsKey("access_key")) {
            return null;
        }
        return new AclClientRPCHook(new SessionCredentials(settings.get("access_key"), settings.get("secret_key")));
    }

    private void listen(DefaultMQPushConsumer consumer) {
        if (settings.containsKey("ordering")) {
            consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
                handle(batch);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else if (settings.containsKey("failing_every")) {
            int failingEvery = Integer.parseInt(settings.get("failing_every"));
            consumer.registerMessageListener(
                    (MessageListenerConcurrently) (batch, context) -> handleOrFail(batch.get(0), failingEvery));
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
                handle(batch);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
    }

    private void handle(List<MessageExt> batch) {
        long sum = 0;
        long bodyBytes = 0;
        for (MessageExt message : batch) {
            sum += (message.getQueueId() + 1) * (message.getQueueOffset() + 1);
            bodyBytes += message.getBody().length;
            if (isTimed()) {
                arrived(message.getBody());
            }
        }
        handled(batch.size(), sum, bodyBytes);
    }

    /** A retry has another queue and offset, so the checksum comes from the body. */
    private ConsumeConcurrentlyStatus handleOrFail(MessageExt message, int failingEvery) {
        if (message.getReconsumeTimes() == 0 && message.getQueueOffset() % failingEvery == 0) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        }
        byte[] body = message.getBody();
        handled(1, Long.parseLong(new String(body, 0, NUMBER_DIGITS, StandardCharsets.US_ASCII)), body.length);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    private void start(DefaultMQProducer producer) throws Exception {
        pin(producer);
        // A JVM that is still cold can overrun the usual 3 s.
        producer.setSendMsgTimeout(CALL_TIMEOUT_MS);
        producer.start();
        clients.push(producer::shutdown);
    }

    @Override
    Call transactions() throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer(settings.get("group"));
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        start(producer);
        return body -> producer.sendMessageInTransaction(new Message(topic, body), null);
    }

    @Override
    Call requests() throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer(settings.get("group"));
        producer.setHeartbeatBrokerInterval(1000);
        start(producer);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(settings.get("group"));
        pin(consumer);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            try {
                producer.send(MessageUtil.createReplyMessage(batch.get(0), batch.get(0).getBody()));
            } catch (Exception failure) {
                // The request then times out.
                failure.printStackTrace();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        // It would otherwise shut down under the last replies, which wait for their acknowledgements.
        consumer.setAwaitTerminationMillisWhenShutdown(CALL_TIMEOUT_MS);
        consumer.start();
        clients.push(consumer::shutdown);
        while (!isAnswered(producer)) {
            System.err.println("the first request was not answered");
        }
        return body -> producer.request(new Message(topic, body), CALL_TIMEOUT_MS);
    }

    /** Its first request can go out ahead of the heartbeat that lets the reply find it. */
    private boolean isAnswered(DefaultMQProducer producer) throws Exception {
        try {
            return producer.request(new Message(topic, new byte[1]), 2000) != null;
        } catch (RequestTimeoutException lost) {
            return false;
        }
    }

    @Override
    Sender produce() throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer(settings.get("group"));
        apply("batch_bytes", bytes -> {
            producer.setAutoBatch(true);
            producer.batchMaxBytes(bytes);
        });
        start(producer);
        // With no bound, a broker refuses what does not fit its queue.
        Semaphore window = new Semaphore(Integer.parseInt(settings.getOrDefault("window", "1024")));
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                window.release();
                stored();
            }

            @Override
            public void onException(Throwable failure) {
                fail(failure);
            }
        };
        return new Sender() {
            @Override
            public void send(byte[] body) throws Exception {
                producer.send(new Message(topic, body));
            }

            @Override
            public void sendAsync(byte[] body) throws Exception {
                window.acquire();
                producer.send(new Message(topic, body), callback);
            }
        };
    }
}
