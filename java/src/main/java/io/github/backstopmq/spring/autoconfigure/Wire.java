package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.springframework.util.Assert;

/** The names and limits of the wire format. Each check throws an IllegalArgumentException with the remedy. */
final class Wire {
    static final String PACK = "application/vnd.backstop.pack";
    static final int MAX_BODY = 8 << 20;
    static final int MAX_COUNT = Integer.MAX_VALUE / 2;
    /** The last millisecond of the year 9999. */
    static final long MAX_MILLIS = 253402300799999L;

    private static final int MAX_NAME = 100;
    private static final int MAX_SHORT_STRING = 255;
    private static final int MAX_HEADERS = 16 << 10;
    private static final int HEADER_OVERHEAD = 6;
    private static final int MAX_CAUSE = 2 << 10;

    private static final Pattern TOPIC = Pattern.compile("[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*");
    private static final Pattern GROUP = Pattern.compile("[A-Za-z0-9_.-]+");
    private static final Set<String> BROKER_HEADERS =
            Set.of("x-death", "x-delivery-count", "x-acquired-count", "CC", "BCC");

    private Wire() {}

    /** Returns the name of the exchange "messages", "checks" or "callback" of the topic's domain. */
    static String exchange(String topic, String kind) {
        int dot = topic.indexOf('.');
        return "backstop." + (dot < 0 ? topic : topic.substring(0, dot)) + "." + kind;
    }

    static String queue(String topic, String group) {
        return "backstop:" + topic + ":" + group;
    }

    static void checkTopic(String name) {
        Assert.isTrue(
                name != null && name.length() <= MAX_NAME && TOPIC.matcher(name).matches(),
                () -> quote(name) + " is not a topic name; write up to 100 letters, digits, - and _ in parts joined"
                        + " by dots, such as orders.paid");
    }

    static void checkGroup(String name) {
        Assert.isTrue(
                name != null && name.length() <= MAX_NAME && GROUP.matcher(name).matches(),
                () -> quote(name) + " is not a group name; write up to 100 letters, digits, dots, - and _");
    }

    static boolean isKey(String key) {
        return key != null && !key.isEmpty() && isShortString(key);
    }

    static void checkKey(String key) {
        Assert.isTrue(
                isKey(key),
                () -> "the key " + quote(key) + " is not 1 to 255 bytes of UTF-8 without a NUL; use the business id of"
                        + " the event, or a hash of it");
    }

    static void checkHeaders(Map<String, String> headers) {
        int size = 0;
        for (var header : headers.entrySet()) {
            String name = header.getKey();
            Assert.isTrue(isKey(name), () -> "the header name " + quote(name) + " is not 1 to 255 bytes of UTF-8");
            Assert.isTrue(
                    header.getValue() != null && isText(header.getValue()),
                    () -> "header " + quote(name) + " contains a NUL or is not UTF-8; write binary values in hex");
            Assert.isTrue(
                    !isReserved(name),
                    () -> "header " + quote(name) + " is reserved for Backstop or the broker; choose another name");
            size += bytes(name) + bytes(header.getValue()) + HEADER_OVERHEAD;
        }
        Assert.isTrue(size <= MAX_HEADERS, "the headers have more than 16 KiB; move data into the body");
    }

    static boolean isReserved(String header) {
        return header.startsWith("backstop-")
                || BROKER_HEADERS.contains(header)
                || header.startsWith("x-first-death-")
                || header.startsWith("x-last-death-");
    }

    static boolean isShortString(String text) {
        return text.length() <= MAX_SHORT_STRING && bytes(text) <= MAX_SHORT_STRING && isText(text);
    }

    /** Refuses text that PostgreSQL or UTF-8 would alter, because two different keys could then become equal. */
    private static boolean isText(String text) {
        return text.codePoints().noneMatch(c -> c == 0 || Character.getType(c) == Character.SURROGATE);
    }

    private static int bytes(String text) {
        return text.getBytes(UTF_8).length;
    }

    /** Makes any text safe for a header and a database column, and cuts it between characters to 2 KiB. */
    static String cleanCause(String cause) {
        byte[] valid = cause.replace('\0', '\uFFFD').getBytes(UTF_8);
        var cut = CharBuffer.allocate(MAX_CAUSE);
        UTF_8.newDecoder().decode(ByteBuffer.wrap(valid, 0, Math.min(valid.length, MAX_CAUSE)), cut, false);
        return cut.flip().toString();
    }

    /** Returns a user's text for an error or a log: short, and on one line. */
    static String quote(String text) {
        if (text == null) {
            return "null";
        }
        return '"' + text.substring(0, Math.min(text.length(), MAX_NAME)).replaceAll("\\p{Cntrl}", "?") + '"';
    }
}
