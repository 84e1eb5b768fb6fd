package example;

import io.github.backstopmq.spring.BackstopListener;
import io.github.backstopmq.spring.Delivery;
import io.github.backstopmq.spring.PermanentFailureException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Component;

/** Writes an invoice for each paid order. */
@Component
class Billing {
    private static final Logger log = LoggerFactory.getLogger(Billing.class);

    private final JdbcClient db;

    Billing(JdbcClient db) {
        this.db = db;
    }

    /** With the inbox, an order gets one invoice even if its message arrives twice. */
    @BackstopListener(topic = "${billing.topic}", group = "billing", inbox = true)
    void bill(Delivery<Order> delivery) {
        Order order = delivery.body();
        if (order.cents() < 0) {
            throw new PermanentFailureException("order " + order.id() + " has a negative total");
        }
        db.sql("INSERT INTO invoices (order_id, cents, channel) VALUES (?, ?, ?)")
                .params(order.id(), order.cents(), delivery.headers().getOrDefault("channel", "unknown"))
                .update();
        log.info("billed order {}: {} cents, attempt {}", order.id(), order.cents(), delivery.attempt());
    }
}
