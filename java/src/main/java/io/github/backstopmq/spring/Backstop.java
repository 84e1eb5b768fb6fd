package io.github.backstopmq.spring;

/** Sends messages. Inject this bean. It is safe for concurrent use. */
public interface Backstop {
    /**
     * Sends a message to every group of a topic, at least once.
     *
     * <p>In a Spring transaction, the message is sent if the transaction commits, and never if it does not. If the
     * topic has a {@link BackstopLoader}, the send writes no row, and the commit waits up to {@code
     * backstop.guard-timeout} for the broker. Otherwise, or after that time, it writes a row to the outbox. So a broker
     * outage is not an error.
     *
     * <p>Outside a transaction, this method returns when the broker has confirmed the message. After an exception the
     * message may still arrive, and it is safe to send it again.
     *
     * @param topic the topic's name in backstop.yaml
     * @param key identifies the event. A later message with the same key is a duplicate
     * @param body a {@code byte[]}, which is sent unchanged; an {@link Outgoing}; or any other object, which the
     *     application's mapper writes as JSON
     * @throws IllegalArgumentException if the message is invalid
     * @throws BackstopException if the topic is unknown, the outbox is missing, or the broker does not confirm in time
     */
    void send(String topic, String key, Object body);

    /**
     * Cancels a delayed message. This has no effect if the message is already due and sent.
     *
     * <p>In a transaction, the cancellation is sent after the commit, and is lost if the process dies before that.
     * Outside a transaction, this method waits for the broker as {@link #send} does.
     */
    void cancel(String topic, String key);
}
