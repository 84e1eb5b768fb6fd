package io.github.backstopmq.spring;

import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.springframework.jdbc.core.JdbcTemplate;

/** The application of the tests that send. The topic "paid" has a loader, and "booked" has none. */
class Shop {
    record Order(String orderId, int cents) {}

    static final String[] TOPICS = {"paid: upstream: shop", "booked: "};

    private final JdbcTemplate jdbc;
    private final Backstop backstop;
    private final Map<String, List<Delivery<Order>>> deliveries = new ConcurrentHashMap<>();

    Shop(JdbcTemplate jdbc, Backstop backstop) {
        this.jdbc = jdbc;
        this.backstop = backstop;
    }

    /** Writes an order and sends it, in the caller's transaction. */
    void sell(String topic, String key) {
        jdbc.update("INSERT INTO orders (id) VALUES (?)", key);
        backstop.send(topic, key, new Order(key, 1999));
    }

    @BackstopLoader("${domain}.paid")
    Map<String, Order> load(List<String> keys) {
        var found = new HashMap<String, Order>();
        for (String key : keys) {
            jdbc.queryForList("SELECT id FROM orders WHERE id = ?", String.class, key)
                    .forEach(id -> found.put(id, new Order(id, 1999)));
        }
        return found;
    }

    @BackstopKeys("${domain}.paid")
    List<String> keys(Instant since, Instant until) {
        return jdbc.queryForList("SELECT id FROM orders WHERE id LIKE 'listed%'", String.class);
    }

    @BackstopListener(topic = "${domain}.paid", group = "g")
    void onPaid(Delivery<Order> delivery) {
        received(delivery.key()).add(delivery);
    }

    @BackstopListener(topic = "${domain}.booked", group = "g")
    void onBooked(Delivery<Order> delivery) {
        received(delivery.key()).add(delivery);
    }

    List<Delivery<Order>> received(String key) {
        return deliveries.computeIfAbsent(key, k -> new CopyOnWriteArrayList<>());
    }

    Delivery<Order> awaitFirst(String key) {
        return Site.await().until(() -> received(key), all -> !all.isEmpty()).get(0);
    }
}
