//! The two ways to share partitions among members. Both give every partition of a
//! subscribed topic to exactly one of its subscribers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Partitions;
use crate::model::{PartitionId, TopicId};

/// How many partitions each subscribed topic has.
type Sizes = BTreeMap<TopicId, usize>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Assignor {
    /// Evens out the members' totals, and moves no partition that it need not.
    Uniform,
    /// Cuts each topic into ranges, so that equal topics are split alike and can be joined.
    Range,
}

pub(super) struct Candidate<'a> {
    pub topics: Rc<BTreeSet<TopicId>>,
    /// The member's last target. After a crash two may overlap.
    pub current: &'a Partitions,
}

impl Assignor {
    pub fn named(name: &str) -> Self {
        match name {
            "range" => Self::Range,
            _ => Self::Uniform,
        }
    }

    /// A target for each of `members`, in their order.
    pub fn assign(self, members: &[Candidate], sizes: &Sizes) -> Vec<Partitions> {
        match self {
            Self::Range => assign_ranges(members, sizes),
            Self::Uniform => {
                let mut shares = Shares::keeping_current(members);
                shares.place_the_rest(sizes);
                while shares.even_out() {}
                shares.targets
            }
        }
    }
}

fn partitions_of(topic: TopicId, sizes: &Sizes) -> impl Iterator<Item = PartitionId> + use<> {
    (0..sizes[&topic] as i32).map(move |index| PartitionId { topic, index })
}

/// For each topic, the positions of the subscriptions that hold it.
fn subscribers<'a>(
    subscriptions: impl Iterator<Item = &'a BTreeSet<TopicId>>,
) -> BTreeMap<TopicId, Vec<usize>> {
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for (position, topics) in subscriptions.enumerate() {
        for topic in topics {
            subscribers.entry(*topic).or_default().push(position);
        }
    }
    subscribers
}

fn assign_ranges(members: &[Candidate], sizes: &Sizes) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for (topic, members) in subscribers(members.iter().map(|member| &*member.topics)) {
        let (share, extra) = (sizes[&topic] / members.len(), sizes[&topic] % members.len());
        let mut partitions = partitions_of(topic, sizes);
        for (rank, member) in members.into_iter().enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(rank < extra)));
        }
    }
    targets
}

/// The uniform assignor's work in progress. Members with equal subscriptions form a cohort,
/// and a step looks at each cohort, of which there is usually one, not at each member.
struct Shares<'a> {
    targets: Vec<Partitions>,
    cohorts: Vec<Cohort<'a>>,
    cohort_of: Vec<usize>,
}

struct Cohort<'a> {
    topics: &'a BTreeSet<TopicId>,
    members: BTreeSet<Load>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    partitions: usize,
    member: usize,
}

impl<'a> Shares<'a> {
    fn keeping_current(members: &'a [Candidate]) -> Self {
        let mut shares = Self {
            targets: Vec::new(),
            cohorts: Vec::new(),
            cohort_of: Vec::new(),
        };
        let mut cohorts = BTreeMap::new();
        let mut taken = Partitions::new();
        for (member, Candidate { topics, current }) in members.iter().enumerate() {
            let cohort = *cohorts.entry(topics).or_insert_with(|| {
                let members = BTreeSet::new();
                shares.cohorts.push(Cohort { topics, members });
                shares.cohorts.len() - 1
            });
            let kept = current.iter().filter(|it| topics.contains(&it.topic));
            shares
                .targets
                .push(kept.copied().filter(|it| taken.insert(*it)).collect());
            shares.cohort_of.push(cohort);
            let load = shares.load(member);
            shares.cohorts[cohort].members.insert(load);
        }
        shares
    }

    /// The topics with the least choice go first, each partition to whoever has fewest.
    fn place_the_rest(&mut self, sizes: &Sizes) {
        let placed: Partitions = self.targets.iter().flatten().copied().collect();
        let mut topics = Vec::from_iter(subscribers(self.cohorts.iter().map(|it| it.topics)));
        topics.sort_by_key(|(_, cohorts)| cohorts.len());
        for (topic, cohorts) in topics {
            for partition in partitions_of(topic, sizes).filter(|it| !placed.contains(it)) {
                let lightest = cohorts
                    .iter()
                    .filter_map(|it| self.cohorts[*it].members.first());
                let lightest = lightest.min().expect("a topic has a subscriber").member;
                self.change(lightest, |target| target.insert(partition));
            }
        }
    }

    /// Lets members give partitions away, always the one with most, until none can. Returns
    /// whether any did, which may have opened a move for one that had been passed over.
    fn even_out(&mut self) -> bool {
        let members = 0..self.targets.len();
        let mut givers: BTreeSet<_> = members.map(|member| self.load(member)).collect();
        let mut has_moved = false;
        while let Some(giver) = givers.pop_last() {
            if let Some((taker, partition)) = self.find_move(giver) {
                givers.remove(&taker);
                self.change(giver.member, |target| target.remove(&partition));
                self.change(taker.member, |target| target.insert(partition));
                givers.extend([self.load(giver.member), self.load(taker.member)]);
                has_moved = true;
            }
        }
        has_moved
    }

