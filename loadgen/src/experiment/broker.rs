//! A broker as the command line names it.

use std::str::FromStr;
use std::time::Duration;

use corelog::admin::Contact;
use corelog::security::Properties;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::load::wire::CLIENT_ID;
use crate::load::workload::parse_pair;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Broker {
    pub address: String,
    pub name: String,
    pub version: Option<String>,
    /// Its process, or those of its cluster, if they run on this machine.
    pub pids: Vec<Pid>,
    /// corelog's HTTP listener.
    pub http: Option<String>,
    /// How long after the last request it may still start work that the requests caused.
    pub defers: Duration,
    /// Added to the settings of topics that are created on it.
    pub topic_config: Vec<(String, String)>,
    pub keeps_topics: bool,
    /// They overrule the client properties that all brokers get.
    properties: Vec<(String, String)>,
}

impl FromStr for Broker {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut fields = text.split(',');
        let address = fields.next().unwrap_or_default().to_owned();
        let mut broker = Self {
            name: address.clone(),
            address,
            ..Self::default()
        };
        for field in fields {
            let (key, value) = parse_pair(field).map_err(
                |_| "name one address, which leads to the rest of its cluster, then KEY=VALUE",
            )?;
            match key.as_str() {
                "name" => broker.name = value,
                "version" => broker.version = Some(value),
                "keep-topics" => {
                    broker.keeps_topics =
                        value.parse().map_err(|_| "keep-topics is true or false")?
                }
                "http" => broker.http = Some(value),
                "topic-config" => broker.topic_config.push(parse_pair(&value)?),
                "command-property" => broker.properties.push(parse_pair(&value)?),
                "defers" => {
                    broker.defers =
                        humantime::parse_duration(&value).map_err(|error| error.to_string())?
                }
                // To `kill`, zero and below mean whole groups of processes.
                "pid" => {
                    let pid = value.parse().ok().filter(|pid| *pid > 0);
                    let pid = pid.ok_or("pid must be a process id")?;
                    broker.pids.push(Pid::from_raw(pid));
                }
                _ => {
                    return Err(
                        "expected name, pid, http, version, defers, topic-config, keep-topics \
                         or command-property"
                            .to_owned(),
                    );
                }
            }
        }
        Ok(broker)
    }
}

impl Broker {
    /// How to reach it, and as whom.
    pub fn contact(&self, mut properties: Properties) -> Result<Contact> {
        for (key, value) in &self.properties {
            properties.set(key, value);
        }
        properties.set("bootstrap.servers", &self.address);
        corelog::cli::contact(&properties, CLIENT_ID).map_err(Error::settings)
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let sent = self.pids.iter().try_for_each(|pid| kill(*pid, signal));
        sent.map_err(Error::system("signal the broker's process"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_an_address_and_optional_facts() {
        let broker: Broker = "host:1,name=a,pid=7,pid=8,topic-config=flush.messages=1"
            .parse()
            .unwrap();
        assert_eq!(broker.name, "a");
        assert_eq!(broker.pids, [7, 8].map(Pid::from_raw));
        assert_eq!(
            broker.topic_config,
            [("flush.messages".to_owned(), "1".to_owned())]
        );
        for bad in [
            "host:1,pid=0",
            "host:1,pid=-1",
            "host:1,host:2",
            "host:1,colour=red",
        ] {
            assert!(bad.parse::<Broker>().is_err(), "{bad}");
        }
    }
}
