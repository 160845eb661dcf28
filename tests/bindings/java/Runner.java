import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;

/** Plays the scenarios of ../README.md side by side. */
public final class Runner {
    private Runner() {}

    public static void main(String[] args) throws InterruptedException {
        AtomicBoolean failed = new AtomicBoolean();
        List<Thread> threads = new ArrayList<>();
        for (String scenario : Arrays.asList(args).subList(2, args.length)) {
            threads.add(new Thread(() -> {
                try {
                    new Scenarios(args[0], args[1] + "-" + scenario).play(scenario);
                    System.out.println("ok " + scenario);
                } catch (Exception | AssertionError e) {
                    failed.set(true);
                    System.out.println("FAIL " + scenario + ": " + e);
                    e.printStackTrace();
                }
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        System.exit(failed.get() ? 1 : 0);
    }
}
