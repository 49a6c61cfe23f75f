//! Which existing topics a group's members subscribe to, by name or by regular expression.
//!
//! The work is redone only when the metadata or the set of distinct subscriptions changes,
//! and only once a request needs the result.
//!
//! An expression matches only the topics that one client may describe: the last to send one
//! or, after a load, the first to call.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::record::Profile;
use crate::group::Name;
use crate::group::tally::Tally;
use crate::metadata::{Image, Topic};
use crate::model::TopicId;
use crate::security::acl::{Operation, Resource, Subject};
use crate::state_machine::whole_match;

#[derive(Default)]
pub(super) struct Subscriptions {
    names: Tally<Name>,
    patterns: Tally<Name>,
    /// That client, once there is one.
    subscriber: Option<Option<Subject>>,

    // Resolved.
    image_version: Option<u64>,
    is_current: bool,
    matches: BTreeMap<Name, Vec<Arc<Topic>>>,
    topics: BTreeMap<Name, Arc<Topic>>,
    hash: i64,
}

impl Subscriptions {
    /// Takes note that a member's profile changed.
    pub fn replace(&mut self, old: &Profile, new: &Profile) {
        let is_new = !self.covers(new);
        self.names.add(&*new.topics);
        self.patterns.add(&new.pattern);
        self.names.subtract(&*old.topics);
        self.patterns.subtract(&old.pattern);
        if is_new || !self.covers(old) {
            self.is_current = false;
        }
    }

    /// Takes note of a caller, and of whether it sent an expression.
    pub fn hear_from(&mut self, caller: &Option<Subject>, has_pattern: bool) {
        if (self.subscriber.as_ref()).is_none_or(|known| has_pattern && known != caller) {
            self.subscriber = Some(caller.clone());
            self.image_version = None;
        }
    }

    fn covers(&self, profile: &Profile) -> bool {
        profile.topics.iter().all(|name| self.names.count(name) > 0)
            && profile
                .pattern
                .iter()
                .all(|pattern| self.patterns.count(pattern) > 0)
    }

    /// Brings up to date what the methods below return.
    pub fn resolve(&mut self, image: &Image, image_version: u64) {
        if self.image_version.replace(image_version) != Some(image_version) {
            self.matches.clear();
        } else if self.is_current {
            return;
        }
        self.is_current = true;
        self.matches
            .retain(|pattern, _| self.patterns.count(pattern) > 0);
        let subscriber = self.subscriber.as_ref().and_then(Option::as_ref);
        for pattern in self.patterns.keys() {
            let matches = self.matches.entry(pattern.clone());
            matches.or_insert_with(|| matching(pattern, image, subscriber));
        }
        let named = self
            .names
            .keys()
            .filter_map(|name| image.topic_by_name(name));
        let topics = named.chain(self.matches.values().flatten());
        self.topics = topics
            .map(|topic| (topic.name.clone(), topic.clone()))
            .collect();

        let hashes = self.topics.values().map(|topic| {
            let mut hasher = DefaultHasher::new();
            (topic.id, topic.partitions.len()).hash(&mut hasher);
            hasher.finish().cast_signed()
        });
        self.hash = hashes.fold(0, i64::wrapping_add);
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// Changes when a subscribed topic appears, grows or goes.
    pub fn hash(&self) -> i64 {
        self.hash
    }

    pub fn topics_of(&self, profile: &Profile) -> BTreeSet<TopicId> {
        let named = profile
            .topics
            .iter()
            .filter_map(|name| self.topics.get(name));
        let matched = profile.pattern.iter().flat_map(|it| &self.matches[it]);
        named.chain(matched).map(|topic| topic.id).collect()
    }
}

fn matching(pattern: &str, image: &Image, subscriber: Option<&Subject>) -> Vec<Arc<Topic>> {
    // It compiled when the member sent it, so only a later release could fail here.
    let Ok(regex) = whole_match(pattern) else {
        return Vec::new();
    };
    let topics = image
        .topics()
        .filter(|topic| regex.is_match(topic.name.as_bytes()));
    let is_visible = |topic: &&Arc<Topic>| {
        let topic = Resource::topic(&topic.name);
        subscriber.is_none_or(|it| it.may(Operation::Describe, topic, image.acls()))
    };
    topics.filter(is_visible).cloned().collect()
}
