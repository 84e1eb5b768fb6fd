package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.rabbitmq.client.AMQP.BasicProperties;
import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import io.github.backstopmq.spring.autoconfigure.Framer.Head;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;

/** Properties that hold for any input, tried with seeded random input. */
class WirePropertiesTest {
    private static final String[] PIECES = {"a", "0", "9", "-", ".", " ", "\0", "\n", "北", "😀", "\uD83D", "\uDE00"};

    private static String text(Random random, int maxPieces) {
        var text = new StringBuilder();
        random.ints(random.nextInt(maxPieces), 0, PIECES.length).forEach(i -> text.append(PIECES[i]));
        return text.toString();
    }

    private static Object value(Random random) {
        return Arrays.asList(
                        null,
                        text(random, 4),
                        text(random, 4).getBytes(UTF_8),
                        random.nextLong() >> random.nextInt(64),
                        Double.longBitsToDouble(random.nextLong()),
                        (double) random.nextInt(100),
                        Float.NaN,
                        BigDecimal.TEN,
                        true,
                        List.of(1))
                .get(random.nextInt(10));
    }

    @Test
    void anyDeliveryIsRefusedOrReadsTheSameAfterItIsWritten() {
        var random = new Random(1);
        String[] names = {WireMessage.SENT_AT, WireMessage.ATTEMPT, WireMessage.GENERATION, WireMessage.REPLAYED, "own"
        };
        int accepted = 0;
        for (int i = 0; i < 20_000; i++) {
            var headers = new HashMap<String, Object>();
            random.ints(random.nextInt(4), 0, names.length).forEach(n -> headers.put(names[n], value(random)));
            var properties = new BasicProperties.Builder()
                    .messageId(text(random, 4))
                    .headers(headers)
                    .build();
            var held = new HeldMessage("t", properties, new byte[0], null, 1);
            if (held.message == null) {
                assertThat(held.invalid).isNotBlank();
                continue;
            }
            accepted++;
            WireMessage again = WireMessage.read("t", held.message.properties(), new byte[0]);
            assertThat(again.properties()).isEqualTo(held.message.properties());
            assertThat(new String(again.key.getBytes(UTF_8), UTF_8))
                    .isEqualTo(again.key)
                    .doesNotContain("\0");
        }
        assertThat(accepted).isBetween(1000, 19_000);
    }

    @Test
    void causeIsValidTextOfAtMostTwoKiB() {
        var random = new Random(1);
        for (int i = 0; i < 500; i++) {
            String cause = text(random, 2000);
            String clean = Wire.cleanCause(cause);
            String whole = new String(cause.replace('\0', '\uFFFD').getBytes(UTF_8), UTF_8);
            assertThat(whole).startsWith(clean);
            assertThat(clean.getBytes(UTF_8).length).isBetween(Math.min(whole.getBytes(UTF_8).length, 2045), 2048);
        }
    }

    @Test
    void framerSendsEachItemOnceInOrderAndInFramesOfLimitedSize() throws Exception {
        var random = new Random(1);
        List<Publish> frames = new CopyOnWriteArrayList<>();
        var framer = new Framer(Head.of("success", "t"), frame -> {
            frames.add(frame);
            return frame.result;
        });
        var items = new ArrayList<Object>();
        var results = new ArrayList<CompletableFuture<Void>>();
        for (int i = 0; i < 5000; i++) {
            items.add(i + "x".repeat(random.nextInt(8000)));
            results.add(framer.add(Golden.JSON.write(items.get(i)), random.nextBoolean()));
            if (random.nextInt(50) == 0) {
                frames.forEach(frame -> frame.result.complete(null));
            }
        }
        var all = CompletableFuture.allOf(results.toArray(CompletableFuture<?>[]::new));
        while (!all.isDone()) {
            frames.forEach(frame -> frame.result.complete(null));
        }

        var sent = new ArrayList<Object>();
        for (Publish frame : frames) {
            assertThat(frame.body.length).isLessThan((256 << 10) + 100);
            sent.addAll((List<?>) ((Map<?, ?>) Golden.JSON.read(frame.body, Map.class)).get("items"));
        }
        assertThat(sent.equals(items)).as("the frames have the same items").isTrue();
        assertThat(frames.size()).isLessThan(items.size() / 10);
    }
}
