//! The scripts that the fuzzer starts from.
//!
//! It makes only hundreds of runs a second, so the seeds do the obvious for it: each field of each
//! request goes to its extremes, and each setting to its limits, amid requests that then use them.

use kafka_protocol::messages::ApiKey::{self, *};
use kafka_protocol::messages::ApiVersionsRequest;

use super::actor::Actor;
use super::broker::{Broker, Entrance};
use super::fields::{self, EXTREME_WORDS, Field};
use super::templates::{Cue, Template};
use crate::targets::input::{Input, joined};

/// How many versions a request is behind the newest.
const NEWEST: u8 = 0;
const OLDEST: u8 = 31;

/// What real clients do.
#[rustfmt::skip]
const STORIES: [&[ApiKey]; 6] = [
    &[Produce, Fetch, Produce, Fetch, ListOffsets, OffsetForLeaderEpoch, DeleteRecords],
    &[JoinGroup, JoinGroup, SyncGroup, Heartbeat, OffsetCommit, OffsetFetch, DescribeGroups,
      ListGroups, LeaveGroup, OffsetDelete, DeleteGroups],
    &[ConsumerGroupHeartbeat, ConsumerGroupHeartbeat, OffsetCommit, ConsumerGroupDescribe],
    &[InitProducerId, AddPartitionsToTxn, Produce, AddOffsetsToTxn, TxnOffsetCommit,
      DescribeTransactions, ListTransactions, DescribeProducers, EndTxn, Fetch],
    &[CreateTopics, CreatePartitions, AlterConfigs, IncrementalAlterConfigs, DescribeConfigs,
      Produce, DeleteTopics],
    &[AlterUserScramCredentials, DescribeUserScramCredentials, AlterClientQuotas,
      DescribeClientQuotas, CreateAcls, DescribeAcls, Metadata, DeleteAcls],
];

pub fn scripts() -> Vec<Vec<u8>> {
    [
        stories(),
        single_requests(),
        extreme_fields(),
        extreme_settings(),
    ]
    .concat()
}

/// The plainest request of each kind, for each listener.
pub fn frames() -> Vec<Vec<u8>> {
    let to_each_entrance = |template| {
        let frame = fields::edited(plainest(template, NEWEST), Input(&[]));
        (0..Entrance::ALL.len() as u8).map(move |entrance| [&[entrance], &frame[..]].concat())
    };
    Template::all().flat_map(to_each_entrance).collect()
}

/// Each key and version that the broker advertises.
pub fn advertised() -> Vec<(i16, i16)> {
    let request = ApiVersionsRequest::default();
    let apis = Broker::lock().janitor.ask(0, &request).api_keys;
    let versions = apis.into_iter().flat_map(|api| {
        (api.min_version..=api.max_version).map(move |version| (api.api_key, version))
    });
    versions.collect()
}

pub fn single_requests() -> Vec<Vec<u8>> {
    let script = |(key, version): (i16, i16)| {
        let age = Template::of(key)?.versions.max - version;
        Some(step(key.try_into().ok()?, age as u8))
    };
    advertised().into_iter().filter_map(script).collect()
}

/// In the newest versions, and in those before them.
pub fn stories() -> Vec<Vec<u8>> {
    let versions = |story| [NEWEST, 1].map(|age| joined(steps(story, age)));
    STORIES.map(versions).concat()
}

fn extreme_fields() -> Vec<Vec<u8>> {
    let keys = Template::all().map(|template| ApiKey::try_from(template.key).unwrap());
    let untold = Vec::from_iter(keys.filter(|key| !STORIES.concat().contains(key)));
    let mut scripts = Vec::new();
    for story in STORIES.into_iter().chain(untold.chunks(1)) {
        for (place, &key) in story.iter().enumerate() {
            let template = Template::of(key as i16).unwrap();
            let [numbers, texts] = fields::extremes(&plainest(template, NEWEST));
            let [_, old_texts] = fields::extremes(&plainest(template, OLDEST));
            // Newer versions carry longer texts than older ones, which may be asked to show them.
            for (edits, age, others_age) in [
                (&numbers, NEWEST, NEWEST),
                (&texts, NEWEST, NEWEST),
                (&texts, NEWEST, OLDEST),
                (&old_texts, OLDEST, OLDEST),
            ] {
                scripts.extend(edits.iter().map(|edit| {
                    let mut steps = steps(story, others_age);
                    steps[place] = [&step(key, age), &edit[..]].concat();
                    joined(steps)
                }));
            }
        }
    }
    scripts.sort();
    scripts.dedup();
    scripts
}

fn extreme_settings() -> Vec<Vec<u8>> {
    let uses = steps(&[Produce, Produce, Fetch, ConsumerGroupHeartbeat], NEWEST);
    let script = |setting, word| {
        let change = vec![IncrementalAlterConfigs as u8, NEWEST, 0, setting, word];
        joined([&change].into_iter().chain(&uses))
    };
    let values = |setting| (0..EXTREME_WORDS).map(move |word| script(setting, word));
    (0..=u8::MAX).flat_map(values).collect()
}

fn step(key: ApiKey, age: u8) -> Vec<u8> {
    vec![key as u8, age, 0, 0, 0]
}

fn steps(story: &[ApiKey], age: u8) -> Vec<Vec<u8>> {
    story.iter().map(|&key| step(key, age)).collect()
}

fn plainest(template: &Template, age: u8) -> Vec<Field> {
    let cue = Cue::read(&mut Input(&[age]), &template.versions);
    (template.fields)(&Actor::new(0, &Broker::lock()), cue)
}
