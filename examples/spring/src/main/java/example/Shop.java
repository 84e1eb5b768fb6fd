package example;

import static java.util.stream.Collectors.toMap;

import io.github.backstopmq.spring.Backstop;
import io.github.backstopmq.spring.BackstopLoader;
import io.github.backstopmq.spring.Outgoing;
import java.util.List;
import java.util.Map;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Sends a message for each paid order. */
@RestController
class Shop {
    private final JdbcClient db;
    private final Backstop backstop;
    private final String topic;

    Shop(JdbcClient db, Backstop backstop, @Value("${shop.topic}") String topic) {
        this.db = db;
        this.backstop = backstop;
        this.topic = topic;
    }

    /** The message is sent if the transaction commits, and never if it does not. */
    @PostMapping("/pay/{id}")
    @Transactional
    void pay(@PathVariable String id, @RequestParam int cents) {
        db.sql("INSERT INTO orders (id, cents) VALUES (?, ?)").params(id, cents).update();
        backstop.send(topic, id, Outgoing.of(new Order(id, cents)).withHeader("channel", "web"));
    }

    /** Backstop calls this when a message must be sent again. */
    @BackstopLoader("${shop.topic}")
    Map<String, Order> load(List<String> keys) {
        List<Order> found = db.sql("SELECT id, cents FROM orders WHERE id IN (:keys)")
                .param("keys", keys)
                .query(Order.class)
                .list();
        return found.stream().collect(toMap(Order::id, order -> order));
    }
}
