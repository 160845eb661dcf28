package org.ullage.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a bean's method the listener of a consumer group.
 *
 * <p>It takes the payload, the {@link org.ullage.Message}, or both. Returning acknowledges the message, and an
 * exception has it retried; it may also return an {@link org.ullage.Outcome}. Every text here may hold {@code ${...}}.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface UllageListener {
    /** The topic, or several. */
    String[] topic();

    /** The consumer group. An application has one listener for each. */
    String group();

    /** The tags to receive, joined by {@code ||}. By default, all. */
    String tags() default "";

    /** An SQL92 filter on properties, in place of tags. */
    String sql() default "";

    /** {@code queue} or {@code key}, for messages that must not run at the same time. */
    String ordering() default "";

    /** How many calls run at once, or {@code auto}. */
    String concurrency() default "";

    /** Makes it a listener of batches of up to this size, whose parameters are lists. */
    String batchSize() default "";

    /** Whether what the method returns is the reply to a request. */
    boolean replies() default false;

    /** Any other options of docs/options.md, each as {@code name=value}. */
    String[] options() default {};
}
