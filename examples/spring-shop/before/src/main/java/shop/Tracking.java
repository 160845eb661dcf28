package shop;

import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Service;

@Service
@RocketMQMessageListener(topic = "shop-steps", consumerGroup = "shop-tracking", consumeMode = ConsumeMode.ORDERLY)
public class Tracking implements RocketMQListener<Step> {
    private final Ledger ledger;

    public Tracking(Ledger ledger) {
        this.ledger = ledger;
    }

    @Override
    public void onMessage(Step step) {
        ledger.record(step);
    }
}
