//! `corelog topic`: creates, lists, describes, alters and deletes topics.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use serde::Serialize;
use serde_json::json;

use super::Outcome;
use super::client::{Administration, pair};
use super::output::{Output, Table, counted, facts, known, listed, note};
use super::plan::{self, Shape};
use crate::admin::text::shown;
use crate::admin::{Admin, AdminError, Config, ConfigOwner, ConfigSource, NewTopic, Topic, units};
use crate::model::ErrorCode;

/// Shown even when a topic does not set them, because they decide what it keeps.
const KEY_CONFIGS: [&str; 6] = [
    "cleanup.policy",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a topic, and warn of the usual mistakes in its configs
    Create {
        name: String,
        #[command(flatten)]
        shape: Shape,
        /// Only ask the broker whether it would
        #[arg(long)]
        dry_run: bool,
        /// Succeed if it exists already
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics with their sizes
    List {
        /// Also those of the brokers themselves
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's configs and partitions
    Describe {
        name: String,
        /// Show every config
        #[arg(long)]
        all_configs: bool,
    },
    /// Change a topic's configs, or add partitions
    Alter(Alteration),
    /// Delete topics with all their records
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
        /// Do not ask, even in a terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// Estimate a topic's disk use, and suggest its segment size
    Plan(plan::Arguments),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alteration {
    name: String,
    /// The new total, which cannot be lowered again
    #[arg(short, long, group = "change", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A config such as retention.ms=7d; may be repeated
    #[arg(short, long, group = "change", value_name = "NAME=VALUE", value_parser = pair)]
    config: Vec<(String, String)>,
    /// A config to go back to the broker's; may be repeated
    #[arg(long, group = "change", value_name = "NAME")]
    delete_config: Vec<String>,
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    partitions: usize,
    replication_factor: usize,
    records: Option<u64>,
    size: Option<u64>,
    under_replicated: usize,
}

impl<'a> Summary<'a> {
    fn new(topic: &'a Topic) -> Self {
        Self {
            name: &topic.name,
            partitions: topic.partitions.len(),
            replication_factor: topic.replication_factor(),
            records: topic.records(),
            size: topic.size(),
            under_replicated: topic.under_replicated(),
        }
    }

    /// What goes with the topic.
    fn loss(&self) -> String {
        let records = self.records.map(|count| counted(count, "record"));
        let parts = [Some(counted(self.partitions, "partition")), records];
        let parts = parts
            .into_iter()
            .flatten()
            .chain(self.size.map(units::size));
        format!("{:?} ({})", self.name, Vec::from_iter(parts).join(", "))
    }
}

pub async fn run(arguments: Administration<Action>) -> Outcome {
    let (output, admin) = (arguments.output, arguments.client.connect());
    match arguments.action {
        Action::Create {
            name,
            shape,
            dry_run,
            if_not_exists,
        } => {
            let topic = NewTopic {
                name,
                partitions: shape.partitions,
                replication_factor: shape.replication_factor,
                configs: shape.config.clone(),
                is_dry_run: dry_run,
            };
            create(&admin.await?, &topic, &shape, if_not_exists, output).await
        }
        Action::List { internal } => list(&admin.await?, internal, output).await,
        Action::Describe { name, all_configs } => {
            describe(&admin.await?, name, all_configs, output).await
        }
        Action::Alter(alteration) => alter(&admin.await?, alteration, output).await,
        Action::Delete { names, yes } => delete(&admin.await?, names, yes, output).await,
        Action::Plan(plan) => plan::run(plan, &arguments.client, output).await,
    }
}

async fn create(
    admin: &Admin,
    topic: &NewTopic,
    shape: &Shape,
    may_exist: bool,
    output: Output,
) -> Outcome {
    let name = &topic.name;
    let created = admin.create_topic(topic).await;
    let exists = |error: &AdminError| error.code() == Some(ErrorCode::TopicAlreadyExists);
    if may_exist && created.as_ref().is_err_and(exists) {
        let outcome = json!({"name": name, "created": false});
        return output.show(&outcome, || format!("The topic {name:?} exists already."));
    }
    // The warnings may explain a refusal. Their own failure is one that the broker words too.
    let warnings = shape.plan_on(admin, None).await.map(|plan| plan.warnings);
    let warnings = warnings.unwrap_or_default();
    plan::warn_of(&warnings);
    let created = created?;
    let outcome = json!({
        "name": name,
        "created": !topic.is_dry_run,
        "partitions": created.partitions,
        "replication_factor": created.replication_factor,
        "warnings": warnings,
    });
    output.show(&outcome, || {
        let verb = if topic.is_dry_run {
            "Would create"
        } else {
            "Created"
        };
        let partitions = created.partitions.map(|it| counted(it, "partition"));
        let replicas = created.replication_factor.map(|it| counted(it, "replica"));
        let shape =
            (partitions.zip(replicas)).map(|(wide, deep)| format!(" with {wide} of {deep}"));
        format!("{verb} the topic {name:?}{}.", shape.unwrap_or_default())
    })
}

async fn list(admin: &Admin, with_internal: bool, output: Output) -> Outcome {
    let mut topics = admin.topics().await?;
    topics.retain(|topic| with_internal || !topic.is_internal);
    let summaries = Vec::from_iter(topics.iter().map(Summary::new));
    output.show(&summaries, || {
        let mut table = Table::new([
            "TOPIC",
            ">PARTITIONS",
            ">REPLICAS",
            ">RECORDS",
            ">SIZE",
            ">UNDER-REPLICATED",
        ]);
        for topic in &summaries {
            table.add([
                topic.name.to_owned(),
                topic.partitions.to_string(),
                topic.replication_factor.to_string(),
                known(topic.records),
                known(topic.size.map(units::size)),
                topic.under_replicated.to_string(),
            ]);
        }
        table.to_string()
    })
}

async fn describe(admin: &Admin, name: String, all_configs: bool, output: Output) -> Outcome {
    #[derive(Serialize)]
    struct Description {
        #[serde(flatten)]
        topic: Topic,
        configs: Vec<Config>,
    }
    let topic = admin.topic(&name).await?;
    let configs = admin.configs(&ConfigOwner::Topic(name)).await;
    let configs = match configs {
        Err(error) if error.code() == Some(ErrorCode::TopicAuthorizationFailed) => {
            note(format_args!("warning: {error}"));
            Vec::new()
        }
        configs => configs?,
    };
    let description = Description { topic, configs };
    output.show(&description, || {
        let Description { topic, configs } = &description;
        let summary = facts([
            ("Topic", topic.name.to_string()),
            ("Id", topic.id.clone()),
            ("Records", known(topic.records())),
            ("Size", known(topic.size().map(units::size))),
        ]);
        let configs = config_table(configs.iter().filter(|config| {
            let is_set = config.source == ConfigSource::Topic;
            all_configs || is_set || KEY_CONFIGS.contains(&&*config.name)
        }));
        format!("{summary}\n\n{configs}\n\n{}", partition_table(topic))
    })
}

fn config_table<'a>(configs: impl Iterator<Item = &'a Config>) -> String {
    let mut table = Table::new(["CONFIG", "VALUE", "SOURCE"]);
    for config in configs {
        let (name, value) = (&config.name, config.value.as_deref().unwrap_or_default());
        let source = config.source.name().to_owned();
        table.add([name.clone(), explained(name, value), source]);
    }
    table.to_string()
}

/// As in `604800000 (7d)`.
fn explained(name: &str, value: &str) -> String {
    let meaning = units::readable_config(name, value);
    meaning.map_or(value.to_owned(), |meaning| format!("{value} ({meaning})"))
}

fn partition_table(topic: &Topic) -> String {
    let mut table = Table::new([
        ">PARTITION",
        ">LEADER",
        "REPLICAS",
        "IN-SYNC",
        ">START",
        ">END",
        ">SIZE",
    ]);
    for partition in &topic.partitions {
        table.add([
            partition.index.to_string(),
            known(partition.leader),
            listed(&partition.replicas),
            listed(&partition.in_sync),
            known(partition.start),
            known(partition.end),
            known(partition.size().map(units::size)),
        ]);
    }
    table.to_string()
}

/// The configs come first, since new partitions cannot be taken back if those are refused.
async fn alter(admin: &Admin, alteration: Alteration, output: Output) -> Outcome {
    let name = &alteration.name;
    let mut changes = Vec::new();
    for (config, value) in plan::plain_configs(&alteration.config)? {
        changes.push((config, Some(value)));
    }
    changes.extend(alteration.delete_config.into_iter().map(|it| (it, None)));
    let mut lines = Vec::from_iter(changes.iter().map(|(config, value)| {
        shown(&match value {
            Some(value) => format!("Set {config} of {name:?} to {}.", explained(config, value)),
            None => format!("Left {config} of {name:?} to the broker."),
        })
        .into_owned()
    }));
    if !changes.is_empty() {
        let owner = ConfigOwner::Topic(name.clone());
        admin.alter_configs(&owner, &changes).await?;
    }
    if let Some(total) = alteration.partitions {
        let added = admin.add_partitions(name, total).await;
        added.inspect_err(|_| lines.iter().for_each(note))?;
        lines.push(format!(
            "The topic {name:?} has {total} partitions now. A key may go to another than before."
        ));
    }
    let configs = BTreeMap::from_iter(changes);
    let outcome = json!({"name": name, "configs": configs, "partitions": alteration.partitions});
    output.show(&outcome, || lines.join("\n"))
}

/// A name that is wrong deletes nothing.
async fn delete(admin: &Admin, names: Vec<String>, is_sure: bool, output: Output) -> Outcome {
    let topics = admin.topics_named(&names).await?;
    if let Some(topic) = topics.iter().find(|topic| topic.is_internal) {
        return Err(format!("{:?} holds the brokers' own state", topic.name).into());
    }
    let summaries = Vec::from_iter(topics.iter().map(Summary::new));
    let losses = Vec::from_iter(summaries.iter().map(Summary::loss));
    if !is_sure && io::stdin().is_terminal() {
        note(format_args!(
            "Delete {} for good? [y/N]",
            losses.join(" and ")
        ));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
            return Err("nothing was deleted".into());
        }
    }
    for (done, topic) in topics.iter().enumerate() {
        let deleted = admin.delete_topic(&topic.name).await;
        deleted.inspect_err(|_| deletions(&losses[..done]).iter().for_each(note))?;
    }
    output.show(&summaries, || deletions(&losses).join("\n"))
}

fn deletions(losses: &[String]) -> Vec<String> {
    let line = |loss| format!("Deleted the topic {loss}.");
    losses.iter().map(line).collect()
}
