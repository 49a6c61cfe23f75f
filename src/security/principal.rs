//! The name under which a client acts.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const USER: &str = "User:";

/// Written as in Kafka: `User:alice`. The name may be any text that a client or a certificate
/// gave, so log it with `{:?}`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER}{name}").into())
    }

    /// A client that has not authenticated, on a listener that does not ask it to.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// With its type: `User:alice`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without its type: `alice`.
    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
