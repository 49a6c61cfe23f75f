//! Who is part of a cluster: founding, roles, new disks, growth, and nodes that do not belong.

use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{DescribeClusterRequest, UnregisterControllerRequest};

use crate::fixture::batch::values;
use crate::fixture::cluster::{Cluster, IMPATIENT, NodeId, Role};
use crate::fixture::process::Port;
use crate::fixture::quorum::{voter_addition, voter_removal};
use crate::fixture::topics::metadata_of;
use crate::fixture::{Batch, Broker, Client, eventually, wait_until};

fn ids(replicas: &[ReplicaState]) -> Vec<NodeId> {
    Vec::from_iter(replicas.iter().map(|replica| replica.replica_id.0))
}

#[track_caller]
fn wait_for_voters(cluster: &Cluster, expected: &[NodeId]) -> Vec<ReplicaState> {
    eventually(&format!("the voters are {expected:?}"), || {
        let voters = cluster.client().quorum()?.current_voters;
        (ids(&voters) == expected).then_some(voters)
    })
}

fn cluster_id(broker: &Broker) -> String {
    let metadata = broker.client().call(&metadata_of(&[]));
    metadata.cluster_id.unwrap().to_string()
}

#[track_caller]
fn wait_for_words(node: &Broker, words: &str) {
    wait_until(&format!("it says {words:?}"), || node.log().contains(words));
}

fn by_bootstrap_servers(cluster: &mut Cluster) {
    let addresses = cluster.controllers().into_iter();
    let addresses = Vec::from_iter(addresses.map(|id| cluster.controller_address(id).to_string()));
    cluster.set("controller.quorum.voters=");
    let servers = addresses.join(",");
    cluster.set(&format!("controller.quorum.bootstrap.servers={servers}"));
}

#[test]
fn nodes_found_one_cluster_in_any_order_but_only_all_together() {
    for (order, names_voters) in [([1, 2, 3], true), ([3, 2, 1], true), ([2, 1, 3], false)] {
        let mut cluster = Cluster::prepare(&[Role::Both; 3], &[]);
        if !names_voters {
            by_bootstrap_servers(&mut cluster);
        }
        let last = cluster.controller_address(order[2]).to_string();
        for &id in &order[..2] {
            cluster.spawn(id);
            wait_for_words(&cluster[id], &last);
            assert!(!cluster[id].is_ready());
        }
        cluster.spawn(order[2]);
        order.iter().for_each(|&id| cluster[id].wait_until_ready());

        wait_for_voters(&cluster, &[1, 2, 3]);
        let cluster_ids = order.map(|id| cluster_id(&cluster[id]));
        assert!(cluster_ids.iter().all(|id| *id == cluster_ids[0]));
    }
}

#[test]
fn a_founded_cluster_starts_with_a_majority_and_a_start_that_waits_can_be_stopped() {
    let mut cluster = Cluster::start(&[]);
    let topic = cluster.create_topic("events", 1, 3, &[]);
    cluster.nodes().into_iter().for_each(|id| cluster.kill(id));

    cluster.spawn(3);
    wait_for_words(&cluster[3], "waiting for");
    assert!(!cluster[3].is_ready());
    cluster.stop(3);

    cluster.launch(&[2, 3]);
    assert_eq!(cluster.topic("events").id, topic.id);
}

#[test]
fn brokers_and_controllers_may_be_nodes_of_their_own() {
    use Role::{Broker, Controller};
    let mut cluster = Cluster::prepare(&[Broker, Broker, Controller, Controller, Controller], &[]);
    by_bootstrap_servers(&mut cluster);
    cluster.spawn(1);
    wait_for_words(&cluster[1], "waiting for");
    cluster.launch(&[2, 3, 4, 5]);
    cluster[1].wait_until_ready();

    let topic = cluster.create_assigned("events", &[&[1]], &[]);
    cluster[1].client().append(&topic, 0, Batch::of(["a"]));
    wait_for_voters(&cluster, &[3, 4, 5]);
    assert_eq!(ids(&cluster.client().quorum().unwrap().observers), [1, 2]);

    let mut controller = Client::connect(cluster.controller_address(3));
    let described = controller.call(&DescribeClusterRequest::default().with_endpoint_type(2));
    assert_eq!(described.cluster_id.as_str(), cluster_id(&cluster[1]));
    assert_eq!(described.controller_id.0, cluster.active_controller());
    let controllers = described.brokers.iter().map(|node| node.broker_id.0);
    assert!(controllers.eq([3, 4, 5]));

    cluster.kill(cluster.active_controller());
    cluster.restart(1);
    cluster.create_topic("later", 1, 2, &[]);
    assert_eq!(values(&cluster[1].client().read_all(&topic, 0)), ["a"]);
}

