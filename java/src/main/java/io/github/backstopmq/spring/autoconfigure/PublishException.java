package io.github.backstopmq.spring.autoconfigure;

/** Says why the broker has not confirmed a publish. */
final class PublishException extends RuntimeException {
    enum Reason {
        /** No queue is bound to the routing key, or the exchange does not exist. */
        UNROUTABLE,
        /** At least one queue did not take it. The other queues may have it. */
        NACKED,
        /** The broker or the client refuses this publish, for example for lack of a permission. */
        REFUSED,
        /** An outage, a timeout or a full buffer. The message may still arrive. */
        UNANSWERED
    }

    final Reason reason;

    PublishException(Reason reason, String message) {
        super(message, null, false, false);
        this.reason = reason;
    }

    static PublishException unroutable() {
        return new PublishException(
                Reason.UNROUTABLE,
                "unknown topic: add it to backstop.yaml and run \"backstop topology apply\", or start \"backstop"
                        + " serve\", which recreates deleted queues; an adopted exchange must exist and have a matching"
                        + " binding");
    }

    static boolean is(Throwable thrown, Reason reason) {
        return Failures.find(thrown, PublishException.class)
                .filter(e -> e.reason == reason)
                .isPresent();
    }
}
