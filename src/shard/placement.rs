//! Gives each of this node's replicas a shard and a log dir, and brings each new image to the
//! shards, at a cost that follows the partitions that changed.
//!
//! Owners are told of their partitions before any shard sees the view that names them, so a
//! request that is routed by a view always finds its partition.
//!
//! Files go only if a record has deleted their topic or taken their replica away. A replica that
//! is merely not assigned stays open, and serves nobody.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::Shard;
use super::node::Node;
use super::replicas::Assignment;
use super::view::{Home, Route, View};
use crate::config::TopicConfig;
use crate::metadata::{Image, Partitions, Topic, TopicChange};
use crate::model::{PartitionId, ShardId};
use crate::storage::LogState;

pub struct Placement {
    node: Arc<Node>,
    view: View,
    /// How many partitions each shard has in each log dir.
    counts: Vec<Vec<usize>>,
    /// Logs that are on disk, with their log dirs, until their partitions are placed.
    recovered: BTreeMap<PartitionId, (usize, LogState)>,
}

impl Placement {
    pub fn new(node: Arc<Node>, recovered: BTreeMap<PartitionId, (usize, LogState)>) -> Self {
        let view = View {
            image: Arc::default(),
            config: node.config.clone(),
            largest_batch: 0,
            by_name: Default::default(),
            by_id: Default::default(),
        };
        let counts = vec![vec![0; node.config.log_dirs.len()]; node.shards().len()];
        Self {
            node,
            view,
            counts,
            recovered,
        }
    }

    /// The view that was last published. At first it is empty.
    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// Resolves once every shard has applied the image.
    pub async fn publish(&mut self, image: Arc<Image>) {
        let old = self.view.clone();
        let base = &self.node.config;
        let config = base.with_dynamic(
            image.broker_overrides(None),
            image.broker_overrides(Some(base.node_id)),
        );
        let reconfigured = config != *old.config;
        let mut view = View {
            image: image.clone(),
            ..old.clone()
        };
        if reconfigured {
            view.config = Arc::new(config);
        }

        let (mut deleted, mut changed) = (Vec::new(), Vec::new());
        for change in image.topics_changed_since(&old.image) {
            match change {
                TopicChange::Deleted(topic) => {
                    assert!(image.was_deleted(topic.id), "only a record ends a topic");
                    deleted.push(topic);
                }
                TopicChange::Created(topic) | TopicChange::Changed { new: topic, .. } => {
                    changed.push(topic)
                }
            }
        }
        if reconfigured {
            changed = image.topics().collect();
        }
        // A new topic may need the folder names of a deleted one.
        self.delete(&mut view, &deleted).await;
        self.discard_recovered(&image).await;
        let mut assignments = self.by_shard();
        for topic in changed {
            self.route(&mut view, topic, reconfigured, &mut assignments);
        }
        let owners = self.node.shards().zip(assignments);
        let owners = owners.filter(|(_, assignments)| !assignments.is_empty());
        join_all(owners.map(|(shard, assignments)| {
            let image = image.clone();
            self.node.run_on(shard, async move |shard| {
                shard.assign(assignments, &image).await
            })
        }))
        .await;
        self.view = view.clone();
        self.node
            .run_on_all(async move |shard| shard.show(view))
            .await;
    }

    fn by_shard<T>(&self) -> Vec<Vec<T>> {
        self.node.shards().map(|_| Vec::new()).collect()
    }

    async fn delete(&mut self, view: &mut View, topics: &[&Arc<Topic>]) {
        let mut ids = self.by_shard();
        for topic in topics {
            view.by_name.remove(&topic.name);
            let route = view
                .by_id
                .remove(&topic.id)
                .expect("every topic has a route");
            for (home, index) in route.homes.iter().zip(0..) {
                if let Some(home) = *home {
                    *self.count(home) -= 1;
                    ids[usize::from(home.shard)].push(PartitionId {
                        topic: topic.id,
                        index,
                    });
                }
            }
        }
        let owners = self
            .node
            .shards()
            .zip(ids)
            .filter(|(_, ids)| !ids.is_empty());
        join_all(owners.map(|(shard, ids)| {
            self.node
                .run_on(shard, async move |shard| shard.delete(ids).await)
        }))
        .await;
    }

