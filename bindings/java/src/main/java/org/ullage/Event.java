package org.ullage;

import java.util.List;
import java.util.Optional;
import org.ullage.Log.Level;

/** Something that happened to a consumer, a reader or a producer. A producer's are errors and log lines. */
public final class Event {
    /** The kind of an event. Later releases add more. */
    public enum Kind {
        /**
         * The member now reads these queues. With {@code confirm_assign} they wait until the listener returns, so it
         * can seek them first; if it throws, the event comes again.
         */
        ASSIGNED(Level.INFO),
        /** These queues are drained. They are committed and handed over once the listener returns. */
        REVOKED(Level.INFO),
        /** These queues are gone without a last commit, and results for their messages are ignored. */
        LOST(Level.WARNING),
        /** A limit holds a queue back. */
        THROTTLED(Level.DEBUG),
        /**
         * Something failed. The client goes on, and retries what can be retried. Only with
         * {@link ErrorCode#INTERNAL} has it stopped for good; that event is its last.
         */
        ERROR(Level.WARNING),
        /** A line for the log. */
        LOG(Level.INFO);

        final Level level;

        Kind(Level level) {
            this.level = level;
        }

        static Kind of(int number) {
            switch (number) {
                case Abi.EVENT_ASSIGNED: return ASSIGNED;
                case Abi.EVENT_REVOKED: return REVOKED;
                case Abi.EVENT_LOST: return LOST;
                case Abi.EVENT_THROTTLED: return THROTTLED;
                case Abi.EVENT_ERROR: return ERROR;
                default: return LOG;
            }
        }
    }

    private final Kind kind;
    private final String text;
    private final UllageException error;
    private final List<MessageQueue> queues;

    Event(long event) {
        kind = Kind.of(Native.eventKind(event));
        text = Text.decode(Native.eventText(event));
        error = Native.eventError(event);
        queues = MessageQueue.decodeList(Native.eventQueues(event));
    }

    /** What kind of thing happened. */
    public Kind kind() {
        return kind;
    }

    /** The event in words, on one line. */
    public String text() {
        return text;
    }

    /** The failure, for {@link Kind#ERROR}. */
    public Optional<UllageException> error() {
        return Optional.ofNullable(error);
    }

    /** The queues concerned, if any. */
    public List<MessageQueue> queues() {
        return queues;
    }

    @Override
    public String toString() {
        return kind + ": " + text;
    }
}
