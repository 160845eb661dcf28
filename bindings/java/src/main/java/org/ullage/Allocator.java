package org.ullage;

import java.util.Collection;
import java.util.List;

/** Divides a topic's queues among a group. Every member runs it, and their shares must fit together. */
@FunctionalInterface
public interface Allocator {
    /**
     * Chooses this member's share. If it throws, that is logged, and it is asked again later.
     *
     * @param queues all of the topic's, sorted
     * @param members the group's client ids, sorted
     * @param ownPosition the index of this member among them
     * @return some of {@code queues}
     */
    Collection<MessageQueue> allocate(List<MessageQueue> queues, List<String> members, int ownPosition);
}
