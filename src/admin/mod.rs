//! A typed client of any Kafka-protocol cluster, which the commands and the dashboard share.
//!
//! It runs under tokio, and knows a cluster only through the protocol.
//!
//! # Promises
//! - A call makes a few requests to each broker, however many partitions or groups it covers.
//! - What passes by itself, such as a change of leader, is waited out within [`Timeouts`].
//! - A figure that cannot be learned, because a broker is down or the user may not see it, is
//!   `None` and does not fail the call.
//! - Results hold names as users wrote them. [`text`] makes them safe to show.

mod acls;
mod balance;
mod client;
mod cluster;
mod configs;
mod connection;
mod consumer;
pub mod consumer_protocol;
mod error;
mod groups;
mod layout;
mod member;
mod messages;
mod moves;
mod offsets;
mod positions;
mod reader;
mod resets;
pub mod sizing;
pub mod text;
mod topics;
pub mod units;
mod users;
mod writer;

pub use balance::{Goal, Move};
pub use client::{Admin, Contact, Timeouts};
pub use cluster::{BrokerStatus, Cluster, Quorum, Voter};
pub use configs::{Config, ConfigOwner, ConfigSource, plain_value};
pub use connection::{Call, wire};
pub use consumer::Consumer;
pub use error::{AdminError, Result};
pub use groups::{Group, GroupMember, GroupPartition};
pub use layout::{Broker, Layout, Partition, Selection, Topic, TopicPartition};
pub use messages::{Aborts, Contents, Message, MessageHeader, Run};
pub use positions::{Isolation, Position};
pub use reader::{Reader, Reading};
pub use resets::{OffsetChange, Reset};
pub use topics::{CreatedTopic, NewTopic};
pub use users::UserCredential;
pub use writer::{NewRecord, Writer, Writing};
