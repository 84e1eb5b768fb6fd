package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.autoconfigure.AnnotatedMethods.BeanMethod;
import io.github.backstopmq.spring.autoconfigure.Guards.Status;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.Assert;

/** Answers the two calls of the resend endpoint. */
final class ResendService {
    /** An error of the protocol. Only the code "internal" can use an attempt. */
    static final class CallException extends RuntimeException {
        final int status;
        final String code;

        CallException(int status, String code, String message) {
            super(message);
            this.status = status;
            this.code = code;
        }

        static CallException unavailable(String message) {
            return new CallException(503, "unavailable", message);
        }
    }

    /** These fields have the names of the protocol. A missing one is null. */
    record Item(
            String key,
            Integer attempt,
            Integer generation,
            Long sentAt,
            Boolean replayed,
            Boolean askOnly,
            Map<String, String> headers,
            List<String> guards) {
        Item {
            attempt = Objects.requireNonNullElse(attempt, 0);
            generation = Objects.requireNonNullElse(generation, 0);
            sentAt = Objects.requireNonNullElse(sentAt, 0L);
            headers = Objects.requireNonNullElse(headers, Map.of());
            guards = Objects.requireNonNullElse(guards, List.of());
        }
    }

    record ResendRequest(String topic, String group, List<Item> items) {
        ResendRequest {
            items = Objects.requireNonNullElse(items, List.of());
        }
    }

    record ListKeysRequest(String topic, Long since, Long until) {}

    /** What to do for one key. The message is null unless it must be resent. */
    private record Decision(String outcome, String cause, WireMessage message) {
        static Decision of(String outcome) {
            return new Decision(outcome, null, null);
        }
    }

    private static final int MAX_ITEMS = 1000;
    private static final int MAX_LISTED_KEYS = 50_000;

    final Json json;
    final String token;

    private final AnnotatedMethods methods;
    private final Sender sender;
    private final Broker broker;
    private final Duration sendTimeout;
    /** These are null without a DataSource. */
    private final Transactions transactions;

    private final TransactionTemplate reading;

    ResendService(Parts parts) {
        json = parts.broker.json;
        token = parts.properties.resendToken();
        methods = parts.methods();
        sender = parts.sender;
        broker = parts.broker;
        sendTimeout = parts.properties.sendTimeout();
        transactions = parts.transactions;
        reading = transactions == null ? null : Database.readCommitted(parts.readingManager());
    }

    /** The patience is how long the caller waits, or null. */
    Map<String, ?> resend(ResendRequest request, Duration patience) {
        Deadline deadline =
                Deadline.after(patience == null || patience.compareTo(sendTimeout) > 0 ? sendTimeout : patience);
        validate(request);
        BeanMethod loader = methods.loaders.get(request.topic());
        if (loader == null) {
            throw new CallException(
                    404, "not_found", "this upstream has no loader for " + request.topic() + "; add a @BackstopLoader");
        }
        String outage = broker.publisher.outage();
        if (outage != null) {
            throw CallException.unavailable(outage);
        }
        List<Decision> decisions = onPrimary(() -> decide(request, loader));
        if (deadline.hasPassed()) { // the caller will ask again, so a publish now would be a duplicate
            throw CallException.unavailable("the loader took longer than the call's timeout");
        }

        List<CompletableFuture<Void>> publishes = decisions.stream()
                .map(d -> d.message() == null
                        ? CompletableFuture.<Void>completedFuture(null)
                        : broker.send(d.message(), request.group(), true, deadline))
                .toList();
        var results = new ArrayList<Map<String, String>>();
        for (int i = 0; i < decisions.size(); i++) {
            PublishException failure = broker.publisher.await(publishes.get(i), deadline);
            Decision d = failure == null
                    ? decisions.get(i)
                    : new Decision("LATER", "the upstream could not publish it: " + failure.getMessage(), null);
            var result =
                    new HashMap<>(Map.of("key", request.items().get(i).key(), "outcome", "OUTCOME_" + d.outcome()));
            if (d.cause() != null) {
                result.put("cause", Wire.cleanCause(d.cause()));
            }
            results.add(result);
        }
        return results.isEmpty() ? Map.of() : Map.of("results", results);
    }

    private static void validate(ResendRequest request) {
        Assert.isTrue(request.items().size() <= MAX_ITEMS, "the request has more than 1,000 items; send several calls");
        Wire.checkTopic(request.topic());
        Wire.checkGroup(request.group());
        for (Item item : request.items()) {
            Wire.checkKey(item == null ? null : item.key());
            Assert.isTrue(
                    Math.min(item.attempt(), item.generation()) >= 0
                            && Math.max(item.attempt(), item.generation()) <= Wire.MAX_COUNT
                            && item.sentAt() >= 0
                            && item.sentAt() <= Wire.MAX_MILLIS,
                    "an attempt, a generation or a sentAt is out of range");
            Assert.isTrue(
                    item.guards().stream().allMatch(guard -> guard != null && guard.matches("[0-9]{1,19}")),
                    "a guard is not 1 to 19 digits");
        }
    }

