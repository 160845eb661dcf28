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

    public void save(Order order) {
        database.update("INSERT INTO orders VALUES (?, ?)", order.id(), order.cents());
    }

    /** Whether the order was saved. If not, a tombstone makes sure that it never is. */
    public boolean isSavedOrFenceOut(String id) {
        database.update("INSERT OR IGNORE INTO orders VALUES (?, NULL)", id);
        return database.queryForObject("SELECT cents IS NOT NULL FROM orders WHERE id = ?", Boolean.class, id);
    }

    public void bill(Order order) {
        database.update("INSERT INTO bills VALUES (?, ?, ?, ?)",
                order.id(), order.cents(), order.placedAt().toString(), instance);
    }

    public void record(Step step) {
        database.update("INSERT INTO steps VALUES (?, ?, ?)", step.parcel(), step.number(), instance);
    }
}
