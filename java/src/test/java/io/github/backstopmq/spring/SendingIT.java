package io.github.backstopmq.spring;

import static io.github.backstopmq.spring.Site.await;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NESTED;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_NOT_SUPPORTED;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_REQUIRED;
import static org.springframework.transaction.TransactionDefinition.PROPAGATION_REQUIRES_NEW;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.GetResponse;
import io.github.backstopmq.spring.Shop.Order;
import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.UnexpectedRollbackException;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

@Execution(ExecutionMode.CONCURRENT)
abstract class SendingIT {
    static class OnPostgreSqlIT extends SendingIT {
        OnPostgreSqlIT() {
            super(Site.Db.POSTGRESQL);
        }
    }

    static class OnMySqlIT extends SendingIT {
        OnMySqlIT() {
            super(Site.Db.MYSQL);
        }
    }

    /** These loaders find nothing. */
    static class MoreLoaders {
        @BackstopLoader("${domain}.blind")
        Map<String, Order> blind(List<String> keys) {
            return Map.of();
        }

        @BackstopLoader("${domain}.adopted")
        Map<String, Order> adopted(List<String> keys) {
            return Map.of();
        }

        @BackstopLoader("${domain}.forgetful")
        Map<String, Order> forgetful(List<String> keys) {
            return Map.of();
        }

        @BackstopLoader("${domain}.hot")
        Map<String, Order> hot(List<String> keys) {
            return Map.of();
        }
    }

    private final Site.Db db;
    private Site site;
    private ConfigurableApplicationContext app;
    private Shop shop;
    private Backstop backstop;
    private JdbcTemplate jdbc;
    private String paid;
    private String booked;

    SendingIT(Site.Db db) {
        this.db = db;
    }

    @BeforeAll
    void start() throws Exception {
        site = new Site(db).withTables();
        try (Channel channel = site.channel()) {
            channel.exchangeDeclare(site.domain, "direct", true);
            channel.queueDeclare(site.domain, true, false, false, null);
            channel.queueBind(site.domain, site.domain, "legacy");
        }
        site.serve(
                Shop.TOPICS[0],
                Shop.TOPICS[1],
                "unread: ",
                "full: ",
                "forgetful: upstream: shop",
                "hot: upstream: shop",
                "blind: upstream: shop, groups: [{name: g, receipts: false}]",
                "adopted: upstream: shop, routing_key: legacy, exchange: " + site.domain);
        String adopted = "backstop.topics[" + site.topic("adopted") + "].";
        app = site.start(
                List.of(Shop.class, MoreLoaders.class),
                "spring.jackson.property-naming-strategy=SNAKE_CASE",
                adopted + "exchange=" + site.domain,
                adopted + "routing-key=legacy",
                "backstop.topics[" + site.topic("hot") + "].stored=true");
        shop = app.getBean(Shop.class);
        backstop = app.getBean(Backstop.class);
        jdbc = app.getBean(JdbcTemplate.class);
        paid = site.topic("paid");
        booked = site.topic("booked");
    }

    @AfterAll
    void stop() throws Exception {
        site.close();
    }

    private void inTx(Consumer<TransactionStatus> work) {
        inTx(PROPAGATION_REQUIRED, work);
    }

    private void inTx(int propagation, Consumer<TransactionStatus> work) {
        var template = new TransactionTemplate(app.getBean(PlatformTransactionManager.class));
        template.setPropagationBehavior(propagation);
        template.executeWithoutResult(work);
    }

    /** The message arrived from its first send, and not from a resend. */
    private void assertSent(String key) {
        assertThat(shop.awaitFirst(key).attempt()).as("the attempt of %s", key).isZero();
    }

