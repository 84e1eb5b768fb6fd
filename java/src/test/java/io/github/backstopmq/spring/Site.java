package io.github.backstopmq.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.zaxxer.hikari.HikariDataSource;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.awaitility.Awaitility;
import org.awaitility.core.ConditionFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.context.annotation.ImportCandidates;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/**
 * One test's Backstop on the real servers: a domain, a business database and a "backstop serve". Applications reach
 * the servers through links. Run such tests under "backstop dev --mysql".
 */
final class Site implements AutoCloseable {
    enum Db {
        POSTGRESQL,
        MYSQL
    }

    static final String TOKEN = "a-token";

    private static final String PROGRAM =
            Path.of("../bin/backstop").toAbsolutePath().toString();
    /** Most applications have only these auto-configurations, because each of the others slows the start. */
    static final String NEEDED = "Backstop|Rabbit|Jackson|PropertyPlaceholder|ConfigurationProperties"
            + "|ServletWebServerFactory|TomcatServletWebServer|DispatcherServlet";

    private static final String WITH_JDBC =
            NEEDED + "|DataSource|DataSourceTransactionManager|JdbcTemplate|Transaction";

    @EnableAutoConfiguration
    static class Application {
        @Bean
        MeterRegistry meters() {
            return new SimpleMeterRegistry();
        }
    }

    final String domain = "j" + Long.toString(ThreadLocalRandom.current().nextLong(Long.MAX_VALUE), 36);
    final Db db;
    final Link brokerLink;
    final Link databaseLink;
    /** These are the test's own, and use no link. */
    final JdbcTemplate sql;

    final Connection broker;

    private final Link endpointLink = new Link("127.0.0.1", 0);
    private final Map<String, Object> properties = new HashMap<>();
    private final List<ConfigurableApplicationContext> applications = new ArrayList<>();
    private final Path folder = Files.createDirectories(Path.of("target", "sites", domain));
    private final HikariDataSource pool = new HikariDataSource();
    private final JdbcTemplate messageDb;
    private final SingleConnectionDataSource messageConnection;
    private Process serve;

    Site(Db db) throws Exception {
        this.db = db;
        URI amqp = URI.create(variable("BACKSTOP_AMQP_URL"));
        var factory = new ConnectionFactory();
        factory.setUri(amqp);
        factory.setVirtualHost("/");
        broker = factory.newConnection();
        brokerLink = new Link(amqp.getHost(), amqp.getPort());

        URI postgres = URI.create(variable("BACKSTOP_DATABASE_URL"));
        String[] owner = postgres.getUserInfo().split(":", 2);
        String url = "jdbc:postgresql://" + postgres.getHost() + ":" + postgres.getPort() + postgres.getPath();
        messageConnection = new SingleConnectionDataSource(url, owner[0], owner[1], true);
        messageDb = new JdbcTemplate(messageConnection);

        URI server = URI.create(
                db == Db.MYSQL
                        ? "mysql://" + variable("BACKSTOP_MYSQL_DSN").replaceFirst("tcp\\((.*)\\)", "$1")
                        : variable("BACKSTOP_DATABASE_URL"));
        String[] user = server.getUserInfo().split(":", 2);
        databaseLink = new Link(server.getHost(), server.getPort());
        String scheme = db == Db.MYSQL ? "jdbc:mysql://" : "jdbc:postgresql://";
        String address = scheme + server.getHost() + ":" + server.getPort();
        // The session has an unusual time zone on purpose.
        String own = db == Db.MYSQL
                ? "/" + domain + "?connectionTimeZone=%2B08:00&forceConnectionTimeZoneToSession=true"
                : server.getPath() + "?currentSchema=" + domain;
        new JdbcTemplate(new DriverManagerDataSource(address + server.getPath(), user[0], user[1]))
                .execute("CREATE SCHEMA " + domain);
        String many = db == Db.MYSQL ? "&allowMultiQueries=true" : "";
        pool.setJdbcUrl(address + own + many);
        pool.setUsername(user[0]);
        pool.setPassword(user[1]);
        pool.setMinimumIdle(0);
        sql = new JdbcTemplate(pool);

        properties.put("spring.datasource.url", scheme + "127.0.0.1:" + databaseLink.port() + own);
        properties.put("spring.datasource.username", user[0]);
        properties.put("spring.datasource.password", user[1]);
        properties.put("spring.datasource.hikari.minimum-idle", 1);
        properties.put("spring.datasource.hikari.maximum-pool-size", 24);
        properties.put("spring.rabbitmq.host", "127.0.0.1");
        properties.put("spring.rabbitmq.port", brokerLink.port());
        properties.put("spring.rabbitmq.username", factory.getUsername());
        properties.put("spring.rabbitmq.password", factory.getPassword());
        properties.put("spring.autoconfigure.exclude", allExcept(WITH_JDBC));
        properties.put("spring.main.banner-mode", "off");
        properties.put("logging.level.root", "warn");
        properties.put("server.address", "127.0.0.1");
        properties.put("server.port", 0);
        properties.put("backstop.resend-token", TOKEN);
        properties.put("backstop.guard-timeout", "30s"); // a busy machine must not cause a fallback
        properties.put("domain", domain);
    }

