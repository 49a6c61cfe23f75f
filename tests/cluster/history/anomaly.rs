//! What a correct cluster never does. Interleaved transactions are not here: Kafka allows them.

use super::{Consumer, GroupId, Mark, Partition, Place, TransactionId, Value};
use crate::fixture::cluster::NodeId;

#[derive(Clone, Debug, PartialEq)]
pub enum Anomaly {
    TwoValuesAtOneOffset(Place, [Value; 2]),
    OneValueAtTwoOffsets(Value, [Place; 2]),
    /// It was acknowledged or consumed, and this replica does not serve it.
    Lost(Value, NodeId),
    /// This replica gives a key this value, although a later record deleted the key.
    Revived(Value, NodeId),
    /// It is visible, but was never sent to that partition.
    NeverSent(Value, Place),
    FailedButVisible(Value, Place),
    AbortedButVisible(Value, Place),
    /// The first value of one writer lies before the second, which it sent earlier.
    OutOfOrder(Partition, [Value; 2]),

    PartlyVisible(TransactionId),
    VisibleBeforeCommit(Value, Place),
    /// The group's offset and the transactions that took effect disagree about this input.
    NotProcessedOnce {
        group: GroupId,
        input: Place,
        times: usize,
        committed: i64,
    },

    /// The consumer passed over this record.
    Skipped(Consumer, Place),
    /// The consumer went back to this record.
    Rewound(Consumer, Place),
    WentBackwards {
        mark: Mark,
        from: i64,
        to: Place,
    },
    /// The group had this offset, and no commit can have put it there by then.
    NeverCommitted(GroupId, Place),

    /// The first batch below the high watermark that these replicas do not share.
    ReplicasDiffer(Place, [NodeId; 2]),

    /// No write that began after the healing was acknowledged.
    NoProgress(Partition),
    NeverDelivered(GroupId, Place),
    /// The last stable offset of this replica stays here, below the high watermark.
    HangingTransaction(Place, NodeId),
}
