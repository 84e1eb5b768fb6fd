package io.github.backstopmq.spring.autoconfigure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.BackstopKeys;
import io.github.backstopmq.spring.BackstopListener;
import io.github.backstopmq.spring.BackstopLoader;
import io.github.backstopmq.spring.Delivery;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.scheduling.annotation.Async;

@SuppressWarnings({"UnusedMethod", "UnusedVariable", "EffectivelyPrivate"}) // they are found by their annotations
class AnnotatedMethodsTest {
    private static AnnotatedMethods find(Object bean) {
        var beans = new DefaultListableBeanFactory();
        beans.registerSingleton("bean", bean);
        return new AnnotatedMethods(beans);
    }

    private static void assertRefused(String remedy, Object bean) {
        assertThatThrownBy(() -> find(bean))
                .isInstanceOf(BackstopException.class)
                .hasMessageContainingAll(bean.getClass().getName(), remedy);
    }

    @Test
    void wrongListenerIsRefusedWithTheRemedy() {
        assertRefused("void on(Delivery<YourBody>", new Object() {
            @BackstopListener(topic = "t", group = "g")
            void on(String body) {}
        });
        assertRefused("void on(Delivery<YourBody>", new Object() {
            @BackstopListener(topic = "t", group = "g")
            Future<String> on(Delivery<String> delivery) {
                return null;
            }
        });
        assertRefused("remove @Async", new Object() {
            @Async
            @BackstopListener(topic = "t", group = "g")
            void on(Delivery<String> delivery) {}
        });
        assertRefused("not a group name", new Object() {
            @BackstopListener(topic = "t", group = "a:b")
            void on(Delivery<String> delivery) {}
        });
        assertRefused("remove one of them", new Object() {
            @BackstopListener(topic = "t", group = "g")
            void one(Delivery<String> delivery) {}

            @BackstopListener(topic = "t", group = "g")
            void two(Delivery<String> delivery) {}
        });
    }

    @Test
    void wrongLoaderIsRefusedWithTheRemedy() {
        assertRefused("Map<String, YourBody> load", new Object() {
            @BackstopLoader("t")
            Map<Long, String> load(List<String> keys) { // no key would ever be found in it
                return Map.of();
            }
        });
        assertRefused("not a topic name", new Object() {
            @BackstopLoader("${unset}")
            Map<String, String> load(List<String> keys) {
                return Map.of();
            }
        });
        assertRefused("add a @BackstopLoader", new Object() {
            @BackstopKeys("t")
            List<String> keys(Instant since, Instant until) {
                return List.of();
            }
        });
    }

    abstract static class Base<T> {
        @BackstopListener(topic = "t", group = "g")
        void on(Delivery<List<T>> delivery) {}
    }

    @Test
    void bodyTypeOfAnInheritedListenerIsResolved() {
        var subscription = find(new Base<Long>() {}).subscriptions.get("backstop:t:g");
        assertThat(Golden.JSON.read(new byte[] {'[', '1', ']'}, subscription.bodyType()))
                .isEqualTo(List.of(1L));
    }
}
