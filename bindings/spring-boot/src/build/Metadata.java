import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Makes the metadata that editors complete application.yml from. Its arguments are docs/options.md and the output. */
public final class Metadata {
    private static final Pattern OPTION = Pattern.compile("\\| `(\\w+)`.*? \\| (.*?) \\| (.*?) \\| (.*) \\|");
    private static final Pattern OFFICIAL_KEY = Pattern.compile("\\| `([\\w-]+)` \\| `(\\w+)` \\|");
    private static final String ONE_OF = "one of ";
    private static final List<String> OF_LISTENERS =
            List.of("access-key", "secret-key", "namespace", "namespace-v2", "customized-trace-topic");

    private final List<String> properties = new ArrayList<>();
    private final List<String> hints = new ArrayList<>();
    /** The prefixes that each option goes under. */
    private final Map<String, List<String>> prefixes = new HashMap<>();

    public static void main(String[] args) throws IOException {
        Metadata metadata = new Metadata();
        metadata.addStartersOwn();
        String section = "";
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            section = line.startsWith("## ") ? line.substring(3) : section;
            Matcher option = OPTION.matcher(line);
            Matcher officialKey = OFFICIAL_KEY.matcher(line);
            if (section.equals("Spring's settings") && officialKey.matches()) {
                metadata.addOfficialKey(officialKey.group(1), officialKey.group(2));
            } else if (option.matches()) {
                metadata.addOption(section, option.group(1), option.group(2), option.group(3), option.group(4));
            }
        }
        Path output = Path.of(args[1]);
        Files.createDirectories(output.getParent());
        Files.writeString(output, "{\"properties\": [\n" + String.join(",\n", metadata.properties)
                + "\n], \"hints\": [\n" + String.join(",\n", metadata.hints) + "\n]}\n");
    }

    private void addStartersOwn() {
        add("ullage.enabled", "java.lang.Boolean", "true", "Whether the starter makes any bean.");
        add("ullage.auto-startup", "java.lang.Boolean", "true", "Whether listeners start with the context.");
        add("ullage.shutdown-timeout", "java.time.Duration", "20s", "How long listeners have to drain.");
        add("ullage.groups", "java.util.Map<java.lang.String,java.util.Map<java.lang.String,java.lang.String>>", "",
                "Options for the listener of one group, and its 'enabled'. They win over its annotation.");
        add("management.health.ullage.enabled", "java.lang.Boolean", "true", "Whether ullage has a health indicator.");
        add("rocketmq.name-server", "java.lang.String", "", "The same as ullage.name-servers.");
        add("rocketmq.consumer.listeners",
                "java.util.Map<java.lang.String,java.util.Map<java.lang.String,java.lang.Boolean>>", "",
                "By group and topic, false for a subscription that is turned off.");
    }

    private static List<String> prefixesOf(String section) {
        switch (section) {
            case "Cluster":
            case "Access":
            case "Traces":
                return List.of("ullage.", "ullage.producer.", "ullage.consumer.");
            case "Producer":
                return List.of("ullage.", "ullage.producer.");
            case "Admin":
            case "Reader":
                return List.of();
            default:
                return List.of("ullage.", "ullage.consumer.");
        }
    }

    private void addOption(String section, String option, String byDefault, String meaning, String values) {
        prefixes.put(option, prefixesOf(section));
        // Numbers may have units, so to an editor they are text.
        String type = values.equals("true or false") ? "java.lang.Boolean" : "java.lang.String";
        String description = meaning.replaceAll("\\[(.*?)]\\(.*?\\)", "$1") + " Values: " + values + ".";
        for (String prefix : prefixes.get(option)) {
            String name = prefix + option.replace('_', '-');
            add(name, type, byDefault, description);
            if (values.startsWith(ONE_OF)) {
                String choices = Arrays.stream(values.substring(ONE_OF.length()).split(", "))
                        .map(choice -> "{\"value\": " + quote(choice) + "}")
                        .collect(Collectors.joining(", "));
                hints.add("{\"name\": " + quote(name) + ", \"values\": [" + choices + "]}");
            }
        }
    }

    private void addOfficialKey(String key, String option) {
        String name = option.replace('_', '-');
        if (prefixes.get(option).contains("ullage.producer.")) {
            add("rocketmq.producer." + key, "java.lang.String", "", "The same as ullage.producer." + name + ".");
        }
        if (OF_LISTENERS.contains(key)) {
            add("rocketmq.consumer." + key, "java.lang.String", "", "The same as ullage.consumer." + name + ".");
        }
    }

    private void add(String name, String type, String byDefault, String description) {
        String value = type.equals("java.lang.Boolean") ? byDefault : quote(byDefault);
        properties.add("{\"name\": " + quote(name) + ", \"type\": " + quote(type)
                + (byDefault.isEmpty() ? "" : ", \"defaultValue\": " + value)
                + ", \"description\": " + quote(description) + "}");
    }

    private static String quote(String text) {
        return '"' + text.replace("\\", "\\\\").replace("\"", "\\\"") + '"';
    }
}
