package bench;

/** A way to commit an order and send its message. Its consumer passes each message to {@link Load#handle}. */
interface Contender {
    void send(Load.Order order) throws Exception;

    /** Reports whether no work is left, given that every message has been handled. */
    default boolean isSettled() {
        return true;
    }
}
