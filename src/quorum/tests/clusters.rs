//! Several quorums in one process, connected over loopback.

use std::net::TcpListener;
use std::thread;
use std::time::Instant;

use futures::FutureExt;
use futures::executor::block_on;
use openraft::ChangeMembers;
use tempfile::TempDir;
use tokio::sync::watch;

use super::node::{Node, wait_until};
use crate::config::BrokerConfig;
use crate::controller::AllocateProducerIds;
use crate::model::{ErrorCode, NodeId};
use crate::quorum::calls::{Call, ControllerCall, Fault, Link};
use crate::quorum::identity::Cluster;
use crate::quorum::myself::Myself;

const VOTERS: usize = 3;

const IMPATIENT: [&str; 2] = [
    "broker.heartbeat.interval.ms=50",
    "broker.session.timeout.ms=1000",
];

/// The settings and sockets of three voters, 0 to 2, and of a broker without a vote, 3.
struct Plan {
    root: TempDir,
    /// A voter's port stays bound while it is down, so that no other test takes it.
    sockets: Vec<TcpListener>,
    settings: &'static [&'static str],
}

impl Plan {
    fn new(settings: &'static [&'static str]) -> Self {
        let any_port = |_| TcpListener::bind("127.0.0.1:0").unwrap();
        Self {
            root: tempfile::tempdir().unwrap(),
            sockets: (0..2 * VOTERS + 1).map(any_port).collect(),
            settings,
        }
    }

    fn config(&self, id: usize) -> BrokerConfig {
        let address = |index: usize| self.sockets[index].local_addr().unwrap();
        let voters = Vec::from_iter((0..VOTERS).map(|id| format!("{id}@{}", address(id))));
        let mut listeners = format!("listeners=PLAINTEXT://{}", address(VOTERS + id));
        let mut roles = "process.roles=broker".to_owned();
        if id < VOTERS {
            listeners += &format!(",CONTROLLER://{}", address(id));
            roles += ",controller";
        }
        let own = [
            &format!("node.id={id}"),
            &format!("log.dirs={}/{id}", self.root.path().display()),
            &format!("controller.quorum.voters={}", voters.join(",")),
            "controller.listener.names=CONTROLLER",
            "controlled.shutdown.enable=false",
            &listeners,
            &roles,
        ];
        BrokerConfig::from_overrides(&[&own, self.settings].concat()).unwrap()
    }

    fn join(&self, id: usize) -> Node {
        let socket = self.sockets[..VOTERS].get(id);
        let sockets = Vec::from_iter(socket.map(|it| it.try_clone().unwrap()));
        Node::join(self.config(id), sockets).unwrap()
    }

    fn start(&self, id: usize) -> Node {
        let node = self.join(id);
        node.quorum.serve(|| async {}.boxed());
        node
    }

    fn start_voters(&self) -> Vec<Node> {
        thread::scope(|scope| {
            let starts = [0, 1, 2].map(|id| scope.spawn(move || self.start(id)));
            Vec::from(starts.map(|start| start.join().unwrap()))
        })
    }
}

#[test]
fn nodes_that_were_away_while_the_log_was_purged_catch_up_by_snapshot() {
    let plan = Plan::new(&[]);
    let mut nodes = plan.start_voters();
    drop(nodes.pop());
    nodes.iter().for_each(Node::churn_until_purged);
    let issued = nodes[0].ask(AllocateProducerIds);

    for id in [2, 3] {
        let image = nodes.push_mut(plan.start(id)).quorum.image();
        assert_eq!(image.next_producer_id().0, issued.end);
    }
    assert!(nodes[2].file("snapshot").exists());
    nodes[3].ask(AllocateProducerIds);
    wait_until(|| {
        nodes
            .iter()
            .all(|it| it.quorum.image() == nodes[3].quorum.image())
    });
}

