use std::time::{Duration, Instant};

use super::Direction::{Fetch, Produce};
use super::meters::METERS_MAX;
use super::*;

const SECOND: Duration = Duration::from_secs(1);
const WINDOWS: Windows = Windows {
    count: 11,
    length: SECOND,
};
const RATE: usize = 1000;
const BURST: usize = 10 * RATE;

/// `*` is the default, and an empty text no part at all.
fn entity(user: &str, client_id: &str) -> Entity {
    let part = |name: &str| match name {
        "" => None,
        "*" => Some(Name::Default),
        _ => Some(Name::Exact(name.into())),
    };
    Entity {
        user: part(user),
        client_id: part(client_id),
    }
}

/// One quota of [`RATE`] each way, and its meters.
struct Fixture {
    quotas: Quotas,
    meters: Meters,
    now: Instant,
}

impl Fixture {
    fn new(user: &str, client_id: &str) -> Self {
        let mut quotas = Quotas::default();
        quotas.set(&entity(user, client_id), [Some(RATE as u64); 2]);
        Self {
            quotas,
            meters: Meters::default(),
            now: Instant::now(),
        }
    }

    fn allowance(&self, client: (&str, &str), direction: Direction) -> Allowance {
        let found = self
            .meters
            .allowance(&self.quotas, client, direction, WINDOWS, self.now);
        found.expect("a quota binds it")
    }

    /// Whether what one client produces counts against the other.
    fn share(&self, first: (&str, &str), second: (&str, &str)) -> bool {
        self.allowance(first, Produce).spend(2 * BURST, self.now);
        !self.allowance(second, Produce).spend(0, self.now).is_zero()
    }
}

#[test]
fn the_most_particular_quota_binds_with_the_user_counting_first() {
    let order = [
        ("alice", "app"),
        ("alice", "*"),
        ("alice", ""),
        ("*", "app"),
        ("*", "*"),
        ("*", ""),
        ("", "app"),
        ("", "*"),
    ];
    let order = order.map(|(user, client_id)| entity(user, client_id));
    let mut quotas = Quotas::default();
    order
        .iter()
        .for_each(|entity| quotas.set(entity, [Some(1), None]));
    assert_eq!(quotas.find("alice", "app", Fetch), None);
    for entity in order {
        assert_eq!(
            quotas.find("alice", "app", Produce),
            Some((entity.clone(), 1))
        );
        quotas.set(&entity, Rates::default());
    }
    assert!(quotas.is_empty());
}

#[test]
fn clients_share_a_quota_if_they_agree_in_the_parts_that_it_names() {
    assert!(Fixture::new("alice", "").share(("alice", "a"), ("alice", "b")));
    assert!(Fixture::new("", "*").share(("alice", "a"), ("bob", "a")));
    assert!(!Fixture::new("", "*").share(("alice", "a"), ("alice", "b")));
    assert!(!Fixture::new("*", "").share(("alice", "a"), ("bob", "a")));
    assert!(!Fixture::new("*", "a").share(("alice", "a"), ("bob", "a")));
}

#[test]
fn a_burst_is_free_and_more_costs_its_time_at_the_rate() {
    let fixture = Fixture::new("", "*");
    let (allowance, now) = (fixture.allowance(("", ""), Produce), fixture.now);
    assert_eq!(allowance.spend(BURST, now), Duration::ZERO);
    assert_eq!(allowance.spend(3 * RATE, now), 3 * SECOND);
    assert_eq!(
        fixture.allowance(("", ""), Fetch).spend(1, now),
        Duration::ZERO
    );
    assert_eq!(allowance.spend(BURST, now + 11 * SECOND), Duration::ZERO);
}

#[test]
fn a_client_that_sends_whenever_it_may_gets_about_its_rate() {
    let fixture = Fixture::new("", "*");
    for size in [RATE / 100, RATE / 2] {
        let allowance = fixture.allowance(("", &size.to_string()), Produce);
        let (mut elapsed, mut sent) = (Duration::ZERO, 0);
        while elapsed < 600 * SECOND {
            elapsed += allowance.spend(size, fixture.now + elapsed) + Duration::from_millis(1);
            sent += size;
        }
        let share = sent as f64 / elapsed.as_secs_f64() / RATE as f64;
        assert!((0.9..1.15).contains(&share), "{share} in pieces of {size}");
    }
}

#[test]
fn a_fetch_that_does_not_fit_is_not_counted_and_an_oversized_one_still_gets_its_turn() {
    let fixture = Fixture::new("", "*");
    let (allowance, now) = (fixture.allowance(("", ""), Fetch), fixture.now);
    assert_eq!(allowance.try_spend(BURST - 1, now), Ok(Duration::ZERO));
    assert_eq!(allowance.try_spend(2 * BURST + 1, now), Err(20 * SECOND));
    assert_eq!(allowance.try_spend(1, now), Ok(Duration::ZERO));
    assert_eq!(
        allowance.try_spend(2 * BURST, now + 20 * SECOND),
        Ok(10 * SECOND)
    );
}

#[test]
fn a_flood_of_client_ids_shares_one_meter_until_others_fall_idle() {
    let mut fixture = Fixture::new("", "*");
    for number in 0..METERS_MAX {
        fixture
            .allowance(("", &number.to_string()), Produce)
            .spend(1, fixture.now);
    }
    assert!(fixture.share(("", "late"), ("", "later")));
    assert!(!fixture.share(("", "1"), ("", "2")));
    fixture.now += 11 * SECOND;
    assert!(!fixture.share(("", "late"), ("", "later")));
}
