//! `corelog acl`: lists, adds and removes ACLs.

use std::collections::BTreeSet;

use super::Outcome;
use super::client::Administration;
use super::output::{DRY_RUN, Output, Planned, Table, counted, listed};
use crate::admin::Admin;
use crate::admin::text::shown;
use crate::security::acl::{
    Acl, Filter, Operation, PatternFilter, PatternType, Permission, Resource, ResourceType,
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List all ACLs, or those that bear on some principals or resources
    List(Terms),
    /// Allow or deny operations on resources to principals
    Add {
        #[command(flatten)]
        terms: Terms,
        /// What a producer needs: Write on its topics and transactional ids
        #[arg(long, conflicts_with = "deny")]
        producer: bool,
        /// What a consumer needs: Read on its topics and groups
        #[arg(long, conflicts_with = "deny")]
        consumer: bool,
    },
    /// Show the ACLs that match, and with --execute remove them
    Remove {
        #[command(flatten)]
        terms: Terms,
        /// Remove them
        #[arg(long)]
        execute: bool,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// Such as User:alice, or User:* for everyone
    #[arg(long)]
    principal: Vec<String>,
    /// Such as Read, Write, Describe or All
    #[arg(long, value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// A topic's name, or * for all
    #[arg(long)]
    topic: Vec<String>,
    /// A group's id, or * for all
    #[arg(long)]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are how those of the resources begin
    #[arg(long)]
    prefixed: bool,
    /// The client's address, or a range such as 10.0.0.0/8
    #[arg(long)]
    host: Vec<String>,
    /// ACLs that deny
    #[arg(long)]
    deny: bool,
}

/// Takes `DescribeConfigs`, `describe-configs` and `DESCRIBE_CONFIGS`.
fn operation(text: &str) -> Result<Operation, String> {
    let (bare, all) = (text.replace(['-', '_'], ""), Operation::VALUES.iter());
    let mut named = (all.clone()).filter(|it| format!("{it:?}").eq_ignore_ascii_case(&bare));
    let choices = || format!("choose from {}", listed(all.map(|it| format!("{it:?}"))));
    named.next().copied().ok_or_else(choices)
}

/// Each of `items`, or if there is none, a `None` that stands for any.
fn each_or_any<T: Clone>(items: &[T]) -> Vec<Option<T>> {
    match items {
        [] => vec![None],
        _ => items.iter().cloned().map(Some).collect(),
    }
}

impl Terms {
    fn resources(&self) -> Vec<Resource<'_>> {
        let ids = self.transactional_id.iter();
        (self.topic.iter().map(|name| Resource::topic(name)))
            .chain(self.group.iter().map(|id| Resource::group(id)))
            .chain(ids.map(|id| Resource::transactional_id(id)))
            .chain(self.cluster.then_some(Resource::CLUSTER))
            .collect()
    }

    /// Every combination of the terms. `named` is how a name is matched unless it is a prefix.
    fn filters(&self, operations: &[Operation], named: PatternFilter) -> Vec<Filter> {
        let prefixed = (self.prefixed).then_some(PatternFilter::Is(PatternType::Prefixed));
        let mut filters = Vec::new();
        for resource in each_or_any(&self.resources()) {
            for principal in each_or_any(&self.principal) {
                for host in each_or_any(&self.host) {
                    filters.extend(each_or_any(operations).into_iter().map(|operation| Filter {
                        kind: resource.map(|it| it.kind),
                        pattern: prefixed.or(resource.map(|_| named)),
                        name: resource.map(|it| it.name.to_owned()),
                        principal: principal.clone(),
                        host: host.clone(),
                        operation,
                        permission: self.deny.then_some(Permission::Deny),
                    }));
                }
            }
        }
        filters
    }

    /// Each operation goes to those of the resources for which it means something.
    fn acls(&self, operations: &[Operation]) -> Outcome<Vec<Acl>> {
        let mut acls = BTreeSet::new();
        for filter in self.filters(operations, PatternFilter::Is(PatternType::Literal)) {
            let needs = "name a --principal, a resource, and an --operation or a role";
            let acl = exactly(filter).ok_or(needs)?;
            acl.check().map_err(|it| shown(&it.message).into_owned())?;
            if acl.operation == Operation::All || acl.kind.operations().contains(acl.operation) {
                acls.insert(acl);
            }
        }
        if let Some(idle) =
            (operations.iter()).find(|&&it| acls.iter().all(|acl| acl.operation != it))
        {
            return Err(format!("{idle:?} means nothing for these resources").into());
        }
        let is_covered = |it: &Resource| acls.iter().any(|acl| acl.kind == it.kind);
        if let Some(Resource { kind, .. }) = self.resources().iter().find(|it| !is_covered(it)) {
            return Err(format!("none of these operations means anything for a {kind:?}").into());
        }
        Ok(acls.into_iter().collect())
    }
}

