//! Fetch responses, read where they lie.

use bytes::Buf;
use corelog::model::{ErrorCode, Offset, ProducerId};

use super::fields::Fields;
use crate::error::Result;

/// What a fetch response has of one partition.
#[derive(Clone, Copy, Default)]
pub struct Fetched<'a> {
    pub batches: &'a [u8],
    aborted: &'a [u8],
}

impl Fetched<'_> {
    const ABORTED_SIZE: usize = 16;

    /// Where each aborted transaction begins.
    pub fn aborted(&self) -> impl Iterator<Item = (Offset, ProducerId)> {
        let entries = self.aborted.chunks_exact(Self::ABORTED_SIZE);
        entries.map(|mut entry| {
            let producer = ProducerId(entry.get_i64());
            (Offset(entry.get_i64()), producer)
        })
    }
}

/// Calls `visit` with each partition of a fetch response, and its batches or error.
/// Returns the session's id, or the error of the whole response.
pub fn read_fetch<'a>(
    frame: &'a [u8],
    mut visit: impl FnMut(usize, Result<Fetched<'a>, ErrorCode>) -> Result<()>,
) -> Result<Result<i32, ErrorCode>> {
    let mut fields = Fields(frame);
    fields.take(8)?; // Correlation id and throttle time.
    let (error, session) = (fields.error()?, fields.int32()?);
    fields.each_partition(|partition, fields| {
        let error = fields.error()?;
        fields.take(24)?; // High watermark, last stable offset and log start.
        let count = fields.length()?;
        let aborted = fields.take(Fetched::ABORTED_SIZE * count)?;
        fields.take(4)?; // The preferred replica.
        let size = fields.length()?;
        let batches = fields.take(size)?;
        visit(
            partition,
            error.map_or(Ok(Fetched { batches, aborted }), Err),
        )
    })?;
    Ok(error.map_or(Ok(session), Err))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, PartitionData,
    };
    use kafka_protocol::messages::{FetchRequest, FetchResponse};
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::load::wire::Versioned;

    #[test]
    fn a_fetch_response_is_read_whole_or_refused() {
        let partition = PartitionData::default()
            .with_partition_index(3)
            .with_aborted_transactions(Some(vec![
                AbortedTransaction::default()
                    .with_producer_id(5.into())
                    .with_first_offset(6),
            ]))
            .with_records(Some(Bytes::from_static(b"batches")));
        let topic = FetchableTopicResponse::default()
            .with_topic(corelog::admin::wire("topic"))
            .with_partitions(vec![partition]);
        let response = FetchResponse::default()
            .with_session_id(9)
            .with_responses(vec![topic]);
        let mut frame = vec![0; 4];
        response.encode(&mut frame, FetchRequest::VERSION).unwrap();

        let mut seen = Vec::new();
        let session = read_fetch(&frame, |partition, fetched| {
            let fetched = fetched.unwrap();
            assert!(fetched.aborted().eq([(Offset(6), ProducerId(5))]));
            seen.push((partition, fetched.batches));
            Ok(())
        });
        assert_eq!(
            (session.unwrap(), seen),
            (Ok(9), vec![(3, &b"batches"[..])])
        );
        assert!((0..frame.len()).all(|cut| read_fetch(&frame[..cut], |_, _| Ok(())).is_err()));
    }
}
