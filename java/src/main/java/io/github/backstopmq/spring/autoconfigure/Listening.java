package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.autoconfigure.AnnotatedMethods.Subscription;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.springframework.context.SmartLifecycle;

/** Starts and stops the listeners. Like Spring's own, they start last and stop first. */
final class Listening implements SmartLifecycle {
    private static final Duration PURGE_EVERY = Duration.ofMinutes(1);

    private final Parts parts;
    private volatile List<QueueConsumer> consumers = List.of();
    private volatile Periodic tasks;

    Listening(Parts parts) {
        this.parts = parts;
    }

    @Override
    public void start() {
        BackstopProperties.Listener settings = parts.properties.listener();
        consumers = parts.methods().subscriptions.values().stream()
                .map(s -> new Listener(s, inbox(s), parts.broker, parts.json, parts.meters, settings))
                .map(listener -> new QueueConsumer(parts.connections, listener, settings))
                .toList();
        if (settings.missingQueuesFatal()) {
            consumers.forEach(QueueConsumer::requireQueue);
        }
        tasks = new Periodic();
        tasks.every(HeldMessage.HOLD_EVERY, "send hold events", () -> {
            consumers.forEach(consumer -> consumer.listener.tick());
            return false;
        });
        Duration retention = parts.properties.inbox().retention();
        tasks.every(retention.compareTo(PURGE_EVERY) < 0 ? retention : PURGE_EVERY, "purge the inbox", this::purge);
        consumers.forEach(QueueConsumer::start);
    }

    private Inbox inbox(Subscription s) {
        if (!s.inbox()) {
            return null;
        }
        if (parts.manager == null) {
            throw new BackstopException("@BackstopListener on " + s.target().name() + ": the inbox needs a DataSource"
                    + " and a JDBC or JPA transaction manager for it; if there are several, mark them with @Primary");
        }
        Parts.checkUnlessDown(() -> parts.transactions.schema.require(Schema.INBOX));
        return new Inbox(parts.transactions, parts.manager, s.topic(), s.group(), parts.properties);
    }

    private boolean purge() {
        boolean more = false;
        for (QueueConsumer consumer : consumers) {
            more |= consumer.listener.inbox != null && consumer.listener.inbox.purge();
        }
        return more;
    }

    /** The channels stay open until the running tries have ended, so that their acks arrive. */
    @Override
    public void stop() {
        consumers.forEach(consumer -> consumer.listener.stop());
        Deadline deadline = Deadline.after(parts.properties.drainTimeout());
        try {
            for (QueueConsumer consumer : consumers) {
                consumer.listener.awaitStop(deadline);
            }
            tasks.stop(deadline);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        consumers.forEach(QueueConsumer::stop);
        tasks = null;
    }

    @Override
    public boolean isRunning() {
        return tasks != null;
    }

    /** Returns the reason for each queue whose messages are not being handled, and for the broker if it is down. */
    Map<String, String> problems() {
        var problems = new TreeMap<String, String>();
        consumers.forEach(consumer -> problems.computeIfAbsent(consumer.queue, queue -> consumer.problem()));
        Publisher publisher = parts.broker.publisher;
        problems.computeIfAbsent("broker", key -> publisher.outage());
        problems.computeIfAbsent("broker", key -> publisher.isConnected() ? null : "not connected");
        return problems;
    }
}
