package bench;

import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.toMap;
import static org.awaitility.Awaitility.await;

import io.github.backstopmq.spring.Backstop;
import io.github.backstopmq.spring.BackstopListener;
import io.github.backstopmq.spring.BackstopLoader;
import io.github.backstopmq.spring.Delivery;
import io.micrometer.core.instrument.MeterRegistry;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.util.Assert;

/** A guarded send, with a loader, a listener without the inbox, and the callback service. */
final class Guarded implements Contender {
    static final String TOPIC = "orders.paid";
    static final String GROUP = "billing";

    private static final List<String> QUEUES =
            List.of("backstop.orders.delay." + Rig.CHECK_AFTER, "backstop.orders.callback");

    private final Load load;
    private final Backstop backstop;
    private final Rig rig;
    private final JdbcTemplate jdbc;
    private final AmqpAdmin admin;
    private final MeterRegistry meters;
    private final AtomicLong sent = new AtomicLong();

    Guarded(Load load, Backstop backstop, Rig rig, JdbcTemplate jdbc, AmqpAdmin admin, MeterRegistry meters) {
        this.load = load;
        this.backstop = backstop;
        this.rig = rig;
        this.jdbc = jdbc;
        this.admin = admin;
        this.meters = meters;
    }

    @Override
    public void send(Load.Order order) {
        load.commit(order, () -> backstop.send(TOPIC, order.key(), order));
        sent.incrementAndGet();
    }

    @BackstopListener(topic = TOPIC, group = GROUP)
    void handle(Delivery<Load.Order> delivery) {
        load.handle(delivery.body());
    }

    @BackstopLoader(TOPIC)
    Map<String, Load.Order> load(List<String> keys) {
        String ids = keys.stream().map(key -> "?").collect(joining(", "));
        Object[] arguments = keys.stream().map(Long::valueOf).toArray();
        return jdbc.queryForList("SELECT id FROM orders WHERE id IN (" + ids + ")", Long.class, arguments).stream()
                .collect(toMap(String::valueOf, Load::order));
    }

    void awaitReady() {
        await("backstop serve has declared the queue, and the listener reads it")
                .atMost(Load.PATIENCE)
                .until(
                        () -> admin.getQueueInfo("backstop:" + TOPIC + ":" + GROUP),
                        queue -> queue != null && queue.getConsumerCount() > 0);
    }

    /** Every check must have left its queues, every message must have its receipt, and no case may be open. */
    @Override
    public boolean isSettled() {
        return QUEUES.stream().allMatch(queue -> admin.getQueueInfo(queue).getMessageCount() == 0)
                && rig.count("backstop.receipts") == sent.get()
                && rig.count("backstop.bundles") == 0
                && rig.count("backstop.cases WHERE state <> 'closed'") == 0;
    }

    /** Throws unless every send was guarded, and none wrote a row. */
    void requireAllGuarded() {
        long messages = sent.get();
        double guarded = meters.counter("backstop.sent", "topic", TOPIC, "way", "guarded")
                .count();
        double fallbacks =
                meters.counter("backstop.outbox.fallbacks", "topic", TOPIC).count();
        Long rows = jdbc.queryForObject("SELECT count(*) FROM backstop_outbox", Long.class);
        Assert.state(
                guarded == messages && fallbacks == 0 && rows == 0,
                "of %d sends, %.0f were guarded, %.0f fell back and %d wrote an outbox row"
                        .formatted(messages, guarded, fallbacks, rows));
    }
}
