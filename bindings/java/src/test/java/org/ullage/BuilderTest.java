package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class BuilderTest {
    @Test
    void aFileAsWindowsSavesItIsReadAndLaterValuesWin(@TempDir Path directory) throws Exception {
        Path file = Files.writeString(directory.resolve("a.properties"),
                "\ufeffconsumerGroup = billing\r\nbatch_size=4\r\n");
        Consumer.Builder builder =
                Consumer.builder().load(file).setAll(Map.of("batch_size", 8, "secret_key", "hidden"));
        assertEquals("billing", builder.get("group"));
        assertEquals("8", builder.get("consumeMessageBatchMaxSize"));
        assertEquals("***", builder.get("secret_key"));
    }

    @Test
    void aMissingOptionIsNamed() {
        String why = OnMock.assertFails(ErrorCode.INVALID_OPTION, () -> Producer.builder().build()).getMessage();
        assertTrue(why.contains("name_servers"), why);
    }
}
