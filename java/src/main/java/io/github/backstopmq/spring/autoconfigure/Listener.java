package io.github.backstopmq.spring.autoconfigure;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.Delivery;
import io.github.backstopmq.spring.PermanentFailureException;
import io.github.backstopmq.spring.autoconfigure.AnnotatedMethods.Subscription;
import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import io.github.backstopmq.spring.autoconfigure.Framer.Head;
import io.micrometer.core.instrument.Timer;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.core.task.SimpleAsyncTaskExecutor;

/** Runs one of the application's listener methods, and reports each result to the callback service. */
final class Listener {
    private static final long FIRST_RETRY_MILLIS = 50;
    private static final long LONGEST_RETRY_MILLIS = 1000;
    /** Without a confirm for its dead letter in this time, a message is rejected instead. */
    private static final Duration DEAD_LETTER_WAIT = Duration.ofSeconds(5);

    private static final Logger log = LoggerFactory.getLogger(Listener.class);

    final Subscription subscription;
    final int concurrency;
    /** Null if the subscription has no inbox. */
    final Inbox inbox;

    private final String topic;
    private final String group;
    private final Broker broker;
    private final Json json;
    private final Meters meters;
    private final Timer tries;
    private final BackstopProperties.Listener settings;
    private final ScheduledThreadPoolExecutor workers;
    private final Set<HeldMessage> held = ConcurrentHashMap.newKeySet();
    /** The messages whose method is running, which may be after they have failed for lack of time. */
    private final Set<HeldMessage> running = ConcurrentHashMap.newKeySet();

    private final RareLog rareLog = new RareLog(Listener.class);
    private volatile String inboxOutage;

    Listener(
            Subscription subscription,
            Inbox inbox,
            Broker broker,
            Json json,
            Meters meters,
            BackstopProperties.Listener settings) {
        this.subscription = subscription;
        this.inbox = inbox;
        this.broker = broker;
        this.json = json;
        this.meters = meters;
        this.settings = settings;
        topic = subscription.topic();
        group = subscription.group();
        tries = meters.tries(topic, group);
        concurrency = subscription.concurrency() == 0 ? settings.concurrency() : subscription.concurrency();
        workers = new ScheduledThreadPoolExecutor(concurrency, Periodic.daemons("backstop-" + group + "-"));
        workers.setExecuteExistingDelayedTasksAfterShutdownPolicy(false);
    }

    /** Takes a delivery. This never waits for the method, so that hold events cover every prefetched message. */
    void receive(HeldMessage h) {
        if (Wire.PACK.equals(h.properties.getContentType())) {
            rareLog.warn(
                    "Group {} cannot read packs, so each message is slowly resent alone; turn off \"pack\" on {}",
                    group,
                    topic);
            h.settle(false);
            return;
        }
        held.add(h);
        schedule(h, 0);
    }

    private void schedule(HeldMessage h, long delayMillis) {
        try {
            var unused = workers.schedule(() -> process(h), delayMillis, MILLISECONDS);
        } catch (RejectedExecutionException e) {
            // The application is stopping. The message goes back to the queue when the channel closes.
        }
    }

    private void process(HeldMessage h) {
        if (workers.isShutdown()) {
            return;
        }
        if (!h.isChannelOpen() || h.finished.get()) {
            held.remove(h);
            return;
        }
        long began = System.nanoTime();
        try {
            handle(h);
            inboxOutage = null;
            succeed(h);
        } catch (Inbox.UnavailableException e) {
            inboxOutage = e.getMessage();
            rareLog.warn("Messages of group {} on {} are waiting: {}", group, topic, inboxOutage);
            schedule(h, LONGEST_RETRY_MILLIS);
        } catch (Throwable e) {
            inboxOutage = null;
            retryOrFail(h, e);
        } finally {
            tries.record(System.nanoTime() - began, NANOSECONDS);
        }
    }

    private void handle(HeldMessage h) throws Throwable {
        WireMessage m = h.message;
        if (m == null) {
            throw new PermanentFailureException(h.invalid);
        }
        Instant sentAt = m.sentAt == 0 ? null : Instant.ofEpochMilli(m.sentAt);
        var delivery = new Delivery<>(m.key, decode(m), m.headers, sentAt, m.attempt, m.generation, m.replayed);
        Inbox.Work work = () -> {
            running.add(h);
            h.startClock(settings.timeout());
            try {
                subscription.target().call(delivery);
            } finally {
                h.stopClock();
                running.remove(h);
            }
        };
        if (inbox == null) {
            work.run();
        } else {
            inbox.handleOnce(m, work);
        }
    }

