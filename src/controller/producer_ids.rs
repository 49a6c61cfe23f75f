//! Blocks of producer ids.
//!
//! A block is committed before any id of it is handed out, and what a stopped broker had left
//! of it is dropped. So no id is issued twice.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Draft, Request};
use crate::metadata::Record;
use crate::model::{ProducerId, Refusal};

const BLOCK_SIZE: i64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocateProducerIds;

impl Request for AllocateProducerIds {
    type Reply = Range<i64>;

    fn decide(self, draft: &mut Draft) -> Result<Range<i64>, Refusal> {
        let start = draft.image.next_producer_id();
        let end = ProducerId(start.0 + BLOCK_SIZE);
        draft.push(Record::ProducerIdsIssued { end });
        Ok(start.0..end.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::cluster_of;

    #[test]
    fn blocks_that_share_a_commit_do_not_overlap() {
        let mut cluster = cluster_of(1);
        assert_eq!(cluster.decide(AllocateProducerIds), Ok(0..1000));
        assert_eq!(cluster.decide(AllocateProducerIds), Ok(1000..2000));
    }
}
