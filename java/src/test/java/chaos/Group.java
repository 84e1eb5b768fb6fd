package chaos;

import io.github.backstopmq.spring.BackstopListener;
import io.github.backstopmq.spring.Delivery;
import io.github.backstopmq.spring.PostponeException;
import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.ThreadLocalRandom;
import org.springframework.context.annotation.Profile;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Consumes every topic, and writes one row for each order. */
@Profile("!shop")
record Group(Role role, JdbcTemplate jdbc) {
    private static final String NAME = "${role.name}";
    private static final String ON_PURPOSE = "failed on purpose";
    private static final Duration POSTPONE_FOR = Duration.ofSeconds(3);

    /** It fails only after its write, so that the write must be rolled back. */
    void handle(Delivery<Order> d) {
        jdbc.update(
                "INSERT INTO " + role.name() + " (order_id, attempt, replica) VALUES (?, ?, ?)",
                d.body().id(),
                d.attempt(),
                role.life());
        String trouble = d.body().trouble();
        if ((trouble.equals(Order.FLAKY) && ThreadLocalRandom.current().nextBoolean())
                || (trouble.equals(Order.FAILS_ONCE) && d.attempt() < 1)
                || (trouble.equals(Order.FAILS_TWICE) && d.attempt() < 2)) {
            throw new IllegalStateException(ON_PURPOSE);
        }
        Instant until = d.sentAt().plus(POSTPONE_FOR);
        if (trouble.equals(Order.POSTPONES) && Instant.now().isBefore(until)) {
            throw new PostponeException(until, ON_PURPOSE);
        }
        if (trouble.equals(Order.PANICS) && d.attempt() < 1) {
            throw new AssertionError(ON_PURPOSE);
        }
    }

    @Profile("inbox")
    record WithInbox(Group group) {
        @BackstopListener(topic = Role.LOADED_TOPIC, group = NAME, inbox = true)
        void paid(Delivery<Order> d) {
            group.handle(d);
        }

        @BackstopListener(topic = Role.STORED_TOPIC, group = NAME, inbox = true)
        void booked(Delivery<Order> d) {
            group.handle(d);
        }

        @BackstopListener(topic = Role.SHIPPED_TOPIC, group = NAME, inbox = true)
        void shipped(Delivery<Order> d) {
            group.handle(d);
        }
    }

    /** The run must fail with this one. */
    @Profile("no-inbox")
    record WithoutInbox(Group group, PlatformTransactionManager manager) {
        @BackstopListener(topic = Role.LOADED_TOPIC, group = NAME)
        void paid(Delivery<Order> d) {
            new TransactionTemplate(manager).executeWithoutResult(status -> group.handle(d));
        }

        @BackstopListener(topic = Role.STORED_TOPIC, group = NAME)
        void booked(Delivery<Order> d) {
            paid(d);
        }

        @BackstopListener(topic = Role.SHIPPED_TOPIC, group = NAME)
        void shipped(Delivery<Order> d) {
            paid(d);
        }
    }
}
