//! A RocketMQ cluster in memory, for tests and demonstrations.
//!
//! ```
//! let cluster = ullage::mock::MockCluster::builder().brokers(2).start()?;
//! cluster.create_topic("orders", 4)?;
//! assert!(cluster.name_servers().starts_with("127.0.0.1:"));
//! # Ok::<(), ullage::Error>(())
//! ```

mod builder;
mod handle;
pub(crate) mod logic;
mod server;

pub use builder::MockBuilder;
pub use handle::MockCluster;
pub use logic::Version;
#[doc(hidden)]
pub use logic::{Damage, Fault, StoredMessage};
