package io.github.backstopmq.spring;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.backstopmq.spring.autoconfigure.Golden;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletResponse;
import java.net.ConnectException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.sql.Connection;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.core.annotation.Order;

/** The resend endpoint, called over HTTP. */
class EndpointIT {
    private static final String RESEND = "/backstop.v1.UpstreamService/Resend";

    /** It has the keys of the Go library's golden files. */
    static class Loader {
        @BackstopLoader("${domain}.paid")
        Map<String, Object> load(List<String> keys) throws ConnectException {
            if (keys.contains("unreadable")) {
                throw new IllegalStateException("the row is corrupt");
            }
            if (keys.contains("unreachable")) {
                throw new ConnectException("another service is down");
            }
            Outgoing first = Outgoing.of(Map.of("cents", 1999)).withHeader("version", "2");
            return Map.of("1-a", first, "1-b", 1, "1-c", 1, "unsendable", new byte[(8 << 20) + 1]);
        }

        @BackstopKeys("${domain}.paid")
        List<String> keys(Instant since, Instant until) {
            boolean golden = since.toEpochMilli() == 1767225600000L && until.toEpochMilli() == 1767225660000L;
            return golden ? List.of("1001", "", "1010") : Collections.nCopies(50_001, "k");
        }
    }

    /** Refuses every request, at the place that Spring Security has among the filters. */
    @Order(-100)
    static class Login implements Filter {
        @Override
        public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain) {
            ((HttpServletResponse) response).setStatus(403);
        }
    }

    private final HttpClient client = HttpClient.newHttpClient();
    private Site site;

    @BeforeAll
    void start() throws Exception {
        site = new Site(Site.Db.POSTGRESQL).withTables().serve("paid: groups: [billing]");
        site.start(List.of(Loader.class, Login.class), "spring.jackson.property-naming-strategy=UPPER_SNAKE_CASE");
    }

    @AfterAll
    void stop() throws Exception {
        site.close();
    }

    private HttpResponse<String> post(String path, String token, String body) throws Exception {
        var request = HttpRequest.newBuilder(site.endpoint(path))
                .header("Authorization", "Bearer " + token)
                .header("Content-Type", "application/json")
                .POST(BodyPublishers.ofString(body.replace("orders-sample", site.domain)));
        return client.send(request.build(), BodyHandlers.ofString());
    }

    private static String guardOf(Connection connection) throws Exception {
        connection.setAutoCommit(false);
        try (var statement = connection.createStatement();
                var row = statement.executeQuery("SELECT pg_current_xact_id()::text")) {
            row.next();
            return row.getString(1);
        }
    }

    @ParameterizedTest
    @ValueSource(
            strings = {"resend", "resend-loader-fails", "resend-wrong-token", "list-keys", "list-keys-unimplemented"})
    void answersAsTheGoLibraryDoes(String name) throws Exception {
        String[] halves = Golden.text("rpc-" + name).split("\n\n", 2);
        String[] request = halves[0].split("\n", 4);
        String[] want = halves[1].split("\n", 3);
        try (Connection running = site.sql.getDataSource().getConnection();
                Connection undone = site.sql.getDataSource().getConnection()) {
            String body =
                    request[3].replace("(in progress)", guardOf(running)).replace("(rolled back)", guardOf(undone));
            undone.rollback();
            var got = post(
                    request[0].substring("POST ".length()), name.contains("wrong-token") ? "wrong" : Site.TOKEN, body);

            assertThat(got.statusCode()).as(got.body()).hasToString(want[0]);
            assertThat("Content-Type: "
                            + got.headers().firstValue("Content-Type").orElse(""))
                    .startsWith(want[1]);
            String masked =
                    got.body().replaceAll("\"(cause|message)\":\"(?:[^\"\\\\]++|\\\\.)++\"", "\"$1\":\"(text)\"");
            assertThat(Golden.parse(masked)).isEqualTo(Golden.parse(want[2]));
        }
        if (name.equals("resend")) {
            try (var channel = site.channel()) {
                String queue = "backstop:" + site.topic("paid") + ":billing";
                var resent = channel.basicGet(queue, true).getProps();
                assertThat(resent.getHeaders())
                        .containsAllEntriesOf(Map.of(
                                "backstop-attempt",
                                2L,
                                "backstop-generation",
                                1L,
                                "backstop-sent-at",
                                1767225600000L,
                                "backstop-replayed",
                                true));
                assertThat(resent.getHeaders().get("tenant")).hasToString("北京");
                assertThat(resent.getHeaders().get("version")).hasToString("2");
                assertThat(channel.basicGet(queue, true)).isNull();
            }
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
                    "new": 1                                                        | 200 | {}
                    "items": [{"key": "k", "guards": ["9000000000000000000"]}]      | 200 | OUTCOME_ROLLED_BACK
                    "items": [{"key": "k", "guards": ["2"], "new": 1}]              | 200 | OUTCOME_NOT_FOUND
                    "items": [{"key": "unreachable"}]                               | 503 | another service is down
                    "items": [{"key": "k", "guards": ["1) OR (1"]}]                 | 400 | 1 to 19 digits
                    "items": [{"key": "k", "attempt": -1}]                          | 400 | out of range
                    "items": [null]                                                 | 400 | the key null
                    "items": [                                                      | 400 | invalid_argument
                    """)
    void answersUnusualCalls(String fields, int status, String text) throws Exception {
        var got =
                post(RESEND, Site.TOKEN, "{\"topic\": \"orders-sample.paid\", \"group\": \"billing\", " + fields + "}");
        assertThat(got.body()).contains(text);
        assertThat(got.statusCode()).isEqualTo(status);
    }

    @Test
    void leavesOtherPathsToTheApplication() throws Exception {
        assertThat(post("/orders", Site.TOKEN, "{}").statusCode()).isEqualTo(403);
    }

    @Test
    void refusesAnUnknownTopicAndTooManyKeys() throws Exception {
        assertThat(post(RESEND, Site.TOKEN, "{\"topic\": \"other\", \"group\": \"g\"}")
                        .body())
                .contains("not_found", "@BackstopLoader");
        String list = "/backstop.v1.UpstreamService/ListKeys";
        assertThat(post(list, Site.TOKEN, "{\"topic\": \"orders-sample.paid\"}").statusCode())
                .isEqualTo(429);
    }
}
