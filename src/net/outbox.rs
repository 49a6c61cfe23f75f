//! Sends a connection's frames in order, many to a system call.
//!
//! Record bytes go from their pages to the socket by vectored sends, with no copy in user
//! space. Only slices too small to be worth a vector of their own are copied. Large sends to other
//! hosts are not copied by the kernel either.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use bytes::{BufMut, Bytes, BytesMut};
use smallvec::SmallVec;

use super::Stream;
use crate::runtime::{Budget, Charge, PageSlice, Socket, allowance_beside_commits};

const COPIED_SLICE_MAX: usize = 512;
const SLICES_PER_SEND: usize = 1024;

/// A send takes at most this much, so that a large response shares the shard with others.
const SEND_SIZE_MAX: usize = 2 << 20;

/// Beside small commits it takes only this much, because their acknowledgements wait for it.
const SEND_SIZE_BESIDE_COMMITS: usize = 128 << 10;

/// What a frame takes in the queues, besides its bytes.
const FRAME_OVERHEAD: usize = 512;

/// The queues of an outbox that has emptied keep room for this many entries.
const ENTRIES_KEPT: usize = 16;

/// Pinning pages and hearing back costs more than copying a smaller send, or smaller slices.
const LOAN_SIZE_MIN: usize = 64 << 10;
const LENT_SLICE_MEAN_MIN: usize = 4 << 10;

/// All of a loan counts as locked memory, however little of it the socket takes.
const LOAN_SIZE_MAX: usize = 512 << 10;

enum Piece {
    Fields(Bytes),
    Records(PageSlice),
}

impl Piece {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Fields(bytes) => bytes,
            Self::Records(slice) => slice,
        }
    }

    fn share(&self) -> Bytes {
        match self {
            Self::Fields(bytes) => bytes.clone(),
            Self::Records(slice) => Bytes::from_owner(slice.clone()),
        }
    }
}

/// One frame in the making.
pub struct Message {
    /// Everything but the shared slices, starting with room for the length.
    pub fields: BytesMut,
    /// Each slice with the place in `fields` that it goes before.
    shared: Vec<(usize, PageSlice)>,
    shared_size: usize,
}

impl Message {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut fields = BytesMut::with_capacity(4 + capacity);
        fields.put_u32(0);
        Self {
            fields,
            shared: Vec::new(),
            shared_size: 0,
        }
    }

    pub fn put_slice(&mut self, slice: PageSlice) {
        if slice.len() <= COPIED_SLICE_MAX {
            self.fields.extend_from_slice(&slice);
        } else {
            self.shared_size += slice.len();
            self.shared.push((self.fields.len(), slice));
        }
    }
}

impl From<&[u8]> for Message {
    fn from(contents: &[u8]) -> Self {
        let mut message = Self::with_capacity(contents.len());
        message.fields.extend_from_slice(contents);
        message
    }
}

/// Each frame has a tag `T`, which comes back when the socket has taken the frame.
pub struct Outbox<T> {
    pieces: VecDeque<Piece>,
    /// How much of the first piece is sent.
    offset: usize,
    /// Each with the total of bytes sent at its end.
    tags: VecDeque<(u64, T)>,
    sent: u64,
    unsent: usize,
    charge: Charge,
}

impl<T> Outbox<T> {
    pub fn new(budget: &Budget) -> Self {
        Self {
            pieces: VecDeque::new(),
            offset: 0,
            tags: VecDeque::new(),
            sent: 0,
            unsent: 0,
            charge: budget.charge(0),
        }
    }

    pub fn unsent(&self) -> usize {
        self.unsent
    }

    /// The memory that it is charged for.
    pub fn size(&self) -> usize {
        self.charge.bytes()
    }

