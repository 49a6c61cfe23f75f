//! Access control lists, which decide as Kafka's StandardAuthorizer does.
//!
//! An [`Acl`] allows or denies one operation, on the resources that a pattern names, to a
//! principal on some hosts. [`Acls`] is the cluster's set of them, and a [`Subject`] is a client
//! as they see it.

/// Declares an enum whose variants have Kafka's numbers.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub const VALUES: &[Self] = &[$(Self::$variant),*];

            pub fn from_wire(code: i8) -> Result<Self, $crate::model::Refusal> {
                let known = Self::VALUES.iter().find(|value| **value as i8 == code);
                known.copied().ok_or_else(|| {
                    let message = format!("Invalid {} {code}", stringify!($name));
                    $crate::model::Refusal::new($crate::model::ErrorCode::InvalidRequest, message)
                })
            }
        }
    };
}

mod decision;
mod entry;
mod filter;
mod operation;
mod resource;
mod set;
#[cfg(test)]
mod tests;

pub use decision::Subject;
pub use entry::{Acl, PatternType, Permission};
pub use filter::{Filter, PatternFilter};
pub use operation::{Operation, Operations};
pub use resource::{Denied, Resource, ResourceType};
pub use set::{Acls, Pattern};
