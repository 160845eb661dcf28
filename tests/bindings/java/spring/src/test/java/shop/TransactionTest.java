package shop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.Collections;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledIfSystemProperty;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseBuilder;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseType;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionPhase;
import org.springframework.transaction.event.TransactionalEventListener;
import org.springframework.transaction.support.DefaultTransactionStatus;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import org.ullage.Message;
import org.ullage.OutgoingMessage;
import org.ullage.TransactionChecker;
import org.ullage.TransactionState;
import org.ullage.spring.UllageListener;
import org.ullage.spring.UllageTemplate;

class TransactionTest extends OnMock {
    static class Manager extends DataSourceTransactionManager {
        private static final long serialVersionUID = 1;
        volatile boolean losesAnswers;

        Manager(DataSource database) {
            super(database);
        }

        @Override
        protected void doCommit(DefaultTransactionStatus status) {
            super.doCommit(status);
            if (losesAnswers) {
                throw new DataAccessResourceFailureException("the connection broke after the commit");
            }
        }
    }

    @EnableTransactionManagement(proxyTargetClass = true)
    static class Database {
        @Bean
        DataSource dataSource() {
            DataSource database =
                    new EmbeddedDatabaseBuilder().setType(EmbeddedDatabaseType.H2).generateUniqueName(true).build();
            new JdbcTemplate(database).execute("CREATE TABLE orders (id INT CHECK id > 0)");
            return database;
        }

        @Bean
        Manager transactionManager(DataSource database) {
            return new Manager(database);
        }
    }

    /** It is its own checker, as services often are. */
    static class Orders implements TransactionChecker {
        private final List<String> seen = new CopyOnWriteArrayList<>();
        private final UllageTemplate template;
        private final JdbcTemplate database;

        Orders(UllageTemplate template, DataSource database) {
            this.template = template;
            this.database = new JdbcTemplate(database);
        }

        public List<String> seen() {
            return seen;
        }

        @Transactional
        public void place(int id) {
            template.sendInTransaction("orders", Order.of(id));
            database.update("INSERT INTO orders VALUES (?)", id);
        }

        @Transactional(propagation = Propagation.NESTED)
        public void placeNested(int id) {
            place(id);
        }

        @TransactionalEventListener(phase = TransactionPhase.BEFORE_COMMIT)
        public void placed(Order order) {
            template.sendInTransaction("orders", order);
            database.update("INSERT INTO orders VALUES (?)", order.orderId);
        }

        @Transactional
        @UllageListener(topic = "orders", group = "billing")
        public void bill(Order order) {
            seen.add((TransactionSynchronizationManager.isActualTransactionActive() ? "billed " : "?") + order.orderId);
        }

        @Override
        public TransactionState check(Message half) {
            int id = template.payloadOf(half, Order.class).orderId;
            seen.add("checked " + id);
            boolean isSaved = !database.queryForList("SELECT id FROM orders WHERE id = ?", id).isEmpty();
            return isSaved ? TransactionState.COMMIT : TransactionState.ROLLBACK;
        }
    }

    private final ApplicationContextRunner unconfigured = runner.withUserConfiguration(Database.class, Orders.class);
    private final ApplicationContextRunner shop =
            unconfigured.withPropertyValues("rocketmq.producer.group=shop",
                    "ullage.producer.transaction-topics=orders");

    private static boolean hasCounted(ApplicationContext context, String counter) {
        return Pattern.compile('"' + counter + "\":[1-9]").matcher(template(context).producer().stats()).find();
    }

    /** A broker gives up after 15 rounds, so they are spread over the whole wait. */
    private void checkUntil(ApplicationContext context, String counter) throws Exception {
        AtomicInteger polls = new AtomicInteger();
        waitUntil(() -> {
            if (polls.getAndIncrement() % 400 == 0) {
                cluster.checkTransactions();
            }
            return hasCounted(context, counter);
        });
    }

    @Test
    void theMessageFollowsTheCommitOrTheRollback() {
        shop.run(context -> {
            Orders orders = context.getBean(Orders.class);
            assertThatThrownBy(() -> orders.place(-1)).hasMessageContaining("INSERT");
            waitUntil(() -> hasCounted(context, "transactions_rolled_back"));
            orders.place(2);
            waitUntil(() -> !orders.seen().isEmpty());
            assertThat(orders.seen()).containsExactly("billed 2");
            assertThat(cluster.messageCount("orders")).isEqualTo(1);
        });
    }

