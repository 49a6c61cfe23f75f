//! Tells which batches in a stretch of log belong to aborted transactions.

use crate::producer::Aborted;
use crate::record::Header;

/// In order of producer, and then of offset.
pub struct Aborts(Vec<Aborted>);

impl Aborts {
    /// `aborted` must hold every aborted transaction that overlaps the stretch.
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|aborted| (aborted.producer, aborted.marker_offset));
        Self(aborted)
    }

    /// The aborted transaction that a batch is in, or is the marker of.
    pub fn of(&self, header: &Header) -> Option<Aborted> {
        let id = header.producer().filter(|_| header.is_transactional())?.id;
        let offset = header.base_offset();
        let is_earlier = |other: &Aborted| (other.producer, other.marker_offset) < (id, offset);
        let next = *self.0.get(self.0.partition_point(is_earlier))?;
        (next.producer == id && next.first_offset <= offset).then_some(next)
    }
}
