//! Checks a partition's folder as Kafka's tools would read it, without storage's own readers.

use std::path::{Path, PathBuf};

use bytes::Buf;

use super::clients::Partition;
use super::history::History;
use super::world::World;
use crate::model::{Offset, Timestamp};
use crate::record::Batch;
use crate::runtime::Disk;
use crate::storage::layout;

impl World {
    /// The paths of a partition's files with this extension, in order.
    pub fn files_of(&self, partition: &Partition, extension: &str) -> Vec<PathBuf> {
        let folder = partition.log.path();
        let names = self.simulation.block_on(self.disk().list(&folder));
        let paths = names.unwrap().into_iter().map(|name| folder.join(name));
        paths
            .filter(|path| path.extension().is_some_and(|found| found == extension))
            .collect()
    }

    /// Every partition's files must hold exactly its batches, with no padding.
    pub fn check_files(&self) {
        for partition in self.open_partitions() {
            let history = &*partition.history.borrow();
            if history.batches.is_empty() {
                continue;
            }
            if self.tidies {
                self.check_tidied_files(partition);
            } else {
                self.check_segments(partition, history);
                self.check_text_files(partition, history);
                self.check_abort_indexes(partition, history);
            }
        }
    }

    fn check_segments(&self, partition: &Partition, history: &History) {
        let read = |path: PathBuf| self.disk().with_bytes(&path, |bytes| bytes.clone());
        let mut end = partition.log.start_offset();
        for path in self.files_of(partition, "log") {
            let base = base_of(&path);
            assert!(
                base >= end && history.first_within(end, base).is_none(),
                "{path:?}"
            );
            end = history.check_bytes(base, &read(path.clone()));
            let batches = history.from(base);
            let batches = &batches[..batches.len() - history.from(end).len()];
            check_offset_index(&read(path.with_extension("index")), base, batches);
            let last = check_time_index(&read(path.with_extension("timeindex")), base, batches);
            if end < history.end() {
                let times = batches.iter().map(|batch| batch.header.max_timestamp());
                assert_eq!(last, times.max(), "{path:?} is sealed");
            }
        }
        assert_eq!(end, history.end(), "the segments end early");
    }

    /// Each aborted transaction must be listed once, with the segment that holds its marker.
    fn check_abort_indexes(&self, partition: &Partition, history: &History) {
        let mut listed = Vec::new();
        for path in self.files_of(partition, "txnindex") {
            let index = self.disk().with_bytes(&path, |bytes| bytes.clone());
            assert!(!index.is_empty(), "{path:?}");
            for mut entry in index.chunks(34) {
                assert_eq!(entry.get_i16(), 0);
                let [producer, first, marker, stable] = [(); 4].map(|()| entry.get_i64());
                let segment = partition.log.state.borrow().segment(Offset(marker)).base();
                assert!(segment == base_of(&path) && stable <= marker + 1);
                listed.push([producer, first, marker]);
            }
        }
        assert_eq!(listed, history.aborts());
    }

    fn check_text_files(&self, partition: &Partition, history: &History) {
        let read = |name| {
            let path = partition.log.path().join(name);
            String::from_utf8(self.disk().with_bytes(&path, |bytes| bytes.clone())).unwrap()
        };
        let metadata = format!("version: 0\ntopic_id: {}", partition.log.id.topic);
        assert_eq!(read("partition.metadata"), metadata);

        let mut firsts: Vec<_> = history.batches.iter().map(|batch| batch.header).collect();
        firsts.dedup_by_key(|header| header.leader_epoch());
        let mut epochs = format!("0\n{}\n", firsts.len());
        for first in firsts {
            epochs += &format!("{} {}\n", first.leader_epoch(), first.base_offset());
        }
        assert_eq!(read("leader-epoch-checkpoint"), epochs);
    }
}

fn base_of(path: &Path) -> Offset {
    layout::segment_of(path.file_name().unwrap().to_str().unwrap()).unwrap()
}

/// Each entry must name a later batch than the one before it, and that batch's position.
pub fn check_offset_index(mut index: &[u8], base: Offset, batches: &[Batch]) {
    let mut candidates = batches.iter().scan(0, |end, batch| {
        let position = std::mem::replace(end, *end + batch.header.size() as u32);
        Some((batch.header.last_offset(), position))
    });
    while !index.is_empty() {
        let entry = (base.after(index.get_u32().into()), index.get_u32());
        let is_valid = candidates.any(|candidate| candidate == entry);
        assert!(is_valid, "offset index entry {entry:?} of segment {base}");
    }
}

/// Each entry must name a batch that sets a new greatest time. Returns the last entry's time.
pub fn check_time_index(mut index: &[u8], base: Offset, batches: &[Batch]) -> Option<Timestamp> {
    let mut greatest = Timestamp::NONE;
    let mut candidates = batches.iter().filter_map(|Batch { header, .. }| {
        let is_greatest = header.max_timestamp() > greatest;
        greatest = greatest.max(header.max_timestamp());
        is_greatest.then_some((greatest, header.last_offset()))
    });
    let mut last = None;
    while !index.is_empty() {
        let entry = (
            Timestamp(index.get_i64()),
            base.after(index.get_u32().into()),
        );
        let is_valid = candidates.any(|candidate| candidate == entry);
        assert!(is_valid, "time index entry {entry:?} of segment {base}");
        last = Some(entry.0);
    }
    last
}
