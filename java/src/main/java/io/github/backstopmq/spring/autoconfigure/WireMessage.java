package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.LongString;
import java.math.BigDecimal;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import org.springframework.util.Assert;

/** A message as the wire format describes it. Times are Unix milliseconds, and 0 or "" means absent. */
final class WireMessage {
    static final String TOPIC = "backstop-topic";
    static final String SENT_AT = "backstop-sent-at";
    static final String ATTEMPT = "backstop-attempt";
    static final String GENERATION = "backstop-generation";
    static final String REPLAYED = "backstop-replayed";
    static final String RESEND = "backstop-resend";
    static final String ORDER = "backstop-order";
    static final int PERSISTENT = 2;

    final String topic;
    final String key;
    final String contentType;
    byte[] body;
    Map<String, String> headers = Map.of();
    long sentAt;
    long notBefore;
    int attempt;
    int generation;
    boolean replayed;
    /** Whether a resend uses the loader. Otherwise the check carries a copy of the body. */
    boolean fromLoader;
    /** These are set if the topic adopts an exchange. */
    String exchange = "";

    String routingKey = "";
    /** Only a row that a Go sender wrote to a shared outbox has an order. */
    String order = "";

    WireMessage(String topic, String key, String contentType, byte[] body) {
        this.topic = topic;
        this.key = key;
        this.contentType = contentType;
        this.body = body;
    }

    /** Reads a delivery, and throws an IllegalArgumentException if it is not a valid message. */
    static WireMessage read(String topic, BasicProperties properties, byte[] body) {
        Assert.hasLength(
                properties.getMessageId(),
                "the message has no message id, and a Java listener cannot use the topic's \"key\" setting;"
                        + " its sender must put the key in the message id");
        var m = new WireMessage(
                topic, properties.getMessageId(), Objects.requireNonNullElse(properties.getContentType(), ""), body);
        m.checkKeyAndBody();
        Map<String, Object> all = Objects.requireNonNullElse(properties.getHeaders(), Map.of());
        m.sentAt = number(all, SENT_AT, Wire.MAX_MILLIS);
        m.attempt = (int) number(all, ATTEMPT, Wire.MAX_COUNT);
        m.generation = (int) number(all, GENERATION, Wire.MAX_COUNT);
        m.replayed = "true".equals(text(all.get(REPLAYED)));
        var texts = new HashMap<String, String>();
        all.forEach((name, value) -> texts.computeIfAbsent(name, n -> Wire.isReserved(n) ? null : text(value)));
        m.headers = Map.copyOf(texts);
        return m;
    }

    /** Returns a header's value as text, or null if it is not a string, bytes, a boolean or a number. */
    private static String text(Object value) {
        if (value instanceof byte[] bytes) {
            return new String(bytes, UTF_8);
        }
        // Some languages have only floats, and a time with an exponent could not be parsed.
        if (value instanceof Double number && Double.isFinite(number)) {
            return BigDecimal.valueOf(number).stripTrailingZeros().toPlainString();
        }
        boolean scalar = value instanceof String
                || value instanceof LongString
                || value instanceof Boolean
                || value instanceof Number;
        return scalar ? value.toString() : null;
    }

    private static long number(Map<String, Object> headers, String name, long limit) {
        if (headers.get(name) == null) {
            return 0;
        }
        String text = text(headers.get(name));
        Assert.isTrue(
                text != null && text.matches("[0-9]{1,18}") && Long.parseLong(text) <= limit,
                () -> "header " + name + " is " + Wire.quote(text) + "; its sender must write a whole number from 0 to "
                        + limit);
        return Long.parseLong(text);
    }

    /** Throws an IllegalArgumentException if this message cannot be sent. */
    void validate() {
        Wire.checkTopic(topic);
        checkKeyAndBody();
        Wire.checkHeaders(headers);
        Assert.isTrue(
                Wire.isShortString(contentType) && Wire.isShortString(exchange) && Wire.isShortString(routingKey),
                "the content type, the exchange and the routing key may each have up to 255 bytes");
    }

    private void checkKeyAndBody() {
        Wire.checkKey(key);
        Assert.isTrue(
                body.length <= Wire.MAX_BODY,
                () -> "the body has " + body.length + " bytes and the limit is 8 MiB; store it elsewhere and send a"
                        + " reference");
    }

    /** Returns about how many bytes the message needs. */
    int size() {
        int size = body.length + key.length() + order.length();
        for (var header : headers.entrySet()) {
            size += header.getKey().length() + header.getValue().length();
        }
        return size;
    }

    BasicProperties properties() {
        var all = new HashMap<String, Object>(headers);
        all.put(TOPIC, topic);
        all.put(RESEND, fromLoader ? "loader" : "copy");
        putUnlessZero(all, SENT_AT, sentAt);
        putUnlessZero(all, ATTEMPT, attempt);
        putUnlessZero(all, GENERATION, generation);
        if (replayed) {
            all.put(REPLAYED, true);
        }
        if (!order.isEmpty()) {
            all.put(ORDER, order);
        }
        return new BasicProperties.Builder()
                .messageId(key)
                .contentType(contentType)
                .deliveryMode(PERSISTENT)
                .headers(all)
                .build();
    }

    /** Returns the item that identifies this message in a success or hold event. */
    Map<String, Object> event() {
        var item = new LinkedHashMap<String, Object>();
        item.put("key", key);
        putUnlessZero(item, "generation", generation);
        putUnlessZero(item, "sent_at", sentAt);
        return item;
    }

    /** Returns the item of this message's check, or of its schedule frame if it is delayed. */
    Map<String, Object> check(Json json) {
        var item = event();
        putUnlessZero(item, "attempt", attempt);
        putUnlessZero(item, "due_at", notBefore);
        if (!headers.isEmpty()) {
            item.put("headers", headers);
        }
        if (!fromLoader || notBefore != 0) {
            item.put(
                    "copy",
                    Map.of(
                            "content_type",
                            contentType,
                            "body",
                            Base64.getEncoder().encodeToString(body)));
        }
        if (!order.isEmpty()) {
            item.put("order", json.read(order.getBytes(UTF_8), Map.class));
        }
        return item;
    }

    Map<String, Object> guardedCheck(Json json, String guard) {
        Map<String, Object> item = check(json);
        item.put("guard", guard);
        return item;
    }

    private static void putUnlessZero(Map<String, Object> map, String name, long value) {
        if (value != 0) {
            map.put(name, value);
        }
    }
}
