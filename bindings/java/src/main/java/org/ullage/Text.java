package org.ullage;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** Text on its way to and from the glue. */
final class Text {
    private Text() {}

    /** Refuses what C would cut short or UTF-8 would change. The text may be secret, so it is not quoted. */
    static byte[] encode(String text, String name) {
        Objects.requireNonNull(text, name);
        for (int at = 0; at < text.length(); ) {
            int point = text.codePointAt(at);
            if (point == 0 || (point >= Character.MIN_SURROGATE && point <= Character.MAX_SURROGATE)) {
                String what = point == 0 ? "a zero character" : "half a surrogate pair";
                throw UllageException.invalid(name + " has " + what + " at index " + at);
            }
            at += Character.charCount(point);
        }
        return text.getBytes(UTF_8);
    }

    /** Ends each text with a zero byte. */
    static byte[] encodeList(List<String> texts, String name) {
        ByteArrayOutputStream list = new ByteArrayOutputStream();
        for (String text : texts) {
            byte[] encoded = encode(text, name);
            list.write(encoded, 0, encoded.length);
            list.write(0);
        }
        return list.toByteArray();
    }

    static byte[] topic(String topic) {
        return encode(topic, "topic");
    }

    static byte[] group(String group) {
        return encode(group, "group");
    }

    static byte[] optionName(String name) {
        return encode(name, "an option's name");
    }

    static byte[] optionValue(Object value) {
        Objects.requireNonNull(value, "an option's value");
        String text = value instanceof Duration
                ? Deadline.millis((Duration) value, "an option's value") + "ms"
                : value.toString();
        return encode(text, "an option's value");
    }

    static String decode(byte[] bytes) {
        return new String(bytes, UTF_8);
    }

    /** Texts that each end with a zero byte. */
    static List<String> decodeList(byte[] bytes) {
        List<String> parts = Arrays.asList(decode(bytes).split("\0", -1));
        return Collections.unmodifiableList(parts.subList(0, parts.size() - 1));
    }
}
