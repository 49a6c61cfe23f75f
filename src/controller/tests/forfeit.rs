//! Brokers that give up damaged replicas.

use super::*;

impl Draft {
    fn forfeit(&mut self, id: i32) -> Result<(), ErrorCode> {
        let (broker, epoch) = self.identity(id);
        let topic = self.image.topic_by_name(TOPIC).unwrap().id;
        let request = ForfeitReplicas {
            broker,
            epoch,
            partitions: vec![PartitionId { topic, index: 0 }],
            loss: Loss::Tail,
        };
        self.decide(request).map_err(|refusal| refusal.code)
    }
}

#[test]
fn a_leader_that_forfeits_hands_over_and_is_no_candidate() {
    let mut cluster = partition_on(&[1, 2], &[TWO_IN_SYNC]);
    cluster.forfeit(1).unwrap();
    assert_eq!(cluster.leader(), Some(2));
    cluster.fence(&[2]);
    assert_eq!(cluster.leader(), None);
}

#[test]
fn a_follower_that_forfeits_voids_what_it_has_reported() {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    let (earlier, late) = (cluster.partition(), cluster.proposal(&[1, 2, 3]));
    cluster.forfeit(2).unwrap();
    assert_eq!(cluster.partition().in_sync, ids(&[1, 3]));
    assert!(cluster.partition().leader_epoch > earlier.leader_epoch);
    assert_eq!(cluster.propose(late), Err(ErrorCode::FencedLeaderEpoch));
}

#[test]
fn the_last_whole_replica_cannot_be_forfeited() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.forfeit(2).unwrap();
    assert_eq!(cluster.forfeit(1), Err(ErrorCode::NotEnoughReplicas));
    assert_eq!(cluster.leader(), Some(1));
}
