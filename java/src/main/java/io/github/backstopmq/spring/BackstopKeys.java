package io.github.backstopmq.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks the method that lists a topic's keys for reconciling: {@code List<String> keys(Instant since, Instant until)}.
 *
 * <p>It must return the keys of the events that happened from since (inclusive) to until (exclusive). The topic needs a
 * {@link BackstopLoader} too.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BackstopKeys {
    /** The topic's name in backstop.yaml. It may contain property placeholders. */
    String value();
}
