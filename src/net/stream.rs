//! A shard's socket, with or without TLS, behind the calls of a plain one.
//!
//! The handshake is over before a shard gets the socket. From then on ciphertext moves in large
//! system calls: in through one buffer that all of a shard's streams share, and out straight
//! from the records that were encrypted out of the caller's slices.
//!
//! # Limits
//! An idle stream has a buffer of 4 KiB. All else is charged to the shard's budgets: a record that
//! is arriving, two that were received, and [`TRANSFER_SIZE`] to send.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};

use super::Secured;
use crate::runtime::{Budget, Charge, Lane, Socket};

/// The most that one system call moves. It stays in the processor's cache while it is worked on.
const TRANSFER_SIZE: usize = 256 << 10;

/// The most plaintext in one of TLS's records.
const RECORD_SIZE: usize = 16 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(TRANSFER_SIZE));
}

pub struct Stream {
    socket: Socket,
    tls: Option<Box<RefCell<Tls>>>,
}

struct Tls {
    connection: rustls::Connection,
    /// Plaintext for which the last receive had no room.
    surplus: BytesMut,
    /// The ciphertext that has come since the last plaintext, which rustls keeps.
    undecrypted: usize,
    has_ended: bool,
    /// How many bytes at the front of the caller's slices are encrypted but not all sent.
    sealed: usize,
    incoming: Charge,
    outgoing: Charge,
}

impl From<Socket> for Stream {
    fn from(socket: Socket) -> Self {
        Self { socket, tls: None }
    }
}

impl Stream {
    /// What arrived behind the handshake is kept for the first receive.
    pub fn new(secured: Secured, incoming: &Budget, outgoing: &Budget) -> io::Result<Self> {
        let (socket, tls) = (Socket::new(secured.socket)?, secured.tls);
        let Some(mut connection) = tls else {
            return Ok(socket.into());
        };
        connection.set_buffer_limit(Some(TRANSFER_SIZE));
        let mut tls = Tls {
            connection,
            surplus: BytesMut::new(),
            undecrypted: 0,
            has_ended: false,
            sealed: 0,
            incoming: incoming.charge(0),
            outgoing: outgoing.charge(0),
        };
        tls.decrypt(&mut BytesMut::new(), &mut 0)?;
        Ok(Self {
            socket,
            tls: Some(Box::new(RefCell::new(tls))),
        })
    }

    pub fn lane(&self) -> &Cell<Lane> {
        self.socket.lane()
    }

    /// The memory that holds what was received and not yet given out.
    pub fn held(&self) -> usize {
        (self.tls.as_ref()).map_or(0, |tls| tls.borrow().incoming.bytes())
    }

    /// See [`Socket::expect`].
    pub fn expect(&self, bytes: usize) -> io::Result<()> {
        self.socket.expect(self.due_from_socket(bytes))
    }

    /// See [`Socket::poll_gathered`].
    pub fn poll_gathered(&self, context: &Context<'_>, bytes: usize) -> Poll<()> {
        (self.socket).poll_gathered(context, self.due_from_socket(bytes))
    }

    /// TLS may hold some of the next `bytes` already, and most of a record.
    fn due_from_socket(&self, bytes: usize) -> usize {
        let held = |tls: &RefCell<Tls>| tls.borrow().surplus.len() + 2 * RECORD_SIZE;
        bytes.saturating_sub(self.tls.as_deref().map_or(0, held))
    }

    /// Ready when a receive is likely to find bytes or the end of the stream.
    pub fn poll_readable(&self, context: &Context<'_>) -> Poll<()> {
        match &self.tls {
            Some(tls) if tls.borrow().has_news() => Poll::Ready(()),
            _ => self.socket.poll_readable(context),
        }
    }

    /// The socket, if bytes go to it as they are.
    pub fn plain(&self) -> Option<&Socket> {
        self.tls.is_none().then_some(&self.socket)
    }

    pub fn poll_writable(&self, context: &Context<'_>) -> Poll<()> {
        self.socket.poll_writable(context)
    }

