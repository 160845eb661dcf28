package shop;

import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Service;

@Service
@RocketMQMessageListener(topic = "shop-orders", selectorExpression = "placed", consumerGroup = "shop-billing",
        consumeThreadNumber = 4)
public class Billing implements RocketMQListener<Order> {
    private final Ledger ledger;

    public Billing(Ledger ledger) {
        this.ledger = ledger;
    }

    @Override
    public void onMessage(Order order) {
        ledger.bill(order);
    }
}