    /** Waits for a message that is sent later, and takes longer than a check, a grace and a resend. */
    private void assertNeverSent(String... keys) {
        String later = "after " + keys[0];
        backstop.send(paid, later, Outgoing.of(new Order(later, 0)).withDelay(Duration.ofSeconds(6)));
        shop.awaitFirst(later);
        for (String key : keys) {
            assertThat(shop.received(key)).as(key).isEmpty();
            assertThat(site.outbox("state", key)).as(key).isEmpty();
            await().until(() -> site.caseOf(key), c -> c.isEmpty() || "void".equals(c.get("outcome")));
        }
    }

    private GetResponse take(String queue) throws Exception {
        try (Channel channel = site.channel()) {
            return await().until(() -> channel.basicGet(queue, true), Objects::nonNull);
        }
    }

    @Test
    void guardedSendArrivesWithItsHeadersAndWritesNoRow() {
        Instant before = Instant.now().minusMillis(1);
        inTx(tx -> backstop.send(paid, "订单-1", Outgoing.of(new Order("1", 5)).withHeader("tenant", "北京")));

        Delivery<Order> d = shop.awaitFirst("订单-1");
        assertThat(d)
                .isEqualTo(new Delivery<>("订单-1", new Order("1", 5), Map.of("tenant", "北京"), d.sentAt(), 0, 0, false));
        assertThat(d.sentAt()).isBetween(before, Instant.now());
        assertThat(site.outbox("state", "订单-1")).isEmpty();
        var sent = app.getBean(MeterRegistry.class).get("backstop.sent").tags("topic", paid, "way", "guarded");
        assertThat(sent.counter().count()).isPositive();
    }

    @Test
    void storedSendArrivesWithItsHeadersAndTimeAndIsMarked() {
        Instant before = Instant.now().minusMillis(1);
        String key = "it's \\ \"订单\" 😀 ";
        inTx(tx -> backstop.send(booked, key, Outgoing.of(new Order("1", 5)).withHeader("tenant", "北京 \\ 😀")));

        Delivery<Order> d = shop.awaitFirst(key);
        assertThat(d)
                .isEqualTo(
                        new Delivery<>(key, new Order("1", 5), Map.of("tenant", "北京 \\ 😀"), d.sentAt(), 0, 0, false));
        assertThat(d.sentAt()).isBetween(before, Instant.now());
        await().until(() -> site.outbox("state", key), List.of("published")::equals);
    }

    @Test
    void sendOutsideATransactionIsQueuedWhenItReturnsAndUsesTheApplicationsMapper() throws Exception {
        backstop.send(site.topic("hot"), "outside", new Order("1", 5));
        try (Channel channel = site.channel()) {
            GetResponse got = channel.basicGet(site.queue("hot"), true);
            assertThat(new String(got.getBody(), UTF_8)).isEqualTo("{\"order_id\":\"1\",\"cents\":5}");
        }
        assertThat(site.outbox("state", "outside")).isEmpty();

        inTx(tx -> shop.sell(site.topic("hot"), "stored by its property"));
        assertThat(site.outbox("resend", "stored by its property")).containsExactly("copy");
    }

    @ParameterizedTest
    @ValueSource(strings = {"paid", "booked"})
    void rollbackAndRollbackOnlySendNothing(String name) {
        String topic = site.topic(name);
        assertThatThrownBy(() -> inTx(tx -> {
                    shop.sell(topic, name + " thrown");
                    throw new IllegalStateException("on purpose");
                }))
                .hasMessage("on purpose");
        inTx(tx -> {
            shop.sell(topic, name + " marked");
            tx.setRollbackOnly();
        });
        assertThatThrownBy(() -> inTx(tx -> {
                    shop.sell(topic, name + " marked inside");
                    inTx(TransactionStatus::setRollbackOnly);
                }))
                .isInstanceOf(UnexpectedRollbackException.class);
        assertNeverSent(name + " thrown", name + " marked", name + " marked inside");
    }

