package org.ullage.spring;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.ullage.ClientBuilder;
import org.ullage.Consumer;
import org.ullage.Producer;
import org.ullage.UllageException;

/**
 * Passes the application's properties to builders. The core knows the options, their other names and their values, so
 * this only sorts properties by prefix. Boot's binder is not used, since it cannot tell that
 * {@code ULLAGE_NAME_SERVERS} and {@code ullage.name-servers} are one key of a map.
 */
final class Settings {
    private static final Pattern INDEX = Pattern.compile("\\[\\d+]$");
    /** What follows {@code ullage.} and is no option: the starter's own keys, and the jar's system properties. */
    private static final List<String> NOT_OPTIONS =
            Arrays.asList("enabled", "autostartup", "shutdowntimeout", "library", "tmpdir", "loading");
    private static final List<String> SECTIONS = Arrays.asList("producer", "consumer", "groups");
    /** The official starter gives its listeners only these. Its other keys there are for its pull consumer. */
    private static final List<String> OF_OFFICIAL_LISTENERS =
            Arrays.asList("accesskey", "secretkey", "namespace", "namespacev2", "customizedtracetopic");

    private final ConfigurableEnvironment environment;
    /** Of each key, the one that counts for Spring. An option has several keys, so those that it prefers come last. */
    private final List<Property> properties = new ArrayList<>();

    Settings(ConfigurableEnvironment environment) {
        this.environment = environment;
        Set<String> keys = new HashSet<>();
        for (PropertySource<?> source : environment.getPropertySources()) {
            if (source instanceof EnumerablePropertySource) {
                List<Property> found = read((EnumerablePropertySource<?>) source);
                found.removeIf(overridden -> !keys.add(letters(overridden.name)));
                properties.addAll(0, found);
            }
        }
    }

    private static List<Property> read(EnumerablePropertySource<?> source) {
        boolean isVariable = source instanceof SystemEnvironmentPropertySource;
        Map<String, String> values = new LinkedHashMap<>();
        for (String name : source.getPropertyNames()) {
            String letters = letters(name);
            boolean mayBeOurs = letters.startsWith("ullage") || letters.startsWith("rocketmq");
            Object value = mayBeOurs ? source.getProperty(name) : null;
            if (value != null) {
                // YAML gives a list as one property for each element.
                values.merge(INDEX.matcher(name).replaceFirst(""), value.toString(), (list, next) -> list + "," + next);
            }
        }
        // An empty variable of ours counts as absent, as everywhere in ullage. An official one overrides, as it did.
        return values.entrySet().stream()
                .map(entry -> new Property(entry.getKey(), entry.getValue(), isVariable))
                .filter(property -> !(isVariable && property.value.isEmpty() && property.after("ullage") != null))
                .collect(Collectors.toCollection(ArrayList::new));
    }

    Producer.Builder producer() {
        Producer.Builder builder = Producer.builder();
        applyOfficial(builder, "producer", key -> true);
        applyOwn(builder, "producer");
        return builder;
    }

    /** The group's own properties win over the listener's options, so that they can be changed without a build. */
    Consumer.Builder consumer(String group, Map<String, String> listenersOptions) {
        Consumer.Builder builder = Consumer.builder();
        applyOfficial(builder, "consumer", key -> OF_OFFICIAL_LISTENERS.contains(letters(key)));
        applyOwn(builder, "consumer");
        builder.setAll(listenersOptions);
        apply(builder, key -> !letters(key).equals("enabled"), "ullage", "groups", group);
        return builder.group(group);
    }

    boolean isEnabled(String group, String topic) {
        return flag("ullage", "groups", group, "enabled") && flag("rocketmq", "consumer", "listeners", group, topic);
    }

    /** The properties under {@code ullage.groups} that are for none of these groups. */
    List<String> ofOtherGroups(Set<String> groups) {
        return properties.stream()
                .filter(property -> property.after("ullage", "groups") != null)
                .filter(property ->
                        groups.stream().allMatch(group -> property.after("ullage", "groups", group) == null))
                .map(property -> property.name)
                .collect(Collectors.toList());
    }

    String resolve(String text) {
        return environment.resolveRequiredPlaceholders(text).trim();
    }

    /** Spring's own error would quote the value, which may be a secret. */
    String resolveValue(String name, String value) {
        try {
            return resolve(value);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(name + " has a placeholder that cannot be filled in");
        }
    }

    private String valueOf(Property property) {
        return resolveValue(property.name, property.value);
    }

    private boolean flag(String... path) {
        boolean isOn = true;
        for (Property property : properties) {
            if ("".equals(property.after(path))) {
                String value = valueOf(property);
                isOn = value.equalsIgnoreCase("true");
                if (!isOn && !value.equalsIgnoreCase("false")) {
                    throw new IllegalArgumentException(property.name + " must be true or false");
                }
            }
        }
        return isOn;
    }

    /** Applications keep keys of their own under {@code rocketmq.}, and an empty one counts as unset. */
    private void applyOfficial(ClientBuilder<?> builder, String section, Predicate<String> isWanted) {
        // This is for NAMESRV_ADDR. The ULLAGE_ variables come again in their place among the properties.
        builder.loadEnvironment();
        for (Property property : properties) {
            String key = property.after("rocketmq", section);
            boolean isOurs = "".equals(property.after("rocketmq", "name-server"))
                    || (key != null && isWanted.test(key) && isOption(property.name));
            if (isOurs && !valueOf(property).isEmpty()) {
                set(builder, property.name, property);
            }
        }
    }

    private void applyOwn(ClientBuilder<?> builder, String section) {
        apply(builder, key -> !NOT_OPTIONS.contains(letters(key)) && !SECTIONS.contains(letters(key.split("[.]")[0])),
                "ullage");
        apply(builder, key -> true, "ullage", section);
    }

    private void apply(ClientBuilder<?> builder, Predicate<String> isWanted, String... prefix) {
        for (Property property : properties) {
            String key = property.after(prefix);
            // As everywhere in ullage, a variable that names no option is left alone.
            if (key != null && !key.isEmpty() && isWanted.test(key) && (!property.isVariable || isOption(key))) {
                set(builder, key, property);
            }
        }
    }

    private void set(ClientBuilder<?> builder, String option, Property property) {
        try {
            // Reading any option checks those that are set, while it is still known which property this one was.
            builder.set(option, valueOf(property)).get("group");
        } catch (UllageException e) {
            throw new IllegalArgumentException(property.name + ": " + e.getMessage(), e);
        }
    }

    private static boolean isOption(String name) {
        try {
            Producer.builder().get(name);
            return true;
        } catch (UllageException e) {
            return false;
        }
    }

    private static String letters(String name) {
        return name.replaceAll("[-_.\\[\\]]", "").toLowerCase(Locale.ROOT);
    }

    private static final class Property {
        final String name;
        final String value;
        final boolean isVariable;
        private final List<String> parts = new ArrayList<>();

        Property(String name, String value, boolean isVariable) {
            this.name = name;
            this.value = value;
            this.isVariable = isVariable;
            Collections.addAll(parts, name.split(isVariable ? "[_.]" : "[.\\[]+"));
        }

        /** The rest of the name, or null if it does not begin so. Case and separators do not count. */
        String after(String... prefix) {
            String wanted = letters(String.join("", prefix));
            for (int count = 1; count <= parts.size(); count++) {
                if (letters(String.join("", parts.subList(0, count))).equals(wanted)) {
                    return String.join(".", parts.subList(count, parts.size()));
                }
            }
            return null;
        }
    }
}
