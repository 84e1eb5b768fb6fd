/**
 * Sends and consumes Backstop messages in a Spring Boot application. Send with {@link
 * io.github.backstopmq.spring.Backstop}, and consume with {@link io.github.backstopmq.spring.BackstopListener}.
 */
package io.github.backstopmq.spring;
