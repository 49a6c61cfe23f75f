//! The consumer protocol.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::*;
use crate::metadata::Resource;

/// A client that obeys each answer at once, and says everything in each request.
pub struct Consumer {
    pub request: ConsumerGroupHeartbeatRequest,
}

impl Consumer {
    pub fn new(id: &str) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(wire(GROUP).into())
            .with_member_id(wire(id))
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(vec![wire(TOPIC).into()]))
            .with_topic_partitions(Some(Vec::new()));
        Self { request }
    }

    fn with_instance(mut self) -> Self {
        self.request.instance_id = Some("instance".into());
        self
    }

    pub fn owned(&self) -> Vec<i32> {
        let topics = self.request.topic_partitions.iter().flatten();
        topics.flat_map(|topic| topic.partitions.clone()).collect()
    }

    pub fn identity(&self) -> (&str, i32) {
        (&self.request.member_id, self.request.member_epoch)
    }

    pub fn obey(&mut self, response: ConsumerGroupHeartbeatResponse) {
        self.request.member_epoch = response.member_epoch;
        let topics = response.assignment.unwrap().topic_partitions.into_iter();
        let owned = topics.map(|topic| {
            TopicPartitions::default()
                .with_topic_id(topic.topic_id)
                .with_partitions(topic.partitions)
        });
        self.request.topic_partitions = Some(owned.collect());
    }

    /// Returns the partitions that it then owns.
    fn beat(&mut self, group: &mut Fixture) -> Vec<i32> {
        self.obey(group.consumer_heartbeat(&self.request).unwrap());
        self.owned()
    }

    pub fn send_epoch(&self, group: &mut Fixture, epoch: i32) -> Result<(), ErrorCode> {
        let request = self.request.clone().with_member_epoch(epoch);
        group.consumer_heartbeat(&request).map(drop)
    }
}

/// One member that owns everything, and a second that waits for its half.
fn contending_pair(group: &mut Fixture) -> [Consumer; 2] {
    let [mut first, mut second] = ["first", "second"].map(Consumer::new);
    assert_eq!(first.beat(group), [0, 1, 2, 3, 4, 5]);
    assert!(second.beat(group).is_empty());
    [first, second]
}

#[test]
fn a_partition_moves_only_after_its_old_owner_releases_it() {
    let group = &mut Fixture::new(&[]);
    let [mut first, mut second] = contending_pair(group);
    assert_eq!(first.beat(group), [0, 1, 2]);
    group.restart();
    assert!(second.beat(group).is_empty());
    assert_eq!(group.state().unwrap(), "Reconciling");
    first.beat(group);
    assert_eq!(second.beat(group), [3, 4, 5]);
    assert_eq!(group.state().unwrap(), "Stable");
}

#[test]
fn a_settled_group_writes_nothing_even_after_a_restart() {
    let group = &mut Fixture::new(&[]);
    let mut member = Consumer::new("member");
    member.beat(group);
    group.restart();
    group.create_topic("unrelated", 1);
    let written = group.stored.len();
    member.beat(group);
    assert_eq!(group.stored.len(), written);
}

#[test]
fn a_member_that_keeps_revoked_partitions_is_removed_at_its_rebalance_timeout() {
    let group = &mut Fixture::new(&[]);
    let [stubborn, mut second] = contending_pair(group);
    for _ in 0..2 {
        assert!(group.consumer_heartbeat(&stubborn.request).is_ok());
        assert!(second.beat(group).is_empty());
        group.pass(REBALANCE_MS / 2);
    }
    assert_eq!(
        group.consumer_heartbeat(&stubborn.request),
        Err(ErrorCode::UnknownMemberId)
    );
    assert_eq!(second.beat(group).len(), PARTITIONS);
}

#[test]
fn a_member_that_missed_its_new_epoch_may_go_on_and_commit_what_it_kept() {
    let group = &mut Fixture::new(&[]);
    let [mut first, _] = contending_pair(group);
    first.beat(group);
    group.consumer_heartbeat(&first.request).unwrap();
    assert_eq!(group.commit(&commit(first.identity(), 0, 1)), Ok(()));
    assert_eq!(
        group.commit(&commit(first.identity(), 5, 1)),
        Err(ErrorCode::StaleMemberEpoch)
    );
    assert_eq!(
        first.send_epoch(group, 1),
        Err(ErrorCode::FencedMemberEpoch)
    );
    assert_eq!(first.beat(group), [0, 1, 2]);
}

