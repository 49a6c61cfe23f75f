//! Turns a properties file, variables and `--override` arguments into one set of keys
//! and values, each of which remembers where it was given.
//!
//! Variables are spelled as in the Apache, Confluent and Bitnami images.

use std::collections::BTreeMap;
use std::fmt;

use java_properties::{LineContent, PropertiesIter};

use super::load::{ConfigError, Notice};
use super::security::{self, LOGIN_FILE, ListenerKey};
use crate::model::excerpt;
use crate::security::Properties;

/// Kafka has under 400 settings. A file with this many is some other file.
const FILE_KEYS_MAX: usize = 1000;

/// Variables that images read although they lack the `KAFKA_` prefix.
const UNPREFIXED: &[&str] = &[
    "CLUSTER_ID",
    "BROKER_ID_COMMAND",
    "HOSTNAME_COMMAND",
    "PORT_COMMAND",
    "RACK_COMMAND",
];

/// All that a broker's settings are made from.
#[derive(Default)]
pub struct Inputs {
    pub file: Option<SettingsFile>,
    /// The whole environment. Variables that are not about Kafka are passed over.
    pub variables: Vec<(String, String)>,
    /// Each `key=value`.
    pub overrides: Vec<String>,
    /// What is advertised for a listener without a host.
    pub host_name: String,
}

/// A `server.properties`.
pub struct SettingsFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub enum Origin {
    Line { file: String, number: usize },
    Variable(String),
    Override,
}

/// One key and value. It is displayed as the user would look for it, without the value.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Entry {
    fn new(key: &str, value: &str, origin: Origin) -> Self {
        let key = match key.trim().to_lowercase() {
            key if key == "cluster.id" || key == "kraft.cluster.id" => "corelog.cluster.id".into(),
            key => ListenerKey::parse(&key).map_or(key, |key| key.to_string()),
        };
        let value = value.trim().to_owned();
        Self { key, value, origin }
    }

    /// `key` as it is spelled in the place that this entry came from.
    pub fn spell_alike(&self, key: &str) -> String {
        let Origin::Variable(name) = &self.origin else {
            return key.to_owned();
        };
        let prefix = match name.starts_with("KAFKA_CFG_") {
            true => "KAFKA_CFG_",
            false => "KAFKA_",
        };
        format!("{prefix}{}", key.replace('.', "_").to_uppercase())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = excerpt(&self.key).escape_debug();
        match &self.origin {
            Origin::Line { file, number } => write!(formatter, "{key} (line {number} of {file:?})"),
            Origin::Variable(name) => write!(formatter, "{}", excerpt(name).escape_debug()),
            Origin::Override => write!(formatter, "{key} (--override)"),
        }
    }
}

/// The entry that counts for each key.
pub type Given = BTreeMap<String, Entry>;

impl Inputs {
    /// Reads all three places. A later one overrules an earlier one.
    pub(super) fn read(&self, notices: &mut Vec<Notice>) -> Result<Given, ConfigError> {
        let mut given = match &self.file {
            Some(file) => file.read(notices)?,
            None => Given::new(),
        };
        given.extend(read_variables(&self.variables)?);
        for argument in &self.overrides {
            let entry = read_override(argument)?;
            given.insert(entry.key.clone(), entry);
        }
        Ok(given)
    }
}

impl SettingsFile {
    /// The file as a client's properties. Only in a password can quotes be meant.
    pub fn properties(&self) -> Result<Properties, ConfigError> {
        let entries = self.read(&mut Vec::new())?.into_values();
        let pair = |Entry { key, value, .. }| match key.ends_with(".password") {
            true => (key, value),
            false => (key, unquoted(&value).to_owned()),
        };
        Ok(entries.map(pair).collect())
    }