    /** Asks about the guards first, so that the loader sees every transaction that they show as ended. */
    private List<Decision> decide(ResendRequest request, BeanMethod loader) {
        var statuses = new HashMap<String, Status>();
        request.items().forEach(item -> item.guards().forEach(guard -> statuses.computeIfAbsent(guard, this::status)));
        List<String> keys = request.items().stream()
                .filter(item -> item.guards().stream().noneMatch(guard -> statuses.get(guard) == Status.IN_PROGRESS))
                .map(Item::key)
                .distinct()
                .toList();
        Map<?, ?> found = keys.isEmpty() ? Map.of() : (Map<?, ?>) call(loader, new ArrayList<>(keys));
        return request.items().stream()
                .map(item -> decide(
                        request.topic(),
                        item,
                        item.guards().stream().map(statuses::get).toList(),
                        found.get(item.key())))
                .toList();
    }

    private Decision decide(String topic, Item item, List<Status> guards, Object body) {
        if (guards.contains(Status.IN_PROGRESS)) {
            return new Decision("LATER", "its transaction is still in progress", null);
        }
        if (body == null) {
            return Decision.of(guards.isEmpty() || guards.contains(Status.OTHER) ? "NOT_FOUND" : "ROLLED_BACK");
        }
        if (Boolean.TRUE.equals(item.askOnly())) {
            return Decision.of("FOUND");
        }
        try {
            WireMessage m = sender.encode(topic, item.key(), body);
            var headers = new HashMap<>(item.headers());
            headers.putAll(m.headers);
            Wire.checkHeaders(headers);
            m.headers = headers;
            m.sentAt = item.sentAt();
            m.attempt = item.attempt();
            m.generation = item.generation();
            m.replayed = Boolean.TRUE.equals(item.replayed());
            return new Decision("RESENT", null, m);
        } catch (IllegalArgumentException e) {
            // Writing a lazy JPA entity reads from the database.
            return new Decision(Failures.isOutage(e) ? "LATER" : "FAILED", e.getMessage(), null);
        }
    }

    private Status status(String guard) {
        if (transactions == null) {
            throw CallException.unavailable("these keys were sent guarded, but this upstream has no DataSource");
        }
        return transactions.guards.status(guard);
    }

    Map<String, ?> listKeys(ListKeysRequest request) {
        BeanMethod list = methods.keyLists.get(request.topic());
        if (list == null) {
            throw new CallException(
                    501,
                    "unimplemented",
                    "this upstream does not list the keys of " + Wire.quote(request.topic()) + "; add a @BackstopKeys");
        }
        Instant since = Instant.ofEpochMilli(Objects.requireNonNullElse(request.since(), 0L));
        Instant until = Instant.ofEpochMilli(Objects.requireNonNullElse(request.until(), 0L));
        Collection<?> keys = onPrimary(() -> (Collection<?>) call(list, since, until));
        if (keys.size() > MAX_LISTED_KEYS) {
            throw new CallException(
                    429, "resource_exhausted", "the window has more than 50,000 keys; ask for a shorter one");
        }
        // An invalid key was refused when it was sent.
        return Map.of(
                "keys",
                keys.stream().map(String.class::cast).filter(Wire::isKey).toList());
    }

    /** Runs work in a transaction on the primary, and rolls it back. The loader uses the same connection. */
    private <T> T onPrimary(Supplier<T> work) {
        try {
            if (transactions == null || !transactions.db.isSupported()) {
                return work.get();
            }
            return reading.execute(status -> {
                status.setRollbackOnly();
                transactions.db.requirePrimary("");
                return work.get();
            });
        } catch (CallException e) {
            // This is after the rollback, so that the ping does not need a second connection.
            boolean down = e.status == 500 && transactions != null && !transactions.db.answersPing();
            throw down ? CallException.unavailable(e.getMessage()) : e;
        } catch (RuntimeException e) {
            throw CallException.unavailable(Failures.describe(e));
        }
    }

    private static Object call(BeanMethod method, Object... arguments) {
        try {
            return Objects.requireNonNull(method.call(arguments), "it returned null; return an empty result instead");
        } catch (Throwable e) {
            String cause = Wire.cleanCause(method.name() + " failed: " + Failures.describe(e));
            throw Failures.isOutage(e) ? CallException.unavailable(cause) : new CallException(500, "internal", cause);
        }
    }
}
