//! The metadata as shards see it: the image, the settings that follow from it, and which
//! shard owns each partition. A view never changes; the next one replaces it.

use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, PartitionId, ShardId, TopicId};
use crate::record::Rules;

type IdMap<V> = imbl::GenericHashMap<TopicId, V, FxBuildHasher, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone)]
pub struct View {
    pub image: Arc<Image>,
    /// With the dynamic settings applied.
    pub config: Arc<BrokerConfig>,
    /// The greatest `max.message.bytes` that a topic has had since the node started.
    pub(super) largest_batch: usize,
    pub(super) by_name: imbl::HashMap<Arc<str>, Arc<Route>>,
    pub(super) by_id: IdMap<Arc<Route>>,
}

/// A topic, with what is needed to serve it here.
pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    pub rules: Rules,
    /// By partition index. `None` where this node has no replica.
    pub(super) homes: Arc<[Option<Home>]>,
}

#[derive(Clone, Copy)]
pub(super) struct Home {
    pub shard: u16,
    pub log_dir: u16,
}

/// How a request names a topic.
#[derive(Clone, Copy, Hash)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

/// A replica on this node, and its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub shard: ShardId,
    pub id: PartitionId,
}

impl View {
    pub fn route_by_name(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }

    pub fn route_by_id(&self, id: TopicId) -> Option<&Arc<Route>> {
        self.by_id.get(&id)
    }

    #[inline]
    pub fn route(&self, topic: TopicRef) -> Result<&Route, ErrorCode> {
        let route = match topic {
            TopicRef::Name(name) => self
                .route_by_name(name)
                .ok_or(ErrorCode::UnknownTopicOrPartition),
            TopicRef::Id(id) => self.route_by_id(id).ok_or(ErrorCode::UnknownTopicId),
        };
        route.map(|route| &**route)
    }

    pub fn place(&self, topic: &str, index: i32) -> Result<Place, ErrorCode> {
        self.route(TopicRef::Name(topic))?.place(index)
    }

    /// A partition as log lines name it.
    pub fn name_of(&self, PartitionId { topic, index }: PartitionId) -> String {
        match self.route_by_id(topic) {
            Some(route) => format!("{}-{index}", route.topic.name),
            None => format!("{topic}-{index}"),
        }
    }
}

impl Route {
    /// Where this node's replica is, whatever its role.
    #[inline]
    pub fn place(&self, index: i32) -> Result<Place, ErrorCode> {
        let home = usize::try_from(index)
            .ok()
            .and_then(|at| self.homes.get(at));
        let home = home.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok(Place {
            shard: ShardId(home.ok_or(ErrorCode::NotLeaderOrFollower)?.shard.into()),
            id: PartitionId {
                topic: self.topic.id,
                index,
            },
        })
    }
}
