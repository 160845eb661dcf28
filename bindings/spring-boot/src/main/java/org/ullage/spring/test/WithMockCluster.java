package org.ullage.spring.test;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.context.annotation.Import;

/**
 * Beside {@code @SpringBootTest}, starts a {@link org.ullage.MockCluster} as a bean, and points every client of the
 * starter at it, whatever the properties say. Listeners begin at the first message.
 */
@Documented
@Inherited
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.TYPE)
@Import(MockRegistrar.class)
public @interface WithMockCluster {
    /** The topics to create. They may hold {@code ${...}}. */
    String[] topics() default {};

    /** How many queues each has on each broker. */
    int queues() default 4;

    /** The number of masters. */
    int brokers() default 1;

    /** The delay of every level, and so of each retry through the broker. */
    long delayMs() default 50;
}
