//! Reads a connection's frames, many to a system call.
//!
//! A connection holds a buffer only while it has part of a frame. Otherwise buffers pass
//! from one connection to the next, and stay in the processor's cache.
//!
//! # Limits
//! A buffer, and then each frame from it, is charged to the shard's budget. With the
//! budget spent, small requests are still read, and one large frame at a time may finish.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Stream;
use crate::metrics::Moment;
use crate::runtime::{Budget, Charge};

const PREFIX_SIZE: usize = 4;

const READ_SIZE: usize = 128 << 10;

/// What a connection with nothing in flight may hold, whatever the budget says.
const ALLOWANCE: usize = 16 << 10;

/// How far a read goes past the end of a large frame, to learn the size of the next.
const LOOKAHEAD: usize = 1 << 10;

const SPARE_BUFFERS: usize = 8;
const SPARE_SIZE_MAX: usize = 4 << 20;

/// What the connections of one shard share.
pub struct Intake {
    budget: Budget,
    frame_size_max: usize,
    /// Each with the size of its allocation, of which frames may still hold a part.
    spare: RefCell<Vec<(BytesMut, usize)>>,
    /// The right to finish a frame beyond the budget, given in order of asking.
    overdraft: Arc<Mutex<()>>,
}

impl Intake {
    pub fn new(budget: Budget, frame_size_max: usize) -> Self {
        Self {
            budget,
            frame_size_max,
            spare: RefCell::default(),
            overdraft: Arc::default(),
        }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// An empty buffer with room for `size` bytes, and the size of its allocation.
    fn lend(&self, size: usize) -> (BytesMut, usize) {
        let mut spare = self.spare.borrow_mut();
        let fitting = spare
            .iter_mut()
            .rposition(|(buffer, _)| size >= READ_SIZE && buffer.try_reclaim(size));
        fitting.map_or_else(
            || {
                (
                    BytesMut::with_capacity(size.next_power_of_two()),
                    size.next_power_of_two(),
                )
            },
            |index| spare.remove(index),
        )
    }

    fn take_back(&self, mut buffer: BytesMut, size: usize) {
        buffer.clear();
        let mut spare = self.spare.borrow_mut();
        if spare.len() >= (self.budget.limit() / SPARE_SIZE_MAX).clamp(1, SPARE_BUFFERS) {
            spare.remove(0);
        }
        spare.push((buffer, size));
    }
}

pub struct Frame {
    /// Without the length.
    pub bytes: Bytes,
    pub arrived: Moment,
    charge: Charge,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl Frame {
    /// Drops the bytes, and gives back what they took from the budget.
    pub fn release(&mut self) {
        (self.bytes, self.overdraft) = (Bytes::new(), None);
        self.charge.set(0);
    }
}

enum Overdraft {
    None,
    Asked(LocalBoxFuture<'static, OwnedMutexGuard<()>>),
    Held(OwnedMutexGuard<()>),
}

pub struct Inbox {
    intake: Rc<Intake>,
    buffer: BytesMut,
    /// For the whole allocation of `buffer`.
    charge: Charge,
    overdraft: Overdraft,
    /// When the first frame in the buffer began to arrive, and when the last bytes did.
    arrived: Moment,
    last_read: Moment,
}

impl Inbox {
    pub fn new(intake: Rc<Intake>) -> Self {
        Self {
            charge: intake.budget.charge(0),
            intake,
            buffer: BytesMut::new(),
            overdraft: Overdraft::None,
            arrived: Moment::now(),
            last_read: Moment::now(),
        }
    }

    /// Changes to another intake, unless bytes are held. Whether it changed.
    pub fn move_to(&mut self, intake: &Rc<Intake>) -> bool {
        let moves = self.buffer.is_empty() && !Rc::ptr_eq(&self.intake, intake);
        if moves {
            *self = Self::new(intake.clone());
        }
        moves
    }

    /// The size of the first frame with its length, once that has arrived.
    fn announced(&self) -> Option<usize> {
        self.buffer
            .first_chunk()
            .map(|&prefix| PREFIX_SIZE + u32::from_be_bytes(prefix) as usize)
    }

    /// The next frame, if it is whole.
    pub fn peek(&self) -> Option<&[u8]> {
        self.buffer
            .get(PREFIX_SIZE..self.announced()?)
            .filter(|_| !self.is_oversized())
    }