    pub fn push(&mut self, mut message: Message, tag: T) {
        let size = message.fields.len() + message.shared_size;
        message.fields[..4].copy_from_slice(&(size as u32 - 4).to_be_bytes());
        let mut fields = message.fields.freeze();
        let mut taken = 0;
        for (place, slice) in message.shared {
            if place > taken {
                self.pieces
                    .push_back(Piece::Fields(fields.split_to(place - taken)));
                taken = place;
            }
            self.pieces.push_back(Piece::Records(slice));
        }
        self.pieces
            .extend((!fields.is_empty()).then_some(Piece::Fields(fields)));
        self.unsent += size;
        self.tags.push_back((self.sent + self.unsent as u64, tag));
        self.charge.add(size + FRAME_OVERHEAD);
    }

    /// What a send of up to `max` bytes would hand to the kernel.
    pub fn next_slices(&self, max: usize) -> SmallVec<[IoSlice<'_>; 8]> {
        let (mut skip, mut size) = (self.offset, 0);
        let mut slices = SmallVec::new();
        for piece in self.pieces.iter().take(SLICES_PER_SEND) {
            let bytes = &piece.bytes()[std::mem::take(&mut skip)..];
            let bytes = &bytes[..bytes.len().min(max - size)];
            slices.push(IoSlice::new(bytes));
            size += bytes.len();
            if size == max {
                break;
            }
        }
        slices
    }

    /// Sends once. There must be something unsent.
    pub fn poll_send(&mut self, context: &Context<'_>, stream: &Stream) -> Poll<io::Result<()>> {
        ready!(stream.poll_writable(context));
        let count = match stream.plain() {
            Some(socket) if let Some(count) = socket.take_lent()? => count,
            Some(socket) if self.try_to_lend(socket) => return self.poll_send(context, stream),
            _ => {
                let max = allowance_beside_commits(SEND_SIZE_BESIDE_COMMITS).min(SEND_SIZE_MAX);
                ready!(stream.poll_send(context, &self.next_slices(max)))?
            }
        };
        self.advance(count);
        Poll::Ready(Ok(()))
    }

    /// Copies to a closing stream what it takes without waiting.
    pub fn send_last(&mut self, stream: &Stream) {
        let context = Context::from_waker(Waker::noop());
        if let Some(Ok(Some(count))) = stream.plain().map(Socket::take_lent) {
            self.advance(count);
        }
        if self.unsent > 0 && stream.poll_writable(&context).is_ready() {
            let _ = stream.poll_send(&context, &self.next_slices(SEND_SIZE_MAX));
        }
    }

    fn try_to_lend(&self, socket: &Socket) -> bool {
        let (size, budget) = (self.unsent.min(LOAN_SIZE_MAX), self.charge.budget());
        if size < LOAN_SIZE_MIN || !socket.would_lend(size, budget) {
            return false;
        }
        let pieces = self.pieces.iter().take(size / LENT_SLICE_MEAN_MIN);
        let offered: usize = pieces.clone().map(|piece| piece.bytes().len()).sum();
        if offered < self.offset + size {
            return false;
        }
        let (mut skip, mut left) = (self.offset, size);
        let loan = pieces.map_while(|piece| {
            let mut bytes = (left > 0).then(|| piece.share().slice(std::mem::take(&mut skip)..))?;
            bytes.truncate(left);
            left -= bytes.len();
            Some(bytes)
        });
        socket.lend(loan.collect(), budget);
        true
    }

    /// Drops the `count` bytes that have been sent.
    pub fn advance(&mut self, count: usize) {
        self.sent += count as u64;
        self.unsent -= count;
        self.charge.set(self.size() - count);
        self.offset += count;
        while let Some(piece) = self
            .pieces
            .pop_front_if(|piece| piece.bytes().len() <= self.offset)
        {
            self.offset -= piece.bytes().len();
        }
    }

    pub fn take_sent(&mut self) -> Option<T> {
        let (_, tag) = self.tags.pop_front_if(|(end, _)| *end <= self.sent)?;
        self.charge.set(self.size() - FRAME_OVERHEAD);
        if self.tags.is_empty() {
            self.tags.shrink_to(ENTRIES_KEPT);
            self.pieces.shrink_to(ENTRIES_KEPT);
        }
        Some(tag)
    }
}
