//! The arguments that say which cluster a command talks to and as whom, and the runtime it does
//! that on.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use super::output::Output;
use super::settings::read_file;
use crate::admin::{Admin, Contact, Timeouts, units};
use crate::config::Address;
use crate::model::excerpt;
use crate::security::{ClientSide, Properties};

const DEFAULT_BOOTSTRAP: &str = "localhost:9092";

/// How long producing and consuming outlast a failure, which may need a broker's session to end.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// The arguments of a command that has several actions.
#[derive(clap::Args)]
pub struct Administration<Action: clap::Subcommand> {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub client: Client,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Client {
    /// Brokers to start from [default: the file's bootstrap.servers, or localhost:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,

    #[command(flatten)]
    properties: ClientProperties,
}

// The load generator takes these too.
#[derive(clap::Args, Clone)]
pub struct ClientProperties {
    /// A Kafka client's properties file, with security.protocol, ssl.* and sasl.*
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// A property that overrules the file; may be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    command_property: Vec<String>,
}

impl ClientProperties {
    pub fn read(&self) -> Outcome<Properties> {
        let mut properties = match &self.command_config {
            Some(path) => read_file(path)?.properties()?,
            None => Properties::default(),
        };
        for property in &self.command_property {
            // Not quoted in the error, since it may be a secret.
            let (key, value) = (property.split_once('='))
                .ok_or("--command-property has no \"=\": write it as key=value")?;
            properties.set(key.trim(), value);
        }
        Ok(properties)
    }
}

impl Client {
    pub fn properties(&self) -> Outcome<Properties> {
        let mut properties = self.properties.read()?;
        if let Some(servers) = &self.bootstrap_server {
            if servers.trim().is_empty() {
                return Err("--bootstrap-server is empty".into());
            }
            properties.set("bootstrap.servers", servers);
        }
        Ok(properties)
    }

    pub async fn connect(&self) -> Outcome<Admin> {
        Ok(Admin::connect(contact(&self.properties()?, "corelog")?).await?)
    }
}

/// For a command that moves records, and so waits longer for a cluster to recover.
pub async fn connect_for_records(properties: &Properties, client_id: &str) -> Outcome<Admin> {
    let mut contact = contact(properties, client_id)?;
    contact.timeouts.retry = duration(properties, "delivery.timeout.ms", DELIVERY_TIMEOUT)?;
    Ok(Admin::connect(contact).await?)
}

pub fn contact(properties: &Properties, client_id: &str) -> Outcome<Contact> {
    let servers = (properties.get("bootstrap.servers")).unwrap_or(DEFAULT_BOOTSTRAP);
    let servers = servers
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let (duration, usual) = (
        |key, usual| duration(properties, key, usual),
        Timeouts::default(),
    );
    Ok(Contact {
        bootstrap: servers.map(address).collect::<Outcome<_>>()?,
        security: ClientSide::new(properties, &|path| fs::read(path))?,
        client_id: properties.get("client.id").unwrap_or(client_id).to_owned(),
        detour: None,
        timeouts: Timeouts {
            connect: duration("socket.connection.setup.timeout.ms", usual.connect)?,
            request: duration("request.timeout.ms", usual.request)?,
            retry: duration("default.api.timeout.ms", usual.retry)?,
        },
    })
}

/// Like Kafka's clients, it passes over a listener's name, as in `SSL://host:9093`.
fn address(text: &str) -> Outcome<Address> {
    let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
    let address = Address::parse(bare).filter(|address| !address.host.is_empty());
    let text = excerpt(text);
    Ok(address.ok_or_else(|| format!("the bootstrap server {text:?} is not a host:port"))?)
}

fn duration(properties: &Properties, key: &str, usual: Duration) -> Outcome<Duration> {
    let given = properties.get(key).map(units::parse_duration).transpose();
    let given = given.map_err(|cause| format!("{key}: {cause}"))?;
    Ok(given.unwrap_or(usual))
}

/// The one of `choices` that the property names, in any case.
pub fn choice<T: Copy>(
    properties: &Properties,
    key: &str,
    choices: &[(&str, T)],
) -> Outcome<Option<T>> {
    let Some(given) = properties.get(key) else {
        return Ok(None);
    };
    let mut named = choices.iter().filter(|it| it.0.eq_ignore_ascii_case(given));
    let names = Vec::from_iter(choices.iter().map(|it| it.0)).join(", ");
    let (_, chosen) = (named.next()).ok_or_else(|| format!("{key} must be one of {names}"))?;
    Ok(Some(*chosen))
}

/// Reads an argument of the form `name=value`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as name=value")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub fn run(command: impl Future<Output = Outcome>) -> Outcome {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread may still be stuck in a name's look-up, or on a full pipe.
    runtime.shutdown_background();
    outcome
}

/// From this call on, Ctrl-C and SIGTERM end the future and no longer the process.
pub fn interruption() -> Outcome<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
