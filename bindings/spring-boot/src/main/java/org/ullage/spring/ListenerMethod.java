package org.ullage.spring;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.GenericTypeResolver;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.Assert;
import org.springframework.util.ReflectionUtils;
import org.ullage.Message;
import org.ullage.Outcome;

/** A method with {@link UllageListener}: what it takes and returns, and how it is called. */
final class ListenerMethod {
    private final Object bean;
    /** That of the bean's proxy if it has one, so that {@code @Transactional} and the like apply. */
    private final Method invocable;
    private final Payloads payloads;
    /** For a batch, the types of the lists' elements. */
    private final List<Type> parameters = new ArrayList<>();
    private final boolean returnsOutcome;

    ListenerMethod(Object bean, Class<?> beanClass, Method method, boolean takesBatches, boolean replies,
            Payloads payloads) {
        this.bean = bean;
        this.payloads = payloads;
        invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
        ReflectionUtils.makeAccessible(invocable);
        Assert.isTrue(!(AopUtils.isCglibProxy(bean) && Modifier.isFinal(method.getModifiers())),
                "it must not be final, since its bean's proxy could not pass the call on");
        for (Type declared : method.getGenericParameterTypes()) {
            Type type = GenericTypeResolver.resolveType(declared, beanClass);
            parameters.add(takesBatches ? elementOf(type) : type);
        }
        returnsOutcome = method.getReturnType() == Outcome.class;
        checkParameters();
        checkEndsWithItsWork(beanClass, method);
        boolean returnsReply = !returnsOutcome && method.getReturnType() != void.class;
        Assert.isTrue(replies || !returnsReply, "it must return void or an Outcome, unless it has replies = true");
        Assert.isTrue(!replies || (returnsReply && !takesBatches),
                "to reply, it must take one message and return a payload");
    }

    private static Type elementOf(Type list) {
        Assert.isTrue(list instanceof ParameterizedType && ((ParameterizedType) list).getRawType() == List.class,
                "with a batchSize, each parameter must be a List<T>");
        return ((ParameterizedType) list).getActualTypeArguments()[0];
    }

    private void checkParameters() {
        Type[] ofPayloads = parameters.stream().filter(type -> type != Message.class).toArray(Type[]::new);
        Assert.isTrue(!parameters.isEmpty() && ofPayloads.length <= 1, "it must take a payload, a Message, or both");
        for (Type type : ofPayloads) {
            ResolvableType payload = ResolvableType.forType(type);
            Assert.isTrue(!Payloads.isEnvelope(payload.toClass()),
                    "it must take org.ullage.Message in place of " + type);
            Assert.isTrue(payload.asCollection().resolveGeneric() != Message.class,
                    "to take batches it needs a batchSize");
        }
    }

    private static void checkEndsWithItsWork(Class<?> beanClass, Method method) {
        Class<?> returned = method.getReturnType();
        boolean endsEarly = Future.class.isAssignableFrom(returned) || CompletionStage.class.isAssignableFrom(returned)
                || ReactiveAdapterRegistry.getSharedInstance().getAdapter(returned) != null
                || AnnotatedElementUtils.hasAnnotation(method, Async.class)
                || AnnotatedElementUtils.hasAnnotation(beanClass, Async.class);
        Assert.isTrue(!endsEarly, "it is asynchronous, so messages would be acknowledged before their work is done");
    }

    /** A message as each parameter takes it. */
    Object[] read(Message message) {
        return parameters.stream().map(type -> payloads.read(message, type)).toArray();
    }

    /** Takes what {@link #read} gave for each message. */
    Outcome callWithBatch(List<Object[]> rows) throws Exception {
        Object[] lists = new Object[parameters.size()];
        Arrays.setAll(lists, parameter -> {
            List<Object> list = new ArrayList<>();
            rows.forEach(row -> list.add(row[parameter]));
            return list;
        });
        return outcomeOf(call(lists));
    }

    Object call(Object[] arguments) throws Exception {
        try {
            return invocable.invoke(bean, arguments);
        } catch (InvocationTargetException e) {
            ReflectionUtils.rethrowException(e.getCause());
            throw e;
        }
    }

    Outcome outcomeOf(Object returned) {
        return returnsOutcome ? (Outcome) Objects.requireNonNull(returned, "the listener returned null") : Outcome.ACK;
    }
}
