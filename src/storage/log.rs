//! One partition's log, as memory knows it.
//!
//! Appending only changes memory. [`super::commit`] makes appends durable, which moves the
//! [`super::bounds`] of what readers see. [`super::flush`] writes the files.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, RwLock};

use super::aborts::RecentAborts;
use super::cleaning::Cleaning;
use super::epochs::Epochs;
use super::flush::Folder;
use super::layout::{self, PerKind};
use super::segment::{Segment, SegmentLimits};
use super::snapshot::LogState;
use super::subscription::Subscription;
use super::volume::Volume;
use super::wait::Waiters;
use crate::model::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, Timestamp};
use crate::producer::{Guard, ProducerError, Producers, TransactionVersion};
use crate::record::Header;

/// How many ticks a reader without a subscription keeps the pages ahead of it cached.
const READER_TICKS: u64 = 20;

pub struct Log {
    pub(super) id: PartitionId,
    pub(super) topic: Arc<str>,
    pub(super) volume: Rc<Volume>,
    pub(super) state: RefCell<State>,
    /// Held while the log's files change, so that no two writes of a block overlap.
    pub(super) folder: Mutex<Folder>,
    /// Shared by readers of the files, and held alone while segments are removed or replaced.
    pub(super) files: RwLock<()>,
    /// The folder of a log that only stages another's compacted segments.
    pub(super) staging: Option<Box<Path>>,
}

pub(super) struct State {
    /// Never empty. The last one is appended to.
    pub segments: VecDeque<Segment>,
    pub start_offset: Offset,
    pub high_watermark: Offset,
    pub synced_offset: Offset,
    pub end_offset: Offset,
    /// How far the other replicas let the high watermark rise.
    pub ceiling: Option<Offset>,
    pub waiters: Waiters,
    pub epochs: Epochs,
    pub epochs_changed: bool,
    pub producers: Producers,
    pub recent_aborts: RecentAborts,
    pub limits: SegmentLimits,
    pub cleaning: Cleaning,
    pub subscriptions: Vec<Rc<Subscription>>,
    /// Whether one of them reads to the end, and so must hear of each append.
    pub is_followed: bool,
    /// The offset last read, and the tick of that read.
    pub last_read: Option<(Offset, u64)>,
    pub last_append_tick: u64,
    /// The commit that holds the last append, and the log's last part in it.
    pub last_commit: u64,
    pub last_part: usize,
    /// Whether a checkpoint or an earlier commit gives recovery the topic's name.
    pub named: bool,
    pub closed: bool,
    pub cuts_pending: u32,
    /// Counts the times that the end was cut off. Offsets from before one may mean other records.
    pub cuts_made: u32,
    /// See [`Log::refetch_from`].
    pub refetch_from: Option<Offset>,
    pub queued: Queued,
}

/// Which of its store's queues the log is in.
#[derive(Default)]
pub(super) struct Queued {
    pub changed: bool,
    pub active: bool,
    pub cached: bool,
    pub flush: bool,
}

impl Log {
    pub(super) fn new(
        volume: Rc<Volume>,
        id: PartitionId,
        topic: Arc<str>,
        limits: SegmentLimits,
    ) -> Rc<Self> {
        Self::restore(volume, id, LogState::empty(topic, limits))
    }