#[test]
fn no_block_of_ids_is_issued_twice_while_the_controller_changes() {
    let plan = Plan::new(&[]);
    let nodes = plan.start_voters();
    let mut starts = Vec::new();
    let mut unknown = 0;
    for _ in 0..5 {
        let requests = nodes.iter().cycle().take(60);
        let replies = Vec::from_iter(requests.map(|node| node.submit(AllocateProducerIds)));
        for Node { quorum, .. } in &nodes {
            let consensus = quorum.member.consensus.clone().unwrap();
            quorum.block_on(async move { consensus.hand_over().await });
        }
        for reply in replies {
            match block_on(reply) {
                Ok(block) => starts.push(block.start),
                Err(refusal) => unknown += i64::from(refusal.code == ErrorCode::RequestTimedOut),
            }
        }
    }
    let answered = starts.len() as i64;
    starts.sort_unstable();
    starts.dedup();
    assert_eq!((starts.len() as i64, answered + unknown), (answered, 300));
    let decided = nodes[0].ask(AllocateProducerIds).start / 1000;
    assert!((answered..=300).contains(&decided), "{decided} decided");
}

#[test]
fn a_broker_is_fenced_until_it_serves_and_while_it_stalls() {
    let plan = Plan::new(&IMPATIENT);
    let voters = plan.start_voters();
    let is_active = || voters[0].quorum.image().is_active(NodeId(3));
    let broker = plan.join(3);
    assert!(broker.quorum.image().broker(NodeId(3)).unwrap().is_fenced());

    let (set_healthy, healthy) = watch::channel(true);
    broker.quorum.serve(move || {
        let mut healthy = healthy.clone();
        async move { drop(healthy.wait_for(|healthy| *healthy).await) }.boxed()
    });
    let is_in_session = || broker.quorum.is_in_session(Instant::now());
    wait_until(|| is_active() && is_in_session());

    set_healthy.send_replace(false);
    wait_until(|| !is_active());
    assert!(!is_in_session());

    set_healthy.send_replace(true);
    wait_until(|| is_active() && is_in_session());
}

#[test]
fn a_controller_whose_disk_stalls_gives_up_the_lead() {
    let plan = Plan::new(&IMPATIENT);
    let nodes = plan.start_voters();
    let leads = |node: &&Node| node.quorum.member.greeting().is_active;
    wait_until(|| nodes.iter().any(|node| leads(&node)));
    let (stalled, others): (Vec<_>, Vec<_>) = nodes.iter().partition(leads);
    let consensus = stalled[0].quorum.member.consensus.as_ref().unwrap();
    let _stall = consensus.log.stall();

    wait_until(|| others.iter().any(leads));
    assert_eq!(others[0].ask(AllocateProducerIds), 0..1000);
}

#[test]
fn a_call_for_another_cluster_or_another_voter_is_refused() {
    let plan = Plan::new(&[]);
    let nodes = plan.start_voters();
    let member = &nodes[0].quorum.member.myself;
    let own = member.cluster.get().unwrap().clone();
    let refounded = Cluster {
        founder: uuid::Uuid::new_v4(),
        ..own.clone()
    };
    for (cluster, names_target) in [(refounded, true), (own, false)] {
        let caller = Myself {
            config: member.config.clone(),
            guards: member.guards.clone(),
            voter: member.voter,
            incarnation: member.incarnation,
            cluster: cluster.into(),
            callers_cluster: Default::default(),
            known: Default::default(),
        };
        let outcome = nodes[0].quorum.block_on(async move {
            let address = &caller.config.topology.contacts[0].address;
            let mut link = Link::open(&caller, address, "test").await?;
            if !names_target {
                link.greeting.voter.folder = uuid::Uuid::new_v4();
            }
            let call = Call::Controller(ControllerCall::Unregister(NodeId(9)));
            link.call::<()>("test", &call).await
        });
        assert!(matches!(outcome, Err(Fault::Stranger)), "{outcome:?}");
    }
}

#[test]
fn a_change_of_voters_whose_caller_leaves_half_way_is_finished() {
    let plan = Plan::new(&["controller.quorum.election.timeout.ms=600000"]);
    let nodes = plan.start_voters();
    let leads = |node: &&Node| node.quorum.member.greeting().is_active;
    wait_until(|| nodes.iter().any(|node| leads(&node)));
    let (leader, others): (Vec<_>, Vec<_>) = nodes.iter().partition(leads);
    let consensus = leader[0].quorum.member.consensus.clone().unwrap();
    let change = ChangeMembers::RemoveVoters([others[0].folders.voter].into());
    let raft = consensus.raft.clone();
    leader[0].quorum.block_on(async move {
        let changed = raft.change_membership(change, true).now_or_never();
        assert!(changed.is_none());
    });
    wait_until(|| consensus.membership().voter_ids().count() == 2);
}
