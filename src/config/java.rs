//! The settings of Java's client and of its Spring starter that are more than another name for one of our options.

use super::Role;

/// What a setting does here.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// It is this option.
    Is(&'static str),
    /// It names the group of one kind of client, and of the other unless that has its own.
    GroupOf(Role),
    /// It takes effect together with another setting.
    Paired(Half),
    /// To Java it is the size of a producer's batches, and it spells our option for a consumer's. It sets both.
    BatchBytes,
    /// It cannot matter, for this reason.
    Ignored(#[cfg_attr(not(test), expect(dead_code))] &'static str),
    /// Only these values are taken. Any other gets this advice.
    Only(&'static [&'static str], &'static str),
}

#[derive(Clone, Copy)]
pub(super) enum Half {
    FromWhere,
    Timestamp,
    AutoBatch,
    BatchDelay,
}

use Meaning::*;

/// Names between spaces, with their common meaning.
#[rustfmt::skip]
pub(super) static SETTINGS: &[(&str, Meaning)] = &[
    ("consumerGroup", GroupOf(Role::Consumer)),
    ("producerGroup", GroupOf(Role::Producer)),
    ("consumeFromWhere", Paired(Half::FromWhere)),
    ("consumeTimestamp", Paired(Half::Timestamp)),
    ("autoBatch", Paired(Half::AutoBatch)),
    ("batchMaxDelayMs", Paired(Half::BatchDelay)),
    ("batchMaxBytes", BatchBytes),
    ("rocketmq.name-server rocketmq.namesrv.addr", Is("name_servers")),
    ("rocketmq.client.name", Is("instance_name")),
    ("tls.enable", Is("tls")),
    ("sendLatencyEnable", Is("send_fault_avoidance")),
    ("autoCommitIntervalMillis", Is("commit_interval_ms")),
    ("consumeMaxSpan", Is("queue_max_span")),
    ("pullThresholdForAll pullBatchSizeInBytes adjustThreadPoolNumsThreshold",
        Ignored("`memory_budget_bytes` and `concurrency` set these bounds")),
    ("enableBackpressureForAsyncMode backPressureForAsyncSendNum totalBatchMaxBytes",
        Ignored("`send_buffer_bytes` always bounds sends")),
    ("clientCallbackExecutorThreads pullThreadNums checkThreadPoolMinSize checkThreadPoolMaxSize checkRequestHoldMax",
        Ignored("there are no such pools")),
    ("pullTimeDelayMillsWhenException brokerSuspendMaxTimeMillis consumerTimeoutMillisWhenSuspend \
      consumerPullTimeoutMillis topicMetadataCheckIntervalMillis detectTimeout detectInterval startDetectorEnable \
      latencyMax notAvailableDuration",
        Ignored("the library times its own pulls and probes")),
    ("vipChannelEnabled sendMessageWithVIPChannel useHeartbeatV2 enableHeartbeatChannelEventListener enableStreamRequestType language \
      postSubscriptionWhenPull maxPageSizeInGetMetadata compressLevel",
        Ignored("it changes how requests travel, and not what they do")),
    ("accessChannel rocketmq.access-channel traceMsgBatchNum",
        Ignored("traces go to `trace_topic`, in batches of the library's choice")),
    ("popThresholdForQueue popBatchNums", Ignored("each POP is sized by what can start")),
    ("pollTimeoutMillis topics", Ignored("each call names its own")),
    ("subscription subExpressionForAssign", Only(&[], "give topics and filters to subscribe")),
    ("connectBrokerByUser", Only(&["false"], "pulls go where the broker suggests; remove it")),
    ("defaultBrokerId", Only(&["0"], "pulls go where the broker suggests; remove it")),
    ("offsetStore messageListener messageQueueListener callbackExecutor asyncSenderExecutor",
        Only(&[], "it takes a Java object, and the program's handlers stand in for it; remove it")),
    ("clientRebalance", Only(&["true"], "members divide queues themselves; remove it")),
    ("autoCommit", Only(&["true"], "only what is settled is committed; settle each message where you committed")),
    ("unitMode", Only(&["false"], "units are not supported; remove it")),
    ("unitName", Only(&[""], "use instance_name, and put the unit's address into name_servers_url")),
    ("decodeReadBody decodeDecompressBody", Only(&["true"], "bodies are always read and inflated; remove it")),
    ("socksProxyConfig", Only(&["", "{}"], "SOCKS is not supported; reach the brokers straight or through RocketMQ's proxy")),
    ("createTopicKey", Only(&[], "set auto_create_topics=true to let sends create topics, or remove it")),
    ("defaultTopicQueueNums", Only(&["4"], "a send creates 4 queues; use `ullage topic create` for another number")),
    ("rocketmq.namesrv.domain rocketmq.namesrv.domain.subgroup",
        Only(&[], "set name_servers_url=http://DOMAIN:8080/rocketmq/nsaddr")),
    ("tls.test.mode.enable", Only(&["false"], "set tls_verify=false to accept any certificate")),
    ("tls.client.keyPassword", Only(&[""], "decrypt the key with `openssl pkey`")),
    ("tls.config.file", Only(&[], "put that file's tls.client lines into this one")),
];

/// The starter's prefixes, without separators.
pub(super) const SPRING_PREFIXES: [(&str, Role); 3] = [
    ("rocketmqproducer", Role::Producer),
    ("rocketmqconsumer", Role::Consumer),
    ("rocketmqpullconsumer", Role::Consumer),
];

/// What follows such a prefix, with the setting that the starter makes of it. None are those that the program's own
/// call to subscribe replaces.
pub(super) static SPRING_KEYS: &[(&str, Option<&str>)] = &[
    ("group", Some("group")),
    ("namespace", Some("namespace")),
    ("namespace-v2", Some("namespace_v2")),
    ("access-key", Some("access_key")),
    ("secret-key", Some("secret_key")),
    ("tls-enable", Some("tls")),
    ("instance-name", Some("instance_name")),
    ("send-message-timeout", Some("send_timeout_ms")),
    ("compress-message-body-threshold", Some("compression_min_bytes")),
    ("retry-times-when-send-failed", Some("send_retries")),
    ("retry-times-when-send-async-failed", Some("send_async_retries")),
    ("retry-next-server", Some("send_retry_on_status")),
    ("max-message-size", Some("message_max_bytes")),
    ("message-model", Some("model")),
    ("pull-batch-size", Some("pull_batch_size")),
    ("enable-msg-trace", Some("trace")),
    ("customized-trace-topic", Some("trace_topic")),
    ("topic", None),
    ("selector-type", None),
    ("selector-expression", None),
];

/// `rocketmq.consumer.listeners.GROUP.TOPIC`.
pub(super) const SPRING_LISTENER: Meaning =
    Only(&["true"], "it turns a listener off; do not subscribe instead");

/// The halves of Java's pairs that have been set. Each pair makes one option, in whichever order it comes.
#[derive(Clone, Default)]
pub(super) struct Pairs {
    from_where: Option<String>,
    timestamp: Option<String>,
    auto_batch: Option<bool>,
    batch_delay: Option<String>,
}

const JAVAS_BATCH_DELAY: &str = "10";
const JAVAS_TIMESTAMP_AGE: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

impl Half {
    pub fn option(self) -> &'static str {
        match self {
            Half::FromWhere | Half::Timestamp => "from",
            Half::AutoBatch | Half::BatchDelay => "send_linger_ms",
        }
    }
}

