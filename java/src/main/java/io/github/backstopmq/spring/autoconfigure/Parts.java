package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import java.util.List;
import javax.sql.DataSource;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.util.function.SingletonSupplier;

/** Finds the application's beans that Backstop uses, and builds what sending and listening share. */
final class Parts implements AutoCloseable {
    private static final Logger log = LoggerFactory.getLogger(Parts.class);

    final BackstopProperties properties;
    final ConnectionFactory connections;
    /** The application's mapper, for bodies. */
    final Json json;

    final Meters meters;
    final Broker broker;
    final Sender sender;
    /** These are null without a DataSource. */
    final Transactions transactions;

    final PlatformTransactionManager manager;

    private final SingletonSupplier<AnnotatedMethods> methods;

    Parts(ConfigurableListableBeanFactory beans, BackstopProperties properties) {
        this.properties = properties;
        connections = beans.getBeanProvider(ConnectionFactory.class).getIfUnique();
        if (connections == null) {
            throw new BackstopException("Backstop needs one RabbitMQ ConnectionFactory; add spring-boot-starter-amqp"
                    + " (from Spring Boot 4.2, spring-boot-starter-rabbitmq), or mark one of yours with @Primary");
        }
        json = Json.of(beans);
        meters = new Meters(beans.getBeanProvider(MeterRegistry.class).getIfUnique(CompositeMeterRegistry::new));
        methods = SingletonSupplier.of(() -> new AnnotatedMethods(beans));
        DataSource source = beans.getBeanProvider(DataSource.class).getIfUnique();
        Database db = source == null ? null : new Database(source);
        var managers = beans.getBeanProvider(PlatformTransactionManager.class);
        List<PlatformTransactionManager> ours = db == null
                ? List.of()
                : managers.orderedStream().filter(db::isManagedBy).toList();

        broker = new Broker(new Publisher(connections), json.plain());
        transactions = db == null ? null : new Transactions(db, new Schema(db), broker, meters, properties);
        sender = new Sender(broker, json, meters, properties, transactions);
        for (var each : ours) {
            if (each instanceof ConfigurableTransactionManager configurable) {
                configurable.addListener(transactions);
            }
        }
        PlatformTransactionManager primary = managers.getIfUnique();
        if (primary != null && ours.contains(primary)) {
            manager = primary;
        } else {
            manager = ours.size() == 1 ? ours.get(0) : null;
        }
    }

    /** Call this only when all beans exist. */
    AnnotatedMethods methods() {
        return methods.obtain();
    }

    /** Runs a check of the database at start-up. If the database is down, the check is left to the first use. */
    static void checkUnlessDown(Runnable check) {
        try {
            check.run();
        } catch (DataAccessException e) {
            log.warn("Cannot check Backstop's tables now: {}", Failures.describe(e));
        }
    }

    /** Returns a manager for transactions that only read. */
    PlatformTransactionManager readingManager() {
        return manager != null ? manager : new JdbcTransactionManager(transactions.db.source);
    }

    @Override
    public void close() {
        broker.publisher.close();
    }
}
