package io.github.backstopmq.spring.autoconfigure;

import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Logs at most one warning in ten seconds, for failures that can repeat for every message. */
final class RareLog {
    private final Logger log;
    private volatile Deadline next = Deadline.now();

    RareLog(Class<?> owner) {
        log = LoggerFactory.getLogger(owner);
    }

    void warn(String format, Object... arguments) {
        if (next.hasPassed()) {
            next = Deadline.after(Duration.ofSeconds(10));
            log.warn(format, arguments);
        }
    }
}
