package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.PermanentFailureException;
import io.github.backstopmq.spring.PostponeException;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.net.http.HttpTimeoutException;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.sql.SQLTransientConnectionException;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** Reads exceptions and their causes. */
final class Failures {
    /** Causes can form a cycle. */
    private static final int MAX_CAUSES = 32;

    private static final List<Class<? extends Throwable>> OUTAGES = List.of(
            SocketException.class,
            SocketTimeoutException.class,
            UnknownHostException.class,
            HttpTimeoutException.class,
            SQLTimeoutException.class,
            SQLTransientConnectionException.class);
    /** PostgreSQL's states for read-only and a full disk, and MySQL's numbers for the same. */
    private static final Set<String> REFUSING_STATES = Set.of("25006", "53100");

    private static final Set<Integer> REFUSING_NUMBERS = Set.of(1021, 1114, 1290, 1792, 1836);

    private Failures() {}

    private static Stream<Throwable> causes(Throwable thrown) {
        return Stream.iterate(thrown, Objects::nonNull, Throwable::getCause).limit(MAX_CAUSES);
    }

    static <T> Optional<T> find(Throwable thrown, Class<T> type) {
        return causes(thrown).filter(type::isInstance).map(type::cast).findFirst();
    }

    /** Returns the text for an operator: the exception, and its root cause if that adds anything. */
    static String describe(Throwable thrown) {
        boolean ours = thrown instanceof BackstopException
                || thrown instanceof PermanentFailureException
                || thrown instanceof PostponeException
                || thrown instanceof PublishException;
        String text = ours && thrown.getMessage() != null ? thrown.getMessage() : thrown.toString();
        Throwable root = causes(thrown).reduce((outer, inner) -> inner).orElseThrow();
        boolean adds = root != thrown && !text.contains(String.valueOf(root.getMessage()));
        return Wire.cleanCause(adds ? text + "; caused by " + root : text);
    }

    static boolean hasState(Throwable thrown, String... prefixes) {
        return causes(thrown)
                .anyMatch(cause -> cause instanceof SQLException e
                        && e.getSQLState() != null
                        && Stream.of(prefixes).anyMatch(e.getSQLState()::startsWith));
    }

    static boolean hasNumber(Throwable thrown, int number) {
        return causes(thrown).anyMatch(cause -> cause instanceof SQLException e && e.getErrorCode() == number);
    }

    /** Reports whether the database answers but cannot write, whatever the data. */
    static boolean refusesWrites(Throwable thrown) {
        return REFUSING_STATES.stream().anyMatch(state -> hasState(thrown, state))
                || REFUSING_NUMBERS.stream().anyMatch(number -> hasNumber(thrown, number));
    }

    /** Reports whether the exception can only mean that a server is unavailable, full, read-only or too slow. */
    static boolean isOutage(Throwable thrown) {
        // The states are connection errors, a lack of resources, a lock timeout, and shutdowns or cancellations.
        return OUTAGES.stream().anyMatch(type -> find(thrown, type).isPresent())
                || hasState(thrown, "08", "53", "55P03", "57")
                || refusesWrites(thrown);
    }
}
