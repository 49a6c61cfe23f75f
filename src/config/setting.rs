//! One setting: its name, type, default and range, and how its text becomes a value.

use std::fmt;

use indexmap::IndexSet;

use crate::model::excerpt;

/// Kafka's longest value, which is also the longest that old protocol versions can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

/// A setting's type. The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

/// What giving a setting does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It does what it does in Kafka.
    Works,
    /// It tunes something that does not exist here, and nobody would miss its effect.
    Silent,
    /// It has no effect, which the start says once unless the value is the default.
    Noticed,
    /// Ignoring it would cost safety or security, so only the default is accepted.
    Refused,
}

/// Which texts a setting, or each item of a list, may hold.
#[derive(Clone, Copy, Debug)]
enum Choice {
    Any,
    OneOf(&'static [&'static str]),
    Matching(fn(&str) -> bool, &'static str),
}

/// A row of a settings table.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// What it does or, if nothing, why.
    pub documentation: &'static str,
    pub effect: Effect,
    /// A broker setting that may change while the broker runs.
    pub live: bool,
    /// Described only once it is set, as Kafka does with its internal settings.
    pub hidden: bool,
    /// The broker setting that applies to a topic without this one.
    pub broker_name: Option<&'static str>,
    minimum: i64,
    maximum: i64,
    choice: Choice,
}

/// A value that its setting does not allow, in the words that Kafka's users know.
#[derive(Debug, thiserror::Error)]
#[error("Invalid value {} for configuration {name}: {demand}", excerpt(.value).escape_debug())]
pub struct InvalidValue {
    name: &'static str,
    value: String,
    demand: String,
}

impl Setting {
    pub const fn new(name: &'static str, kind: Kind, documentation: &'static str) -> Self {
        let (minimum, maximum) = match kind {
            Kind::Short => (i16::MIN as i64, i16::MAX as i64),
            Kind::Int => (i32::MIN as i64, i32::MAX as i64),
            _ => (i64::MIN, i64::MAX),
        };
        Self {
            name,
            kind,
            default: None,
            documentation: documentation.trim_ascii(),
            effect: Effect::Works,
            live: false,
            hidden: false,
            broker_name: None,
            minimum,
            maximum,
            choice: Choice::Any,
        }
    }

    pub const fn by_default(mut self, text: &'static str) -> Self {
        self.default = Some(text);
        self
    }

