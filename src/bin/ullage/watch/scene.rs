//! A made-up group, for the tests of what is concluded from its statuses.

use std::time::Duration;

use ullage::{GroupStatus, MemberStatus, MemberTopic, QueueStatus};

use super::Watch;

/// Members `m0`, `m1` and so on, who take turns at the queues of the topic `T`.
pub fn group(members: usize, queues: usize) -> GroupStatus {
    let mut status = GroupStatus::default();
    status.time_ms = 1_800_000_000_000;
    status.complete = true;
    for place in 0..members {
        let (mut member, mut topic) = (MemberStatus::default(), MemberTopic::default());
        topic.topic = "T".into();
        topic.filter = "*".into();
        member.id = format!("m{place}");
        member.connections = 1;
        member.topics = vec![topic];
        status.members.push(member);
    }
    for id in 0..queues {
        let mut queue = QueueStatus::default();
        queue.topic = "T".into();
        queue.broker = "a".into();
        queue.queue = id as i32;
        queue.owners.extend(id.checked_rem(members).map(|place| format!("m{place}")));
        status.queues.push(queue);
    }
    status
}

/// The same group with every member popping.
pub fn popping(mut status: GroupStatus) -> GroupStatus {
    status.pop = true;
    status.members.iter_mut().for_each(|member| member.topics[0].pop = true);
    for queue in &mut status.queues {
        queue.pop = true;
        queue.owners.clear();
    }
    status
}

/// Three samples 5 s apart. `rates` gives the messages that arrive in a queue and are finished there each second.
pub fn watch(first: GroupStatus, rates: impl Fn(i32) -> (i64, i64)) -> Watch {
    let mut watch = Watch::new(Duration::MAX, first);
    for _ in 0..2 {
        let mut next = watch.last().clone();
        next.time_ms += 5000;
        for queue in &mut next.queues {
            queue.max_offset += 5 * rates(queue.queue).0;
            queue.committed_offset += 5 * rates(queue.queue).1;
        }
        watch.push(next);
    }
    watch
}
