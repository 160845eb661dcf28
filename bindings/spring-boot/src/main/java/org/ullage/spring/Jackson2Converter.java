package org.ullage.spring;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import java.io.IOException;
import java.lang.reflect.Type;

/** JSON by Jackson 2, which Boot 2 and 3 bring. */
public final class Jackson2Converter implements PayloadConverter {
    private final ObjectMapper mapper;

    /** Reads and writes as the official starter does: unknown fields are ignored, and times are ISO text. */
    public Jackson2Converter() {
        this(new ObjectMapper().findAndRegisterModules()
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS));
    }

    /** Uses a mapper of the application's. */
    public Jackson2Converter(ObjectMapper mapper) {
        this.mapper = mapper;
    }

    @Override
    public byte[] write(Object payload) throws IOException {
        return mapper.writeValueAsBytes(payload);
    }

    @Override
    public Object read(byte[] body, Type type) throws IOException {
        return mapper.readValue(body, mapper.constructType(type));
    }
}
