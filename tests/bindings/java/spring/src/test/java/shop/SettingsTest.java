package shop;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.InputStream;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.StreamUtils;
import org.ullage.Consumer;
import org.ullage.MockCluster;
import org.ullage.Producer;
import org.ullage.spring.UllageCustomizer;
import org.ullage.spring.UllageListener;
import org.ullage.spring.UllageListeners;

class SettingsTest extends OnMock {
    static class Billing {
        @UllageListener(topic = "orders", group = "${group:billing}", concurrency = "3", options = "max_retries = 3")
        void bill(String order) {}
    }

    /** Notes some options as the properties left them, and then leads the clients to the mock. */
    class Spy implements UllageCustomizer {
        final Map<String, String> seen = new HashMap<>();

        @Override
        public void customize(Producer.Builder producer) {
            for (String option :
                    "name_servers group send_timeout_ms send_retries request_timeout_ms access_key".split(" ")) {
                seen.put("producer " + option, producer.get(option));
            }
            producer.nameServers(cluster.nameServers());
        }

        @Override
        public void customize(String group, Consumer.Builder consumer) {
            for (String option :
                    "request_timeout_ms concurrency max_retries queue_max_span access_key model".split(" ")) {
                seen.put(option, consumer.get(option));
            }
            consumer.nameServers(cluster.nameServers());
        }
    }

    private Map<String, String> optionsFromLayers(Map<String, Object> variables) throws Exception {
        PropertySource<?> yaml =
                new YamlPropertySourceLoader().load("yaml", new ClassPathResource("layers.yml")).get(0);
        Spy spy = new Spy();
        starterAlone().withBean(Billing.class).withBean(Spy.class, () -> spy).withInitializer(context -> {
            context.getEnvironment().getPropertySources()
                    .addLast(new SystemEnvironmentPropertySource("env", variables));
            context.getEnvironment().getPropertySources().addLast(yaml);
        }).run(context -> assertThat(context).hasNotFailed());
        return spy.seen;
    }

    @Test
    void theMoreSpecificPropertyWins() throws Exception {
        assertThat(optionsFromLayers(new HashMap<>()))
                .containsEntry("producer name_servers", "127.0.0.1:2,127.0.0.1:3")
                .containsEntry("producer group", "shop")
                .containsEntry("producer send_timeout_ms", "1234")
                .containsEntry("producer send_retries", "5")
                .containsEntry("producer request_timeout_ms", "4s")
                .containsEntry("producer access_key", "")
                .containsEntry("request_timeout_ms", "5s")
                .containsEntry("queue_max_span", "100")
                .containsEntry("concurrency", "3")
                .containsEntry("max_retries", "4")
                .containsEntry("access_key", "***")
                .containsEntry("model", "clustering");
    }

    @Test
    void variablesWinOverTheFileAndStrangeOnesAreLeftAlone() throws Exception {
        Map<String, Object> variables = new HashMap<>();
        variables.put("ULLAGE_NAME_SERVERS", "127.0.0.1:4");
        variables.put("ULLAGE_CONSUMER_QUEUE_MAX_SPAN", "200");
        variables.put("ULLAGE_GROUPS_BILLING_MAX_RETRIES", "6");
        variables.put("ULLAGE_GROUPS_BILLING_AUDIT_MAX_RETRIES", "8");
        variables.put("ROCKETMQ_PRODUCER_SENDMESSAGETIMEOUT", "4321");
        variables.put("ULLAGE_SERVICE_HOST", "from Kubernetes");
        assertThat(optionsFromLayers(variables))
                .containsEntry("producer name_servers", "127.0.0.1:4")
                .containsEntry("queue_max_span", "200")
                .containsEntry("max_retries", "6")
                .containsEntry("producer send_timeout_ms", "4321");
    }

    @Test
    void anEmptyValueUnsetsAnOfficialKeyOfTheFile() throws Exception {
        Map<String, Object> variables = new HashMap<>();
        variables.put("ROCKETMQ_CONSUMER_ACCESS_KEY", "");
        variables.put("ROCKETMQ_CONSUMER_SECRET_KEY", "");
        assertThat(optionsFromLayers(variables)).containsEntry("access_key", "");
    }

    @ParameterizedTest
    @CsvSource({"rocketmq.consumer.namespace, production", "ullage.namespace, ${only.in.production}"})
    void aValueThatIsOverriddenIsNotRead(String key, String overridden) {
        runner.withBean(Billing.class).withPropertyValues(key + "=")
                .withInitializer(context -> context.getEnvironment().getPropertySources()
                        .addLast(new MapPropertySource("defaults", Collections.singletonMap(key, overridden))))
                .run(context -> assertThat(
                        context.getBean(UllageListeners.class).consumers().get("billing").get("namespace")).isEmpty());
    }

    static class HasASecret {
        @UllageListener(topic = "orders", group = "billing", options = "secretKey=${vault.secret}")
        void bill(String order) {}
    }

