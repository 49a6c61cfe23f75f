//! Why a partition refuses a producer, and the code that Kafka gives for each cause.

use crate::model::{ErrorCode, ProducerEpoch, Refusal};

/// Why a partition refused a producer's batch, or a marker for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("producer epoch {sent} was replaced by {current}")]
    Fenced {
        sent: ProducerEpoch,
        current: ProducerEpoch,
    },
    #[error("expected sequence number {expected} but got {sent}")]
    OutOfOrder { sent: i32, expected: i32 },
    #[error("a batch that is not transactional arrived inside an open transaction")]
    TransactionOpen,
    #[error("the partition is not in an ongoing transaction of this producer")]
    NotInTransaction,
    #[error("the producer's previous transaction has not ended yet")]
    Concurrent,
    #[error("the marker belongs to a transaction before that of producer epoch {0}")]
    LateMarker(ProducerEpoch),
    #[error("coordinator epoch {sent} was replaced by {current}")]
    CoordinatorFenced { sent: i32, current: i32 },
}

impl ProducerError {
    /// The code for a Produce or WriteTxnMarkers response.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Fenced { .. } | Self::LateMarker(_) => ErrorCode::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            Self::TransactionOpen | Self::NotInTransaction => ErrorCode::InvalidTxnState,
            Self::Concurrent => ErrorCode::ConcurrentTransactions,
            Self::CoordinatorFenced { .. } => ErrorCode::TransactionCoordinatorFenced,
        }
    }
}

impl From<ProducerError> for Refusal {
    fn from(error: ProducerError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}
