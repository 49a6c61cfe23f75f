//! The kinds of step at which a node can be made to crash.

use std::collections::{BTreeMap, BTreeSet};

macro_rules! steps {
    ($($(#[$doc:meta])* $step:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Step {
            $($(#[$doc])* $step,)*
        }

        impl Step {
            pub const ALL: &[Self] = &[$(Self::$step,)*];
        }
    };
}

steps! {
    // Of the active controller, between deciding and committing.
    RegisteringBroker,
    FencingBroker,
    UnfencingBroker,
    HandingOver,
    AlteringInSync,
    Reassigning,
    Electing,
    IssuingProducerIds,

    // Of a broker.
    Recovering,
    Stopping,
    TakingLead,
    RemovingReplica,
    Appending,
    Acknowledging,
    ProposingInSync,
    Copying,
    Truncating,
    /// A follower is emptied, since retention has overtaken it.
    StartingAnew,
    Expiring,
    Compacting,
    SwappingSegments,

    // Of its coordinators.
    LoadingCoordinator,
    InitializingProducer,
    AddingPartition,
    Verifying,
    DecidingTransaction,
    TimingOut,
    SendingMarker,
    WritingMarker,
    FinishingTransaction,
    CommittingOffset,
    CommittingOffsetInTransaction,
}

#[derive(Default)]
pub struct Traps {
    armed: BTreeSet<Step>,
    /// How many crashes each kind of step has met.
    pub sprung: BTreeMap<Step, usize>,
}

impl Traps {
    /// The next node to take such a step crashes.
    pub fn arm(&mut self, step: Step) {
        self.armed.insert(step);
    }

    pub fn disarm(&mut self) {
        self.armed.clear();
    }

    /// Whether the node that is taking this step must crash.
    pub fn springs_at(&mut self, step: Step) -> bool {
        let springs = self.armed.remove(&step);
        if springs {
            *self.sprung.entry(step).or_default() += 1;
        }
        springs
    }
}
