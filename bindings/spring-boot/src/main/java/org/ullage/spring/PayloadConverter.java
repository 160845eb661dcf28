package org.ullage.spring;

import java.io.IOException;
import java.lang.reflect.Type;

/** Turns payloads into bodies and back; a bean of this type replaces JSON. Text and bytes never come here. */
public interface PayloadConverter {
    /** The body of a payload. */
    byte[] write(Object payload) throws IOException;

    /** The payload in a body. */
    Object read(byte[] body, Type type) throws IOException;
}
