package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import io.github.backstopmq.spring.autoconfigure.Framer.Head;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** Publishes messages, checks and events. A method blocks only if the buffer is full, at most until its deadline. */
final class Broker {
    final Publisher publisher;
    /** Writes and reads the JSON of the wire format. */
    final Json json;

    private final Map<Head, Framer> framers = new ConcurrentHashMap<>();

    Broker(Publisher publisher, Json json) {
        this.publisher = publisher;
        this.json = json;
    }

    /** Publishes one item in a frame that it may share with others. */
    CompletableFuture<Void> item(Head head, Map<String, ?> item, boolean urgent, Deadline deadline) {
        byte[] encoded = json.write(item);
        Framer framer = framers.computeIfAbsent(head, h -> new Framer(h, publisher::enqueue));
        return publisher.withRoom(encoded.length, deadline, () -> framer.add(encoded, urgent));
    }

    /** Publishes a message without a check, to one group or to all if group is empty. */
    CompletableFuture<Void> message(WireMessage m, String group, Deadline deadline) {
        String exchange = Wire.exchange(m.topic, "messages");
        String route = m.topic;
        if (!group.isEmpty()) {
            route += ":" + group;
        } else if (!m.exchange.isEmpty()) {
            exchange = m.exchange;
            route = m.routingKey.isEmpty() ? m.topic : m.routingKey;
        }
        return publisher.publish(new Publish(exchange, route, m.properties(), m.body), deadline);
    }

    /** Publishes a message and its check. If it is delayed, asks the callback service to do so later. */
    CompletableFuture<Void> send(WireMessage m, String group, boolean urgent, Deadline deadline) {
        if (m.notBefore != 0) {
            return item(Head.of("schedule", m.topic), m.check(json), true, deadline);
        }
        return CompletableFuture.allOf(
                item(new Head("check", m.topic, group, ""), m.check(json), urgent, deadline),
                message(m, group, deadline));
    }

    /**
     * Publishes a message of the outbox. A retry would give every queue a duplicate, so if one queue refuses the
     * message, this tries to leave that queue to its own case.
     */
    CompletableFuture<Void> sendStored(WireMessage m, Deadline deadline) {
        return send(m, "", true, deadline).exceptionallyCompose(refusal -> {
            if (m.notBefore != 0 || !PublishException.is(refusal, Reason.NACKED)) {
                return CompletableFuture.failedFuture(refusal);
            }
            return item(new Head("check", m.topic, "", ":refused"), m.check(json), true, Deadline.now())
                    .exceptionallyCompose(unrouted -> CompletableFuture.failedFuture(refusal));
        });
    }

    /** Publishes the check of a message whose transaction has not committed yet. */
    CompletableFuture<Void> guardedCheck(WireMessage m, String guard) {
        return item(new Head("check", m.topic, "", ":guarded"), m.guardedCheck(json, guard), true, Deadline.now());
    }

    CompletableFuture<Void> cancel(String topic, String key, Deadline deadline) {
        return item(Head.of("cancel", topic), Map.of("key", key), true, deadline);
    }
}