    @Test
    void aListenersSecretIsNotQuoted() {
        runner.withBean(HasASecret.class).withPropertyValues("vault.secret=hush${nothing}").run(context -> {
            assertNoCauseQuotesTheSecret(context.getStartupFailure());
            assertThat(context).getFailure().hasStackTraceContaining("secretKey has a placeholder");
        });
    }

    private static void assertNoCauseQuotesTheSecret(Throwable failure) {
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            assertThat(cause.toString()).doesNotContain("hush");
        }
    }

    static class Moved {
        @UllageListener(topic = "orders", group = "billing", options = {"maxReconsumeTimes=3", "consumeTimeout=2",
            "suspendCurrentQueueTimeMillis=500", "enableMsgTrace=false", "customizedTraceTopic=traces",
            "accessKey=user", "secretKey=a=b", "namespace=test", "namespaceV2=test", "instanceName=one"})
        void bill(String order) {}
    }

    @Test
    void theOfficialAnnotationsNamesKeepTheirUnits() {
        runner.withBean(Moved.class).run(context -> {
            Consumer consumer = context.getBean(UllageListeners.class).consumers().get("billing");
            assertThat(Stream.of("max_retries", "consume_timeout_ms", "retry_pause_ms").map(consumer::get))
                    .containsExactly("3", "2min", "500");
        });
    }

    @Test
    void aSecondProducerLeavesTheStartersInPlace() {
        try (MockCluster other = MockCluster.builder().start()) {
            runner.withBean(Producer.class, () -> Producer.builder().nameServers(other.nameServers()).build())
                    .run(context -> template(context).send("orders", "order"));
        }
        assertThat(cluster.messageCount("orders")).isEqualTo(1);
    }

    @Test
    void theOfficialKeysAloneAreEnough() {
        starterAlone().withPropertyValues("rocketmq.name-server=" + cluster.nameServers()).run(context -> {
            template(context).send("orders", "order");
            assertThat(cluster.messageCount("orders")).isEqualTo(1);
        });
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "ullage.consumer.concurency=2 | did you mean concurrency",
        "ullage.groups.billing.batch-size=many | ullage.groups.billing.batch-size",
        "ullage.groups.billing.enabled=maybe | must be true or false",
        "rocketmq.producer.max-message-size=-5 | rocketmq.producer.max-message-size",
        "ullage.shutdown-timeout=-1 | ullage.shutdown-timeout",
        "ullage.name-servers= | name_servers",
        "ullage.secret-key=hush${nothing} | ullage.secret-key has a placeholder",
    })
    void aWrongPropertyStopsTheStartAndIsNamed(String property, String error) {
        runner.withBean(Billing.class).withPropertyValues(property).run(context -> {
            assertThat(context).getFailure().hasStackTraceContaining(error);
            assertNoCauseQuotesTheSecret(context.getStartupFailure());
        });
    }

    @ParameterizedTest
    @CsvSource({"ullage.groups.billing.enabled", "rocketmq.consumer.listeners.billing.orders", "ullage.auto-startup"})
    void aListenerCanBeTurnedOff(String key) {
        ApplicationContextRunner billing = runner.withBean(Billing.class);
        billing.withPropertyValues(key + "=true").run(context ->
                assertThat(context.getBean(UllageListeners.class).consumers()).containsOnlyKeys("billing"));
        billing.withPropertyValues(key + "=false").run(context ->
                assertThat(context.getBean(UllageListeners.class).consumers()).isEmpty());
    }

    @Test
    @SuppressWarnings("unchecked")
    void eachOptionInTheMetadataIsOneThatTheCoreKnows() throws Exception {
        String jar = UllageListener.class.getProtectionDomain().getCodeSource().getLocation().toString();
        Map<String, Object> metadata;
        try (InputStream in = new URL("jar:" + jar + "!/META-INF/spring-configuration-metadata.json").openStream()) {
            metadata = JsonParserFactory.getJsonParser().parseMap(StreamUtils.copyToString(in, StandardCharsets.UTF_8));
        }
        Map<String, Object> defaults = new HashMap<>();
        for (Map<String, Object> property : (List<Map<String, Object>>) metadata.get("properties")) {
            defaults.put((String) property.get("name"), property.get("defaultValue"));
        }
        assertThat(defaults).containsEntry("ullage.consumer.concurrency", "20").containsEntry("ullage.tls", false)
                .containsKeys("ullage.producer.send-timeout-ms", "rocketmq.producer.group",
                        "ullage.consumer.warm-up-ms")
                .doesNotContainKey("ullage.producer.concurrency");
        defaults.keySet().stream().filter(name -> name.matches("(ullage|rocketmq)\\.(producer|consumer)\\..*"))
                .filter(name -> !name.endsWith(".listeners"))
                .forEach(name -> Producer.builder().get(name.replaceFirst("^ullage\\.\\w+\\.", "")));
    }
}