    /// The member with fewest that could take a partition of `giver` and still not have more.
    fn find_move(&self, giver: Load) -> Option<(Load, PartitionId)> {
        let moves = self.cohorts.iter().filter_map(|cohort| {
            let taker = cohort.members.first();
            let taker = taker.filter(|taker| taker.partitions + 1 < giver.partitions)?;
            let mut offered = self.targets[giver.member].last();
            // Steps over a whole topic at a time.
            while let Some(&PartitionId { topic, .. }) = offered
                && !cohort.topics.contains(&topic)
            {
                let earlier = ..PartitionId { topic, index: 0 };
                offered = self.targets[giver.member].range(earlier).next_back();
            }
            Some((*taker, *offered?))
        });
        moves.min()
    }

    fn load(&self, member: usize) -> Load {
        let partitions = self.targets[member].len();
        Load { partitions, member }
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let before = self.load(member);
        change(&mut self.targets[member]);
        let after = self.load(member);
        let cohort = &mut self.cohorts[self.cohort_of[member]];
        cohort.members.remove(&before);
        cohort.members.insert(after);
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn topic(number: u128) -> TopicId {
        TopicId(Uuid::from_u128(number))
    }

    fn assign(
        assignor: Assignor,
        subscriptions: &[BTreeSet<TopicId>],
        current: &[Partitions],
        sizes: &Sizes,
    ) -> Vec<Partitions> {
        let none = Partitions::new();
        let members = subscriptions
            .iter()
            .enumerate()
            .map(|(member, topics)| Candidate {
                topics: Rc::new(topics.clone()),
                current: current.get(member).unwrap_or(&none),
            });
        assignor.assign(&members.collect::<Vec<_>>(), sizes)
    }

    fn random_sizes(random: &mut fastrand::Rng) -> Sizes {
        (0..random.u128(1..6))
            .map(|number| (topic(number), random.usize(1..20)))
            .collect()
    }

    #[test]
    fn ranges_split_equal_topics_alike() {
        let sizes = Sizes::from([(topic(1), 5), (topic(2), 5)]);
        let everything = vec![BTreeSet::from([topic(1), topic(2)]); 3];
        let targets = assign(Assignor::Range, &everything, &[], &sizes);
        let indexes = |target: &Partitions| Vec::from_iter(target.iter().map(|it| it.index));
        let indexes: Vec<_> = targets.iter().map(indexes).collect();
        assert_eq!(indexes, [vec![0, 1, 0, 1], vec![2, 3, 2, 3], vec![4, 4]]);
    }

    #[test]
    fn a_newcomer_gets_an_even_share_and_nothing_else_moves() {
        for seed in 0..50 {
            let sizes = random_sizes(&mut fastrand::Rng::with_seed(seed));
            let mut targets = Vec::new();
            for count in 1..12 {
                let everything = vec![sizes.keys().copied().collect(); count];
                let next = assign(Assignor::Uniform, &everything, &targets, &sizes);
                let share = sizes.values().sum::<usize>() / count;
                assert_eq!(next[count - 1].len(), share, "seed {seed}");
                for (old, new) in targets.iter().zip(&next) {
                    assert!(new.is_subset(old), "seed {seed}");
                    assert!((share..=share + 1).contains(&new.len()), "seed {seed}");
                }
                targets = next;
            }
        }
    }

    #[test]
    fn mixed_subscriptions_are_covered_once_and_leave_no_move_that_would_even_them() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes = random_sizes(&mut random);
            let mut targets = Vec::new();
            for count in [3, 8, 5] {
                // As if a crash had kept an old target beside the new ones.
                targets.extend(targets.first().cloned());
                let pick = |_| sizes.keys().copied().filter(|_| random.bool()).collect();
                let subscriptions: Vec<BTreeSet<_>> = (0..count).map(pick).collect();
                let wanted: BTreeSet<_> = subscriptions.iter().flatten().collect();
                let wanted = wanted.into_iter().flat_map(|it| partitions_of(*it, &sizes));
                let wanted: Vec<_> = wanted.collect();
                let ranges = assign(Assignor::Range, &subscriptions, &targets, &sizes);
                targets = assign(Assignor::Uniform, &subscriptions, &targets, &sizes);
                for targets in [&ranges, &targets] {
                    let mut given: Vec<_> = targets.iter().flatten().copied().collect();
                    given.sort();
                    assert_eq!(given, wanted, "seed {seed}");
                    for (target, topics) in targets.iter().zip(&subscriptions) {
                        assert!(
                            target.iter().all(|it| topics.contains(&it.topic)),
                            "seed {seed}"
                        );
                    }
                }
                for giver in &targets {
                    for (taker, topics) in targets.iter().zip(&subscriptions) {
                        let could_take = giver.iter().any(|it| topics.contains(&it.topic));
                        assert!(!could_take || giver.len() <= taker.len() + 1, "seed {seed}");
                    }
                }
            }
        }
    }
}
