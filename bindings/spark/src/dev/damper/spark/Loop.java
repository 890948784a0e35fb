package dev.damper.spark;

import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A daemon thread that repeats one step, sooner when woken, and backs off while it fails. */
final class Loop {
  interface Step {
    void run() throws IOException, InterruptedException;
  }

  private static final Logger log = LoggerFactory.getLogger(Loop.class);
  private static final long FIRST_PAUSE_MS = 250;
  private static final long LONGEST_PAUSE_MS = 5000;

  /** One failure may be no more than a connection that had gone stale. */
  private static final int FAILURES_WORTH_LOGGING = 2;

  private final String task;
  private final Duration period;
  private final Step step;
  private final Thread thread;
  private final Semaphore wakes = new Semaphore(0);
  private volatile boolean stopped;
  private int failures;

  /** The task completes "cannot ..." in the log. */
  Loop(String name, String task, Duration period, Step step) {
    this.task = task;
    this.period = period;
    this.step = step;
    thread = new Thread(this::repeat, "damper-" + name);
    thread.setDaemon(true);
  }

  /** Sleeps longer with each failure, and unevenly, so that drivers do not all return at once. */
  static void backOff(int failures) throws InterruptedException {
    long ms = Math.min(FIRST_PAUSE_MS << Math.min(failures, 8), LONGEST_PAUSE_MS);
    Thread.sleep(ThreadLocalRandom.current().nextLong(ms / 2, ms));
  }

  void start() {
    thread.start();
  }

  void wake() {
    if (wakes.availablePermits() == 0) {
      wakes.release();
    }
  }

  void stop() {
    stopped = true;
    thread.interrupt();
  }

  private void repeat() {
    try {
      while (!stopped) {
        wakes.drainPermits();
        if (attempt()) {
          wakes.tryAcquire(period.toMillis(), TimeUnit.MILLISECONDS);
        } else {
          backOff(failures++);
        }
      }
    } catch (InterruptedException e) {
      log.debug("{} has stopped", thread.getName());
    }
  }

  private boolean attempt() throws InterruptedException {
    try {
      step.run();
    } catch (InterruptedException e) {
      throw e;
    } catch (Exception e) { // Scala code throws checked exceptions without declaring them
      if (!stopped && failures + 1 == FAILURES_WORTH_LOGGING) {
        log.warn("Cannot {}: {}. The app goes on with the executors that it has.", task,
            e instanceof IOException ? e.getMessage() : e.toString());
      }
      return false;
    }
    if (failures >= FAILURES_WORTH_LOGGING) {
      log.warn("Able to {} again", task);
    }
    failures = 0;
    return true;
  }
}
