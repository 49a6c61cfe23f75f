//! The property test's steps for one of several replicas, and its model of cuts.

use std::rc::Rc;

use futures::FutureExt;

use super::clients::Partition;
use super::history::History;
use super::steps::spawn_writer;
use super::world::{KIB, World};
use crate::model::{Offset, Timestamp};
use crate::record::Batch;
use crate::storage::{AppendError, Log, ReadError};

#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Truncate(Offset),
    Restart(Offset),
    Remove,
}

/// A cut that was asked for. A crash may leave the log with it or without, but nothing between.
#[derive(Clone, Copy)]
pub struct PendingCut {
    cut: Cut,
    /// What the log was at the time.
    cuts_made: u32,
    start: Offset,
    is_tidied: bool,
    /// Only a removal stays in the model once it is done.
    is_done: bool,
}

impl PendingCut {
    pub fn shows_in(&self, log: &Log) -> bool {
        log.state.borrow().cuts_made != self.cuts_made
    }
}

impl History {
    /// Takes the cut, if `log` is as that would leave it.
    fn take_cut(&mut self, pending: PendingCut, log: &Log) -> bool {
        let (start, end) = (log.start_offset(), log.end_offset());
        let is_blank =
            start == end && log.latest_epoch().is_none() && log.producers(|all| all.is_empty());
        let is_restart = match pending.cut {
            Cut::Restart(offset) => is_blank && end == offset,
            Cut::Truncate(to) => {
                is_blank
                    && end == to.min(pending.start)
                    && (pending.is_tidied || to <= pending.start)
            }
            Cut::Remove => false,
        };
        match pending.cut {
            _ if is_restart => {
                self.batches.clear();
                (self.deleted, self.deletable, self.forgetful) = (end, end, false);
            }
            Cut::Truncate(to) if end <= to && self.first_within(end, to).is_none() => {
                self.batches.truncate(self.before(end).len());
                self.forgetful |= pending.is_tidied;
            }
            _ => return false,
        }
        (self.floor, self.promised, self.checkpointed) = (end, end, end);
        self.uncleanable = self.uncleanable.map(|offset| offset.min(end));
        self.high_watermark = end;
        true
    }
}

impl Partition {
    /// Asks for a cut, and has the model follow once it is made. Does nothing during another.
    pub fn cut(&self, cut: Cut) -> impl Future<Output = ()> + use<> {
        let (store, log, history) = (&self.store, &self.log, &mut *self.history.borrow_mut());
        let state = log.state.borrow();
        let pending = PendingCut {
            cut,
            cuts_made: state.cuts_made,
            start: state.start_offset,
            is_tidied: state.start_offset.max(state.cleaning.rewritten_end())
                > history.first_base(),
            is_done: false,
        };
        drop(state);
        let made = history.cut.is_none().then(|| {
            (history.cut, history.promised) = (Some(pending), log.synced_offset());
            history.high_watermark = log.high_watermark();
            history.cuts += 1;
            match cut {
                Cut::Truncate(to) => store.truncate(log, to).boxed_local(),
                Cut::Restart(offset) => store.restart_at(log, offset).boxed_local(),
                Cut::Remove => store.remove(log).boxed_local(),
            }
        });
        let partition = self.clone();
        async move {
            if let Some(made) = made {
                partition.finish_cut(pending, made.await);
            }
        }
    }

    fn finish_cut(&self, pending: PendingCut, outcome: Result<(), ReadError>) {
        let history = &mut *self.history.borrow_mut();
        history.cut = None;
        history.cuts += 1;
        history.epoch.0 += 1;
        match (outcome, pending.cut) {
            (Err(ReadError::Closed), _) => {}
            (Err(error), _) => panic!("a cut failed: {error}"),
            (Ok(()), Cut::Remove) => {
                history.cut = Some(PendingCut {
                    is_done: true,
                    ..pending
                });
            }
            (Ok(()), Cut::Truncate(to)) if to >= history.end() => {
                assert_eq!(self.log.end_offset(), history.end())
            }
            (Ok(()), _) => assert!(history.take_cut(pending, &self.log), "the cut is wrong"),
        }
    }

    /// Whether this is the same replica after a restart that found it on disk, or did not.
    pub fn survives_restart(&self, is_on_disk: bool) -> bool {
        let cut = self.history.borrow().cut;
        let removal = cut.filter(|pending| pending.cut == Cut::Remove);
        let is_removed = removal.is_some_and(|pending| pending.is_done);
        assert!(!(is_removed && is_on_disk), "a removed replica came back");
        removal.is_none() || is_on_disk
    }

