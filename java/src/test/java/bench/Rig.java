package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.util.Assert;

/** The tables and the callback service, on the new servers of "backstop dev". */
final class Rig implements AutoCloseable {
    /** It is short, because the clock waits for the last check. */
    static final String CHECK_AFTER = "250ms";

    private final String backstop;
    private final String token = UUID.randomUUID().toString();
    private final Path config = Files.createTempFile("backstop-bench-", ".yaml");
    private final String businessUrl;
    private final SingleConnectionDataSource messageDb;
    private Process serve;

    Rig(String backstop, String dialect) throws IOException, InterruptedException {
        this.backstop = backstop;
        String postgres = jdbcUrl("postgresql", variable("BACKSTOP_DATABASE_URL"));
        messageDb = new SingleConnectionDataSource(postgres, true);
        businessUrl = dialect.equals("postgres")
                ? postgres
                : jdbcUrl("mysql", "mysql://" + variable("BACKSTOP_MYSQL_DSN").replaceFirst("tcp\\((.*)\\)", "$1"));

        Process schema = new ProcessBuilder(backstop, "schema", "--dialect", dialect, "outbox")
                .redirectError(Redirect.INHERIT)
                .start();
        String outbox = new String(schema.getInputStream().readAllBytes(), UTF_8);
        Assert.state(schema.waitFor() == 0, "backstop schema failed");
        try (var business = new SingleConnectionDataSource(businessUrl + "&allowMultiQueries=true", true)) {
            var jdbc = new JdbcTemplate(business);
            jdbc.execute(outbox);
            jdbc.execute("CREATE TABLE orders (id bigint PRIMARY KEY, customer text NOT NULL, cents integer NOT NULL,"
                    + " paid_at timestamp NOT NULL DEFAULT now())");
        }
    }

    private static String variable(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set; run \"make bench CLIENT=java\"");
    }

    private static String jdbcUrl(String driver, String url) {
        URI uri = URI.create(url);
        return "jdbc:%s://%s:%d%s?user=%s"
                .formatted(
                        driver,
                        uri.getHost(),
                        uri.getPort(),
                        uri.getPath(),
                        uri.getUserInfo().replace(":", "&password="));
    }

    /** Returns the application's settings. Each sender has a database connection and a cached channel. */
    Map<String, Object> properties() {
        return Map.ofEntries(
                Map.entry("spring.datasource.url", businessUrl),
                Map.entry("spring.datasource.hikari.maximum-pool-size", Load.SENDERS + 4),
                Map.entry("spring.rabbitmq.addresses", variable("BACKSTOP_AMQP_URL")),
                Map.entry("spring.rabbitmq.publisher-confirm-type", "correlated"),
                Map.entry("spring.rabbitmq.publisher-returns", true),
                Map.entry("spring.rabbitmq.cache.channel.size", Load.SENDERS * 2),
                Map.entry("backstop.resend-token", token),
                // A stall then counts as lost time, and does not turn a guarded send into a stored one.
                Map.entry("backstop.guard-timeout", "10s"),
                Map.entry("backstop.listener.missing-queues-fatal", false),
                Map.entry("server.address", "127.0.0.1"),
                Map.entry("server.port", 0),
                Map.entry("spring.main.banner-mode", "off"),
                Map.entry("logging.level.root", "warn"),
                Map.entry("logging.level.org.springframework.amqp", "off")); // the queue is missing until serve runs
    }

    /** Starts the callback service, with the port of the resend endpoint. */
    void serve(String port) throws IOException {
        Files.writeString(config, """
                upstreams:
                  shop: {url: "http://127.0.0.1:%s", token_env: SHOP_TOKEN}
                topics:
                  %s: {upstream: shop, groups: [%s], check_after: %s}
                """.formatted(port, Guarded.TOPIC, Guarded.GROUP, CHECK_AFTER));
        var command = new ProcessBuilder(
                backstop, "serve", "--config", config.toString(), "--listen", "127.0.0.1:0", "--log-level", "warn");
        command.environment().put("SHOP_TOKEN", token);
        serve = command.inheritIO().start();
    }

    /** Counts rows of the message DB. */
    long count(String from) {
        return new JdbcTemplate(messageDb).queryForObject("SELECT count(*) FROM " + from, Long.class);
    }

    @Override
    public void close() throws IOException {
        if (serve != null) {
            serve.destroy();
            serve.onExit().join();
        }
        messageDb.close();
        Files.delete(config);
    }
}
