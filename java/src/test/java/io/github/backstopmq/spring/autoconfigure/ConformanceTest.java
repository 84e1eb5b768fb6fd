package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.rabbitmq.client.AMQP.BasicProperties;
import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.PermanentFailureException;
import io.github.backstopmq.spring.PostponeException;
import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import io.github.backstopmq.spring.autoconfigure.Framer.Head;
import java.io.IOException;
import java.nio.file.Files;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Compares what the starter reads and writes with the Go library's golden files. EndpointIT has those of the RPC. */
class ConformanceTest {
    private static final String TOPIC = "orders.paid";
    private static final String CAUSE = "order 1042 has no address";

    private static WireMessage first() {
        var m = new WireMessage(TOPIC, "1042", "application/json", "{\"cents\":1999}".getBytes(UTF_8));
        m.sentAt = 1767225600000L;
        m.headers = Map.of("tenant", "北京");
        m.fromLoader = true;
        return m;
    }

    private static WireMessage resent() {
        WireMessage m = first();
        m.attempt = 2;
        m.generation = 1;
        m.replayed = true;
        m.fromLoader = false;
        return m;
    }

    private static WireMessage ordered() throws IOException {
        WireMessage m = first();
        m.fromLoader = false;
        m.order = (String) new Golden("message-ordered").properties.getHeaders().get(WireMessage.ORDER);
        return m;
    }

    @Test
    void readsEveryMessage() throws IOException {
        for (String name : new String[] {"first", "ordered", "rapid", "released", "resent"}) {
            var golden = new Golden("message-" + name);
            assertThat(WireMessage.read(TOPIC, golden.properties, golden.body))
                    .usingRecursiveComparison()
                    .ignoringFields("fromLoader") // a listener does not need it
                    .isEqualTo(name.equals("resent") ? resent() : first());
        }
    }

    @Test
    void writesMessages() throws IOException {
        assertThat(first().properties()).isEqualTo(new Golden("message-first").properties);
        assertThat(ordered().properties()).isEqualTo(new Golden("message-ordered").properties);

        BasicProperties resent = new Golden("message-resent").properties;
        var untraced = new HashMap<>(resent.getHeaders());
        untraced.remove("backstop-resent-by");
        assertThat(resent().properties())
                .isEqualTo(resent.builder().headers(untraced).build());
    }

    @Test
    void writesFrames() throws IOException {
        Json json = Golden.JSON;
        assertFrame("check", Head.of("check", TOPIC), first().check(json), first().guardedCheck(json, "7421"));
        assertFrame("check-resent", new Head("check", TOPIC, "billing", ""), resent().check(json));
        assertFrame("check-ordered", Head.of("check", TOPIC), ordered().check(json));
        assertFrame("success", new Head("success", TOPIC, "billing", ""), first().event(), resent().event());
        assertFrame("hold", new Head("hold", TOPIC, "billing", ""), first().event());
        assertFrame("cancel", Head.of("cancel", TOPIC), Map.of("key", "1042"));
        WireMessage delayed = first();
        delayed.notBefore = 1767229200000L;
        assertFrame("schedule", Head.of("schedule", TOPIC), delayed.check(json));
    }

    private static void assertFrame(String name, Head head, Map<?, ?>... items) throws IOException {
        var golden = new Golden("frame-" + name);
        Publish frame = head.frame(Stream.of(items).map(Golden.JSON::write).toList());
        assertThat(frame.exchange).isEqualTo(golden.exchange);
        assertThat(frame.properties).isEqualTo(golden.properties);
        assertThat(Golden.JSON.read(frame.body, Map.class)).isEqualTo(Golden.JSON.read(golden.body, Map.class));
    }

    @Test
    void writesDeadLetters() throws IOException {
        assertDeadLetter("failed", "resent", new BackstopException(CAUSE));
        assertDeadLetter("permanent", "first", new PermanentFailureException(CAUSE));
        assertDeadLetter("put-off", "first", new PostponeException(Instant.ofEpochMilli(1767229200000L), CAUSE));
    }

    private static void assertDeadLetter(String name, String message, Exception thrown) throws IOException {
        BasicProperties plain = new Golden("message-" + message).properties;
        var headers = new HashMap<>(plain.getHeaders());
        headers.putAll(Map.of("x-death", "old", "x-delivery-count", 3, "CC", "other"));
        BasicProperties delivered = plain.builder()
                .headers(headers)
                .userId("shop")
                .expiration("1000")
                .build();
        assertThat(DeadLetter.of(thrown).properties(TOPIC, "billing", delivered))
                .isEqualTo(new Golden("dead-letter-" + name).properties);
    }

    @Test
    void knowsAPackAndTheNamesInTheBroker() throws IOException {
        assertThat(new Golden("pack").properties.getContentType()).isEqualTo(Wire.PACK);
        assertThat(Golden.text("layout").replace("orders-sample", "orders"))
                .contains(Wire.queue(TOPIC, "billing"), Wire.exchange(TOPIC, "messages"), TOPIC + ":guarded");
    }

    /** A new golden file must be tested here, or be listed as one that the starter neither reads nor writes. */
    @Test
    void noGoldenFileIsNew() throws IOException {
        String tested =
                "message-(first|ordered|rapid|released|resent)|dead-letter-(failed|permanent|put-off)|pack|layout"
                        + "|frame-(check|check-resent|check-ordered|success|hold|cancel|schedule)"
                        + "|rpc-(resend|resend-loader-fails|resend-wrong-token|list-keys|list-keys-unimplemented)";
        String goAlone = "dead-letter-(adopted|blocked|expired|partial|rejected)|frame-(gate|success-partial)|proto";
        try (var files = Files.list(Golden.FOLDER.resolve("wire"))) {
            assertThat(files.map(file -> file.getFileName().toString()))
                    .allMatch(name -> name.matches("(" + tested + "|" + goAlone + ")\\.txt"));
        }
    }
}
