//! The one table of options. Parsing, ranges and the reference page all come from it.

use std::net::IpAddr;
use std::time::Duration;

use super::kinds::*;
use crate::allocate::Strategy;
use crate::wire::codec::Codec;

const DAY_MS: u64 = 86_400_000;
const MANY: u32 = 100_000_000;
const ZONE: Word = Word(32, "_-");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Model {
    Clustering,
    Broadcast,
    Pop,
    /// No option gives this. A reader is a consumer that has no group.
    Reader,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ordering {
    None,
    Queue,
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trait {
    /// Can be set on a running handle.
    Live,
    /// Never shown.
    Secret,
    /// Java's name for the option.
    Java(&'static str),
    /// Java's name, and the unit of a bare number given under that name.
    JavaIn(&'static str, &'static str),
    /// Under Java's name, -1 stands for the default.
    UnsetByMinusOne,
}

pub(super) struct Row {
    #[cfg(test)]
    pub section: &'static str,
    pub name: &'static str,
    pub default: &'static str,
    #[cfg(test)]
    pub help: &'static str,
    pub traits: &'static [Trait],
    pub describe: fn() -> String,
    pub store: fn(&mut Options, &str) -> Option<()>,
}

macro_rules! options {
    ($($section:literal {
        $($(#[doc = $help:literal])+ $name:ident: $value:ty = $default:literal, $kind:expr, [$($trait:expr),*];)+
    })+) => {
        /// Every option's value, typed.
        #[derive(Clone)]
        pub(crate) struct Options {
            $($(pub $name: $value,)+)+
        }

        impl Default for Options {
            fn default() -> Options {
                Options { $($($name: $kind.parse($default).expect("defaults are valid"),)+)+ }
            }
        }

        pub(super) static ROWS: &[Row] = {
            use Trait::*;
            &[$($(Row {
                #[cfg(test)]
                section: $section,
                name: stringify!($name),
                default: $default,
                #[cfg(test)]
                help: concat!($($help),+),
                traits: &[$($trait),*],
                describe: || $kind.describe(),
                store: |options, text| $kind.parse(text).map(|value| options.$name = value),
            },)+)+]
        };
    };
}

options! {
    "Cluster" {
        /// The name servers, or a proxy. Required, unless `name_servers_url` is set: there is no default address.
        name_servers: Vec<String> = "", List(HostPort), [Java("namesrvAddr")];
        /// An address server, whose first line lists the name servers. It is read every two minutes.
        name_servers_url: Option<String> = "", Optional(HttpUrl), [];
        /// The group. Required for a consumer.
        group: String = "", Text(1024), [];
        /// The address at the start of the client id. By default, the first of the host's that is not loopback.
        client_ip: Option<IpAddr> = "", Optional(Ip), [Java("clientIP")];
        /// What follows the address in the client id. By default, the process id. If set, it is also the metrics' label `client`.
        instance_name: String = "", Word(64, "._#-"), [Java("instanceName")];
        /// How long a server has to answer, connecting included.
        request_timeout_ms: Duration = "3000", Millis(10, 600_000), [Live, Java("mqClientApiTimeout")];
        /// How often routes are read. After a change or an error they are read sooner.
        route_refresh_interval_ms: Duration = "30000", Millis(100, 3_600_000), [Live, Java("pollNameServerInterval")];
        /// Send headers as JSON and not in the cheaper binary form. Replies are read in either.
        json_headers: bool = "false", Flag, [];
        /// This client's data centre.
        zone: String = "", ZONE, [];
        /// Each broker's data centre, by broker name or cluster name. Otherwise the route tells.
        broker_zones: Vec<(String, String)> = "", List(Pair("name=zone", '=', ZONE)), [];
    }
    "Access" {
        /// The access key of ACL 1.0, or the user name of ACL 2.0.
        access_key: String = "", Text(1024), [Live, Secret];
        /// The secret key, or the password.
        secret_key: String = "", Text(1024), [Live, Secret];
        /// The token of temporary credentials.
        security_token: String = "", Text(16_384), [Live, Secret];
        /// Sets those three in one step, so that no request is signed with half of a change.
        credentials: Option<[String; 3]> = "", Credentials, [Live, Secret];
        /// Speak TLS to name servers and brokers. Any other `tls_` option needs this one.
        tls: bool = "false", Flag, [Java("useTLS")];
        /// A PEM file of the authorities to trust, in place of the system's.
        tls_ca_file: String = "", Text(4096), [Java("tls.client.trustCertPath")];
        /// A PEM file of the servers' own certificates. Exactly these are trusted, whatever their names, dates and authorities.
        tls_pinned_file: String = "", Text(4096), [];
        /// A PEM file of this client's certificate chain, for servers that ask for one.
        tls_certificate_file: String = "", Text(4096), [Java("tls.client.certPath")];
        /// A PEM file of that certificate's private key, not encrypted. By default, the certificate's file.
        tls_key_file: String = "", Text(4096), [Java("tls.client.keyPath")];
        /// The name that every server's certificate must carry. By default, the host in the server's address.
        tls_server_name: String = "", Word(253, "._-:"), [];
        /// Check servers' certificates. Without this, anyone on the path can read and change the traffic;
        /// but the certificate that a stock server makes up for itself passes no check.
        tls_verify: bool = "true", Flag, [Java("tls.client.authServer")];
        /// Put `NAMESPACE%` before the names of topics and groups.
        /// A name server whose host begins with `MQ_INST_` sets it too.
        namespace: String = "", Word(64, "_-|"), [];
        /// Name this instance in every request, as managed clouds ask. Stock servers ignore it.
        namespace_v2: String = "", Word(128, "._-|"), [];
    }
    "Producer" {
        /// How long a send has for all its attempts. For an asynchronous send it starts with the first attempt.
        send_timeout_ms: Duration = "3000", Millis(10, 3_600_000), [Live, Java("sendMsgTimeout")];
        /// How long an attempt has while another broker could be tried; 0 is a third of the time left, or half
        /// of it before the last retry.
        send_attempt_timeout_ms: Duration = "0", Millis(0, 3_600_000), [Live, Java("sendMsgMaxTimeoutPerRequest"), UnsetByMinusOne];
        /// How long an asynchronous or one-way send has in all, its wait in the send buffer included.
        send_async_timeout_ms: Duration = "30000", Millis(10, DAY_MS), [Live];
        /// Attempts after the first.
        send_retries: u32 = "2", Count(0, 100), [Live, Java("retryTimesWhenSendFailed")];
        /// The same for asynchronous sends, if it differs.
        send_async_retries: Option<u32> = "", Optional(Count(0, 100)), [Live, Java("retryTimesWhenSendAsyncFailed")];
        /// Send again to another broker when a message was stored without its flush or replica. This makes duplicates.
        send_retry_on_status: bool = "false", Flag, [Live, Java("retryAnotherBrokerWhenNotStoreOK")];
        /// Steer around brokers that are slow, busy or silent, until they pass a probe.
        send_fault_avoidance: bool = "true", Flag, [Live, Java("sendLatencyFaultEnable")];
        /// A broker is slow once two sends in a row take this long, and silent after twice this without a reply.
        send_slow_ms: Duration = "500", Millis(1, 600_000), [Live];
        /// All memory for sends: messages, bytes queued on sockets, and results not yet collected.
        send_buffer_bytes: usize = "32 MiB", Size(16 << 10), [Live, Java("backPressureForAsyncSendSize")];
        /// The most requests in flight to one broker. Fewer are used while they queue there.
        send_in_flight_max: u32 = "256", Count(1, 10_000), [Live];
        /// How long an asynchronous message waits for others to join its batch.
        /// Unset, none waits, and only those that wait anyway share a request.
        send_linger_ms: Option<Duration> = "", Optional(Millis(0, 10_000)), [Live];
        /// The most that one request carries of messages that were sent one by one. With 1, each goes alone.
        send_batch_max_bytes: usize = "128 KiB", Size(1), [Live];
        /// A larger body or batch is refused. Keep it equal to the brokers' `maxMessageSize`. Near 16 MiB, they also need a higher `com.rocketmq.remoting.frameMaxLength`, or drop the connection.
        message_max_bytes: usize = "4 MiB", Size(1), [Java("maxMessageSize")];
        /// How large bodies are compressed.
        compression: Option<Codec> = "zlib", Choice(&[
            ("none", None), ("zlib", Some(Codec::Zlib)), ("lz4", Some(Codec::Lz4)), ("zstd", Some(Codec::Zstd)),
        ]), [Java("compressType")];
        /// The smallest body that is compressed.
        compression_min_bytes: usize = "4 KiB", Size(0), [Java("compressMsgBodyOverHowmuch")];
        /// Let a send create its topic, on brokers with `autoCreateTopicEnable`.
        auto_create_topics: bool = "false", Flag, [];
        /// Brokers that keep their sharding keys while they are down or read-only, even if this producer has never
        /// seen them. Each is `TOPIC=BROKER`, or `BROKER` for all topics that have no entry of their own.
        expected_brokers: Vec<String> = "", List(Word(512, "._-@#%|=")), [Live];
        /// The topics that transactions are sent to. Their brokers' checks are answered from the start.
        transaction_topics: Vec<String> = "", List(Word(127, "_-%|")), [];
        /// Requests that wait for a reply, with replies that wait to be collected.
        requests_max_outstanding: u32 = "1000", Count(1, 1_000_000), [Live];
    }
    "Traces" {
        /// Write RocketMQ's own traces of sends and of attempts, which `mqadmin` and the dashboard read.
        trace: bool = "false", Flag, [Java("enableMsgTrace"), Java("enableTrace")];
        /// Where they go. Brokers have the default only with `traceTopicEnable`.
        trace_topic: String = "RMQ_SYS_TRACE_TOPIC", Word(127, "_-%|"), [Java("customizedTraceTopic"), Java("traceTopic")];
        /// All memory for traces. What does not fit is dropped and counted.
        trace_buffer_bytes: usize = "4 MiB", Size(256 << 10), [];
    }
    "Admin" {
        /// Topics that a group's lag is counted on behind a proxy, which knows only those of running members.
        lag_topics: Vec<String> = "", List(Word(255, "_-%|")), [Live];
    }
    "Reader" {
        /// The group that a reader's pulls name, since brokers want one. Every broker has the default. Under ACL, name one that the
        /// user may subscribe with and that no member uses. Members that [pop](pop.md#limits) name it too, while they look for their start.
        reader_group: String = "TOOLS_CONSUMER", Word(120, "_-%|"), [];
    }
    "Consumer" {
        /// Where to start when the group has no offset.
        from: Start = "last", StartPoint, [];
        /// Whether members divide the queues, each gets all messages, or the broker hands them out one by one with
        /// [POP](pop.md).
        model: Model = "clustering", Choice(&[
            ("clustering", Model::Clustering), ("broadcast", Model::Broadcast), ("broadcasting", Model::Broadcast),
            ("pop", Model::Pop),
        ]), [Java("messageModel")];
        /// Where a broadcast member keeps its offsets. By default, `.ullage/GROUP.offsets` in the home directory,
        /// or `GROUP@INSTANCE.offsets` there if `instance_name` is set.
        offset_file: String = "", Text(4096), [];
        /// A Java client's `offsets.json`, read if `offset_file` does not exist yet.
        offset_import_file: String = "", Text(4096), [];
        /// Which messages must not run at the same time: none, those of a queue, or those of a key.
        ordering: Ordering = "none", Choice(&[
            ("none", Ordering::None), ("queue", Ordering::Queue), ("key", Ordering::Key),
        ]), [];
        /// The property that holds the key for `ordering=key`. By default, the sharding key (`__SHARDINGKEY`, or Go's
        /// `SHARDING_KEY`), else the keys.
        ordering_key_property: String = "", Text(1024), [];
        /// How often a message is retried before it goes to the dead-letter topic. With `ordering` there is no
        /// limit unless this is set.
        max_retries: u32 = "16", Count(0, i32::MAX as u32), [Live, Java("maxReconsumeTimes"), UnsetByMinusOne];
        /// The pause before a message is retried in place: with ordering, and in broadcast. If it is set, also
        /// when the broker cannot take the message back.
        retry_pause_ms: Duration = "1000", Millis(0, 3_600_000), [Live, Java("suspendCurrentQueueTimeMillis")];
        /// How long a delivered message may stay unsettled before it is retried. With `ordering` it is only
        /// reported, unless this is set.
        consume_timeout_ms: Duration = "900000", Millis(10, 30 * DAY_MS), [Live, JavaIn("consumeTimeout", "min")];
        /// Under `model=pop`, how long a message stays hidden after its member has crashed or frozen. A running member
        /// renews it.
        invisible_time_ms: Duration = "10000", Millis(1000, 3_600_000), [Live, Java("popInvisibleTime")];
        /// The longest that a finished message waits to be committed.
        commit_interval_ms: Duration = "1000", Millis(1, 600_000), [Live, Java("persistConsumerOffsetInterval")];
    }
    "Group" {
        /// How queues are divided among members.
        allocation: Strategy = "auto", Choice(&[
            ("auto", Strategy::Auto), ("sticky", Strategy::Sticky), ("averagely", Strategy::Averagely),
            ("circle", Strategy::Circle), ("consistent_hash", Strategy::ConsistentHash), ("fixed", Strategy::Fixed),
            ("machine_room", Strategy::MachineRoom), ("nearby", Strategy::Nearby), ("custom", Strategy::Custom),
            ("traffic", Strategy::Traffic),
            ("avg", Strategy::Averagely), ("avg_by_circle", Strategy::Circle), ("config", Strategy::Fixed),
            ("AllocateMessageQueueAveragely", Strategy::Averagely), ("AllocateMessageQueueAveragelyByCircle", Strategy::Circle),
            ("AllocateMessageQueueConsistentHash", Strategy::ConsistentHash),
        ]), [Java("allocateMessageQueueStrategy")];
        /// This member's share under `sticky`, relative to the other members' weights.
        weight: u32 = "100", Count(1, 1000), [];
        /// How often the messages of each queue are counted, under `traffic`.
        traffic_window_ms: Duration = "30000", Millis(100, 3_600_000), [Live];
        /// Points on the ring for each member, under `consistent_hash`.
        virtual_nodes: u32 = "10", Count(1, 10_000), [];
        /// This member's queues under `fixed`.
        fixed_queues: Vec<(String, u32)> = "", List(Pair("broker:queue", ':', Count(0, 65_535))), [];
        /// The rooms whose brokers, named `room@name`, are read under `machine_room`.
        machine_rooms: Vec<String> = "", List(Text(255)), [Java("consumeridcs")];
        /// Under `nearby`, the zones of members whose ids carry none, by the start of the id.
        member_zones: Vec<(String, String)> = "", List(Pair("prefix=zone", '=', ZONE)), [];
        /// How often the member tells each broker that it is alive. Brokers forget it after 120 s.
        heartbeat_interval_ms: Duration = "30000", Millis(100, 100_000), [Live, Java("heartbeatBrokerInterval")];
        /// How often the list of members is read without a notice from a broker.
        rebalance_interval_ms: Duration = "20000", Millis(100, 3_600_000), [Live];
        /// The least time between two rounds that move queues. A first change is acted on at once.
        rebalance_damping_ms: Duration = "500", Millis(0, 60_000), [Live];
        /// How long a queue that is given up waits for its handlers. Give all members the same. Unless it is
        /// set, `close` gives handlers its own timeout.
        drain_timeout_ms: Duration = "5000", Millis(0, 3_600_000), [Live, Java("awaitTerminationMillisWhenShutdown")];
        /// With `ordering`, unlock a member's queues this long after its broker has dropped it. Otherwise they wait until its
        /// locks expire, up to 60 s. If the member was only cut off, a handler of its own may still be running beside the next owner's.
        takeover_delay_ms: Option<Duration> = "", Optional(Millis(0, 60_000)), [Live];
        /// Deliver nothing of a queue until its assigned event is answered, so that the application can [seek](own-offsets.md) first.
        /// An event that stays unanswered, or whose callback fails, comes again.
        confirm_assign: bool = "false", Flag, [];
        /// Hold a queue's last commit until its revoked event is answered, within `drain_timeout_ms`.
        /// An event callback does this without being asked.
        confirm_revoke: bool = "false", Flag, [Live];
        /// Leave the group once messages have been waiting and none was settled for this long; 0 is never.
        /// The member returns when it settles or asks for a message.
        leave_when_stalled_ms: Duration = "0", Millis(0, DAY_MS), [Live];
    }
    "Pulling and memory" {
        /// The most messages asked for in one pull. A member starts at 32, which is all that a stock broker gives, and asks for more while it gets more.
        pull_batch_size: u32 = "256", Count(1, 1024), [Live, Java("pullBatchSize")];
        /// The pause between two pulls of one queue.
        pull_interval_ms: Duration = "0", Millis(0, 65_535), [Live, Java("pullInterval")];
        /// Pulls in flight for one queue that has a backlog.
        pulls_in_flight: u32 = "16", Count(1, 64), [Live];
        /// Unfinished messages held for one queue.
        queue_max_messages: u32 = "1000", Count(1, MANY), [Live, Java("pullThresholdForQueue")];
        /// Stored bytes of the unfinished messages held for one queue.
        queue_max_bytes: usize = "100 MiB", Size(1), [Live, JavaIn("pullThresholdSizeForQueue", "MiB")];
        /// How far delivery may run ahead of a queue's committed offset, and so how much a crash can repeat.
        queue_max_span: u32 = "2000", Count(1, MANY), [Live, Java("consumeConcurrentlyMaxSpan")];
        /// Unfinished messages held for one topic; 0 is no limit.
        topic_max_messages: ByTopic<u32> = "0", PerTopic(Count(0, MANY), "0"), [Live, Java("pullThresholdForTopic"), UnsetByMinusOne];
        /// Stored bytes of the unfinished messages held for one topic; 0 is no limit.
        topic_max_bytes: ByTopic<usize> = "0", PerTopic(Size(0), "0"), [Live, JavaIn("pullThresholdSizeForTopic", "MiB"), UnsetByMinusOne];
        /// All memory for messages: replies, inflated bodies and book-keeping.
        memory_budget_bytes: usize = "64 MiB", Size(64 << 10), [Live];
        /// Consumers of one process that give the same name share one budget, of the size that was set last.
        memory_budget_name: String = "", Text(255), [];
        /// A body that inflates past this is reported and goes to the dead-letter topic.
        inflated_max_bytes: usize = "64 MiB", Size(1), [Live];
    }
    "Delivery" {
        /// Batches being handled at once, and so the callback's threads; `auto` finds what the downstream can bear.
        /// It limits `poll` only if it is set.
        concurrency: Concurrency = "20", CountOrAuto(Count(1, 1000)), [Live, Java("consumeThreadMin")];
        /// The least that `concurrency=auto` chooses.
        concurrency_min: u32 = "1", Count(1, 1000), [Live];
        /// The most that `concurrency=auto` chooses.
        concurrency_max: u32 = "256", Count(1, 1000), [Live, Java("consumeThreadMax")];
        /// Messages in a batch. A reader's default is 32.
        batch_size: u32 = "1", Count(1, 65_536), [Live, Java("consumeMessageBatchMaxSize")];
        /// A batch closes once it holds this many stored bytes; 0 is no limit.
        batch_max_bytes: usize = "0", Size(0), [Live];
        /// How long a batch that is not full waits for more.
        batch_wait_ms: Duration = "0", Millis(0, 600_000), [Live];
        /// Messages delivered and not yet settled; 0 is no limit.
        in_flight_max_messages: u32 = "0", Count(0, MANY), [Live];
        /// The same for one topic.
        topic_in_flight_max_messages: ByTopic<u32> = "0", PerTopic(Count(0, MANY), "0"), [Live];
        /// Batches that a topic gets in its turn, while others are waiting too.
        topic_weight: ByTopic<u32> = "1", PerTopic(Count(1, 1000), "1"), [Live];
        /// Messages delivered a second.
        rate_limit_messages: Option<f64> = "0", Rate, [Live];
        /// Bytes of bodies, as stored, delivered a second.
        rate_limit_bytes: Option<f64> = "0", Rate, [Live];
        /// Messages of one topic delivered a second.
        topic_rate_limit_messages: ByTopic<Option<f64>> = "0", PerTopic(Rate, "0"), [Live];
        /// Bytes of one topic's bodies delivered a second.
        topic_rate_limit_bytes: ByTopic<Option<f64>> = "0", PerTopic(Rate, "0"), [Live];
        /// Messages a second for the whole group. Each member takes its share of the queues as its share of this.
        group_rate_limit_messages: Option<f64> = "0", Rate, [Live];
        /// Bytes of bodies a second for the whole group.
        group_rate_limit_bytes: Option<f64> = "0", Rate, [Live];
        /// Messages that a rate limit lets through at once after a lull; 0 is about 50 ms' worth.
        rate_burst_messages: u32 = "0", Count(0, MANY), [Live];
        /// The same in bytes.
        rate_burst_bytes: usize = "0", Size(0), [Live];
        /// How long rate limits take to rise from a tenth to the whole, after the start or a resume.
        warm_up_ms: Duration = "0", Millis(0, DAY_MS), [Live];
    }
}
