package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.backstopmq.spring.autoconfigure.ResendService.CallException;
import io.github.backstopmq.spring.autoconfigure.ResendService.ListKeysRequest;
import io.github.backstopmq.spring.autoconfigure.ResendService.ResendRequest;
import jakarta.servlet.FilterChain;
import jakarta.servlet.http.HttpFilter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.function.Supplier;
import org.springframework.util.Assert;

/**
 * Serves the resend endpoint. It is a filter and not a controller, because the application's login, its response
 * wrappers and its exception handlers would each break the protocol.
 */
final class ResendFilter extends HttpFilter {
    static final String PATH = "/backstop.v1.UpstreamService/";

    /** A full batch of keys with the largest headers fits. */
    private static final int MAX_REQUEST = 32 << 20;

    private final Supplier<ResendService> service;

    /** The web server starts after the service. */
    ResendFilter(Supplier<ResendService> service) {
        this.service = service;
    }

    @Override
    protected void doFilter(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
            throws IOException {
        ResendService current = service.get();
        Map<String, ?> answer;
        try {
            answer = answer(current, request);
        } catch (CallException e) {
            response.setStatus(e.status);
            answer = Map.of("code", e.code, "message", e.getMessage());
        } catch (IllegalArgumentException e) {
            response.setStatus(HttpServletResponse.SC_BAD_REQUEST);
            answer = Map.of("code", "invalid_argument", "message", Wire.cleanCause(e.getMessage()));
        }
        response.setContentType("application/json");
        response.getOutputStream().write(current.json.write(answer));
    }

    private static Map<String, ?> answer(ResendService current, HttpServletRequest request) throws IOException {
        String given = Objects.requireNonNullElse(request.getHeader("Authorization"), "");
        String token = current.token;
        if (token.isEmpty() || !MessageDigest.isEqual(given.getBytes(UTF_8), ("Bearer " + token).getBytes(UTF_8))) {
            throw new CallException(
                    401, "unauthenticated", "the token is wrong; it must be this upstream's backstop.resend-token");
        }
        boolean isPost = request.getMethod().equals("POST");
        if (isPost && request.getRequestURI().endsWith(PATH + "Resend")) {
            String timeout = request.getHeader("Connect-Timeout-Ms");
            Duration patience = timeout == null ? null : Duration.ofMillis(Math.max(Long.parseLong(timeout), 0));
            return current.resend(read(current.json, request, ResendRequest.class), patience);
        }
        if (isPost && request.getRequestURI().endsWith(PATH + "ListKeys")) {
            return current.listKeys(read(current.json, request, ListKeysRequest.class));
        }
        throw new CallException(501, "unimplemented", "the calls are POST " + PATH + "Resend and ListKeys");
    }

    private static <T> T read(Json json, HttpServletRequest request, Class<T> type) throws IOException {
        byte[] body = request.getInputStream().readNBytes(MAX_REQUEST + 1);
        Assert.isTrue(body.length <= MAX_REQUEST, "the request has more than 32 MiB; send several calls");
        T value = type.cast(json.read(body, type));
        Assert.notNull(value, "the request is null; send a JSON object");
        return value;
    }
}
