//! `corelog cluster`: shows the brokers, evens out their load, and empties one.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use super::client::{Administration, interruption};
use super::output::{DRY_RUN, Output, Planned, Table, counted, facts, known, listed, note};
use crate::admin::{Admin, Cluster, Goal, Move, Quorum, units};
use crate::model::NodeId;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the brokers, the quorum and the partitions' health
    Status {
        /// Fail if a broker is down, or a partition is offline or under-replicated
        #[arg(long)]
        check: bool,
    },
    /// Show the moves that even out replicas and leaders, and with --execute make them
    Rebalance(Execution),
    /// Show the moves that empty a broker, and with --execute make them
    Drain {
        /// Its node.id
        #[arg(value_parser = clap::value_parser!(i32).range(0..))]
        broker: i32,
        /// Leave its replicas, and only have others lead them
        #[arg(long)]
        leaders_only: bool,
        #[command(flatten)]
        execution: Execution,
    },
}

#[derive(clap::Args)]
pub struct Execution {
    /// Make the moves and wait for them. Ctrl-C cancels those that have not ended
    #[arg(long)]
    execute: bool,
    /// The bytes a second that each broker may copy meanwhile, such as 50MiB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    throttle: Option<u64>,
}

pub async fn run(arguments: Administration<Action>) -> Outcome {
    let (admin, output) = (arguments.client.connect().await?, arguments.output);
    let (goal, execution) = match arguments.action {
        Action::Status { check } => return status(&admin, check, output).await,
        Action::Rebalance(execution) => (Goal::Balance, execution),
        Action::Drain {
            broker,
            leaders_only,
            execution,
        } => match leaders_only {
            true => (Goal::Demote(NodeId(broker)), execution),
            false => (Goal::Drain(NodeId(broker)), execution),
        },
    };
    let moves = admin.plan_moves(goal).await?;
    if execution.execute && !moves.is_empty() {
        execute(&admin, &moves, execution.throttle).await?;
    }
    output.show(&Planned::new(&moves, execution.execute), || {
        match (moves.is_empty(), execution.execute) {
            (true, _) => "There is nothing to move.".to_owned(),
            (false, true) => format!("{}\n\nMoved {}.", move_table(&moves), extent(&moves)),
            (false, false) => {
                let (table, extent) = (move_table(&moves), extent(&moves));
                format!("{table}\n\nThis would move {extent}. {DRY_RUN}")
            }
        }
    })
}

async fn status(admin: &Admin, is_checked: bool, output: Output) -> Outcome {
    let cluster = admin.cluster().await?;
    output.show(&cluster, || {
        let summary = facts([
            ("Cluster", cluster.id.clone()),
            ("Controllers", known(cluster.quorum.as_ref().map(voters))),
            ("Topics", cluster.topics.to_string()),
            ("Partitions", cluster.partitions.to_string()),
            ("Under-replicated", cluster.under_replicated.to_string()),
            ("Offline", cluster.offline.to_string()),
            ("Moving", known(cluster.moving)),
        ]);
        format!("{summary}\n\n{}", broker_table(&cluster))
    })?;
    let down = cluster.brokers.iter().filter(|it| !it.is_up).count();
    if is_checked && down + cluster.offline + cluster.under_replicated > 0 {
        let (down, offline) = (
            counted(down, "broker"),
            counted(cluster.offline, "partition"),
        );
        let lacking = cluster.under_replicated;
        return Err(format!("{down} down, {offline} offline, {lacking} under-replicated").into());
    }
    Ok(())
}

fn voters(quorum: &Quorum) -> String {
    let voters = quorum.voters.iter().map(|voter| match voter.lag {
        _ if voter.id == quorum.leader => format!("{} (active)", voter.id),
        Some(0) => voter.id.to_string(),
        Some(lag) => format!("{} ({lag} behind)", voter.id),
        None => format!("{} (not heard from)", voter.id),
    });
    Vec::from_iter(voters).join(", ")
}

fn broker_table(cluster: &Cluster) -> String {
    let mut table = Table::new([
        ">BROKER",
        "ADDRESS",
        "RACK",
        "STATE",
        ">LEADERS",
        ">REPLICAS",
        ">SIZE",
        ">DISK-FREE",
    ]);
    for status in &cluster.brokers {
        table.add([
            status.broker.id.to_string(),
            status.broker.address.to_string(),
            known(status.broker.rack.as_ref()),
            if status.is_up { "up" } else { "down" }.to_owned(),
            status.leaders.to_string(),
            status.replicas.to_string(),
            known(status.size.map(units::size)),
            known(status.disk_free.map(units::size)),
        ]);
    }
    table.to_string()
}

fn move_table(moves: &[Move]) -> String {
    let mut table = Table::new([
        "TOPIC",
        ">PARTITION",
        "REPLICAS",
        "NEW-REPLICAS",
        ">LEADER",
        ">NEW-LEADER",
        ">TO-COPY",
    ]);
    for step in moves {
        table.add([
            step.key.topic.to_string(),
            step.key.partition.to_string(),
            listed(&step.replicas),
            listed(&step.new_replicas),
            known(step.leader),
            known(step.new_leader),
            known(step.bytes_to_copy.map(units::size)),
        ]);
    }
    table.to_string()
}

fn extent(moves: &[Move]) -> String {
    let bytes: Option<u64> = moves.iter().map(|step| step.bytes_to_copy).sum();
    let copy = bytes.map(|bytes| format!(", copying {}", units::size(bytes)));
    counted(moves.len(), "partition") + &copy.unwrap_or_default()
}

/// The throttle is lifted however the moves end.
async fn execute(admin: &Admin, moves: &[Move], throttle: Option<u64>) -> Outcome {
    let interrupted = interruption()?;
    // A terminal that closes must not end the process, nor cancel hours of copying.
    let _ignored = signal(SignalKind::hangup())?;
    let outcome = async {
        if throttle.is_some() {
            admin.throttle(moves, throttle).await?;
        }
        admin.start_moves(moves).await?;
        tokio::select! {
            ended = wait_for(admin, moves) => ended?,
            () = interrupted => {
                admin.cancel_moves(moves).await?;
                return Err("interrupted: the moves that had not ended are cancelled".into());
            }
        }
        admin.confirm_moves(moves).await?;
        Ok(admin.elect_leaders(moves).await?)
    };
    let outcome: Outcome = outcome.await;
    match throttle {
        Some(_) => outcome.and(admin.throttle(moves, None).await.map_err(Into::into)),
        None => outcome,
    }
}

async fn wait_for(admin: &Admin, moves: &[Move]) -> Outcome {
    let mut told = 0;
    while let left @ 1.. = admin.unfinished(moves).await?.len() {
        if left != std::mem::replace(&mut told, left) {
            note(format_args!("Copying {}...", counted(left, "partition")));
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
    Ok(())
}
