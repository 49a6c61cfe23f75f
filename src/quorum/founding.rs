//! Which cluster a starting node belongs to, by what the controllers in its settings say.
//!
//! # Invariants
//! - A cluster is founded only when every listed controller says that it is empty, and only by
//!   the one with the lowest id. So a wiped node never founds a second cluster beside its own.
//! - A node founds one alone only under its own address. Under a name that several share, each
//!   could reach itself.
//! - A node that names others does not serve before one of them has answered.

use std::collections::BTreeMap;

use super::StartError;
use super::calls::Greeting;
use super::identity::Cluster;
use super::raft::{Seat, Voter};
use crate::config::{Address, Contact};

/// What came of greeting one of the addresses in the settings.
pub struct Answer {
    pub contact: Contact,
    /// Or why there was none.
    pub greeting: Result<Greeting, String>,
}

pub struct Survey {
    pub own: Greeting,
    /// Whether the settings list this node, under its id or an address at which it answered.
    pub is_listed: bool,
    /// A listed address at which this node answered, although it gives another as its own.
    alias: Option<Address>,
    others: Vec<Answer>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Found(BTreeMap<Voter, Seat>),
    Adopt(Cluster),
    /// The node has a cluster, and nothing speaks against it.
    Proceed,
    Wait(String),
}

impl Survey {
    pub fn new(own: Greeting, is_listed: bool, answers: Vec<Answer>) -> Result<Self, StartError> {
        let is_own = |answer: &Answer| {
            (answer.greeting.as_ref()).is_ok_and(|it| it.incarnation == own.incarnation)
        };
        let (selves, others): (Vec<_>, _) = answers.into_iter().partition(is_own);
        if let Some((listed, Answer { contact, .. })) =
            selves.iter().find_map(|it| Some((it.contact.id?, it)))
        {
            return Err(StartError::Misnamed {
                address: contact.address.clone(),
                listed,
                configured: own.voter.node,
            });
        }
        let mut addresses = selves.iter().map(|it| &it.contact.address);
        let alias = addresses.find(|it| Some(*it) != own.address.as_ref());
        Ok(Self {
            alias: alias.cloned(),
            is_listed: is_listed || !selves.is_empty(),
            own,
            others,
        })
    }

    pub fn verdict(&self) -> Result<Verdict, StartError> {
        match &self.own.cluster {
            Some(cluster) => self.check(cluster),
            None => self.choose(),
        }
    }

    /// For a node that has a cluster. One stray folder must not stop the others from starting.
    fn check(&self, own: &Cluster) -> Result<Verdict, StartError> {
        let foreign = Vec::from_iter(self.clusters().filter(|cluster| *cluster != own));
        if self.is_majority(foreign.len()) {
            return Err(StartError::ForeignQuorum {
                own: own.id.clone(),
                theirs: foreign[0].id.clone(),
            });
        }
        if self.others.is_empty() || self.greetings().count() > foreign.len() {
            return Ok(Verdict::Proceed);
        }
        Ok(self.wait("one of the other controllers"))
    }

    /// For an empty node.
    fn choose(&self) -> Result<Verdict, StartError> {
        let count = |cluster: &Cluster| self.clusters().filter(|it| *it == cluster).count();
        if let Some(cluster) = self.clusters().max_by_key(|cluster| count(cluster)) {
            return Ok(match count(cluster) * 2 > self.clusters().count() {
                true => Verdict::Adopt(cluster.clone()),
                false => self.wait("the controllers to agree on their cluster"),
            });
        }
        let node = self.own.voter.node;
        if self.greetings().any(|other| other.voter.node == node) {
            return Err(StartError::DuplicateNode { node });
        }
        if let Some(address) = self.alias.clone().filter(|_| self.others.is_empty()) {
            return Err(StartError::PerhapsShared { address });
        }
        let founders = self.greetings().chain([&self.own]);
        let seats = BTreeMap::from_iter(founders.map(|it| {
            let address = it.address.clone();
            (
                it.voter,
                Seat {
                    address,
                    ..Seat::default()
                },
            )
        }));
        let mut ids = Vec::from_iter(seats.keys().map(|voter| voter.node));
        ids.dedup();
        let all_answer = self.others.iter().all(|it| it.problem(None).is_none());
        let founds = self.is_listed && ids[0] == node && ids.len() == seats.len();
        Ok(match all_answer && founds {
            true => Verdict::Found(seats),
            false => self.wait("all the listed controllers, to found the cluster"),
        })
    }

    fn wait(&self, awaited: &str) -> Verdict {
        let own = self.own.cluster.as_ref();
        let problems = self.others.iter().filter_map(|answer| {
            let problem = answer.problem(own)?;
            Some(format!("; {}: {problem}", answer.contact.address))
        });
        Verdict::Wait(format!(
            "waiting for {awaited}{}",
            String::from_iter(problems)
        ))
    }

    fn greetings(&self) -> impl Iterator<Item = &Greeting> {
        self.others
            .iter()
            .filter_map(|it| it.greeting.as_ref().ok())
    }

    fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.greetings().filter_map(|it| it.cluster.as_ref())
    }

    fn is_majority(&self, count: usize) -> bool {
        count * 2 > self.others.len() + usize::from(self.is_listed)
    }
}

impl Answer {
    fn problem(&self, own: Option<&Cluster>) -> Option<String> {
        let greeting = match &self.greeting {
            Ok(greeting) => greeting,
            Err(cause) => return Some(cause.clone()),
        };
        let node = greeting.voter.node;
        match (self.contact.id, &greeting.cluster) {
            (Some(listed), _) if listed != node => Some(format!("it is node {node}, not {listed}")),
            (_, Some(cluster)) if Some(cluster) != own => {
                Some(format!("it belongs to cluster {:?}", cluster.id))
            }
            _ => None,
        }
    }
}
