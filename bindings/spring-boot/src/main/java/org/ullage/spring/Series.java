package org.ullage.spring;

import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** One series of a client's Prometheus text. Of a histogram it has the count and the sum. */
final class Series {
    private static final Pattern TYPE = Pattern.compile("# TYPE (\\w+) (\\w+)");
    private static final Pattern SAMPLE = Pattern.compile("(\\w+)(\\{.*})? (\\S+)");
    private static final Pattern LABEL = Pattern.compile("(\\w+)=\"((?:[^\"\\\\]++|\\\\.)*+)\"");

    final String name;
    /** {@code counter}, {@code gauge} or {@code histogram}. */
    final String type;
    final Map<String, String> labels = new TreeMap<>();
    /** For a histogram, its sum. */
    double value;
    long count;

    private Series(String name, String type, String labelsText) {
        this.name = name;
        this.type = type;
        for (Matcher label = LABEL.matcher(labelsText); label.find(); ) {
            labels.put(label.group(1), label.group(2).replaceAll("\\\\(.)", "$1"));
        }
    }

    /** By their names with their labels. */
    static Map<String, Series> parse(String page) {
        Map<String, Series> all = new HashMap<>();
        String name = "";
        String type = "";
        for (String line : page.split("\n")) {
            Matcher declaration = TYPE.matcher(line);
            Matcher sample = SAMPLE.matcher(line);
            if (declaration.matches()) {
                name = declaration.group(1);
                type = declaration.group(2);
            } else if (sample.matches() && !sample.group(1).equals(name + "_bucket")) {
                String labels = sample.group(2) == null ? "" : sample.group(2);
                all.putIfAbsent(name + labels, new Series(name, type, labels));
                double number = Double.parseDouble(sample.group(3).replaceFirst("(?i)inf$", "Infinity"));
                all.get(name + labels).take(sample.group(1), number);
            }
        }
        return all;
    }

    private void take(String sampleName, double number) {
        if (sampleName.equals(name + "_count")) {
            count = (long) number;
        } else {
            value = number;
        }
    }
}
