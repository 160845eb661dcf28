package org.ullage.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.Assert;
import org.ullage.Consumer;
import org.ullage.Message;
import org.ullage.Outcome;
import org.ullage.Producer;

/** One {@link UllageListener} with its placeholders filled in. It feeds the method from a consumer. */
final class Endpoint {
    private static final Log LOG = LogFactory.getLog(Endpoint.class);

    /** Of the method, for errors. */
    final String name;
    final String group;
    /** Those that are not turned off. */
    final List<String> topics;
    final Map<String, String> options = new LinkedHashMap<>();
    private final String tags;
    private final String sql;
    private final boolean takesBatches;
    private final boolean replies;
    private final ListenerMethod method;
    private final Payloads payloads;

    Endpoint(Object bean, Class<?> beanClass, Method annotated, UllageListener listener, Settings settings,
            Payloads payloads) {
        this.payloads = payloads;
        name = nameOf(beanClass, annotated);
        group = settings.resolve(listener.group());
        Assert.notEmpty(listener.topic(), "it needs a topic");
        topics = Arrays.stream(listener.topic()).map(settings::resolve)
                .filter(topic -> settings.isEnabled(group, topic))
                .collect(Collectors.toList());
        tags = settings.resolve(listener.tags());
        sql = settings.resolve(listener.sql());
        Assert.isTrue(tags.isEmpty() || sql.isEmpty(), "it may have tags or sql, and not both");
        for (String option : listener.options()) {
            String[] pair = settings.resolveValue("its option " + option.split("[=:]", 2)[0].trim(), option)
                    .split("=", 2);
            Assert.isTrue(pair.length == 2, "each of its options must be name=value");
            options.put(pair[0].trim(), pair[1]);
        }
        putUnlessEmpty("ordering", settings.resolve(listener.ordering()));
        putUnlessEmpty("concurrency", settings.resolve(listener.concurrency()));
        putUnlessEmpty("batch_size", settings.resolve(listener.batchSize()));
        takesBatches = !listener.batchSize().isEmpty();
        replies = listener.replies();
        method = new ListenerMethod(bean, beanClass, annotated, takesBatches, replies, payloads);
    }

    static String nameOf(Class<?> beanClass, Method method) {
        return "the listener " + beanClass.getName() + "." + method.getName();
    }

    private void putUnlessEmpty(String option, String value) {
        if (!value.isEmpty()) {
            options.put(option, value);
        }
    }

    /** The producer is for replies. */
    void start(Consumer consumer, Producer producer) {
        if (!takesBatches) {
            consumer.start(message -> handle(message, producer));
        } else if (consumer.get("ordering").equalsIgnoreCase("none")) {
            consumer.startBatches(batch -> handleReadable(batch, consumer));
        } else {
            consumer.startBatches(batch -> handleUntilUnreadable(batch, consumer));
        }
        for (String topic : topics) {
            if (sql.isEmpty()) {
                consumer.subscribe(topic, tags.isEmpty() ? "*" : tags);
            } else {
                consumer.subscribeSql(topic, sql);
            }
        }
    }

    private Outcome handle(Message message, Producer producer) throws Exception {
        Object returned = method.call(method.read(message));
        if (replies && returned != null) {
            try {
                producer.reply(message, payloads.write(returned));
            } catch (RuntimeException e) {
                // A retry would do the work again, for a requester that has given up by then.
                LOG.warn(name + " could not reply to " + message, e);
            }
        }
        return method.outcomeOf(returned);
    }

    /** A message that cannot be read is retried alone, so that it takes no other to the dead letters. */
    private Outcome handleReadable(List<Message> batch, Consumer consumer) throws Exception {
        List<Object[]> rows = new ArrayList<>();
        for (Message message : batch) {
            try {
                rows.add(method.read(message));
            } catch (IllegalArgumentException e) {
                retryUnreadable(message, consumer, e);
            }
        }
        return rows.isEmpty() ? Outcome.RELEASE : method.callWithBatch(rows);
    }

    /** In order, nothing may pass such a message. It comes again at the head of a batch, and fails there. */
    private Outcome handleUntilUnreadable(List<Message> batch, Consumer consumer) throws Exception {
        List<Object[]> rows = new ArrayList<>();
        for (Message message : batch) {
            try {
                rows.add(method.read(message));
            } catch (IllegalArgumentException e) {
                if (rows.isEmpty()) {
                    retryUnreadable(message, consumer, e);
                } else {
                    consumer.settle(batch.subList(0, rows.size()), method.callWithBatch(rows));
                }
                return Outcome.RELEASE;
            }
        }
        return method.callWithBatch(rows);
    }

    private void retryUnreadable(Message message, Consumer consumer, Exception cause) {
        LOG.warn(name + " cannot take " + message + ", which counts as a failed attempt", cause);
        consumer.settle(message, Outcome.RETRY);
    }
}