#[test]
fn nodes_may_come_back_at_other_addresses() {
    let mut cluster = Cluster::start(&IMPATIENT);
    cluster.nodes().into_iter().for_each(|id| cluster.kill(id));
    let ports = [(); 3].map(|()| [Port::reserve(), Port::reserve()]);
    let mut voters = Vec::new();
    for (id, [replication, controller]) in (1..).zip(&ports) {
        let listeners = format!(
            "listeners=PLAINTEXT://{},REPLICATION://{},CONTROLLER://{}",
            cluster[id].address(),
            replication.address(),
            controller.address()
        );
        cluster[id].set(&listeners);
        cluster[id].unset("advertised.listeners");
        voters.push(format!("{id}@{}", controller.address()));
    }
    cluster.set(&format!("controller.quorum.voters={}", voters.join(",")));

    let cluster = cluster.launched();
    let topic = cluster.create_topic("events", 1, 3, &[]);
    let mut client = cluster.leader_client(&topic, 0);
    assert_eq!(client.append(&topic, 0, Batch::of(["a"])), 0);
}

#[test]
fn every_voter_in_turn_may_return_with_an_empty_disk() {
    let mut cluster = Cluster::start(&IMPATIENT);
    let topic = cluster.create_topic("events", 1, 3, &[]);
    for id in cluster.nodes() {
        let before = wait_for_voters(&cluster, &[1, 2, 3]).remove(id as usize - 1);
        cluster.kill(id);
        cluster.wipe(id);
        cluster.launch(&[id]);

        let after = wait_for_voters(&cluster, &[1, 2, 3]).remove(id as usize - 1);
        assert_ne!(before.replica_directory_id, after.replica_directory_id);
        assert_eq!(cluster.topic("events").id, topic.id);
    }
    assert!(cluster.client().quorum().unwrap().observers.is_empty());
}

#[test]
fn a_wiped_voter_lends_no_majority_to_one_that_missed_a_change() {
    let mut cluster = Cluster::start(&IMPATIENT);
    cluster.kill(3);
    let topic = cluster.create_assigned("known-to-two", &[&[1]], &[]);
    cluster.kill(1);
    cluster.kill(2);
    cluster.wipe(2);

    for id in [2, 3] {
        cluster.spawn(id);
    }
    for id in [2, 3] {
        wait_for_words(&cluster[id], "waiting for an active controller");
        assert!(!cluster[id].is_ready());
    }
    cluster.launch(&[1]);
    cluster[2].wait_until_ready();
    cluster[3].wait_until_ready();
    assert_eq!(cluster.topic("known-to-two").id, topic.id);
}

#[test]
fn a_second_node_with_a_running_nodes_id_is_refused_and_may_then_take_its_own() {
    let roles = [Role::Both, Role::Both, Role::Both, Role::Broker];
    let mut cluster = Cluster::prepare(&roles, &IMPATIENT);
    by_bootstrap_servers(&mut cluster);
    let mut cluster = cluster.launched();
    let voters = wait_for_voters(&cluster, &[1, 2, 3]);

    for (role, taken) in [(Role::Broker, 4), (Role::Broker, 2), (Role::Both, 3)] {
        let id = cluster.add(role);
        cluster[id].set(&format!("node.id={taken}"));
        let refusal = cluster[id].refusal();
        let cause = format!("node.id {taken} is a duplicate");
        assert!(refusal.contains(&cause), "{refusal}");

        cluster[id].set(&format!("node.id={id}"));
        cluster.launch(&[id]);
    }
    let directories = |voters: &[ReplicaState]| {
        Vec::from_iter(voters.iter().map(|voter| voter.replica_directory_id))
    };
    let now = wait_for_voters(&cluster, &[1, 2, 3]);
    assert_eq!(directories(&now), directories(&voters));
}

