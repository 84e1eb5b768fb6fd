package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.Backstop;
import java.util.Map;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.Ordered;

/** Provides the {@link Backstop} bean, and runs the application's loaders and listeners. */
@AutoConfiguration
@EnableConfigurationProperties(BackstopProperties.class)
public final class BackstopAutoConfiguration {
    BackstopAutoConfiguration() {}

    @Bean
    Parts backstopParts(ConfigurableListableBeanFactory beans, BackstopProperties properties) {
        return new Parts(beans, properties);
    }

    @Bean
    Backstop backstop(Parts parts) {
        return parts.sender;
    }

    @Bean
    Sending backstopSending(Parts parts, ConfigurableListableBeanFactory beans) {
        return new Sending(parts, beans.containsBeanDefinition("backstopResendEndpoint"));
    }

    @Bean
    Listening backstopListening(Parts parts) {
        return new Listening(parts);
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
    static class Endpoint {
        /** The web server creates its filters very early, so this one gets the other beans only when it is called. */
        @Bean
        FilterRegistrationBean<ResendFilter> backstopResendEndpoint(ObjectProvider<Sending> sending) {
            var registration = new FilterRegistrationBean<>(
                    new ResendFilter(() -> sending.getObject().resendService()));
            registration.addUrlPatterns(ResendFilter.PATH + "*");
            registration.setOrder(Ordered.HIGHEST_PRECEDENCE + 10);
            return registration;
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
    @ConditionalOnBooleanProperty(name = "management.health.backstop.enabled", matchIfMissing = true)
    static class Boot3Health {
        @Bean
        org.springframework.boot.actuate.health.HealthIndicator backstopHealthIndicator(Listening listening) {
            return () -> {
                Map<String, String> problems = listening.problems();
                return org.springframework.boot.actuate.health.Health.status(problems.isEmpty() ? "UP" : "DOWN")
                        .withDetails(problems)
                        .build();
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
    @ConditionalOnBooleanProperty(name = "management.health.backstop.enabled", matchIfMissing = true)
    static class Boot4Health {
        @Bean
        org.springframework.boot.health.contributor.HealthIndicator backstopHealthIndicator(Listening listening) {
            return () -> {
                Map<String, String> problems = listening.problems();
                return org.springframework.boot.health.contributor.Health.status(problems.isEmpty() ? "UP" : "DOWN")
                        .withDetails(problems)
                        .build();
            };
        }
    }
}