    /** Returns the auto-configurations whose names do not match a pattern, as a property's value. */
    static String allExcept(String pattern) {
        return ImportCandidates.load(AutoConfiguration.class, null).getCandidates().stream()
                .filter(name -> !name.matches(".*\\.(" + pattern + ")AutoConfiguration"))
                .collect(Collectors.joining(","));
    }

    private static String variable(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set; run \"make test-java\"");
    }

    static ConditionFactory await() {
        return Awaitility.await()
                .atMost(Duration.ofSeconds(90))
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(400))
                .dontCatchUncaughtExceptions();
    }

    /** Creates Backstop's tables, and a table "orders" of ids. */
    Site withTables() throws Exception {
        sql.execute(run("schema", "--dialect", db == Db.MYSQL ? "mysql" : "postgres"));
        sql.execute("CREATE TABLE orders (id varchar(200) PRIMARY KEY)");
        sql.execute("CREATE TABLE effects (id varchar(200) NOT NULL)");
        return this;
    }

    /** Starts "backstop serve". Write each topic as "name: settings". Its default group is "g". */
    Site serve(String... topics) throws Exception {
        var yaml = new StringBuilder(
                        "grace: 3s\nupstreams: {shop: {token_env: TOKEN, timeout: 1m, url: \"http://127.0.0.1:")
                .append(endpointLink.port())
                .append("\"}}\ntopics:\n");
        for (String topic : topics) {
            String[] parts = topic.split(":", 2);
            yaml.append("  %s: {check_after: 1s, backoff: {first: 1s, factor: 1}, %s %s}\n"
                    .formatted(topic(parts[0]), parts[1].contains("groups") ? "" : "groups: [g],", parts[1]));
        }
        Files.writeString(folder.resolve("backstop.yaml"), yaml);
        run("migrate");
        run("topology", "apply");
        serve = command("serve", "--listen", "127.0.0.1:0")
                .redirectError(folder.resolve("serve.log").toFile())
                .start();
        return this;
    }

    String topic(String name) {
        return domain + "." + name;
    }

    String queue(String topic) {
        return "backstop:" + topic(topic) + ":g";
    }

    /** Starts an application with the given beans. Each setting is written as "name=value". */
    ConfigurableApplicationContext start(List<Class<?>> beans, String... settings) {
        synchronized (Site.class) { // Spring Boot's logging cannot start twice at the same time
            var context = new SpringApplicationBuilder(Application.class)
                    .sources(beans.toArray(Class<?>[]::new))
                    .properties(properties)
                    .registerShutdownHook(false)
                    .run(Stream.of(settings).map(setting -> "--" + setting).toArray(String[]::new));
            applications.add(context);
            endpointLink.pointAt("127.0.0.1", context.getEnvironment().getProperty("local.server.port", int.class, 0));
            return context;
        }
    }

    URI endpoint(String path) {
        return URI.create("http://127.0.0.1:" + endpointLink.port() + path);
    }

    /** Runs a command of the backstop program, and returns its output. */
    String run(String... arguments) throws IOException, InterruptedException {
        Process process = command(arguments).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        String errors = new String(process.getErrorStream().readAllBytes(), UTF_8);
        assertThat(process.waitFor())
                .as("backstop %s: %s%s", List.of(arguments), output, errors)
                .isZero();
        return output;
    }

    private ProcessBuilder command(String... arguments) {
        var builder = new ProcessBuilder(
                Stream.concat(Stream.of(PROGRAM), Stream.of(arguments)).toList());
        builder.environment().putAll(Map.of("BACKSTOP_DATABASE_SCHEMA", domain + "_messages", "TOKEN", TOKEN));
        return builder.directory(folder.toFile());
    }

    /** Returns a key's newest case, or an empty map. */
    Map<String, Object> caseOf(String key) {
        String query = "SELECT * FROM " + domain + "_messages.cases WHERE key = ? ORDER BY id DESC LIMIT 1";
        return messageDb.queryForList(query, key).stream().findFirst().orElse(Map.of());
    }

    /** Waits until a key's case has the given state or outcome. */
    Map<String, Object> awaitCase(String key, String state) {
        return await().until(() -> caseOf(key), c -> state.equals(c.get("state")) || state.equals(c.get("outcome")));
    }

    int count(String table, String id) {
        return sql.queryForObject("SELECT count(*) FROM " + table + " WHERE id = ?", Integer.class, id);
    }

    /** Returns a column of the key's outbox rows as text. */
    List<String> outbox(String column, String key) {
        return sql.query(
                "SELECT " + column + " FROM backstop_outbox o WHERE o.key = ?", (row, number) -> row.getString(1), key);
    }

    Channel channel() throws IOException {
        return broker.createChannel();
    }

    @Override
    public void close() throws IOException {
        brokerLink.restore();
        databaseLink.restore();
        applications.forEach(ConfigurableApplicationContext::close);
        if (serve != null) {
            serve.destroyForcibly();
        }
        brokerLink.close();
        databaseLink.close();
        endpointLink.close();
        broker.close();
        pool.close();
        messageConnection.destroy();
    }
}
