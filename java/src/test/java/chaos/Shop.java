package chaos;

import static java.util.stream.Collectors.toMap;

import chaos.Sale.Way;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.github.backstopmq.spring.Backstop;
import io.github.backstopmq.spring.BackstopLoader;
import io.github.backstopmq.spring.Outgoing;
import java.sql.Timestamp;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.springframework.context.annotation.Profile;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionTemplate;

/** The upstream. It does not list its keys, so reconciling cannot hide a lost check. */
@Profile("shop")
record Shop(Role role, Backstop backstop, JdbcTemplate jdbc, PlatformTransactionManager manager, ObjectMapper json) {
    private static final int SALE_SECONDS = 10;

    /** Runs a sale and does not retry it. After an exception, only the orders table shows whether it committed. */
    void run(Sale sale) {
        var undone = new ArrayList<Order>();
        var transaction = new TransactionTemplate(manager);
        transaction.setTimeout(SALE_SECONDS);
        transaction.executeWithoutResult(status -> {
            for (Order order : sale.orders()) {
                if (sale.way() != Way.NESTED || ThreadLocalRandom.current().nextInt(3) == 0) {
                    place(sale, order);
                } else if (!placeNested(sale, order)) {
                    undone.add(order);
                }
            }
            try {
                Thread.sleep(sale.holdOpen().toMillis());
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
            if (sale.rollBack()) {
                status.setRollbackOnly();
            }
        });
        for (Order order : sale.rollBack() ? sale.orders() : undone) {
            jdbc.update("INSERT INTO rollbacks (id) VALUES (?)", order.id());
        }
    }

    /** Places an order in a nested transaction, and reports whether that was kept. */
    private boolean placeNested(Sale sale, Order order) {
        boolean keep = ThreadLocalRandom.current().nextBoolean();
        var nested = new TransactionTemplate(manager);
        nested.setPropagationBehavior(TransactionDefinition.PROPAGATION_NESTED);
        nested.executeWithoutResult(status -> {
            place(sale, order);
            if (!keep) {
                status.setRollbackOnly();
            }
        });
        return keep;
    }

    private void place(Sale sale, Order order) {
        Instant notBefore = sale.notBefore();
        jdbc.update(
                "INSERT INTO orders (id, trouble, at, way, not_before) VALUES (?, ?, ?, ?, ?)",
                order.id(),
                order.trouble(),
                Timestamp.from(Instant.now().plus(sale.holdOpen())), // so that this wait is not a slow recovery
                sale.way().name().toLowerCase(Locale.ROOT),
                notBefore == null ? null : Timestamp.from(notBefore));
        if (sale.way() == Way.SQL) {
            sendBySql(sale.topic(), order);
        } else {
            Object body = notBefore == null ? order : Outgoing.of(order).withNotBefore(notBefore);
            backstop.send(sale.topic(), order.id(), body);
        }
    }

    private void sendBySql(String topic, Order order) {
        String body = json.valueToTree(order).toString();
        if (role.mysql()) {
            jdbc.update("INSERT INTO backstop_outbox (topic, `key`, body) VALUES (?, ?, ?)", topic, order.id(), body);
        } else {
            jdbc.queryForList("SELECT backstop_send(?, ?, ?)", topic, order.id(), body);
        }
    }

    @BackstopLoader(Role.LOADED_TOPIC)
    Map<String, Order> load(List<String> keys) {
        String marks = String.join(", ", Collections.nCopies(keys.size(), "?"));
        List<Order> found = jdbc.query(
                "SELECT id, trouble FROM orders WHERE id IN (" + marks + ")",
                (row, number) -> new Order(row.getString(1), row.getString(2)),
                keys.toArray());
        return found.stream().collect(toMap(Order::id, order -> order));
    }
}
