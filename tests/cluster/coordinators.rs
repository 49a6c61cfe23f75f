//! A group's members and offsets outlive their coordinator, however it goes.

use kafka_protocol::ResponseError;

use crate::fixture::cluster::{IMPATIENT, NodeId, Role};
use crate::fixture::groups::Group;
use crate::fixture::{Client, Cluster};

const GROUP: &str = "readers";

/// A connection to the group's coordinator, once that has loaded it.
fn coordinator(cluster: &Cluster) -> (NodeId, Client) {
    let id = cluster.group_coordinator(GROUP);
    let client = cluster[id].client();
    client.find_group(GROUP);
    (id, client)
}

#[test]
fn members_and_offsets_survive_a_kill_a_stop_and_a_wipe_of_their_coordinator() {
    let mut cluster = Cluster::start(&[]);
    let topic = cluster.create_topic("events", 1, 3, &[]);
    let group = Group::named(GROUP);
    let (mut id, mut client) = coordinator(&cluster);
    let member = client.settle(&group, &group.join(&[&topic]));

    let wipe = |cluster: &mut Cluster, id| {
        cluster.kill(id);
        cluster.wipe(id);
    };
    for (offset, end) in (1..).zip([Cluster::kill, Cluster::stop, wipe]) {
        let commit = (group.commit(&topic, &[(0, offset)]))
            .with_member_id(member.member_id.clone())
            .with_generation_id_or_member_epoch(member.generation_id);
        assert_eq!(client.call(&commit).topics[0].partitions[0].error_code, 0);
        let ended = id;
        end(&mut cluster, ended);

        (id, client) = coordinator(&cluster);
        assert_eq!(client.committed(&group), [offset]);
        assert_eq!(client.call(&group.heartbeat(&member)).error_code, 0);
        cluster.launch(&[ended]);
        cluster.wait_until_all_is_whole();
    }
}

#[test]
fn a_coordinator_that_is_cut_off_commits_nothing_and_forgets_what_it_tried() {
    let cluster = Cluster::prepare_with_network(&Role::APART, &IMPATIENT).launched();
    let topic = cluster.create_topic("events", 1, 3, &[]);
    let group = Group::named(GROUP);
    let commit = |offset| group.commit(&topic, &[(0, offset)]);
    let (first, mut stranded) = coordinator(&cluster);
    assert_eq!(
        stranded.call(&commit(1)).topics[0].partitions[0].error_code,
        0
    );

    cluster.network().isolate(first);
    let pending = stranded.send(&commit(99));
    cluster.wait_until_fenced(first);
    let (_, mut successor) = coordinator(&cluster);
    assert_eq!(successor.committed(&group), [1]);
    cluster.network().heal();
    let error = stranded.receive(pending).topics[0].partitions[0].error_code;
    let retriable = [
        ResponseError::NotCoordinator,
        ResponseError::CoordinatorNotAvailable,
    ];
    assert!(
        retriable.map(|error| error.code()).contains(&error),
        "{error}"
    );

    let offsets = cluster.topic("__consumer_offsets");
    for partition in 0..cluster.view_of(first, &offsets).unwrap().len() {
        cluster.elect(&offsets, partition as i32, first);
    }
    let (id, mut returned) = coordinator(&cluster);
    assert_eq!((id, returned.committed(&group)), (first, vec![1]));
}