    pub(super) fn restore(volume: Rc<Volume>, id: PartitionId, stored: LogState) -> Rc<Self> {
        let LogState { outline, producers } = stored;
        let on_disk = !outline.segments.is_empty();
        let folder = Folder::new(on_disk, outline.cleaning.has_gaps);
        let restored = outline.segments.into_iter().map(Segment::restore);
        let first = (!on_disk).then(|| Segment::new(outline.end_offset));
        let mut segments: VecDeque<_> = restored.chain(first).collect();
        segments.shrink_to_fit();
        let state = State {
            segments,
            start_offset: outline.start_offset,
            high_watermark: outline.high_watermark,
            synced_offset: outline.end_offset,
            end_offset: outline.end_offset,
            ceiling: None,
            waiters: Waiters::default(),
            epochs: outline.epochs,
            epochs_changed: !on_disk,
            producers,
            recent_aborts: RecentAborts::starting_at(outline.aborts_end),
            limits: outline.limits,
            cleaning: outline.cleaning,
            subscriptions: Vec::new(),
            is_followed: false,
            last_read: None,
            last_append_tick: 0,
            last_commit: 0,
            last_part: 0,
            named: on_disk,
            closed: false,
            cuts_pending: 0,
            cuts_made: 0,
            refetch_from: outline.refetch_from,
            queued: Queued::default(),
        };
        Rc::new(Self {
            id,
            topic: outline.topic,
            volume,
            state: RefCell::new(state),
            folder: Mutex::new(folder),
            files: RwLock::default(),
            staging: None,
        })
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub fn start_offset(&self) -> Offset {
        self.state.borrow().start_offset
    }

    pub fn is_closed(&self) -> bool {
        self.state.borrow().closed
    }

    /// The bytes in its segments, written or not.
    pub fn size(&self) -> u64 {
        self.state.borrow().segments.iter().map(Segment::size).sum()
    }

    pub fn max_timestamp(&self) -> Option<Timestamp> {
        let state = self.state.borrow();
        let greatest = state
            .segments
            .iter()
            .map(|segment| segment.summary.max_timestamp)
            .max();
        greatest.filter(|&timestamp| timestamp > Timestamp::NONE)
    }

    /// See [`Cleaning::has_gaps`].
    pub(super) fn has_gaps(&self) -> bool {
        self.state.borrow().cleaning.has_gaps
    }

    /// The epoch that wrote the record at `offset`.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let state = self.state.borrow();
        state
            .epochs
            .at(offset)
            .filter(|_| offset < state.end_offset)
    }

    pub fn earliest_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.earliest()
    }

    /// The epoch that wrote the last record, even if that has been deleted.
    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest().map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `epoch` that wrote records, and where they end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        let state = self.state.borrow();
        let (found, end) = state.epochs.end_of(epoch);
        (found, end.unwrap_or(state.end_offset))
    }

    pub fn set_limits(&self, limits: SegmentLimits) {
        self.state.borrow_mut().limits = limits;
    }

    /// Forgets the producers that have appended nothing since `idle_since`.
    pub fn expire_producers(&self, idle_since: Timestamp) {
        self.state.borrow_mut().producers.expire(idle_since);
    }

    pub fn producers<T>(&self, look: impl FnOnce(&Producers) -> T) -> T {
        look(&self.state.borrow().producers)
    }

    /// See [`Producers::begin_verification`].
    pub fn begin_verification(
        &self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        first_sequence: i32,
        version: TransactionVersion,
        now: Timestamp,
    ) -> Result<Option<Guard>, ProducerError> {
        let producers = &mut self.state.borrow_mut().producers;
        producers.begin_verification(producer, epoch, first_sequence, version, now)
    }

    /// See [`Producers::confirm_verification`].
    pub fn confirm_verification(&self, guard: Guard) -> bool {
        self.state
            .borrow_mut()
            .producers
            .confirm_verification(guard)
    }

    /// See [`Producers::withdraw_verification`].
    pub fn withdraw_verification(&self, guard: Guard) {
        let producers = &mut self.state.borrow_mut().producers;
        producers.withdraw_verification(guard);
    }

    pub(super) fn segment_paths(&self, base: Offset) -> PerKind<PathBuf> {
        let folder = self.path();
        layout::Kind::ALL.map(|kind| folder.join(kind.file_name(base)))
    }

    pub fn path(&self) -> PathBuf {
        if let Some(staging) = &self.staging {
            return staging.to_path_buf();
        }
        self.volume
            .root
            .join(layout::partition_folder(&self.topic, self.id.index))
    }
}

