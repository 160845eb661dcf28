import java.util.Objects;
import java.util.concurrent.Callable;
import org.ullage.ErrorCode;
import org.ullage.UllageException;

/** Assertions for programs that have nothing but the jar. */
final class Checks {
    interface Action {
        void run() throws Exception;
    }

    private Checks() {}

    static void check(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError(what);
        }
    }

    static void equal(Object expected, Object actual) {
        check(Objects.equals(expected, actual), "expected " + expected + ", and got " + actual);
    }

    static UllageException fails(ErrorCode code, Action action) throws Exception {
        try {
            action.run();
        } catch (UllageException e) {
            check(e.code() == code, "expected " + code + ", and got " + e.code() + ": " + e.getMessage());
            return e;
        }
        throw new AssertionError("expected " + code + ", and the call succeeded");
    }

    static void waitUntil(Callable<Boolean> condition, String what) throws Exception {
        long deadline = System.nanoTime() + 60_000_000_000L;
        while (!condition.call()) {
            check(System.nanoTime() < deadline, "gave up waiting for " + what);
            Thread.sleep(10);
        }
    }
}
