import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.SplittableRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The official push consumer, logging each message. tests/harness/peers.py has its options. */
public final class Consumer {
    private final Peer peer;
    private final DefaultMQPushConsumer consumer;

    private Consumer(Peer peer) {
        this.peer = peer;
        consumer = new DefaultMQPushConsumer(peer.text("group"), peer.signer(), allocation(peer));
    }

    public static void main(String[] arguments) {
        Peer.run(arguments, peer -> new Consumer(peer).run());
    }

    private static AllocateMessageQueueStrategy allocation(Peer peer) {
        return switch (peer.text("allocation")) {
            case "averagely" -> new AllocateMessageQueueAveragely();
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "consistent_hash" -> new AllocateMessageQueueConsistentHash();
            default -> throw new IllegalArgumentException("allocation " + peer.text("allocation"));
        };
    }

    private void run() throws Exception {
        configure();
        consumer.start();
        Map<String, Object> started = Peer.event("started");
        started.put("client_id", consumer.buildMQClientId());
        peer.log(started);

        List<MessageQueue> logged = null;
        do {
            List<MessageQueue> owned = ownedQueues();
            if (!owned.equals(logged)) {
                logOwned(owned);
                logged = owned;
            }
        } while (!peer.awaitStop(peer.number("ownership_check_ms"), TimeUnit.MILLISECONDS));
        peer.log(Peer.event("stopping"));
        consumer.shutdown();
        logOwned(List.of());
    }

    private void configure() throws Exception {
        peer.configure(consumer);
        for (String topic : peer.text("topic").split(",")) {
            consumer.subscribe(topic, peer.text("filter"));
        }
        consumer.setConsumeFromWhere(switch (peer.text("start_from")) {
            case "first" -> ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET;
            case "last" -> ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET;
            default -> throw new IllegalArgumentException("start_from " + peer.text("start_from"));
        });
        consumer.setConsumeThreadMin(peer.number("threads"));
        consumer.setConsumeThreadMax(peer.number("threads"));
        consumer.setConsumeMessageBatchMaxSize(peer.number("batch_size"));
        consumer.setAwaitTerminationMillisWhenShutdown(peer.number("shutdown_wait_ms"));
        if (peer.flag("broadcast")) {
            // The enum moved to another package in 5.x, so it cannot be imported.
            Class<?> model = consumer.getMessageModel().getClass();
            DefaultMQPushConsumer.class.getMethod("setMessageModel", model)
                    .invoke(consumer, model.getField("BROADCASTING").get(null));
        }
        if (peer.flag("pop")) {
            // This file is also compiled against 4.9, which has neither method.
            DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class)
                    .invoke(consumer, false);
            DefaultMQPushConsumer.class.getMethod("setPopInvisibleTime", long.class)
                    .invoke(consumer, peer.number("invisible_ms"));
        }
        if (peer.flag("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (batch, context) ->
                    handle(batch, context.getMessageQueue())
                            ? ConsumeOrderlyStatus.SUCCESS
                            : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) ->
                    handle(batch, context.getMessageQueue())
                            ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                            : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
    }

    private boolean handle(List<MessageExt> batch, MessageQueue queue) {
        long start = Peer.micros();
        // A blocked handler never returns, so nothing is acknowledged, even during shutdown.
        while (peer.flag("blocked")) {
            LockSupport.park();
        }
        try {
            Thread.sleep(workMillis(batch.get(0)));
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return false;
        }
        List<Map<String, Object>> lines = new ArrayList<>();
        for (MessageExt message : batch) {
            Map<String, Object> line = Peer.event("message", message, start);
            line.put("topic", queue.getTopic());
            line.put("broker", queue.getBrokerName());
            line.put("queue", queue.getQueueId());
            line.put("offset", message.getQueueOffset());
            line.put("id", message.getMsgId());
            line.put("reconsume_times", message.getReconsumeTimes());
            lines.add(line);
        }
        peer.log(lines);
        return true;
    }

    private int workMillis(MessageExt message) {
        SplittableRandom random = new SplittableRandom(Objects.hashCode(message.getKeys()));
        return peer.number(random.nextInt(100) < peer.number("slow_percent") ? "slow_ms" : "work_ms");
    }

    /** The 4.9 push consumer has no listener for this, so its table is read directly. */
    @SuppressWarnings("deprecation")
    private List<MessageQueue> ownedQueues() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable()
                .entrySet().stream()
                .filter(entry -> !entry.getValue().isDropped())
                .map(Map.Entry::getKey)
                .filter(queue -> queue.getTopic().equals(peer.text("topic")))
                .sorted()
                .toList();
    }

    private void logOwned(List<MessageQueue> queues) {
        Map<String, Object> line = Peer.event("owned");
        line.put("queues", queues.stream()
                .map(queue -> List.<Object>of(queue.getBrokerName(), queue.getQueueId()))
                .toList());
        peer.log(line);
    }
}
