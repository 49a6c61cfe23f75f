//! Where a producer's batches come from: [`super::prebuilt`] or [`super::accumulator`].

use std::sync::Arc;

use corelog::model::Timestamp;

use super::Nanos;
use super::pace::Schedule;
use super::tally::Tally;
use super::template::Template;

/// Which broker leads each partition. Brokers are numbered from zero, and each leads some.
#[derive(Debug)]
pub struct Leaders {
    pub brokers: usize,
    pub of_partition: Vec<usize>,
}

impl Leaders {
    pub fn led_by(&self, broker: usize) -> impl Iterator<Item = usize> {
        (0..self.of_partition.len()).filter(move |index| self.of_partition[*index] == broker)
    }

    /// Those whose number leaves the same remainder by `stripes` as the producer's.
    pub fn led_in_stripe(
        &self,
        broker: usize,
        producer: u32,
        stripes: u32,
    ) -> impl Iterator<Item = usize> {
        (self.led_by(broker)).filter(move |&index| index as u32 % stripes == producer % stripes)
    }
}

/// When a batch's records were due.
#[derive(Clone)]
pub enum Due {
    Together(Nanos),
    Each(Vec<Nanos>),
}

impl Due {
    pub fn first(&self) -> Option<Nanos> {
        match self {
            Self::Together(due) => Some(*due),
            Self::Each(dues) => dues.first().copied(),
        }
    }
}

pub struct Outgoing {
    pub partition: usize,
    pub template: Arc<Template>,
    pub due: Due,
}

/// The present, as a source sees it.
pub struct Moment<'a> {
    pub now: Nanos,
    pub wall_clock: Timestamp,
    pub schedule: &'a Schedule,
    /// For each broker, whether its connection takes another request.
    pub has_room: &'a [bool],
}

pub trait Source: Send {
    /// Prepares for a new schedule.
    fn restart(&mut self);

    /// Puts the batches of a request that is ready in `batches`, and returns its broker.
    fn next_request(&mut self, moment: &Moment, batches: &mut Vec<Outgoing>) -> Option<usize>;

    /// When to ask again, if no response comes first.
    fn next_wake(&self, moment: &Moment) -> Option<Nanos>;

    /// Whether everything in the schedule was sent or abandoned.
    fn is_exhausted(&self, schedule: &Schedule, now: Nanos) -> bool;

    /// Drops what is still unsent after the deadline. At a fixed rate it is tallied.
    fn abandon(&mut self, schedule: &Schedule, now: Nanos, tally: &mut Tally);
}