    private Object decode(WireMessage m) {
        try {
            return subscription.bodyType().equals(byte[].class)
                    ? m.body.clone()
                    : json.read(m.body, subscription.bodyType());
        } catch (IllegalArgumentException e) {
            throw new PermanentFailureException("the body is invalid: " + e.getMessage());
        }
    }

    /** The ack does not wait for the event, because only acks get through during a broker alarm. */
    private void succeed(HeldMessage h) {
        held.remove(h);
        Map<String, Object> event = h.event();
        if (h.finished.getAndSet(true)) {
            event.put("partial", true); // its dead letter has already counted as the end of this delivery
            emit("success", event);
            return;
        }
        emit("success", event);
        meters.consumed(topic, group, "handled");
        h.settle(true);
    }

    private void retryOrFail(HeldMessage h, Throwable thrown) {
        if (workers.isShutdown()) {
            return; // the shutdown may be the cause, so this uses no attempt
        }
        DeadLetter letter = DeadLetter.of(thrown);
        if (letter.failure().equals(DeadLetter.FAILED) && ++h.failedTries < settings.tries()) {
            schedule(h, Math.min(FIRST_RETRY_MILLIS << Math.min(h.failedTries - 1, 10), LONGEST_RETRY_MILLIS));
        } else if (!h.finished.getAndSet(true)) {
            fail(h, letter, thrown);
        }
    }

    /** Publishes a dead letter. If that fails, the message is rejected, which loses the cause but not the message. */
    private void fail(HeldMessage h, DeadLetter letter, Throwable thrown) {
        held.remove(h); // first, so that no hold event follows the dead letter
        meters.consumed(topic, group, letter.failure());
        if (letter.retryAt() == null) {
            log.warn(
                    "Group {} failed on {} with key {}", group, topic, Wire.quote(h.properties.getMessageId()), thrown);
        }
        var publish = new Publish(
                Wire.exchange(topic, "callback"), topic, letter.properties(topic, group, h.properties), h.body);
        Deadline deadline = Deadline.after(DEAD_LETTER_WAIT);
        h.settle(broker.publisher.await(broker.publisher.publish(publish, deadline), deadline) == null);
    }

    /** Reports the messages that have been held for a while, and fails those whose method has run out of time. */
    void tick() {
        for (HeldMessage h : held) {
            if (h.isOverdue() && !h.finished.getAndSet(true)) {
                // Holding it forever would hide the problem.
                var timeout = new BackstopException("the listener exceeded its time limit of "
                        + settings.timeout().toMillis() + " ms; make it faster, or raise backstop.listener.timeout");
                h.interrupt();
                new SimpleAsyncTaskExecutor("backstop-timeout-")
                        .execute(() -> fail(h, DeadLetter.of(timeout), timeout));
            } else if (h.message != null
                    && h.firstHold.hasPassed()
                    && !h.finished.get()
                    && broker.publisher.outage() == null) {
                emit("hold", h.event());
            }
        }
    }

    private void emit(String kind, Map<String, Object> event) {
        var unused = broker.item(new Head(kind, topic, group, ""), event, false, Deadline.now())
                .exceptionally(failure -> {
                    meters.droppedEvent(topic, group);
                    return null;
                });
    }

    /** Returns why messages cannot be handled, or null. */
    String problem() {
        if (running.stream().filter(HeldMessage::isOverdue).count() >= concurrency) {
            return "every thread has exceeded backstop.listener.timeout, and ignores its interrupt";
        }
        return held.isEmpty() ? null : inboxOutage;
    }

    /** Starts no more tries. */
    void stop() {
        workers.shutdown();
    }

    /** Waits for the running tries, and interrupts those that have not ended at the deadline. */
    void awaitStop(Deadline deadline) throws InterruptedException {
        if (!workers.awaitTermination(deadline.nanosLeft(), NANOSECONDS)) {
            log.warn("Group {} on {} is stopping with messages unfinished; they go back to the queue", group, topic);
            workers.shutdownNow();
        }
    }
}
