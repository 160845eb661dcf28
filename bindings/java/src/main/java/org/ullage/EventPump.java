package org.ullage;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.LongBinaryOperator;
import org.ullage.Log.Level;

/** Logs a client's events, passes them to the application, and answers them. */
final class EventPump extends Pump {
    private final LongBinaryOperator poll;
    private final java.util.function.Consumer<Event> listener;
    private final Allocator allocator;

    private EventPump(LongBinaryOperator poll, java.util.function.Consumer<Event> listener, Allocator allocator) {
        this.poll = poll;
        this.listener = listener;
        this.allocator = allocator;
    }

    /** Either may be null. */
    static EventPump ofConsumer(java.util.function.Consumer<Event> listener, Allocator allocator) {
        return new EventPump(Native::consumerPollEvent, listener, allocator);
    }

    /** The listener may be null. None of a producer's events needs an answer. */
    static EventPump ofProducer(java.util.function.Consumer<Event> listener) {
        return new EventPump(Native::producerPollEvent, listener, null);
    }

    /** The same holds for a reader. */
    static EventPump ofReader(java.util.function.Consumer<Event> listener) {
        return new EventPump(Native::readerPollEvent, listener, null);
    }

    @Override
    void pump(long client) {
        long event = poll.applyAsLong(client, Threads.LONG_WAIT_MS);
        if (event == 0) {
            return;
        }
        try {
            int kind = Native.eventKind(event);
            if (kind == Abi.EVENT_ALLOCATE) {
                if (!allocate(event)) {
                    return;
                }
            } else if (!announce(new Event(event)) && kind == Abi.EVENT_ASSIGNED) {
                // The application has not said where the queues start, so the core asks again.
                return;
            }
            if (Native.eventNeedsAnswer(event)) {
                answer(client, event);
            }
        } finally {
            Native.eventFree(event);
        }
    }

    private static void answer(long consumer, long event) {
        try {
            Native.consumerAnswer(consumer, event);
        } catch (UllageException e) {
            // If a fault refuses the answer, the event that reports the fault is yet to be passed on.
            if (e.code() != ErrorCode.INTERNAL) {
                throw e;
            }
        }
    }

    /** Returns false if the listener fails. */
    private boolean announce(Event event) {
        Log.write(event.kind().level, event.text(), null);
        try {
            if (listener != null) {
                listener.accept(event);
            }
            return true;
        } catch (Throwable e) {
            Log.write(Level.WARNING, "the event listener failed", e);
            return false;
        }
    }

    private boolean allocate(long event) {
        List<MessageQueue> queues = MessageQueue.decodeList(Native.eventQueues(event));
        List<String> members = Text.decodeList(Native.eventMembers(event));
        Map<MessageQueue, Integer> indexes = new HashMap<>();
        for (int index = 0; index < queues.size(); index++) {
            indexes.put(queues.get(index), index);
        }
        try {
            int[] share = allocator.allocate(queues, members, Native.eventOwnPosition(event)).stream()
                    .mapToInt(queue -> {
                        if (!indexes.containsKey(queue)) {
                            throw UllageException.invalid(queue + " is not among the queues to divide");
                        }
                        return indexes.get(queue);
                    })
                    .toArray();
            Native.eventChoose(event, share);
            return true;
        } catch (Throwable e) {
            Log.write(Level.WARNING, "the allocator failed", e);
            return false;
        }
    }
}
