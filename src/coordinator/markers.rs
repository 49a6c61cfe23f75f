//! Takes the markers that end a transaction to its partitions, with one message to each shard
//! or other broker that leads any.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::write_txn_markers_response::WritableTxnMarkerResult;
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::courier::{self, Parcel};
use super::host::Host;
use super::{deadline, leader_of_partition, place_of_partition};
use crate::group::Groups;
use crate::model::{ErrorCode, NodeId, OFFSETS_TOPIC, PartitionId};
use crate::partition::{Partition, Role};
use crate::producer::TransactionVersion;
use crate::record::Marker;
use crate::runtime;
use crate::shard::{Place, Shard, in_shares};
use crate::state_machine::StateMachine;

/// A marker, and the rules by which partitions judge its epoch.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub marker: Marker,
    pub version: TransactionVersion,
}

/// Tries each partition once, and gives those that must be tried again, and why.
pub(super) async fn deliver(
    shard: &Rc<Shard>,
    verdict: Verdict,
    mut partitions: Vec<PartitionId>,
) -> Vec<(PartitionId, ErrorCode)> {
    let view = shard.view();
    partitions.retain(|partition| !view.image.was_deleted(partition.topic));
    let by_leader = partitions.iter().map(|&id| {
        let leader = leader_of_partition(&view.image, id);
        Ok((leader.ok_or(ErrorCode::LeaderNotAvailable)?, id))
    });
    let outcomes = in_shares(by_leader, async |leader, ids: Vec<PartitionId>| {
        if leader != view.config.node_id {
            return send(shard, leader, verdict, &ids).await;
        }
        Ok(write_markers(shard, ids.iter().map(|&id| Ok((id, verdict)))).await)
    });
    let outcomes = outcomes.await;
    let failures =
        (partitions.into_iter().zip(outcomes)).filter_map(|(id, it)| Some((id, it.err()?)));
    // Where the producer has a later epoch or a later transaction, this one has ended already.
    failures
        .filter(|(_, code)| *code != ErrorCode::InvalidProducerEpoch)
        .collect()
}

/// Writes markers to partitions of this broker, and waits until they are committed.
pub async fn write_markers(
    shard: &Rc<Shard>,
    markers: impl IntoIterator<Item = Result<(PartitionId, Verdict), ErrorCode>>,
) -> Vec<Result<(), ErrorCode>> {
    let view = shard.view();
    let by_owner = markers.into_iter().map(|marker| {
        let (partition, verdict) = marker?;
        let place = place_of_partition(&view, partition)?;
        Ok((place.shard, (place, verdict)))
    });
    let outcomes = in_shares(by_owner, |owner, markers: Vec<(Place, Verdict)>| {
        shard.call(owner, async move |owner| {
            let writes = markers.iter().map(|&(place, it)| write(&owner, place, it));
            Ok(join_all(writes).await)
        })
    });
    outcomes.await
}

/// Appends all the markers at once if they go to the journal that has their decision, and
/// nowhere else. A commit counts only after those before it, so none can outlast the decision,
/// and nothing that follows them there can outlast them. Whether all are appended.
pub(super) fn append_behind(
    decided_in: &Partition,
    shard: &Rc<Shard>,
    verdict: Verdict,
    partitions: &[PartitionId],
) -> bool {
    let (view, store) = (shard.view(), decided_in.store());
    let is_near = |it: &Partition| it.role() == Role::Alone && Rc::ptr_eq(it.store(), store);
    let find_near = |&id: &PartitionId| {
        let place = place_of_partition(&view, id).ok()?;
        is_near(&*shard.partition(place).ok()?).then_some(place)
    };
    let append = |place| enqueue(shard, place, verdict).now_or_never() == Some(Ok(()));
    is_near(decided_in)
        && store.has_room()
        && Option::<Vec<_>>::from_iter(partitions.iter().map(find_near))
            .is_some_and(|places| places.into_iter().all(append))
}

async fn write(shard: &Rc<Shard>, place: Place, verdict: Verdict) -> Result<(), ErrorCode> {
    let partition = shard.partition(place)?;
    partition.store().wait_for_room().await;
    let enqueued = enqueue(shard, place, verdict).await;
    // A refusal too must rest on what is committed.
    let committed = runtime::until(deadline(shard), partition.committed()).await;
    committed
        .unwrap_or(Err(ErrorCode::RequestTimedOut))
        .and(enqueued)
}

async fn enqueue(shard: &Rc<Shard>, place: Place, verdict: Verdict) -> Result<(), ErrorCode> {
    let partition = shard.partition(place)?;
    match partition.log().topic() == OFFSETS_TOPIC {
        true => enqueue_for_groups(shard, place, verdict).await,
        false => partition.enqueue_marker(&verdict.marker, verdict.version, runtime::wall_clock()),
    }
}

/// The groups must see a marker at the place where their log has it.
async fn enqueue_for_groups(
    shard: &Rc<Shard>,
    place: Place,
    Verdict { marker, version }: Verdict,
) -> Result<(), ErrorCode> {
    let as_partition = |_| ErrorCode::NotLeaderOrFollower;
    let host = shard.state::<Host<Groups>>();
    let loaded = host.loaded(shard, place).await.map_err(as_partition)?;
    // What the groups make of a change of the metadata is appended first.
    loaded.turn(|_, _| ()).map_err(as_partition)?;
    let partition = &loaded.term.partition;
    partition.enqueue_marker(&marker, version, runtime::wall_clock())?;
    let ended = loaded.turn(|groups, _| groups.end_transaction(marker.producer, marker.commit));
    ended.map_err(as_partition)
}

async fn send(
    shard: &Rc<Shard>,
    leader: NodeId,
    Verdict { marker, version }: Verdict,
    partitions: &[PartitionId],
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let topics = courier::by_topic(&shard.view().image, partitions, |name, indexes, tags| {
        WritableTxnMarkerTopic::default()
            .with_name(name)
            .with_partition_indexes(indexes)
            .with_unknown_tagged_fields(tags)
    });
    let parcel = WritableTxnMarker::default()
        .with_producer_id(marker.producer.0.into())
        .with_producer_epoch(marker.epoch.0)
        .with_transaction_result(marker.commit)
        .with_coordinator_epoch(marker.coordinator_epoch)
        .with_transaction_version(version.level() as i8)
        .with_topics(topics);
    courier::send(shard, leader, parcel, partitions.len()).await
}

impl Parcel for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;
    const VERSION: i16 = 2;
    const PURPOSE: &'static str = "markers";

    fn pack(markers: Vec<Self>) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest::default().with_markers(markers)
    }

    fn unpack(response: WriteTxnMarkersResponse) -> Vec<Vec<i16>> {
        let codes = |result: WritableTxnMarkerResult| {
            let partitions = result.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.map(|partition| partition.error_code).collect()
        };
        response.markers.into_iter().map(codes).collect()
    }
}
