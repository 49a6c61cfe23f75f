//! Mends the damaged segments of a shard's replicas from the other replicas.
//!
//! | Another replica has, for the hole's offsets | Then |
//! |---|---|
//! | batches that fill it exactly | they are written into it, whichever of the two leads |
//! | others or none, and can read back its whole log | this one steps down and fetches again |
//! | nothing that it can read, or is not running | nothing changes, and it is tried again |
//!
//! So no record is dropped that only this replica can still read.

mod donor;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::Shard;
use super::in_sync::active_brokers;
use crate::controller::{ForfeitReplicas, Loss};
use crate::model::{NodeId, Offset, PartitionId, Refusal};
use crate::partition::Partition;
use crate::runtime;
use crate::storage::{Hole, ReadError, Store};
use donor::Donor;

/// The pause before trying again doubles. A broker that comes or goes ends it.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Between attempts to ready a replica for fetching again.
const REFETCH_PAUSE: Duration = Duration::from_secs(1);

/// Held while a segment is mended, which bounds the memory and the reading that this takes.
#[derive(Default)]
struct Turn(Mutex<()>);

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error("no other replica is running")]
    Alone,
    #[error("broker {0} does not have the same batches")]
    Differs(NodeId),
    #[error("broker {0} cannot supply them: {1}")]
    Donor(NodeId, io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Own(#[from] ReadError),
}

impl Shard {
    /// Starts the tasks, which run for as long as the process does.
    pub fn start_mending(self: &Rc<Self>) {
        for store in self.stores.clone() {
            let shard = self.clone();
            runtime::spawn(async move {
                loop {
                    let segment = store.next_damaged_segment().await;
                    runtime::spawn(shard.clone().attend_to(store.clone(), segment));
                }
            });
        }
        let recovered = self.partitions();
        runtime::spawn(async move {
            for partition in recovered {
                audit(&partition).await;
                runtime::yield_if_needed().await;
            }
        });
    }

    /// Has a replica that must fetch again cut first.
    pub(super) fn refetch_if_due(self: &Rc<Self>, partition: &Rc<Partition>) {
        if partition.begin_refetch() {
            let (shard, partition) = (self.clone(), partition.clone());
            runtime::spawn(async move {
                shard.prepare_refetch(&partition).await;
                shard.change_role(&partition, Partition::end_refetch);
            });
        }
    }

    async fn prepare_refetch(&self, partition: &Partition) {
        let mut is_named = false;
        loop {
            let outcome = match partition.must_forfeit_to_refetch() {
                // The metadata that follows replaces the replica, which ends the loop.
                true => self.give_up(partition, Loss::Everything).await,
                false => match partition.cut_for_refetch().await {
                    Ok(()) => return,
                    Err(error) => Err(ReadError::Disk(error).into()),
                },
            };
            if let Err(setback) = outcome
                && !std::mem::replace(&mut is_named, true)
            {
                let folder = partition.log().path();
                let folder = folder.display();
                tracing::warn!("cannot yet fetch {folder} again, and keeps trying: {setback}");
            }
            runtime::sleep_until(runtime::now() + REFETCH_PAUSE).await;
        }
    }

    async fn give_up(&self, partition: &Partition, loss: Loss) -> Result<(), Setback> {
        let request = ForfeitReplicas {
            broker: self.node.config.node_id,
            epoch: self.quorum().broker_epoch(),
            partitions: vec![partition.id()],
            loss,
        };
        Ok(self.ask_controller(request).await?)
    }

    async fn attend_to(self: Rc<Self>, store: Rc<Store>, (id, base): (PartitionId, Offset)) {
        let (mut pause, mut is_named) = (FIRST_PAUSE, false);
        let standings = || active_brokers(&self.view().image);
        let replica = || self.partitions.borrow().get(&id).cloned();
        while let Some(partition) = replica().filter(|it| it.log().has_segment(base)) {
            let tried_with = standings();
            if !is_named || !self.running_peers(&partition).is_empty() {
                match self.mend_segment(&partition, base).await {
                    Ok(()) => break,
                    Err(complaint) if !is_named => tracing::error!("{complaint}"),
                    Err(complaint) => tracing::debug!("{complaint}"),
                }
                is_named = true;
            }
            let changed = async {
                while standings() == tried_with {
                    self.view_changed().await;
                }
            };
            pause = match runtime::until(runtime::now() + pause, changed).await {
                Some(()) => FIRST_PAUSE,
                None => LONGEST_PAUSE.min(pause * 2),
            };
        }
        // Or a reader that fails where no hole is found would have the segment walked without end.
        runtime::sleep_until(runtime::now() + FIRST_PAUSE).await;
        store.forget_damage((id, base));
    }

    fn running_peers(&self, partition: &Partition) -> Vec<(NodeId, bool)> {
        let mut peers = partition.peers();
        peers.retain(|&(peer, _)| self.view().image.is_active(peer));
        peers
    }

    /// An error is a line for the operator.
    async fn mend_segment(&self, partition: &Partition, base: Offset) -> Result<(), String> {
        let turn = self.state::<Turn>();
        let _turn = turn.0.lock().await;
        let mut last = None;
        loop {
            let found = partition.log().find_hole(base, last.as_ref()).await;
            let Some(hole) = found.map_err(|error| format!("cannot look for damage: {error}"))?
            else {
                audit(partition).await;
                return Ok(());
            };
            let (path, offsets) = (&hole.path, &hole.span.offsets);
            let lack = format!(
                "offsets {} to {} of {path:?}",
                offsets.start,
                offsets.end.0 - 1
            );
            if last.is_some_and(|last: Hole| last.span == hole.span) {
                return Err(format!("{lack} are still damaged after being written anew"));
            }
            match self.mend_hole(partition, &hole).await {
                Ok(Cure::Filled(donor)) => tracing::warn!("mended {lack} from broker {donor}"),
                Ok(Cure::Refetch) => {
                    tracing::warn!("fetching the log again, to replace {lack}");
                    return Ok(());
                }
                Err(setback) => {
                    return Err(format!(
                        "{lack} cannot be read, and {setback}. If no replica has them, stop this \
                         broker and run: corelog log repair {:?}",
                        partition.log_dir()
                    ));
                }
            }
            last = Some(hole);
        }
    }

    async fn mend_hole(&self, partition: &Partition, hole: &Hole) -> Result<Cure, Setback> {
        let (mut setback, mut heirs) = (Setback::Alone, Vec::new());
        for (peer, is_candidate) in self.running_peers(partition) {
            let mut donor = Donor::new(self, partition, peer);
            setback = match donor.fill(hole).await {
                Ok(()) => return Ok(Cure::Filled(peer)),
                Err(setback) => setback,
            };
            if is_candidate && matches!(setback, Setback::Differs(_)) {
                heirs.push(donor);
            }
        }
        // A compacted log is fetched whole, as its start may hold keys whose tombstones are gone.
        let (from, loss) = match partition.is_compacted() {
            true => (partition.start_offset(), Loss::Everything),
            false => (hole.span.offsets.start, Loss::Tail),
        };
        for mut heir in heirs {
            match heir.prove_sound().await {
                Ok(()) => return self.forfeit(partition, from, loss).await,
                Err(unproven) => setback = unproven,
            }
        }
        Err(setback)
    }

    async fn forfeit(
        &self,
        partition: &Partition,
        from: Offset,
        loss: Loss,
    ) -> Result<Cure, Setback> {
        let (store, log) = (partition.store(), partition.log());
        let earlier = log.refetch_from();
        store.set_refetch_from(log, Some(earlier.unwrap_or(from).min(from)));
        let outcome = self.give_up(partition, loss).await;
        // A cut or an election may have cleared the earlier mark meanwhile.
        outcome.inspect_err(|_| store.set_refetch_from(log, log.refetch_from().and(earlier)))?;
        Ok(Cure::Refetch)
    }
}

enum Cure {
    Filled(NodeId),
    Refetch,
}

async fn audit(partition: &Partition) {
    match partition.log().audit().await {
        Ok(()) | Err(ReadError::Closed) => {}
        Err(error) => tracing::warn!("cannot check a partition's files: {error}"),
    }
}
