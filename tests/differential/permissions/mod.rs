//! Sends every request with and without each permission that it needs, as [`table`] has them.
//!
//! Against corelog alone, that shows that the permissions are enough and that none is spare.
//! Against Kafka with its StandardAuthorizer too, it shows that both refuse in the same way,
//! hide the same names, and accept the same other permissions in their place. Kafka is slow to
//! set a scene, so it is asked at each row's oldest and newest version only.

mod table;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::LazyLock;
use std::thread;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::create_acls_request::AclCreation;
use regex::Regex;

use crate::case::{Comparison, Setup, advertised};
use crate::fixture::acls::{DENY, Guest, Kind, Operation, PREFIXED, delete_acls, exactly};
use crate::fixture::groups::Group;
use crate::fixture::{Batch, Client, Topic};
use crate::peer::{Implementation, Peer};
use table::ROWS;

/// The topic's, the group's, the cluster's and the transactional id's.
const AUTHORIZATION_FAILED: [&str; 4] = ["29", "30", "31", "53"];

type Permission = (Operation, Kind);
type Sender = Box<dyn Fn(&mut Client) -> Box<dyn Debug>>;

struct Row {
    api: ApiKey,
    applies_to: fn(i16) -> bool,
    needs: &'static [Permission],
    /// Prepares the scene, and gives what sends the request.
    prepare: fn(&mut Scene) -> Sender,
}

/// What a request may name. Every name has the run's prefix.
struct Scene {
    version: i16,
    /// May do anything, at the newest versions.
    admin: Client,
    /// The same, at the version under test.
    pinned: Client,
    /// Has one record.
    topic: Topic,
    /// Does not exist.
    missing: String,
    /// Has no members, and an offset in `topic`.
    group: Group,
    transactional_id: String,
}

impl Scene {
    fn new(peer: &mut Peer) -> Self {
        let topic = peer.topic("the-topic", 1, &[]);
        let mut admin = Client::connect(peer.address());
        admin.append(&topic, 0, Batch::of(["secret"]));
        let group = admin.find_group(&peer.name("the-group"));
        admin.call(&group.commit(&topic, &[(0, 1)]));
        Self {
            version: peer.version,
            admin,
            pinned: peer.another(),
            topic,
            missing: peer.name("the-missing"),
            group,
            transactional_id: peer.name("the-transaction"),
        }
    }
}

/// The part of an answer that permissions decide.
#[derive(Debug, Default)]
struct Gist {
    errors: BTreeSet<String>,
    operations: BTreeSet<String>,
    /// The scene's names that it shows.
    names: BTreeSet<String>,
}

impl Gist {
    fn of(answer: &dyn Debug, prefix: &str) -> Self {
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"error_code: (-?\d+)|authorized_operations: (\d+)|(case\d+-the-\w+)")
                .unwrap()
        });
        let mut gist = Self::default();
        for found in FIELD.captures_iter(&format!("{answer:?}")) {
            let text = |group| found.get(group).map(|it| it.as_str().to_owned());
            gist.errors.extend(text(1));
            gist.operations.extend(text(2));
            gist.names
                .extend(text(3).filter(|name| name.starts_with(prefix)));
        }
        gist
    }

    fn is_refusal(&self) -> bool {
        AUTHORIZATION_FAILED
            .iter()
            .any(|code| self.errors.contains(*code))
    }
}

/// One sending of a request, by a guest of its own.
struct Attempt {
    guest: Guest,
    allowed: Vec<Permission>,
    denied: Option<Permission>,
}

impl Attempt {
    fn with(allowed: impl IntoIterator<Item = Permission>, denied: Option<Permission>) -> Self {
        Self {
            guest: Guest::arrive(),
            allowed: allowed.into_iter().collect(),
            denied,
        }
    }

    fn acls(&self, prefix: &str) -> Vec<AclCreation> {
        let acl = |&(operation, kind): &Permission| match self.guest.may(operation, kind, prefix) {
            acl if kind == Kind::Cluster => acl,
            acl => acl.with_resource_pattern_type(PREFIXED),
        };
        let denial = self
            .denied
            .iter()
            .map(|it| acl(it).with_permission_type(DENY));
        self.allowed.iter().map(acl).chain(denial).collect()
    }
}