/// The ACL that a filter spells out, if it leaves open no more than the host and the permission.
fn exactly(filter: Filter) -> Option<Acl> {
    let kind = filter.kind?;
    Some(Acl {
        kind,
        pattern: match filter.pattern {
            Some(PatternFilter::Is(pattern)) if kind != ResourceType::Cluster => pattern,
            _ => PatternType::Literal,
        },
        name: filter.name?.into(),
        principal: filter.principal?.into(),
        host: filter.host.as_deref().unwrap_or("*").into(),
        operation: filter.operation?,
        permission: filter.permission.unwrap_or(Permission::Allow),
    })
}

pub async fn run(arguments: Administration<Action>) -> Outcome {
    let (admin, output) = (arguments.client.connect(), arguments.output);
    match arguments.action {
        Action::List(terms) => {
            let filters = terms.filters(&terms.operation, PatternFilter::Covers);
            let acls = admin.await?.acls(&filters).await?;
            output.show(&acls, || table(&acls))
        }
        Action::Add {
            terms,
            producer,
            consumer,
        } => {
            let mut operations = terms.operation.clone();
            operations.extend(producer.then_some(Operation::Write));
            operations.extend(consumer.then_some(Operation::Read));
            let acls = terms.acls(&operations)?;
            admin.await?.add_acls(&acls).await?;
            let added = counted(acls.len(), "ACL");
            output.show(&acls, || format!("{}\n\nAdded {added}.", table(&acls)))
        }
        Action::Remove { terms, execute } => remove(&admin.await?, &terms, execute, output).await,
    }
}

async fn remove(admin: &Admin, terms: &Terms, execute: bool, output: Output) -> Outcome {
    if terms.principal.is_empty() && terms.resources().is_empty() {
        return Err("name a --principal or a resource whose ACLs are to go".into());
    }
    let filters = terms.filters(&terms.operation, PatternFilter::Is(PatternType::Literal));
    let acls = admin.acls(&filters).await?;
    if acls.is_empty() {
        return Err("no ACL matches".into());
    }
    if execute {
        admin.remove_acls(&acls).await?;
    }
    output.show(&Planned::new(&acls, execute), || {
        let (table, count) = (table(&acls), counted(acls.len(), "ACL"));
        match execute {
            true => format!("{table}\n\nRemoved {count}."),
            false => format!("{table}\n\nThis would remove {count}. {DRY_RUN}"),
        }
    })
}

fn table(acls: &[Acl]) -> String {
    let mut table = Table::new([
        "PRINCIPAL",
        "PERMISSION",
        "OPERATION",
        "RESOURCE",
        "PATTERN",
        "NAME",
        "HOST",
    ]);
    for acl in acls {
        table.add([
            acl.principal.to_string(),
            format!("{:?}", acl.permission),
            format!("{:?}", acl.operation),
            format!("{:?}", acl.kind),
            format!("{:?}", acl.pattern),
            acl.name.to_string(),
            acl.host.to_string(),
        ]);
    }
    table.to_string()
}
