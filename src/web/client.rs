//! Reads a broker's latency histograms over HTTP. Every call blocks, for a bounded time.

use std::time::Duration;

use ureq::Agent;

use super::latency;
use crate::metrics::{BrokerSnapshot, Interval, Restarted};
use crate::security::sasl::Account;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Far above the few hundred kilobytes that a busy shard adds.
const RESPONSE_SIZE_MAX: u64 = 256 << 20;

/// Why no measurements could be had.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot read {url} ({cause}): is a broker's corelog.http.listener at that address?")]
    Unreachable { url: String, cause: ureq::Error },
    #[error("{url} refuses that host name: use the broker's IP address")]
    ForeignHost { url: String },
    #[error("{url} refuses that user's name or password")]
    WrongPassword { url: String },
    #[error("{url} did not answer with corelog's histograms ({cause})")]
    Unintelligible {
        url: String,
        cause: serde_json::Error,
    },
    #[error(transparent)]
    Restarted(#[from] Restarted),
}

/// A client of one broker's HTTP listener.
pub struct Client {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

impl Client {
    /// `address` is `host:port`, with or without `http://`.
    pub fn new(address: &str) -> Self {
        let address = address.trim_start_matches("http://").trim_end_matches('/');
        // A proxy from the environment would not reach a broker's loopback listener.
        let config = Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .proxy(None)
            .max_redirects(0);
        Self {
            agent: config.build().new_agent(),
            url: format!("http://{address}{}", latency::PATH),
            authorization: None,
        }
    }

    /// A secured broker names clients only to a user who may describe the cluster.
    pub fn log_in_as(&mut self, account: &Account) {
        self.authorization = Some(account.to_basic());
    }

    /// All that the broker has measured since it started.
    pub fn snapshot(&self) -> Result<BrokerSnapshot, ClientError> {
        let url = self.url.clone();
        match self.download() {
            Ok(json) => serde_json::from_slice(&json)
                .map_err(|cause| ClientError::Unintelligible { url, cause }),
            Err(ureq::Error::StatusCode(403)) => Err(ClientError::ForeignHost { url }),
            Err(ureq::Error::StatusCode(401 | 429)) => Err(ClientError::WrongPassword { url }),
            Err(cause) => Err(ClientError::Unreachable { url, cause }),
        }
    }

    /// What the broker has measured from `earlier` until now.
    pub fn interval_since(&self, earlier: &BrokerSnapshot) -> Result<Interval, ClientError> {
        Ok(self.snapshot()?.since(earlier)?)
    }

    fn download(&self) -> Result<Vec<u8>, ureq::Error> {
        let mut request = self.agent.get(&self.url);
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let body = request.call()?.into_body();
        body.into_with_config()
            .limit(RESPONSE_SIZE_MAX)
            .read_to_vec()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_listener_that_is_not_corelogs_is_named_in_the_error() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || drop(listener.accept()));
        let message = Client::new(&address).snapshot().unwrap_err().to_string();
        assert!(message.contains(&address) && message.contains("corelog.http.listener"));
    }
}
