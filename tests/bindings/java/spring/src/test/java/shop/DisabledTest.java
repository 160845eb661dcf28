package shop;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.ullage.Producer;
import org.ullage.spring.UllageListeners;

class DisabledTest {
    @Test
    void itCanBeTurnedOff() {
        OnMock.starterAlone().withPropertyValues("ullage.enabled=false").run(context ->
                assertThat(context).doesNotHaveBean(Producer.class).doesNotHaveBean(UllageListeners.class));
    }
}
