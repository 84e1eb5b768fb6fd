package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.springframework.util.ClassUtils;

/** One of the Go library's golden wire files: properties and headers, an empty line, and the body. */
public final class Golden {
    static final Path FOLDER = Path.of("../internal/testkit/compat/testdata");
    static final Json JSON = ClassUtils.isPresent("tools.jackson.databind.ObjectMapper", null)
            ? new Json.Jackson3(null).plain()
            : new Json.Jackson2(null).plain();

    final BasicProperties properties;
    final String exchange;
    final byte[] body;

    Golden(String name) throws IOException {
        String[] halves = text(name).split("\n\n", 2);
        var fields = new HashMap<String, String>();
        var headers = new HashMap<String, Object>();
        for (String line : halves[0].lines().toList()) {
            String[] pair = line.split(": ", 2);
            if (pair[0].startsWith("header ")) {
                String[] typed = pair[1].split(" ", 2);
                headers.put(
                        pair[0].substring("header ".length()),
                        switch (typed[0]) {
                            case "int64" -> Long.valueOf(typed[1]);
                            case "bool" -> Boolean.valueOf(typed[1]);
                            default -> typed[1];
                        });
            } else {
                fields.put(pair[0], pair[1]);
            }
        }
        exchange = fields.get("Exchange");
        body = halves[1].strip().getBytes(UTF_8);
        properties = new BasicProperties.Builder()
                .contentType(fields.get("ContentType"))
                .deliveryMode(Integer.valueOf(fields.get("DeliveryMode")))
                .messageId(fields.get("MessageId"))
                .headers(headers.isEmpty() ? null : headers)
                .build();
    }

    public static String text(String name) throws IOException {
        return Files.readString(FOLDER.resolve("wire/" + name + ".txt")).replace("\r\n", "\n");
    }

    public static Object parse(String json) {
        return JSON.read(json.getBytes(UTF_8), Map.class);
    }
}
