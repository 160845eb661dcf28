package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class AbiTest {
    @Test
    void theErrorCodesAreThoseOfTheHeader() throws Exception {
        Map<String, String> defined = Pattern.compile("#define ULLAGE_ERROR_(\\w+) (\\d+)")
                .matcher(Files.readString(Path.of("../../include/ullage.h"))).results()
                .collect(Collectors.toMap(match -> match.group(1), match -> match.group(2)));
        assertEquals(defined.size(), ErrorCode.values().length);
        defined.forEach((name, number) -> assertEquals(name, ErrorCode.of(Integer.parseInt(number)).name()));
    }

    @Test
    void theJarHasTheVersionOfTheLibrary() {
        assertEquals(System.getProperty("ullage.test.version"), Library.version());
    }
}
