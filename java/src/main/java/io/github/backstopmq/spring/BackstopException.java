package io.github.backstopmq.spring;

/** A failure of Backstop's own work. The message names the cause and the remedy. */
public final class BackstopException extends RuntimeException {
    public BackstopException(String message) {
        super(message);
    }

    public BackstopException(String message, Throwable cause) {
        super(message, cause);
    }
}
