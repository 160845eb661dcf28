package org.ullage.spring;

import java.util.Arrays;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.NoTransactionException;
import org.springframework.transaction.interceptor.TransactionAspectSupport;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.ullage.Transaction;
import org.ullage.UllageException;

/** Ends a half message as Spring's transaction ends. Where that end is not certain, the checker decides. */
final class TransactionFollower implements TransactionSynchronization {
    private static final Log LOG = LogFactory.getLog(TransactionFollower.class);

    private final Transaction transaction;
    private boolean mayBeUndone = isNested();
    private boolean commitWasTried;

    private TransactionFollower(Transaction transaction) {
        this.transaction = transaction;
    }

    static void checkActive() {
        if (!TransactionSynchronizationManager.isActualTransactionActive()
                || !TransactionSynchronizationManager.isSynchronizationActive()) {
            throw new IllegalTransactionStateException("sendInTransaction needs a transaction on this thread; call it"
                    + " in a @Transactional method that is called from another bean");
        }
    }

    static void follow(Transaction transaction) {
        TransactionSynchronizationManager.registerSynchronization(new TransactionFollower(transaction));
    }

    /** A nested transaction can roll back while the outer one commits. */
    private static boolean isNested() {
        try {
            return TransactionAspectSupport.currentTransactionStatus().hasSavepoint();
        } catch (NoTransactionException notByAnnotation) {
            return false;
        }
    }

    /** Spring calls this from 6.2 on, for the savepoints that {@link #isNested} cannot see too. */
    public void savepointRollback(Object savepoint) {
        mayBeUndone = true;
    }

    @Override
    public void beforeCommit(boolean readOnly) {
        commitWasTried = true;
    }

    /** A send in a {@code BEFORE_COMMIT} event listener, or in JPA's last flush, is too late for the call above. */
    @Override
    public void afterCommit() {
        commitWasTried = true;
    }

    /** To such a send, a failed commit and a rollback make the same calls. Only their caller differs. */
    private static boolean isAfterFailedCommit() {
        return Arrays.stream(new Throwable().getStackTrace())
                .anyMatch(frame -> frame.getMethodName().equals("doRollbackOnCommitException"));
    }

    @Override
    public void afterCompletion(int status) {
        try (Transaction ending = transaction) {
            // Spring also reports a rollback after a commit whose answer was lost, and which may have succeeded.
            if (status == STATUS_ROLLED_BACK && !commitWasTried && !isAfterFailedCommit()) {
                ending.rollback();
            } else if (status == STATUS_COMMITTED && commitWasTried && !mayBeUndone) {
                ending.commit();
            }
        } catch (UllageException e) {
            LOG.warn("could not end a transactional message, so the checker will decide", e);
        }
    }
}