    @Test
    void aCommitWhoseAnswerIsLostIsLeftToTheChecker() {
        shop.run(context -> {
            Orders orders = context.getBean(Orders.class);
            context.getBean(Manager.class).losesAnswers = true;
            assertThatThrownBy(() -> orders.place(1)).hasMessageContaining("broke");
            context.getBean(Manager.class).losesAnswers = false;
            checkUntil(context, "transactions_committed");
            waitUntil(() -> orders.seen().contains("billed 1"));
            assertThat(orders.seen()).startsWith("checked 1");
        });
    }

    private static void placeByEvent(ApplicationContext context, int id) {
        new TransactionTemplate(context.getBean(Manager.class))
                .executeWithoutResult(status -> context.publishEvent(Order.of(id)));
    }

    @Test
    void aSendJustBeforeTheCommitFollowsItWithoutACheck() {
        shop.run(context -> {
            Orders orders = context.getBean(Orders.class);
            placeByEvent(context, 1);
            waitUntil(() -> !orders.seen().isEmpty());
            assertThat(orders.seen()).containsExactly("billed 1");
        });
    }

    @Test
    void aSendJustBeforeACommitWhoseAnswerIsLostIsLeftToTheChecker() {
        shop.run(context -> {
            context.getBean(Manager.class).losesAnswers = true;
            assertThatThrownBy(() -> placeByEvent(context, 1)).hasMessageContaining("broke");
            context.getBean(Manager.class).losesAnswers = false;
            checkUntil(context, "transactions_(committed|rolled_back)");
            assertThat(hasCounted(context, "transactions_rolled_back")).as("the saved order was dropped").isFalse();
            waitUntil(() -> context.getBean(Orders.class).seen().contains("billed 1"));
        });
    }

    @Test
    void aNestedTransactionThatRolledBackIsNotDeliveredWithTheOuterCommit() {
        shop.run(context -> {
            Orders orders = context.getBean(Orders.class);
            new TransactionTemplate(context.getBean(Manager.class)).executeWithoutResult(outer ->
                    assertThatThrownBy(() -> orders.placeNested(-1)).hasMessageContaining("INSERT"));
            checkUntil(context, "transactions_rolled_back");
            assertThat(cluster.messageCount("orders")).isZero();
        });
    }

    @Test
    @DisabledIfSystemProperty(named = "boot.version", matches = "2\\..*", disabledReason = "it reports no savepoints")
    void whatARollbackToASavepointUndidIsNotDelivered() {
        shop.run(context -> {
            new TransactionTemplate(context.getBean(Manager.class)).executeWithoutResult(status -> {
                Object savepoint = status.createSavepoint();
                context.getBean(Orders.class).place(1);
                status.rollbackToSavepoint(savepoint);
            });
            checkUntil(context, "transactions_rolled_back");
            assertThat(cluster.messageCount("orders")).isZero();
        });
    }

    /** A proxy cannot pass a final method on, so that would run without its transaction and its fields. */
    static class HasAFinalListener {
        @Transactional
        @UllageListener(topic = "orders", group = "billing")
        public final void bill(Order order) {}
    }

    @Test
    void aListenerThatWouldMissItsTransactionIsRefused() {
        runner.withUserConfiguration(Database.class, HasAFinalListener.class).run(context ->
                assertThat(context).getFailure().hasStackTraceContaining("must not be final"));
    }

    @Test
    void whatCannotWorkIsRefused() {
        unconfigured.run(context -> assertThat(context).getFailure().hasStackTraceContaining("transaction-topics"));
        shop.run(context -> {
            assertThatThrownBy(() -> template(context).sendInTransaction("orders", "order"))
                    .isInstanceOf(IllegalTransactionStateException.class);
            assertThatThrownBy(() -> template(context).send("orders", OutgoingMessage.of("orders", "order")))
                    .hasMessageContaining("no payload");
            List<OutgoingMessage> batch = Collections.singletonList(OutgoingMessage.of("orders", "order"));
            assertThatThrownBy(() -> template(context).send("orders", batch)).hasMessageContaining("no payload");
            assertThat(template(context).producer().stats()).contains("\"stored\":0");
        });
    }
}