    @ParameterizedTest
    @ValueSource(strings = {"paid", "booked"})
    void requiresNewAndNotSupportedAreIndependentOfTheOuterTransaction(String name) {
        String topic = site.topic(name);
        inTx(outer -> {
            shop.sell(topic, name + " outer undone");
            inTx(PROPAGATION_REQUIRES_NEW, inner -> shop.sell(topic, name + " inner kept"));
            inTx(PROPAGATION_NOT_SUPPORTED, none -> shop.sell(topic, name + " suspended"));
            outer.setRollbackOnly();
        });
        inTx(outer -> {
            inTx(PROPAGATION_REQUIRES_NEW, inner -> {
                shop.sell(topic, name + " inner undone");
                inner.setRollbackOnly();
            });
            shop.sell(topic, name + " outer kept");
        });
        assertSent(name + " inner kept");
        assertSent(name + " suspended");
        assertSent(name + " outer kept");
        assertNeverSent(name + " outer undone", name + " inner undone");
    }

    @ParameterizedTest
    @ValueSource(strings = {"paid", "booked"})
    void nestedRollbackUndoesOnlyItsOwnSends(String name) {
        String topic = site.topic(name);
        inTx(outer -> {
            shop.sell(topic, name + " before");
            inTx(PROPAGATION_NESTED, nested -> {
                inTx(PROPAGATION_NESTED, deeper -> shop.sell(topic, name + " deep undone"));
                nested.setRollbackOnly();
            });
            inTx(PROPAGATION_NESTED, nested -> shop.sell(topic, name + " nested kept"));
            inTx(PROPAGATION_NESTED, nested -> {
                shop.sell(topic, name + " last undone");
                nested.setRollbackOnly();
            });
        });
        assertSent(name + " before");
        assertSent(name + " nested kept");
        assertNeverSent(name + " deep undone", name + " last undone");
    }

    @ParameterizedTest
    @ValueSource(strings = {"paid", "booked"})
    void savepointsInPlainSqlDecideToo(String name) {
        inTx(tx -> {
            jdbc.execute("SAVEPOINT a");
            shop.sell(site.topic(name), name + " released");
            jdbc.execute("RELEASE SAVEPOINT a");
            jdbc.execute("SAVEPOINT b");
            shop.sell(site.topic(name), name + " rolled back");
            jdbc.execute("ROLLBACK TO SAVEPOINT b");
        });
        shop.awaitFirst(name + " released");
        assertNeverSent(name + " rolled back");
    }

