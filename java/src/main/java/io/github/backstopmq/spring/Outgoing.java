package io.github.backstopmq.spring;

import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/**
 * A body with headers or a delay. Pass it to {@link Backstop#send} in place of the body. A loader may return it too, to
 * set headers. It is immutable.
 */
public final class Outgoing {
    private final Object body;
    private final Map<String, String> headers;
    private final Instant notBefore;

    private Outgoing(Object body, Map<String, String> headers, Instant notBefore) {
        this.body = body;
        this.headers = headers;
        this.notBefore = notBefore;
    }

    /** Returns a message with no headers and no delay. */
    public static Outgoing of(Object body) {
        return new Outgoing(body, Map.of(), null);
    }

    /** Returns a copy with one more header. */
    public Outgoing withHeader(String name, String value) {
        var all = new HashMap<>(headers);
        all.put(name, Objects.requireNonNull(value, () -> "the value of header " + name + " is null; leave it out"));
        return new Outgoing(body, Map.copyOf(all), notBefore);
    }

    /** Returns a copy that is not sent before the given time, which may be up to 366 days from now. */
    public Outgoing withNotBefore(Instant time) {
        return new Outgoing(body, headers, Objects.requireNonNull(time, "time"));
    }

    /** Returns a copy that is not sent before the given time from now. */
    public Outgoing withDelay(Duration delay) {
        return withNotBefore(Instant.now().plus(delay));
    }

    public Object body() {
        return body;
    }

    public Map<String, String> headers() {
        return headers;
    }

    public Optional<Instant> notBefore() {
        return Optional.ofNullable(notBefore);
    }
}
