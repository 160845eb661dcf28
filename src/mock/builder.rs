//! The shape of a mock cluster.

use std::time::Duration;

use super::MockCluster;
use super::logic::{Layout, Settings, Version};
use crate::error::{Error, ErrorCode, Result};

/// Describes a [`MockCluster`]. Values are checked by [`MockBuilder::start`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MockBuilder {
    port: u16,
    layout: Layout,
    settings: Settings,
}

impl MockBuilder {
    /// The port of the first name server. With 0, the default, it takes a free one, as all other nodes do.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// How many name servers, named `name-server-1` and so on: 1 (the default) to 8.
    pub fn name_servers(mut self, count: u32) -> Self {
        self.layout.name_servers = count;
        self
    }

    /// How many masters, named `broker-a`, `broker-b` and so on: 1 (the default) to 26.
    pub fn brokers(mut self, count: u32) -> Self {
        self.layout.brokers = count;
        self
    }

    /// How many slaves each master has, named `broker-a-slave`, `broker-a-slave-2` and so on: 0 (the
    /// default) to 4.
    pub fn slaves(mut self, count: u32) -> Self {
        self.layout.slaves = count;
        self
    }

    /// Adds a node `proxy`, whose address clients are then given in place of the name servers'.
    pub fn proxy(mut self, is_wanted: bool) -> Self {
        self.settings.has_proxy = is_wanted;
        self
    }

    /// The release to behave as. The default is [`Version::V5`].
    pub fn version(mut self, version: Version) -> Self {
        self.settings.version = version;
        self
    }

    /// The delay of each level, from level 1. Higher levels take the last, so one short delay makes
    /// every retry quick. The default is a broker's: 1 s, 5 s, 10 s, 30 s, 1 minute and on to 2 hours.
    pub fn delay_levels(mut self, delays: &[Duration]) -> Self {
        self.settings.delay_levels = delays.to_vec();
        self
    }

    /// The bytes of messages that each broker keeps before it expires the oldest. The default is 256 MiB.
    pub fn retention_bytes(mut self, bytes: usize) -> Self {
        self.settings.retention_bytes = bytes;
        self
    }

    /// A broker's `slaveReadEnable`, on by default.
    #[doc(hidden)]
    pub fn slave_read(mut self, enabled: bool) -> Self {
        self.settings.slave_read = enabled;
        self
    }

    /// A broker's `enablePropertyFilter`, on by default.
    #[doc(hidden)]
    pub fn sql_filters(mut self, enabled: bool) -> Self {
        self.settings.sql_filters = enabled;
        self
    }

    /// A broker's `autoCreateSubscriptionGroup`, on by default.
    #[doc(hidden)]
    pub fn auto_create_groups(mut self, enabled: bool) -> Self {
        self.settings.auto_create_groups = enabled;
        self
    }

    /// A broker's `timerWheelEnable`, on by default.
    #[doc(hidden)]
    pub fn timer_wheel(mut self, enabled: bool) -> Self {
        self.settings.timer_wheel = enabled;
        self
    }

    /// A broker's `popConsumerKVServiceEnable`, off by default.
    #[doc(hidden)]
    pub fn pop_kv_service(mut self, enabled: bool) -> Self {
        self.settings.pop_kv_service = enabled;
        self
    }

    /// Starts the cluster. It accepts connections once this returns.
    pub fn start(self) -> Result<MockCluster> {
        let Layout { name_servers, brokers, slaves } = self.layout;
        let levels = u32::try_from(self.settings.delay_levels.len()).unwrap_or(u32::MAX);
        for (what, count, least, most) in [
            ("name servers", name_servers, 1, 8),
            ("brokers", brokers, 1, 26),
            ("slaves for each broker", slaves, 0, 4),
            ("delay levels", levels, 1, 64),
        ] {
            if !(least..=most).contains(&count) {
                let why = format!("a mock cluster has {least} to {most} {what}, not {count}");
                return Err(Error::new(ErrorCode::InvalidArgument, why));
            }
        }
        if self.settings.has_proxy && (self.settings.version == Version::V4 || self.port != 0) {
            return Err(Error::new(
                ErrorCode::InvalidArgument,
                "a mock proxy needs version 5, and takes any free port",
            ));
        }
        if self.settings.retention_bytes == 0 {
            return Err(Error::new(ErrorCode::InvalidArgument, "with retention_bytes 0 no message is kept"));
        }
        MockCluster::start(self.port, self.layout, self.settings)
    }
}