    /// Deletes the logs of topics that were deleted while they were being recovered.
    async fn discard_recovered(&mut self, image: &Image) {
        let deleted = (self.recovered).extract_if(.., |id, _| image.was_deleted(id.topic));
        let logs = Vec::from_iter(deleted);
        if !logs.is_empty() {
            let discard = async move |shard: Rc<Shard>| shard.discard(logs).await;
            self.node.run_on(ShardId(0), discard).await;
        }
    }

    fn route(
        &mut self,
        view: &mut View,
        topic: &Arc<Topic>,
        reconfigured: bool,
        assignments: &mut [Vec<Assignment>],
    ) {
        let old = view.by_id.get(&topic.id).cloned();
        let is_alike = |old: &&Arc<Route>| {
            !reconfigured && Arc::ptr_eq(&old.topic.overrides, &topic.overrides)
        };
        let none = Partitions::default();
        let (config, known) = match old.as_ref().filter(is_alike) {
            Some(old) => (old.config.clone(), &old.topic.partitions),
            None => (
                Arc::new(TopicConfig::stored(&view.config, &topic.overrides)),
                &none,
            ),
        };
        let mut homes = old
            .as_ref()
            .map(|old| old.homes.clone())
            .unwrap_or_default();
        if homes.len() < topic.partitions.len() {
            let padded = homes.iter().copied().chain(std::iter::repeat(None));
            homes = padded.take(topic.partitions.len()).collect();
        }
        let (node, mut held) = (self.node.config.node_id, Vec::new());
        for (index, state) in topic.partitions.changed_since(known) {
            let (id, at) = (
                PartitionId {
                    topic: topic.id,
                    index,
                },
                index as usize,
            );
            let is_new = state.replicas.contains(&node) || self.recovered.contains_key(&id);
            let home = match homes[at] {
                Some(home) => home,
                None if is_new => *Arc::make_mut(&mut homes)[at].insert(self.choose_home(id)),
                None => continue,
            };
            let removed = state.was_removed(node);
            if removed {
                Arc::make_mut(&mut homes)[at] = None;
                *self.count(home) -= 1;
            }
            held.push((id, home, removed));
        }
        view.largest_batch = view.largest_batch.max(config.max_message_bytes);
        let route = Arc::new(Route {
            topic: topic.clone(),
            rules: self.node.memory.restrict(config.rules()),
            config,
            homes,
        });
        for (id, home, removed) in held {
            assignments[usize::from(home.shard)].push(Assignment {
                id,
                route: route.clone(),
                log_dir: home.log_dir.into(),
                recovered: self.recovered.remove(&id).map(|(_, state)| state),
                removed,
            });
        }
        view.by_name.insert(topic.name.clone(), route.clone());
        view.by_id.insert(topic.id, route);
    }

    fn count(&mut self, home: Home) -> &mut usize {
        &mut self.counts[usize::from(home.shard)][usize::from(home.log_dir)]
    }

    /// The shard with the fewest partitions, and likewise the log dir, unless it has one.
    fn choose_home(&mut self, id: PartitionId) -> Home {
        let counts = &self.counts;
        let shard = (0..counts.len()).min_by_key(|&shard| counts[shard].iter().sum::<usize>());
        let shard = shard.expect("there is a shard");
        let load = |&log_dir: &usize| {
            (
                counts[shard][log_dir],
                counts.iter().map(|counts| counts[log_dir]).sum::<usize>(),
            )
        };
        let emptiest = || {
            (0..counts[shard].len())
                .min_by_key(load)
                .expect("there is a log dir")
        };
        let log_dir = self
            .recovered
            .get(&id)
            .map_or_else(emptiest, |&(log_dir, _)| log_dir);
        self.counts[shard][log_dir] += 1;
        Home {
            shard: shard as u16,
            log_dir: log_dir as u16,
        }
    }
}
