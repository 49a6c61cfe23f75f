//! What the client of a request may do, by the ACLs as they were when the request began.
//!
//! A connection keeps its [`Rights`] until an ACL changes, and they remember the topics that
//! it produces to and fetches from. Without an authorizer, and for a super user, a check is
//! one comparison.
//!
//! # Limits
//! A connection remembers [`TOPICS_MAX`] topics.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::Context;
use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, TopicId, excerpt};
use crate::runtime;
use crate::security::Complaint;
use crate::security::acl::{Acls, Denied, Operation, Operations, Resource, ResourceType, Subject};
use crate::shard::{Route, TopicRef, View};

const TOPICS_MAX: usize = 3500;

/// In a field of authorized operations, when the client did not ask for them.
const OMITTED: i32 = i32::MIN;

#[derive(Clone)]
#[must_use]
pub struct Rights(Scope);

#[derive(Clone)]
enum Scope {
    /// The same for every resource.
    Uniform(Operations),
    Judged(Rc<Judge>),
}

struct Judge {
    subject: Subject,
    acls: Arc<Acls>,
    topics: RefCell<FxHashMap<TopicId, Operations>>,
}

impl Rights {
    pub(super) const ALL: Self = Self(Scope::Uniform(Operations::ALL));

    /// Those of a request that begins now.
    pub(super) fn of(context: &Context) -> Self {
        let Context { shard, client, .. } = context;
        let mut kept = client.rights.borrow_mut();
        let view = shard.view();
        kept.take_if(|rights| match &rights.0 {
            Scope::Uniform(_) => false,
            Scope::Judged(judge) => !Arc::ptr_eq(&judge.acls, view.image.acls()),
        });
        let judge = |subject| Judge {
            subject,
            acls: view.image.acls().clone(),
            topics: RefCell::default(),
        };
        let rights = kept.get_or_insert_with(|| {
            let subject = view.config.subject(client.principal(), client.address.ip());
            subject.map_or(Self::ALL, |it| Self(Scope::Judged(Rc::new(judge(it)))))
        });
        rights.clone()
    }

    /// For what the client asks to do. A denial is logged.
    pub fn check(&self, operation: Operation, resource: Resource) -> Result<(), Denied> {
        self.verdict(self.operations(resource), operation, resource)
    }

    /// For what is only left out of a list, or can be allowed in another way.
    pub fn allow(&self, operation: Operation, resource: Resource) -> bool {
        self.operations(resource).contains(operation)
    }

    pub fn allow_on_some_topic(&self, operation: Operation) -> bool {
        match &self.0 {
            Scope::Uniform(operations) => operations.contains(operation),
            Scope::Judged(it) => it
                .subject
                .may_on_some(operation, ResourceType::Topic, &it.acls),
        }
    }

    /// Like [`Self::check`], for a topic that the connection is likely to name again.
    #[inline]
    pub fn check_topic(&self, operation: Operation, topic: &Topic) -> Result<(), Denied> {
        let operations = match &self.0 {
            Scope::Uniform(operations) => *operations,
            Scope::Judged(judge) => judge.recall(topic),
        };
        self.verdict(operations, operation, Resource::topic(&topic.name))
    }

    /// Checks a topic that a request names by its id or, if that is nil, by its name.
    pub fn check_name_or_id(
        &self,
        operation: Operation,
        (name, id): (&str, Uuid),
        image: &Image,
    ) -> Result<(), ErrorCode> {
        if id.is_nil() {
            return Ok(self.check(operation, Resource::topic(name))?);
        }
        let topic = image.topic_by_id(TopicId(id));
        Ok(self.check_topic(operation, topic.ok_or(ErrorCode::UnknownTopicId)?)?)
    }

    /// Finds a topic to produce to or fetch from. Only those who could use a name may learn
    /// that no topic has it.
    #[inline]
    pub fn route<'a>(
        &self,
        operation: Operation,
        topic: TopicRef,
        view: &'a View,
    ) -> Result<&'a Route, ErrorCode> {
        let route = view.route(topic);
        match (route, topic) {
            (Ok(route), _) => self.check_topic(operation, &route.topic)?,
            (Err(_), TopicRef::Name(name)) => self.check(operation, Resource::topic(name))?,
            (Err(_), TopicRef::Id(_)) => {}
        }
        route
    }

    /// The rights of a client that says it is a broker: all with ClusterAction, or else none.
    pub fn as_broker(&self) -> Self {
        match self.check(Operation::ClusterAction, Resource::CLUSTER) {
            Ok(()) => Self::ALL,
            Err(_) => Self(Scope::Uniform(Operations::NONE)),
        }
    }

    /// A field of authorized operations, which the client may have `asked` for.
    pub fn to_wire(&self, resource: Resource, asked: bool) -> i32 {
        if !asked {
            return OMITTED;
        }
        let operations = self.operations(resource).among(resource.kind.operations());
        let is_secret = resource == Resource::CLUSTER && !operations.contains(Operation::Describe);
        if is_secret { 0 } else { operations.to_wire() }
    }

    /// Whether what was decided with `earlier` still holds.
    pub fn are_still(&self, earlier: &Self) -> bool {
        match (&self.0, &earlier.0) {
            (Scope::Uniform(now), Scope::Uniform(then)) => now == then,
            (Scope::Judged(now), Scope::Judged(then)) => Rc::ptr_eq(now, then),
            _ => false,
        }
    }

    /// The client, for decisions on another shard. `None` if ACLs do not bind it.
    pub fn subject(&self) -> Option<&Subject> {
        match &self.0 {
            Scope::Uniform(_) => None,
            Scope::Judged(judge) => Some(&judge.subject),
        }
    }

    fn operations(&self, resource: Resource) -> Operations {
        match &self.0 {
            Scope::Uniform(operations) => *operations,
            Scope::Judged(judge) => judge.subject.operations(resource, &judge.acls),
        }
    }

    #[inline]
    fn verdict(
        &self,
        allowed: Operations,
        operation: Operation,
        resource: Resource,
    ) -> Result<(), Denied> {
        if allowed.contains(operation) {
            return Ok(());
        }
        if let Scope::Judged(judge) = &self.0 {
            judge.log(operation, resource);
        }
        Err(Denied(resource.kind))
    }
}

impl Judge {
    fn recall(&self, topic: &Topic) -> Operations {
        let mut topics = self.topics.borrow_mut();
        if let Some(operations) = topics.get(&topic.id) {
            return *operations;
        }
        let operations = self
            .subject
            .operations(Resource::topic(&topic.name), &self.acls);
        if topics.len() < TOPICS_MAX {
            topics.insert(topic.id, operations);
        }
        operations
    }

    #[cold]
    fn log(&self, operation: Operation, resource: Resource) {
        if Complaint::Denial.may_be_logged(runtime::now()) {
            tracing::info!(
                "denied {operation:?} on {:?} {:?} to {:?} from {}",
                resource.kind,
                excerpt(resource.name),
                excerpt(self.subject.principal.as_str()),
                self.subject.address,
            );
        }
    }
}
