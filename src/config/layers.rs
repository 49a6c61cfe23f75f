//! Where a setting's value comes from: the layers of precedence, and the other
//! spellings of the same quantity.
//!
//! Reading never fails. A stored value that its row does not allow counts as unset.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::Overrides;
use super::broker::BROKER;
use super::security::ListenerKey;
use super::setting::{Kind, Setting};
use super::table::Table;

const MINUTE: i64 = 60 * 1000;
const HOUR: i64 = 60 * MINUTE;

/// Broker settings that mean the same, strongest first, each with its milliseconds per unit.
const SPELLINGS: &[&[(&str, i64)]] = &[
    &[
        ("log.retention.ms", 1),
        ("log.retention.minutes", MINUTE),
        ("log.retention.hours", HOUR),
    ],
    &[("log.roll.ms", 1), ("log.roll.hours", HOUR)],
    &[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR)],
    &[
        ("log.flush.interval.ms", 1),
        ("log.flush.scheduler.interval.ms", 1),
    ],
];

/// The layer that gave a value. The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    ThisBroker = 2,
    EveryBroker = 3,
    /// The file, a variable or `--override`.
    Static = 4,
    Default = 5,
    Group = 8,
}

/// A value that one layer has for a setting, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: String,
    pub source: Source,
}

/// A setting as DescribeConfigs and CreateTopics report it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    /// If so, it has no value, and those of its synonyms are empty.
    pub sensitive: bool,
    pub kind: Kind,
    pub documentation: &'static str,
    /// Every value that could apply, strongest first.
    pub synonyms: Vec<Synonym>,
}

impl Description {
    fn new(setting: &Setting, value: Option<String>, mut synonyms: Vec<Synonym>) -> Self {
        let sensitive = setting.kind == Kind::Password;
        if sensitive {
            synonyms
                .iter_mut()
                .for_each(|synonym| synonym.value.clear());
        }
        Self {
            name: setting.name.into(),
            value: value.filter(|_| !sensitive),
            source: synonyms
                .first()
                .map_or(Source::Default, |first| first.source),
            read_only: false,
            sensitive,
            kind: setting.kind,
            documentation: setting.documentation,
            synonyms,
        }
    }
}

/// All that was set for a broker.
#[derive(Clone, Default, PartialEq)]
pub struct Layers {
    pub this_broker: Overrides,
    pub every_broker: Overrides,
    pub at_start: Arc<Overrides>,
}

impl Layers {
    /// The value of exactly this broker setting, whatever its other spellings say.
    pub fn value(&self, name: &'static str) -> Option<String> {
        let own = self.synonyms(name).find(|synonym| synonym.name == name);
        own.map(|synonym| synonym.value)
    }

    /// Describes every broker setting.
    pub fn describe(&self) -> Vec<Description> {
        let describe = |setting: &Setting| {
            let synonyms = self.reported_synonyms(setting.name);
            let description = Description {
                read_only: !setting.live,
                ..Description::new(setting, self.value(setting.name), synonyms)
            };
            (!setting.hidden || description.source != Source::Default).then_some(description)
        };
        let names = BTreeSet::from_iter(self.given().into_iter().flat_map(|(_, it)| it.keys()));
        let for_listeners = names
            .into_iter()
            .filter_map(|name| self.describe_for_listener(name));
        BROKER
            .iter()
            .filter_map(describe)
            .chain(for_listeners)
            .collect()
    }

    /// `None` unless `name` has a listener's prefix.
    fn describe_for_listener(&self, name: &str) -> Option<Description> {
        let setting = ListenerKey::parse(name)?.setting;
        let own = self.given().into_iter().filter_map(|(source, layer)| {
            let synonym = synonym(setting, layer.get(name)?, source)?;
            let name = name.to_owned().into();
            Some(Synonym { name, ..synonym })
        });
        let synonyms = Vec::from_iter(own.chain(self.synonyms(setting.name)));
        let value = synonyms.first().map(|strongest| strongest.value.clone());
        Some(Description {
            name: name.to_owned().into(),
            read_only: !setting.live,
            ..Description::new(setting, value, synonyms)
        })
    }

