package org.ullage.spring.test;

import java.time.Duration;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.annotation.AnnotationAttributes;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotationMetadata;
import org.ullage.MockCluster;

/** Adds the beans of {@link WithMockCluster}. */
final class MockRegistrar implements ImportBeanDefinitionRegistrar {
    private static final String CLUSTER = "ullageMockCluster";

    private final Environment environment;

    MockRegistrar(Environment environment) {
        this.environment = environment;
    }

    @Override
    public void registerBeanDefinitions(AnnotationMetadata test, BeanDefinitionRegistry registry) {
        if (registry.containsBeanDefinition(CLUSTER)) {
            return;
        }
        AnnotationAttributes shape =
                AnnotationAttributes.fromMap(test.getAnnotationAttributes(WithMockCluster.class.getName()));
        RootBeanDefinition cluster = new RootBeanDefinition(MockCluster.class, () -> start(shape));
        cluster.setDestroyMethodName("close");
        registry.registerBeanDefinition(CLUSTER, cluster);
        RootBeanDefinition redirection = new RootBeanDefinition(Redirection.class);
        redirection.setAutowireMode(RootBeanDefinition.AUTOWIRE_CONSTRUCTOR);
        registry.registerBeanDefinition("ullageMockRedirection", redirection);
    }

    private MockCluster start(AnnotationAttributes shape) {
        MockCluster cluster = MockCluster.builder()
                .brokers(shape.getNumber("brokers").intValue())
                .delayLevels(Duration.ofMillis(shape.getNumber("delayMs").longValue()))
                .start();
        for (String topic : shape.getStringArray("topics")) {
            cluster.createTopic(environment.resolveRequiredPlaceholders(topic), shape.getNumber("queues").intValue());
        }
        return cluster;
    }
}