#[test]
fn a_folder_of_another_cluster_or_node_is_refused_and_keeps_its_records() {
    let mut lone = Broker::start(&["node.id=3", "corelog.cluster.id=shared"]);
    let topic = lone.client().create_topic("precious", 1, &[]);
    lone.client().append(&topic, 0, Batch::of(["a"]));
    lone.stop();

    // Not even an equal cluster id makes two clusters one.
    let mut cluster = Cluster::start(&["corelog.cluster.id=shared"]);
    cluster.stop(2);
    cluster[2].set(&format!("log.dirs={}", lone.data().display()));
    let refusal = cluster[2].refusal();
    assert!(refusal.contains("belongs to node 3"), "{refusal}");
    let own = format!("log.dirs={}", cluster[2].data().display());
    cluster[2].set(&own);
    cluster.launch(&[2]);

    cluster.stop(3);
    cluster[3].set(&format!("log.dirs={}", lone.data().display()));
    let refusal = cluster[3].refusal();
    assert!(refusal.contains("another cluster"), "{refusal}");

    cluster.wipe(3);
    let own = format!("log.dirs={}", cluster[3].data().display());
    cluster[3].set(&own);
    cluster[3].set("corelog.cluster.id=other");
    let refusal = cluster[3].refusal();
    assert!(refusal.contains("cluster \"shared\""), "{refusal}");

    lone.launch();
    assert_eq!(values(&lone.client().read_all(&topic, 0)), ["a"]);
}

#[test]
fn a_broker_keeps_its_files_when_its_controller_has_lost_all_metadata() {
    let roles = [Role::Broker, Role::Controller];
    let mut cluster = Cluster::prepare(&roles, &["corelog.cluster.id=kept"]).launched();
    let topic = cluster.create_topic("events", 1, 1, &[]);
    cluster.client().append(&topic, 0, Batch::of(["a"]));
    cluster.kill(2);
    cluster.wipe(2);
    cluster.launch(&[2]);

    cluster.stop(1);
    let refusal = cluster[1].refusal();
    assert!(refusal.contains("another cluster"), "{refusal}");
    assert_eq!(values(&cluster.replica(1, &topic, 0)), ["a"]);
}

#[test]
fn a_broker_keeps_its_files_when_its_controller_is_restored_from_an_old_backup() {
    let mut cluster = Cluster::prepare(&[Role::Broker, Role::Controller], &[]).launched();
    let log = cluster[2].data().join("corelog/metadata/log");
    let backup = fs::read(&log).unwrap();
    let topic = cluster.create_topic("events", 1, 1, &[]);
    cluster.client().append(&topic, 0, Batch::of(["a"]));
    cluster.stop(1);
    cluster.stop(2);
    fs::write(&log, backup).unwrap();
    cluster.launch(&[2]);

    let refusal = cluster[1].refusal();
    assert!(refusal.contains("the metadata does not know"), "{refusal}");
    assert_eq!(values(&cluster.replica(1, &topic, 0)), ["a"]);
}

#[test]
fn a_voter_that_is_restored_from_an_old_backup_is_refused_and_harms_nobody() {
    let mut cluster = Cluster::start(&[]);
    let follower = cluster.active_controller() % 3 + 1;
    let log = cluster[follower].data().join("corelog/metadata/log");
    let backup = fs::read(&log).unwrap();
    for name in ["first", "second"] {
        cluster.create_topic(name, 1, 1, &[]);
    }
    cluster.stop(follower);
    fs::write(&log, backup).unwrap();

    let refusal = cluster[follower].refusal();
    assert!(refusal.contains("as a backup would"), "{refusal}");
    cluster.create_topic("third", 1, 2, &[]);
}

#[test]
fn a_lone_node_that_holds_data_grows_into_three_by_its_settings_alone() {
    let mut cluster = Cluster::prepare(&[Role::Both; 3], &[]);
    let voters = (1..=3).map(|id| format!("{id}@{}", cluster.controller_address(id)));
    let voters = Vec::from_iter(voters).join(",");
    cluster[1].unset("controller.quorum.voters");
    cluster.launch(&[1]);
    let topic = cluster.create_topic("events", 1, 1, &[]);
    cluster.client().append(&topic, 0, Batch::of(["a"]));
    cluster.group_coordinator("readers");
    let id = cluster_id(&cluster[1]);
    cluster.stop(1);

    cluster[1].set(&format!("controller.quorum.voters={voters}"));
    cluster.launch(&[2, 1]);
    wait_for_voters(&cluster, &[1]);
    cluster.launch(&[3]);
    wait_for_voters(&cluster, &[1, 2, 3]);
    cluster.wait_for_in_sync(&cluster.topic("__consumer_offsets"), 0, &[1, 2, 3]);
    cluster.reassign(&topic, 0, &[1, 2, 3]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);

    cluster.kill(1);
    assert_eq!(cluster_id(&cluster[2]), id);
    let mut client = cluster.leader_client(&topic, 0);
    assert_eq!(values(&client.read_all(&topic, 0)), ["a"]);
}

