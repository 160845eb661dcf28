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
        ledger.save((Order) order);
        return RocketMQLocalTransactionState.COMMIT;
    }

    @Override
    public RocketMQLocalTransactionState checkLocalTransaction(Message half) {
        String id = half.getHeaders().get(RocketMQHeaders.PREFIX + RocketMQHeaders.KEYS, String.class);
        return ledger.isSavedOrFenceOut(id)
                ? RocketMQLocalTransactionState.COMMIT
                : RocketMQLocalTransactionState.ROLLBACK;
    }
}
