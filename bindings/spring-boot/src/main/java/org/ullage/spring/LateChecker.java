package org.ullage.spring;

import java.util.function.Supplier;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.ullage.Message;
import org.ullage.TransactionChecker;
import org.ullage.TransactionState;

/**
 * Stands in for the application's checker until all beans are made. That one often needs the template, and so the
 * producer, which needs a checker first.
 */
final class LateChecker implements SmartInitializingSingleton {
    private final Supplier<TransactionChecker> bean;
    private volatile TransactionChecker checker = half -> TransactionState.UNKNOWN;

    /** The supplier gives null if the application has no checker. */
    LateChecker(Supplier<TransactionChecker> bean) {
        this.bean = bean;
    }

    @Override
    public void afterSingletonsInstantiated() {
        TransactionChecker found = bean.get();
        if (found != null) {
            checker = found;
        }
    }

    TransactionState check(Message half) throws Exception {
        return checker.check(half);
    }
}
