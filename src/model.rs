//! The identifiers, positions and refusals that every layer shares.
//!
//! Each number is its own type, so that one cannot be passed for another. The protocol's
//! `-1` for "none" is an `Option` here.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Kafka's error codes.
pub use kafka_protocol::ResponseError as ErrorCode;

/// The topic that holds consumer groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The topic that holds the state of transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// The name under which Kafka's tools ask for the metadata log. No topic has it.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// How much of a user's text a message repeats.
const EXCERPT_CHARACTERS: usize = 120;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $number);

        impl $name {
            /// Reads a protocol field in which a negative number means "none".
            pub fn from_wire(number: $number) -> Option<Self> {
                (number >= 0).then_some(Self(number))
            }

            /// Writes a protocol field in which `-1` means "none".
            pub fn to_wire(value: Option<Self>) -> $number {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

numbers! {
    /// A record's place in its partition.
    Offset(i64);
    /// Rises whenever a partition changes leader.
    LeaderEpoch(i32);
    /// Rises with every change to a partition's leader, replicas or in-sync set.
    PartitionEpoch(i32);
    /// Names one registration of a broker. A later one has a higher epoch.
    BrokerEpoch(i64);
    /// A broker or controller: Kafka's `node.id`.
    NodeId(i32);
    /// Names an idempotent producer. Never issued twice.
    ProducerId(i64);
    /// Rises whenever a producer restarts its sequence numbers.
    ProducerEpoch(i16);
    /// Milliseconds since 1970, by a client's or the broker's wall clock.
    Timestamp(i64);
}

impl Offset {
    /// The offset just past `count` records that start here.
    pub fn after(self, count: i64) -> Self {
        Self(self.0 + count)
    }
}

/// One life of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdentity {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl ProducerIdentity {
    /// From the protocol's two fields.
    pub fn new(id: i64, epoch: i16) -> Self {
        Self {
            id: ProducerId(id),
            epoch: ProducerEpoch(epoch),
        }
    }

    pub fn first(id: ProducerId) -> Self {
        Self::new(id.0, 0)
    }

    /// With the next epoch, unless this is the last.
    pub fn bumped(self) -> Self {
        Self::new(self.id.0, self.epoch.0.saturating_add(1))
    }
}

impl Timestamp {
    /// What Kafka stores and sends for a record without a time.
    pub const NONE: Self = Self(-1);

    /// Milliseconds from `earlier` to this; negative if `earlier` is later.
    pub fn millis_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Tells a topic from an earlier one of the same name. Shown as Kafka shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

impl fmt::Display for TopicId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for TopicId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(drop)?;
        Uuid::from_slice(&bytes).map(Self).map_err(drop)
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// One of this process's executors, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub usize);

/// A refusal as a client sees it: Kafka's code and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[serde(with = "error_number")]
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    /// A message may quote a client's text, and must still fit a protocol string.
    const MESSAGE_BYTES_MAX: usize = 2048;

    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::MESSAGE_BYTES_MAX));
        Self { code, message }
    }
}

/// The start of a user's text, short enough for a message.
pub fn excerpt(text: &str) -> &str {
    let end = text.char_indices().nth(EXCERPT_CHARACTERS);
    end.map_or(text, |(position, _)| &text[..position])
}

/// Stores an error code as its number in the protocol.
mod error_number {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::ErrorCode;

    pub fn serialize<S: Serializer>(code: &ErrorCode, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i16(code.code())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<ErrorCode, D::Error> {
        let code = ErrorCode::try_from_code(i16::deserialize(deserializer)?);
        code.ok_or_else(|| de::Error::custom("0 is not an error code"))
    }
}
