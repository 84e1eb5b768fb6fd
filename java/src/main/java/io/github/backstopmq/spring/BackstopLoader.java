package io.github.backstopmq.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks the method that loads a topic's messages for a resend: {@code Map<String, T> load(List<String> keys)}.
 *
 * <p>It must return the body for each key whose event happened, and omit the other keys, such as those of transactions
 * that rolled back. It gets at most 1,000 keys, and runs in a transaction that is then rolled back.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BackstopLoader {
    /** The topic's name in backstop.yaml. It may contain property placeholders. */
    String value();
}
