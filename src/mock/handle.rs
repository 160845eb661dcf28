//! The handle of a running mock cluster.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use mio::{Poll, Waker};

use super::MockBuilder;
use super::logic::{Cluster, Damage, Fault, Layout, Settings, StoredMessage, TopicConfig};
use super::server::{self, Server, io_failure};
use crate::error::{Error, ErrorCode, Result};
use crate::queue::Queue;
use crate::runtime::spawn_quiet;
use crate::time::Time;

/// Name servers and brokers in memory, served on 127.0.0.1 by one thread. Dropping it stops them.
///
/// A node is named `name-server-1`, `broker-a` or `broker-a-slave`. A request is named by its RocketMQ
/// code, such as 310 for a send, 11 for a pull, 15 for a commit, 34 for a heartbeat and 105 for a route.
pub struct MockCluster {
    server: Arc<Mutex<Server>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
    name_servers: String,
    process: u32,
}

impl MockCluster {
    /// Describes a cluster: by default one name server and one broker that behave as 5.x.
    pub fn builder() -> MockBuilder {
        MockBuilder::default()
    }

    pub(super) fn start(port: u16, layout: Layout, settings: Settings) -> Result<MockCluster> {
        let poll = Poll::new().map_err(io_failure("create a poller"))?;
        let waker = Waker::new(poll.registry(), server::WAKER).map_err(io_failure("create a waker"))?;
        let server = Server::bind(&poll, port, layout, settings)?;
        let name_servers = server.cluster.name_servers();
        let server = Arc::new(Mutex::new(server));
        let served = Arc::clone(&server);
        let thread = spawn_quiet("ullage-mock", move || server::run(poll, &served))
            .map_err(io_failure("start a thread"))?;
        let process = std::process::id();
        Ok(MockCluster { server, waker, thread: Some(thread), name_servers, process })
    }

    /// The value for a client's `name_servers` option.
    pub fn name_servers(&self) -> &str {
        &self.name_servers
    }

    /// Creates or resizes a topic, with `queues` queues (1 to 1024) on every broker.
    pub fn create_topic(&self, topic: &str, queues: u32) -> Result<()> {
        self.control(|cluster, _| cluster.create_topic(topic, queues))
    }

    /// Deletes a topic with its messages and offsets.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.control(|cluster, _| cluster.delete_topic(topic))
    }

    /// Ends a node as a crash would. A broker leaves the routes and forgets its members and locks, but
    /// keeps messages and offsets.
    pub fn stop_node(&self, node: &str) -> Result<()> {
        self.serve(|server, _| server.stop_node(node))
    }

    /// Makes a node answer nothing, while its connections stay open and it stays in the routes.
    pub fn freeze_node(&self, node: &str) -> Result<()> {
        self.control(|cluster, now| cluster.freeze(node, now))
    }

    /// Brings back a stopped or frozen node, at the same address.
    pub fn start_node(&self, node: &str) -> Result<()> {
        self.serve(|server, now| server.start_node(node, now))
    }

    /// Closes every connection to a node, which goes on running.
    pub fn cut_connections(&self, node: &str) -> Result<()> {
        self.control(|cluster, _| cluster.cut_connections(node))
    }

    /// Answers the node's next `count` requests of a code with the code `response`, without running them.
    ///
    /// The three codes of a send (10, 310 and 320) count as one. A send that is answered with 10, 11 or 12
    /// is stored, as on a real broker.
    pub fn fail_next(&self, node: &str, request: i32, count: u32, response: i32, remark: &str) -> Result<()> {
        self.script(node, request, count, Fault::Fail { code: response, remark: remark.into() })
    }

    /// Runs the node's next `count` requests of a code, and holds back each reply for `delay`.
    pub fn delay_next(&self, node: &str, request: i32, count: u32, delay: Duration) -> Result<()> {
        self.script(node, request, count, Fault::Delay(delay))
    }

    /// Cancels the failures and delays that still wait for a request, on every node.
    pub fn clear_faults(&self) -> Result<()> {
        self.control(|cluster, _| {
            cluster.clear_faults();
            Ok(())
        })
    }

    /// Has every running master check its open transactions now, however young. By itself it does so every 30 s, for
    /// those older than 6 s. It gives up on one after 15 checks.
    pub fn check_transactions(&self) -> Result<()> {
        self.control(|cluster, now| {
            cluster.check_transactions(Duration::ZERO, now);
            Ok(())
        })
    }

    /// How many messages the brokers hold for a topic, which may be a group's `%DLQ%` or `%RETRY%` topic.
    /// A topic that does not exist has none, and a delayed message counts once it is due.
    pub fn message_count(&self, topic: &str) -> Result<u64> {
        self.control(|cluster, _| Ok(cluster.message_count(topic)))
    }

    /// The offset that a group has committed on a queue's master, if any.
    pub fn committed_offset(&self, group: &str, queue: &Queue) -> Result<Option<i64>> {
        self.control(|cluster, _| cluster.committed_offset(group, queue))
    }

    pub(crate) fn records(&self, topic: &str) -> Result<Vec<(Queue, Box<[u8]>)>> {
        self.control(|cluster, _| Ok(cluster.records(topic)))
    }

    fn control<T>(&self, act: impl FnOnce(&mut Cluster, Time) -> Result<T>) -> Result<T> {
        self.serve(|server, now| act(&mut server.cluster, now))
    }

    fn serve<T>(&self, act: impl FnOnce(&mut Server, Time) -> Result<T>) -> Result<T> {
        if self.process != std::process::id() {
            return Err(Error::new(ErrorCode::Forked, "the mock cluster belongs to the parent process"));
        }
        let running = self.server.lock().ok().filter(|server| !server.finished);
        let mut server =
            running.ok_or_else(|| Error::new(ErrorCode::Internal, "the mock cluster's thread has ended"))?;
        let now = server.now();
        let result = act(&mut server, now);
        server.pump();
        self.waker.wake().map_err(io_failure("wake its thread"))?;
        result
    }
}