    /// Holds what recovery found against the model, which then takes its end.
    pub fn check_recovered(&self) {
        let (log, history) = (&self.log, &mut *self.history.borrow_mut());
        if let Some(pending) = history.cut.take() {
            history.take_cut(pending, log);
        }
        history.recover_to(log.end_offset());
        history.epoch.0 += 1;
        if log.state.borrow().ceiling.is_some() {
            assert!(log.high_watermark() <= history.high_watermark);
        }
    }

    /// Appends a batch as a follower does, and gives its base offset.
    pub fn replicate(&self, batch: Batch, now: Timestamp) -> Result<Offset, AppendError> {
        self.epoch()?;
        self.store.append_replicated(&self.log, &batch, now)?;
        let (header, history) = (batch.header, &mut *self.history.borrow_mut());
        history.epoch = history.epoch.max(header.leader_epoch());
        history.batches.push(batch);
        Ok(header.base_offset())
    }

    pub fn set_cleaning_bound(&self, bound: Option<Offset>) {
        self.log.set_cleaning_bound(bound);
        let history = &mut *self.history.borrow_mut();
        history.uncleanable = history
            .uncleanable
            .zip(bound)
            .map(|(old, new)| old.max(new));
    }

    /// Where some batch ends, often one of the last.
    fn any_boundary(&self, world: &mut World) -> Offset {
        let history = self.history.borrow();
        let most = world.pick(&[0, 3, usize::MAX]).min(history.batches.len());
        let batch = history.batches.iter().nth_back(world.random.usize(..=most));
        batch.map_or(Offset(0), |batch| batch.header.next_offset())
    }
}

impl World {
    /// Opens each replica anew whose removal is done, on any store.
    pub fn reopen_removed(&mut self) {
        for place in 0..self.partitions.len() {
            let Partition { log, history, .. } = self.partitions[place].clone();
            if history.borrow().cut.is_some_and(|pending| pending.is_done) {
                self.partitions[place] = self.open(log.id, log.topic.clone(), None);
            }
        }
    }
}

/// A batch from a leader that has compacted what came before it, or is a new one.
pub fn replicate(world: &mut World, partition: Partition) {
    let size = world.pick(&[50, 3 * KIB, 30 * KIB]);
    let (mut batch, now) = (world.batch(size), world.wall_clock());
    let gap = world.pick(&[0, 0, 0, 1, 1, 7, 7, 1_000, 1_000, 1 << 32]);
    let elections = world.pick(&[0, 0, 0, 2]);
    spawn_writer(world, async move {
        partition.store.wait_for_room().await;
        let mut epoch = partition.epoch()?;
        epoch.0 += elections;
        let base = partition.log.end_offset().after(gap);
        batch.header.place(base, epoch);
        partition
            .acknowledge(partition.replicate(batch, now)?)
            .await;
        Ok(())
    });
}

pub fn move_ceiling(world: &mut World, partition: Partition) {
    let (log, boundary) = (&partition.log, partition.any_boundary(world));
    let ceiling = Some(boundary).filter(|_| world.random.u8(..20) > 0);
    let (before, synced) = (log.high_watermark(), log.synced_offset());
    partition.store.set_ceiling(log, ceiling);
    if log.state.borrow().is_writable() {
        let allowed = ceiling.map_or(synced, |ceiling| ceiling.min(synced));
        assert_eq!(log.high_watermark(), before.max(allowed));
    }
}

pub fn move_cleaning_bound(world: &mut World, partition: Partition) {
    let bound = partition.any_boundary(world);
    if partition.epoch().is_ok() {
        partition.set_cleaning_bound(Some(bound));
    }
}

/// Mostly above the high watermark, and otherwise as after an unclean election.
pub fn truncate(world: &mut World, partition: Partition) {
    let committed = partition.log.high_watermark();
    let near = partition
        .any_boundary(world)
        .after(world.random.i64(-1..=1));
    let to = near.max(world.pick(&[committed, committed, Offset(0)]));
    world.spawn_client(partition.cut(Cut::Truncate(to)));
}

pub fn restart(world: &mut World, partition: Partition) {
    let offset = partition
        .any_boundary(world)
        .after(world.pick(&[0, 0, 1, 500]));
    world.spawn_client(partition.cut(Cut::Restart(offset)));
}

pub fn remove(world: &mut World, partition: Partition) {
    world.spawn_client(partition.cut(Cut::Remove));
}

/// Several logs of one store at once, as after a failover, and then a checkpoint among them.
pub fn truncate_many(world: &mut World, partition: Partition) {
    let mut others = world.partitions.clone();
    others.retain(|other| Rc::ptr_eq(&other.store, &partition.store));
    others.into_iter().for_each(|other| truncate(world, other));
    world.spawn_client(async move { partition.store.checkpoint().await });
}
