package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.autoconfigure.Framer.Head;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the broker has shown about each topic. A sender does not read backstop.yaml. */
final class Topics {
    private record Probe(CompletableFuture<Void> result, Deadline deadline) {}

    private static final Duration PROBE_WAIT = Duration.ofSeconds(1);
    private static final Duration GUARD_RETRY = Duration.ofSeconds(5);
    private static final Logger log = LoggerFactory.getLogger(Topics.class);

    private final Publisher publisher;
    private final Map<String, Probe> probes = new ConcurrentHashMap<>();
    private final Map<String, Deadline> unguardedUntil = new ConcurrentHashMap<>();

    Topics(Publisher publisher) {
        this.publisher = publisher;
    }

    /**
     * Throws if the broker says that a topic does not exist. It asks with a frame of no checks, until the topic has
     * been seen once. If the broker does not answer, the topic is assumed to exist, so that commits go on.
     */
    void require(String topic) {
        if (publisher.outage() != null) {
            return;
        }
        Probe probe = probes.computeIfAbsent(
                topic,
                t -> new Probe(publisher.enqueue(Head.of("check", t).frame(List.of())), Deadline.after(PROBE_WAIT)));
        PublishException failure = publisher.await(probe.result(), probe.deadline());
        if (probe.result().isCompletedExceptionally()) {
            probes.remove(topic, probe);
        }
        if (failure != null && failure.reason == Reason.UNROUTABLE) {
            throw new BackstopException("topic " + Wire.quote(topic) + ": " + failure.getMessage());
        }
    }

    /** Reports false for a while after the broker has returned one of the topic's guarded checks. */
    boolean acceptsGuards(String topic) {
        Deadline until = unguardedUntil.get(topic);
        return until == null || until.hasPassed();
    }

    void guardReturned(String topic) {
        if (unguardedUntil.put(topic, Deadline.after(GUARD_RETRY)) == null) {
            log.info(
                    "Sends on {} use the outbox, because the broker has no route for its guarded checks: its settings"
                            + " need the outbox, or \"backstop serve\" is older than this library",
                    topic);
        }
    }
}
