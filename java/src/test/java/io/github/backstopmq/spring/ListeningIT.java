package io.github.backstopmq.spring;

import static io.github.backstopmq.spring.Site.await;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import io.github.backstopmq.spring.Shop.Order;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

@Execution(ExecutionMode.CONCURRENT)
abstract class ListeningIT {
    static class OnPostgreSqlIT extends ListeningIT {
        OnPostgreSqlIT() {
            super(Site.Db.POSTGRESQL);
        }
    }

    static class OnMySqlIT extends ListeningIT {
        OnMySqlIT() {
            super(Site.Db.MYSQL);
        }
    }

    interface Script {
        void run(Delivery<Order> delivery) throws Exception;
    }

    /** Writes a row for each message, and then runs the script of its key. */
    static class Billing {
        final Map<String, Script> scripts = new ConcurrentHashMap<>();
        final List<Delivery<Order>> calls = new CopyOnWriteArrayList<>();

        @Autowired
        JdbcTemplate jdbc;

        @BackstopListener(topic = "${domain}.paid", group = "g", inbox = true)
        void on(Delivery<Order> delivery) throws Exception {
            calls.add(delivery);
            jdbc.update("INSERT INTO effects (id) VALUES (?)", delivery.key());
            scripts.getOrDefault(delivery.key(), d -> {}).run(delivery);
        }

        List<Integer> attempts(String key) {
            return calls.stream()
                    .filter(d -> d.key().equals(key))
                    .map(Delivery::attempt)
                    .toList();
        }
    }

    /** A site with one application. */
    private final class Running implements AutoCloseable {
        final Site site = new Site(db).withTables().serve("paid: max_resends: 1");
        final ConfigurableApplicationContext app;
        final Billing billing;

        Running(String... settings) throws Exception {
            String[] all = Arrays.copyOf(settings, settings.length + 1);
            all[settings.length] = "spring.main.web-application-type=none";
            app = site.start(List.of(Billing.class), all);
            billing = app.getBean(Billing.class);
        }

        void send(String key, Script script) {
            billing.scripts.put(key, script);
            app.getBean(Backstop.class).send(site.topic("paid"), key, new Order(key, 1));
        }

        void publish(BasicProperties.Builder properties, String body) throws Exception {
            try (Channel channel = site.channel()) {
                channel.basicPublish("", site.queue("paid"), properties.build(), body.getBytes(UTF_8));
            }
        }

        void awaitEffects(String key, int count) {
            await().until(() -> site.count("effects", key) == count);
        }

        double consumed(String result) {
            var counter = app.getBean(MeterRegistry.class)
                    .find("backstop.consumed")
                    .tag("result", result)
                    .counter();
            return counter == null ? 0 : counter.count();
        }

        @Override
        public void close() throws IOException {
            site.close();
        }
    }

    private final Site.Db db;
    private Running shared;
    private Site site;
    private Billing billing;

    ListeningIT(Site.Db db) {
        this.db = db;
    }

    @BeforeAll
    void start() throws Exception {
        shared = new Running("backstop.listener.concurrency=8", "backstop.listener.timeout=2m");
        site = shared.site;
        billing = shared.billing;
    }

    @AfterAll
    void stop() throws Exception {
        shared.close();
    }

    @Test
    void failureIsRetriedThenResentThenDeadWithItsCause() {
        shared.send("fails", d -> {
            throw new IllegalStateException("订单 has no address", new ArithmeticException("the root"));
        });
        assertThat((String) site.awaitCase("fails", "dead").get("cause")).contains("订单 has no address", "the root");
        assertThat(billing.attempts("fails")).containsExactly(0, 0, 0, 0, 1, 1, 1, 1);
        assertThat(site.count("effects", "fails")).isZero();
        assertThat(shared.consumed("failed")).isGreaterThanOrEqualTo(2);
    }

    @Test
    void quickRetryThatSucceedsHasOneEffect() {
        var failed = new AtomicBoolean();
        shared.send("flaky", d -> {
            if (!failed.getAndSet(true)) {
                throw new AssertionError("an error, not an exception");
            }
        });
        shared.awaitEffects("flaky", 1);
        assertThat(billing.attempts("flaky")).containsExactly(0, 0);
    }

