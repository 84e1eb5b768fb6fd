package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import java.io.IOException;
import java.lang.reflect.Type;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.util.ClassUtils;

/** A mapper of Jackson 2 or Jackson 3. A value that cannot be read or written is an IllegalArgumentException. */
interface Json {
    byte[] write(Object value);

    Object read(byte[] text, Type type);

    /** Returns a mapper without the application's settings, which could change the wire format. It ignores
     * unknown fields. */
    Json plain();

    /** Returns the application's mapper. */
    static Json of(BeanFactory beans) {
        ClassLoader loader = Json.class.getClassLoader();
        Json json = ClassUtils.isPresent("tools.jackson.databind.ObjectMapper", loader) ? Jackson3.find(beans) : null;
        if (json == null && ClassUtils.isPresent("com.fasterxml.jackson.databind.ObjectMapper", loader)) {
            json = Jackson2.find(beans);
        }
        if (json == null) {
            throw new BackstopException("Backstop needs the application's JSON mapper, and found none or several;"
                    + " declare a Jackson ObjectMapper bean with @Primary");
        }
        return json;
    }

    record Jackson2(com.fasterxml.jackson.databind.ObjectMapper mapper) implements Json {
        static Json find(BeanFactory beans) {
            var mapper = beans.getBeanProvider(com.fasterxml.jackson.databind.ObjectMapper.class)
                    .getIfUnique();
            return mapper == null ? null : new Jackson2(mapper);
        }

        @Override
        public byte[] write(Object value) {
            try {
                return mapper.writeValueAsBytes(value);
            } catch (IOException e) {
                throw new IllegalArgumentException("cannot write it as JSON: " + e.getMessage(), e);
            }
        }

        @Override
        public Object read(byte[] text, Type type) {
            try {
                return mapper.readValue(text, mapper.constructType(type));
            } catch (IOException e) {
                throw new IllegalArgumentException("cannot read it as JSON: " + e.getMessage(), e);
            }
        }

        @Override
        public Json plain() {
            return new Jackson2(new com.fasterxml.jackson.databind.ObjectMapper()
                    .disable(com.fasterxml.jackson.databind.DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES));
        }
    }

    record Jackson3(tools.jackson.databind.json.JsonMapper mapper) implements Json {
        static Json find(BeanFactory beans) {
            var mapper = beans.getBeanProvider(tools.jackson.databind.json.JsonMapper.class)
                    .getIfUnique();
            return mapper == null ? null : new Jackson3(mapper);
        }

        @Override
        public byte[] write(Object value) {
            try {
                return mapper.writeValueAsBytes(value);
            } catch (tools.jackson.core.JacksonException e) {
                throw new IllegalArgumentException("cannot write it as JSON: " + e.getMessage(), e);
            }
        }

        @Override
        public Object read(byte[] text, Type type) {
            try {
                return mapper.readValue(text, mapper.constructType(type));
            } catch (tools.jackson.core.JacksonException e) {
                throw new IllegalArgumentException("cannot read it as JSON: " + e.getMessage(), e);
            }
        }

        @Override
        public Json plain() {
            return new Jackson3(new tools.jackson.databind.json.JsonMapper());
        }
    }
}
