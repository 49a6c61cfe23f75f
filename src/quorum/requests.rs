//! The table of the controller's requests, by whose names any node can send them.

use bytes::Bytes;

use super::calls::{decode, encode};
use crate::controller::{self, Draft, Request};
use crate::model::{ErrorCode, Refusal};

/// A request that has a row in the table.
pub trait Named: Request {
    const NAME: &'static str;
}

macro_rules! requests {
    ($($name:ident,)*) => {
        $(impl Named for controller::$name {
            const NAME: &'static str = stringify!($name);
        })*

        /// Decides an encoded request, and encodes its reply or refusal.
        pub fn decide(name: &str, request: &[u8], draft: &mut Draft) -> Bytes {
            match name {
                $(stringify!($name) => decide_as::<controller::$name>(request, draft),)*
                _ => encode(&Err::<(), _>(unreadable(name))),
            }
        }
    };
}

requests! {
    AllocateProducerIds,
    AlterConfigs,
    AlterInSync,
    AlterQuotas,
    AlterScramUsers,
    CreateAcls,
    CreatePartitions,
    CreateTopics,
    DeleteAcls,
    DeleteTopics,
    ElectLeaders,
    FenceBroker,
    ForfeitReplicas,
    Reassign,
    Rebalance,
    RegisterBroker,
    ShutDownBroker,
    UnfenceBroker,
    UnregisterBroker,
}

fn decide_as<R: Named>(request: &[u8], draft: &mut Draft) -> Bytes {
    let request = decode::<R>(request).map_err(|_| unreadable(R::NAME));
    encode(&request.and_then(|request| draft.decide(request)))
}

fn unreadable(name: &str) -> Refusal {
    let message = format!("The active controller cannot read the request {name:?}.");
    Refusal::new(ErrorCode::UnsupportedVersion, message)
}
