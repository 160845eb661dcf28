package shop;

import java.time.Instant;

/** A payload. */
public class Order {
    public int orderId;
    public Instant placedAt = Instant.parse("2026-01-31T08:00:00Z");

    static Order of(int id) {
        Order order = new Order();
        order.orderId = id;
        return order;
    }
}