#[test]
fn a_regular_expression_follows_whole_names_as_topics_come_grow_and_go() {
    let group = &mut Fixture::new(&[]);
    let mut member = Consumer::new("member");
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex = Some(r"top|top\w+".into());
    assert_eq!(member.beat(group).len(), PARTITIONS);
    group.create_topic("stops", 10);
    group.create_topic("top", 2);
    group.grow_topic();
    assert_eq!(member.beat(group).len(), PARTITIONS + 3);
    group.change_metadata(Record::TopicDeleted(group.topic_id(TOPIC)));
    group.restart();
    assert_eq!(member.beat(group), [0, 1]);
}

#[test]
fn members_with_different_subscriptions_each_get_their_own_topics() {
    let group = &mut Fixture::new(&[]);
    let mut members = [("one", 1), ("two", 2)].map(|(topic, partitions)| {
        group.create_topic(topic, partitions);
        let mut member = Consumer::new(topic);
        member.request.subscribed_topic_names = None;
        member.request.subscribed_topic_regex = Some(topic.into());
        member.beat(group);
        member
    });
    assert_eq!(Consumer::new("named").beat(group).len(), PARTITIONS);
    assert_eq!(members.each_mut().map(|it| it.beat(group).len()), [1, 2]);
}

#[test]
fn a_bad_regular_expression_is_refused_and_creates_no_group() {
    let group = &mut Fixture::new(&[]);
    for pattern in ["[", "a)(b", "((a{999}){999}){999}"] {
        let request = Consumer::new("member").request;
        let refused =
            group.consumer_heartbeat(&request.with_subscribed_topic_regex(Some(pattern.into())));
        assert_eq!(refused, Err(ErrorCode::InvalidRegularExpression));
    }
    assert_eq!(group.state(), None);
}

#[test]
fn a_static_members_partitions_wait_for_its_return() {
    let group = &mut Fixture::new(&[]);
    let [mut old, mut new] = ["old", "new"].map(|id| Consumer::new(id).with_instance());
    let owned = old.beat(group);
    assert_eq!(
        new.send_epoch(group, 0),
        Err(ErrorCode::UnreleasedInstanceId)
    );
    old.send_epoch(group, -2).unwrap();
    group.restart();
    assert_eq!(new.beat(group), owned);
    assert_eq!(new.request.member_epoch, old.request.member_epoch);
    assert_eq!(
        group.consumer_heartbeat(&old.request),
        Err(ErrorCode::FencedInstanceId)
    );
}

#[test]
fn joins_within_the_assignment_interval_share_one_assignment() {
    let group = &mut Fixture::new(&["group.consumer.assignment.interval.ms=1000"]);
    let [mut first, _] = contending_pair(group);
    Consumer::new("third").beat(group);
    assert_eq!(first.beat(group).len(), PARTITIONS);
    assert_eq!(group.state().unwrap(), "Assigning");
    group.pass(1000);
    assert_eq!(first.beat(group), [0, 1]);
}

#[test]
fn a_groups_own_settings_apply_from_the_next_heartbeat() {
    let group = &mut Fixture::new(&[]);
    let mut member = Consumer::new("member");
    member.beat(group);
    group.change_metadata(Record::OverridesSet {
        resource: Resource::Group(GROUP.into()),
        overrides: [("consumer.session.timeout.ms".into(), "60000".into())].into(),
    });
    member.beat(group);
    group.pass(59_999);
    assert_eq!(group.state().unwrap(), "Stable");
    group.pass(1);
    assert_eq!(group.state().unwrap(), "Empty");
}

#[test]
fn a_full_group_refuses_a_newcomer() {
    let group = &mut Fixture::new(&["group.consumer.max.size=2"]);
    contending_pair(group);
    let refused = Consumer::new("third").send_epoch(group, 0);
    assert_eq!(refused, Err(ErrorCode::GroupMaxSizeReached));
}

#[test]
fn only_an_empty_group_changes_protocol_and_it_keeps_its_offsets() {
    let group = &mut Fixture::new(&[]);
    group.commit(&commit(("", -1), 0, 7)).unwrap();
    for _ in 0..20 {
        let mut modern = Consumer::new("member");
        let classic = group.stable_member();
        group.restart();
        assert_eq!(modern.send_epoch(group, 0), Err(ErrorCode::GroupIdNotFound));
        group.leave(&classic.member_id).unwrap();

        modern.beat(group);
        group.restart();
        let refused = answered(group.join(&classic::join("", &["range"]), classic::ONE_STEP));
        assert_eq!(
            outcome(refused.error_code),
            Err(ErrorCode::InconsistentGroupProtocol)
        );
        modern.send_epoch(group, -1).unwrap();
    }
    assert_eq!(group.offsets(), [(0, 7)].into());
}
