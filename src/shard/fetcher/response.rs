//! What a follower does with its leader's response.
//!
//! One partition's failure only pauses that partition.

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use bytes::Buf;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use smallvec::SmallVec;

use super::Fetcher;
use super::sources::Source;
use crate::controller::{ForfeitReplicas, Loss};
use crate::metrics::Counter;
use crate::model::{ErrorCode, LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};
use crate::partition::{CopyError, Delivery};
use crate::record::Header;
use crate::replication::{CLEANING_BOUND_TAG, Repair};
use crate::runtime::{self, Lane};
use crate::storage::{self, WARMING_RUN};

/// How many bytes are copied before the rest of the shard has a turn, and what a partition
/// counts for besides its records.
const TURN_SIZE: usize = 2 << 20;
const PARTITION_WEIGHT: usize = 1 << 10;

/// How long the controller is given to mark a replica as refilling, before it is asked again.
const FORFEIT_PAUSE: Duration = Duration::from_secs(5);

impl Fetcher {
    pub(super) async fn take(&self, response: FetchResponse) {
        self.shard.wait_for_room().await;
        let now = runtime::wall_clock();
        let (mut repairs, mut copied) = (Vec::new(), 0);
        let mut answers = response
            .responses
            .into_iter()
            .flat_map(|topic| {
                let id = TopicId(topic.topic_id);
                topic.partitions.into_iter().map(move |answer| (id, answer))
            })
            .peekable();
        while answers.peek().is_some() {
            if copied >= TURN_SIZE {
                runtime::yield_in(Lane::Records).await;
                copied = 0;
            }
            let run = answers.by_ref().take(WARMING_RUN);
            let run = Vec::from_iter(run.filter_map(|(topic, answer)| self.accept(topic, answer)));
            warm(&run);
            for (source, delivery) in run {
                copied += PARTITION_WEIGHT + delivery.records.len();
                match source.partition.needed_repair(&delivery) {
                    Some(repair) => repairs.push((source, repair, delivery)),
                    None => self.copy(&source, delivery, now),
                }
            }
        }
        if !repairs.is_empty() {
            self.repair(repairs, now).await;
        }
    }

    /// `None` for an error, and for an answer to a question that no longer stands.
    fn accept(&self, topic: TopicId, answer: PartitionData) -> Option<(Rc<Source>, Delivery)> {
        let index = answer.partition_index;
        let source = self.sources.borrow().asked(PartitionId { topic, index })?;
        if let Some(code) = ErrorCode::try_from_code(answer.error_code) {
            self.note_failure(&source, code);
            return None;
        }
        Some((source, delivery(answer)))
    }

    fn copy(&self, source: &Rc<Source>, delivery: Delivery, now: Timestamp) {
        let (partition, size) = (&source.partition, delivery.records.len());
        source.leaders_start.set(delivery.start);
        source.leaders_high_watermark.set(delivery.high_watermark);
        if size > 0 || delivery.start > partition.start_offset() {
            self.sources.borrow_mut().list(source);
            self.shard.charge_as_follower(partition, size);
            Counter::ReplicationInBytes.add(size);
        }
        match partition.copy(delivery, now) {
            Ok(()) => source.failures.set(0),
            Err(error) => self.note_failure(source, error),
        }
    }

    async fn repair(&self, mut repairs: Vec<(Rc<Source>, Repair, Delivery)>, now: Timestamp) {
        repairs.retain(|(source, ..)| source.is_active());
        let forfeited = repairs.extract_if(.., |(it, _, told)| it.partition.must_forfeit_for(told));
        self.forfeit(Vec::from_iter(forfeited.map(|(source, ..)| source)));
        let started = repairs.iter().map(|(source, repair, _)| {
            let (id, end) = (source.partition.id(), source.partition.log().end_offset());
            let name = self.shard.view().name_of(id);
            tracing::info!("{name} ends at {end}, and follows its leader after {repair:?}");
            source.partition.repair(*repair)
        });
        let outcomes = futures::future::join_all(started).await;
        for ((source, _, delivery), outcome) in repairs.into_iter().zip(outcomes) {
            source.durable_start.set(source.partition.start_offset());
            self.sources.borrow_mut().list(&source);
            match outcome {
                _ if !source.is_active() => {}
                Ok(()) if delivery.diverged.is_some() => {}
                Ok(()) => self.copy(&source, delivery, now),
                Err(error) => self.note_failure(&source, CopyError::from(error)),
            }
        }
    }

    /// The outcome is read from the metadata that follows.
    fn forfeit(&self, sources: Vec<Rc<Source>>) {
        if sources.is_empty() {
            return;
        }
        for source in &sources {
            (self.sources.borrow_mut()).pause(source, runtime::now() + FORFEIT_PAUSE);
        }
        let shard = self.shard.clone();
        let request = ForfeitReplicas {
            broker: shard.node.config.node_id,
            epoch: shard.quorum().broker_epoch(),
            partitions: sources.iter().map(|it| it.partition.id()).collect(),
            loss: Loss::Everything,
        };
        runtime::spawn(async move {
            if let Err(refusal) = shard.ask_controller(request).await {
                tracing::warn!("cannot yet refill replicas after an unclean election: {refusal}");
            }
        });
    }

    fn note_failure(&self, source: &Source, cause: impl Display) {
        let failures = source
            .failures
            .replace(source.failures.get().saturating_add(1));
        let until = runtime::now() + self.pause_after(failures);
        self.sources.borrow_mut().pause(source, until);
        if failures == Self::FAILURES_UNLOGGED {
            let (id, leader) = (source.partition.id(), self.leader);
            let name = self.shard.view().name_of(id);
            tracing::warn!("cannot copy {name} from broker {leader}, and keeps trying: {cause}");
        }
    }
}

fn warm(run: &[(Rc<Source>, Delivery)]) {
    if run.len() > 1 {
        let firsts = run
            .iter()
            .filter(|(_, it)| !it.records.is_empty())
            .filter_map(|(source, it)| {
                Some((&**source.partition.log(), Header::parse(&it.records).ok()?))
            });
        let firsts: SmallVec<[_; WARMING_RUN]> = firsts.collect();
        storage::warm(firsts.iter().map(|(log, header)| (*log, header)));
    }
}

fn delivery(answer: PartitionData) -> Delivery {
    let diverging = &answer.diverging_epoch;
    let cleaning_bound = answer.unknown_tagged_fields.get(&CLEANING_BOUND_TAG);
    Delivery {
        start: Offset(answer.log_start_offset),
        high_watermark: Offset(answer.high_watermark),
        cleaning_bound: cleaning_bound.and_then(|it| it.as_ref().try_get_i64().ok().map(Offset)),
        diverged: LeaderEpoch::from_wire(diverging.epoch)
            .map(|epoch| (epoch, Offset(diverging.end_offset))),
        records: answer.records.unwrap_or_default(),
    }
}
