//! Where each leader epoch begins in a log.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::model::{LeaderEpoch, Offset};

/// The epochs that wrote records, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// Notes that `epoch` wrote the record at `offset`. Whether that began an epoch.
    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) -> bool {
        let begins = self.0.last().is_none_or(|&(last, _)| last < epoch);
        if begins {
            self.0.push((epoch, offset));
        }
        begins
    }

    /// Forgets what lies before the log's new `start`. Whether that changed anything.
    pub fn start_at(&mut self, start: Offset) -> bool {
        let begun = self.0.partition_point(|&(_, first)| first <= start);
        let Some(current) = begun.checked_sub(1) else {
            return false;
        };
        self.0.drain(..current);
        self.0[0].1 = start;
        true
    }

    /// Forgets what lies from the log's new `end` on.
    pub fn end_at(&mut self, end: Offset) {
        self.0.retain(|&(_, first)| first < end);
    }

    pub fn earliest(&self) -> Option<LeaderEpoch> {
        self.0.first().map(|&(epoch, _)| epoch)
    }

    pub fn latest(&self) -> Option<&(LeaderEpoch, Offset)> {
        self.0.last()
    }

    /// The offsets at which an epoch may follow another.
    pub fn changes(&self) -> impl Iterator<Item = Offset> {
        let starts = self.0.iter().map(|&(_, start)| start);
        starts.filter(|&start| start > Offset(0))
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let later = self.0.partition_point(|&(_, start)| start <= offset);
        later.checked_sub(1).map(|index| self.0[index].0)
    }

    /// The newest epoch up to `epoch` that wrote, and where the next one begins, if any does.
    pub fn end_of(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Option<Offset>) {
        let later = self.0.partition_point(|&(known, _)| known <= epoch);
        let found = later.checked_sub(1).map_or(epoch, |index| self.0[index].0);
        (found, self.0.get(later).map(|&(_, start)| start))
    }

    /// Where the log started when [`Self::to_text`] gave `text`.
    pub fn start_in_text(text: &[u8]) -> Option<Offset> {
        let first = str::from_utf8(text).ok()?.lines().nth(2)?;
        first.split_once(' ')?.1.parse().ok().map(Offset)
    }

    /// Kafka's `leader-epoch-checkpoint`.
    pub fn to_text(&self) -> String {
        let mut text = format!("0\n{}\n", self.0.len());
        for (epoch, start) in &self.0 {
            let _ = writeln!(text, "{epoch} {start}");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_that_wrote_nothing_ends_where_the_one_before_it_does() {
        let mut epochs = Epochs::default();
        epochs.observe(LeaderEpoch(1), Offset(0));
        epochs.observe(LeaderEpoch(1), Offset(4));
        epochs.observe(LeaderEpoch(4), Offset(9));
        assert_eq!(
            epochs.end_of(LeaderEpoch(0)),
            (LeaderEpoch(0), Some(Offset(0)))
        );
        assert_eq!(
            epochs.end_of(LeaderEpoch(3)),
            (LeaderEpoch(1), Some(Offset(9)))
        );
        assert_eq!(epochs.end_of(LeaderEpoch(5)), (LeaderEpoch(4), None));
        assert_eq!(epochs.at(Offset(8)), Some(LeaderEpoch(1)));
        assert_eq!(epochs.to_text(), "0\n2\n1 0\n4 9\n");
    }
}
