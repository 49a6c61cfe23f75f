//! Keeps connections that have not named this cluster from filling the controller listener.
//!
//! Past a limit, the oldest stranger is closed and not the newest. A node names the cluster with
//! its first call, so it gets in even from an address that others have filled.

use std::collections::VecDeque;
use std::net::IpAddr;

use tokio::sync::oneshot;

const PER_ADDRESS_MAX: usize = 64;
const STRANGERS_MAX: usize = 512;

/// Resolves when its stranger must leave. Closing it says that the peer is no stranger.
pub type Dismissal = oneshot::Receiver<()>;

/// Oldest first.
#[derive(Default)]
pub struct Strangers(VecDeque<(IpAddr, oneshot::Sender<()>)>);

impl Strangers {
    pub fn admit(&mut self, address: IpAddr) -> Dismissal {
        self.0.retain(|(_, stranger)| !stranger.is_closed());
        let is_neighbour = |(other, _): &(IpAddr, _)| *other == address;
        let oldest = match self.0.iter().filter(|it| is_neighbour(it)).count() {
            PER_ADDRESS_MAX.. => self.0.iter().position(is_neighbour),
            _ => (self.0.len() >= STRANGERS_MAX).then_some(0),
        };
        if let Some((_, stranger)) = oldest.and_then(|index| self.0.remove(index)) {
            stranger.send(()).ok();
        }
        let (stranger, dismissal) = oneshot::channel();
        self.0.push_back((address, stranger));
        dismissal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dismissed(all: &mut [Dismissal]) -> Vec<usize> {
        let numbers = 0..all.len();
        numbers.filter(|&at| all[at].try_recv().is_ok()).collect()
    }

    #[test]
    fn an_address_over_its_limit_loses_its_own_oldest_stranger() {
        let mut strangers = Strangers::default();
        let mut all = vec![strangers.admit([10, 0, 0, 1].into())];
        all.extend((0..=PER_ADDRESS_MAX).map(|_| strangers.admit([10, 0, 0, 2].into())));
        assert_eq!(dismissed(&mut all), [1]);
    }

    #[test]
    fn many_addresses_lose_the_oldest_that_has_not_named_the_cluster() {
        let mut strangers = Strangers::default();
        let mut admit = |number: usize| strangers.admit((number as u32).to_be_bytes().into());
        let mut all = Vec::from_iter((0..STRANGERS_MAX).map(&mut admit));
        all[0].close();
        all.extend([1_000, 1_001].map(admit));
        assert_eq!(dismissed(&mut all), [1]);
    }
}
