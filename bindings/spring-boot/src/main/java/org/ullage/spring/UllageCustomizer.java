package org.ullage.spring;

import org.ullage.Consumer;
import org.ullage.Producer;

/** A bean that changes clients before they are built, after all properties are set. Several run in their order. */
public interface UllageCustomizer {
    /** Changes the consumer of a listener. */
    default void customize(String group, Consumer.Builder consumer) {}

    /** Changes the producer. */
    default void customize(Producer.Builder producer) {}
}
