//! The security settings of one listener or one client, under Kafka's names.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

/// How a file that a setting names is read.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

/// Why settings give no working security, and what to change. It never holds a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl From<String> for SetupError {
    fn from(message: String) -> Self {
        Self(message)
    }
}

impl From<&str> for SetupError {
    fn from(message: &str) -> Self {
        Self(message.to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub const NAMES: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Plaintext,
            Self::Ssl,
            Self::SaslPlaintext,
            Self::SaslSsl,
        ];
        (all.into_iter()).find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// Keys as in a Kafka client's properties file. A listener's have lost their
/// `listener.name.<listener>.`, so that one for a mechanism reads `plain.sasl.jaas.config`.
#[derive(Clone, Default, PartialEq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.to_owned(), value.to_owned());
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keeps(key));
    }

    /// A blank value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.get(key)?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn is_blank(&self, key: &str) -> bool {
        self.0.contains_key(key) && self.get(key).is_none()
    }

    pub(super) fn list(&self, key: &str) -> impl Iterator<Item = &str> + Clone {
        let items = self.get(key).into_iter().flat_map(|list| list.split(','));
        items.map(str::trim)
    }

    pub(super) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// Zero if the key has no positive number.
    pub(super) fn milliseconds(&self, key: &str) -> Duration {
        Duration::from_millis(self.number(key).unwrap_or_default())
    }

    pub fn protocol(&self) -> Result<Protocol, SetupError> {
        let name = self.get("security.protocol").unwrap_or("PLAINTEXT");
        let names = Protocol::NAMES.join(", ");
        Protocol::named(name).ok_or(format!("security.protocol must be one of {names}").into())
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self(
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// The file at `path`, which `setting` named.
pub(super) fn read_named(
    read: ReadFile,
    setting: &str,
    path: &Path,
) -> Result<Vec<u8>, SetupError> {
    read(path)
        .map_err(|cause| format!("cannot read {path:?}, which {setting} names: {cause}").into())
}

/// A text file's contents, whatever byte order mark it was saved with.
pub(super) fn text_of(file: &[u8]) -> String {
    encoding_rs::UTF_8.decode(file).0.into_owned()
}
