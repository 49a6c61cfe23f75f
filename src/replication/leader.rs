//! A leader's view of its followers during one leader epoch.
//!
//! # Invariants
//! - The ceiling counts every follower that the controller may yet hold to be in sync: those
//!   that are, and all that were proposed since the partition's epoch last moved. An accepted
//!   proposal always moves it, so replies need no reading and a delayed request does no harm.
//! - A follower is proposed only if it has all that may have been acknowledged, and only in the run
//!   of its broker that showed that. The next run may have lost it.
//! - Nor is it before the leader has synced what it held when the follower came. A sole replica
//!   may hold markers whose decision is durable only once they are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::controller::InSyncChange;
use crate::metadata::{Image, Partition};
use crate::model::{BrokerEpoch, ErrorCode, NodeId, Offset, PartitionId};

/// The ceiling that keeps the high watermark where it is.
pub const HOLD: Offset = Offset(0);

/// A follower that is out of sync is waited for only if it fetches at least this often.
const CLOSING_INTERVAL_MAX: Duration = Duration::from_secs(1);

/// The leader's log at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub high_watermark: Offset,
    pub synced: Offset,
    pub end: Offset,
}

/// What the metadata says of a partition.
#[derive(Clone)]
pub struct Rules {
    pub partition: Arc<Partition>,
    pub min_in_sync: usize,
}

/// What a follower's fetch says of its log, once that is known to agree with the leader's.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub broker_epoch: BrokerEpoch,
    pub start: Offset,
    pub synced: Offset,
}

impl Report {
    /// Within one run of a broker and one leader epoch, neither end of a follower's log falls.
    fn precedes(self, other: Self) -> bool {
        let position = |it: Self| (it.broker_epoch, it.synced, it.start);
        position(self) < position(other)
    }
}

pub struct Leader {
    rules: Rules,
    has_enough_in_sync: bool,
    epoch_start: Offset,
    followers: SmallVec<[Follower; 2]>,
}

struct Follower {
    id: NodeId,
    membership: Membership,
    report: Option<Report>,
    /// The leader's end when the follower became its own. What lies before may have been
    /// acknowledged whatever the high watermark says.
    floor: Offset,
    /// The leader's end at some moment, until the follower gets there.
    goal: Option<(Offset, Instant)>,
    /// Whether it has missed its goal for too long.
    lagging: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Membership {
    /// With the leader's end at its last fetch, and the time of that.
    Out(Option<(Offset, Instant)>),
    /// One fetch behind. The high watermark waits for it, or under load it would never catch up.
    Closing(Offset, Instant),
    Proposed(BrokerEpoch),
    InSync,
}

impl Leader {
    /// Begins a leader epoch with a log that ends at `end`.
    pub fn new(rules: Rules, end: Offset) -> Self {
        let mut leader = Self {
            rules,
            has_enough_in_sync: false,
            epoch_start: end,
            followers: SmallVec::new(),
        };
        leader.enrol(end, true);
        leader
    }

    /// Takes newer metadata of the same leader epoch.
    pub fn update(&mut self, rules: Rules, ends: Ends, image: &Image) {
        let settled = rules.partition.epoch != self.rules.partition.epoch;
        self.rules = rules;
        self.enrol(ends.end, settled);
        for follower in &mut self.followers {
            follower.admit(ends, image);
        }
    }

    fn enrol(&mut self, end: Offset, settled: bool) {
        let partition = &self.rules.partition;
        self.has_enough_in_sync = partition.has_enough_in_sync(self.rules.min_in_sync);
        self.followers
            .retain(|follower| partition.replicas.contains(&follower.id));
        for &id in &partition.replicas {
            if Some(id) != partition.leader && self.followers.iter().all(|it| it.id != id) {
                self.followers.push(Follower::new(id, end));
            }
        }
        for follower in self.followers.iter_mut().filter(|_| settled) {
            follower.membership = match partition.in_sync.contains(&follower.id) {
                true => Membership::InSync,
                false => Membership::Out(None),
            };
        }
    }

    /// Notes a follower's fetch.
    pub fn fetched(
        &mut self,
        id: NodeId,
        report: Report,
        ends: Ends,
        image: &Image,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let follower = self.followers.iter_mut().find(|it| it.id == id);
        let follower = follower.ok_or(ErrorCode::UnknownLeaderEpoch)?;
        // A fetch on a connection that the follower has given up may arrive after a later one.
        if follower.report.is_some_and(|known| report.precedes(known)) {
            return Ok(());
        }
        follower.report = Some(report);
        if follower
            .goal
            .take_if(|goal| goal.0 <= report.synced)
            .is_some()
        {
            follower.lagging = false;
        }
        let previous = match follower.membership {
            Membership::Out(previous) => previous,
            Membership::Closing(end, then) => Some((end, then)),
            Membership::Proposed(_) | Membership::InSync => return Ok(()),
        };
        let keeps_up = previous
            .is_some_and(|(end, then)| report.synced >= end && now - then <= CLOSING_INTERVAL_MAX);
        follower.membership = match keeps_up && follower.eligible_run(image).is_some() {
            true => Membership::Closing(ends.end, now),
            false => Membership::Out(Some((ends.end, now))),
        };
        follower.admit(ends, image);
        Ok(())
    }

