//! Decides, key by key, what a start makes of the settings it was given.
//!
//! A key is used, passed over in silence, named in a notice, or stops the start. All the
//! keys that stop it are named in one message, with their causes and cures.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::broker::BROKER;
use super::input::{Entry, Given, Inputs, Origin, uncommented, unquoted};
use super::layers::{Layers, spellings};
use super::listeners::{HttpListener, Listeners};
use super::setting::{Effect, Kind, Setting};
use super::topology::Topology;
use super::{BrokerConfig, Overrides, foreign, security, topology, zookeeper};

/// Settings with which a broker can start, and what its operator should be told.
#[derive(Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    pub notices: Vec<Notice>,
}

/// A line for the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// Nothing is wrong, but something differs from what Kafka would do.
    Information(String),
    /// Probably a mistake.
    Warning(String),
}

/// Why a broker must not start with these settings, and what to change.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl From<String> for ConfigError {
    fn from(message: String) -> Self {
        Self(message)
    }
}

/// Reads and checks a broker's settings.
pub fn load(inputs: &Inputs) -> Result<Loaded, ConfigError> {
    let mut notices = Vec::new();
    let mut given = inputs.read(&mut notices)?;
    given.values_mut().for_each(tidy);
    zookeeper::refuse(&given, &inputs.host_name)?;

    let mut accepted = accept(&given, &mut notices)?;
    topology::settle_node_id(&given, &mut accepted)?;
    let listeners = Listeners::settle(&given, &mut accepted, &inputs.host_name, &mut notices)?;
    let topology = Topology::settle(&given, &accepted, &listeners, &inputs.host_name)?;
    let layers = Layers {
        at_start: Arc::new(accepted),
        ..Layers::default()
    };

    let listeners = listeners.into_served(&given, topology.is_broker)?;
    let http = given.get("corelog.http.listener");
    let http_listener = HttpListener::settle(http, &listeners, &mut notices)?;
    let config = BrokerConfig::at_start(layers, listeners, http_listener, topology);
    (config.check_combinations()).map_err(|refusal| ConfigError(refusal.message))?;
    security::check_listeners(&given, &config)?;
    notices.extend(security::without_effect(&given, &config));
    notices.extend(overruled(&given));
    notices.extend(topology::replica_warnings(&given, &config));
    Ok(Loaded { config, notices })
}

fn tidy(entry: &mut Entry) {
    // Quotes and `#` may be part of a password.
    if security::row_of(&entry.key).is_some_and(|setting| setting.kind == Kind::Password) {
        return;
    }
    // A folder's name may hold " #", so there its row refuses what would be a guess.
    let value = match entry.key.as_str() {
        "log.dirs" | "log.dir" => &entry.value,
        _ => uncommented(&entry.value),
    };
    entry.value = unquoted(value).trim().to_owned();
}

/// What becomes of one entry.
enum Verdict {
    Accepted,
    Noticed(&'static str),
    Refused(&'static str),
    Invalid(String),
    Unknown,
}

impl Verdict {
    fn of(effect: Effect, reason: &'static str) -> Self {
        match effect {
            Effect::Works | Effect::Silent => Self::Accepted,
            Effect::Noticed => Self::Noticed(reason),
            Effect::Refused => Self::Refused(reason),
        }
    }
}

/// Judges every entry, and returns the values of those that have a row.
fn accept(given: &Given, notices: &mut Vec<Notice>) -> Result<Overrides, ConfigError> {
    let mut accepted = Overrides::new();
    let mut problems = Vec::new();
    let mut noticed: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    let mut refused = noticed.clone();
    for entry in given.values() {
        let verdict = match security::row_of(&entry.key) {
            Some(setting) => {
                accepted.insert(entry.key.clone(), entry.value.clone());
                judge_value(setting, &entry.value)
            }
            None => judge_key(entry),
        };
        match verdict {
            Verdict::Accepted => {}
            Verdict::Noticed(reason) => noticed.entry(reason).or_default().push(entry.to_string()),
            Verdict::Refused(reason) => refused.entry(reason).or_default().push(entry.to_string()),
            Verdict::Invalid(problem) => problems.push(format!("{entry}: {problem}")),
            Verdict::Unknown => notices.push(Notice::Warning(format!(
                "{entry} is not a known setting and is ignored; the nearest is {}",
                entry.spell_alike(BROKER.nearest(&entry.key))
            ))),
        }
    }
    for (reason, entries) in noticed {
        let message = format!("Without effect: {}. {reason}", entries.join(", "));
        notices.push(Notice::Information(message));
    }
    for (reason, entries) in refused {
        problems.push(format!("Refusing {}. {reason}", entries.join(", ")));
    }
    match problems.is_empty() {
        true => Ok(accepted),
        false => Err(ConfigError(problems.join("\n"))),
    }
}

fn judge_value(setting: &Setting, value: &str) -> Verdict {
    if setting.effect != Effect::Refused {
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Verdict::Invalid("the value is not UTF-8: save it as UTF-8".to_owned());
        }
        if let Err(invalid) = setting.canonical(value) {
            return Verdict::Invalid(invalid.to_string());
        }
    }
    match setting.is_changed_by(value) {
        true => Verdict::of(setting.effect, setting.documentation),
        false => Verdict::Accepted,
    }
}

fn judge_key(entry: &Entry) -> Verdict {
    // Warnings would name the lines of a private key, one after another.
    if entry.key == "-----begin" {
        let cure = "PEM must follow its setting's `=`, with `\\` at the end of each line";
        return Verdict::Invalid(cure.to_owned());
    }
    if let Some((effect, reason)) = foreign::fate(&entry.key) {
        // Compose files leave a variable blank to turn off what it stands for.
        return match entry.value.is_empty() {
            true => Verdict::Accepted,
            false => Verdict::of(effect, reason),
        };
    }
    match (&entry.origin, misspelled(entry)) {
        (Origin::Variable(_), _) | (_, None) => Verdict::Unknown,
        (_, Some(name)) => Verdict::Invalid(format!("write this setting as {name}=value")),
    }
}

/// The setting that an unknown key plainly means: it differs only in punctuation, or is a
/// line of a shell script. Starting without it would be a guess.
fn misspelled(entry: &Entry) -> Option<&'static str> {
    let letters = |text: &str| text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    let key = match entry.key.as_str() {
        "export" | "set" | "-" => entry.value.split(['=', ':']).next()?,
        key => key,
    };
    let key = letters(&key.to_lowercase());
    let bare = ["kafkacfg", "kafka"]
        .iter()
        .find_map(|prefix| key.strip_prefix(prefix));
    let names = BROKER.iter().map(|setting| setting.name);
    names.chain([zookeeper::ZOOKEEPER]).find(|name| {
        let name = letters(name);
        name == key || Some(&*name) == bare
    })
}

/// Warns of entries that lose to another spelling of the same setting.
fn overruled(given: &Given) -> impl Iterator<Item = Notice> {
    given.values().filter_map(|entry| {
        let setting = BROKER.get(&entry.key)?;
        let strongest = match setting.name {
            "log.dir" => given.get("log.dirs"),
            name => spellings(name).find_map(|name| given.get(name)),
        }?;
        let lost = strongest.key != entry.key && strongest.value != entry.value;
        (lost && setting.is_changed_by(&entry.value))
            .then(|| Notice::Warning(format!("{entry} is ignored: {strongest} counts instead")))
    })
}
