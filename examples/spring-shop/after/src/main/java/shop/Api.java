package shop;

import java.time.Instant;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.ullage.SendResult;
import org.ullage.spring.UllageTemplate;

@RestController
public class Api {
    private final UllageTemplate template;
    private final Ledger ledger;

    public Api(UllageTemplate template, Ledger ledger) {
        this.template = template;
        this.ledger = ledger;
    }

    @Transactional
    @PostMapping("/orders/{id}")
    public void place(@PathVariable String id, @RequestParam long cents) {
        Order order = new Order(id, cents, Instant.now());
        SendResult half = template.sendInTransaction("shop-orders:placed", order, message -> message.keys(id));
        ledger.save(order, half.id());
    }

    @PostMapping("/parcels/{parcel}/steps/{number}")
    public void report(@PathVariable String parcel, @PathVariable int number) {
        template.sendOrderly("shop-steps", new Step(parcel, number), parcel);
    }
}
