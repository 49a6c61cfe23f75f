//! Reads a connection's frames, many to a system call.
//!
//! A connection holds a buffer only while it has part of a frame.
//!
//! # Limits
//! A buffer, and then each frame from it, is charged to the [`Intake`]. When that has no room for
//! a buffer, a connection reads a frame's first bytes, and the rest once the kernel has all of it.
//! So peers that stop halfway hold up nobody who does not. Beyond that, one frame at a time may
//! finish whatever the budget says.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::OwnedMutexGuard;

use super::intake::{READ_SIZE, SPARE_SIZE_MAX};
use super::{Intake, Stream};
use crate::metrics::Moment;
use crate::runtime::Charge;

const PREFIX_SIZE: usize = 4;

/// What any connection may hold, whatever the budget says.
const FIRST_READ: usize = 512;

/// A frame of this size may take the budget to [`RESERVE_PERCENT`], if nothing is in flight.
const SMALL_FRAME_MAX: usize = 16 << 10;
const RESERVE_PERCENT: usize = 125;

/// How far a read goes past the end of a large frame, to learn the size of the next.
const LOOKAHEAD: usize = 1 << 10;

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
    /// The size of the buffer's whole allocation.
    allocated: usize,
    /// For that, to both of the intake's budgets, unless the overdraft covers it.
    charges: [Charge; 2],
    overdraft: Overdraft,
    /// Whether the peer has sent bytes for which there is no memory yet.
    is_held_back: bool,
    /// When the first frame in the buffer began to arrive, and when the last bytes did.
    arrived: Moment,
    last_read: Moment,
}

impl Inbox {
    pub fn new(intake: Rc<Intake>) -> Self {
        Self {
            charges: [intake.budget.charge(0), intake.buffers.charge(0)],
            intake,
            buffer: BytesMut::new(),
            allocated: 0,
            overdraft: Overdraft::None,
            is_held_back: false,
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
        let mut bytes = match self.intake.wants_copy_of(size) {
            true => Bytes::copy_from_slice(&self.buffer.split_to(size)),
            false => self.buffer.split_to(size).freeze(),
        };
        bytes.advance(PREFIX_SIZE);
        let overdraft = match std::mem::replace(&mut self.overdraft, Overdraft::None) {
            Overdraft::Held(guard) => Some(guard),
            _ => None,
        };
        let is_overdrawn = overdraft.is_some();
        let frame = Frame {
            bytes,
            arrived: std::mem::replace(&mut self.arrived, self.last_read),
            charge: (self.intake.budget).charge(if is_overdrawn { 0 } else { size }),
            overdraft,
        };
        // When memory is short, the first bytes of the next frame must not keep a large buffer.
        let is_wasteful = self.buffer.len() <= LOOKAHEAD && self.intake.is_short();
        if self.buffer.is_empty() || is_wasteful || is_overdrawn {
            self.replace_buffer(BytesMut::from(&self.buffer[..]), self.buffer.len());
        }
        frame
    }

    /// Whether memory is short, and this connection has some that only its peer can set free.
    pub fn is_holding_up_others(&self, stream: &Stream) -> bool {
        let holds = self.allocated + stream.held() > LOOKAHEAD && !self.is_held_back;
        matches!(self.overdraft, Overdraft::Held(_)) || (holds && self.intake.is_short())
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
                && self.poll_permission(context, stream, idle).is_ready())
    }

    fn is_oversized(&self) -> bool {
        self.announced()
            .is_some_and(|size| size > PREFIX_SIZE + self.intake.frame_size_max())
    }

    /// Reads once. False at the end of the stream. `idle` says that no request is in flight.
    pub fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &Stream,
        idle: bool,
    ) -> Poll<io::Result<bool>> {
        if self.is_oversized() {
            let (size, limit) = ((&self.buffer[..]).get_i32(), self.intake.frame_size_max());
            let cause = format!(
                "a request of {size} bytes, but socket.request.max.bytes and \
                 corelog.memory.bytes allow {limit}"
            );
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, cause)));
        }
        ready!(stream.poll_readable(context));
        let size = ready!(self.poll_permission(context, stream, idle));
        let held = self.buffer.len();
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
        stream: &Stream,
        idle: bool,
    ) -> Poll<usize> {
        let announced = self.announced().unwrap_or_default();
        if !matches!(self.overdraft, Overdraft::Held(_)) {
            let size = (self.usual_size(announced))
                .or_else(|| self.frugal_size(announced, context, stream, idle));
            self.is_held_back = size.is_none();
            if let Some(size) = size {
                self.overdraft = Overdraft::None;
                return Poll::Ready(size);
            }
            ready!(self.poll_overdraft(context, idle));
            self.is_held_back = false;
        }
        Poll::Ready(announced + LOOKAHEAD)
    }

    /// Room for many frames, or for much of a large one, if the intake can afford it.
    fn usual_size(&self, announced: usize) -> Option<usize> {
        let room = self.intake.budget.room();
        // Memory follows the bytes that have come, since a length is cheap to claim.
        let trusted = (2 * self.buffer.len()).max((room / 8).clamp(READ_SIZE, SPARE_SIZE_MAX / 2));
        let size = READ_SIZE.max(announced.min(trusted) + LOOKAHEAD);
        let fits = size.next_power_of_two() <= self.allocated + self.intake.buffers.room();
        (room > 0 && fits).then_some(size)
    }

    /// Room for a frame's first bytes, or for a frame that the peer has finished sending.
    fn frugal_size(
        &self,
        announced: usize,
        context: &Context<'_>,
        stream: &Stream,
        idle: bool,
    ) -> Option<usize> {
        let budget = &self.intake.budget;
        let has_reserve = idle && !budget.has_reached(RESERVE_PERCENT);
        if announced <= FIRST_READ {
            // TLS cannot take less than a record.
            let is_free = idle && stream.plain().is_some();
            return (budget.room() > 0 || has_reserve || is_free).then_some(FIRST_READ);
        }
        let fits = (budget.room() > 0 && announced <= SPARE_SIZE_MAX)
            || (has_reserve && announced <= SMALL_FRAME_MAX);
        let missing = announced - self.buffer.len();
        (fits && stream.poll_gathered(context, missing).is_ready()).then_some(announced)
    }

    /// Queues for the overdraft if nothing is in flight. Room in the budget wakes the task too.
    fn poll_overdraft(&mut self, context: &mut Context<'_>, idle: bool) -> Poll<()> {
        if matches!(self.overdraft, Overdraft::None) && idle {
            self.overdraft =
                Overdraft::Asked(self.intake.overdraft.clone().lock_owned().boxed_local());
        }
        if let Overdraft::Asked(asked) = &mut self.overdraft
            && let Poll::Ready(guard) = asked.poll_unpin(context)
        {
            self.overdraft = Overdraft::Held(guard);
            return Poll::Ready(());
        }
        let _ = self.intake.budget.poll_room(context);
        Poll::Pending
    }

    fn replace_buffer(&mut self, buffer: BytesMut, size: usize) {
        let old = std::mem::replace(&mut self.buffer, buffer);
        (self.intake).take_back(old, std::mem::replace(&mut self.allocated, size));
        let is_overdrawn = matches!(self.overdraft, Overdraft::Held(_));
        for charge in &mut self.charges {
            charge.set(if is_overdrawn { 0 } else { size });
        }
    }
}