    /// Takes the frame that [`Self::peek`] showed.
    pub fn take(&mut self) -> Frame {
        let size = self.announced().expect("a frame is waiting");
        let mut bytes = self.buffer.split_to(size).freeze();
        bytes.advance(PREFIX_SIZE);
        let overdraft = match std::mem::replace(&mut self.overdraft, Overdraft::None) {
            Overdraft::Held(guard) => Some(guard),
            _ => None,
        };
        let frame = Frame {
            bytes,
            arrived: std::mem::replace(&mut self.arrived, self.last_read),
            charge: self.intake.budget.charge(size),
            overdraft,
        };
        // When memory is short, the first bytes of the next frame must not keep a large buffer.
        let is_wasteful = self.buffer.len() <= LOOKAHEAD && self.intake.budget.room() == 0;
        if self.buffer.is_empty() || is_wasteful {
            self.replace_buffer(BytesMut::from(&self.buffer[..]), self.buffer.len());
        }
        frame
    }

    /// Whether memory is short, and others wait for this connection to finish a frame.
    pub fn is_holding_up_others(&self) -> bool {
        matches!(self.overdraft, Overdraft::Held(_))
    }

    /// Whether it has the right to finish a frame beyond the budget, or is in line for it.
    pub fn claims_overdraft(&self) -> bool {
        !matches!(self.overdraft, Overdraft::None)
    }

    /// Whether [`Self::poll_fill`] would get anywhere. If not, the task is woken when it would.
    pub fn poll_can_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &Stream,
        idle: bool,
    ) -> bool {
        self.is_oversized()
            || (stream.poll_readable(context).is_ready()
                && self.poll_permission(context, idle, 0).is_ready())
    }

    fn is_oversized(&self) -> bool {
        self.announced()
            .is_some_and(|size| size > PREFIX_SIZE + self.intake.frame_size_max)
    }

    /// Reads once. False at the end of the stream. `idle` says that no request is in flight.
    pub fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &Stream,
        idle: bool,
    ) -> Poll<io::Result<bool>> {
        let (held, announced) = (self.buffer.len(), self.announced().unwrap_or_default());
        if self.is_oversized() {
            let (size, limit) = ((announced - PREFIX_SIZE) as i32, self.intake.frame_size_max);
            let cause =
                format!("a request of {size} bytes, but socket.request.max.bytes is {limit}");
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, cause)));
        }
        ready!(stream.poll_readable(context));
        // Memory follows the bytes that have come, since a length is cheap to claim.
        let affordable = (self.intake.budget.room() / 8).clamp(READ_SIZE, SPARE_SIZE_MAX / 2);
        let trusted = (2 * held).max(affordable);
        let wanted = if announced > READ_SIZE {
            announced.min(trusted) + LOOKAHEAD
        } else {
            READ_SIZE.max(announced + LOOKAHEAD)
        };
        let size = ready!(self.poll_permission(context, idle, wanted));
        if !self.buffer.try_reclaim(size - held) {
            let (mut larger, allocated) = self.intake.lend(size);
            larger.extend_from_slice(&self.buffer);
            self.replace_buffer(larger, allocated);
        }
        let received = stream.poll_receive(context, &mut self.buffer, size - held);
        if self.buffer.is_empty() {
            self.replace_buffer(BytesMut::new(), 0);
        }
        // While others wait for its memory, a slow peer must be seen to move.
        let awaited = self.announced().filter(|_| !self.claims_overdraft());
        stream.expect(awaited.unwrap_or(0).saturating_sub(self.buffer.len()))?;
        let count = ready!(received)?;
        self.last_read = Moment::now();
        if held == 0 {
            self.arrived = self.last_read;
        }
        Poll::Ready(Ok(count > 0))
    }

    /// How many bytes the buffer may hold after the next read.
    fn poll_permission(
        &mut self,
        context: &mut Context<'_>,
        idle: bool,
        wanted: usize,
    ) -> Poll<usize> {
        if self.intake.budget.room() > 0 {
            self.overdraft = Overdraft::None;
            return Poll::Ready(wanted);
        }
        if idle && self.buffer.len() < ALLOWANCE {
            return Poll::Ready(ALLOWANCE);
        }
        if matches!(self.overdraft, Overdraft::None) && idle {
            self.overdraft =
                Overdraft::Asked(self.intake.overdraft.clone().lock_owned().boxed_local());
        }
        if let Overdraft::Asked(asked) = &mut self.overdraft
            && let Poll::Ready(guard) = asked.poll_unpin(context)
        {
            self.overdraft = Overdraft::Held(guard);
        }
        match self.overdraft {
            Overdraft::Held(_) => Poll::Ready(wanted),
            _ => self.intake.budget.poll_room(context).map(|()| wanted),
        }
    }

    fn replace_buffer(&mut self, buffer: BytesMut, size: usize) {
        let old = std::mem::replace(&mut self.buffer, buffer);
        if (READ_SIZE..=SPARE_SIZE_MAX).contains(&self.charge.bytes()) {
            self.intake.take_back(old, self.charge.bytes());
        }
        self.charge.set(size);
    }
}
