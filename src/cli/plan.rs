//! `corelog topic plan`, and the same planner's warnings for `corelog topic create`.

use super::Outcome;
use super::client::{Client, pair};
use super::output::{Output, counted, facts, note};
use crate::admin::sizing::{self, Plan, Proposal, Traffic, Warning};
use crate::admin::text::shown;
use crate::admin::{Admin, plain_value, units};
use crate::config::{BrokerConfig, Overrides};

#[derive(clap::Args)]
pub struct Shape {
    /// How many partitions [default: the broker's num.partitions]
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// How many copies of each [default: the broker's default.replication.factor]
    #[arg(short, long, alias = "replicas", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// A config such as retention.ms=7d or segment.bytes=100MiB; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub config: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// To the whole topic
    #[arg(long, value_name = "COUNT", requires = "message_size")]
    messages_per_day: Option<u64>,
    /// As stored, after any compression, such as 1KB
    #[arg(long, value_name = "SIZE", requires = "messages_per_day")]
    #[arg(value_parser = units::parse_size)]
    message_size: Option<u64>,
    #[command(flatten)]
    shape: Shape,
    /// Plan for this many brokers with default settings, and ask no cluster
    #[arg(long, value_name = "COUNT")]
    brokers: Option<u32>,
}

impl Shape {
    /// With the cluster's own number of brokers and defaults.
    pub async fn plan_on(&self, admin: &Admin, traffic: Option<Traffic>) -> Outcome<Plan> {
        let (brokers, defaults) = admin.topic_defaults().await?;
        let proposal = self.proposal(traffic, brokers, &defaults)?;
        Ok(sizing::plan(&proposal, &defaults)?)
    }

    fn proposal(
        &self,
        traffic: Option<Traffic>,
        brokers: u32,
        defaults: &BrokerConfig,
    ) -> Outcome<Proposal> {
        let partitions = self.partitions.map(|it| it as u32);
        let replicas = self.replication_factor.map(|it| it as u32);
        Ok(Proposal {
            traffic,
            partitions: partitions.unwrap_or(defaults.num_partitions as u32),
            replicas: replicas.unwrap_or(defaults.default_replication_factor as u32),
            brokers,
            settings: plain_configs(&self.config)?,
        })
    }
}

/// Without their units.
pub fn plain_configs(configs: &[(String, String)]) -> Outcome<Overrides> {
    let plain = |(name, value): &(String, String)| {
        Ok((name.clone(), plain_value(name, value)?.to_string()))
    };
    configs.iter().map(plain).collect()
}

pub fn warn_of(warnings: &[Warning]) {
    for warning in warnings {
        note(format_args!("warning: {warning}"));
    }
}

pub async fn run(arguments: Arguments, client: &Client, output: Output) -> Outcome {
    let traffic = arguments.messages_per_day.zip(arguments.message_size);
    let traffic = traffic.map(|(messages_per_day, message_size)| Traffic {
        messages_per_day,
        message_size,
    });
    let (brokers, defaults) = match arguments.brokers {
        Some(brokers) => (brokers, BrokerConfig::default()),
        None => client.connect().await?.topic_defaults().await?,
    };
    let proposal = arguments.shape.proposal(traffic, brokers, &defaults)?;
    let plan = sizing::plan(&proposal, &defaults).map_err(|it| shown(&it.message).into_owned())?;
    output.show(&plan, || {
        let shape = format!(
            "{} of {} on {}",
            counted(proposal.partitions, "partition"),
            counted(proposal.replicas, "replica"),
            counted(brokers, "broker")
        );
        facts([("Topic", shape)].into_iter().chain(plan.figures()))
    })?;
    if !output.json {
        warn_of(&plan.warnings);
    }
    Ok(())
}