    pub const fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self
    }

    pub const fn live(mut self) -> Self {
        self.live = true;
        self
    }

    pub const fn hidden(mut self) -> Self {
        self.hidden = true;
        self
    }

    pub const fn inherits(mut self, broker_name: &'static str) -> Self {
        self.broker_name = Some(broker_name);
        self
    }

    pub const fn at_least(self, minimum: i64) -> Self {
        self.between(minimum, self.maximum)
    }

    pub const fn between(mut self, minimum: i64, maximum: i64) -> Self {
        (self.minimum, self.maximum) = (minimum, maximum);
        self
    }

    pub const fn one_of(mut self, choices: &'static [&'static str]) -> Self {
        self.choice = Choice::OneOf(choices);
        self
    }

    /// Allows the texts that pass `check`, which `words` describe.
    pub const fn matching(mut self, check: fn(&str) -> bool, words: &'static str) -> Self {
        self.choice = Choice::Matching(check, words);
        self
    }

    /// Checks `text` and spells it as Kafka would print the value.
    pub fn canonical(&self, text: &str) -> Result<String, InvalidValue> {
        let fits = text.len() <= VALUE_BYTES_MAX;
        let value = fits.then(|| self.parse(text.trim())).flatten();
        value.ok_or_else(|| InvalidValue {
            name: self.name,
            value: match self.kind {
                Kind::Password => "(hidden)".to_owned(),
                _ => text.to_owned(),
            },
            demand: match fits {
                true => self.demand(text.trim()),
                false => format!("Value must be at most {VALUE_BYTES_MAX} bytes long"),
            },
        })
    }

    /// Whether `text` asks for something other than the default.
    pub fn is_changed_by(&self, text: &str) -> bool {
        self.canonical(text).ok().as_deref() != Some(self.default.unwrap_or_default())
    }

    /// The type and range in words, to follow "must be".
    pub fn allowed(&self) -> impl fmt::Display {
        let number = |formatter: &mut fmt::Formatter<'_>, noun| match (self.minimum, self.maximum) {
            (i64::MIN, i64::MAX) => write!(formatter, "{noun}"),
            (minimum, i64::MAX) => write!(formatter, "{noun}, at least {minimum}"),
            (minimum, maximum) => write!(formatter, "{noun} from {minimum} to {maximum}"),
        };
        fmt::from_fn(move |formatter| match (self.choice, self.kind) {
            (Choice::Matching(_, words), _) => formatter.write_str(words),
            (Choice::OneOf(all), Kind::List) => write!(formatter, "a list of: {}", all.join(", ")),
            (Choice::OneOf(all), _) => write!(formatter, "one of: {}", all.join(", ")),
            (_, Kind::Boolean) => formatter.write_str("true or false"),
            (_, Kind::Short | Kind::Int | Kind::Long) => number(formatter, "a whole number"),
            (_, Kind::Double) => number(formatter, "a number"),
            (_, Kind::List) => formatter.write_str("a list with a comma between items"),
            (_, Kind::String | Kind::Class | Kind::Password) => formatter.write_str("text"),
        })
    }

    /// The bound that a refused text breaks or, if it is not even of the type, the whole range.
    fn demand(&self, text: &str) -> String {
        let Self {
            minimum, maximum, ..
        } = *self;
        match (self.choice, text.parse::<f64>()) {
            (Choice::OneOf(all), _) => format!("String must be one of: {}", all.join(", ")),
            (Choice::Any, Ok(number)) if number < minimum as f64 => {
                format!("Value must be at least {minimum}")
            }
            (Choice::Any, Ok(number)) if number > maximum as f64 => {
                format!("Value must be no more than {maximum}")
            }
            _ => format!("Value must be {}", self.allowed()),
        }
    }

    fn parse(&self, text: &str) -> Option<String> {
        let value = match self.kind {
            Kind::Boolean => text.to_ascii_lowercase().parse::<bool>().ok()?.to_string(),
            Kind::Short | Kind::Int | Kind::Long => {
                let in_range = |number: &i64| (self.minimum..=self.maximum).contains(number);
                text.parse().ok().filter(in_range)?.to_string()
            }
            Kind::Double => {
                let unbounded = self.maximum == i64::MAX;
                let in_range = |&number: &f64| {
                    number >= self.minimum as f64 && (unbounded || number <= self.maximum as f64)
                };
                as_java_prints(text.parse().ok().filter(in_range)?)
            }
            Kind::List => {
                let allowed = items(text).all(|item| !item.is_empty() && self.allows(item));
                return allowed.then(|| joined(items(text)));
            }
            Kind::String | Kind::Class | Kind::Password => text.to_owned(),
        };
        self.allows(&value).then_some(value)
    }

    fn allows(&self, text: &str) -> bool {
        match self.choice {
            Choice::Any => true,
            Choice::OneOf(choices) => choices.contains(&text),
            Choice::Matching(check, _) => check(text),
        }
    }
}

/// The items of a list setting. An empty text has none.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let list = Some(list.trim()).filter(|list| !list.is_empty());
    list.into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
}

/// The list of these items, each once.
pub fn joined<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let distinct: IndexSet<&str> = items.collect();
    Vec::from_iter(distinct).join(",")
}

/// Tools compare these texts, so `0.0001` must read `1.0E-4` as it does from Kafka.
fn as_java_prints(number: f64) -> String {
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let scientific = format!("{number:E}");
    match scientific.contains('.') {
        true => scientific,
        false => scientific.replace('E', ".0E"),
    }
}

/// The type of a struct field that a setting fills.
pub trait Field {
    /// Converts a text that [`Setting::canonical`] gave. An unset setting is an empty text.
    fn from_canonical(text: &str) -> Self;
}

macro_rules! parsed_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn from_canonical(text: &str) -> Self {
                text.parse().expect("a row's range fits its field")
            }
        }
    )*};
}

/// A limit is `None` when it is unset or negative.
macro_rules! limit_fields {
    ($($type:ty),*) => {$(
        impl Field for Option<$type> {
            fn from_canonical(text: &str) -> Self {
                text.parse().ok().filter(|_| !text.starts_with('-'))
            }
        }
    )*};
}

parsed_fields!(bool, i16, i32, i64, u64, usize, f64);
limit_fields!(i64, u64, usize);

impl Field for Option<String> {
    fn from_canonical(text: &str) -> Self {
        (!text.is_empty()).then(|| text.to_owned())
    }
}

impl Field for Vec<String> {
    fn from_canonical(text: &str) -> Self {
        items(text).map(str::to_owned).collect()
    }
}
