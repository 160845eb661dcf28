package org.ullage;

/**
 * A message that its broker holds back until the local work has ended. It is ended once.
 *
 * <pre>{@code
 * try (Transaction transaction = producer.transaction(message)) {
 *     saveOrder();
 *     transaction.commit();
 * }
 * }</pre>
 *
 * <p>If the block is left in another way, the local work may have committed all the same, so the checker decides.
 */
public final class Transaction implements AutoCloseable {
    private final Producer producer;
    private final long token;
    private final SendResult result;
    private final Leaver leaver;
    private final Cleanup leave;

    Transaction(Producer producer, long token, SendResult result) {
        this.producer = producer;
        this.token = token;
        this.result = result;
        leaver = new Leaver(producer.handle, token);
        leave = Cleanup.register(this, leaver);
    }

    /** That of the half message. Its id is the one that the checker and consumers see. */
    public SendResult result() {
        return result;
    }

    /** Has the message delivered. This does not wait: if the broker does not get it, a check settles the matter. */
    public void commit() {
        end(TransactionState.COMMIT);
    }

    /** Has the message dropped. Call it only if the local work is certain never to commit. */
    public void rollback() {
        end(TransactionState.ROLLBACK);
    }

    private void end(TransactionState state) {
        leaver.hasEnded = true;
        try {
            producer.run(address -> Native.producerEndTransaction(address, token, state.number));
        } finally {
            close();
        }
    }

    /** Leaves the outcome to the checker, unless the transaction has ended. */
    @Override
    public void close() {
        leave.run();
    }

    /** It also runs if the transaction is forgotten and collected. */
    private static final class Leaver implements Runnable {
        private final Handle handle;
        private final long token;
        private volatile boolean hasEnded;

        Leaver(Handle handle, long token) {
            this.handle = handle;
            this.token = token;
        }

        @Override
        public void run() {
            long address = hasEnded ? 0 : handle.tryEnter();
            if (address == 0) {
                return;
            }
            try {
                Native.producerEndTransaction(address, token, Abi.TRANSACTION_UNKNOWN);
            } catch (UllageException e) {
                // The producer has stopped, which leaves it to the checker just the same.
            } finally {
                handle.leave();
            }
        }
    }
}
