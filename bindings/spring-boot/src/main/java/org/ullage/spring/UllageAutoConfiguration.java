package org.ullage.spring;

import java.time.Duration;
import java.util.Collections;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Primary;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.ullage.Consumer;
import org.ullage.Producer;
import org.ullage.TransactionChecker;

/** Makes the producer, the template and the listeners' consumers from the application's properties. */
@AutoConfiguration
@ConditionalOnProperty(name = "ullage.enabled", matchIfMissing = true)
@Import({Meters.class, Observations.class, HealthIndicators.OfBoot2And3.class, HealthIndicators.OfBoot4.class})
public class UllageAutoConfiguration {
    private static final Duration SHUTDOWN_TIMEOUT = Duration.ofSeconds(20);
    private static final String JACKSON_OF_BOOT_2_AND_3 =
            "org.springframework.boot.autoconfigure.jackson.JacksonAutoConfiguration";

    @Bean
    Settings ullageSettings(ConfigurableEnvironment environment) {
        return new Settings(environment);
    }

    /**
     * The application's own mapper is not taken, since its settings for the web would change the messages. Where there
     * are two Jacksons, Boot's is taken, since each ignores some of the other's annotations.
     */
    @Bean
    @ConditionalOnMissingBean
    PayloadConverter ullagePayloadConverter() {
        boolean usesJackson3 = isPresent("tools.jackson.databind.ObjectMapper") && !isPresent(JACKSON_OF_BOOT_2_AND_3);
        return usesJackson3 ? new Jackson3Converter() : new Jackson2Converter();
    }

    private static boolean isPresent(String className) {
        return ClassUtils.isPresent(className, UllageAutoConfiguration.class.getClassLoader());
    }

    @Bean
    @Lazy(false)
    LateChecker ullageChecker(ObjectProvider<TransactionChecker> checker) {
        return new LateChecker(checker::getIfAvailable);
    }

    /** It is never lazy, since it answers checks of earlier transactions whether or not it sends. */
    @Bean
    @Lazy(false)
    @Primary
    @ConditionalOnMissingBean(name = "ullageProducer")
    Producer ullageProducer(Settings settings, LateChecker checker, ConfigurableListableBeanFactory beans,
            ObjectProvider<UllageCustomizer> customizers) {
        Producer.Builder builder = settings.producer();
        if (beans.getBeanNamesForType(TransactionChecker.class, true, false).length > 0) {
            String group = builder.get("group");
            String topics = builder.get("transaction_topics");
            Assert.state(!group.isEmpty() && !topics.isEmpty(),
                    "a TransactionChecker needs ullage.producer.group and ullage.producer.transaction-topics");
            builder.transactions(group, Collections.singletonList(topics), checker::check);
        }
        customizers.orderedStream().forEach(customizer -> customizer.customize(builder));
        // What a customizer set up, such as a mock cluster, must still be there while the producer closes.
        for (String customizer : beans.getBeanNamesForType(UllageCustomizer.class)) {
            beans.registerDependentBean(customizer, "ullageProducer");
        }
        return builder.build();
    }

    @Bean
    @Primary
    @ConditionalOnMissingBean(name = "ullageTemplate")
    UllageTemplate ullageTemplate(Producer producer, PayloadConverter converter) {
        return new UllageTemplate(producer, converter);
    }

    @Bean
    UllageListeners ullageListeners(Settings settings, Producer producer, PayloadConverter converter,
            ConfigurableEnvironment environment, ConfigurableListableBeanFactory beans,
            ObjectProvider<UllageCustomizer> customizers) {
        Binder binder = Binder.get(environment);
        Duration shutdownTimeout = binder.bind("ullage.shutdown-timeout", Duration.class).orElse(SHUTDOWN_TIMEOUT);
        Assert.isTrue(!shutdownTimeout.isNegative(), "ullage.shutdown-timeout cannot be negative");
        return new UllageListeners(
                () -> Endpoints.find(beans, settings, new Payloads(converter)),
                endpoint -> {
                    Consumer.Builder builder = settings.consumer(endpoint.group, endpoint.options);
                    customizers.orderedStream().forEach(customizer -> customizer.customize(endpoint.group, builder));
                    return builder.build();
                },
                producer,
                binder.bind("ullage.auto-startup", Boolean.class).orElse(true),
                shutdownTimeout);
    }
}
