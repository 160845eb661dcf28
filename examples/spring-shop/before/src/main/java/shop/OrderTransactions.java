package shop;

import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;

@RocketMQTransactionListener
public class OrderTransactions implements RocketMQLocalTransactionListener {
    private final Ledger ledger;

    public OrderTransactions(Ledger ledger) {
        this.ledger = ledger;
    }

    @Override
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object order) {
        ledger.save((Order) order, transactionId(message));
        return RocketMQLocalTransactionState.COMMIT;
    }

    @Override
    public RocketMQLocalTransactionState checkLocalTransaction(Message half) {
        return ledger.isSavedOrFenceOut(transactionId(half))
                ? RocketMQLocalTransactionState.COMMIT
                : RocketMQLocalTransactionState.ROLLBACK;
    }

    private static String transactionId(Message<?> message) {
        return message.getHeaders().get(RocketMQHeaders.PREFIX + RocketMQHeaders.TRANSACTION_ID, String.class);
    }
}
