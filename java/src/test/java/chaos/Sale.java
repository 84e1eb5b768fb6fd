package chaos;

import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * One transaction of the shop.
 *
 * @param notBefore is null unless the way is DELAYED
 * @param holdOpen is the time to wait between the sends and the end of the transaction
 */
record Sale(List<Order> orders, Way way, String topic, Instant notBefore, Duration holdOpen, boolean rollBack) {
    /** The ways in which an order is sent. */
    enum Way {
        GUARDED,
        STORED,
        DELAYED,
        /** Some orders are in nested transactions, and some of those are rolled back. */
        NESTED,
        /** Without the library. The starter's sweep must leave these rows to "backstop serve". */
        SQL
    }

    private static final int MAX_BASKET = 9;
    private static final int MAX_DELAY_MILLIS = 8000;
    /** Long enough for the case to come due while the transaction is still open. */
    private static final Duration HOLD_OPEN = Duration.ofSeconds(6);

    static Sale draw(Random random, boolean sqlSends, Supplier<String> ids) {
        Way way =
                switch (random.nextInt(10)) {
                    case 0 -> Way.STORED;
                    case 1 -> sqlSends ? Way.SQL : Way.STORED;
                    case 2 -> Way.DELAYED;
                    case 3, 4 -> Way.NESTED;
                    default -> Way.GUARDED;
                };
        boolean stored = way == Way.SQL || way == Way.STORED || (way == Way.NESTED && random.nextInt(4) == 0);
        String storedTopic = random.nextBoolean() ? Role.STORED_TOPIC : Role.SHIPPED_TOPIC;
        Instant due = Instant.now().plusMillis(random.nextInt(MAX_DELAY_MILLIS)).truncatedTo(ChronoUnit.MICROS);
        return new Sale(
                Stream.generate(() -> new Order(ids.get(), trouble(random)))
                        .limit(1 + random.nextInt(MAX_BASKET))
                        .toList(),
                way,
                stored ? storedTopic : Role.LOADED_TOPIC,
                way == Way.DELAYED ? due : null,
                random.nextInt(200) == 0 ? HOLD_OPEN : Duration.ZERO,
                random.nextInt(20) == 0);
    }

    private static String trouble(Random random) {
        return switch (random.nextInt(1000)) {
            case 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 -> Order.FLAKY;
            case 10, 11, 12, 13, 14 -> Order.FAILS_ONCE;
            case 15, 16 -> Order.FAILS_TWICE;
            case 17, 18 -> Order.POSTPONES;
            case 19 -> Order.PANICS;
            default -> "";
        };
    }
}