/// For this project's own tests. None of it is promised to stay.
#[doc(hidden)]
impl MockCluster {
    pub fn script(&self, node: &str, request: i32, count: u32, fault: Fault) -> Result<()> {
        self.control(|cluster, _| cluster.script(node, request, count, fault))
    }

    /// Starts a master that has no topics yet.
    pub fn add_broker(&self, name: &str) -> Result<()> {
        self.serve(|server, _| server.add_broker(name))
    }

    /// Creates or changes a topic on one broker. `perm` is 2 to write plus 4 to read.
    pub fn set_topic(&self, broker: &str, topic: &str, read: i32, write: i32, perm: i32) -> Result<()> {
        self.control(|cluster, _| cluster.set_topic(broker, topic, TopicConfig { read, write, perm }))
    }

    /// Deals `queues` queues out among the brokers.
    pub fn create_static_topic(&self, topic: &str, queues: u32) -> Result<()> {
        self.control(|cluster, _| cluster.create_static_topic(topic, queues))
    }

    pub fn move_static_queue(&self, topic: &str, id: i32, to: &str) -> Result<()> {
        self.control(|cluster, _| cluster.move_static_queue(topic, id, to))
    }

    /// Makes a broker answer pulls as from disk: at most 8 messages or 64 KiB, and a slave suggested.
    pub fn set_from_disk(&self, broker: &str, from_disk: bool) -> Result<()> {
        self.control(|cluster, _| cluster.set_from_disk(broker, from_disk))
    }

    /// Stores a message without a producer, and returns its offset.
    pub fn append(&self, queue: &Queue, body: &[u8], properties: &[(&str, &str)]) -> Result<i64> {
        self.control(|cluster, now| cluster.append(queue, body, properties, now))
    }

    pub fn expire(&self, queue: &Queue, below: i64) -> Result<()> {
        self.control(|cluster, _| cluster.expire(queue, below))
    }

    pub fn lose_newest(&self, queue: &Queue, from: i64) -> Result<()> {
        self.control(|cluster, _| cluster.lose_newest(queue, from))
    }

    pub fn corrupt(&self, queue: &Queue, offset: i64, damage: Damage) -> Result<()> {
        self.control(|cluster, _| cluster.corrupt(queue, offset, damage))
    }

    pub fn messages(&self, topic: &str) -> Result<Vec<StoredMessage>> {
        self.control(|cluster, _| Ok(cluster.messages(topic)))
    }

    pub fn hidden_count(&self, group: &str) -> Result<usize> {
        self.control(|cluster, _| Ok(cluster.hidden_count(group)))
    }