#[test]
fn a_wiped_founder_that_lists_only_itself_founds_no_second_cluster() {
    let mut cluster = Cluster::start(&[]);
    let id = cluster_id(&cluster[1]);
    cluster.kill(1);
    cluster.wipe(1);
    cluster.wait_until_fenced(1);

    let voters = (1..=3).map(|id| format!("{id}@{}", cluster.controller_address(id)));
    let voters = Vec::from_iter(voters);
    cluster[1].set(&format!("controller.quorum.voters={}", voters[0]));
    let refusal = cluster[1].refusal();
    assert!(refusal.contains("call it as one of theirs"), "{refusal}");

    cluster[1].set(&format!("controller.quorum.voters={}", voters.join(",")));
    cluster.launch(&[1]);
    assert_eq!(cluster_id(&cluster[1]), id);
}

#[test]
fn voters_are_added_and_removed_on_request() {
    let mut cluster = Cluster::start(&[]);
    let newcomer = cluster.add(Role::Controller);
    cluster.launch(&[newcomer]);
    let mut client = cluster.client();
    let observer = client.quorum().unwrap().observers.remove(0);
    let addition = voter_addition(&observer);
    assert_eq!(client.call(&addition).error_code, 0);
    let duplicate = ResponseError::DuplicateVoter.code();
    assert_eq!(client.call(&addition).error_code, duplicate);

    let voters = wait_for_voters(&cluster, &[1, 2, 3, 4]);
    let leader = &voters[cluster.active_controller() as usize - 1];
    assert_eq!(client.call(&voter_removal(leader)).error_code, 0);
    let not_found = ResponseError::VoterNotFound.code();
    assert_eq!(client.call(&voter_removal(leader)).error_code, not_found);

    // Its settings still list it, and it still serves as a broker.
    let removed = leader.replica_id.0;
    cluster.restart(removed);
    let mut remaining = cluster.nodes();
    remaining.retain(|id| *id != removed);
    let voters = wait_for_voters(&cluster, &remaining);
    cluster.create_topic("events", 1, 3, &[]);

    let mut client = cluster.client();
    let unregistration = UnregisterControllerRequest::default().with_controller_id(newcomer);
    let invalid = ResponseError::InvalidRequest.code();
    assert_eq!(client.call(&unregistration).error_code, invalid);
    assert_eq!(client.call(&voter_removal(&voters[2])).error_code, 0);
    cluster.stop(newcomer);
    assert_eq!(client.call(&unregistration).error_code, 0);
    assert_eq!(ids(&client.quorum().unwrap().observers), [removed]);
}

#[test]
fn a_replica_that_went_with_its_log_dir_does_not_lead_and_empty_the_others() {
    let mut cluster = Cluster::prepare(&Role::APART, &[]);
    let (kept, lost) = (cluster[1].data(), cluster[1].scratch("lost"));
    cluster[1].set(&format!("log.dirs={},{}", kept.display(), lost.display()));
    let mut cluster = cluster.launched();
    let topic = cluster.create_assigned("events", &[&[1, 2], &[1, 2]], &[]);
    for partition in 0..2 {
        let mut client = cluster.leader_client(&topic, partition);
        client.append(&topic, partition, Batch::of(["a"]));
    }
    cluster.stop(2);
    cluster.stop(1);

    let gone = i32::from(lost.join("events-1").exists());
    fs::remove_dir_all(&lost).unwrap();
    let identity = kept.join("corelog/identity.properties");
    let text = fs::read_to_string(&identity).unwrap();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.ends_with("lost")));
    fs::write(&identity, lines.join("\n")).unwrap();
    cluster.launch(&[1, 2]);

    let states = cluster.view_of(1, &topic).unwrap();
    assert_eq!(states[gone as usize].leader, -1);
    assert_eq!(states[1 - gone as usize].leader, 1);
    assert_eq!(values(&cluster.replica(2, &topic, gone)), ["a"]);
    assert!(cluster[4].log().contains("partitions offline"));
}