    @Test
    void idleLimitAppliesOnlyDuringTheListenersTransaction() throws Exception {
        String query = db == Site.Db.MYSQL
                ? "SELECT @@wait_timeout"
                : "SELECT extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval)::integer";
        var limits = new LinkedBlockingQueue<Integer>();
        Runnable read = () -> limits.add(billing.jdbc.queryForObject(query, Integer.class));
        shared.send("idle", d -> {
            read.run();
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void afterCompletion(int status) {
                    read.run(); // on the same connection
                }
            });
        });
        assertThat(limits.take()).isBetween(121, 122);
        assertThat(limits.take()).isEqualTo(site.sql.queryForObject(query, Integer.class));
    }

    @Test
    void permanentFailureIsDeadAtOnceAndAReplayHandlesIt() throws Exception {
        shared.send("permanent", d -> {
            if (!d.replayed()) {
                throw new RuntimeException(new PermanentFailureException("the total is negative"));
            }
        });
        assertThat(site.awaitCase("permanent", "dead")).containsEntry("cause", "the total is negative");
        assertThat(billing.attempts("permanent")).containsExactly(0);
        site.run("replay", "permanent", "--wait", "--topic", site.topic("paid"));
        assertThat(site.count("effects", "permanent")).isOne();
    }

    @Test
    void postponedMessageComesAgainWithoutAnAttempt() {
        var until = new AtomicReference<Instant>();
        shared.send("postponed", d -> {
            if (until.compareAndSet(null, Instant.now().plusSeconds(3))) {
                throw new PostponeException(until.get(), "the warehouse is closed");
            }
            assertThat(Instant.now()).isAfter(until.get().minusMillis(1));
        });
        assertThat(site.awaitCase("postponed", "handled")).containsEntry("attempts", 0);
        assertThat(billing.attempts("postponed")).hasSize(2);
        assertThat(site.count("effects", "postponed")).isOne();
    }

    @Test
    void inboxSkipsADuplicateButNotASimilarKeyOrAForcedReplay() throws Exception {
        for (String key : List.of("twice", "twice", "TWICE", "twice ")) {
            shared.send(key, d -> {});
        }
        await().until(() -> billing.attempts("twice").size()
                        + billing.attempts("TWICE").size()
                        + billing.attempts("twice ").size()
                == 3);

        shared.send("forced", d -> {
            if (!d.replayed()) {
                throw new PermanentFailureException("so that its case has a copy");
            }
        });
        site.awaitCase("forced", "dead");
        site.run("replay", "forced", "--wait", "--topic", site.topic("paid"));
        site.run("replay", "forced", "--wait", "--force", "--topic", site.topic("paid"), "--group", "g");
        assertThat(site.count("effects", "forced")).isEqualTo(2);
        assertThat(billing.attempts("twice")).hasSize(1);
    }

    /** PostgreSQL would roll back at the COMMIT, and report a success. MySQL commits at a CREATE. */
    @Test
    void transactionThatEndedUnnoticedIsNotASuccess() {
        shared.send("unnoticed", d -> {
            if (db == Site.Db.MYSQL) {
                billing.jdbc.execute("CREATE TABLE unnoticed (n integer)");
            } else {
                assertThatThrownBy(() -> billing.jdbc.execute("SELECT 1 / 0")).isInstanceOf(DataAccessException.class);
            }
        });
        assertThat((String) site.awaitCase("unnoticed", "dead").get("cause"))
                .contains(db == Site.Db.MYSQL ? "committed a part" : "transaction is aborted");
    }

    @Test
    void unreadableMessageIsDeadWithTheReason() throws Exception {
        shared.publish(new BasicProperties.Builder().messageId("bad body"), "{\"cents\": \"many\"}");
        shared.publish(
                new BasicProperties.Builder().messageId("bad header").headers(Map.of("backstop-attempt", "x")), "{}");
        assertThat((String) site.awaitCase("bad body", "dead").get("cause")).contains("the body is invalid");
        assertThat((String) site.awaitCase("bad header", "dead").get("cause")).contains("backstop-attempt");
        assertThat(billing.attempts("bad body")).isEmpty();
    }

    @Test
    void messageWithoutAnIdIsDeadUnderTheKeyThatItsTopicFinds() throws Exception {
        try (var own = new Site(db).withTables().serve("paid: key: \"header:order\"");
                Channel channel = own.channel()) {
            var app = own.start(List.of(Billing.class), "spring.main.web-application-type=none");
            var properties = new BasicProperties.Builder().headers(Map.of("order", "no id"));
            channel.basicPublish("", own.queue("paid"), properties.build(), "{}".getBytes(UTF_8));
            assertThat((String) own.awaitCase("no id", "dead").get("cause")).contains("message id");
            assertThat(app.getBean(Billing.class).calls).isEmpty();
        }
    }

    @Test
    void anotherClientsHeadersArriveAsTextAndSurviveAResend() throws Exception {
        billing.scripts.put("foreign", d -> {
            if (d.attempt() == 0) {
                throw new IllegalStateException();
            }
        });
        String large = "北".repeat(2000);
        Map<String, Object> headers = Map.of("n", 7, "large", large, "table", Map.of("a", 1), "x-delay", "soon");
        shared.publish(new BasicProperties.Builder().messageId("foreign").headers(headers), "{\"cents\": 1}");
        shared.awaitEffects("foreign", 1);
        assertThat(billing.calls)
                .filteredOn(d -> d.key().equals("foreign"))
                .extracting(Delivery::headers)
                .containsOnly(Map.of("n", "7", "large", large, "x-delay", "soon"));
    }

    @Test
    void holdsCoverTheRunningAndThePrefetchedMessages() throws Exception {
        try (var one = new Running("backstop.listener.concurrency=1")) {
            one.send("slow", d -> Thread.sleep(8000));
            one.send("prefetched", d -> {});
            for (String key : List.of("slow", "prefetched")) {
                assertThat(one.site.awaitCase(key, "handled")).containsEntry("attempts", 0);
            }
        }
    }

    @Test
    void listenerThatRunsOutOfTimeIsInterruptedAndItsMessageIsResent() throws Exception {
        try (var one = new Running("backstop.listener.timeout=1s")) {
            one.send("stuck", d -> new CountDownLatch(1).await());
            assertThat((String) one.site.awaitCase("stuck", "dead").get("cause"))
                    .contains("time limit");
            assertThat(one.billing.attempts("stuck")).containsExactly(0, 1);
        }
    }

    @Test
    void databaseOutageUsesNoTryAndAPurgedMessageIsNotHandledAgain() throws Exception {
        try (var one = new Running(
                "backstop.listener.tries=1",
                "spring.datasource.hikari.connection-timeout=1000",
                "backstop.inbox.retention=1s")) {
            one.site.databaseLink.cut();
            one.send("outage", d -> {});
            var tries = one.app
                    .getBean(MeterRegistry.class)
                    .get("backstop.try.duration")
                    .timer();
            await().until(() -> tries.count() >= 2);
            one.site.databaseLink.restore();
            await().until(() -> one.consumed("handled") >= 1);
            assertThat(one.billing.attempts("outage")).containsExactly(0);

            await().until(() -> one.site
                    .sql
                    .queryForList("SELECT 1 FROM backstop_inbox i WHERE i.key = 'outage'")
                    .isEmpty());
            long sentAt = one.billing.calls.get(0).sentAt().toEpochMilli();
            one.publish(
                    new BasicProperties.Builder().messageId("outage").headers(Map.of("backstop-sent-at", sentAt)),
                    "{\"cents\": 1}");
            await().until(() -> one.consumed("permanent") >= 1);
            assertThat(one.site.count("effects", "outage")).isOne();
        }
    }

    @Test
    void stopFinishesTheRunningMessageAndReturnsTheOthers() throws Exception {
        try (var one = new Running("backstop.listener.concurrency=1", "backstop.drain-timeout=25s");
                Channel channel = one.site.channel()) {
            var stop = new FutureTask<Void>(one.app::stop, null);
            var sent = new CountDownLatch(1);
            one.send("running", d -> {
                sent.await();
                new Thread(stop).start();
                Thread.sleep(3000);
            });
            one.send("waiting", d -> {});
            sent.countDown();
            stop.get();

            await().until(() -> channel.messageCount(one.site.queue("paid")) == 1);
            assertThat(one.billing.calls).extracting(Delivery::key).containsExactly("running");
            assertThat(one.site.count("effects", "running")).isOne();
            await().untilAsserted(
                            () -> assertThat(one.site.run("status", "running")).contains("handled"));

            one.app.start();
            one.awaitEffects("waiting", 1);
            assertThat(one.billing.attempts("waiting")).containsExactly(0);
        }
    }
}