    fn read(&self, notices: &mut Vec<Notice>) -> Result<Given, ConfigError> {
        // The parser drops a last line that ends in a backslash, unless a line end follows.
        let text = encoding_rs::UTF_8.decode(&self.bytes).0.into_owned() + "\n";
        if text.contains('\0') {
            let name = &self.name;
            return Err(format!("{name:?} is not a text file: save it as UTF-8").into());
        }
        let lines: Vec<&str> = text.lines().collect();
        let mut given = Given::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = match line.map_err(|error| error.line_number().unwrap_or(1)) {
                Ok(line) => line,
                // Unlike Java, the parser reads escapes in comments too, as in `# C:\users`.
                Err(number) if lines.get(number - 1).is_some_and(is_comment) => continue,
                Err(number) => {
                    let place = format!("line {number} of {:?}", self.name);
                    return Err(
                        format!("{place} has a bad \\u escape: double the backslash").into(),
                    );
                }
            };
            let LineContent::KVPair(key, value) = line.content() else {
                continue;
            };
            let origin = Origin::Line {
                file: self.name.clone(),
                number: line.line_number(),
            };
            let entry = Entry::new(key, value, origin);
            if let Some(earlier) = given.get(&entry.key)
                && earlier.value != entry.value
            {
                let message = format!("{earlier} is ignored: the later {entry} counts");
                notices.push(Notice::Warning(message));
            }
            given.insert(entry.key.clone(), entry);
            if given.len() > FILE_KEYS_MAX {
                let name = &self.name;
                return Err(format!("{name:?} has more than {FILE_KEYS_MAX} settings").into());
            }
        }
        if given.is_empty() {
            notices.push(Notice::Warning(format!("{:?} has no settings", self.name)));
        }
        Ok(given)
    }
}

fn is_comment(line: &&str) -> bool {
    line.trim_start().starts_with(['#', '!'])
}

fn read_variables(variables: &[(String, String)]) -> Result<Given, ConfigError> {
    let mut given = Given::new();
    for (name, value) in variables {
        let Some(key) = key_of_variable(name, value) else {
            continue;
        };
        let value = match key == LOGIN_FILE {
            true => security::login_file(value).unwrap_or(value),
            false => value,
        };
        let entry = Entry::new(&key, value, Origin::Variable(name.clone()));
        if let Some(other) = given.get(&entry.key)
            && other.value != entry.value
        {
            return Err(format!("{other} and {entry} disagree: remove one of them").into());
        }
        given.insert(entry.key.clone(), entry);
    }
    Ok(given)
}

fn key_of_variable(name: &str, value: &str) -> Option<String> {
    // Kubernetes and Docker links announce a service named `kafka` as `KAFKA_PORT=tcp://..`.
    if name.ends_with("_PORT") && value.contains("://") {
        return None;
    }
    if name == "KAFKA_OPTS" && security::login_file(value).is_some() {
        return Some(LOGIN_FILE.to_owned());
    }
    let words = (name.strip_prefix("KAFKA_CFG_"))
        .or_else(|| name.strip_prefix("KAFKA_"))
        .or_else(|| UNPREFIXED.contains(&name).then_some(name))?;
    let dotted = words.replace('_', ".");
    Some(dotted.replace("...", "-").replace("..", "_"))
}

fn read_override(argument: &str) -> Result<Entry, ConfigError> {
    let Some((key, value)) = argument.split_once('=') else {
        // What follows the key may be a secret.
        let ends_key = |letter: char| !letter.is_ascii_alphanumeric() && letter != '.';
        let key = excerpt(argument.split(ends_key).next().unwrap_or_default());
        return Err(format!("--override {key} has no \"=\": write --override key=value").into());
    };
    Ok(Entry::new(key, value, Origin::Override))
}

/// A value without the quotes around it, as shells and Compose files lead people to write.
pub fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// A value without a `# comment` after it.
pub fn uncommented(value: &str) -> &str {
    let mut starts = value
        .match_indices('#')
        .map(|(position, _)| &value[..position]);
    let before = starts.find(|before| before.is_empty() || before.ends_with(char::is_whitespace));
    before.unwrap_or(value).trim_end()
}
