package shop;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Repository;

/** The database, which all instances share. It keeps repeats, so that they can be counted. */
@Repository
public class Ledger {
    private final JdbcTemplate database;
    private final String instance;

    public Ledger(JdbcTemplate database, @Value("${shop.instance}") String instance) {
        this.database = database;
        this.instance = instance;
    }

    public void save(Order order, String transactionId) {
        database.update("INSERT INTO orders VALUES (?, ?, ?)", transactionId, order.id(), order.cents());
    }

    /** Whether this transaction saved its order. If not, a tombstone makes sure that it never does. */
    public boolean isSavedOrFenceOut(String transactionId) {
        database.update("INSERT OR IGNORE INTO orders VALUES (?, NULL, NULL)", transactionId);
        return database.queryForObject(
                "SELECT id IS NOT NULL FROM orders WHERE transaction_id = ?", Boolean.class, transactionId);
    }

    public void bill(Order order) {
        database.update("INSERT INTO bills VALUES (?, ?, ?, ?)",
                order.id(), order.cents(), order.placedAt().toString(), instance);
    }

    public void record(Step step) {
        database.update("INSERT INTO steps VALUES (?, ?, ?)", step.parcel(), step.number(), instance);
    }
}
