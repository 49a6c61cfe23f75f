//! The macros in which settings are declared, and the table that finds them by name.
//!
//! A row reads `"name": Kind = default, refinement(..), ..`, where each refinement is a
//! method of [`Setting`]. The comment above a row is the documentation that users see.

use indexmap::IndexMap;

use super::setting::{Effect, Setting};
use crate::model::{ErrorCode, Refusal, excerpt};

macro_rules! row {
    ($documentation:expr, $name:literal: $kind:ident $(= $default:literal)?
        $(, $refine:ident $(($($argument:expr),*))?)*
    ) => {
        $crate::config::setting::Setting::new($name, $crate::config::Kind::$kind, $documentation)
            $(.by_default(concat!($default)))?
            $(.$refine($($($argument),*)?))*
    };
}

/// Settings that work, but fill no field of their own.
macro_rules! rows {
    ($(
        $(#[doc = $documentation:literal])+
        $name:literal: $kind:ident $(= $default:literal)?
        $(, $refine:ident $(($($argument:expr),*))?)*;
    )*) => {
        &[$(row!(
            concat!($($documentation),+),
            $name: $kind $(= $default)? $(, $refine $(($($argument),*))?)*
        )),*]
    };
}

/// Settings that do nothing here, in groups that share an [`Effect`] and a reason.
macro_rules! inert_rows {
    ($(
        $effect:ident $reason:tt {$(
            $name:literal: $kind:ident $(= $default:literal)?
            $(, $refine:ident $(($($argument:expr),*))?)*;
        )*}
    )*) => {
        &[$($(
            row!($reason, $name: $kind $(= $default)? $(, $refine $(($($argument),*))?)*)
                .with_effect($crate::config::setting::Effect::$effect),
        )*)*]
    };
}

/// Declares a struct with a field for each row, its `ROWS`, and `read`, which fills it.
/// The fields after `with` are not one setting's, and are passed to `read`.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct $config:ident {$(
            $(#[doc = $documentation:literal])+
            $name:literal: $kind:ident $(= $default:literal)?
            $(, $refine:ident $(($($argument:expr),*))?)*
                => $field:ident: $type:ty;
        )*}
        $(with {$($(#[$other_attribute:meta])* $visibility:vis $other:ident: $other_type:ty,)*})?
    ) => {
        $(#[$attribute])*
        pub struct $config {
            $($(#[doc = $documentation])+ pub $field: $type,)*
            $($($(#[$other_attribute])* $visibility $other: $other_type,)*)?
        }

        impl $config {
            const ROWS: &[$crate::config::setting::Setting] = rows! {$(
                $(#[doc = $documentation])+
                $name: $kind $(= $default)? $(, $refine $(($($argument),*))?)*;
            )*};

            /// Fills each field from the canonical text that `value` has for its setting.
            fn read(
                value: impl Fn(&'static str) -> Option<String>,
                $($($other: $other_type,)*)?
            ) -> Self {
                use $crate::config::setting::Field;
                Self {
                    $($field: Field::from_canonical(&value($name).unwrap_or_default()),)*
                    $($($other,)*)?
                }
            }
        }
    };
}

/// Every setting of one kind of resource.
pub struct Table {
    /// "broker", "topic" or "group".
    resource: &'static str,
    by_name: IndexMap<&'static str, Setting>,
}

impl Table {
    pub fn new(resource: &'static str, rows: impl IntoIterator<Item = Setting>) -> Self {
        let mut by_name = IndexMap::new();
        for row in rows {
            let earlier = by_name.insert(row.name, row);
            assert!(earlier.is_none(), "{} has two rows", row.name);
        }
        Self { resource, by_name }
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.by_name.get(name)
    }

    /// The settings in the order of their rows.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.by_name.values()
    }

    /// The known name that is fewest edits away from `name`.
    pub fn nearest(&self, name: &str) -> &'static str {
        let name = excerpt(name);
        let names = self.by_name.keys().copied();
        names
            .min_by_key(|known| strsim::levenshtein(name, known))
            .expect("no table is empty")
    }

    /// The setting that a client named.
    pub fn find(&self, name: &str) -> Result<&Setting, Refusal> {
        self.get(name).ok_or_else(|| {
            let name = excerpt(name).escape_debug();
            invalid_config(format!("Unknown {} config name: {name}", self.resource))
        })
    }

    /// Checks a name and a value that a client sent.
    pub fn check(&self, name: &str, text: &str) -> Result<(), Refusal> {
        let setting = self.find(name)?;
        setting.canonical(text).map_err(invalid_config)?;
        if setting.effect == Effect::Refused && setting.is_changed_by(text) {
            let reason = setting.documentation;
            return Err(invalid_config(format!("Cannot set {name}. {reason}")));
        }
        Ok(())
    }
}

impl std::ops::Index<&str> for Table {
    type Output = Setting;

    /// The row of a name that the code itself spells.
    fn index(&self, name: &str) -> &Setting {
        &self.by_name[name]
    }
}

pub fn invalid_config(message: impl ToString) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message.to_string())
}
