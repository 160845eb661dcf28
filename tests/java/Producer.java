import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** The official producer, logging each send. tests/harness/peers.py describes its options. */
public final class Producer {
    private static final int BATCHED_BODY_LIMIT = 4096;
    private static final long CATCH_UP_NANOS = TimeUnit.SECONDS.toNanos(1);

    private final Peer peer;
    private final Messages messages;
    private final List<DefaultMQProducer> byCodec = new ArrayList<>();

    private Producer(Peer peer) {
        this.peer = peer;
        messages = new Messages(peer);
    }

    public static void main(String[] arguments) {
        Peer.run(arguments, peer -> new Producer(peer).run());
    }

    private void run() throws Exception {
        for (String codec : Messages.CODECS) {
            byCodec.add(start(codec));
        }
        byCodec.get(0).fetchPublishMessageQueues(peer.text("topic"));
        peer.log(Peer.event("started"));

        long begin = System.nanoTime();
        List<Callable<Void>> lanes = new ArrayList<>();
        for (int lane = 0; lane < peer.number("threads"); lane++) {
            int own = lane;
            lanes.add(() -> sendLane(own, begin));
        }
        for (Future<Void> lane : Executors.newCachedThreadPool().invokeAll(lanes)) {
            lane.get();
        }
        byCodec.forEach(DefaultMQProducer::shutdown);
    }

    private DefaultMQProducer start(String codec) throws MQClientException {
        // The one way to choose a codec that 4.9 and 5.x have in common.
        System.setProperty("rocketmq.message.compressType", codec);
        DefaultMQProducer producer = new DefaultMQProducer("java-" + codec, peer.signer());
        peer.configure(producer);
        producer.setSendLatencyFaultEnable(peer.flag("fault_avoidance"));
        producer.setSendMsgTimeout(peer.number("timeout_ms"));
        if (!peer.flag("compress")) {
            producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        }
        producer.start();
        return producer;
    }

    /** Sends one thread's share. A sharding key stays on one thread, which keeps its order. */
    private Void sendLane(int lane, long begin) throws InterruptedException {
        int count = peer.number("count");
        int threads = peer.number("threads");
        int keys = peer.number("sharding_keys");
        int rate = peer.number("rate");
        int batchSize = keys > 0 || rate > 0 ? 1 : peer.number("batch_size");
        List<Message> batch = new ArrayList<>();
        long origin = begin;
        for (int index = 0; index < count && !peer.stopping(); index++) {
            if ((keys > 0 ? index % keys : index) % threads != lane) {
                continue;
            }
            if (rate > 0) {
                long early = origin + index * 1_000_000_000L / rate - System.nanoTime();
                // After a long stall, go on at the set rate instead of sending a burst.
                origin += Math.max(0, -early - CATCH_UP_NANOS);
                peer.awaitStop(early, TimeUnit.NANOSECONDS);
            }
            Message message = messages.make(index);
            // The client never compresses a batch.
            if (message.getBody().length >= BATCHED_BODY_LIMIT) {
                send(byCodec.get(Messages.codec(index)), List.of(message));
                continue;
            }
            batch.add(message);
            if (batch.size() == batchSize) {
                send(byCodec.get(0), batch);
                batch = new ArrayList<>();
            }
        }
        if (!batch.isEmpty()) {
            send(byCodec.get(0), batch);
        }
        return null;
    }

    private void send(DefaultMQProducer producer, List<Message> batch) throws InterruptedException {
        long start = Peer.micros();
        Message first = batch.get(0);
        String key = first.getProperty(Messages.SHARDING_KEY);
        SendResult result = null;
        String error = null;
        try {
            if (key != null) {
                result = producer.send(first, new SelectMessageQueueByHash(), key);
            } else {
                result = batch.size() == 1 ? producer.send(first) : producer.send(batch);
            }
        } catch (MQClientException | MQBrokerException | RemotingException failure) {
            error = failure.toString();
        }

        List<Map<String, Object>> lines = new ArrayList<>();
        for (Message message : batch) {
            Map<String, Object> line = Peer.event("send", message, start);
            if (result == null) {
                line.put("result", "FAILED");
                line.put("error", error);
            } else {
                line.put("result", result.getSendStatus().name());
                line.put("broker", result.getMessageQueue().getBrokerName());
                line.put("queue", result.getMessageQueue().getQueueId());
                line.put("offset", result.getQueueOffset() + lines.size());
            }
            lines.add(line);
        }
        peer.log(lines);
    }
}
