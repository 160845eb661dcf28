package org.ullage;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.fail;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class HandleTest {
    private final List<Long> freed = new ArrayList<>();
    private final Handle handle = new Handle("thing", 7, freed::add);

    @Test
    void itIsFreedOnceAndAfterTheLastCall() {
        handle.enter();
        handle.closeWith(address -> {});
        handle.closeWith(address -> fail("it was closed twice"));
        OnMock.assertFails(ErrorCode.CLOSED, handle::enter);
        assertEquals(List.of(), freed);
        handle.leave();
        handle.release();
        assertEquals(List.of(7L), freed);
    }

    @Test
    void aCloseThatFailsFreesItToo() {
        OnMock.assertFails(ErrorCode.INVALID_ARGUMENT, () -> handle.closeWith(address -> {
            throw UllageException.invalid("no");
        }));
        assertEquals(List.of(7L), freed);
    }
}