    /// Looks for followers that have lagged for over `lag_max`, or that have become eligible.
    /// It is due several times in `lag_max`, and whenever a broker's standing changes.
    pub fn review(&mut self, ends: Ends, image: &Image, lag_max: Duration, now: Instant) {
        for follower in &mut self.followers {
            if follower
                .report
                .is_none_or(|report| report.synced < ends.end)
            {
                let (_, since) = *follower.goal.get_or_insert((ends.end, now));
                follower.lagging = now - since > lag_max;
            }
            if let Membership::Closing(end, then) = follower.membership {
                follower.membership = Membership::Out(Some((end, then)));
            }
            follower.admit(ends, image);
        }
    }

    /// Whether the controller is to be asked, again and again until the partition's epoch moves.
    pub fn wants_change(&self) -> bool {
        self.followers.iter().any(|it| match it.membership {
            Membership::Proposed(_) => true,
            Membership::InSync => it.lagging,
            Membership::Out(_) | Membership::Closing(..) => false,
        })
    }

    /// What to ask for. It may be the present set, which withdraws an earlier proposal.
    pub fn proposal(&self, partition: PartitionId, image: &Image) -> Option<InSyncChange> {
        let state = &self.rules.partition;
        let followers = self.followers.iter().filter(|it| match it.membership {
            Membership::Proposed(run) => !it.lagging && it.eligible_run(image) == Some(run),
            Membership::InSync => !it.lagging,
            Membership::Out(_) | Membership::Closing(..) => false,
        });
        let members = state.leader.into_iter().chain(followers.map(|it| it.id));
        let epoch_of = |id| image.broker(id).map(|broker| broker.epoch);
        self.wants_change().then(|| InSyncChange {
            partition,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.epoch,
            in_sync: members
                .map(|id| (id, epoch_of(id).unwrap_or_default()))
                .collect(),
        })
    }

    /// How far the followers let the high watermark rise. `None` if none of them counts.
    pub fn ceiling(&self) -> Option<Offset> {
        if !self.has_enough_in_sync {
            return Some(HOLD);
        }
        let counts = |it: &&Follower| !matches!(it.membership, Membership::Out(_));
        let counted = self.followers.iter().filter(counts);
        counted.map(Follower::synced).min()
    }

    /// Below this every assigned follower has the log, whether or not it is in sync.
    pub fn cleaning_bound(&self) -> Option<Offset> {
        self.followers.iter().map(Follower::synced).min()
    }

    /// The lowest start of the followers that are alive.
    pub fn lowest_start(&self, image: &Image) -> Option<Offset> {
        let alive = self.followers.iter().filter(|it| image.is_active(it.id));
        alive
            .map(|it| it.report.map_or(Offset(0), |report| report.start))
            .min()
    }

    pub fn has_enough_in_sync(&self) -> bool {
        self.has_enough_in_sync
    }

    /// Whether the high watermark is known to be no lower than any that an earlier leader showed.
    pub fn has_caught_up(&self, high_watermark: Offset) -> bool {
        high_watermark >= self.epoch_start
    }

    /// Whether the high watermark waits for this follower.
    pub fn counts(&self, id: NodeId) -> bool {
        let mut followers = self.followers.iter();
        followers.any(|it| it.id == id && !matches!(it.membership, Membership::Out(_)))
    }

    /// The furthest in-sync follower in `rack` that has `offset`, unless the leader is there too.
    pub fn nearest(&self, rack: &str, offset: Offset, image: &Image) -> Option<NodeId> {
        let is_near = |id| image.broker(id).and_then(|it| it.rack.as_deref()) == Some(rack);
        if self.rules.partition.leader.is_some_and(is_near) {
            return None;
        }
        let has_offset = |report: Report| (report.start..=report.synced).contains(&offset);
        let suits = |it: &&Follower| {
            it.membership == Membership::InSync
                && it.report.is_some_and(has_offset)
                && is_near(it.id)
        };
        let suitable = self.followers.iter().filter(suits);
        suitable.max_by_key(|it| it.synced()).map(|it| it.id)
    }
}

impl Follower {
    fn new(id: NodeId, floor: Offset) -> Self {
        Self {
            id,
            membership: Membership::Out(None),
            report: None,
            floor,
            goal: None,
            lagging: false,
        }
    }

    fn synced(&self) -> Offset {
        self.report.map_or(HOLD, |report| report.synced)
    }

    /// The run of the broker that sent the last report, if it is the one that is now active.
    fn eligible_run(&self, image: &Image) -> Option<BrokerEpoch> {
        let run = self.report?.broker_epoch;
        (image.is_active(self.id) && image.broker(self.id)?.epoch == run).then_some(run)
    }

    fn admit(&mut self, ends: Ends, image: &Image) {
        if matches!(
            self.membership,
            Membership::Out(_) | Membership::Closing(..)
        ) && self.synced() >= ends.high_watermark.max(self.floor)
            && ends.synced >= self.floor
            && !self.lagging
            && let Some(run) = self.eligible_run(image)
        {
            self.membership = Membership::Proposed(run);
        }
    }
}