impl Row {
    fn covers(&self, api: ApiKey, version: i16) -> bool {
        self.api == api && (self.applies_to)(version)
    }

    /// The attempts that must fall short come first, as one that succeeds may change the scene.
    fn attempts(&self) -> Vec<Attempt> {
        let needs = || self.needs.iter().copied();
        let everywhere = |operation| Kind::ALL.map(|kind| (operation, kind));
        let short = needs().map(|gap| Attempt::with(needs().filter(|&it| it != gap), None));
        let onlooker = Attempt::with(everywhere(Operation::Describe), None);
        let barred = needs().map(|gap| Attempt::with(everywhere(Operation::All), Some(gap)));
        let enough = Attempt::with(needs(), None);
        short.chain([onlooker, enough]).chain(barred).collect()
    }

    fn run(&self, peer: &mut Peer) {
        let (mut scene, prefix) = (Scene::new(peer), peer.name(""));
        let (send, attempts) = ((self.prepare)(&mut scene), self.attempts());
        let acls: Vec<_> = attempts.iter().flat_map(|it| it.acls(&prefix)).collect();
        scene.admin.grant(&acls);

        // Kafka leaves some denials without a message.
        peer.ignore("error_message");
        // It lists those of several topics in the order of their hashes.
        peer.unordered("topics");
        let mut gists = Vec::new();
        for attempt in &attempts {
            let mut client = attempt.guest.connect(peer.address());
            client.pin(self.api, peer.version);
            let answer = send(&mut client);
            let gist = gists.push_mut(Gist::of(&answer, &prefix));
            peer.note(&(&gist, Some(&answer).filter(|_| gist.is_refusal())));
        }
        scene.admin.call(&delete_acls(acls.iter().map(exactly)));

        let case = format!(
            "{:?} v{} on {:?}",
            self.api, peer.version, peer.implementation
        );
        let enough = &gists[self.needs.len() + 1];
        assert!(
            !enough.is_refusal(),
            "{case} needs more than {:?}: {enough:?}",
            self.needs
        );
        for (gap, short) in self.needs.iter().zip(&gists) {
            let falls_short = short.is_refusal() || short.names.len() < enough.names.len();
            assert!(falls_short, "{case} does not need {gap:?}: {short:?}");
        }
    }
}

#[test]
fn every_advertised_request_needs_just_the_permissions_of_its_rows() {
    let broker = Setup::Secured.start();
    let advertised = advertised(broker.address());
    let mut without_row = advertised.clone();
    // Those versions of Produce close the connection.
    without_row.retain(|&(api, version)| {
        let has_row = ROWS.iter().any(|row| row.covers(api, version));
        !(has_row || (api == ApiKey::Produce && version < 3))
    });
    assert_eq!(without_row, [], "these need a row in permissions/table.rs");

    each_row(|row| {
        for &(api, version) in advertised.iter().filter(|it| row.covers(it.0, it.1)) {
            row.run(&mut Peer::new(
                Implementation::Corelog,
                broker.address(),
                api,
                version,
            ));
        }
    });
}

#[test]
#[ignore = "needs Apache Kafka: run scripts/interop"]
fn every_row_agrees_with_kafka() {
    let comparison = Comparison::start(Setup::Secured);
    let advertised = advertised(comparison.tested().1);
    let reports = each_row(|row| {
        let covered = Vec::from_iter(advertised.iter().filter(|it| row.covers(it.0, it.1)));
        let ends = [covered[0], covered[covered.len() - 1]];
        let is_end = |api, version| ends.contains(&&(api, version));
        let report = comparison.run(is_end, |peer| row.run(peer));
        (!report.is_empty()).then(|| format!("{:?} with {:?}:\n{report}", row.api, row.needs))
    });
    let report: String = reports.into_iter().flatten().collect();
    assert!(report.is_empty(), "the answers differ:\n{report}");
}

/// Rows mostly wait for the disk, so several run at once.
fn each_row<T: Send>(work: impl Fn(&Row) -> T + Sync) -> Vec<T> {
    const THREADS: usize = 6;
    let share = |first| Vec::from_iter(ROWS.iter().skip(first).step_by(THREADS).map(&work));
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|first| scope.spawn(move || share(first))));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}
