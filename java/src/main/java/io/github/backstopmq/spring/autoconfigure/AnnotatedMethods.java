package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.BackstopKeys;
import io.github.backstopmq.spring.BackstopListener;
import io.github.backstopmq.spring.BackstopLoader;
import io.github.backstopmq.spring.Delivery;
import java.lang.annotation.Annotation;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Type;
import java.time.Instant;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.GenericTypeResolver;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Finds and validates the application's loaders, key lists and listeners. */
final class AnnotatedMethods {
    /** A method of a bean, which is called through the bean's proxy. */
    record BeanMethod(Object bean, Class<?> type, Method method, Method invocable) {
        Object call(Object... arguments) throws Throwable {
            try {
                return invocable.invoke(bean, arguments);
            } catch (InvocationTargetException e) {
                throw e.getCause();
            }
        }

        ResolvableType parameter() {
            return ResolvableType.forMethodParameter(method, 0, type);
        }

        boolean takes(Class<?>... parameters) {
            return Arrays.equals(method.getParameterTypes(), parameters);
        }

        /** Reports whether the result is of a generic type whose first argument is String. */
        boolean returnsStrings(Class<?> container) {
            return ResolvableType.forMethodReturnType(method, type)
                            .as(container)
                            .resolveGeneric(0)
                    == String.class;
        }

        String name() {
            return ClassUtils.getQualifiedMethodName(method, type);
        }
    }

    /** A listener's method and settings. A concurrency of 0 means the default. */
    record Subscription(String topic, String group, boolean inbox, int concurrency, Type bodyType, BeanMethod target) {}

    final Map<String, BeanMethod> loaders = new HashMap<>();
    final Map<String, BeanMethod> keyLists = new HashMap<>();
    /** The key is the name of the queue. */
    final Map<String, Subscription> subscriptions = new LinkedHashMap<>();

    private final ConfigurableListableBeanFactory beans;

    AnnotatedMethods(ConfigurableListableBeanFactory beans) {
        this.beans = beans;
        find(BackstopLoader.class, this::addLoader);
        find(BackstopKeys.class, this::addKeyList);
        find(BackstopListener.class, this::addListener);
    }

    private <A extends Annotation> void find(Class<A> kind, BiConsumer<A, BeanMethod> add) {
        for (String name : beans.getBeanNamesForType(Object.class)) {
            Class<?> target =
                    ScopedProxyUtils.isScopedTarget(name) ? null : AutoProxyUtils.determineTargetClass(beans, name);
            if (target == null
                    || target.getName().startsWith("org.springframework.")
                    || !AnnotationUtils.isCandidateClass(target, kind)) {
                continue;
            }
            Class<?> type = ClassUtils.getUserClass(target);
            MethodIntrospector.MetadataLookup<A> lookup =
                    method -> AnnotatedElementUtils.findMergedAnnotation(method, kind);
            MethodIntrospector.selectMethods(type, lookup).forEach((method, annotation) -> {
                Object bean = beans.getBean(name);
                try {
                    Assert.isTrue(
                            !AopUtils.isCglibProxy(bean) || !Modifier.isFinal(method.getModifiers()),
                            "Spring's proxy cannot call a final method; remove \"final\"");
                    Method invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
                    ReflectionUtils.makeAccessible(invocable);
                    add.accept(annotation, new BeanMethod(bean, type, method, invocable));
                } catch (IllegalArgumentException | IllegalStateException e) {
                    throw new BackstopException("@" + kind.getSimpleName() + " on "
                            + ClassUtils.getQualifiedMethodName(method, type) + ": " + e.getMessage());
                }
            });
        }
    }

    private void addLoader(BackstopLoader annotation, BeanMethod m) {
        Assert.isTrue(
                m.takes(List.class) && m.parameter().resolveGeneric(0) == String.class && m.returnsStrings(Map.class),
                "declare it as Map<String, YourBody> load(List<String> keys)");
        requireFirst(loaders.put(topic(annotation.value()), m));
    }

    private void addKeyList(BackstopKeys annotation, BeanMethod m) {
        Assert.isTrue(
                m.takes(Instant.class, Instant.class) && m.returnsStrings(Collection.class),
                "declare it as List<String> keys(Instant since, Instant until)");
        String topic = topic(annotation.value());
        Assert.isTrue(
                loaders.containsKey(topic), "the listed keys cannot be resent; add a @BackstopLoader for " + topic);
        requireFirst(keyLists.put(topic, m));
    }

    private void addListener(BackstopListener annotation, BeanMethod m) {
        Assert.isTrue(
                m.takes(Delivery.class)
                        && m.parameter().resolveGeneric(0) != null
                        && m.method().getReturnType() == void.class,
                "declare it as void on(Delivery<YourBody> delivery)");
        Assert.isTrue(
                !AnnotatedElementUtils.hasAnnotation(m.method(), Async.class)
                        && !AnnotatedElementUtils.hasAnnotation(m.type(), Async.class),
                "with @Async a message would count as handled before it is; remove @Async and set concurrency");
        Assert.isTrue(
                annotation.concurrency() >= 0 && annotation.concurrency() <= BackstopProperties.MAX_CONCURRENCY,
                "set concurrency to at most " + BackstopProperties.MAX_CONCURRENCY);
        String topic = topic(annotation.topic());
        String group = beans.resolveEmbeddedValue(annotation.group());
        Wire.checkGroup(group);
        Type body = GenericTypeResolver.resolveType(m.parameter().getGeneric(0).getType(), m.type());
        var subscription = new Subscription(topic, group, annotation.inbox(), annotation.concurrency(), body, m);
        Subscription other = subscriptions.put(Wire.queue(topic, group), subscription);
        requireFirst(other == null ? null : other.target());
    }

    private String topic(String value) {
        String topic = beans.resolveEmbeddedValue(value);
        Wire.checkTopic(topic);
        return topic;
    }

    private static void requireFirst(BeanMethod other) {
        Assert.isNull(other, () -> other.name() + " has the same annotation; remove one of them");
    }
}
