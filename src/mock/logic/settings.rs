//! What a cluster is made of, and how its brokers are configured.

use std::time::Duration;

use super::codes::response;

/// The line of RocketMQ that a mock cluster behaves as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// RocketMQ 4.9.
    V4,
    /// RocketMQ 5.x.
    #[default]
    V5,
}

impl Version {
    /// The number that 4.9.5 and 5.5.0 put in their headers.
    pub(super) fn ordinal(self) -> i32 {
        self.either(403, 513)
    }

    pub(super) fn invalid_parameter(self) -> i32 {
        self.either(response::SYSTEM_ERROR, response::INVALID_PARAMETER)
    }

    pub(super) fn either<T>(self, on_4: T, on_5: T) -> T {
        match self {
            Version::V4 => on_4,
            Version::V5 => on_5,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub name_servers: u32,
    pub brokers: u32,
    /// For each broker.
    pub slaves: u32,
}

impl Default for Layout {
    fn default() -> Layout {
        Layout { name_servers: 1, brokers: 1, slaves: 0 }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub version: Version,
    /// From level 1; higher levels take the last.
    pub delay_levels: Vec<Duration>,
    /// For each broker. Delayed messages may take as much again.
    pub retention_bytes: usize,
    pub slave_read: bool,
    pub sql_filters: bool,
    pub auto_create_groups: bool,
    pub timer_wheel: bool,
    /// Whether POP runs on the second engine.
    pub pop_kv_service: bool,
    pub retry_topic_v2: bool,
    pub has_proxy: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        let seconds = [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
        Settings {
            version: Version::default(),
            delay_levels: seconds.map(Duration::from_secs).to_vec(),
            retention_bytes: 256 << 20,
            slave_read: true,
            sql_filters: true,
            auto_create_groups: true,
            timer_wheel: true,
            pop_kv_service: false,
            retry_topic_v2: false,
            has_proxy: false,
        }
    }
}

impl Settings {
    pub(super) fn delay_of(&self, level: i32) -> Duration {
        self.delay_levels.iter().take(level.max(1) as usize).next_back().copied().unwrap_or_default()
    }
}
