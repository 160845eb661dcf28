package org.ullage.spring;

import java.lang.reflect.Type;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.MapperFeature;
import tools.jackson.databind.ObjectMapper;
import tools.jackson.databind.cfg.DateTimeFeature;
import tools.jackson.databind.json.JsonMapper;

/** JSON by Jackson 3, which Boot 4 brings. */
public final class Jackson3Converter implements PayloadConverter {
    private final ObjectMapper mapper;

    /** Reads and writes as the official starter does: unknown fields are ignored, and times are ISO text. */
    public Jackson3Converter() {
        this(JsonMapper.builderWithJackson2Defaults().findAndAddModules()
                .enable(MapperFeature.DETECT_PARAMETER_NAMES)
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .disable(DateTimeFeature.WRITE_DATES_AS_TIMESTAMPS)
                .build());
    }

    /** Uses a mapper of the application's. */
    public Jackson3Converter(ObjectMapper mapper) {
        this.mapper = mapper;
    }

    @Override
    public byte[] write(Object payload) {
        return mapper.writeValueAsBytes(payload);
    }

    @Override
    public Object read(byte[] body, Type type) {
        return mapper.readValue(body, mapper.constructType(type));
    }
}
