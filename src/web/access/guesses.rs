//! Rations wrong passwords by the address that they come from. Time is an argument.
//!
//! No user is ever locked out, so a guesser cannot keep anyone at another address from logging in.
//!
//! # Limits
//! An address may fail [`BURST`] times at once, and then once every [`INTERVAL`]. Beyond
//! [`ADDRESSES_MAX`] addresses that have failed lately, all others share one ration.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(6);
const ADDRESSES_MAX: usize = 4096;

#[derive(Default)]
pub struct Guesses {
    /// When each source has its whole ration again. `None` stands for those that found no room.
    forgiven: HashMap<Option<IpAddr>, Instant>,
}

impl Guesses {
    /// How long `address` must wait before it may try again.
    pub fn wait(&self, address: IpAddr, now: Instant) -> Option<Duration> {
        let debt = (self.forgiven.get(&self.source(address))?).saturating_duration_since(now);
        Some(debt.saturating_sub(INTERVAL * (BURST - 1))).filter(|wait| !wait.is_zero())
    }

    pub fn count_failure(&mut self, address: IpAddr, now: Instant) {
        self.forgiven.retain(|_, forgiven| *forgiven > now);
        *self.forgiven.entry(self.source(address)).or_insert(now) += INTERVAL;
    }

    fn source(&self, address: IpAddr) -> Option<IpAddr> {
        let source = Some(match address {
            // One machine usually has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        });
        let has_room = self.forgiven.len() < ADDRESSES_MAX || self.forgiven.contains_key(&source);
        source.filter(|_| has_room)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn an_address_gets_a_burst_of_guesses_and_then_one_at_a_time() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        let [guesser, neighbour, other] =
            ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"].map(|text| text.parse().unwrap());
        for _ in 0..BURST {
            assert_eq!(guesses.wait(guesser, now), None);
            guesses.count_failure(guesser, now);
        }
        assert_eq!(guesses.wait(guesser, now), Some(INTERVAL));
        assert_eq!(guesses.wait(neighbour, now), Some(INTERVAL));
        assert_eq!(guesses.wait(other, now), None);

        let later = now + INTERVAL;
        assert_eq!(guesses.wait(guesser, later), None);
        guesses.count_failure(guesser, later);
        assert_eq!(guesses.wait(guesser, later), Some(INTERVAL));
    }

    #[test]
    fn addresses_beyond_the_table_share_one_ration() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        let address = |number| IpAddr::from(Ipv4Addr::from_bits(number));
        let failed = |number| (Some(address(number)), now + INTERVAL);
        (guesses.forgiven).extend((0..ADDRESSES_MAX as u32).map(failed));
        for newcomer in 0..BURST {
            guesses.count_failure(address(u32::MAX - newcomer), now);
        }
        assert_eq!(guesses.forgiven.len(), ADDRESSES_MAX + 1);
        assert_eq!(guesses.wait(address(1 << 20), now), Some(INTERVAL));
    }
}