    /** PostgreSQL rolls the whole transaction back, and MySQL only the statement. */
    @Test
    void sendFollowsItsOrderAfterAnIgnoredSqlError() {
        Throwable failure = catchThrowable(() -> inTx(tx -> {
            shop.sell(paid, "ignored");
            assertThatThrownBy(() -> jdbc.update("INSERT INTO orders (id) VALUES ('ignored')"))
                    .isInstanceOf(DataAccessException.class);
        }));
        if (db == Site.Db.MYSQL) {
            assertThat(failure).isNull();
            assertSent("ignored");
        } else {
            assertThat(failure).isInstanceOf(DataAccessException.class);
            assertNeverSent("ignored");
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"paid", "booked"})
    void callbacksAroundTheCommitCanSend(String name) {
        String topic = site.topic(name);
        inTx(tx -> TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void beforeCommit(boolean readOnly) {
                shop.sell(topic, name + " before commit");
            }

            @Override
            public void afterCommit() {
                backstop.send(topic, name + " after commit", new Order("1", 5));
            }

            @Override
            public void afterCompletion(int status) {
                backstop.send(topic, name + " after completion", new Order("1", 5));
            }
        }));
        assertSent(name + " before commit");
        assertSent(name + " after commit");
        assertSent(name + " after completion");
        assertThat(site.outbox("state", name + " after commit")).isEmpty();
    }

    @Test
    void delayedMessageIsNotEarlyAndOnlyACommittedCancellationStopsIt() {
        // A cancellation may come before its message, so nothing here depends on the machine's speed.
        backstop.cancel(paid, "cancelled");
        inTx(tx -> {
            backstop.cancel(paid, "cancelled in tx");
            inTx(PROPAGATION_NESTED, nested -> {
                backstop.cancel(paid, "cancel in nested");
                nested.setRollbackOnly();
            });
        });
        inTx(tx -> {
            backstop.cancel(paid, "cancel rolled back");
            tx.setRollbackOnly();
        });
        Instant due = Instant.now().plusSeconds(3);
        Outgoing delayed = Outgoing.of(new Order("1", 5)).withNotBefore(due);
        for (String key : List.of("cancelled", "cancelled in tx", "cancel rolled back", "cancel in nested")) {
            backstop.send(paid, key, delayed);
        }
        inTx(tx -> backstop.send(paid, "delayed in tx", delayed));

        shop.awaitFirst("delayed in tx");
        assertThat(Instant.now()).isAfter(due);
        assertSent("cancel rolled back");
        assertSent("cancel in nested");
        assertThat(shop.received("cancelled")).isEmpty();
        assertThat(shop.received("cancelled in tx")).isEmpty();
    }

    @Test
    void largestBodyPassesThroughTheOutboxUnchanged() throws Exception {
        byte[] body = new byte[8 << 20];
        new Random(1).nextBytes(body);
        inTx(tx -> backstop.send(site.topic("unread"), "large", body));

        GetResponse got = take(site.queue("unread"));
        assertThat(Arrays.mismatch(got.getBody(), body)).isEqualTo(-1);
        assertThat(got.getProps().getContentType()).isEqualTo("application/octet-stream");
    }

    @Test
    void faultyLoaderDoesNotMakeALostMessageLookRolledBack() throws Exception {
        try (Channel losing = site.channel()) {
            losing.basicConsume(site.queue("forgetful"), true, (tag, message) -> {}, tag -> {});
            inTx(tx -> shop.sell(site.topic("forgetful"), "forgotten"));
            assertThat(site.outbox("state", "forgotten")).isEmpty();
            site.awaitCase("forgotten", "dead");
        }
    }

    @Test
    void manySendsAreStoredPastTheLimitAndTheirSuccessEventsShareFrames() throws Exception {
        var frames = new CopyOnWriteArrayList<String>();
        Channel tap = site.channel();
        String copies = tap.queueDeclare().getQueue();
        tap.queueBind(copies, "backstop." + site.domain + ".callback", "");
        tap.basicConsume(copies, true, (tag, frame) -> frames.add(new String(frame.getBody(), UTF_8)), tag -> {});
        inTx(tx -> {
            for (int i = 0; i <= 1000; i++) {
                backstop.send(paid, "many " + i, new Order("1", i));
            }
        });
        for (int i = 0; i <= 1000; i++) {
            shop.awaitFirst("many " + i);
        }
        assertThat(site.outbox("resend", "many 999")).isEmpty();
        assertThat(site.outbox("resend", "many 1000")).containsExactly("copy");

        Callable<List<String>> events = () -> frames.stream()
                .filter(f -> f.contains("\"success\"") && f.contains("many "))
                .toList();
        assertThat(await().until(events, all -> String.join("", all).split("many ", -1).length > 1001))
                .hasSizeLessThan(800);
        tap.close();
    }

    @Test
    void sendUsesTheOutboxWhereACheckIsNotEnough() throws Exception {
        inTx(tx -> {
            shop.sell(site.topic("blind"), "no receipts");
            shop.sell(site.topic("adopted"), "adopted");
        });
        assertThat(site.outbox("state", "no receipts")).hasSize(1);
        assertThat(site.outbox("state", "adopted")).hasSize(1);
        assertThat(take(site.queue("blind")).getProps().getMessageId()).isEqualTo("no receipts");
        assertThat(take(site.domain).getProps().getMessageId()).isEqualTo("adopted");
    }

    @Test
    void rowCountsAsPublishedIfOnlyOneQueueRefusesIt() throws Exception {
        try (Channel channel = site.channel()) {
            String full = channel.queueDeclare(
                            "", false, true, true, Map.of("x-max-length", 0, "x-overflow", "reject-publish"))
                    .getQueue();
            channel.queueBind(full, "backstop." + site.domain + ".messages", site.topic("full"));
            assertThatThrownBy(() -> backstop.send(site.topic("full"), "refused outside", 1))
                    .hasMessageContaining("a queue did not accept it");
            inTx(tx -> backstop.send(site.topic("full"), "refused", 1));
            await().until(() -> site.outbox("state", "refused"), List.of("published")::equals);
        }
    }

    @Test
    void reconcileSendsAListedKeyThatWasNeverSent() throws Exception {
        jdbc.update("INSERT INTO orders (id) VALUES ('listed')");
        await().pollInterval(Duration.ofSeconds(3)).until(() -> {
            site.run("reconcile", "--topic", paid, "--since", "1m");
            return !shop.received("listed").isEmpty();
        });
        assertThat(shop.awaitFirst("listed").body()).isEqualTo(new Order("listed", 1999));
    }

    @ParameterizedTest
    @ValueSource(strings = {"${domain}.payed", "no-${domain}.paid"})
    void unknownTopicFailsAtTheCallWithTheRemedy(String name) {
        String topic = name.replace("${domain}", site.domain);
        List<Runnable> calls = List.of(
                () -> backstop.send(topic, "unknown", 1),
                // Until the broker has answered, a topic is assumed to exist.
                () -> await().pollInSameThread().until(() -> {
                    inTx(tx -> {
                        tx.setRollbackOnly();
                        backstop.send(topic, "unknown", 1);
                    });
                    return false;
                }));
        for (Runnable call : calls) {
            assertThatThrownBy(call::run)
                    .isInstanceOf(BackstopException.class)
                    .hasMessageContainingAll(topic, "unknown topic", "backstop topology apply");
        }
    }

    @Test
    void invalidMessageIsRefusedAndTheTransactionCanGoOn() {
        Outgoing one = Outgoing.of(1);
        inTx(tx -> {
            Map.<String, Runnable>of(
                            "not a topic name", () -> backstop.send("orders paid", "k", 1),
                            "1 to 255 bytes", () -> backstop.send(paid, "订".repeat(86), 1),
                            "without a NUL", () -> backstop.send(paid, "half \uD83D", 1),
                            "the body is null", () -> backstop.send(paid, "k", null),
                            "limit is 8 MiB", () -> backstop.send(paid, "k", new byte[(8 << 20) + 1]),
                            "is reserved", () -> backstop.send(paid, "k", one.withHeader("backstop-attempt", "1")),
                            "more than 16 KiB",
                                    () -> backstop.send(paid, "k", one.withHeader("h", "x".repeat(16 << 10))),
                            "more than a year", () -> backstop.send(paid, "k", one.withNotBefore(Instant.MAX)))
                    .forEach((text, call) -> assertThatIllegalArgumentException()
                            .isThrownBy(call::run)
                            .withMessageContaining(text));
            shop.sell(paid, "valid");
        });
        assertSent("valid");
    }

    @Test
    void transactionThatBackstopCannotUseIsRefused() {
        var foreign = new TransactionTemplate(new JdbcTransactionManager(site.sql.getDataSource()));
        assertThatThrownBy(() -> inTx(outer -> foreign.executeWithoutResult(tx -> backstop.send(paid, "k", 1))))
                .hasMessageContaining("manages the primary DataSource");

        var readOnly = new TransactionTemplate(app.getBean(PlatformTransactionManager.class));
        readOnly.setReadOnly(true);
        assertThatThrownBy(() -> readOnly.executeWithoutResult(tx -> backstop.send(paid, "k", 1)))
                .hasMessageContaining("remove readOnly");
    }
}
