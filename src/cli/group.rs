//! `corelog group`: lists, describes and deletes consumer groups, and resets their offsets.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::Outcome;
use super::client::Administration;
use super::output::{DRY_RUN, Output, Planned, Table, counted, facts, known, listed, note};
use crate::admin::{Admin, Group, GroupMember, Position, Reset, Selection, units};
use crate::model::{Offset, Timestamp};
use crate::runtime::wall_clock;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the groups with their lag
    List,
    /// Show a group's offsets, lag and members
    Describe { group: String },
    /// Show where a group's offsets would go, and with --execute move them
    ResetOffsets {
        group: String,
        /// A topic or some of its partitions; may be repeated [default: all that have an offset]
        #[arg(short, long, value_name = "TOPIC[:0,1,...]")]
        topic: Vec<Selection>,
        #[command(flatten)]
        target: Target,
        /// Commit the new offsets. The group must have no members
        #[arg(long)]
        execute: bool,
    },
    /// Delete groups that have no members, with their offsets
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that there is
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To a time in UTC such as 2027-01-31T09:30:00, or an age such as 2h
    #[arg(long, alias = "by-duration", value_name = "TIME", value_parser = time)]
    to_datetime: Option<Timestamp>,
    /// So many offsets ahead, or back if negative
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl Target {
    fn position(&self) -> Position {
        (self.to_earliest.then_some(Position::Earliest))
            .or(self.to_offset.map(|it| Position::Offset(Offset(it))))
            .or(self.to_datetime.map(Position::Time))
            .or(self.shift_by.map(Position::Shift))
            .unwrap_or(Position::Latest)
    }
}

pub fn time(text: &str) -> Result<Timestamp, units::UnitError> {
    units::parse_time(text, wall_clock())
}

pub async fn run(arguments: Administration<Action>) -> Outcome {
    let (admin, output) = (arguments.client.connect().await?, arguments.output);
    match arguments.action {
        Action::List => list(&admin, output).await,
        Action::Describe { group } => {
            let group = admin.group(&group).await?;
            output.show(&group, || description(&group))
        }
        Action::ResetOffsets {
            group,
            topic,
            target,
            execute,
        } => {
            let plan = admin.plan_reset(&group, &topic, target.position()).await?;
            reset(&admin, &plan, execute, output).await
        }
        Action::Delete { groups } => delete(&admin, &groups, output).await,
    }
}

async fn list(admin: &Admin, output: Output) -> Outcome {
    #[derive(Serialize)]
    struct Summary<'a> {
        id: &'a str,
        state: &'a str,
        protocol: &'a str,
        members: usize,
        lag: Option<u64>,
        topics: BTreeSet<&'a str>,
    }
    let groups = admin.groups().await?;
    let summaries = Vec::from_iter(groups.iter().map(|group| Summary {
        id: &group.id,
        state: &group.state,
        protocol: group.protocol,
        members: group.members.len(),
        lag: group.lag(),
        topics: group.topics(),
    }));
    output.show(&summaries, || {
        let mut table = Table::new(["GROUP", "STATE", "PROTOCOL", ">MEMBERS", ">LAG", "TOPICS"]);
        for group in &summaries {
            table.add([
                group.id.to_owned(),
                group.state.to_owned(),
                group.protocol.to_owned(),
                group.members.to_string(),
                known(group.lag),
                listed(&group.topics),
            ]);
        }
        table.to_string()
    })
}

fn description(group: &Group) -> String {
    let mut parts = vec![facts([
        ("Group", group.id.clone()),
        ("State", group.state.clone()),
        ("Protocol", group.protocol.to_owned()),
        ("Assignor", group.assignor.clone()),
        ("Coordinator", group.coordinator.to_string()),
        ("Lag", known(group.lag())),
    ])];
    parts.extend((!group.partitions.is_empty()).then(|| partition_table(group)));
    parts.extend((!group.members.is_empty()).then(|| member_table(&group.members)));
    parts.join("\n\n")
}

fn partition_table(group: &Group) -> String {
    let mut table = Table::new([
        "TOPIC",
        ">PARTITION",
        ">OFFSET",
        ">LOG-END",
        ">LAG",
        "CONSUMER-ID",
        "HOST",
        "CLIENT-ID",
    ]);
    for partition in &group.partitions {
        let owner = group.owner(partition);
        table.add([
            partition.key.topic.to_string(),
            partition.key.partition.to_string(),
            known(partition.committed),
            known(partition.end),
            known(partition.lag),
            known(owner.map(|member| &member.id)),
            known(owner.map(|member| &member.host)),
            known(owner.map(|member| &member.client_id)),
        ]);
    }
    table.to_string()
}

fn member_table(members: &[GroupMember]) -> String {
    let mut table = Table::new(["MEMBER", "INSTANCE", ">PARTITIONS", "ASSIGNMENT"]);
    for member in members {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for key in &member.assignment {
            topics.entry(&key.topic).or_default().push(key.partition);
        }
        let topics = topics
            .iter()
            .map(|(topic, it)| format!("{topic}:{}", listed(it)));
        table.add([
            member.id.clone(),
            known(member.instance_id.as_ref()),
            member.assignment.len().to_string(),
            Vec::from_iter(topics).join(" "),
        ]);
    }
    table.to_string()
}

async fn reset(admin: &Admin, plan: &Reset, execute: bool, output: Output) -> Outcome {
    if execute {
        admin.reset_offsets(plan).await?;
    }
    output.show(&Planned::new(plan, execute), || {
        let mut table = Table::new(["TOPIC", ">PARTITION", ">OFFSET", ">NEW-OFFSET", ">NEW-LAG"]);
        for change in &plan.changes {
            table.add([
                change.key.topic.to_string(),
                change.key.partition.to_string(),
                known(change.committed),
                change.new.to_string(),
                change.end.0.saturating_sub(change.new.0).to_string(),
            ]);
        }
        let verdict = match (execute, plan.members) {
            (true, _) => format!("Reset the offsets of the group {:?}.", plan.group),
            (false, 0) => DRY_RUN.to_owned(),
            (false, count) => {
                let members = counted(count, "member");
                format!("{DRY_RUN} The group has {members}, which must stop first.")
            }
        };
        format!("{table}\n\n{verdict}")
    })
}

async fn delete(admin: &Admin, groups: &[String], output: Output) -> Outcome {
    let line = |id| format!("Deleted the group {id:?} with its offsets.");
    for (done, id) in groups.iter().enumerate() {
        let deleted = admin.delete_group(id).await;
        deleted.inspect_err(|_| groups[..done].iter().map(line).for_each(note))?;
    }
    let text = || Vec::from_iter(groups.iter().map(line)).join("\n");
    output.show(&json!({"deleted": groups}), text)
}
