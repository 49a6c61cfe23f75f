//! When a producer's records are due.
//!
//! A fixed rate's schedule never slips: what is sent late, or not at all, is still timed
//! from when it was due. So a stalled broker cannot hide its stall by slowing the load.

use super::tally::Tally;
use super::{Nanos, SECOND};

/// Records that are never sent are timed in at most this many steps.
const ABANDON_STEPS: u64 = 10_000;

/// One run's load, over all producers.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Nanos,
    /// Nothing falls due from here on.
    pub deadline: Nanos,
    /// Records a second, or flat out.
    pub rate: Option<u64>,
    pub records: Option<u64>,
}

/// One producer's turns in a schedule. Producers take turns in rotation.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    producer: u64,
    producers: u64,
    records_per_turn: u64,
    taken: u64,
}

impl Pace {
    pub fn new(producer: u32, producers: u32, records_per_turn: u64) -> Self {
        Self {
            producer: producer.into(),
            producers: producers.into(),
            records_per_turn,
            taken: 0,
        }
    }

    pub fn restart(&mut self) {
        self.taken = 0;
    }

    /// When the next turn is due; `None` if there is no other.
    pub fn next_due(&self, schedule: &Schedule, now: Nanos) -> Option<Nanos> {
        let earlier = (self.taken * self.producers + self.producer) * self.records_per_turn;
        if schedule.records.is_some_and(|limit| earlier >= limit) {
            return None;
        }
        let due = schedule.rate.map_or(now, |rate| {
            schedule.start + (earlier as f64 * SECOND as f64 / rate as f64) as Nanos
        });
        (due < schedule.deadline).then_some(due)
    }

    pub fn take(&mut self) {
        self.taken += 1;
    }

    /// Gives up the remaining turns of a fixed rate whose deadline has passed.
    pub fn abandon(&mut self, schedule: &Schedule, now: Nanos, tally: &mut Tally) {
        let (Some(rate), Some(first)) = (schedule.rate, self.next_due(schedule, now)) else {
            return;
        };
        let records = rate as f64 * (schedule.deadline - first) as f64 / SECOND as f64;
        let turns = records as u64 / (self.producers * self.records_per_turn);
        let step = (turns / ABANDON_STEPS).max(1);
        while let Some(due) = self.next_due(schedule, now) {
            tally.count_unsent(due, now, step * self.records_per_turn);
            self.taken += step;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::MILLISECOND;

    const THOUSAND_A_SECOND: Schedule = Schedule {
        start: 0,
        deadline: SECOND,
        rate: Some(1000),
        records: None,
    };

    fn turns(mut pace: Pace, schedule: Schedule, now: Nanos) -> Vec<Nanos> {
        std::iter::from_fn(|| pace.next_due(&schedule, now).inspect(|_| pace.take())).collect()
    }

    #[test]
    fn producers_interleave_evenly_however_late_they_ask() {
        let second_of_two = turns(Pace::new(1, 2, 100), THOUSAND_A_SECOND, 9 * SECOND);
        assert_eq!(
            second_of_two,
            [100, 300, 500, 700, 900].map(|ms| ms * MILLISECOND)
        );
    }

    #[test]
    fn a_record_limit_is_shared_out_exactly() {
        let schedule = Schedule {
            rate: None,
            records: Some(10),
            ..THOUSAND_A_SECOND
        };
        let counts = [0, 1, 2].map(|producer| turns(Pace::new(producer, 3, 1), schedule, 0).len());
        assert_eq!(counts, [4, 3, 3]);
    }

    #[test]
    fn records_never_sent_are_timed_from_when_they_were_due() {
        let mut tally = Tally::default();
        Pace::new(0, 1, 1).abandon(&THOUSAND_A_SECOND, 2 * SECOND, &mut tally);
        assert_eq!(tally.counts.unsent_records, 1000);
        assert_eq!(tally.latencies.produce.value_at_quantile(0.5) / 10_000, 150);
    }
}
