//! Drives the transaction coordinator: holds requests while a transaction is ending, and sees
//! each decision through to its last marker.

use std::rc::Rc;
use std::time::Duration;

use super::loaded::Loaded;
use super::markers::{self, Verdict};
use super::{Access, Coordinator, new_producer_id, place_of, visit};
use crate::model::{ErrorCode, PartitionId};
use crate::record::Marker;
use crate::runtime::{self, Budget};
use crate::shard::Shard;
use crate::state_machine::Turn;
use crate::transaction::{Ending, Obstacle, Transactions, check_id};

/// The wait before markers are sent again. It doubles, and a change of the metadata ends it.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Markers that are missing for this long are worth a line in the log.
const PATIENCE: Duration = Duration::from_secs(30);

/// Who asks, which decides for how long a request may be held.
#[derive(Clone, Copy)]
pub enum Asker {
    Client,
    /// It asks for many producers at once, and all of them wait for the slowest.
    Broker,
}

/// Runs `decide` on the machine that holds `id`, as often as it takes to get an answer.
pub async fn ask_transactions<Reply: Send + 'static>(
    shard: &Rc<Shard>,
    id: &str,
    asker: Asker,
    decide: impl Fn(&mut Transactions, &mut Turn) -> Result<Reply, Obstacle> + Send + 'static,
) -> Result<Reply, ErrorCode> {
    check_id(id)?;
    let view = shard.view();
    let place = place_of::<Transactions>(&view, id)?;
    let hold_ms = match asker {
        Asker::Client => view.config.offsets_commit_timeout_ms,
        Asker::Broker => view.config.add_partitions_to_txn_retry_backoff_max_ms,
    };
    let deadline = runtime::now() + Duration::from_millis(hold_ms);
    let outcome = visit(shard, place, async move |loaded| {
        loop {
            match loaded.serve(Access::Write, &decide).await? {
                Ok(reply) => return Ok(Ok(reply)),
                // A refusal too must rest on what is committed.
                Err(Obstacle::Refused(code)) => return Ok(Err(code)),
                Err(Obstacle::Ending(finished)) => {
                    let waited = runtime::until(deadline, finished).await;
                    waited.ok_or(ErrorCode::ConcurrentTransactions)?.ok();
                }
                Err(Obstacle::NoProducerId) => {
                    let id = new_producer_id(&loaded.shard).await?;
                    loaded.turn(|transactions, _| transactions.supply(id))?;
                }
            }
        }
    });
    outcome.await.flatten()
}

impl Coordinator for Transactions {
    type Errand = Ending;

    fn budget(shard: &Shard) -> &Budget {
        &shard.budgets.transactions
    }

    fn take_errands(&mut self) -> Vec<Ending> {
        self.take_endings()
    }

    /// Gives up only when the machine goes, whose successor finds the decision in the log.
    async fn run_errand(loaded: Rc<Loaded<Self>>, ending: Ending) {
        let marker = Marker {
            producer: ending.producer.id,
            epoch: ending.producer.epoch,
            commit: ending.commit,
            coordinator_epoch: loaded.term.epoch.0,
        };
        let verdict = Verdict {
            marker,
            version: ending.version,
        };
        let (shard, mut partitions, mut pause) = (&loaded.shard, ending.partitions, FIRST_PAUSE);
        let finish = || {
            loaded
                .turn(|it, turn| it.finish(&ending.id, turn))
                .unwrap_or(())
        };
        if markers::append_behind(&loaded.term.partition, shard, verdict, &partitions) {
            return finish();
        }
        if loaded.term.committed().await.is_err() {
            return;
        }
        let mut complaint_due = Some(runtime::now() + PATIENCE);
        while loaded.check().is_ok() {
            let failures = markers::deliver(shard, verdict, partitions).await;
            let Some((PartitionId { topic, index }, cause)) = failures.first() else {
                return finish();
            };
            if complaint_due
                .take_if(|due| *due <= runtime::now())
                .is_some()
            {
                let id = &ending.id;
                tracing::warn!(
                    "{id:?} cannot yet end in partition {index} of topic {topic}: {cause}"
                );
            }
            partitions = failures
                .into_iter()
                .map(|(partition, _)| partition)
                .collect();
            runtime::until(runtime::now() + pause, shard.view_changed()).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
