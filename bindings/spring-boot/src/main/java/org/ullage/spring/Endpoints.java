package org.ullage.spring;

import java.lang.reflect.Method;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.util.ClassUtils;

/** Finds the listeners among the beans. It goes by their types, so that lazy ones are found too. */
final class Endpoints {
    private static final Log LOG = LogFactory.getLog(Endpoints.class);

    private Endpoints() {}

    /** By their groups. */
    static Map<String, Endpoint> find(ConfigurableListableBeanFactory beans, Settings settings, Payloads payloads) {
        Map<String, Endpoint> found = new LinkedHashMap<>();
        for (String name : beans.getBeanNamesForType(Object.class)) {
            if (ScopedProxyUtils.isScopedTarget(name) || listenersOf(typeOf(beans, name)).isEmpty()) {
                continue;
            }
            Object bean = beans.getBean(name);
            Class<?> type = ClassUtils.getUserClass(AopProxyUtils.ultimateTargetClass(bean));
            listenersOf(type).forEach((method, listener) -> {
                try {
                    add(found, new Endpoint(bean, type, method, listener, settings, payloads));
                } catch (IllegalArgumentException e) {
                    throw new IllegalStateException(Endpoint.nameOf(type, method) + ": " + e.getMessage(), e);
                }
            });
        }
        settings.ofOtherGroups(found.keySet()).forEach(key -> LOG.warn(key + " is for a group that has no listener"));
        found.values().removeIf(endpoint -> endpoint.topics.isEmpty());
        return found;
    }

    private static void add(Map<String, Endpoint> found, Endpoint endpoint) {
        Endpoint other = found.get(endpoint.group);
        if (other == null || other.topics.isEmpty()) {
            found.put(endpoint.group, endpoint);
        } else if (!endpoint.topics.isEmpty()) {
            throw new IllegalArgumentException("its group " + endpoint.group + " is also that of " + other.name
                    + "; a group's members must subscribe alike, so use two groups, or one listener for all topics");
        }
    }

    private static Class<?> typeOf(ConfigurableListableBeanFactory beans, String name) {
        String target = ScopedProxyUtils.getTargetBeanName(name);
        return AutoProxyUtils.determineTargetClass(beans, beans.containsBean(target) ? target : name);
    }

    private static Map<Method, UllageListener> listenersOf(Class<?> type) {
        if (type == null || !AnnotationUtils.isCandidateClass(type, UllageListener.class)) {
            return Collections.emptyMap();
        }
        try {
            return MethodIntrospector.selectMethods(type, (MethodIntrospector.MetadataLookup<UllageListener>) method ->
                    AnnotatedElementUtils.findMergedAnnotation(method, UllageListener.class));
        } catch (IllegalStateException | LinkageError e) {
            // Libraries have beans whose methods name classes of optional dependencies.
            LOG.debug("could not look for listeners in " + type.getName(), e);
            return Collections.emptyMap();
        }
    }
}
