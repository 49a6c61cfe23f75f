//! What storage takes for granted of the states and entries that it reads back.
//!
//! A checksum shows only that bytes are as they were written. These checks make a file that was
//! written wrong an error at the start, and not an overflow, a bad index or a path outside the log
//! dir later on.

use super::journal_format::Entry;
use super::layout;
use super::segment::StoredSegment;
use super::snapshot::LogState;
use super::swap::Swap;
use crate::metadata::check_topic_name;
use crate::model::Offset;

/// Positions in a segment take four bytes in its index and in the journal.
const SIZE_MAX: u64 = u32::MAX as u64;

/// No log gets further, and adding to such an offset cannot overflow.
pub fn is_possible(offset: Offset) -> bool {
    (0..1 << 62).contains(&offset.0)
}

fn are_coherent(segments: &[StoredSegment]) -> bool {
    let is_coherent = |it: &StoredSegment| {
        let indexes = [it.offset_index_size, it.time_index_size, it.aborts.size];
        is_possible(it.summary.base)
            && is_possible(it.summary.greatest_time().offset)
            && indexes.into_iter().fold(it.summary.size, u64::max) <= SIZE_MAX
    };
    segments.iter().all(is_coherent)
        && segments.is_sorted_by(|one, next| one.summary.base < next.summary.base)
}

impl LogState {
    pub(super) fn is_coherent(&self) -> bool {
        let log = &self.outline;
        let offsets = [log.start_offset, log.high_watermark, log.end_offset];
        check_topic_name(&log.topic).is_ok()
            && offsets.into_iter().all(is_possible)
            && are_coherent(&log.segments)
            && (log.segments.last()).is_none_or(|active| active.summary.base <= log.end_offset)
            && log.cleaning.swap.as_deref().is_none_or(Swap::is_coherent)
            && self.producers.is_coherent()
    }
}

impl Swap {
    pub(super) fn is_coherent(&self) -> bool {
        layout::is_staging_name(&self.folder)
            && !self.folder.contains('/')
            && !self.replaced.is_empty()
            && are_coherent(&self.segments)
    }
}

impl Entry<'_> {
    pub(super) fn is_coherent(&self) -> bool {
        (self.topic.is_empty() || check_topic_name(self.topic).is_ok())
            && is_possible(self.segment)
            && self.end() <= SIZE_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ProducerEpoch, ProducerId, Timestamp};
    use crate::record::{BatchBuilder, Codec, Marker};
    use crate::storage::replay::REPLAY_LIMITS;
    use crate::storage::segment::Segment;

    fn state_with_segments(bases: [i64; 2]) -> LogState {
        let mut state = LogState::empty("events".into(), REPLAY_LIMITS);
        let segments = bases.map(|base| Segment::new(Offset(base)).stored([0; 4]));
        (state.outline.segments, state.outline.end_offset) = (segments.into(), Offset(9));
        state
    }

    fn encode(state: &LogState) -> Vec<u8> {
        LogState::encode(&state.outline, &state.producers).into()
    }

    #[test]
    fn a_state_that_no_log_could_have_is_refused() {
        assert!(LogState::decode(&encode(&state_with_segments([0, 5]))).is_ok());
        let flaws: [fn(&mut LogState); 6] = [
            |state| state.outline.topic = "../events".into(),
            |state| state.outline.end_offset = Offset(i64::MAX),
            |state| state.outline.segments[0].summary.size = u64::MAX,
            |state| *state = state_with_segments([5, 0]),
            |state| *state = state_with_segments([-1, 5]),
            |state| *state = state_with_segments([0, 10]),
        ];
        for (number, flaw) in flaws.into_iter().enumerate() {
            let mut state = state_with_segments([0, 5]);
            flaw(&mut state);
            assert!(LogState::decode(&encode(&state)).is_err(), "{number}");
        }
    }

    #[test]
    fn no_changed_byte_of_a_state_keeps_its_open_transaction_from_ending() {
        let (producer, epoch, now) = (ProducerId(1), ProducerEpoch(0), Timestamp(0));
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(now, None, None);
        let batch = builder.finish().transactional(producer, epoch, 0);
        let mut state = state_with_segments([0, 5]);
        state.producers.record(&batch.header, &batch.body, now);
        let marker = Marker {
            producer,
            epoch,
            commit: false,
            coordinator_epoch: 0,
        };
        let marker = marker.to_batch(now);

        let encoded = encode(&state);
        for (position, byte) in (0..encoded.len()).flat_map(|it| [(it, 0), (it, 1), (it, 9)]) {
            let mut changed = encoded.clone();
            changed[position] = byte;
            if let Ok(LogState { mut producers, .. }) = LogState::decode(&changed) {
                producers.record(&marker.header, &marker.body, now);
                let row = producers.row(producer).unwrap();
                assert_eq!(row.transaction_start, None);
            }
        }
    }
}
