package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.Backstop;
import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.Outgoing;
import java.time.Duration;
import java.time.Instant;
import java.util.Set;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/** Encodes messages, and chooses the way to send each one. */
final class Sender implements Backstop {
    private static final Duration MAX_DELAY = Duration.ofDays(366);

    private final Broker broker;
    private final Json json;
    private final Meters meters;
    private final BackstopProperties properties;
    /** Null without a DataSource. */
    private final Transactions transactions;

    private volatile Set<String> topicsWithLoader = Set.of();

    Sender(Broker broker, Json json, Meters meters, BackstopProperties properties, Transactions transactions) {
        this.broker = broker;
        this.json = json;
        this.meters = meters;
        this.properties = properties;
        this.transactions = transactions;
    }

    /** Until this is called, messages are resent from their copies. */
    void setTopicsWithLoader(Set<String> topics) {
        topicsWithLoader = topics;
    }

    @Override
    public void send(String topic, String key, Object body) {
        WireMessage m;
        try {
            m = encode(topic, key, body);
            if (body instanceof Outgoing outgoing) {
                m.notBefore = outgoing.notBefore().map(Sender::dueAt).orElse(0L);
            }
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(subject("send", topic, key) + e.getMessage(), e.getCause());
        }
        m.sentAt = System.currentTimeMillis();
        BackstopProperties.Topic settings = properties.topic(topic);
        m.exchange = settings.exchange();
        m.routingKey = settings.routingKey();

        TransactionSends sends = openTransaction(topic, key);
        if (sends != null) {
            transactions.topics.require(topic);
            boolean needsRow = settings.stored() || !m.exchange.isEmpty() || m.notBefore != 0;
            sends.send(m, m.fromLoader && !needsRow && transactions.topics.acceptsGuards(topic));
            return;
        }
        Deadline deadline = Deadline.after(properties.sendTimeout());
        PublishException failure = broker.publisher.await(broker.send(m, "", true, deadline), deadline);
        if (failure != null) {
            meters.sendFailed(topic);
            throw new BackstopException(subject("send", topic, key) + failure.getMessage());
        }
        meters.sent(topic, "after_commit");
    }

    @Override
    public void cancel(String topic, String key) {
        Wire.checkTopic(topic);
        Wire.checkKey(key);
        TransactionSends sends = openTransaction(topic, key);
        if (sends != null) {
            transactions.topics.require(topic);
            sends.cancel(() -> transactions.reportFailure(
                    broker.cancel(topic, key, Deadline.now()), topic, "A cancellation is lost, because it failed"));
            return;
        }
        Deadline deadline = Deadline.after(properties.sendTimeout());
        PublishException failure = broker.publisher.await(broker.cancel(topic, key, deadline), deadline);
        if (failure != null) {
            throw new BackstopException(subject("cancel", topic, key) + failure.getMessage());
        }
    }

    /** Returns a valid message, or throws an IllegalArgumentException. */
    WireMessage encode(String topic, String key, Object body) {
        Outgoing outgoing = body instanceof Outgoing given ? given : Outgoing.of(body);
        Assert.notNull(outgoing.body(), "the body is null; send an empty Map if the key says everything");
        var m = outgoing.body() instanceof byte[] bytes
                ? new WireMessage(topic, key, "application/octet-stream", bytes.clone())
                : new WireMessage(topic, key, "application/json", json.write(outgoing.body()));
        m.headers = outgoing.headers();
        m.validate();
        m.fromLoader = topicsWithLoader.contains(topic);
        return m;
    }

    /** The wire format has milliseconds. This rounds up, so that the message is never early. */
    private static long dueAt(Instant notBefore) {
        Assert.isTrue(
                !notBefore.isAfter(Instant.now().plus(MAX_DELAY)),
                () -> "it is delayed until " + notBefore + ", more than a year from now; send it later");
        return notBefore.isAfter(Instant.EPOCH) ? notBefore.plusNanos(999_999).toEpochMilli() : 1;
    }

    /** Returns null outside a transaction, and also in the callbacks that run after its end. */
    private static TransactionSends openTransaction(String topic, String key) {
        if (!TransactionSynchronizationManager.isActualTransactionActive()
                || !TransactionSynchronizationManager.isSynchronizationActive()) {
            return null;
        }
        TransactionSends sends = TransactionSends.current();
        if (sends == null) {
            throw new BackstopException(subject("use", topic, key) + "Backstop cannot join this transaction; use a JDBC"
                    + " or JPA transaction manager that is a bean and manages the primary DataSource. In code that runs"
                    + " after a commit, use Propagation.REQUIRES_NEW");
        }
        if (sends.hasEnded()) {
            return null;
        }
        if (TransactionSynchronizationManager.isCurrentTransactionReadOnly()) {
            throw new BackstopException(subject("use", topic, key) + "the transaction is read-only; remove readOnly,"
                    + " or call Backstop outside the transaction");
        }
        return sends;
    }

    private static String subject(String action, String topic, String key) {
        return "cannot " + action + " topic " + Wire.quote(topic) + " with key " + Wire.quote(key) + ": ";
    }
}