impl Pairs {
    /// Returns the option's value now. None if `text` is no value for `autoBatch`.
    pub fn set(&mut self, half: Half, text: &str) -> Option<String> {
        match half {
            Half::FromWhere => self.from_where = Some(text.into()),
            Half::Timestamp => self.timestamp = Some(text.into()),
            Half::AutoBatch => self.auto_batch = Some(text.to_ascii_lowercase().parse().ok()?),
            Half::BatchDelay => self.batch_delay = Some(text.to_string()).filter(|text| text != "-1"),
        }
        Some(if half.option() == "from" { self.start() } else { self.linger() })
    }

    /// The option has been set under its own name.
    pub fn forget(&mut self, option: &str) {
        match option {
            "from" => self.from_where = None,
            "send_linger_ms" => self.auto_batch = None,
            _ => {}
        }
    }

    fn start(&self) -> String {
        match &self.from_where {
            Some(place) if !place.eq_ignore_ascii_case("CONSUME_FROM_TIMESTAMP") => place.clone(),
            _ => self
                .timestamp
                .clone()
                .unwrap_or_else(|| (jiff::Timestamp::now() - JAVAS_TIMESTAMP_AGE).to_string()),
        }
    }

    fn linger(&self) -> String {
        match (self.auto_batch, &self.batch_delay) {
            (Some(false), _) | (None, None) => String::new(),
            (_, Some(delay)) => delay.clone(),
            (Some(true), None) => JAVAS_BATCH_DELAY.into(),
        }
    }
}
