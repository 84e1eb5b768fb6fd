package io.github.backstopmq.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks the method that handles a topic's messages for one group: {@code void on(Delivery<T> delivery)}.
 *
 * <p>It gets each message at least once, in any order. When it returns, the message counts as handled. When it throws,
 * it is tried again, and after the last try the callback service resends the message. See also {@link
 * PermanentFailureException} and {@link PostponeException}.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BackstopListener {
    /** The topic's name in backstop.yaml. It may contain property placeholders. */
    String topic();

    /** The group's name in backstop.yaml. It may contain property placeholders. */
    String group();

    /**
     * Runs the method in a transaction that also records the message in the table backstop_inbox, and skips duplicates.
     * So its effect in that database happens exactly once. Every exception rolls the transaction back.
     */
    boolean inbox() default false;

    /** How many messages are handled at the same time. 0 means {@code backstop.listener.concurrency}. */
    int concurrency() default 0;
}
