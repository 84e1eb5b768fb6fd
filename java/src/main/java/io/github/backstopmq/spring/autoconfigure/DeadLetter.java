package io.github.backstopmq.spring.autoconfigure;

import com.rabbitmq.client.AMQP.BasicProperties;
import io.github.backstopmq.spring.PermanentFailureException;
import io.github.backstopmq.spring.PostponeException;
import java.time.Instant;
import java.util.HashMap;
import java.util.Optional;
import java.util.Set;

/**
 * Says why a listener did not handle a message.
 *
 * @param failure decides what the callback service does next
 * @param retryAt is set only if the message is postponed
 */
record DeadLetter(String failure, String cause, Instant retryAt) {
    static final String FAILED = "failed";
    static final String PERMANENT = "permanent";
    static final String POSTPONED = "put-off";

    private static final Set<String> MESSAGE_HEADERS = Set.of(
            WireMessage.SENT_AT,
            WireMessage.ATTEMPT,
            WireMessage.GENERATION,
            WireMessage.REPLAYED,
            WireMessage.RESEND,
            WireMessage.ORDER,
            "backstop-resent-by");

    static DeadLetter of(Throwable thrown) {
        Optional<PostponeException> postponed = Failures.find(thrown, PostponeException.class);
        if (postponed.isPresent()) {
            return new DeadLetter(
                    POSTPONED,
                    Failures.describe(postponed.get()),
                    postponed.get().until());
        }
        return Failures.find(thrown, PermanentFailureException.class)
                .map(permanent -> new DeadLetter(PERMANENT, Failures.describe(permanent), null))
                .orElseGet(() -> new DeadLetter(FAILED, Failures.describe(thrown), null));
    }

    /** Returns the properties with which the delivery is published to the callback service. */
    BasicProperties properties(String topic, String group, BasicProperties delivered) {
        var headers = new HashMap<String, Object>();
        if (delivered.getHeaders() != null) {
            headers.putAll(delivered.getHeaders());
        }
        headers.keySet().removeIf(name -> Wire.isReserved(name) && !MESSAGE_HEADERS.contains(name));
        headers.put(WireMessage.TOPIC, topic);
        headers.put("backstop-group", group);
        headers.put("backstop-failure", failure);
        headers.put("backstop-cause", cause);
        if (retryAt != null) {
            boolean tooLate = retryAt.isAfter(Instant.ofEpochMilli(Wire.MAX_MILLIS));
            long millis = retryAt.isBefore(Instant.EPOCH) ? 0 : tooLate ? Wire.MAX_MILLIS : retryAt.toEpochMilli();
            headers.put("backstop-retry-at", millis);
        }
        // The broker would compare the user id with ours, and the expiration would start again.
        return delivered
                .builder()
                .headers(headers)
                .deliveryMode(WireMessage.PERSISTENT)
                .userId(null)
                .expiration(null)
                .build();
    }
}
