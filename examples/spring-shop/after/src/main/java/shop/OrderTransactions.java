package shop;

import org.springframework.stereotype.Component;
import org.ullage.Message;
import org.ullage.TransactionChecker;
import org.ullage.TransactionState;

@Component
public class OrderTransactions implements TransactionChecker {
    private final Ledger ledger;

    public OrderTransactions(Ledger ledger) {
        this.ledger = ledger;
    }

    @Override
    public TransactionState check(Message half) {
        return ledger.isSavedOrFenceOut(half.id()) ? TransactionState.COMMIT : TransactionState.ROLLBACK;
    }
}
