//! Reads topics as a member of a group.
//!
//! # Promises
//! - An offset is committed only once the caller has said that it handled the records before it.
//! - The member stops reading and commits before it joins again, so no partition has two readers.
//! - Heartbeats go on while the caller is busy.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::member::{Member, ends_generation};
use super::offsets::Offsets;
use super::{Admin, AdminError, Reader, Reading, Result, Run, Selection, TopicPartition};
use crate::model::{ErrorCode, Offset};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Consumer {
    admin: Admin,
    member: Member,
    reading: Reading,
    generation: Option<Generation>,
    /// What has been handled and is yet to be committed.
    handled: Offsets,
    commit_at: Instant,
}

/// The time between two rebalances.
struct Generation {
    /// `None` if there is nothing to read.
    reader: Option<Reader>,
    /// One task, which ends with the generation.
    heartbeats: JoinSet<Result<()>>,
}

enum Event {
    Ended,
    CommitIsDue,
    Read(Option<Vec<Run>>),
}

impl Admin {
    /// The group is joined by the first [`Consumer::next`].
    pub async fn consume(
        &self,
        group: &str,
        selections: &[Selection],
        reading: Reading,
    ) -> Result<Consumer> {
        if selections.iter().any(|it| !it.partitions.is_empty()) {
            let problem = "a group assigns the partitions, so name only topics";
            return Err(AdminError::Invalid(problem.to_owned()));
        }
        self.select(selections).await?;
        let topics = Vec::from_iter(selections.iter().map(|it| it.topic.clone()));
        Ok(Consumer {
            admin: self.clone(),
            member: Member::new(self, group, &topics),
            reading,
            generation: None,
            handled: Offsets::new(),
            commit_at: Instant::now(),
        })
    }
}

impl Consumer {
    /// The next records, or `None` at the end of this member's partitions if it is to stop there.
    /// Once the future has been dropped, only [`Self::close`] may follow.
    pub async fn next(&mut self) -> Result<Option<Vec<Run>>> {
        loop {
            let Some(generation) = &mut self.generation else {
                self.join().await?;
                continue;
            };
            let commit_at = (!self.handled.is_empty()).then_some(self.commit_at);
            match generation.event(commit_at).await? {
                Event::Read(None) if !self.reading.until_end => generation.reader = None,
                Event::Read(runs) => return Ok(runs),
                Event::CommitIsDue => self.commit_if_member().await?,
                Event::Ended => {
                    self.generation = None;
                    self.commit_if_member().await?;
                }
            }
        }
    }

    /// Says that the partition's records before `next` have been handled.
    pub fn advance(&mut self, key: TopicPartition, next: Offset) {
        self.handled.insert(key, next);
    }

    /// Commits and leaves. Someone is waiting for this, so it is less patient than other calls.
    pub async fn close(mut self) -> Result<()> {
        self.generation = None;
        let limit = self.admin.timeouts().connect;
        let closed = timeout(limit, async {
            let committed = match self.handled.is_empty() {
                true => Ok(()),
                false => self.member.commit(&self.handled).await,
            };
            committed.and(self.member.leave().await)
        });
        closed.await.unwrap_or_else(|_| {
            let action = "commit and leave the group".to_owned();
            Err(AdminError::refused(
                ErrorCode::CoordinatorNotAvailable,
                action,
            ))
        })
    }

    async fn join(&mut self) -> Result<()> {
        let (keys, committed) = self.member.join().await?;
        let mut heartbeats = JoinSet::new();
        heartbeats.spawn(self.member.clone().stay());
        let (reader, starts) = Reader::start(&self.admin, &keys, &committed, self.reading).await?;
        // A partition's next owner must start where this one did, even if nothing was read.
        self.handled = starts;
        self.handled.retain(|key, _| !committed.contains_key(key));
        self.generation = Some(Generation {
            reader: Some(reader),
            heartbeats,
        });
        Ok(())
    }

    async fn commit_if_member(&mut self) -> Result<()> {
        if self.handled.is_empty() {
            return Ok(());
        }
        match self.member.commit(&self.handled).await {
            Err(error) if ends_generation(&error) => {
                tracing::warn!("{error}; the latest records will be read again");
                self.generation = None;
            }
            committed => committed?,
        }
        self.handled.clear();
        self.commit_at = Instant::now() + COMMIT_INTERVAL;
        Ok(())
    }
}

impl Generation {
    async fn event(&mut self, commit_at: Option<Instant>) -> Result<Event> {
        let read = OptionFuture::from(self.reader.as_mut().map(Reader::next));
        let commit = OptionFuture::from(commit_at.map(sleep_until));
        tokio::select! {
            biased;
            Some(ended) = self.heartbeats.join_next() => {
                ended.expect("heartbeats do not panic").map(|()| Event::Ended)
            }
            Some(()) = commit => Ok(Event::CommitIsDue),
            Some(runs) = read => runs.map(Event::Read),
        }
    }
}
