package io.github.backstopmq.spring.autoconfigure;

import java.time.Duration;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.util.Assert;

/**
 * The properties under "backstop". The broker and the database are those of the application.
 *
 * @param resendToken Token that the callback service must send to the resend endpoint. Required with a loader.
 * @param sendTimeout How long a send or a cancellation outside a transaction waits for the broker.
 * @param guardTimeout How long a commit waits for the broker before it writes to the outbox instead.
 * @param drainTimeout How long a shutdown waits for running listeners, and then for the last confirms.
 * @param topics Settings of single topics. Put each name in brackets, as in topics[orders.paid].stored.
 */
@ConfigurationProperties(prefix = "backstop", ignoreUnknownFields = false)
record BackstopProperties(
        @DefaultValue("") String resendToken,
        @DefaultValue("30s") Duration sendTimeout,
        @DefaultValue("250ms") Duration guardTimeout,
        @DefaultValue("10s") Duration drainTimeout,
        @DefaultValue Outbox outbox,
        @DefaultValue Inbox inbox,
        @DefaultValue Listener listener,
        @DefaultValue Map<String, Topic> topics) {
    static final int MAX_CONCURRENCY = 1000;

    private static final Topic DEFAULT_TOPIC = new Topic(false, "", "");

    BackstopProperties {
        resendToken = resendToken.strip();
        // Spring leaves a placeholder as it is if its variable is not set.
        Assert.isTrue(
                !resendToken.contains("${"),
                "backstop.resend-token has a placeholder without a value; set its environment variable");
        check("send-timeout", sendTimeout, "100ms", "1h");
        check("guard-timeout", guardTimeout, "1ms", "1m");
        check("drain-timeout", drainTimeout, "100ms", "1h");
        topics.keySet().forEach(Wire::checkTopic);
    }

    Topic topic(String name) {
        return topics.getOrDefault(name, DEFAULT_TOPIC);
    }

    @Override
    public String toString() {
        return "BackstopProperties"; // without the token
    }

    /**
     * The table backstop_outbox.
     *
     * @param sweepEvery How long a row may stay unconfirmed before it is published again, and the pause between sweeps.
     * @param tries How many times the broker may refuse a row before it is marked as failed. It is still retried.
     * @param retention How long a published row is kept.
     */
    record Outbox(
            @DefaultValue("5s") Duration sweepEvery,
            @DefaultValue("10") int tries,
            @DefaultValue("24h") Duration retention) {
        Outbox {
            check("outbox.sweep-every", sweepEvery, "100ms", "24h");
            check("outbox.tries", tries, 1, 1_000_000);
            check("outbox.retention", retention, "1s", "366d");
        }
    }

    /**
     * The table backstop_inbox.
     *
     * @param retention How long a handled message is remembered. Keep it longer than the callback service's horizon.
     */
    record Inbox(@DefaultValue("14d") Duration retention) {
        Inbox {
            check("inbox.retention", retention, "1s", "3650d");
        }
    }

    /**
     * All listeners.
     *
     * @param concurrency How many messages each listener handles at the same time.
     * @param prefetch How many messages each listener holds. 0 means 8 times its concurrency.
     * @param tries How many times a listener runs for one delivery before the message is dead-lettered.
     * @param timeout How long one try may take. After that its thread is interrupted, and the message is dead-lettered.
     * @param missingQueuesFatal Whether start-up fails if a group's queue does not exist. If not, the listener waits.
     */
    record Listener(
            @DefaultValue("4") int concurrency,
            @DefaultValue("0") int prefetch,
            @DefaultValue("4") int tries,
            @DefaultValue("30s") Duration timeout,
            @DefaultValue("true") boolean missingQueuesFatal) {
        Listener {
            check("listener.concurrency", concurrency, 1, MAX_CONCURRENCY);
            check("listener.prefetch", prefetch, 0, 65_535);
            check("listener.tries", tries, 1, 100);
            check("listener.timeout", timeout, "1s", "24h");
        }
    }

    /**
     * One topic that this application sends on.
     *
     * @param stored Whether a send in a transaction writes to the outbox even if the topic has a loader.
     * @param exchange The exchange that the topic adopts in backstop.yaml, if any.
     * @param routingKey The routing key on that exchange. The default is the topic's name.
     */
    record Topic(
            boolean stored,
            @DefaultValue("") String exchange,
            @DefaultValue("") String routingKey) {
        Topic {
            Assert.isTrue(routingKey.isEmpty() || !exchange.isEmpty(), "routing-key needs an exchange; set that too");
            Assert.isTrue(
                    Wire.isShortString(exchange) && Wire.isShortString(routingKey),
                    "exchange and routing-key may each have up to 255 bytes");
        }
    }

    private static void check(String name, int value, int min, int max) {
        Assert.isTrue(
                value >= min && value <= max, "backstop." + name + " is " + value + "; write " + min + " to " + max);
    }

    private static void check(String name, Duration value, String min, String max) {
        Assert.isTrue(
                value.compareTo(DurationStyle.detectAndParse(min)) >= 0
                        && value.compareTo(DurationStyle.detectAndParse(max)) <= 0,
                "backstop." + name + " is " + value.toMillis() + "ms; write " + min + " to " + max + ", with the unit");
    }
}
