//! A leader that has followers: it applies what [`Leader`] decides to the log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Mandate, Partition};
use crate::controller::InSyncChange;
use crate::metadata::Image;
use crate::model::{ErrorCode, LeaderEpoch, NodeId, Offset};
use crate::replication::{Ends, EpochEnd, Leader, Report, Rules, divergence};

pub(super) struct Leading {
    leader: RefCell<Leader>,
    /// Of the followers that are alive.
    lowest_start: Cell<Option<Offset>>,
    /// Tells of a change in `lowest_start`, and of the end of the leader epoch.
    starts_moved: Notify,
}

impl Leading {
    fn note_starts(&self, image: &Image) {
        let lowest = self.leader.borrow().lowest_start(image);
        if self.lowest_start.replace(lowest) != lowest {
            self.starts_moved.notify_waiters();
        }
    }
}

impl Partition {
    fn leading(&self) -> Option<Rc<Leading>> {
        self.leading.borrow().clone()
    }

    /// What `ask` finds out, if there are followers to lead.
    fn ask_leader<T>(&self, ask: impl FnOnce(&Leader) -> T) -> Option<T> {
        Some(ask(&self.leading.borrow().as_ref()?.leader.borrow()))
    }

    fn ends(&self) -> Ends {
        Ends {
            high_watermark: self.log.high_watermark(),
            synced: self.log.synced_offset(),
            end: self.log.end_offset(),
        }
    }

    /// Begins or goes on leading. Returns whether enough replicas are in sync.
    pub(super) fn lead(&self, mandate: Mandate) -> bool {
        let rules = Rules {
            partition: mandate.state.clone(),
            min_in_sync: mandate.config.min_insync_replicas,
        };
        let leading = self.leading().unwrap_or_else(|| {
            Rc::new(Leading {
                leader: RefCell::new(Leader::new(rules.clone(), self.log.end_offset())),
                lowest_start: Cell::default(),
                starts_moved: Notify::new(),
            })
        });
        self.leading.replace(Some(leading.clone()));
        (leading.leader.borrow_mut()).update(rules, self.ends(), mandate.image);
        leading.note_starts(mandate.image);
        self.apply(&leading);
        leading.leader.borrow().has_enough_in_sync()
    }

    pub(super) fn stop_leading(&self) {
        if let Some(leading) = self.leading.take() {
            leading.starts_moved.notify_waiters();
        }
    }

    /// Returns whether the in-sync set is to change.
    fn apply(&self, leading: &Leading) -> bool {
        let leader = leading.leader.borrow();
        // Without any ceiling, storage would keep nothing to make a later truncation cheap.
        let ceiling = leader.ceiling().unwrap_or(Offset(i64::MAX));
        self.store.set_ceiling(&self.log, Some(ceiling));
        if self.is_compacted() {
            self.log.set_cleaning_bound(leader.cleaning_bound());
        }
        leader.wants_change()
    }

    /// Where this log parts from a follower's that ends at `end`, if it does.
    ///
    /// Nothing vouches for an epoch older than all that this log knows: deletion or compaction took
    /// its records. Its follower is sent before the log's start, or it could keep an uncommitted
    /// batch, or what one says of a producer.
    pub fn divergence_from(
        &self,
        last_epoch: Option<LeaderEpoch>,
        end: Offset,
    ) -> Result<Option<EpochEnd>, ErrorCode> {
        // A follower's log has no epoch while it is empty.
        let epoch = last_epoch.unwrap_or(self.leader_epoch());
        let own = self.end_of_epoch(epoch);
        let (own_epoch, mut own_end) = own.ok_or(ErrorCode::OffsetOutOfRange)?;
        if last_epoch.is_some() && self.log.earliest_epoch().is_none_or(|first| epoch < first) {
            own_end = self.start_offset().after(-1).max(Offset(0));
        }
        Ok(divergence((epoch, end), (own_epoch, own_end)))
    }

    /// Notes a follower's fetch. Returns whether the in-sync set is to change.
    pub fn fetched(
        &self,
        follower: NodeId,
        report: Report,
        image: &Image,
        now: Instant,
    ) -> Result<bool, ErrorCode> {
        let leading = self.leading().ok_or(ErrorCode::UnknownLeaderEpoch)?;
        (leading.leader.borrow_mut()).fetched(follower, report, self.ends(), image, now)?;
        if leading.lowest_start.get() != Some(report.start) {
            leading.note_starts(image);
        }
        Ok(self.apply(&leading))
    }

    /// See [`Leader::review`]. Returns whether the in-sync set is to change.
    pub fn review(&self, image: &Image, lag_max: Duration, now: Instant) -> bool {
        self.leading().is_some_and(|leading| {
            (leading.leader.borrow_mut()).review(self.ends(), image, lag_max, now);
            leading.note_starts(image);
            self.apply(&leading)
        })
    }

    pub fn proposal(&self, image: &Image) -> Option<InSyncChange> {
        self.ask_leader(|leader| leader.proposal(self.id, image))?
    }

    /// Whether no earlier leader can have shown a higher high watermark (KIP-207).
    pub fn knows_its_end(&self) -> bool {
        self.ask_leader(|leader| leader.has_caught_up(self.high_watermark())) != Some(false)
    }

    /// The follower to which a consumer in `rack` is sent.
    pub fn nearest(&self, rack: &str, offset: Offset, image: &Image) -> Option<NodeId> {
        self.ask_leader(|leader| leader.nearest(rack, offset, image))?
    }

    /// Whether `leader.replication.throttled.rate` applies to what `follower` fetches.
    pub fn throttles(&self, follower: NodeId) -> bool {
        let throttled = &self.config.borrow().leader_replication_throttled_replicas;
        self.ask_leader(|leader| leader.counts(follower)) == Some(false)
            && throttled.contains(self.id.index, self.node)
    }

    /// Resolves once every follower that is alive has deleted the records before `start`.
    pub(super) async fn followed_to(&self, start: Offset) -> Result<(), ErrorCode> {
        let is_behind = |it: &Rc<Leading>| it.lowest_start.get().is_some_and(|it| it < start);
        while let Some(leading) = self.leading().filter(is_behind) {
            leading.starts_moved.notified().await;
        }
        (self.is_leader().then_some(())).ok_or(ErrorCode::NotLeaderOrFollower)
    }
}
