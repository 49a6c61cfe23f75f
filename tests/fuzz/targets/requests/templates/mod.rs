//! For each request, how to make one that the broker would accept.
//!
//! A template need only fill the arrays and name what exists. Edits reach every other field.

mod cluster;
mod groups;
mod records;
mod topics;
mod transactions;

use std::any::Any;
use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{StrBytes, VersionRange};

use super::actor::Actor;
use super::fields::Field;
use super::janitor::TOPICS;
use crate::targets::Input;

/// The type of resource that a broker's settings have.
pub const BROKER: i8 = 4;

const MAY_WAIT: bool = true;
const TIMEOUT_MS: i32 = 30_000;

pub trait Response: Any + Debug {}

impl<R: Any + Debug> Response for R {}

pub struct Template {
    pub key: i16,
    pub versions: VersionRange,
    /// Whether some values of its fields have it wait, or go unanswered.
    pub may_wait: bool,
    pub fields: fn(&Actor, Cue) -> Vec<Field>,
    pub decode: fn(Bytes, i16) -> Box<dyn Response>,
}

impl Template {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let subjects = [
            records::TEMPLATES,
            groups::TEMPLATES,
            transactions::TEMPLATES,
            topics::TEMPLATES,
            cluster::TEMPLATES,
        ];
        subjects.into_iter().flatten()
    }

    pub fn of(key: i16) -> Option<&'static Self> {
        Self::all().find(|template| template.key == key)
    }
}

/// What a step chooses before its edits. All zeros give the plainest request, in the newest version.
#[derive(Clone, Copy)]
pub struct Cue {
    pub version: i16,
    pub actor: usize,
    pub topic: usize,
    /// How many partitions or other items the request names.
    width: i32,
    /// Whether it names them all twice.
    repeats: bool,
    /// Each template gives these a meaning of its own.
    choices: [u8; 2],
}

impl Cue {
    pub fn read(step: &mut Input, versions: &VersionRange) -> Self {
        let (age, shape) = (step.byte(), usize::from(step.byte()));
        Self {
            version: (versions.max - i16::from(age % 32)).max(versions.min),
            actor: shape & 1,
            topic: shape >> 1 & 1,
            repeats: shape >> 2 & 1 == 1,
            width: [1, 2, 0, 3, 1, 2, 1, 40][shape >> 3 & 7],
            choices: [step.byte(), step.byte()],
        }
    }

    pub fn option(self, bit: u8) -> bool {
        self.choices[0] >> bit & 1 == 1
    }

    fn pick<T: Clone>(self, choices: &[T]) -> T {
        Input(&self.choices[1..]).pick(choices)
    }

    fn topic_name(self) -> TopicName {
        text(TOPICS[self.topic].0)
    }

    fn each<T>(self, item: impl FnMut(i32) -> T) -> Vec<T> {
        (0..self.width).map(item).collect()
    }

    fn indexes(self) -> Vec<i32> {
        self.each(|index| index)
    }

    fn list<T: Clone>(self, item: T) -> Vec<T> {
        vec![item; 1 + usize::from(self.repeats)]
    }

    /// A list where null stands for everything.
    fn list_or_all<T: Clone>(self, item: T) -> Option<Vec<T>> {
        (!self.option(7)).then(|| self.list(item))
    }

    /// For a field that the encoder refuses in older versions.
    fn since<T: Default>(self, version: i16, value: T) -> T {
        if self.version >= version {
            value
        } else {
            T::default()
        }
    }

    fn before<T: Default>(self, version: i16, value: T) -> T {
        if self.version < version {
            value
        } else {
            T::default()
        }
    }
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

/// A message with these fields and the defaults of the others. Its struct allows no literal.
macro_rules! message {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $($kind)::+::default();
        $(message.$field = $value;)*
        message
    }};
}
pub(super) use message;

macro_rules! template {
    ($request:ident, $make:expr) => {
        template!($request, $make, false)
    };
    ($request:ident, $make:expr, $may_wait:expr) => {
        Template {
            key: <$request as kafka_protocol::protocol::Request>::KEY,
            versions: <$request as kafka_protocol::protocol::Message>::VERSIONS,
            may_wait: $may_wait,
            fields: |actor, cue| {
                let make: fn(&Actor, Cue) -> $request = $make;
                $crate::targets::requests::fields::of(&make(actor, cue), cue.version)
            },
            decode: |frame, version| {
                Box::new($crate::targets::requests::connection::decode::<$request>(
                    frame, version,
                ))
            },
        }
    };
}
use template;
