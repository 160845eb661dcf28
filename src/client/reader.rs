//! The reader's handle.

use std::time::Duration;

use super::admin::{Admin, no_such_queue};
use super::consumer::{Batch, Consumer};
use crate::config::{Config, Model, Role};
use crate::consumer::{Outcome, Position, Scope, Stretch};
use crate::error::{Error, ErrorCode, Result};
use crate::events::Event;
use crate::queue::Queue;
use crate::system::Descriptor;
use crate::wire::filter::Filter;

/// Options that only make sense in a group. A reader may well be given a member's settings.
const GROUP_OPTIONS: [(&str, &str); 6] = [
    ("from", "first"),
    ("ordering", "none"),
    ("trace", "false"),
    ("confirm_assign", "false"),
    ("confirm_revoke", "false"),
    ("leave_when_stalled_ms", "0"),
];

/// Reads queues without a group. It registers nowhere, commits nothing and leaves nothing on the brokers.
///
/// It has a [`Consumer`]'s memory budget, filters, rates and pipelined pulls. Each queue's messages come in order, and
/// need no settling. Every method may be called from any thread.
///
/// ```no_run
/// # use std::time::Duration;
/// # use ullage::{Config, Position, Reader, Scope};
/// let reader = Reader::new(Config::new().set("name_servers", "127.0.0.1:9876")?)?;
/// reader.read(Scope::Topic("orders"), "*", Position::First, Some(Position::Last))?;
/// while !reader.is_at_end()? {
///     for message in reader.poll(Duration::from_secs(1))? {
///         println!("{} at {}", message.queue(), message.offset());
///     }
/// }
/// # Ok::<(), ullage::Error>(())
/// ```
pub struct Reader {
    consumer: Consumer,
    /// For the calls that wait for an answer.
    admin: Admin,
    group: String,
}

impl Reader {
    /// Needs the option `name_servers`, and takes no notice of `group`. `batch_size` is 32 unless it is set.
    pub fn new(config: &Config) -> Result<Reader> {
        let mut config = config.for_role(Some(Role::Consumer))?;
        let (admin, group) = (Admin::new(&config)?, config.options.reader_group.clone());
        for (name, value) in GROUP_OPTIONS.into_iter().chain([("group", &*group)]) {
            config.set(name, value)?;
        }
        if !config.was_given("batch_size") {
            config.set("batch_size", "32")?;
        }
        config.options.model = Model::Reader;
        Ok(Reader { consumer: Consumer::new(&config)?, admin, group })
    }

    /// A topic's queues that can be read, sorted.
    pub fn queues(&self, topic: &str) -> Result<Vec<Queue>> {
        self.admin
            .readable_queues(topic)
            .map_err(|error| error.during(format_args!("list the queues of {topic}")))
    }

    /// The offset of a queue's oldest message, of its first message at or after a time, or of the next that it will get.
    pub fn offset(&self, queue: &Queue, position: Position) -> Result<i64> {
        let offset = self.admin.offset_at(&self.group, queue, position);
        offset.map_err(|error| error.during(format_args!("find an offset in {queue}")))
    }

    /// Begins to read a topic or one queue `from` a position, in place of any earlier reading there. It stops before
    /// `until`, and with none follows what comes. `tags` is `*` or tags joined by `||`, and holds for the whole topic.
    ///
    /// It asks a name server, and fails if there is no such topic or queue.
    pub fn read(&self, scope: Scope<'_>, tags: &str, from: Position, until: Option<Position>) -> Result<()> {
        self.read_filtered(scope, Filter::tags(tags)?, Stretch { from, until })
    }

    /// The same with an SQL92 filter on properties. If the broker refuses the filter, that is an event.
    pub fn read_sql(
        &self,
        scope: Scope<'_>,
        expression: &str,
        from: Position,
        until: Option<Position>,
    ) -> Result<()> {
        self.read_filtered(scope, Filter::sql(expression)?, Stretch { from, until })
    }

    fn read_filtered(&self, scope: Scope<'_>, filter: Filter, stretch: Stretch) -> Result<()> {
        let (topic, queue) = match scope {
            Scope::Topic(topic) => (topic, None),
            Scope::Queue(queue) => (&*queue.topic, Some(queue)),
            Scope::All => {
                return Err(Error::new(ErrorCode::InvalidArgument, "a reader reads a topic or a queue"));
            }
        };
        stretch.until.into_iter().chain([stretch.from]).try_for_each(Position::check)?;
        let queues = self.queues(topic)?;
        match queue {
            Some(queue) if !queues.contains(queue) => return Err(no_such_queue(queue)),
            None if queues.is_empty() => {
                return Err(Error::new(
                    ErrorCode::PermissionDenied,
                    format!("{topic} has no queue that can be read"),
                ));
            }
            _ => {}
        }
        self.consumer.read(topic, queue, filter, stretch)
    }

    /// Waits for up to `batch_size` messages. The batch is empty if the time is up, or the reader [is at its
    /// end](Reader::is_at_end). Messages count against the memory budget until they are dropped.
    pub fn poll(&self, timeout: Duration) -> Result<Batch> {
        let batch = self.consumer.poll(timeout)?;
        // A close at this moment must not cost the caller the batch.
        let _ = self.consumer.settle_batch(&batch, Outcome::Ack);
        Ok(batch)
    }

    /// Whether every reading has an end, and all before it has been polled.
    pub fn is_at_end(&self) -> Result<bool> {
        self.consumer.is_at_end()
    }

    /// Waits for an event. Failures that the reader keeps retrying, such as a broker that is down, come this way.
    pub fn poll_event(&self, timeout: Duration) -> Result<Option<Event>> {
        self.consumer.poll_event(timeout)
    }

    /// A descriptor that is readable while `poll` or `poll_event` may have something, at the end, and after a close.
    /// Do not read or close it.
    pub fn readiness_descriptor(&self) -> Result<Descriptor> {
        self.consumer.readiness_descriptor()
    }

    /// Sets a live option. A value that is refused leaves the old one.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        self.consumer.set(name, value)?;
        self.admin.set(name, value)
    }

    /// The same JSON as [`Consumer::stats`].
    pub fn stats(&self) -> Result<String> {
        self.consumer.stats()
    }

    /// Ends all reading and the connections. Calls that are waiting fail with [`ErrorCode::Closed`].
    pub fn close(&self, timeout: Duration) -> Result<()> {
        // Nothing is delivered again, whatever was left.
        let closed = self.consumer.close(timeout).or_else(|error| match error.code() {
            ErrorCode::DrainTimeout => Ok(()),
            _ => Err(error),
        });
        self.admin.close(timeout).and(closed)
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Reader").finish_non_exhaustive()
    }
}
