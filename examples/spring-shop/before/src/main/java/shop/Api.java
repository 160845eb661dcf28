package shop;

import java.time.Instant;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
public class Api {
    private final RocketMQTemplate template;

    public Api(RocketMQTemplate template) {
        this.template = template;
    }

    @PostMapping("/orders/{id}")
    public void place(@PathVariable String id, @RequestParam long cents) {
        Order order = new Order(id, cents, Instant.now());
        Message<Order> message = MessageBuilder.withPayload(order).setHeader(RocketMQHeaders.KEYS, id).build();
        LocalTransactionState state =
                template.sendMessageInTransaction("shop-orders:placed", message, order).getLocalTransactionState();
        if (state != LocalTransactionState.COMMIT_MESSAGE) {
            throw new IllegalStateException("the order was not saved");
        }
    }

    @PostMapping("/parcels/{parcel}/steps/{number}")
    public void report(@PathVariable String parcel, @PathVariable int number) {
        template.syncSendOrderly("shop-steps", new Step(parcel, number), parcel);
    }
}