impl State {
    pub fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }

    /// The place in `segments` of the one that `offset` belongs to.
    pub fn segment_index(&self, offset: Offset) -> usize {
        if self.active().base() <= offset {
            return self.segments.len() - 1;
        }
        self.segments
            .partition_point(|segment| segment.base() <= offset)
            .saturating_sub(1)
    }

    pub fn segment(&self, offset: Offset) -> &Segment {
        &self.segments[self.segment_index(offset)]
    }

    /// The offset at which the segment that `offset` belongs to ends.
    pub fn segment_end(&self, offset: Offset) -> Offset {
        let next = self.segments.get(self.segment_index(offset) + 1);
        next.map_or(self.end_offset, Segment::base)
    }

    pub fn segment_mut(&mut self, offset: Offset) -> &mut Segment {
        let index = self.segment_index(offset);
        &mut self.segments[index]
    }

    /// The segments from the one that holds the start offset, each with the offset it ends at.
    pub fn spans(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        let segments = self.segments.range(self.segment_index(self.start_offset)..);
        let ends = segments.clone().skip(1).map(Segment::base);
        segments.zip(ends.chain([self.end_offset]))
    }

    /// Whether records may be added or deleted: the log is open, and no cut is under way.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !self.closed && self.cuts_pending == 0
    }

    /// Refuses all further use, and tells those who wait.
    pub fn close(&mut self) {
        self.closed = true;
        self.waiters.abandon();
        self.notify_all();
    }

    /// Seals the active segment and starts one at `base`, which is not before the log's end.
    pub fn roll(&mut self, base: Offset) {
        self.active_mut().index_time();
        self.segments.push_back(Segment::new(base));
        self.cleaning.has_gaps |= base > self.end_offset;
        self.end_offset = base;
    }

    /// Adds a batch that has its offsets to the active segment.
    pub fn push(&mut self, header: &Header, body: &[u8], now: Timestamp, volume: &Volume) {
        let (after, index_interval) = (self.end_offset, self.limits.index_interval);
        self.cleaning.has_gaps |= header.base_offset() > after;
        self.active_mut()
            .append(after, header, body, index_interval, now, volume);
        self.epochs_changed |= self
            .epochs
            .observe(header.leader_epoch(), header.base_offset());
        if let Some(aborted) = self.producers.record(header, body, now) {
            self.active_mut().aborts.push(aborted);
            self.recent_aborts.push(aborted);
        }
        self.end_offset = header.next_offset();
        self.last_append_tick = volume.ticks.get();
    }

    /// The place in `segments` from which some have pages.
    pub fn first_with_pages(&self) -> usize {
        let sealed = self.segments.range(..self.segments.len() - 1);
        sealed
            .rev()
            .position(|segment| segment.tail.is_empty() && segment.size() > 0)
            .map_or(0, |count| self.segments.len() - 1 - count)
    }

    pub fn unwritten(&self) -> u64 {
        let segments = self.segments.range(self.first_with_pages()..);
        segments
            .map(|segment| segment.size() - segment.written)
            .sum()
    }

    /// The lowest offset that a reader is expected to ask for, if it has been appended.
    pub fn wanted(&self, tick: u64) -> Option<Offset> {
        let subscribed = self
            .subscriptions
            .iter()
            .map(|subscription| subscription.offset.get());
        let recent = self
            .last_read
            .filter(|&(_, read)| tick - read < READER_TICKS);
        let lowest = subscribed.chain(recent.map(|(offset, _)| offset)).min();
        lowest.filter(|&offset| offset < self.end_offset)
    }

    /// Drops pages as [`Segment::evict`] does, oldest segment first.
    pub fn evict(&mut self, wanted: Option<Offset>, entirely: bool) -> bool {
        for index in self.first_with_pages()..self.segments.len() {
            let next = self.segments.get(index + 1).map(Segment::base);
            let wanted = wanted.filter(|&offset| next.is_none_or(|next| offset < next));
            let segment = &mut self.segments[index];
            let kept = segment.evict(wanted, entirely || next.is_some());
            if !segment.tail.is_empty() {
                return kept || (wanted.is_some() && next.is_some());
            }
        }
        false
    }
}
