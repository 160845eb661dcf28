package shop;

import org.springframework.stereotype.Service;
import org.ullage.spring.UllageListener;

@Service
public class Tracking {
    private final Ledger ledger;

    public Tracking(Ledger ledger) {
        this.ledger = ledger;
    }

    @UllageListener(topic = "shop-steps", group = "shop-tracking", ordering = "queue")
    public void onMessage(Step step) {
        ledger.record(step);
    }
}