    pub fn members(&self, node: &str, group: &str) -> Result<Vec<String>> {
        self.control(|cluster, _| cluster.members(node, group))
    }

    pub fn lock_holders(&self, node: &str, group: &str) -> Result<Vec<(Queue, String)>> {
        self.control(|cluster, now| cluster.lock_holders(node, group, now))
    }

    pub fn request_count(&self, node: &str, request: i32) -> Result<u64> {
        self.control(|cluster, _| cluster.request_count(node, request))
    }

    pub fn address(&self, node: &str) -> Result<String> {
        self.control(|cluster, _| Ok(cluster.address(cluster.node(node)?).to_string()))
    }
}

impl fmt::Debug for MockCluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("MockCluster").field("name_servers", &self.name_servers).finish_non_exhaustive()
    }
}

impl Drop for MockCluster {
    fn drop(&mut self) {
        let told = self.serve(|server, _| {
            server.finished = true;
            Ok(())
        });
        match (told, self.thread.take()) {
            (Ok(()), Some(thread)) => drop(thread.join()),
            // A forked child has no such thread to join or detach.
            (_, thread) if self.process != std::process::id() => std::mem::forget(thread),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;
    use crate::mock::logic::requests::{Pull, Wire, create_topic, records, send, send_batch};

    #[test]
    fn a_restarted_broker_has_its_address_and_messages_and_a_dropped_cluster_is_gone() {
        let cluster = MockCluster::builder().start().unwrap();
        cluster.create_topic("T", 1).unwrap();
        let address = cluster.address("broker-a").unwrap();
        let mut wire = Wire::connect(&address);
        assert_eq!(wire.call(send("T", 0, "", &vec![7; 4 << 20])).header.code, 0);
        cluster.stop_node("broker-a").unwrap();
        assert_eq!(wire.read().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
        assert!(TcpStream::connect(&address).is_err());
        cluster.start_node("broker-a").unwrap();

        // More is asked for than the sockets hold, and while the broker is frozen.
        cluster.freeze_node("broker-a").unwrap();
        let mut wire = Wire::connect(&address);
        (0..8).for_each(|_| wire.post(Pull::new("G", "T").at(0)));
        assert_eq!(cluster.request_count("broker-a", 11).unwrap(), 0);
        cluster.start_node("broker-a").unwrap();
        (0..8).for_each(|_| assert_eq!(records(&wire.reply())[0].body.len(), 4 << 20));
        drop(cluster);
        assert!(TcpStream::connect(&address).is_err());
    }

    #[test]
    fn what_was_sent_has_a_message_for_each_entry_of_a_batch_that_is_stored_whole() {
        let cluster = MockCluster::builder().start().unwrap();
        let mut wire = Wire::connect(&cluster.address("broker-a").unwrap());
        for request in [
            create_topic("T", 1, 1, 6).text("attributes", "+queue.type=BatchCQ"),
            send("T", 0, "", b"before"),
            send("T", 0, "UNIQ_KEY=A;", &send_batch("T", 0, 3, b"entry").body).text("m", "true"),
            send("T", 0, "", b"after"),
        ] {
            assert_eq!(wire.call(request).header.code, 0);
        }
        assert_eq!(cluster.records("T").unwrap().len(), 3);
        let sent = cluster.sent("T").unwrap();
        let sent: Vec<_> = sent.iter().map(|it| (it.offset(), str::from_utf8(it.body()).unwrap())).collect();
        assert_eq!(sent, [(0, "before"), (1, "entry"), (2, "entry"), (3, "entry"), (4, "after")]);
    }

    #[test]
    fn mistakes_are_named() {
        let cluster = MockCluster::builder().start().unwrap();
        let port = cluster.name_servers().rsplit(':').next().unwrap().parse().unwrap();
        for (error, words) in [
            (MockCluster::builder().port(port).start().unwrap_err(), cluster.name_servers()),
            (MockCluster::builder().brokers(0).start().unwrap_err(), "1 to 26 brokers, not 0"),
            (cluster.stop_node("broker-b").unwrap_err(), "it has name-server-1, broker-a"),
            (cluster.create_topic("a b", 1).unwrap_err(), "contains ' '"),
            (cluster.create_topic("T", 0).unwrap_err(), "1 to 1024 queues"),
        ] {
            assert!(error.message().contains(words), "{error}");
        }
    }
}
