package io.github.backstopmq.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.micrometer.core.instrument.MeterRegistry;
import java.util.List;
import java.util.Objects;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.transaction.support.TransactionTemplate;

class StartupIT {
    private static final String NO_WEB = "spring.main.web-application-type=none";
    private static final String NO_DATA_SOURCE = "spring.autoconfigure.exclude=" + Site.allExcept(Site.NEEDED);

    private static void assertFails(Site site, Class<?> bean, List<String> settings, String... texts) {
        var failure = assertThatThrownBy(() -> site.start(List.of(bean), settings.toArray(String[]::new)));
        failure.rootCause().hasMessageContainingAll(texts);
    }

    @ParameterizedTest
    @EnumSource
    void missingTableFailsAtStartUpOrAtTheCall(Site.Db db) throws Exception {
        try (var site = new Site(db).serve("paid: ")) {
            String remedy = db == Site.Db.MYSQL ? "\"backstop schema --dialect mysql\"" : "\"backstop schema\"";
            assertFails(site, Shop.class, List.of(), "backstop_outbox is missing", remedy);
            assertFails(site, ListeningIT.Billing.class, List.of(NO_WEB), "backstop_inbox is missing", remedy);

            var app = site.start(List.of(), NO_WEB);
            assertThatThrownBy(() -> app.getBean(TransactionTemplate.class)
                            .executeWithoutResult(
                                    tx -> app.getBean(Backstop.class).send(site.topic("paid"), "k", 1)))
                    .hasMessageContainingAll("backstop_outbox is missing", remedy);
        }
    }

    @Test
    void wrongSetUpFailsWithTheRemedy() throws Exception {
        try (var site = new Site(Site.Db.POSTGRESQL).withTables()) {
            Class<?> billing = ListeningIT.Billing.class;
            assertFails(site, billing, List.of(NO_WEB), "Billing.on", site.queue("paid"), "backstop topology apply");
            assertFails(site, Shop.class, List.of(NO_WEB), "needs a servlet web server");
            assertFails(site, Shop.class, List.of("backstop.resend-token="), "set backstop.resend-token");
            assertFails(
                    site, billing, List.of(NO_WEB, "backstop.resend-token=${UNSET}"), "set its environment variable");
            assertFails(site, billing, List.of(NO_WEB, "backstop.inbox.retention=14"), "14ms", "with the unit");
            assertFails(site, billing, List.of(NO_WEB, "backstop.listener.trys=1"), "backstop.listener.trys");
        }
    }

    @Test
    void listenerWaitsWhileItsDatabaseIsReadOnly() throws Exception {
        try (var site = new Site(Site.Db.POSTGRESQL).withTables().serve("paid: ")) {
            // Each new connection copies this table's value, so a change to it acts like a failover.
            site.sql.execute("CREATE TABLE server AS SELECT 'on' AS read_only");
            var app = site.start(
                    List.of(ListeningIT.Billing.class),
                    NO_WEB,
                    "backstop.listener.tries=1",
                    "spring.datasource.hikari.connection-init-sql="
                            + "SELECT set_config('default_transaction_read_only', read_only, false) FROM server");
            app.getBean(Backstop.class).send(site.topic("paid"), "k", new Shop.Order("k", 1));
            var tries = app.getBean(MeterRegistry.class)
                    .get("backstop.try.duration")
                    .timer();
            Site.await().until(() -> tries.count() >= 2);
            var billing = app.getBean(ListeningIT.Billing.class);
            assertThat(billing.calls).isEmpty();

            site.sql.execute("UPDATE server SET read_only = 'off'");
            Site.await().until(() -> site.count("effects", "k") == 1);
            assertThat(billing.attempts("k")).containsExactly(0);
        }
    }

    @Test
    void applicationWithoutADatabaseSendsAndListensOnceItsQueueExists() throws Exception {
        try (var site = new Site(Site.Db.POSTGRESQL)) {
            var app = site.start(
                    List.of(Bytes.class), NO_WEB, NO_DATA_SOURCE, "backstop.listener.missing-queues-fatal=false");
            site.serve("paid: ");
            app.getBean(Backstop.class).send(site.topic("paid"), "k", new byte[] {0, -1});
            assertThat(Site.await().until(() -> app.getBean(Bytes.class).body, Objects::nonNull))
                    .containsExactly(0, -1);
        }
    }

    static class Bytes {
        volatile byte[] body;

        @BackstopListener(topic = "${domain}.paid", group = "g")
        void on(Delivery<byte[]> delivery) {
            body = delivery.body();
        }
    }
}
