//! What the cluster has agreed on: its brokers, topics, config overrides and producer ids.
//!
//! The state is an [`Image`], and the only way to change one is to apply a [`Record`].
//! The controller decides records, the quorum commits them, and everyone else reads images.

mod broker;
mod image;
mod partition;
mod record;
mod topic;

pub use broker::{Broker, Endpoint, Standing};
pub use image::{Image, TopicChange};
pub use partition::{Partition, Partitions};
pub use record::{Record, Resource};
pub use topic::{Topic, check_topic_name};
