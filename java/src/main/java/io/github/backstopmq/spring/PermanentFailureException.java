package io.github.backstopmq.spring;

/**
 * Thrown by a listener to say that retrying cannot help. The message immediately becomes a dead case (a dead letter),
 * and stays dead until a person replays it.
 */
public class PermanentFailureException extends RuntimeException {
    public PermanentFailureException(String message) {
        super(message);
    }

    public PermanentFailureException(String message, Throwable cause) {
        super(message, cause);
    }
}
