package io.github.backstopmq.spring;

import static io.github.backstopmq.spring.Site.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.github.backstopmq.spring.Shop.Order;
import io.micrometer.core.instrument.MeterRegistry;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.transaction.support.TransactionTemplate;

/** A sender's outages. The tests of one database share its links, so they run one at a time. */
@Execution(ExecutionMode.SAME_THREAD)
abstract class OutageIT {
    static class OnPostgreSqlIT extends OutageIT {
        OnPostgreSqlIT() {
            super(Site.Db.POSTGRESQL);
        }
    }

    static class OnMySqlIT extends OutageIT {
        OnMySqlIT() {
            super(Site.Db.MYSQL);
        }
    }

    private final Site.Db db;
    private Site site;
    private ConfigurableApplicationContext app;
    private Shop shop;
    private TransactionTemplate transactions;

    OutageIT(Site.Db db) {
        this.db = db;
    }

    @BeforeAll
    void start() throws Exception {
        site = new Site(db).withTables().serve(Shop.TOPICS);
        site.brokerLink.cut(); // an application starts without the broker too
        app = site.start(
                List.of(Shop.class),
                "backstop.guard-timeout=2s",
                "backstop.send-timeout=3s",
                "backstop.outbox.sweep-every=300ms",
                "backstop.outbox.tries=2",
                "backstop.outbox.retention=3s",
                "management.endpoint.health.group.b.include=backstop",
                "management.endpoint.health.group.b.show-details=always");
        shop = app.getBean(Shop.class);
        transactions = app.getBean(TransactionTemplate.class);
        site.brokerLink.restore();
    }

    @BeforeEach
    void awaitHealth() {
        await().untilAsserted(() -> assertThat(health()).doesNotContain("DOWN").contains("UP"));
    }

    @AfterEach
    void restore() {
        site.brokerLink.restore();
    }

    @AfterAll
    void stop() throws Exception {
        site.close();
    }

    private String health() throws Exception {
        var request =
                HttpRequest.newBuilder(site.endpoint("/actuator/health/b")).build();
        return HttpClient.newHttpClient().send(request, BodyHandlers.ofString()).body();
    }

    private void sell(String topic, String key) {
        transactions.executeWithoutResult(tx -> shop.sell(site.topic(topic), key));
    }

    private double gauge(String state) {
        return app.getBean(MeterRegistry.class)
                .get("backstop.outbox.rows")
                .tag("state", state)
                .gauge()
                .value();
    }

    @Test
    void commitsGoOnWhileTheBrokerIsDownAndArriveAfterwards() throws Exception {
        site.brokerLink.cut();
        sell("paid", "down guarded");
        sell("booked", "down stored");
        var large = new Order("x".repeat(600_000), 1); // MySQL stores it in parts
        transactions.executeWithoutResult(
                tx -> app.getBean(Backstop.class).send(site.topic("booked"), "down large", large));
        assertThat(site.outbox("resend", "down guarded")).containsExactly("loader");
        assertThatThrownBy(
                        () -> app.getBean(Backstop.class).send(site.topic("paid"), "down outside", new Order("1", 1)))
                .isInstanceOf(BackstopException.class)
                .hasMessageContaining("the broker is unavailable");
        await().untilAsserted(
                        () -> assertThat(health()).contains("DOWN", "the broker is unavailable", site.queue("paid")));
        await().until(() -> gauge("pending") >= 2);
        assertThat(site.outbox("refusals", "down stored")).containsExactly("0");

        site.brokerLink.restore();
        shop.awaitFirst("down guarded");
        shop.awaitFirst("down stored");
        assertThat(shop.awaitFirst("down large").body().equals(large)).isTrue();
        // The rows are marked, and purged after their retention.
        await().until(() -> site.outbox("state", "down large").isEmpty());
        if (db == Site.Db.MYSQL) {
            assertThat(site.sql.queryForList("SELECT part FROM backstop_outbox_parts"))
                    .isEmpty();
        }
    }

    @Test
    void commitDoesNotHangWithTheBroker() {
        site.brokerLink.freeze();
        sell("paid", "frozen");
        assertThat(site.outbox("state", "frozen")).containsExactly("pending");
        assertThat(app.getBean(MeterRegistry.class)
                        .get("backstop.outbox.fallbacks")
                        .counter()
                        .count())
                .isPositive();
        site.brokerLink.restore();
        shop.awaitFirst("frozen");
    }

    @Test
    void sweepPublishesAnotherSendersRowsButNoInvalidRowAndNoSqlSend() {
        boolean mySql = db == Site.Db.MYSQL;
        String now = mySql ? "UTC_TIMESTAMP(6)" : "now()";
        String insert = "INSERT INTO backstop_outbox (due_at, sent_at, resend, content_type, topic, "
                + (mySql ? "`key`" : "key") + ", headers, body) VALUES (" + now + ", " + now
                + ", 'copy', 'application/json', '%s', '%s', '%s', '{\"cents\": 7}')";
        site.sql.execute((mySql
                        ? "INSERT INTO backstop_outbox (topic, `key`, body) VALUES ('%s', 'by sql', '{}')"
                        : "SELECT backstop_send('%s', 'by sql', '{}')")
                .formatted(site.topic("booked")));
        site.sql.execute(insert.formatted(site.topic("booked"), "bad headers", "{\"n\": 1}"));
        site.sql.execute(insert.formatted(site.topic("gone"), "bad topic", "null"));
        site.sql.execute(insert.formatted(site.topic("booked"), "left behind", "null"));

        assertThat(shop.awaitFirst("left behind").body().cents()).isEqualTo(7);
        await().until(() -> gauge("failed") == 2);
        assertThat(site.outbox("cause", "bad headers")).containsExactly("the headers are not an object of strings");
        assertThat(site.outbox("cause", "bad topic").get(0)).contains("unknown topic");
        assertThat(site.outbox("state", "by sql")).containsExactly("pending");

        // A failed row is still retried.
        site.sql.update(
                "UPDATE backstop_outbox SET topic = ?, headers = NULL WHERE state = 'failed'", site.topic("booked"));
        shop.awaitFirst("bad headers");
        shop.awaitFirst("bad topic");
    }
}
