package io.github.backstopmq.spring;

import static io.github.backstopmq.spring.Site.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.github.backstopmq.spring.Shop.Order;
import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.Id;
import jakarta.persistence.PersistenceContext;
import jakarta.persistence.PostPersist;
import jakarta.persistence.Table;
import jakarta.persistence.Transient;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.stream.Collectors;
import org.apache.ibatis.annotations.Insert;
import org.apache.ibatis.annotations.Mapper;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.dao.DataAccessException;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.annotation.Transactional;

/** An application that sends with JPA and listens with MyBatis, through Spring's proxies. */
abstract class OrmIT {
    static class OnPostgreSqlIT extends OrmIT {
        OnPostgreSqlIT() {
            super(Site.Db.POSTGRESQL);
        }
    }

    static class OnMySqlIT extends OrmIT {
        OnMySqlIT() {
            super(Site.Db.MYSQL);
        }
    }

    @Entity(name = "Sale")
    @Table(name = "orders")
    static class Sale {
        @Id
        String id;

        @Transient
        Runnable whenInserted = () -> {};

        @PostPersist
        void inserted() {
            whenInserted.run();
        }
    }

    @Mapper
    interface Effects {
        @Insert("INSERT INTO effects (id) VALUES (#{id})")
        void add(String id);
    }

    static class Service {
        @PersistenceContext
        private EntityManager entities;

        @Autowired
        private Backstop backstop;

        @Autowired
        private Effects effects;

        @Value("${domain}.paid")
        private String paid;

        /** JPA inserts the row while it commits, which is after the guard's check. */
        @Transactional
        void save(String id, Runnable whenInserted, String topic, String key) {
            var sale = new Sale();
            sale.id = id;
            sale.whenInserted = whenInserted;
            entities.persist(sale);
            backstop.send(topic, key, new Order(key, 1));
        }

        @BackstopLoader("${domain}.paid")
        @Transactional(readOnly = true)
        Map<String, Order> load(List<String> keys) {
            return entities
                    .createQuery("SELECT s FROM Sale s WHERE s.id IN :ids", Sale.class)
                    .setParameter("ids", keys)
                    .getResultList()
                    .stream()
                    .collect(Collectors.toMap(sale -> sale.id, sale -> new Order(sale.id, 2)));
        }

        /** The first delivery fails after its write, so the message must be resent from the loader. */
        @BackstopListener(topic = "${domain}.paid", group = "g", inbox = true)
        @Transactional
        void on(Delivery<Order> delivery) throws Exception {
            effects.add(delivery.key() + " " + delivery.body().cents());
            if (delivery.key().equals("chain")) {
                backstop.send(paid, "chained", new Order("chained", 1));
            }
            if (delivery.key().equals("resent") && delivery.attempt() == 0) {
                throw new Exception("a checked exception");
            }
        }
    }

    private final Site.Db db;
    private Site site;
    private Service service;
    private Backstop backstop;
    private String paid;

    OrmIT(Site.Db db) {
        this.db = db;
    }

    @BeforeAll
    void start() throws Exception {
        site = new Site(db).withTables().serve("paid: upstream: shop");
        var app = site.start(
                List.of(Service.class),
                "spring.autoconfigure.exclude=",
                "spring.data.jpa.repositories.enabled=false",
                "spring.jpa.properties.hibernate.boot.allow_jdbc_metadata_access=false",
                "spring.jpa.database-platform=org.hibernate.dialect." + (db == Site.Db.MYSQL ? "MySQL" : "PostgreSQL")
                        + "Dialect");
        assertThat(app.getBean(PlatformTransactionManager.class)).isInstanceOf(JpaTransactionManager.class);
        service = app.getBean(Service.class);
        backstop = app.getBean(Backstop.class);
        paid = site.topic("paid");
    }

    @AfterAll
    void stop() throws Exception {
        site.close();
    }

    @Test
    void guardedSendIsResentFromTheLoaderAndTakesEffectOnce() {
        service.save("resent", () -> {}, paid, "resent");
        site.awaitCase("resent", "handled");
        assertThat(site.outbox("state", "resent")).isEmpty();
        assertThat(site.count("effects", "resent 1")).isZero();
        assertThat(site.count("effects", "resent 2")).isOne();
    }

    @Test
    void flushThatFailsAfterTheCheckEndsAsVoid() {
        site.sql.update("INSERT INTO orders (id) VALUES ('taken')");
        assertThatThrownBy(() -> service.save("taken", () -> {}, paid, "never"))
                .isInstanceOf(DataAccessException.class);
        site.awaitCase("never", "void");
        assertThat(site.count("effects", "never 1")).isZero();
    }

    @Test
    void caseWaitsForATransactionThatIsStillCommitting() throws Exception {
        var mayCommit = new CountDownLatch(1);
        Runnable pause = () -> await().until(() -> mayCommit.getCount() == 0);
        var sale = new FutureTask<Void>(() -> service.save("slow", pause, paid, "slow"), null);
        new Thread(sale).start();
        await().untilAsserted(() -> assertThat(site.run("status", "slow")).contains("still in progress"));
        mayCommit.countDown();
        sale.get();
        assertThat(site.awaitCase("slow", "handled")).isNotEmpty();
    }

    @Test
    void listenerCanSendGuardedInItsInboxTransaction() {
        backstop.send(paid, "chain", new Order("chain", 1));
        await().until(() -> site.count("effects", "chained 1") == 1);
        assertThat(site.outbox("state", "chained")).isEmpty();
    }

    @Test
    void entityCallbackCanSendDuringTheCommit() {
        service.save("entity", () -> backstop.send(paid, "callback", new Order("1", 1)), paid, "entity");
        await().until(() -> site.count("effects", "callback 1") == 1);
        assertThat(site.outbox("resend", "callback")).containsExactly("copy");
    }
}