    /// Adds 1 to `limit` bytes to `buffer`, which must have the room. Zero is the end.
    pub fn poll_receive(
        &self,
        context: &Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.socket.poll_receive(context, buffer, limit),
            Some(tls) => (tls.borrow_mut()).poll_receive(context, &self.socket, buffer, limit),
        }
    }

    /// After `Pending`, the next call's slices must begin with the same bytes.
    pub fn poll_send(
        &self,
        context: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.socket.poll_send(context, slices),
            Some(tls) => tls.borrow_mut().poll_send(context, &self.socket, slices),
        }
    }
}

impl Drop for Stream {
    /// Tells the peer that nothing was cut off, or what it did wrong, if the socket has room.
    fn drop(&mut self) {
        if let Some(tls) = self.tls.as_deref_mut().map(RefCell::get_mut) {
            tls.connection.send_close_notify();
            let _ = tls.poll_flush(&Context::from_waker(Waker::noop()), &self.socket);
        }
    }
}

impl Tls {
    fn has_news(&self) -> bool {
        self.has_ended || !self.surplus.is_empty()
    }

    fn poll_receive(
        &mut self,
        context: &Context<'_>,
        socket: &Socket,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let kept = self.surplus.len().min(limit);
        buffer.extend_from_slice(&self.surplus[..kept]);
        self.surplus.advance(kept);
        if self.surplus.is_empty() {
            self.surplus = BytesMut::new();
        }
        let mut room = limit - kept;
        // One read is enough unless it ends within the first record.
        while room > 0 && !self.has_ended {
            let read = self.poll_read(context, socket, buffer, &mut room)?;
            if read.is_pending() || room < limit {
                break;
            }
        }
        (self.incoming).set(self.surplus.capacity() + self.undecrypted.min(RECORD_SIZE));
        match limit - room {
            0 if !self.has_ended => Poll::Pending,
            count => Poll::Ready(Ok(count)),
        }
    }

    fn poll_read(
        &mut self,
        context: &Context<'_>,
        socket: &Socket,
        buffer: &mut BytesMut,
        room: &mut usize,
    ) -> Poll<io::Result<()>> {
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            ciphertext.clear();
            let size = (*room).clamp(RECORD_SIZE, TRANSFER_SIZE);
            let count = ready!(socket.poll_receive(context, ciphertext, size))?;
            self.has_ended = count == 0;
            let mut unread = &ciphertext[..];
            while !unread.is_empty() && !self.has_ended {
                self.undecrypted += self.connection.read_tls(&mut unread)?;
                self.decrypt(buffer, room)?;
            }
            if count < size {
                // rustls gives back the room for a record when it is next asked to read.
                let _ = self.connection.read_tls(&mut Drained);
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Moves the plaintext of all whole records to `buffer` while there is `room`, and keeps the rest.
    fn decrypt(&mut self, buffer: &mut BytesMut, room: &mut usize) -> io::Result<()> {
        let state = (self.connection.process_new_packets())
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        self.has_ended |= state.peer_has_closed();
        let mut reader = self.connection.reader();
        while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
            let size = plaintext.len();
            let (fitting, rest) = plaintext.split_at(size.min(*room));
            buffer.extend_from_slice(fitting);
            self.surplus.extend_from_slice(rest);
            *room -= fitting.len();
            reader.consume(size);
            self.undecrypted = 0;
        }
        Ok(())
    }

    /// Bytes count as sent once their ciphertext is, so the caller never has to flush.
    fn poll_send(
        &mut self,
        context: &Context<'_>,
        socket: &Socket,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.sealed == 0 {
            self.sealed = self.connection.writer().write_vectored(slices)?;
            self.outgoing.set(self.sealed);
        }
        ready!(self.poll_flush(context, socket))?;
        self.outgoing.set(0);
        Poll::Ready(Ok(std::mem::take(&mut self.sealed)))
    }

    fn poll_flush(&mut self, context: &Context<'_>, socket: &Socket) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Sender { socket, context }) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                written => drop(written?),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A socket as rustls writes to it.
struct Sender<'a, 'b> {
    socket: &'a Socket,
    context: &'a Context<'b>,
}

impl Write for Sender<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.socket.poll_send(self.context, slices) {
            Poll::Ready(sent) => sent,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket that has nothing to read.
struct Drained;

impl io::Read for Drained {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
