//! One side of a comparison: a client that writes down what it is told.
//!
//! A [`Peer`] is a [`Client`] with the API under test pinned to the version under test. Only
//! what passes through [`Peer::ask`] or [`Peer::note`] is compared; the rest is preparation.
//! All cases share one Kafka, so they take the names of topics and groups from [`Peer::name`].

use std::cell::OnceCell;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kafka_protocol::messages::{ApiKey, MetadataRequest};
use kafka_protocol::protocol::Request;

use crate::answer::{Normaliser, Transcript};
use crate::fixture::{Client, Topic};

pub const COMPATIBILITY: &str = include_str!("../../docs/compatibility.md");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Implementation {
    Kafka,
    Corelog,
}

/// What each broker does where corelog deliberately differs.
pub struct Difference<T> {
    /// Words from the difference's entry in `docs/compatibility.md`.
    pub documented_as: &'static str,
    pub kafka: T,
    pub corelog: T,
}

pub struct Peer {
    pub implementation: Implementation,
    /// The version under test.
    pub version: i16,
    client: Client,
    prefix: String,
    topics: Vec<Topic>,
    normaliser: Normaliser,
    transcript: Transcript,
    declared_a_difference: bool,
    turn: OnceCell<MutexGuard<'static, ()>>,
}

impl Peer {
    pub fn new(
        implementation: Implementation,
        address: SocketAddr,
        api: ApiKey,
        version: i16,
    ) -> Self {
        let mut client = Client::connect(address);
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        let cluster_id = client.call(&no_topics).cluster_id.unwrap();
        client.pin(api, version);

        let prefix = format!("case{:010}-", fastrand::u32(..));
        let mut normaliser = Normaliser::new(address.port());
        normaliser.alias(&prefix, "");
        normaliser.alias(&cluster_id, "<cluster id>");
        Self {
            implementation,
            version,
            client,
            prefix,
            topics: Vec::new(),
            normaliser,
            transcript: Transcript::default(),
            declared_a_difference: false,
            turn: OnceCell::new(),
        }
    }

    /// Keeps other runs' transactions away from Kafka until this run ends.
    ///
    /// Kafka checks concurrent transactional writes together, and picks the error codes of all
    /// by the version of the first.
    pub fn transact_alone(&self) {
        static TURN: Mutex<()> = Mutex::new(());
        if self.implementation == Implementation::Kafka {
            let wait = || TURN.lock().unwrap_or_else(PoisonError::into_inner);
            self.turn.get_or_init(wait);
        }
    }

    /// A name that no other run uses. It is compared as `stem`.
    pub fn name(&self, stem: &str) -> String {
        format!("{}{stem}", self.prefix)
    }

    /// Creates a topic with these `key=value` settings, for the length of this run.
    pub fn topic(&mut self, stem: &str, partitions: i32, settings: &[&str]) -> Topic {
        let topic = self.create_topic(&self.name(stem), partitions, settings);
        self.alias(&topic.id.to_string(), &format!("<id of {stem}>"));
        self.topics.push(topic.clone());
        topic
    }

    /// Sends a request and has its answer compared.
    #[track_caller]
    pub fn ask<R: Request<Response: Debug>>(&mut self, request: &R) -> R::Response {
        let answer = self.call(request);
        self.note(&answer);
        answer
    }

    /// Has any value compared: a part of an answer, or an answer on another connection.
    #[track_caller]
    pub fn note(&mut self, value: &impl Debug) {
        let fields = self.normaliser.fields(value);
        self.transcript.push(Location::caller(), fields);
    }

    /// Declares a deliberate difference, which must be documented, and checks this side of it.
    #[track_caller]
    pub fn differs<T: Debug + PartialEq>(&mut self, observed: T, difference: Difference<T>) {
        let entry = difference.documented_as;
        let documented = COMPATIBILITY.contains(entry);
        assert!(documented, "docs/compatibility.md does not say {entry:?}");
        let expected = match self.implementation {
            Implementation::Kafka => difference.kafka,
            Implementation::Corelog => difference.corelog,
        };
        assert_eq!(observed, expected, "{:?}: {entry}", self.implementation);
        self.declared_a_difference = true;
    }

    /// From now on, compares `actual` as `alias` wherever it appears in a value.
    pub fn alias(&mut self, actual: &str, alias: &str) {
        self.normaliser.alias(actual, alias);
    }

    /// From now on, leaves out fields of this name.
    pub fn ignore(&mut self, field: &'static str) {
        self.normaliser.ignored.push(field);
    }

    /// From now on, sorts lists of this name, whose order Kafka leaves to a hash table.
    pub fn unordered(&mut self, field: &'static str) {
        self.normaliser.unordered.push(field);
    }

    /// From now on, compares the wording of error messages, and not only that there is one.
    pub fn compare_messages(&mut self) {
        self.normaliser.keeps_messages = true;
    }

    /// Deletes the run's topics, and returns what is to be compared.
    pub fn finish(self) -> Transcript {
        let checked_something = self.declared_a_difference || !self.transcript.is_empty();
        assert!(checked_something, "the case compared nothing");
        Client::connect(self.address()).delete_topics(&self.topics);
        self.transcript
    }
}

impl Deref for Peer {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Peer {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}
