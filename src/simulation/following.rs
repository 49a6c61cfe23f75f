//! A follower's fetch, from both ends.

use std::rc::Rc;

use super::TICK;
use super::node::Node;
use super::steps::Step;
use super::surroundings::Late;
use crate::model::{ErrorCode, LeaderEpoch, NodeId};
use crate::partition::{CopyError, Delivery, Partition};
use crate::replication::{Repair, Report};
use crate::storage::{AppendError, Bound};

/// A few batches, so that a refill takes many fetches.
const FETCH_SIZE: usize = 1024;
const WAIT_TICKS_MAX: usize = 8;

struct Fetch {
    follower: NodeId,
    topic: String,
    leader_epoch: LeaderEpoch,
    last_epoch: Option<LeaderEpoch>,
    report: Report,
}

impl Node {
    /// Runs until it is dropped, which must be before the replica's source changes.
    pub async fn follow(&self, replica: Rc<Partition>) {
        loop {
            let copied = match self.fetch(&replica).await {
                Ok(delivery) => self.take(&replica, delivery).await,
                Err(_) => Err(AppendError::Closed.into()),
            };
            if copied.is_err() {
                self.surroundings.sleep(3 * TICK).await;
            }
        }
    }

    async fn fetch(&self, replica: &Partition) -> Result<Delivery, ErrorCode> {
        let ((leader, leader_epoch), log) = (replica.source().unwrap(), replica.log());
        replica.store().committed(log).await;
        let fetch = Fetch {
            follower: self.id,
            topic: log.topic().to_owned(),
            leader_epoch,
            last_epoch: log.latest_epoch(),
            report: Report {
                broker_epoch: self.epoch.get().ok_or(ErrorCode::StaleBrokerEpoch)?,
                start: log.start_offset(),
                synced: log.end_offset(),
            },
        };
        let answer = async move |leader: Rc<Self>| leader.answer(&fetch).await;
        let route = (self.id, leader);
        self.surroundings.call(route, Late::Served, answer).await
    }

    async fn take(&self, replica: &Partition, delivery: Delivery) -> Result<(), CopyError> {
        if let Some(repair) = replica.needed_repair(&delivery) {
            let step = match repair {
                Repair::Truncate(_) => Step::Truncating,
                Repair::Restart(_) => Step::StartingAnew,
            };
            self.reach(step).await;
            replica.repair(repair).await?;
            if delivery.diverged.is_some() {
                return Ok(());
            }
        }
        if !delivery.records.is_empty() {
            self.reach(Step::Copying).await;
        }
        let start = delivery.start;
        replica.copy(delivery, self.surroundings.wall_clock())?;
        self.show_to_checker(replica);
        replica.store().raise_start(replica.log(), start);
        Ok(())
    }

    async fn answer(&self, fetch: &Fetch) -> Result<Delivery, ErrorCode> {
        let (replica, image) = (self.replica(&fetch.topic)?, self.image());
        let (log, offset) = (replica.log(), fetch.report.synced);
        let check = || replica.check_fetch(fetch.leader_epoch.0, true);
        let delivery = |diverged, records| {
            self.show_to_checker(&replica);
            Delivery {
                start: log.start_offset(),
                high_watermark: log.high_watermark(),
                cleaning_bound: log.cleaning_bound().filter(|_| replica.is_compacted()),
                diverged,
                records,
            }
        };
        check()?;
        if image.broker(fetch.follower).map(|it| it.epoch) != Some(fetch.report.broker_epoch) {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        if offset < log.start_offset() {
            return Ok(delivery(None, Default::default()));
        }
        let diverged = replica.divergence_from(fetch.last_epoch, offset)?;
        if diverged.is_some() {
            return Ok(delivery(diverged, Default::default()));
        }

        let (now, high_watermark) = (self.surroundings.now(), log.high_watermark());
        replica.fetched(fetch.follower, fetch.report, &image, now)?;
        for _ in 0..WAIT_TICKS_MAX {
            if offset >= log.end_offset() && log.high_watermark() == high_watermark {
                self.surroundings.sleep(TICK).await;
            }
        }
        check()?;
        let records = log.read(offset, FETCH_SIZE, true, Bound::End).await?;
        check()?;
        Ok(delivery(None, records.to_bytes()))
    }
}
