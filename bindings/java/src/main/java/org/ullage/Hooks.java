package org.ullage;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.ullage.Log.Level;

/** Runs the application's hooks. */
final class Hooks {
    interface Send<T, E extends Exception> {
        T send(List<OutgoingMessage> messages) throws E;
    }

    private Hooks() {}

    /** The hook may be null. */
    static <T, E extends Exception> T aroundSend(SendHook hook, List<OutgoingMessage> messages, Send<T, E> send)
            throws E {
        if (hook == null) {
            return send.send(messages);
        }
        List<OutgoingMessage> amended = new ArrayList<>();
        List<SendHook.After> afters = new ArrayList<>();
        for (OutgoingMessage message : messages) {
            Sending sending = new Sending(message);
            afters.add(get(() -> hook.before(sending)));
            amended.add(sending.message);
        }
        T outcome;
        try {
            outcome = send.send(amended);
        } catch (Throwable e) {
            endSends(afters, null, e);
            throw e;
        }
        if (outcome instanceof CompletableFuture) {
            ((CompletableFuture<?>) outcome).whenComplete((value, failure) ->
                    endSends(afters, value, failure instanceof CompletionException ? failure.getCause() : failure));
        } else {
            endSends(afters, outcome instanceof Transaction ? ((Transaction) outcome).result() : outcome, null);
        }
        return outcome;
    }

    private static void endSends(List<SendHook.After> afters, Object outcome, Throwable failure) {
        for (int index = 0; index < afters.size(); index++) {
            SendHook.After after = afters.get(index);
            Object own = outcome instanceof List ? ((List<?>) outcome).get(index) : outcome;
            if (after != null) {
                run(() -> after.ended(own instanceof SendResult ? (SendResult) own : null, failure));
            }
        }
    }

    static Outcome aroundListener(ListenerHook hook, String group, List<Message> messages, Callable<Outcome> listen)
            throws Exception {
        ListenerHook.After after = get(() -> hook.before(group, messages));
        if (after == null) {
            return listen.call();
        }
        Outcome outcome;
        try {
            outcome = listen.call();
        } catch (Throwable e) {
            run(() -> after.ended(null, e));
            throw e;
        }
        run(() -> after.ended(outcome, null));
        return outcome;
    }

    private static <T> T get(Supplier<T> hook) {
        try {
            return hook.get();
        } catch (RuntimeException | LinkageError e) {
            Log.write(Level.WARNING, "a hook failed", e);
            return null;
        }
    }

    private static void run(Runnable hook) {
        get(() -> {
            hook.run();
            return null;
        });
    }
}
