//! A change to a listener's TLS or SASL, by either request that alters settings.
//!
//! The stores are read before the change is stored, so that one that cannot be used is refused
//! with its cause. They are read again afterwards, since setting `ssl.keystore.location` to the
//! value that it has is Kafka's way to say that the file is new.

use std::collections::BTreeSet;

use super::outcomes::invalid;
use crate::config::{ListenerKey, Overrides, Scope};
use crate::controller::{AlterConfigs, Alteration};
use crate::model::{Refusal, excerpt};
use crate::runtime;
use crate::shard::{Shard, View};

/// The listeners whose security a request changes.
#[derive(Default)]
pub struct Reload(BTreeSet<String>);

impl Reload {
    /// Turns an alteration of this broker that would not work into a refusal.
    pub async fn prepare(shard: &Shard, request: &mut AlterConfigs) -> Self {
        let (view, replace) = (shard.view(), request.replace);
        let is_own =
            |it: &&mut Alteration| it.resource.scope(view.config.node_id) == Ok(Scope::ThisBroker);
        // The controller refuses a resource that is named twice.
        let Some(alteration) = request.alterations.iter_mut().find(is_own) else {
            return Self::default();
        };
        match try_out(shard, &view, alteration, replace).await {
            Ok(listeners) if !request.validate_only => Self(listeners),
            Ok(_) => Self::default(),
            Err(refusal) => {
                alteration.edits = Err(refusal);
                Self::default()
            }
        }
    }

    /// After the controller's reply.
    pub async fn finish(self, shard: &Shard) {
        if !self.0.is_empty() {
            let guards = shard.node().guards.clone();
            let reload = move || guards.reload(|listener| self.0.contains(listener));
            runtime::remote(blocking::unblock(reload)).await;
        }
    }
}

async fn try_out(
    shard: &Shard,
    View { image, config, .. }: &View,
    alteration: &Alteration,
    replace: bool,
) -> Result<BTreeSet<String>, Refusal> {
    let edits = alteration.edits.as_ref().map_err(Refusal::clone)?;
    let current = image.broker_overrides(Some(config.node_id));
    let dropped = current.keys().filter(|_| replace);
    let names = edits.iter().map(|edit| &edit.name).chain(dropped);
    let keys = names.filter_map(|name| ListenerKey::parse(name).filter(ListenerKey::secures));
    let listeners = BTreeSet::from_iter(keys.map(|key| key.listener));
    if listeners.is_empty() {
        return Ok(listeners);
    }
    let none = Overrides::new();
    let next = Scope::ThisBroker.edit(config, if replace { &none } else { current }, edits)?;
    let mut set = next.keys().filter_map(|name| ListenerKey::parse(name));
    if let Some(key) = set.find(|key| key.secures() && !config.knows_listener(&key.listener)) {
        return Err(invalid(format!(
            "There is no listener {:?}",
            excerpt(&key.listener)
        )));
    }
    let (guards, candidate) = (
        shard.node().guards.clone(),
        config.with_dynamic(&none, &next),
    );
    let check = move || {
        let checked = guards.check(&candidate, |listener| listeners.contains(listener));
        checked.map(|()| listeners)
    };
    (runtime::remote(blocking::unblock(check)).await).map_err(|error| invalid(error.to_string()))
}
