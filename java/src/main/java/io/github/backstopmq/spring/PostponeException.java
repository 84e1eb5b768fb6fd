package io.github.backstopmq.spring;

import java.time.Instant;
import java.util.Objects;

/**
 * Thrown by a listener to postpone a message. It is delivered again, unchanged, at or soon after the given time. This
 * does not count as an attempt.
 */
public class PostponeException extends RuntimeException {
    private final Instant until;

    public PostponeException(Instant until, String reason) {
        super(reason);
        this.until = Objects.requireNonNull(until, "until");
    }

    public Instant until() {
        return until;
    }
}
