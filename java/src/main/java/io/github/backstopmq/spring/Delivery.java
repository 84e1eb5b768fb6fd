package io.github.backstopmq.spring;

import java.time.Instant;
import java.util.Map;

/**
 * A message as a listener receives it.
 *
 * @param key identifies the event
 * @param body the body, read with the application's JSON mapper unless T is {@code byte[]}
 * @param headers the sender's headers that can be read as text
 * @param sentAt the time of the first send, or null if the sender gave none
 * @param attempt 0 for the first send, and n for the nth resend
 * @param generation 0 until a forced replay raises it. In an inbox of your own, a message is a duplicate only if both
 *     the key and the generation match
 * @param replayed whether a person asked for this delivery
 */
public record Delivery<T>(
        String key,
        T body,
        Map<String, String> headers,
        Instant sentAt,
        int attempt,
        int generation,
        boolean replayed) {}
