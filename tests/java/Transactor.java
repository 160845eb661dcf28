import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The official transactional producer. tests/harness/peers.py describes its options. */
public final class Transactor implements TransactionListener {
    private final Peer peer;

    private Transactor(Peer peer) {
        this.peer = peer;
    }

    public static void main(String[] arguments) {
        Peer.run(arguments, peer -> new Transactor(peer).run());
    }

    private void run() throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer(peer.text("group"), peer.signer());
        peer.configure(producer);
        producer.setHeartbeatBrokerInterval(1000);
        producer.setSendMsgTimeout(30_000);
        producer.setTransactionListener(this);
        producer.start();
        for (String keys : peer.text("keys").split(",")) {
            producer.sendMessageInTransaction(new Message(peer.text("topic"), "", keys, new byte[10_000]), null);
        }
        // A proxy forgets a group when its last known producer leaves, and the first heartbeat may be a second away.
        MQClientManager.getInstance().getOrCreateMQClientInstance(producer).sendHeartbeatToAllBrokerWithLock();
        peer.log(Peer.event("started"));
        peer.awaitStop(1, TimeUnit.DAYS);
        producer.shutdown();
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.UNKNOW;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        Map<String, Object> line = Peer.event("check", message, Peer.micros());
        peer.log(line);
        if (!peer.flag("answers")) {
            return LocalTransactionState.UNKNOW;
        }
        boolean commits = message.getKeys().startsWith("commit");
        return commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
    }
}
