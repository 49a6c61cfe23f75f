//! Finds out whether a node would start on this machine, and what would hold it back.
//!
//! Each check runs the code that a start runs, where that changes nothing. So it may be made
//! beside a running broker, and leaves no file or folder behind.

mod disk;
mod resources;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::listeners;
use crate::config::{BrokerConfig, Loaded, Notice};
use crate::net::{Guards, bind};
use crate::quorum::Folders;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    /// What was found and, unless that is fine, what to do about it.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The node would run, but probably not as well or as safely as it should.
    Warning,
    Failed,
}

impl Outcome {
    fn of(self, check: &'static str, message: impl Display) -> Finding {
        Finding {
            check,
            outcome: self,
            message: message.to_string(),
        }
    }
}

/// Makes every check that the settings allow. Without any, the machine is judged by the defaults.
pub fn check(settings: Result<Loaded, impl Display>) -> Vec<Finding> {
    let Loaded { config, notices } = match settings {
        Ok(loaded) => loaded,
        Err(refusal) => {
            let mut findings = vec![Outcome::Failed.of("settings", refusal)];
            findings.extend(resources::check(&BrokerConfig::default()));
            return findings;
        }
    };
    let config = Arc::new(config);
    let mut findings = judge_settings(&config, notices);
    findings.push(check_security(&config));
    let (log_dirs, is_running) = check_log_dirs(&config);
    findings.extend(check_ports(&config, is_running));
    // A node that is only a controller has no shards.
    if config.topology.is_broker {
        findings.extend(resources::check(&config));
    }
    findings.push(log_dirs);
    for log_dir in &config.log_dirs {
        findings.extend(disk::check(log_dir, &config));
    }
    findings
}

fn judge_settings(config: &BrokerConfig, notices: Vec<Notice>) -> Vec<Finding> {
    let valid = Outcome::Ok.of("settings", format!("valid for node {}", config.node_id));
    let noticed = notices.into_iter().map(|notice| match notice {
        Notice::Information(message) => Outcome::Ok.of("settings", message),
        Notice::Warning(message) => Outcome::Warning.of("settings", message),
    });
    let unsynced = (!config.sync).then(|| {
        let risk = "a loss of power can lose acknowledged records. Remove corelog.sync=false";
        Outcome::Warning.of("settings", risk)
    });
    [valid].into_iter().chain(noticed).chain(unsynced).collect()
}

fn check_security(config: &Arc<BrokerConfig>) -> Finding {
    if let Err(error) = Guards::load(config.clone()) {
        return Outcome::Failed.of("security", error);
    }
    let listeners = config.listeners.iter().chain(&config.topology.listeners);
    let protocols = listeners.map(|it| {
        let protocol = config.protocol_of(&it.name).name();
        format!("{} by {protocol}", it.name)
    });
    Outcome::Ok.of("security", Vec::from_iter(protocols).join(", "))
}

/// Also says whether a broker is running on the log dirs.
fn check_log_dirs(config: &BrokerConfig) -> (Finding, bool) {
    let is_running = config.log_dirs.iter().any(|path| Folders::is_claimed(path));
    let finding = match Folders::examine(config) {
        Err(error) => Outcome::Failed.of("log dirs", error),
        Ok(()) if is_running => {
            let advice = "a broker is running on them. Stop it before you start another";
            Outcome::Warning.of("log dirs", advice)
        }
        Ok(()) => Outcome::Ok.of("log dirs", "new, or this node's own"),
    };
    (finding, is_running)
}

fn check_ports(config: &BrokerConfig, is_running: bool) -> Vec<Finding> {
    let options = listeners::socket_options(config, Duration::ZERO);
    let check = |name: &str, host: &str, port, setting, otherwise: Outcome| match bind(
        host, port, options, setting,
    ) {
        Ok(_) => Outcome::Ok.of("port", format!("{port} is free for {name}")),
        Err(error) if is_running && error.is_taken() => Outcome::Warning.of(
            "port",
            format!("{port} is taken. Make sure that it is the running broker's {name}"),
        ),
        Err(error) => otherwise.of("port", error),
    };
    let kafka = (config.listeners.iter().chain(&config.topology.listeners))
        .map(|it| check(&it.name, &it.host, it.port, "listeners", Outcome::Failed));
    let http = config.http_listener.iter().map(|it| {
        let otherwise = match it.chosen {
            true => Outcome::Failed,
            false => Outcome::Warning,
        };
        check(
            "HTTP",
            &it.host,
            it.port,
            "corelog.http.listener",
            otherwise,
        )
    });
    kafka.chain(http).collect()
}
