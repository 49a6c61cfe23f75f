//! The value of `max.connections.per.ip.overrides`.

use super::setting::{Field, items};

/// Hosts, each with the most connections that it may have.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressLimits(pub Vec<(String, usize)>);

impl AddressLimits {
    fn parse(text: &str) -> Option<Self> {
        let limit = |item: &str| {
            let (host, count) = item.rsplit_once(':')?;
            let host = host.trim().trim_matches(['[', ']']);
            Some((host.to_owned(), count.trim().parse().ok()?)).filter(|_| !host.is_empty())
        };
        items(text).map(limit).collect::<Option<_>>().map(Self)
    }

    pub(super) fn is_valid(text: &str) -> bool {
        Self::parse(text).is_some()
    }
}

impl Field for AddressLimits {
    fn from_canonical(text: &str) -> Self {
        Self::parse(text).expect("the row checks it")
    }
}
