package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.autoconfigure.OutboxTable.Count;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import java.util.function.Supplier;

/** The metrics. In Prometheus they have the same names as those of the Go library. */
record Meters(MeterRegistry registry) {
    void sent(String topic, String way) {
        registry.counter("backstop.sent", "topic", topic, "way", way).increment();
    }

    void sendFailed(String topic) {
        registry.counter("backstop.send.failures", "topic", topic).increment();
    }

    void fellBack(String topic) {
        registry.counter("backstop.outbox.fallbacks", "topic", topic).increment();
    }

    void failedAfterCommit(String topic) {
        registry.counter("backstop.failed.after.commit", "topic", topic).increment();
    }

    void outboxGauges(String state, Supplier<Count> count) {
        Gauge.builder("backstop.outbox.rows", () -> count.get().rows())
                .tag("state", state)
                .register(registry);
        Gauge.builder("backstop.outbox.age", () -> count.get().ageSeconds())
                .baseUnit("seconds")
                .tag("state", state)
                .register(registry);
    }

    void consumed(String topic, String group, String result) {
        registry.counter("backstop.consumed", "topic", topic, "group", group, "result", result)
                .increment();
    }

    void droppedEvent(String topic, String group) {
        registry.counter("backstop.dropped.events", "topic", topic, "group", group)
                .increment();
    }

    Timer tries(String topic, String group) {
        return registry.timer("backstop.try.duration", "topic", topic, "group", group);
    }
}
