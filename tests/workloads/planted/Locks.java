// SPDX-License-Identifier: MIT
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Threads that share a monitor or a ReentrantLock, beside a pool that has little to do. It follows
 * the protocol of planted.c. usage: java Locks monitor|reentrant SECONDS
 */
public class Locks {
    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final AtomicLong WAITED_NS = new AtomicLong();

    static void work(long asked) {
        long got = System.nanoTime();
        WAITED_NS.addAndGet(got - asked);
        while (System.nanoTime() < got + 50_000) {}
    }

    static void inMonitor() {
        long asked = System.nanoTime();
        synchronized (MONITOR) {
            work(asked);
        }
    }

    static void underLock() {
        long asked = System.nanoTime();
        LOCK.lock();
        try {
            work(asked);
        } finally {
            LOCK.unlock();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Runnable step = arguments[0].equals("monitor") ? Locks::inMonitor : Locks::underLock;
        ExecutorService pool = Executors.newFixedThreadPool(8);
        Thread[] threads = new Thread[4];
        System.out.println("ready");
        System.in.read();
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[1]) * 1e9);
        for (int i = 0; i < threads.length; i++) {
            threads[i] = new Thread(() -> {
                while (System.nanoTime() < end) {
                    step.run();
                }
            });
            threads[i].start();
        }
        while (System.nanoTime() < end) {
            pool.submit(() -> {});
            Thread.sleep(5);
        }
        for (Thread thread : threads) {
            thread.join();
        }
        pool.shutdown();
        System.out.println(WAITED_NS.get());
    }
}
