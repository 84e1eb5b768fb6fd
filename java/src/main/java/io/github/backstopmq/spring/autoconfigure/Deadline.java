package io.github.backstopmq.spring.autoconfigure;

import java.time.Duration;

/** A time by {@link System#nanoTime}. */
record Deadline(long nanos) {
    static Deadline after(Duration duration) {
        return new Deadline(System.nanoTime() + duration.toNanos());
    }

    static Deadline now() {
        return new Deadline(System.nanoTime());
    }

    long nanosLeft() {
        return Math.max(nanos - System.nanoTime(), 0);
    }

    boolean hasPassed() {
        return nanosLeft() == 0;
    }
}
