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
    pub(super) by_name: imbl::HashMap<Arc<str>, Arc<Route>>,
    pub(super) by_id: IdMap<Arc<Route>>,
}

/// A topic, with what is needed to serve it here.
pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    pub rules: Rules,
    /// By partition index.
    pub(super) homes: Vec<Home>,
}

#[derive(Clone, Copy)]
pub(super) struct Home {
    pub shard: ShardId,
    pub log_dir: usize,
}

/// A partition and its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    pub fn place(&self, topic: &str, index: i32) -> Result<Place, ErrorCode> {
        self.route_by_name(topic)
            .and_then(|route| route.place(index))
            .ok_or(ErrorCode::UnknownTopicOrPartition)
    }
}

impl Route {
    pub fn place(&self, index: i32) -> Option<Place> {
        let home = self.homes.get(usize::try_from(index).ok()?)?;
        Some(Place {
            shard: home.shard,
            id: PartitionId {
                topic: self.topic.id,
                index,
            },
        })
    }
}
