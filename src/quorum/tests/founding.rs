//! What a starting node makes of the answers of the listed controllers.

use uuid::Uuid;

use crate::config::{Address, Contact};
use crate::model::NodeId;
use crate::quorum::StartError;
use crate::quorum::calls::Greeting;
use crate::quorum::founding::{Answer, Survey, Verdict};
use crate::quorum::identity::Cluster;
use crate::quorum::raft::Voter;

const EMPTY: &str = "";
const DOWN: &str = "down";

fn cluster(id: &str) -> Cluster {
    Cluster {
        id: id.to_owned(),
        founder: Uuid::nil(),
    }
}

fn greeting(node: i32, state: &str) -> Greeting {
    Greeting {
        voter: Voter {
            node: NodeId(node),
            folder: Uuid::new_v4(),
        },
        incarnation: Uuid::new_v4(),
        address: None,
        cluster: (state != EMPTY).then(|| cluster(state)),
        reign: None,
        is_active: false,
    }
}

fn answer(listed: Option<i32>, greeting: Option<Greeting>) -> Answer {
    Answer {
        contact: Contact {
            id: listed.map(NodeId),
            address: Address::parse("host:1").unwrap(),
        },
        greeting: greeting.ok_or("refused".to_owned()),
    }
}

/// The verdict of one of the voters 1, 2, 3..., each of which is empty, down, or of a cluster.
fn verdict(node: i32, states: &[&str]) -> Result<Verdict, StartError> {
    let others = (1..).zip(states).filter(|(id, _)| *id != node);
    let answers =
        others.map(|(id, &state)| answer(Some(id), (state != DOWN).then(|| greeting(id, state))));
    let own = greeting(node, states[node as usize - 1]);
    Survey::new(own, true, answers.collect())?.verdict()
}

fn waits(verdict: Result<Verdict, StartError>) -> bool {
    matches!(verdict, Ok(Verdict::Wait(_)))
}

#[test]
fn only_the_lowest_id_founds_and_only_when_all_are_empty() {
    let founded = verdict(1, &[EMPTY; 3]);
    assert!(matches!(founded, Ok(Verdict::Found(seats)) if seats.len() == 3));
    assert!(waits(verdict(2, &[EMPTY; 3])));
    assert!(waits(verdict(1, &[EMPTY, EMPTY, DOWN])));
}

#[test]
fn an_empty_node_takes_the_cluster_that_most_of_the_others_have() {
    let ours = Verdict::Adopt(cluster("ours"));
    assert_eq!(verdict(1, &[EMPTY, DOWN, "ours"]).unwrap(), ours);
    assert_eq!(verdict(1, &[EMPTY, "ours", "stray", "ours"]).unwrap(), ours);
    assert!(waits(verdict(1, &[EMPTY, "ours", "stray"])));
}

#[test]
fn a_stray_folder_stops_its_own_node_and_no_other() {
    let refused = verdict(3, &["ours", "ours", "stray"]);
    assert!(matches!(refused, Err(StartError::ForeignQuorum { .. })));
    assert_eq!(
        verdict(1, &["ours", "ours", "stray"]).unwrap(),
        Verdict::Proceed
    );
    assert!(waits(verdict(1, &["ours", DOWN, "stray"])));
}

#[test]
fn a_lone_node_that_names_others_waits_for_one_of_them() {
    assert!(waits(verdict(1, &["ours", DOWN, DOWN])));
    assert_eq!(
        verdict(1, &["ours", DOWN, EMPTY]).unwrap(),
        Verdict::Proceed
    );
}

#[test]
fn a_node_founds_by_bootstrap_servers_only_if_it_is_one_of_them() {
    let own = greeting(1, EMPTY);
    let survey = |answered| Survey::new(own.clone(), false, vec![answer(None, Some(answered))]);
    assert!(waits(survey(greeting(2, EMPTY)).unwrap().verdict()));
    let both = [own.clone(), greeting(2, EMPTY)].map(|it| answer(None, Some(it)));
    let founded = Survey::new(own, false, both.into()).unwrap().verdict();
    assert!(matches!(founded, Ok(Verdict::Found(seats)) if seats.len() == 2));
}

#[test]
fn a_node_does_not_found_a_cluster_alone_under_a_name_that_others_may_share() {
    let judge = |advertised| {
        let own = Greeting {
            address: Address::parse(advertised),
            ..greeting(1, EMPTY)
        };
        Survey::new(own.clone(), false, vec![answer(None, Some(own))])?.verdict()
    };
    assert!(matches!(judge("host:1"), Ok(Verdict::Found(seats)) if seats.len() == 1));
    assert!(matches!(
        judge("pod:1"),
        Err(StartError::PerhapsShared { .. })
    ));
}

#[test]
fn nothing_is_founded_while_ids_are_mixed_up() {
    let own = greeting(1, EMPTY);
    let judge = |answers| Survey::new(own.clone(), true, answers)?.verdict();
    let from = |listed, node| answer(listed, Some(greeting(node, EMPTY)));
    assert!(waits(judge(vec![from(Some(2), 3)])));
    assert!(waits(judge(vec![from(None, 2), from(None, 2)])));
    let twin = judge(vec![from(None, 1)]);
    assert!(matches!(twin, Err(StartError::DuplicateNode { .. })));
    let itself = judge(vec![answer(Some(2), Some(own.clone()))]);
    assert!(matches!(itself, Err(StartError::Misnamed { .. })));
}