    /// Strongest first.
    pub fn given(&self) -> [(Source, &Overrides); 3] {
        [
            (Source::ThisBroker, &self.this_broker),
            (Source::EveryBroker, &self.every_broker),
            (Source::Static, &self.at_start),
        ]
    }

    /// Kafka reports no synonyms for a spelling that has no value itself, so tools show a
    /// retention that comes from `log.retention.hours` as a default.
    fn reported_synonyms(&self, name: &'static str) -> Vec<Synonym> {
        if self.value(name).is_none() {
            return Vec::new();
        }
        self.synonyms(name).collect()
    }

    /// What the layers hold for a broker setting and its weaker spellings, strongest first.
    fn synonyms(&self, name: &'static str) -> impl Iterator<Item = Synonym> {
        let given = self.given().map(|(source, layer)| (source, Some(layer)));
        let layers = given.into_iter().chain([(Source::Default, None)]);
        layers.flat_map(move |(source, layer)| {
            let names = spellings(name).skip_while(move |stronger| *stronger != name);
            names.filter_map(move |name| {
                let text = match layer {
                    Some(layer) => layer.get(name)?,
                    None => BROKER[name].default?,
                };
                synonym(&BROKER[name], text, source)
            })
        })
    }
}

/// Only the names, since some values are secrets.
impl fmt::Debug for Layers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.given().map(|(source, layer)| (source, layer.keys()));
        formatter.debug_map().entries(names).finish()
    }
}

/// The settings of one topic or group, over those of the broker.
pub struct Resource<'a> {
    pub table: &'static Table,
    pub source: Source,
    pub overrides: &'a Overrides,
    pub broker: &'a Layers,
}

impl Resource<'_> {
    /// The value that applies, in the setting's own unit.
    pub fn value(&self, name: &str) -> Option<String> {
        let setting = &self.table[name];
        let inherited = || self.broker.synonyms(setting.broker_name?).next();
        match self.own(setting).or_else(inherited) {
            Some(strongest) => Some(in_milliseconds(strongest)),
            None => setting.default.map(str::to_owned),
        }
    }

    /// Describes every setting, those left at their defaults too.
    pub fn describe(&self) -> Vec<Description> {
        let shown =
            |setting: &&Setting| !setting.hidden || self.overrides.contains_key(setting.name);
        let describe = |setting: &Setting| {
            let mut synonyms = Vec::from_iter(self.own(setting));
            match (setting.broker_name, setting.default) {
                (Some(name), _) => synonyms.extend(self.broker.reported_synonyms(name)),
                // Kafka lists a setting's own default for groups, and not for topics.
                (None, Some(default)) if self.source == Source::Group => {
                    synonyms.extend(synonym(setting, default, Source::Default));
                }
                (None, _) => {}
            }
            Description::new(setting, self.value(setting.name), synonyms)
        };
        self.table.iter().filter(shown).map(describe).collect()
    }

    fn own(&self, setting: &Setting) -> Option<Synonym> {
        synonym(setting, self.overrides.get(setting.name)?, self.source)
    }
}

/// The names that mean the same as a broker setting, itself included, strongest first.
pub fn spellings(name: &'static str) -> impl Iterator<Item = &'static str> {
    let has_name = |family: &&[(&str, i64)]| family.iter().any(|&(member, _)| member == name);
    let family = SPELLINGS.iter().copied().find(has_name);
    let members = family.into_iter().flatten().map(|&(member, _)| member);
    members.chain(family.is_none().then_some(name))
}

fn synonym(setting: &Setting, text: &str, source: Source) -> Option<Synonym> {
    Some(Synonym {
        name: setting.name.into(),
        value: setting.canonical(text).ok()?,
        source,
    })
}

/// Converts hours and minutes, keeping -1 for "no limit". Other values pass unchanged.
fn in_milliseconds(Synonym { name, value, .. }: Synonym) -> String {
    let mut units = SPELLINGS.iter().copied().flatten();
    match (
        units.find(|(known, _)| *known == name),
        value.parse::<i64>(),
    ) {
        (Some(&(_, unit)), Ok(count)) => count.saturating_mul(unit).max(-1).to_string(),
        _ => value,
    }
}
