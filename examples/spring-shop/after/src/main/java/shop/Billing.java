package shop;

import org.springframework.stereotype.Service;
import org.ullage.spring.UllageListener;

@Service
public class Billing {
    private final Ledger ledger;

    public Billing(Ledger ledger) {
        this.ledger = ledger;
    }

    @UllageListener(topic = "shop-orders", tags = "placed", group = "shop-billing", concurrency = "4")
    public void onMessage(Order order) {
        ledger.bill(order);
    }
}
